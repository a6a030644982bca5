"""What Prepared and Switched bring besides the tables, on real servers and without Kubernetes."""

import contextlib
from dataclasses import replace

import pytest

from dm_operator.api.cutover import CutoverSpec
from dm_operator.api.cutover_record import TARGET
from dm_operator.api.routing import Router
from dm_operator.cutover import accounts, objects
from dm_operator.cutover.preparation import prepare, read_ledger, task_legs
from dm_operator.cutover.servers import AdminSessions, Login
from dm_operator.mysql.accounts import Account
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from tests.replication.conftest import _eager_timers, make_task, task  # noqa: F401 - fixtures
from tests.support.replication import advised

# ruff: noqa: F811 - fixtures

FACTS = {
    "views": "table_name, definer, security_type, check_option, character_set_client, "
    "collation_connection FROM information_schema.views WHERE table_schema",
    "routines": "routine_name, definer, security_type, sql_mode, character_set_client, "
    "collation_connection, routine_comment FROM information_schema.routines WHERE routine_schema",
    "triggers": "trigger_name, definer, action_order, action_timing, sql_mode, "
    "character_set_client FROM information_schema.triggers WHERE trigger_schema",
    "events": "event_name, definer, time_zone, sql_mode, interval_value, starts, event_comment "
    "FROM information_schema.events WHERE event_schema",
}


def prepared(task, *, activate=False, **spec):
    servers = {"one": task.sources["one"], TARGET: task.target}
    logins = {n: Login(admin=s.endpoint(), task=s.endpoint("dm")) for n, s in servers.items()}
    sessions = AdminSessions(("test", task.name), logins, lambda: True)
    spec = CutoverSpec.parse({"task": task.name, "freeze": {"method": "External"}, **spec})
    with contextlib.closing(sessions):
        result = prepare(sessions, spec, task_legs(sessions))
        if activate:
            task.stop()
            active = {
                n: p for n, p in result.wanted[TARGET].items() if n.kind not in objects.PASSIVE
            }
            objects.bring(sessions[TARGET], active, {}, set())
            for grant in read_ledger(sessions).grants:
                sessions[TARGET].execute(grant)
        return result


def test_objects_arrive_with_their_settings_and_their_names_routed(make_task, unique):
    new = f"{unique}_new"
    task = make_task(
        tables=[
            {
                "from": {"schema": unique, "table": "orders"},
                "to": {"schema": new, "table": "sales"},
            },
            {"from": {"schema": unique}, "to": {"schema": new}},
        ]
    )
    task.create("orders", 3)
    task.create("log")
    task.sql(
        f"CREATE USER {unique} IDENTIFIED BY 'x'",
        f"GRANT ALL ON {unique}.* TO {unique}",
        "CREATE FUNCTION twice (n INT) RETURNS INT DETERMINISTIC COMMENT 'é' RETURN 2 * n",
        f"CREATE DEFINER = {unique} VIEW z AS SELECT id, twice(id) d, '😀' e FROM orders",
        "CREATE SQL SECURITY INVOKER VIEW a AS SELECT * FROM z WHERE id > 1",
        "CREATE VIEW checked AS SELECT o.* FROM orders o WHERE id > 0 WITH LOCAL CHECK OPTION",
        "CREATE TRIGGER b BEFORE INSERT ON orders FOR EACH ROW SET NEW.v = CONCAT(NEW.v, 'b')",
        "CREATE TRIGGER c BEFORE INSERT ON orders FOR EACH ROW PRECEDES b SET NEW.v = '😀'",
        "SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', time_zone = '+05:00'",
        "SET NAMES latin1",
        f"""CREATE PROCEDURE p () BEGIN -- from orders
            INSERT INTO log SELECT MAX(orders.id), 'é\\' || 'orders' FROM "orders";
            SELECT COUNT(*) FROM {unique}.orders; END""".encode("latin1"),
        "CREATE EVENT e ON SCHEDULE EVERY 2 DAY STARTS '2037-01-01' COMMENT 'x' DO CALL p()",
        "SET NAMES utf8mb4",
    )
    task.start().synced()
    prepared(task, accounts=[unique])
    prepared(task, accounts=[unique], activate=True)

    source, target = task.on(), task.on("target")
    for query in (f"SELECT {sql} = %s ORDER BY 1" for sql in FACTS.values()):
        assert target.rows(query, [new]) == source.rows(query, [unique]) != []
    results = []
    for server, schema, orders in ((source, unique, "orders"), (target, new, "sales")):
        for statement in (f"USE {schema}", f"INSERT {orders} VALUES (9, '')", "CALL p()"):
            server.execute(statement)
        results.append([server.rows(f"SELECT * FROM {t}") for t in ("a", "checked", "log")])
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("VIEW x AS SELECT * FROM behind", "does not copy"),
        ("PROCEDURE x () DELETE FROM behind", "does not copy"),
        ("PROCEDURE x () SELECT 1 FROM log, orders", "may or may not mean the table"),
        ("PROCEDURE x () PREPARE s FROM 'TABLE orders'", "builds SQL from strings"),
        ("DEFINER = nobody TRIGGER x AFTER DELETE ON log FOR EACH ROW DO 1", "Add nobody@%"),
        ("VIEW mine AS SELECT 2", "an object of its own"),
    ],
)
def test_an_object_that_would_not_work_is_refused_by_name(make_task, unique, statement, cause):
    rules = [{"from": {"schema": unique, "table": "orders"}, "to": {"table": "sales"}}]
    task = make_task(tables=[*rules, {"from": {"schema": unique, "table": "log"}}])
    for table in ("orders", "log", "behind"):
        task.create(table)
    task.sql(f"CREATE {statement}")
    task.start().synced().downstream("CREATE VIEW mine AS SELECT 1")
    with pytest.raises(Problem, match=rf"`(x|mine)`.*{cause}"):
        prepared(task)
    task.restart(exclude=[{"schema": unique, "table": name} for name in ("x", "mine")]).synced()
    assert prepared(task).wanted == {TARGET: {}}
    assert task.rows("TABLE mine") == [(1,)]


