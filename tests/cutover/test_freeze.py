"""A switch that cannot finish leaves everything as it was."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from dm_operator.api.cutover_record import Closure
from dm_operator.cutover import freeze
from dm_operator.cutover.accounts import callers
from dm_operator.cutover.servers import AdminSessions, Login
from dm_operator.mysql.accounts import Account, accounts_using
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.names import TableName
from dm_operator.mysql.objects import Kind, Named
from tests.support.moving import Application, moving_on
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.full


def settings(moving, source="one"):
    return (
        moving.sql(source, "SELECT @@read_only, @@super_read_only"),
        moving.sql(source, "SELECT user, account_locked FROM mysql.user ORDER BY 1"),
        moving.sql(source, "SHOW EVENTS"),
        moving.sql(moving.target, "SELECT user, account_locked FROM mysql.user ORDER BY 1"),
        moving.sql(moving.target, "SHOW TRIGGERS"),
    )


@pytest.mark.parametrize(
    ("method", "statements", "end", "cause"),
    [
        ("ReadOnly", ["BEGIN", "INSERT writes (token) VALUES ('')"], "COMMIT", "long transaction"),
        ("ReadOnly", ["LOCK TABLES writes WRITE"], "UNLOCK TABLES", "table lock"),
        (
            "LockAccounts",
            ["XA START 'x'", "INSERT writes (token) VALUES ('')", "XA END 'x'", "XA PREPARE 'x'"],
            "XA COMMIT 'x'",
            "XA transaction 0x78",
        ),
    ],
)
def test_what_cannot_be_frozen_is_named_and_tried_again_when_asked(
    moving, method, statements, end, cause
):
    moving.run("one", "CREATE EVENT tick ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DO DO 1")
    moving.start()
    moving.prepare(method, timeout="3s")
    before = settings(moving)
    with moving.sources["one"].connect() as db:
        for statement in (f"USE {moving.name}", *statements):
            db.execute(statement)
        try:
            moving.ask_for("Switched")
            assert cause in moving.reaches("Stalled", "FreezeTimeout")
            assert settings(moving) == before
        finally:
            db.execute(end)
    assert moving.accepts_writes("one")
    ended = moving.dm("cutover", "task", "--freeze-timeout=60s")
    assert ended.returncode == 0, ended.stderr


def test_a_writer_that_is_not_stopped_undoes_the_switch(moving):
    moving.run("one", "CREATE TRIGGER t BEFORE INSERT ON writes FOR EACH ROW SET @a = 1")
    moving.start()
    moving.prepare("External")
    before = settings(moving)
    with Application(moving) as app:
        moving.ask_for("Switched")
        assert "`writes` was written to" in moving.reaches("Stalled", "StillWritten")
        assert settings(moving) == before
    app.check("one", moves=0)
    moving.converges("writes")
    moving.move("Switched", attempt=1)
    app.check(moving.target, moves=0)


def test_locking_needs_no_super_ends_sessions_and_leaves_a_locked_account_locked(moving):
    admin, old = f"admin_{moving.name}", f"old_{moving.name}"
    rights = (
        "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX, REFERENCES, EXECUTE, "
        "SHOW VIEW, TRIGGER, EVENT, PROCESS, CREATE USER, REPLICATION SLAVE, REPLICATION CLIENT, "
        "CONNECTION_ADMIN, XA_RECOVER_ADMIN"
    )
    for server in (moving.sources["one"], moving.target):
        for statement in (
            f"CREATE USER {admin} IDENTIFIED BY '{server.passwords['root']}'",
            f"GRANT {rights} ON *.* TO {admin} WITH GRANT OPTION",
        ):
            moving.sql(server, statement, use=False)
    moving.run("one", f"CREATE USER {old} IDENTIFIED BY 'x' ACCOUNT LOCK")

    def login(name):
        return {"user": admin, "passwordSecretRef": {"name": name, "key": "admin"}}

    moving.start(target=moving.server("target", admin=login("target")))
    moving.apply(moving.source("one", admin=login("one")))
    both = [moving.app, f"{old}@%"]
    moving.prepare(freeze={"method": "LockAccounts", "accounts": both}, accounts=both)
    before = settings(moving)[:3]
    with moving.log_in("one") as db:
        db.execute("BEGIN")
        db.execute(f"INSERT {moving.name}.writes (token) VALUES ('never')")
        moving.move("Switched")
        with pytest.raises(SqlError):
            db.execute("COMMIT")
    moving.run(moving.target, "INSERT writes (token) VALUES ('next')")
    assert moving.rows(moving.target, "writes") == {(2, "next")}
    moving.move("RolledBack")
    assert settings(moving)[:3] == before
    assert len(moving.history("config")) == 1


def test_deleting_the_cutover_during_the_freeze_thaws(moving):
    moving.run("one", "CREATE TRIGGER t BEFORE INSERT ON writes FOR EACH ROW SET @a = 1")
    moving.start()
    moving.prepare()
    before = settings(moving)
    with moving.target.connect() as reader:  # which keeps the trigger from being created
        reader.execute("BEGIN")
        reader.execute(f"SELECT 1 FROM {moving.name}.writes")
        moving.ask_for("Switched")
        eventually(lambda: not moving.accepts_writes("one"))
        moving.kubectl("delete", "dmcutover", "cutover")
    assert settings(moving) == before
    moving.run("one", "INSERT writes (token) VALUES ('later')")
    moving.converges("writes")


def test_shards_switch_together_or_not_at_all(cluster, unique, source, source2, target):
    with (
        moving_on(cluster, unique, {"one": source, "two": source2}, target) as moving,
        Proxy(source2.port) as proxy,
    ):
        for name, first in (("one", 10), ("two", 500)):
            moving.create_writes(on=name)
            moving.run(name, f"INSERT writes VALUES ({first}, ''), ({first + 1}, '')")
            moving.run(name, f"DELETE FROM writes WHERE id = {first + 1}")
        moving.apply(*moving.connections(), moving.source("two", port=proxy.port))
        moving.apply(moving.task(sources=("one", "two")), moving.cutover(timeout="3s"))
        assert "merges" in moving.reaches("Stalled", "ReverseImpossible")
        moving.move("Prepared", reverse=False)

        proxy.stall()
        moving.ask_for("Switched")
        assert "two" in moving.reaches("Stalled", "FreezeTimeout")
        assert [moving.accepts_writes(side) for side in ("one", "two", target)] == [
            True,
            True,
            False,
        ]

        proxy.heal()
        moving.wait("Ready", "CaughtUp")
        moving.move("Switched", freeze={"timeout": "60s"})
        assert [moving.accepts_writes(side) for side in ("one", "two", target)] == [
            False,
            False,
            True,
        ]
        moving.run(target, "INSERT writes (token) VALUES ('new')")
        assert moving.sql(target, "SELECT id FROM writes") == [(10,), (500,), (502,)]
        moving.ask_for("RolledBack")
        moving.reaches("Stalled", "InvalidState")


def test_a_session_inside_another_definers_routine_is_ended_too(moving):
    moving.run("one", "CREATE PROCEDURE held () DO GET_LOCK(DATABASE(), 90)")
    root, app = moving.sources["one"].endpoint(), Account(moving.app, "%")
    sessions = AdminSessions(("a", "b"), {"one": Login(admin=root, task=root)}, lambda: True)
    inside = "SELECT user FROM information_schema.processlist WHERE state = 'User lock'"

    def call():
        with suppress(SqlError):
            db.execute(f"CALL {moving.name}.held()")

    with closing(sessions), moving.log_in("one") as db, ThreadPoolExecutor(2) as pool:
        with moving.sources["one"].connect() as holder:
            holder.execute("DO GET_LOCK(%s, 0)", [moving.name])
            pool.submit(call)
            eventually(lambda: holder.rows(inside), equals=[("root",)])
            closed = pool.submit(freeze.close, sessions, "one", Closure(accounts=(app,)), ())
            eventually(lambda: closed.done() or sessions.waiting_for)
            assert f"session {db.id} runs" in sessions.waiting_for.get("one", "")
        closed.result()
        with pytest.raises(SqlError, match="cannot reach"):
            db.execute("DO 1")


@pytest.mark.full_after_first
@pytest.mark.parametrize(
    ("version", "everyone"),
    [
        ("8.4", "SET GLOBAL mandatory_roles = 'writer'"),
        ("mariadb", "GRANT EXECUTE ON shop.* TO PUBLIC"),
    ],
)
def test_rights_that_come_through_a_role_count(start_mysql, version, everyone):
    routines = [Named(Kind.PROCEDURE, TableName("shop", "sell"))]
    with start_mysql(version).connect() as root:
        for statement in (
            "CREATE DATABASE shop",
            "CREATE USER app, anywhere, reader, other",
            "CREATE ROLE writer, staff, looker",
            "GRANT EXECUTE ON shop.* TO writer",
            "GRANT EXECUTE ON *.* TO anywhere",
            "GRANT SELECT ON shop.* TO looker",
            "GRANT writer TO staff",
            "GRANT staff TO app",
            "GRANT looker TO reader",
        ):
            root.execute(statement)

        def users(accounts):
            return {account.user for account in freeze.unlocked(root, accounts)} - {"dm"}

        assert users(callers(root, routines)) == {"app", "anywhere"}
        assert users(accounts_using(root, ["shop"])) == {"app", "anywhere", "reader"}
        root.execute(everyone)
        assert users(callers(root, routines)) == {"app", "anywhere", "reader", "other"}
