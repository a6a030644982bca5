"""Named locks on the target. They last as long as their session, so they guard DDL too."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Collection, Iterator

from dm_operator.ledger import lock_rows
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import CHECKPOINT_SCHEMA, TableName


def lock_name(*parts: object) -> str:
    """Hashed, because a lock's name ignores case and ends at 64 characters."""
    return "dm:" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40]


def ledger_lock(ledger: str, *parts: object) -> str:
    """A lock's name holds for the whole server, where another schema's tenant may have ours."""
    return lock_name(*parts) if ledger == CHECKPOINT_SCHEMA else lock_name(*parts, ledger)


def table_lock(table: TableName) -> str:
    """Held to change a target table's definition or its claim."""
    return lock_name("table", *table)


def take(target: Connection, name: str, seconds: float) -> bool:
    if not target.dialect.target.named_locks:
        return lock_rows.take(target, name, seconds)
    return bool(target.value("SELECT GET_LOCK(%s, %s)", [name, seconds]) == 1)


def release(target: Connection, name: str) -> None:
    if target.dialect.target.named_locks:
        target.value("SELECT RELEASE_LOCK(%s)", [name])
    else:
        lock_rows.release(target, name)


def others(target: Connection, names: Collection[str]) -> set[int]:
    """The other sessions that hold any of these."""
    if not target.dialect.target.named_locks:
        return lock_rows.others(target, names)
    # Asked as one column, since the driver takes far longer over a column than the server.
    asked = ",".join(f"IS_USED_LOCK('{name}')" for name in names)
    holders = target.value(f"SELECT CONCAT_WS(' ', {asked}) AS holders")
    return set(map(int, holders.split())) - {target.id}


def acquire(target: Connection, name: str, waiting: Callable[[], None]) -> None:
    """`waiting` is called after each second of waiting, and raises to give up."""
    while not take(target, name, 1):
        waiting()


@contextlib.contextmanager
def locked(target: Connection, name: str, waiting: Callable[[], None]) -> Iterator[None]:
    acquire(target, name, waiting)
    try:
        yield
    finally:
        # If the session has gone, so has the lock.
        with contextlib.suppress(SqlError):
            release(target, name)
