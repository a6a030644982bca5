"""The side that the application has left takes no write, and is whole again after a rollback."""

import pytest

from dm_operator.mysql.connection import SqlError
from tests.cutover.test_moves import triggers
from tests.support.cluster import condition
from tests.support.waiting import eventually

pytestmark = pytest.mark.full


def test_a_procedure_is_no_way_round_read_only(moving):
    moving.run("one", "CREATE PROCEDURE put () INSERT writes (token) VALUES ('called')")
    moving.start()
    moving.prepare()

    def put(side):
        with moving.log_in(side) as db:
            db.execute(f"CALL {moving.name}.put()")

    sides = moving.target, "one"
    for state in ("Switched", "RolledBack", "Switched"):
        moving.move(state)
        put(sides[0])
        with pytest.raises(SqlError):
            put(sides[1])
        sides = sides[::-1]
    assert len(moving.rows(moving.target, "writes")) == 3


def test_a_source_that_no_stream_writes_to_is_frozen_in_full_again(moving):
    moving.start()
    moving.prepare(reverse=False)
    moving.move("Switched")
    moving.run("one", "SET GLOBAL read_only = 0")  # as after a restart
    eventually(lambda: [*moving.sql("one", "SELECT @@super_read_only")], equals=[(1,)])


def test_a_rollback_restores_what_was_left_behind(moving):
    moving.run(
        "one",
        *(f"CREATE TRIGGER {n} BEFORE INSERT ON writes FOR EACH ROW SET @a = 1" for n in "yxa"),
        "CREATE VIEW v AS SELECT 1",
    )
    moving.start(exclude=[{"schema": moving.name, "table": name} for name in "xy"])
    moving.prepare("LockAccounts")
    moving.move("Switched")
    assert triggers(moving, moving.target) == ["a"]
    moving.move("RolledBack", objects=["Triggers"])
    assert (triggers(moving, "one"), len(moving.sql("one", "SHOW TABLES"))) == ([*"yxa"], 2)


def test_a_routine_that_a_rollback_replaces_keeps_its_grants(moving):
    moving.run(
        "one",
        "CREATE FUNCTION f () RETURNS INT NO SQL RETURN 1",
        f"REVOKE EXECUTE ON {moving.name}.* FROM {moving.app}",
        f"GRANT EXECUTE ON FUNCTION f TO {moving.app}",
    )
    moving.start()
    moving.prepare("LockAccounts")
    moving.move("Switched")
    moving.run(moving.target, "ALTER FUNCTION f COMMENT 'changed'")
    moving.move("RolledBack")
    with moving.log_in("one") as db:
        assert db.value(f"SELECT {moving.name}.f()") == 1


def test_a_new_table_with_no_way_back_is_noticed_whatever_its_name(moving):
    moving.run("one", f"CREATE DATABASE {moving.name}_2", f"CREATE TABLE {moving.name}_2.t (n INT)")
    moving.start(tables=[{"from": {"schema": moving.name, "table": "writes"}}])
    moving.prepare("LockAccounts")
    moving.move("Switched")
    moving.run(moving.target, "CREATE TABLE t (n INT)")
    moving.ask_for("RolledBack")
    moving.reaches("Stalled", "NotReversed", timeout=20)
    moving.run("one", "CREATE TABLE t (n INT)")
    moving.move("RolledBack", attempt=1)


def test_a_table_that_the_reverse_stream_drops_is_no_late_write(moving):
    create = "CREATE TABLE {} (id INT PRIMARY KEY)".format
    moving.run("one", *map(create, ("gone", "again", "late")))
    moving.start()
    moving.prepare("LockAccounts")
    moving.move("Switched")
    moving.run(moving.target, "DROP TABLE gone, again", create("again"), "INSERT again VALUES (1)")
    eventually(lambda: moving.rows("one", "again"), equals={(1,)}, ignoring=(SqlError,))
    moving.run("one", "DROP TABLE late")
    said = eventually(lambda: condition(moving.cutover_status(), "LateWrites").get("message"))
    assert f"in one: `{moving.name}`.`late`." in said


def test_a_stalled_reverse_stream_says_which_server_its_remedy_is_for(moving):
    moving.run("one", "CREATE TABLE t (id INT PRIMARY KEY)")
    moving.start(tables=[{"from": {"schema": moving.name, "table": n}} for n in ("writes", "t")])
    moving.prepare("LockAccounts")
    moving.move("Switched")
    moving.run(moving.target, "RENAME TABLE t TO elsewhere")
    assert "the target is one" in moving.reaches("Stalled", "TargetIncompatible")
    moving.run("one", "DROP TABLE t")
    eventually(lambda: condition(moving.cutover_status(), "Ready")["status"], equals="True")
