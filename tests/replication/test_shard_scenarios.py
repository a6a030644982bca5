"""Every shard scenario with its rows, on real sources, a real target and a real etcd.

Workers coordinate among themselves. No operator runs here at all, so restarting it is no step.
"""

import contextlib
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.merging import Merging
from tests.support.replication import Task, merge_rules

SCENARIOS = json.loads((Path(__file__).parents[1] / "cases/shard-scenarios.json").read_text())
SIDE_BY_SIDE = 3
# What `make test` plays: each of the four defects, and each mode with and without a conflict.
ALWAYS = {
    "opt-defect1-readd-partly-dropped",
    "opt-defect2-conflict-survives-restart",
    "opt-defect3-identical-answers",
    "opt-defect4-add-races-restart",
    "opt-rename-column",
    "pes-add-column",
    "pes-different-order",
}


def play(scenario, make):
    with contextlib.closing(make(shardMode=scenario["mode"].title(), load={"threads": 1})) as task:
        merging = Merging(task, scenario["create"], scenario["shards"])
        task.start().synced()
        kept = set()
        for step in scenario["steps"]:
            if step.get("sql", "").startswith(("DROP TABLE", "TRUNCATE")):
                source, table = step["on"].split(".")
                kept |= {row[0] for row in task.on(source).rows(f"SELECT id FROM {table}")}
            take(merging, step)
        merging.settle()
        if scenario["expect"]["outcome"] == "converges":
            merging.assert_converged(kept)
        else:
            named = [name.lower() for clash in merging.status.conflicts for name in clash.columns]
            assert scenario["expect"]["names"] in named
            merging.assert_unparked_shards_agree()
        task.stop()
        for server in (*task.sources, "target"):
            task.sql(f"DROP DATABASE {task.db}", on=server)


def take(merging, step):
    action = step.get("do")
    if "sql" in step:
        merging.run(step["on"], step["sql"])
    if action == "settle":
        merging.settle()
    if action in ("pause", "restart-worker"):
        merging.task.stop(step["source"])
    if action in ("resume", "restart-worker"):
        merging.task.start(step["source"])


@pytest.fixture(scope="module")
def outcomes(request, source, source2, target, etcd_link):
    chosen = [item.callspec.params["scenario"] for item in request.session.items if mine(item)]
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        futures = {}
        for number, scenario in enumerate(chosen):
            db, sources = f"scenario{number}", {"s1": source, "s2": source2}
            make = functools.partial(Task, db, sources, target, etcd_link, tables=merge_rules(db))
            futures[scenario["id"]] = pool.submit(play, scenario, make)
        yield futures
        pool.shutdown(cancel_futures=True)


def mine(item):
    return getattr(item, "function", None) is test_scenario


def case(scenario):
    marks = () if scenario["id"] in ALWAYS else pytest.mark.full
    return pytest.param(scenario, id=scenario["id"], marks=marks)


@pytest.mark.parametrize("scenario", list(map(case, SCENARIOS)))
def test_scenario(outcomes, scenario):
    outcomes[scenario["id"]].result()
