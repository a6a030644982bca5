"""What status and Events say about the data."""

import asyncio

import pytest

from dm_operator.client.client import Client
from dm_operator.client.tasks import Stalled
from tests.support.cluster import condition
from tests.support.waiting import TIMEOUT, eventually

ROWS = 200_000


def reasons(migration):
    return {event["reason"] for event in migration.events()}


@pytest.mark.full
def test_a_load_that_is_paused_resumed_and_moved_is_equal_once_loaded(migration):
    migration.sql("one", "CREATE TABLE big (id INT PRIMARY KEY, v CHAR(32))")
    migration.sql(
        "one",
        f"INSERT /*+ SET_VAR(cte_max_recursion_depth = {ROWS}) */ INTO big WITH RECURSIVE s (n) AS "
        f"(SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {ROWS}) SELECT n, MD5(n) FROM s",
    )
    migration.sql(migration.target, f"CREATE DATABASE {migration.name}", use=False)
    migration.sql(migration.target, "CREATE TABLE big (id INT PRIMARY KEY, v CHAR(32))")

    def copied():
        return migration.subtask().get("load", {}).get("rows", 0)

    # An uncommitted row holds the load up at its key, so each interruption lands inside it.
    holds = [migration.target.connect() for _ in range(3)]
    for number, hold in enumerate(holds, 1):
        hold.execute("BEGIN")
        hold.execute(f"INSERT INTO {migration.name}.big VALUES ({number * 50_000 + 1}, '')")
    migration.apply(*migration.connections(), migration.task(load={"threads": 1}))
    for number, hold in enumerate(holds, 1):
        eventually(copied, equals=number * 50_000)
        assert 0 < migration.subtask()["load"]["percent"] < 100
        assert condition(migration.get()["status"], "Loaded")["status"] == "False"
        migration.edit(paused=True)
        migration.wait("Ready")
        migration.edit(paused=False)
        migration.cluster.workers[migration.subtask()["worker"]].kill()
        migration.cluster.heal()
        hold.close()
    migration.wait("Loaded")
    checksum = "CHECKSUM TABLE big"
    assert migration.sql(migration.target, checksum) == migration.sql("one", checksum)


@pytest.mark.full
def test_missing_rows_views_and_a_blocked_target_show(migration):
    migration.create_table("orders")
    migration.start()
    migration.sql(migration.target, "DELETE FROM orders WHERE id = 1")
    migration.sql("one", "DELETE FROM orders WHERE id = 1")
    migration.sql("one", "CREATE VIEW recent AS SELECT * FROM orders")
    eventually(lambda: migration.subtask().get("missingRows"), equals=1)
    eventually(lambda: reasons(migration) >= {"NotReplicated"})

    migration.wait("CaughtUp")
    with migration.target.connect() as blocker:
        blocker.execute(f"LOCK TABLES {migration.name}.orders READ")
        row = migration.insert("orders")
        eventually(lambda: condition(migration.get()["status"], "CaughtUp")["status"] == "False")
        assert migration.subtask()["lagSeconds"] > 0
    migration.wait("CaughtUp")
    assert migration.has("orders", row)

    migration.edit(paused=True)
    assert condition(migration.wait("Ready"), "CaughtUp")["status"] == "False"
    assert "lagSeconds" not in migration.subtask()


def wait_for(migration, goal):
    async def wait():
        login = {"kubeconfig": migration.cluster.apiserver.kubeconfig, "namespace": migration.name}
        async with await Client.connect(**login) as dm:
            return await dm.wait("task", goal, timeout=TIMEOUT)

    return asyncio.run(wait())


def test_a_difference_shows_in_status_until_it_is_mended(migration):
    migration.create_table("orders")
    migration.create_table("others")
    migration.start(verify={"interval": "1s"}, exclude=[{"schema": "*", "table": "odrers"}])
    migration.sql(migration.target, "UPDATE orders SET n = 9 WHERE id = 7")
    status = migration.wait("Diverged", "Stalled", reason="Diverged")
    assert f"`{migration.name}`.`orders` differs" in condition(status, "Diverged")["message"]
    assert [condition(status, kind)["status"] for kind in ("Ready", "CaughtUp")] == ["False"] * 2
    assert status["divergedTables"] == 1
    with pytest.raises(Stalled, match="orders"):
        wait_for(migration, "caught-up")
    migration.flows("others")
    eventually(lambda: migration.get()["status"]["unmatchedRules"], equals=["spec.exclude[0]"])

    migration.edit(reload={"serial": 1, "tables": [{"schema": migration.name, "table": "orders"}]})
    assert not wait_for(migration, "caught-up").status.holds("Diverged")
    assert migration.rows(migration.target, "orders") == migration.rows("one", "orders")


@pytest.mark.full
@pytest.mark.parametrize("stall", ["DuplicateKey", "NothingSelected", "UnsupportedSchema"])
def test_34_a_wait_has_a_stalled_task_try_again_first(migration, stall):
    if stall == "DuplicateKey":
        migration.create_table("orders")
        migration.start()
        migration.sql(migration.target, "INSERT INTO orders VALUES (99, 0, 'in the way')")
        migration.sql("one", "INSERT INTO orders VALUES (99, 0, 'new')")
        fix = migration.target, "DELETE FROM orders WHERE id = 99"
    else:
        fix = "one", "CREATE TABLE orders (id INT)"
        if stall == "UnsupportedSchema":  # which the operator finds, before any worker starts
            migration.sql("one", "CREATE TABLE orders (id INT) ENGINE = MyISAM")
            fix = "one", "ALTER TABLE orders ENGINE = InnoDB"
        migration.apply(*migration.connections(), migration.task())
    migration.wait("Stalled", reason=stall)
    with pytest.raises(Stalled, match=stall):
        wait_for(migration, "ready")
    migration.sql(*fix)
    assert wait_for(migration, "caught-up").status.holds("Ready")
