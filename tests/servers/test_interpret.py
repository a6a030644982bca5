"""The translator makes of each statement what the real server does."""

import contextlib
import random
import re
import time
from dataclasses import replace

import pytest

from dm_operator.mysql.binlog.events import Query
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.ddl import interpret
from dm_operator.mysql.ddl.statements import AlterTable, CreateTable
from dm_operator.mysql.dialects import TargetDialect
from dm_operator.mysql.inspect import definition, server_facts
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.connections import open_source
from dm_operator.replication.ddl.translator import Translator
from dm_operator.replication.stream.source_session import SourceSession
from dm_operator.replication.stream.transactions import TransactionStream
from tests.conftest import OLD
from tests.differential.statements import Statements, define_zone

EVERYWHERE = [
    "CREATE TABLE t (id SERIAL, a INT(5) ZEROFILL DEFAULT 4, b BOOL DEFAULT TRUE, c INT1, d DEC, "
    "e NUMERIC(6,2) DEFAULT 1.005, f FLOAT(30), g REAL DEFAULT -1e3, h FLOAT DEFAULT 0.1, "
    "i DOUBLE PRECISION(8,3) DEFAULT '2', j BIT DEFAULT 1, k BIT(9) DEFAULT b'101', l YEAR(4))",
    "ALTER TABLE t ADD (m NCHAR(3), n NATIONAL VARCHAR(4) BINARY), ADD o CHAR(2) ASCII FIRST",
    "ALTER TABLE t ADD p TEXT(70000), ADD q BLOB(200), ADD r LONG, ADD s CHAR(3) CHARSET binary",
    "ALTER TABLE t ADD u VARCHAR(9) CHARSET utf8 DEFAULT 'it''s' ' so' COMMENT \"a\\\"b\" AFTER a",
    "ALTER TABLE t ADD v ENUM('a ', 'B') DEFAULT 'b', ADD w SET('x', 'y') DEFAULT 'y,x' NOT NULL",
    "ALTER TABLE t ADD x BINARY(3) DEFAULT 0x61, ADD y TIME(2) DEFAULT '-1:02:03.5'",
    "ALTER TABLE t ADD z DATETIME(2) DEFAULT '2020-1-2 23:59:59.996'",
    "ALTER TABLE t ADD zz DATE DEFAULT '2020-1-2'",
    "ALTER TABLE t ADD INDEX (u(4), a), ADD UNIQUE (u(9)), ADD KEY USING BTREE (u) COMMENT 'k'",
    "ALTER TABLE t CHANGE u `order` VARCHAR(3), DROP a, MODIFY c TINYINT NOT NULL AFTER b",
    "ALTER TABLE t DROP INDEX u_2, ADD PRIMARY KEY (b, id), ALTER c SET DEFAULT -3",
    "CREATE UNIQUE INDEX two ON t (c DESC, d)",
    "ALTER TABLE t ADD gen INT AS (c + 1) STORED, ADD CONSTRAINT small CHECK (d < 100)",
    "ALTER TABLE t DEFAULT CHARSET latin1, ADD late TINYTEXT, ROW_FORMAT = COMPACT, COMMENT 'é'",
    "ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4, ROW_FORMAT = DYNAMIC",
    "SET explicit_defaults_for_timestamp = 0, time_zone = '+02:00', sql_mode = ''",
    "CREATE TABLE s (a TIMESTAMP(3), b TIMESTAMP, c TIMESTAMP NULL, "
    "d TIMESTAMP DEFAULT '2020-01-01 01:00:00', e TIMESTAMP ON UPDATE NOW(), j JSON)",
    "ALTER TABLE s MODIFY a TIMESTAMP DEFAULT 0, ADD f TIMESTAMP FIRST, CHANGE j k JSON",
    "ALTER TABLE s ADD note TEXT NOT NULL DEFAULT '', ADD data BLOB DEFAULT ''",
    "CREATE TABLE c (up BIGINT UNSIGNED, FOREIGN KEY (up) REFERENCES t (id)) CHARSET utf8",
]
MARIADB = [
    "ALTER ONLINE TABLE s NOWAIT ADD COLUMN IF NOT EXISTS a INT, ADD IF NOT EXISTS n INT DEFAULT 2",
    "ALTER IGNORE TABLE IF EXISTS s DROP IF EXISTS no, MODIFY IF EXISTS n BIGINT CHECK (n > 0)",
    "ALTER TABLE s ADD t TEXT DEFAULT 'x', ADD p INT AS (n * 2) PERSISTENT, ADD u CHAR(36) "
    "DEFAULT UUID(), ADD h INT INVISIBLE, ADD INDEX IF NOT EXISTS i (n) IGNORED",
    "CREATE OR REPLACE UNIQUE INDEX i ON s (n, h)",
    "CREATE OR REPLACE FULLTEXT INDEX words ON s (t)",
    "ALTER TABLE s DROP INDEX IF EXISTS i, ADD UNIQUE IF NOT EXISTS i (h)",
    "DROP INDEX IF EXISTS nothing ON s",
    "SET STATEMENT lock_wait_timeout = 9 FOR ALTER TABLE s RENAME COLUMN k TO j, ADD CHECK (h > 1)",
    "ALTER TABLE s DROP CONSTRAINT CONSTRAINT_1 /*M!100100 , ADD m INT */, PAGE_CHECKSUM = 1",
]


