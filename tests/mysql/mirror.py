"""The plainest possible replicator, so that the server can judge the literals."""

import contextlib

from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import Commit, Rows, XaOutcome, XaPrepare
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.values.compare import exact_match
from dm_operator.mysql.values.select import RowReader
from dm_operator.replication.stream.scan import scan as scan_binlog
from tests.support.edges import fingerprints, table_names

MODE = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO"


def scan(server, start):
    """Every event from `start` to the end, each with the stream's position after it."""
    with server.connect("dm") as conn:
        end = current_position(conn)
    return list(scan_binlog(lambda: server.connect("dm"), start, end))


def events(server, start):
    return [event for event, _ in scan(server, start)]


def committed_rows(stream):
    rows, prepared = [], {}
    for event in stream:
        match event:
            case Rows():
                rows.append(event)
            case XaPrepare(xid):
                prepared[xid], rows = rows, []
            case XaOutcome(xid, committed):
                rows = prepared.pop(xid) if committed else []
            case Commit():
                yield from rows
                rows = []


def schema_of(conn, table):
    return parse_create_table(conn.rows(f"SHOW CREATE TABLE {table.sql}")[0][1])


def selected(conn, table, schema):
    reader = RowReader(schema)
    return list(reader.read(conn, f"SELECT {reader.select_list} FROM {table.sql}"))


class Mirror:
    """Empty copies of a database's tables, on the same server and outside its binlog."""

    def __init__(self, server, database):
        self.server, self.database, self.copy = server, database, f"{database}_copy"
        self.conn = server.connect()
        self.conn.execute("SET sql_log_bin = 0, sql_mode = '', sql_select_limit = 1 << 62")
        self.conn.execute(f"DROP DATABASE IF EXISTS {quote(self.copy)}")
        self.conn.execute(f"CREATE DATABASE {quote(self.copy)}")
        self.schemas = {n: schema_of(self.conn, n) for n in table_names(self.conn, database)}
        for name in self.schemas:
            self.conn.execute(f"CREATE TABLE {self._copy_of(name).decode()} LIKE {name.sql}")

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.conn.close()

    def _copy_of(self, name):
        return TableName(self.copy, name.table).sql.encode()

    def load(self):
        with self.server.connect("dm") as conn, self._writing():
            for name, schema in self.schemas.items():
                for row in selected(conn, name, schema):
                    self._apply(name, None, row)

    def changes(self, start):
        for rows in committed_rows(events(self.server, start)):
            name = rows.table.name
            if name in self.schemas:
                for before, after in RowDecoder(rows.table, self.schemas[name]).decode(rows):
                    assert rows.partial or None not in (*(before or ()), *(after or ()))
                    yield name, before, after

    def sync(self, start):
        with self._writing():
            for change in self.changes(start):
                self._apply(*change)

    @contextlib.contextmanager
    def _writing(self):
        self.conn.execute(f"SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,{MODE}'")
        self.conn.execute("BEGIN")
        yield
        self.conn.execute("COMMIT")

    def _apply(self, name, before, after):
        columns, table = self.schemas[name].writable, self._copy_of(name)
        old, new = (
            [pair for pair in zip(columns, row, strict=True) if pair[1] is not None] if row else []
            for row in (before, after)
        )
        values = b", ".join(b"%b = %b" % (quote(c.name).encode(), value) for c, value in new)
        where = b" WHERE %b LIMIT 1" % b" AND ".join(exact_match(*pair) for pair in old)
        if not before:
            sql = b"INSERT INTO %b %b" % (table, b"SET " + values if new else b"VALUES ()")
        elif after:
            sql = b"UPDATE %b SET %b%b" % (table, values, where)
        else:
            sql = b"DELETE FROM " + table + where
        # Strict mode refuses the value that an ENUM holds after a bad label.
        lax = any(column.type == "enum" and value == b"0" for column, value in new)
        if lax:
            self.conn.execute(f"SET sql_mode = '{MODE}'")
        assert self.conn.execute(sql) == 1, where[:3000]
        if lax:
            self.conn.execute(f"SET sql_mode = 'STRICT_ALL_TABLES,{MODE}'")

    def assert_equal(self):
        original = fingerprints(self.conn, self.database)
        assert any(original.values())
        for table, rows in fingerprints(self.conn, self.copy).items():
            assert (rows - original[table], original[table] - rows) == ({}, {}), table

    def clear(self):
        for name in self.schemas:
            self.conn.execute(b"DELETE FROM " + self._copy_of(name))
