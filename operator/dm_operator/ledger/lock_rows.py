"""Locks as rows of the ledger, for a target whose named locks neither last nor name their holder.

A row counts for as long as the server lists its session. Ids are used again, so a session is known
by its id together with its client's address and port.
"""

import time
from collections.abc import Collection

from dm_operator.ledger.schema import qualified
from dm_operator.mysql.connection import Connection

_POLL_SECONDS = 0.02
_DEPRECATED = 1287

Holder = tuple[int, str]


def take(target: Connection, name: str, seconds: float) -> bool:
    table, me, until = qualified(target, "locks"), _me(target), time.monotonic() + seconds
    while not target.execute(f"INSERT IGNORE INTO {table} VALUES (%s, %s, %s)", [name, *me]):
        for holder in _rows(target, [name]):
            if holder == me:
                return True
            if not _alive(target, [holder]):
                _delete(target, name, holder)
            elif time.monotonic() >= until:
                return False
            else:
                time.sleep(_POLL_SECONDS)
    return True


def release(target: Connection, name: str) -> None:
    _delete(target, name, _me(target))


def others(target: Connection, names: Collection[str]) -> set[int]:
    rows = _rows(target, names)
    return {session for session, _ in _alive(target, rows) - {_me(target)}} if rows else set()


def _me(target: Connection) -> Holder:
    query = "SELECT id, host FROM information_schema.processlist WHERE id = CONNECTION_ID()"
    [(session, client)] = target.rows(query)
    return session, client


def _rows(target: Connection, names: Collection[str]) -> list[Holder]:
    query = f"SELECT session, client FROM {qualified(target, 'locks')} WHERE name IN %s"
    return [(session, client) for session, client in target.rows(query, [tuple(names)])]


def _alive(target: Connection, holders: Collection[Holder]) -> set[Holder]:
    listed = target.rows(f"SELECT id, host FROM {target.dialect.target.sessions}")
    # A node that does not answer is left out of the list, with no more than a warning.
    if target.warning_count and any(
        code != _DEPRECATED for _, code, _ in target.rows("SHOW WARNINGS")
    ):
        return set(holders)
    return set(holders).intersection(listed)


def _delete(target: Connection, name: str, holder: Holder) -> None:
    where = "name = %s AND session = %s AND client = %s"
    target.execute(f"DELETE FROM {qualified(target, 'locks')} WHERE {where}", [name, *holder])