def test_accounts_arrive_with_their_roles_and_only_read_until_the_switch(task, unique):
    role = f"{unique}_role"
    task.create("t", 1)
    task.sql(
        "CREATE PROCEDURE p () DELETE FROM t",
        f"CREATE ROLE {role}",
        f"GRANT SELECT, UPDATE (v) ON t TO {role}",
        f"CREATE USER {unique} IDENTIFIED BY 'pa''ss' DEFAULT ROLE {role}",
        f"ALTER USER {unique} WITH MAX_USER_CONNECTIONS 9",
        f"GRANT EXECUTE ON PROCEDURE p TO {unique}",
        f"GRANT PROCESS ON *.* TO {unique}",
    )
    task.start().synced()
    prepared(task, accounts=[f"'{unique}'@'%'"])
    endpoint = replace(task.target.endpoint(), user=unique, password="pa'ss")
    with Connection(endpoint, "target") as app:
        assert app.rows(f"SELECT id FROM {unique}.t") == [(1,)]
        for statement in (f"UPDATE {unique}.t SET v = ''", f"CALL {unique}.p()"):
            with pytest.raises(SqlError, match="denied"):
                app.execute(statement)
    prepared(task, accounts=[unique], activate=True)
    for query in (
        f"SHOW {what} {who}" for what in ("GRANTS FOR", "CREATE USER") for who in (unique, role)
    ):
        for side in ("one", "target"):
            task.sql("SET print_identified_with_as_hex = 1", on=side)
        assert task.on("target").rows(query) == task.on().rows(query)


def test_an_account_that_the_target_has_with_another_password_is_left_alone(task, unique):
    task.create("t")
    for side in ("one", "target"):
        task.sql(f"CREATE USER {unique} IDENTIFIED BY '{side}'", on=side)
    task.start().synced()
    with pytest.raises(Problem, match="another password hash"):
        prepared(task, accounts=[unique])


def test_the_reverse_rules_carry_new_tables_and_leave_the_targets_own_alone(make_task, unique):
    task = make_task(tables=[{"from": {"schema": unique}, "to": {"schema": f"{unique}_new"}}])
    task.create("t")
    task.start().synced().downstream(f"CREATE TABLE {unique}_new.`own*` (id INT)")
    rules = prepared(task).reverse["one"]
    route = Router(task.config().model_copy(update=dict(rules)), "one").route
    assert [route(TableName(f"{unique}_new", name)) for name in ("t", "own*", "own2")] == [
        (unique, "t"),
        None,
        (unique, "own2"),
    ]
    task.restart(filters=[{"match": {"schema": "*"}, "ignoreEvents": ["Delete"]}]).synced()
    with pytest.raises(Problem, match=r"a filter keeps .* set spec.reverse to false"):
        prepared(task)


def test_an_account_with_a_retained_password_is_refused(source2, target, unique):
    app = Account(unique, "%")
    with source2.connect() as up, target.connect() as down:
        up.execute(f"CREATE USER {app.sql} IDENTIFIED BY 'old'")
        up.execute(f"ALTER USER {app.sql} IDENTIFIED BY 'new' RETAIN CURRENT PASSWORD")
        with pytest.raises(Problem, match="DISCARD OLD PASSWORD") as refusal:
            accounts.check_free(down, accounts.read(up, [app]), ())
        up.execute(advised(refusal.value.message, "run on the source: "))
        assert accounts.check_free(down, accounts.read(up, [app]), ()) == [app]
