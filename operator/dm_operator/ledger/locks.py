"""Named locks on the target. They last as long as their session, so they guard DDL too."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator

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


def acquire(target: Connection, name: str, waiting: Callable[[], None]) -> None:
    """`waiting` is called after each second of waiting, and raises to give up."""
    while target.value("SELECT GET_LOCK(%s, 1)", [name]) != 1:
        waiting()


@contextlib.contextmanager
def locked(target: Connection, name: str, waiting: Callable[[], None]) -> Iterator[None]:
    acquire(target, name, waiting)
    try:
        yield
    finally:
        # If the session has gone, so has the lock.
        with contextlib.suppress(SqlError):
            target.value("SELECT RELEASE_LOCK(%s)", [name])
