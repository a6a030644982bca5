"""From `kubectl apply` to equal tables."""

import pytest

from dm_operator.mysql.connection import SqlError
from tests.support.waiting import eventually

BOTH = ("one", "two")


@pytest.mark.full
def test_all_loads_and_follows_two_sources_under_writes(migration):
    migration.create_table("orders", rows=2000, on=BOTH)
    with migration.writing("orders", BOTH):
        migration.apply(*migration.connections(), migration.task(sources=BOTH))
        migration.kubectl("wait", "--for=condition=Ready", "dmtask/task", "--timeout=90s")
        status = migration.wait("Loaded", "CaughtUp")
    migration.converges("orders", BOTH)
    assert {entry["worker"] for entry in status["sources"]} == set(migration.cluster.workers)
    assert {(entry["stage"], entry["unit"]) for entry in status["sources"]} == {("Running", "Sync")}
    assert migration.kubectl("get", "dmtasks").splitlines()[1].split()[:2] == ["task", "Running"]


def test_full_copies_once_and_finishes(migration):
    migration.create_table("orders", rows=500)
    migration.start(mode="Full")
    assert migration.wait("Finished")["phase"] == "Finished"
    copied = migration.rows("one", "orders")
    assert migration.rows(migration.target, "orders") == copied

    migration.insert("orders")
    migration.edit(load={"threads": 2})
    migration.wait("Ready", "Finished")
    assert migration.rows(migration.target, "orders") == copied


@pytest.mark.full
def test_incremental_starts_where_it_is_told(migration):
    migration.create_table("orders")
    [(position,)] = migration.sql("one", "SELECT @@gtid_executed")
    [(_, definition)] = migration.sql("one", "SHOW CREATE TABLE orders")
    migration.sql(migration.target, f"CREATE DATABASE {migration.name}", use=False)
    migration.sql(migration.target, definition)
    row = migration.insert("orders")
    migration.start(
        mode="Incremental", sources=[{"name": "one", "startFrom": {"gtidSet": position}}]
    )
    eventually(
        lambda: migration.rows(migration.target, "orders"),
        equals={(row, 0, "new")},
        ignoring=(SqlError,),
    )


@pytest.mark.full
def test_a_recreated_task_resumes_from_the_targets_checkpoints(migration):
    migration.create_table("orders")
    migration.start()
    prefix = migration.prefix()
    with migration.writing("orders"):
        migration.kubectl("delete", "dmtask/task", "--timeout=90s")
        assert migration.cluster.etcd.read(prefix) == {}
        migration.start()
    migration.converges("orders")
