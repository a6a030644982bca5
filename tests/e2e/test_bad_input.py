"""Each fault shows in a condition with its cause, and heals when it is mended."""

import pytest

from tests.support.cluster import condition
from tests.support.waiting import eventually


@pytest.mark.full
def test_manifests_arrive_in_the_worst_order(migration):
    def missing(name):
        eventually(lambda: name in condition(migration.wait("Reconciling"), "Ready")["message"])

    migration.create_table("orders")
    migration.apply(migration.task())
    missing("DMSource")
    migration.apply(migration.source("one"))
    missing("Secret")
    migration.apply(migration.secret("target"), migration.secret("one", "not-the-password"))
    migration.wait("Reconciling", reason="SourceAccessDenied")
    migration.apply(migration.secret("one"))
    migration.wait("Ready")
    migration.converges("orders")


@pytest.mark.full
def test_a_failing_precheck_names_the_fix_and_starts_nothing(migration, source):
    user = migration.name
    migration.create_table("orders")
    migration.sql("one", f"CREATE USER {user} IDENTIFIED BY %s", [source.passwords["dm"]])
    migration.sql("one", f"GRANT SELECT, RELOAD, LOCK TABLES, REPLICATION CLIENT ON *.* TO {user}")
    migration.apply(*migration.connections())
    migration.apply(migration.source("one", user=user), migration.task())
    message = eventually(
        lambda: condition(migration.get()["status"], "Ready").get("message", ""),
        until=lambda message: "REPLICATION SLAVE" in message,
    )
    assert "grant" in message.lower()
    assert migration.history("config") == []

    migration.sql("one", f"GRANT REPLICATION SLAVE ON *.* TO {user}")
    migration.wait("Ready")
    migration.converges("orders")


@pytest.mark.full
def test_a_second_task_may_not_write_the_same_table(migration):
    migration.create_table("orders", on=["one", "two"])
    migration.start()
    migration.apply(migration.task("rival", sources=["two"]))
    message = condition(migration.wait("Stalled", name="rival"), "Stalled")["message"]
    assert f"{migration.name}/task" in message
    assert "orders" in message
    migration.flows("orders")
    migration.converges("orders")
