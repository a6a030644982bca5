"""Objects and accounts do on the other side what they did before, and nothing of a user's goes."""

from dataclasses import replace

import pytest

from dm_operator.ledger.cutovers import CUTOVERS
from dm_operator.mysql.connection import Connection
from dm_operator.problem import Problem
from tests.cutover.test_objects import prepared
from tests.replication.conftest import _eager_timers, make_task, task  # noqa: F401 - fixtures

# ruff: noqa: F811 - fixtures
pytestmark = pytest.mark.full


def log_in(task, user):
    return Connection(replace(task.target.endpoint(), user=user, password="x"), "target")


def test_a_grant_on_a_routine_arrives_whatever_its_name(make_task, unique):
    rules = [{"from": {"schema": unique, "table": "orders"}, "to": {"table": "sales"}}]
    task = make_task(tables=rules)
    task.create("orders", 2)
    task.sql(
        "CREATE PROCEDURE DropAll () DELETE FROM orders",
        "CREATE FUNCTION orders () RETURNS INT READS SQL DATA RETURN (SELECT COUNT(*) FROM orders)",
        f"CREATE USER {unique} IDENTIFIED BY 'x'",
        f"GRANT EXECUTE ON PROCEDURE DropAll TO {unique}",
        f"GRANT EXECUTE ON FUNCTION orders TO {unique}",
        f"GRANT SELECT ON orders TO {unique}",
    )
    task.start().synced()
    prepared(task, accounts=[unique], activate=True)
    with log_in(task, unique) as app:
        assert app.value(f"SELECT {unique}.orders()") == 2
        app.execute(f"CALL {unique}.DropAll()")
        assert app.rows(f"TABLE {unique}.sales") == []


def test_an_account_follows_its_source_until_the_switch(task, unique):
    role, other = f"{unique}_role", f"{unique}_2"
    task.create("t")
    task.sql(
        f"CREATE ROLE {role}",
        f"GRANT SELECT ON t TO {role}",
        f"CREATE USER {unique} IDENTIFIED BY 'x' DEFAULT ROLE {role}",
        f"CREATE USER {other} IDENTIFIED BY 'x' ACCOUNT LOCK",
    )
    task.start().synced()
    spec = {"accounts": [unique, other], "freeze": {"method": "ReadOnly"}}
    prepared(task, **spec)
    task.sql(
        f"REVOKE {role} FROM {unique}",
        f"ALTER USER {unique} ACCOUNT LOCK",
        f"ALTER USER {other} ACCOUNT UNLOCK",
    )
    prepared(task, activate=True, **spec)
    for query in (
        f"SELECT account_locked FROM mysql.user WHERE user LIKE '{unique}%' ORDER BY user",
        f"SHOW GRANTS FOR {unique}",
    ):
        assert task.on("target").rows(query) == task.on().rows(query)


def test_a_table_that_stays_behind_is_noticed_in_a_list_of_tables(make_task, unique):
    task = make_task(exclude=[{"schema": unique, "table": "behind"}])
    for table in ("log", "behind"):
        task.create(table)
    task.sql("CREATE PROCEDURE fine () SELECT id, 1 behind FROM log ORDER BY id, behind")
    task.start().synced()
    prepared(task)
    task.sql("CREATE PROCEDURE x () SELECT 1 FROM log l, behind b")
    with pytest.raises(Problem, match=r"`x`.*does not copy"):
        prepared(task)


@pytest.mark.parametrize("scope", ["{}.*", "*.*"])
def test_an_account_that_another_cutover_has_put_to_work_keeps_its_rights(make_task, unique, scope):
    late, early = tasks = make_task(), make_task(db=f"{unique}b")
    late.sql(f"CREATE USER {unique} IDENTIFIED BY 'x'")
    for each in tasks:
        each.create("t")
        each.sql(f"GRANT SELECT, INSERT ON {scope.format(each.db)} TO {unique}")
        each.start().synced()
    prepared(late, accounts=[unique])
    prepared(early, accounts=[unique], activate=True)
    key, target = ("test", early.name), early.on("target")
    CUTOVERS.write(target, {key: CUTOVERS.get(target, key).but(switched=scope == "*.*")})
    try:
        prepared(late, accounts=[unique])
        with log_in(early, unique) as app:
            app.execute(f"INSERT {early.db}.t VALUES (1, '')")
    finally:
        CUTOVERS.delete(target, key)
        for side in ("one", "target"):
            late.sql(f"DROP USER {unique}", on=side)


@pytest.mark.parametrize(("side", "cause"), [("one", "begin to run"), ("target", "stop running")])
def test_an_event_is_refused_if_only_one_side_would_run_it(task, side, cause):
    task.create("t")
    task.sql("CREATE EVENT e ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DELETE FROM t")
    task.start().synced()
    task.sql("SET GLOBAL event_scheduler = OFF", on=side)
    try:
        with pytest.raises(Problem, match=cause):
            prepared(task, freeze={"method": "ReadOnly"})
        prepared(task, freeze={"method": "ReadOnly"}, objects=["Views"])
    finally:
        task.sql("SET GLOBAL event_scheduler = ON", on=side)


def test_a_routine_keeps_the_collation_of_its_database(make_task, unique):
    task = make_task(tables=[{"from": {"schema": f"{unique}*"}}])
    same = "same (a TEXT, b TEXT) RETURNS INT NO SQL RETURN a = b"
    task.create("t")
    task.sql(
        f"CREATE DATABASE {unique}_lib COLLATE utf8mb4_bin",
        f"CREATE FUNCTION {unique}_lib.{same}",
        f"CREATE FUNCTION {same}",
        f"ALTER DATABASE {unique} COLLATE utf8mb4_bin",
    )
    task.start().synced()
    with pytest.raises(Problem, match="create the object again"):
        prepared(task)
    task.sql("DROP FUNCTION same", f"CREATE FUNCTION {same}")
    prepared(task)
    query = f"SELECT {unique}_lib.same('a', 'A'), {unique}.same('a', 'A')"
    assert (
        task.on("target").rows(query) == task.on().rows(query) == [(1, 0)]
    )  # the first was made from elsewhere