@pytest.fixture(
    scope="module", params=["8.4", *(pytest.param(o, marks=pytest.mark.full) for o in OLD)]
)
def server(request, start_module_mysql):
    wanted = request.param
    return request.getfixturevalue("source") if wanted == "8.4" else start_module_mysql(wanted)


@contextlib.contextmanager
def checking(server, database):
    """Gives a session, and a function that runs a statement there and holds the two together."""
    with (
        server.connect() as session,
        open_source(server.endpoint()) as asking,
        contextlib.closing(TransactionStream(server.connect, asking, bool)) as stream,
    ):
        session.execute(f"CREATE DATABASE {database}")
        session.execute(f"USE {database}")
        source = SourceSession(asking, server_facts(asking))
        stream.seek(current_position(asking))
        translator = Translator(source, TargetDialect())

        def agrees(statement, before):
            if not isinstance(parsed := statement.parsed, CreateTable | AlterTable):
                return False
            shown = definition(asking, getattr(parsed, "rename_to", None) or parsed.table)
            if parse_create_table(shown).unportable:
                with pytest.raises(Problem):
                    _translated(translator, source, statement, before)
                session.execute(f"DROP TABLE {parsed.table.sql}")
                return False
            if made := _translated(translator, source, statement, before):
                assert _essence(made) == _essence(shown), statement.text
            return bool(made)

        def run(sql):
            tables = [
                TableName(database, name) for (name,) in asking.rows(f"SHOW TABLES IN {database}")
            ]
            before, checked = {name: definition(asking, name) for name in tables}, 0
            session.execute(sql)
            end, deadline = current_position(asking), time.monotonic() + 30
            while not stream.position.covers(end):
                assert time.monotonic() < deadline
                if isinstance(event := stream.read(0.01), Query) and event.schema == database:
                    statement = source.read(event.sql, event.schema, event.context)
                    checked += agrees(statement, before)
            return checked

        yield session, run


def _translated(translator, source, statement, before):
    parsed = statement.parsed
    if isinstance(parsed, CreateTable) and not parsed.like:
        return translator.created(statement, parsed, source.database_collation(statement.database))
    if isinstance(parsed, AlterTable):
        was = before[parsed.table]
        parsed = interpret.unconditional(parsed, parse_create_table(was), ())
        return translator.altered(statement, parsed, parsed.table, was)
    return None


def _essence(text):
    schema = interpret.essence(text)
    # A server drops a foreign key's own index when another can serve, and nothing shows which.
    indexes = sorted(i.sql for i in schema.indexes if i.names != ("up",))
    rest = replace(schema, columns=(), indexes=(), foreign_keys=(), partitioning="")
    return {*enumerate(c.sql for c in schema.columns), *indexes, rest, bool(schema.partitioning)}


def test_each_spelling(server, unique):
    with checking(server, unique) as (_, run):
        for sql in EVERYWHERE + MARIADB * (server.version == "mariadb"):
            assert run(sql) or sql.startswith("SET e")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(4))
def test_random_statements(server, unique, seed):
    with checking(server, unique) as (session, run):
        define_zone(session)
        statements, checked, declined = Statements(random.Random(seed), session), 0, []
        # Without this setting, each server has its own way with a TIMESTAMP that has no default.
        passed_over = "CHARACTER SET DEFAULT|explicit_" + "|DROP DEFAULT" * (1 - seed % 2)
        session.execute(f"SET explicit_defaults_for_timestamp = {seed % 2}")
        while checked < 60:
            for sql in statements.next():
                if sql.startswith(("CREATE", "ALTER", "SET", "DROP")) and not re.search(
                    passed_over, sql
                ):
                    try:
                        checked += run(sql)
                    except SqlError:
                        continue
                    except Problem as problem:  # such as the number 127 for a date
                        declined.append(problem.message)
    assert len(declined) < 4
    assert all(re.search("a default|labels", message) for message in declined)
