"""Snapshots of the source, and what makes their rows exact at a lane's position."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from dm_operator.ledger.records import Bound, TableRecord
from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import Rows
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.grants import missing_privileges
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.mysql.values.literals import Row
from dm_operator.problem import Problem
from dm_operator.replication.stream.window import Window
from dm_operator.replication.tables.cascades import Cascades
from dm_operator.replication.tables.tracked import TrackedTables

_LOCK_SECONDS = 0.4
# A timeout, a deadlock, or a table dropped just now.
_CONTENDED = (1317, 1205, 1213, 1049, 1146)
_DENIED = (1044, 1045, 1142, 1227)


class Unreadable(Exception):
    """The snapshot's rows of a table cannot be made exact. `for_ddl` passes with that DDL."""

    def __init__(self, *, for_ddl: bool = False) -> None:
        self.for_ddl = for_ddl


Overlay = dict[Bound, Row | None]
"""By key, what the window has made of each row that it touched. None is no row."""


def overlay(name: TableName, schema: TableSchema, window: Window, tables: TrackedTables) -> Overlay:
    """For rows of `schema.writable`. Raises `Unreadable`."""
    record, ancestors = tables.records[name], tables.groups.ancestors(name)
    assert record.copying
    if any(map(window.altered, (name, *ancestors))):
        raise Unreadable(for_ddl=True)
    for parent in ancestors:
        if (its := tables.tracked(parent)) and _cascaded(parent, its, window, tables):
            raise Unreadable
    changes, found = window.changes(name), Overlay()
    if changes is None or (changes and not record.copying.key) or any(r.partial for r in changes):
        raise Unreadable
    names = [column.name for column in schema.writable]
    places = [names.index(column) for column in record.copying.key]
    for _, before, after in _decoded(changes, schema):
        if before:
            found[tuple(before[i] for i in places)] = None
        if after:
            found[tuple(after[i] for i in places)] = after
    return found


def _cascaded(name: TableName, record: TableRecord, window: Window, tables: TrackedTables) -> bool:
    changes, schema = window.changes(name), parse_create_table(record.definition)
    cascades = Cascades(name, schema, tables.groups)
    return changes is None or any(cascades.set_off(*each) for each in _decoded(changes, schema))


def _decoded(changes: Sequence[Rows], schema: TableSchema) -> Iterator[tuple[Rows, Any, Any]]:
    decoders = {table: RowDecoder(table, schema) for table in {rows.table for rows in changes}}
    for rows in changes:
        for before, after in decoders[rows.table].decode(rows):
            yield rows, before, after


@contextlib.contextmanager
def read_lock(
    source: Connection, other: Connection, name: TableName, *, insist: bool
) -> Iterator[bool]:
    """Gives whether the table is locked. Its writers wait for well under a second.

    `other` is a second, idle connection. The server's own timeout is a whole second at the least.
    """
    # If this worker freezes, the server ends the session and with it the lock.
    source.execute("SET lock_wait_timeout = 1, wait_timeout = 1")
    try:
        with _interrupted(source, other):
            source.execute(f"LOCK TABLES {name.sql} READ")
    except SqlError as error:
        if error.code in _DENIED and insist:
            raise _lock_needed(source, name) from None
        if error.code not in (*_CONTENDED, *_DENIED):
            raise
        yield False
    else:
        yield True
        source.execute("UNLOCK TABLES")  # which also proves that the lock lasted


@contextlib.contextmanager
def _interrupted(connection: Connection, other: Connection) -> Iterator[None]:
    def interrupt() -> None:
        with contextlib.suppress(SqlError):
            other.execute(f"KILL QUERY {connection.id}")

    timer = threading.Timer(_LOCK_SECONDS, interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def _lock_needed(source: Connection, name: TableName) -> Problem:
    problem = missing_privileges(source, ["LOCK TABLES"], f"{quote(name.schema)}.*")
    why = f"{name} has no key and is written without pause, so its copy needs a moment's lock"
    return Problem(problem.reason, f"{why}, and {problem}")
