"""The short soak: each kind of fault once, overlapping, through a load and then a repair."""

import sys

import pytest

from tests.soak.faults import KINDS
from tests.soak.run import Plan, soak

# Those that need flowing rows come first, and the slow one, or they would miss and be dealt again.
FIRST = (
    "freeze the operator",
    "reply",
    "cut MySQL",
    "stall MySQL",
    "fill",
    "in COMMIT",
    "API server",
    "",
)


def turn(kind):
    return next(index for index, words in enumerate(FIRST) if words in kind.name)


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_sharded_task_comes_through_each_kind_of_fault(scratch):
    # An ALTER is too rare to wait for.
    deck = sorted((kind for kind in KINDS if "ALTER" not in kind.name), key=turn)
    plan = Plan(
        faults=len(deck),
        seed=1,
        deck=tuple(deck),
        round_faults=len(deck) // 2 + 1,
        shuffle=False,
        spared=frozenset(),
        at_once=6,
        gap_seconds=0.3,
    )
    with soak(plan, scratch / "soak") as run:
        run.run()
    assert run.storm.struck.keys() == {kind.name for kind in deck}
    assert run.repairs.outcomes
