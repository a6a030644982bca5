"""The fuzzers' checks hold for their seeds, so that they keep up with the code without atheris."""

import pytest

from tests.fuzz import binlog, ddl


@pytest.mark.full
@pytest.mark.parametrize("target", [binlog, ddl], ids=["binlog", "ddl"])
def test_the_seeds_pass_and_most_reach_the_strictest_check(source, target):
    inputs, context = target.seeds(source)
    with target.checker(context) as check:
        assert sum(bool(check(data)) for data in inputs) > len(inputs) / 2 > 20
