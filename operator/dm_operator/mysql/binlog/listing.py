"""Crossing the transactions that a source will not dump, by what SHOW BINLOG EVENTS says of them.

That gives the tables that they wrote, but no rows, and their statements, but not the settings.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from dm_operator.mysql.binlog.events import Begin, Commit, Query, QueryContext, Unread
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Landmark, Position

_PAGE = 2000
_BEGINNINGS = {"Gtid": False, "Gtid_tagged_log_event": False, "Anonymous_Gtid": True}
_STATEMENT = re.compile(r"(?:use `((?:[^`]|``)+)`; )?(.*)", re.S)
_BOUNDS = ("BEGIN", "COMMIT", "ROLLBACK", "XA ")
_NOT_EXACT = 1  # an error code, which says that the statement's effect is not known


def crossing(
    source: Connection, start: Position, timestamp: float
) -> Iterator[tuple[Begin | Query | Unread | Commit, Position]]:
    """As a stream would give them, each with the position after the last whole transaction.

    It ends at the first transaction that the source would send, or with the file.
    """
    assert start.landmark
    at = replace(start, gtids=None, landmark=Landmark(start.landmark.created))
    withheld, told, end = None, set[str](), start.offset
    for offset, kind, after, info in _events(source, start):
        if kind in ("Rotate", "Stop") or (kind in _BEGINNINGS and withheld is not None):
            if _BEGINNINGS.get(kind) != withheld:
                break
            yield Commit(), (at := replace(at, offset=offset))
        end = after
        if kind in _BEGINNINGS:
            withheld = _BEGINNINGS[kind]
            yield Begin(None, timestamp), at
        elif kind == "Table_map" and (name := info.partition("(")[2][:-1]) not in told:
            told.add(name)
            # Either part may hold a dot.
            for dot in (found.start() for found in re.finditer(r"\.", name)):
                yield Unread(TableName(name[:dot], name[dot + 1 :])), at
        elif kind == "Query" and not info.startswith(_BOUNDS) and (it := _STATEMENT.match(info)):
            told.clear()
            context = QueryContext(timestamp=timestamp)
            yield Query((it[1] or "").replace("``", "`"), it[2].encode(), context, _NOT_EXACT), at
    yield Commit(), replace(at, offset=end)


def _events(source: Connection, start: Position) -> Iterator[tuple[int, str, int, str]]:
    offset = start.offset
    while page := source.rows(
        "SHOW BINLOG EVENTS IN %s FROM %s LIMIT %s", [start.file, offset, _PAGE]
    ):
        yield from ((begins, kind, ends, info) for _, begins, kind, _, ends, info in page)
        offset = page[-1][4]
