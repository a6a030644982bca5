"""Merged tables with a real operator and real workers."""

import pytest

from tests.support.cluster import condition
from tests.support.waiting import eventually

BOTH = ("one", "two")


@pytest.fixture
def merged(migration):
    migration.create_table("orders", on=BOTH)
    migration.start(sources=BOTH, tables=[migration.rule("orders", to={"table": "orders"})])
    return migration


def columns(migration):
    return [row[0] for row in migration.sql(migration.target, "SHOW COLUMNS IN orders")]


def pending(migration):
    merges = migration.get()["status"].get("merges", [])
    return [change for merge in merges for change in merge.get("pending", [])]


def test_a_conflict_is_shown_and_a_reload_ends_it(merged):
    merged.sql("one", "ALTER TABLE orders DROP note")
    (merge,) = eventually(lambda: merged.get()["status"].get("merges"))
    assert "note" in str(merge["partlyDropped"])
    merged.sql("one", "ALTER TABLE orders ADD note VARCHAR(40)")

    message = condition(merged.wait("SchemaConflict", "Stalled"), "SchemaConflict")["message"]
    for part in (
        f"`{merged.name}`.`orders`",
        "`note`",
        "one:",
        "two:",
        "ADD COLUMN note",
        "spec.reload",
    ):
        assert part in message
    eventually(lambda: [e for e in merged.events() if e["reason"] == "SchemaConflict"])
    merged.flows("orders", "two")

    merged.edit(reload={"serial": 1})
    assert condition(merged.wait("Ready", "Loaded"), "SchemaConflict")["status"] == "False"
    merged.converges("orders", BOTH)


@pytest.mark.full
def test_an_edit_in_the_middle_of_a_change_loses_nothing(merged):
    merged.sql("one", "ALTER TABLE orders RENAME COLUMN note TO remark")
    merged.insert("orders", "one")
    assert "two:" in str(eventually(lambda: pending(merged)))
    generation = merged.edit(sync={"batchSize": 7})
    assert merged.wait("Ready")["appliedGeneration"] == generation
    merged.sql("two", "ALTER TABLE orders RENAME COLUMN note TO remark")
    merged.converges("orders", BOTH)
    assert columns(merged) == ["id", "n", "remark"]


@pytest.mark.full
@pytest.mark.parametrize("victim", ["operator", "worker"])
def test_defects_3_and_4_with_a_kill_after_each_shards_step(merged, victim):
    cluster = merged.cluster
    clauses = "RENAME COLUMN note TO remark", "ADD extra INT DEFAULT 3"
    for source in BOTH:
        owner = cluster.workers[eventually(lambda s=source: merged.subtask(s).get("worker"))]
        before = len(merged.history("shard/"))
        merged.sql(source, f"ALTER TABLE orders {clauses[0]}")
        merged.sql(source, f"ALTER TABLE orders {clauses[1]}")
        merged.sql(source, "UPDATE orders SET extra = id % 7, remark = 'new'")
        eventually(lambda before=before: len(merged.history("shard/")) > before)
        (cluster.operator if victim == "operator" else owner).kill()
        cluster.heal()
    merged.converges("orders", BOTH)
    assert columns(merged) == ["id", "n", "remark", "extra"]
    merged.wait("Ready", "CaughtUp")
