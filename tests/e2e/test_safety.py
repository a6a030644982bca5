"""Throttles, TLS, costly patterns and the secrecy of rows, through the whole product."""

import base64
import json

import pytest

from dm_operator.sandbox.apiserver import ApiError
from tests.store.test_client import self_signed
from tests.support.cluster import condition
from tests.support.waiting import eventually

MARKER = "m4rk3r-value"


@pytest.mark.full
def test_a_throttle_changes_without_a_pause(migration):
    migration.create_table("orders", rows=3000)
    migration.apply(*migration.connections(), migration.task(throttle={"rowsPerSecond": 10}))
    assert "10 rows a second" in eventually(lambda: migration.subtask().get("throttled"))
    written = len(migration.history("expect"))
    migration.edit(throttle=None)
    migration.wait("Ready", "Loaded")
    migration.converges("orders")
    assert len(migration.history("config")) == 1
    later = [write.json["stages"] for write in migration.history("expect")[written:]]
    assert later == [{"one": "Running"}]


def test_a_server_that_cannot_be_verified_is_refused_with_the_lines_to_add(migration):
    migration.create_table("orders")
    migration.apply(*migration.connections())
    migration.apply(migration.source("one", tls={}), migration.task())
    status = migration.wait("Stalled", reason="SourceUntrusted")
    assert "tls: {mode: VerifyCA, secretName: source-ca}" in condition(status, "Ready")["message"]
    migration.apply(migration.source("one", tls={"mode": "VerifyCA", "secretName": "one"}))
    migration.wait("Ready")
    migration.converges("orders")


@pytest.mark.full
def test_a_running_task_that_loses_its_trust_resumes_with_nothing_lost(migration, tmp_path):
    migration.create_table("orders")
    migration.apply(*migration.connections())
    migration.apply(migration.source("one", tls={"mode": "VerifyCA", "secretName": "one"}))
    migration.apply(migration.task())
    migration.wait("Ready", "Loaded")
    without_authority = migration.secret("one")
    stranger = self_signed(tmp_path)[0].read_bytes()
    without_authority["data"]["ca.crt"] = base64.b64encode(stranger).decode()
    with migration.writing("orders"):
        migration.apply(without_authority)
        migration.edit(sync={"batchSize": 7})
        migration.wait("Stalled", reason="SourceUntrusted")
        migration.apply(migration.source("one", tls={"mode": "Required"}))
        migration.wait("Ready")
    migration.converges("orders")


@pytest.mark.full
def test_a_pattern_that_would_backtrack_for_ever_hangs_nothing(migration):
    pattern = r"^([a-z]+_?)+_\d{4}$"
    for table in ("a" * 60, "orders_2024"):
        migration.create_table(table)
    filters = [{"match": {"schema": "*"}, "ignoreSQL": [r"^(\w+\s?)+!$"]}]
    migration.start(tables=[migration.rule(f"~{pattern}")], filters=filters)
    migration.sql("one", f"ALTER TABLE orders_2024 ADD INDEX {'a' * 60} (n)")
    migration.flows("orders_2024")
    migration.edit(tables=[migration.rule("~^(?!tmp)")])
    message = condition(migration.wait("Stalled", reason="InvalidSpec"), "Ready")["message"]
    assert "spec.tables[0].from.table" in message
    assert "no lookahead" in message


@pytest.mark.full
def test_the_checkpoint_schema_is_used_immutable_and_emptied_on_deletion(migration):
    schema = f"{migration.name}_dm"
    migration.create_table("orders")
    migration.start(checkpointSchema=schema, deletionPolicy="Delete")
    migration.edit(sync={"batchSize": 7})
    migration.wait("Ready")
    assert migration.dm("verify", "task").returncode == 0
    tasks = f"SELECT name FROM {schema}.tasks"
    assert migration.sql(migration.target, tasks) == [("task",)]
    with pytest.raises(ApiError, match="immutable"):
        migration.edit(checkpointSchema=None)
    migration.close()
    assert migration.sql(migration.target, tasks) == []


@pytest.mark.full
def test_no_failure_shows_a_rows_value(migration):
    def source(*statements):
        with migration.sources["one"].connect() as db:
            for statement in (f"USE {migration.name}", *statements):
                db.execute(statement)

    def fails(reason, table):
        migration.wait("Stalled", reason=reason)
        assert migration.leaks(MARKER) == []
        serial = migration.get()["spec"].get("reload", {"serial": 0})["serial"] + 1
        migration.sql(migration.target, f"DROP TABLE {table}")
        migration.edit(reload={"serial": serial})
        migration.wait("Ready", "Loaded")

    migration.create_table("orders")
    source("CREATE TABLE log (note VARCHAR(40))", f"INSERT INTO log VALUES ('{MARKER}')")
    migration.start()
    migration.sql(migration.target, f"UPDATE log SET note = '{MARKER}!'")
    result = migration.dm("verify", "task", "-o", "json")
    assert json.loads(result.stdout)["outcome"] == "Different"
    assert MARKER not in result.stdout
    fails("Diverged", "log")

    migration.sql(migration.target, "ALTER TABLE orders ADD UNIQUE (note)")
    source(f"UPDATE orders SET note = '{MARKER}' WHERE id < 2")
    fails("DuplicateKey", "orders")

    migration.sql(migration.target, f"UPDATE orders SET note = '{MARKER}!' WHERE id = 5")
    source("UPDATE orders SET note = id WHERE id <> 5")
    source("SET sql_log_bin = 0", "UPDATE orders SET note = 5 WHERE id = 5")
    source("ALTER TABLE orders MODIFY note INT")
    fails("DDLFailed", "orders")

    source("SET binlog_format = 'STATEMENT'", f"INSERT INTO log VALUES ('{MARKER}')")
    fails("UnsupportedStatement", "log")
