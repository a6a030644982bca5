"""`DIFFERENTIAL=FIRST-LAST` chooses the seeds, for a long run. It prints each one's outcome."""

import os

import pytest

from tests.conftest import OLD
from tests.differential.run import SOURCE_DEFAULTS, TARGET_DEFAULTS, run
from tests.replication.conftest import _eager_timers, make_task  # noqa: F401

# ruff: noqa: F811 - fixtures

FIRST, _, LAST = os.environ.get("DIFFERENTIAL", "1-4").partition("-")
STATEMENTS = 100


@pytest.fixture(
    scope="module", params=["8.4", *(pytest.param(old, marks=pytest.mark.full) for old in OLD)]
)
def servers(start_module_mysql, request):
    source = start_module_mysql(request.param, SOURCE_DEFAULTS)
    return {"one": source}, start_module_mysql(options=TARGET_DEFAULTS, role="target")


@pytest.mark.full_after_first
@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_the_target_ends_equal(make_task, servers, seed):
    """A stop would keep the promise too, but none of these statements is a reason for one."""
    verdict, detail, log = run(make_task(*servers), seed, STATEMENTS)
    print(f"\nseed {seed}: {verdict} after {len(log)} statements")
    assert verdict == "equal", ";\n".join([*log, f"{verdict}: {detail}"])
