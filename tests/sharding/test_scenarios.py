"""The DDL of every shard scenario, decided by the record and run on a real target."""

import json
from pathlib import Path

import pytest

from dm_operator.api.task import ShardMode

SCENARIOS = json.loads((Path(__file__).parents[1] / "cases/shard-scenarios.json").read_text())


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["id"])
def test_scenario(merge, scenario):
    body = scenario["create"].removeprefix("CREATE TABLE {t} ")
    group = merge(body, scenario["shards"], mode=ShardMode[scenario["mode"].upper()])
    for step in scenario["steps"]:
        if "sql" in step and not step["sql"].startswith(("INSERT", "UPDATE", "DELETE")):
            group.run(step["on"], step["sql"])
        elif step.get("do") == "settle":
            group.settle()
        elif step.get("do") in ("pause", "resume"):
            group.paused ^= {step["source"]}
    group.settle()
    if scenario["expect"]["outcome"] == "converges":
        group.assert_converged()
    else:
        columns = [name.lower() for clash in group.status.conflicts for name in clash.columns]
        assert scenario["expect"]["names"] in columns
        assert group.parked
