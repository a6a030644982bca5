"""DM loses what a foreign key cascades, so such a table is refused, or else never shown as well."""

import asyncio
from dataclasses import replace

import pytest

from dm_operator.client.client import Client
from dm_operator.engines.tidb_dm.cascades import Cascade, selected, unchecked_sources
from dm_operator.problem import Problem
from tests.controller.cluster import condition, holds
from tests.tidb_dm.test_translation import rule, task

LOST = "CascadeNotReplicated"


@pytest.fixture
def sql(bare):
    """Runs statements on source `a`, in a schema that has `parent` and `child`."""
    with bare.mysql["a"].connect() as connection:

        def run(*statements):
            for statement in statements:
                connection.execute(statement)

        run(
            f"CREATE DATABASE IF NOT EXISTS {bare.namespace}",
            f"USE {bare.namespace}",
            "CREATE TABLE parent (id INT PRIMARY KEY)",
            "CREATE TABLE child (id INT PRIMARY KEY, parent INT)",
        )
        yield run


def key(action):
    return (
        f"ALTER TABLE child ADD CONSTRAINT fk FOREIGN KEY (parent) REFERENCES parent (id) {action}"
    )


def tables(dm, *names):
    return [{"from": {"schema": dm.namespace, "table": name}} for name in names]


async def not_caught_up(dm, reason):
    status = await dm.until(lambda s: condition(s, "CaughtUp")["reason"] == reason)
    assert not holds(status, "CaughtUp")
    return status


@pytest.mark.parametrize(
    ("source", "table", "any_case", "found"),
    [
        ("a", "Orders", False, True),
        ("a", "orders", False, False),
        ("a", "orders", True, True),
        ("b", "Orders", False, False),
    ],
)
def test_a_cascade_counts_if_dm_selects_its_table(source, table, any_case, found):
    cascade = Cascade(source=source, database="shop", table=table, any_case=any_case)

    assert bool(selected(task(tables=[rule("shop", "Orders")]), [cascade])) is found


def test_only_an_edit_that_may_bring_other_tables_needs_the_source():
    old = task(tables=[rule("shop")])

    assert unchecked_sources(old, None) == ["a"]
    assert unchecked_sources(task("ab", tables=[rule("shop")]), old) == ["b"]
    assert unchecked_sources(task(tables=[rule("*")]), old) == ["a"]
    assert unchecked_sources(task(tables=[rule("shop")], sync={"batchSize": 7}), old) == []
    assert unchecked_sources(task(tables=[rule("shop")], mode="Full"), None) == []


@pytest.mark.full_after_first
@pytest.mark.parametrize("action", ["ON DELETE CASCADE", "ON UPDATE CASCADE", "ON DELETE SET NULL"])
async def test_a_table_that_a_key_cascades_to_is_refused(dm, sql, action):
    sql(key(action))

    await dm.add_task("a", tables=tables(dm, "*"))

    assert f"{dm.namespace}.child" in await dm.because("Stalled", LOST)
    assert await dm.in_dm() is None
    await dm.edit(tables=tables(dm, "parent"))
    await dm.until(lambda s: holds(s, "CaughtUp"))


async def test_a_cascade_that_comes_later_stalls_the_task_until_its_table_is_left_out(dm, sql):
    sql(key("ON DELETE RESTRICT"))
    await dm.syncing("a", tables=tables(dm, "parent", "child"))
    await dm.until(lambda s: holds(s, "CaughtUp"))

    sql("ALTER TABLE child DROP FOREIGN KEY fk", key("ON DELETE CASCADE"))

    assert f"{dm.namespace}.child" in await dm.because("Stalled", LOST)
    await dm.until(lambda s: "child" in s["engineState"].partition('"cascades"')[2])
    async with dm.unattended():
        sql("ALTER TABLE child DROP FOREIGN KEY fk")
    await dm.edit(sync={"batchSize": 7})
    await dm.because("Stalled", LOST)
    await not_caught_up(dm, LOST)
    await dm.edit(tables=tables(dm, "parent"))
    await dm.until(lambda s: holds(s, "Ready") and holds(s, "CaughtUp"))


async def test_waiting_to_catch_up_looks_at_the_source_again(bare, sql):
    bare.timing = replace(bare.timing, slow=3600)  # so that no other look is due
    bare.start_operator()
    await bare.syncing("a", tables=tables(bare, "*"))
    async with await Client.connect(namespace=bare.namespace) as client:
        await asyncio.wait_for(client.wait("t", "caught-up"), 90)

        sql(key("ON DELETE CASCADE"))

        with pytest.raises(Problem, match="CASCADE"):
            await asyncio.wait_for(client.wait("t", "caught-up"), 90)


async def test_a_source_whose_keys_cannot_be_read_is_not_vouched_for(dm, double, sql):
    user = dm.namespace
    sql(f"CREATE USER {user} IDENTIFIED BY 'secret-of-a' ACCOUNT LOCK")
    await dm.edit("a", "dmsources", user=user)
    await dm.add_task("a", tables=tables(dm, "*"))
    assert "foreign keys" in await dm.because("Stalled", "SourceError")

    sql(f"ALTER USER {user} ACCOUNT UNLOCK", f"GRANT SELECT ON parent TO {user}")
    await dm.edit(update={"pauseTimeout": "1h"})
    assert "GRANT SELECT" in await dm.because("Stalled", "MissingPrivileges")
    assert not double.writes()

    sql(f"GRANT SELECT ON {dm.namespace}.* TO {user}")
    await dm.edit(update={"pauseTimeout": "2h"})
    await dm.until(lambda s: holds(s, "CaughtUp"))

    sql(f"ALTER USER {user} IDENTIFIED BY 'another'")
    assert holds(await not_caught_up(dm, "SourceAccessDenied"), "Ready")
    await dm.edit(paused=True)
    await dm.reports("Paused")
