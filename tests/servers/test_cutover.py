"""Whole migrations, from old servers and between servers that are set up as managed ones are."""

import contextlib
import threading
from functools import partial

import pytest

from dm_operator.mysql.connection import SqlError
from tests.cutover.conftest import cluster  # noqa: F401 - a fixture
from tests.cutover.test_moves import audit_trigger, tokens, triggers
from tests.support.moving import PASSWORD, Application, Moving, moving_on
from tests.support.waiting import eventually

# ruff: noqa: F811 - fixtures
pytestmark = pytest.mark.full


def objects(moving):
    audit_trigger(moving)
    moving.run(
        "one",
        "CREATE VIEW latest AS SELECT MAX(id) AS id FROM writes",
        "CREATE FUNCTION twice (n INT) RETURNS INT DETERMINISTIC RETURN 2 * n",
        "CREATE FUNCTION kinds (a CHAR(9) CHARSET utf8mb4, b TEXT) RETURNS TEXT CHARSET utf8mb4 "
        "DETERMINISTIC RETURN CONCAT(COLLATION(a), COLLATION(b))",
        "CREATE EVENT tick ON SCHEDULE EVERY 1 DAY DO DELETE FROM writes WHERE id < 0",
    )


def there_and_back_and_there(moving, method):
    source, target = moving.sources["one"], moving.target
    with Application(moving) as app:
        moving.prepare(method)
        for number, (state, side) in enumerate(
            [("Switched", 1), ("RolledBack", 0), ("Switched", 1)]
        ):
            moving.move(state)
            app.writes_to(side)
            active, passive = (target, source) if side else (source, target)
            assert not moving.accepts_writes(passive)
            assert (triggers(moving, active), triggers(moving, passive)) == (["audited"], [])
            moving.run(
                active,
                f"CREATE TABLE t{number} (id INT PRIMARY KEY, a TIMESTAMP NULL, j TEXT)",
                f"ALTER TABLE t{number} CHANGE j k TEXT, ADD n DECIMAL(4, 1) DEFAULT 2 FIRST",
                f"INSERT t{number} (id, k) VALUES (1, 'é')",
            )
            rows = partial(moving.sql, passive, f"SELECT n, id, k FROM t{number}")
            eventually(lambda rows=rows: [*rows()], equals=[(2, 1, "é")], ignoring=(SqlError,))
    app.check(target, moves=3)
    assert tokens(moving, target, "audit") == tokens(moving, target, "writes")
    eventually(lambda: tokens(moving, source, "audit"), equals=tokens(moving, target, "writes"))
    with moving.log_in(target) as db:
        assert db.value(f"SELECT {moving.name}.twice(id) > 0 FROM {moving.name}.latest")
    kinds = "SELECT kinds('', ''), COLLATION(kinds('', ''))"
    assert moving.sql(target, kinds) == moving.sql(source, kinds)
    moving.move("Completed")


@pytest.mark.parametrize("method", ["ReadOnly", "LockAccounts"])
def test_from_an_old_server_and_back(cluster, unique, old, start_mysql, method):
    target = start_mysql(options={"mysql_native_password": "ON"}, role="target")
    with moving_on(cluster, unique, {"one": old}, target) as moving:
        moving.create_writes()
        objects(moving)
        moving.run("one", "SET GLOBAL event_scheduler = ON")  # as it is on the target
        moving.start()
        there_and_back_and_there(moving, method)


def test_a_password_that_the_target_cannot_check_is_refused_beforehand(
    cluster, unique, old, target
):
    with moving_on(cluster, unique, {"one": old}, target) as moving:
        moving.create_writes()
        moving.start()
        moving.apply(moving.cutover())
        assert "mysql_native_password=ON" in moving.reaches("Stalled", "AccountRefused")

        moving.run(
            target,
            f"CREATE USER {moving.app} IDENTIFIED BY '{PASSWORD}'",
            f"GRANT ALL ON {unique}.* TO {moving.app}",
        )
        moving.move("Switched", accounts=[])
        assert moving.accepts_writes(target)


_MANAGED = {
    "require_secure_transport": "ON",
    "sql_generate_invisible_primary_key": "ON",
    "sql_require_primary_key": "ON",
    "log_bin_trust_function_creators": "ON",
}
_ADMIN = (
    "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, PROCESS, REFERENCES, INDEX, ALTER, EXECUTE, "
    "REPLICATION SLAVE, REPLICATION CLIENT, CREATE VIEW, SHOW VIEW, CREATE ROUTINE, "
    "ALTER ROUTINE, CREATE USER, EVENT, TRIGGER, XA_RECOVER_ADMIN, SET_ANY_DEFINER"
)


class _Managed(Moving):
    """Its admin has no SUPER, RELOAD, LOCK TABLES or CONNECTION_ADMIN, but a procedure to kill."""

    def server(self, name, **changes):
        server = super().server(name, **changes)
        return server | {"admin": server["admin"] | {"user": "admin"}}

    def run(self, server, *statements):
        # Such a service shows nobody root, so objects are the admin's.
        for kind in ("TRIGGER", "VIEW", "FUNCTION", "EVENT"):
            old, new = f"CREATE {kind}", f"CREATE DEFINER = admin {kind}"
            statements = [statement.replace(old, new) for statement in statements]
        super().run(server, *statements)


@contextlib.contextmanager
def purging(*servers):
    """Removes every binlog file that nobody is reading, every other second."""
    stop = threading.Event()

    def purge():
        while not stop.wait(2):
            for server in servers:
                with server.connect() as root:
                    root.execute("PURGE BINARY LOGS TO %s", [root.rows("SHOW BINARY LOGS")[-1][0]])
                    root.execute("FLUSH NO_WRITE_TO_BINLOG BINARY LOGS")

    thread = threading.Thread(target=purge)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_between_servers_that_are_set_up_as_managed_ones(cluster, unique, start_mysql):
    servers = start_mysql(options=_MANAGED), start_mysql(options=_MANAGED, role="target")
    for server in servers:
        with server.connect() as root:
            root.execute("CREATE USER admin IDENTIFIED BY %s", [server.passwords["root"]])
            root.execute(f"GRANT {_ADMIN} ON *.* TO admin WITH GRANT OPTION")
            root.execute("CREATE PROCEDURE mysql.rds_kill (id BIGINT) KILL id")
    with moving_on(cluster, unique, {"one": servers[0]}, servers[1], _Managed) as moving:
        moving.create_writes()
        objects(moving)
        moving.run("one", "CREATE TABLE bulk (n INT)", "INSERT bulk VALUES (1), (2), (3), (4)")
        moving.run("one", *["INSERT bulk (n) SELECT n FROM bulk"] * 13)
        with purging(*servers):
            moving.start(throttle={"rowsPerSecond": 4000})  # so the load outlasts several files
            there_and_back_and_there(moving, "LockAccounts")
        assert moving.rows(servers[1], "bulk") == moving.rows("one", "bulk")
