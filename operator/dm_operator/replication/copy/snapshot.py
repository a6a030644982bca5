"""Sessions that all see the source as it was at one binlog position."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import database_collations, definition, list_tables
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.problem import Problem
from dm_operator.replication.connections import Connections

_LOCK_SECONDS = 1
_LOCK_TRIES = 3
_GLOBAL_LOCK = "FLUSH TABLES WITH READ LOCK"
# A timeout, a deadlock, or a table dropped just now.
_CONTENDED = (1205, 1213, 1049, 1146)
_DENIED = (1044, 1045, 1227)


class SnapshotOutdated(Exception):
    """DDL has changed a table since the snapshot, so the copy needs a new one."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """`definitions` lacks the tables that did not exist."""

    position: Position
    timestamp: float
    definitions: dict[TableName, str]
    collations: dict[str, str]
    readers: list[Connection]


@contextlib.contextmanager
def take_snapshot(
    connections: Connections, names: Collection[TableName], readers: int
) -> Iterator[Snapshot]:
    """Writers of these tables wait for as long as it takes to read their definitions."""
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(connections.source()) for _ in range(readers)]
        with connections.source() as locker:
            # If this worker freezes, the server ends the session and with it the lock.
            locker.execute(f"SET lock_wait_timeout = {_LOCK_SECONDS}, wait_timeout = 5")
            existing = tables_among(locker, names)
            _lock(locker, sorted(existing))
            for connection in sessions:
                connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
            snapshot = Snapshot(
                position=current_position(locker),
                timestamp=float(locker.value("SELECT UNIX_TIMESTAMP(NOW(6))")),
                definitions={n: text for n in existing if (text := definition(locker, n))},
                collations=database_collations(locker),
                readers=sessions,
            )
            # It also proves that the session, and so the lock, lasted.
            locker.execute("UNLOCK TABLES")
            if tables_among(locker, set(names) - existing):
                raise SnapshotOutdated
        yield snapshot


def tables_among(source: Connection, names: Collection[TableName]) -> set[TableName]:
    """RENAME TABLE also renames views, and the binlog does not tell them apart."""
    views = list_tables(source, "VIEW") if names else ()
    return {name for name in set(names).difference(views) if definition(source, name)}


def _lock(locker: Connection, names: list[TableName]) -> None:
    """LOCK TABLES is the gentler for one table. For several, it can deadlock with a writer, whom
    the server then rolls back; so it is only for accounts that may not take the global lock.
    """
    if not names:
        return
    tables = "LOCK TABLES " + ", ".join(f"{name.sql} READ" for name in names)
    statement = tables if len(names) == 1 else _GLOBAL_LOCK
    may_flush = True
    for _ in range(_LOCK_TRIES):
        try:
            locker.execute(statement)
            return
        except SqlError as error:
            said = error.message
            if statement == _GLOBAL_LOCK and error.code in _DENIED:
                may_flush = False
            elif error.code not in _CONTENDED:
                raise
            # Steady writers can starve LOCK TABLES.
            statement = _GLOBAL_LOCK if may_flush else tables
    raise Problem(
        "SourceBusy",
        f"the load needs a moment's read lock, and {said}. It will try again; look for long "
        "statements or transactions on the source.",
        transient=True,
    )
