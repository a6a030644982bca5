"""The mark on all that a task writes, by which a write that comes back to it is recognised.

A mark lists, for each target table, the places that its rows have been: a place is one table on
one server. A task that reads a mark adds the places to its own, so that a chain passes and a
circle of any length does not.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Collection, Mapping
from functools import lru_cache

from dm_operator.ledger.schema import MARKS, qualified
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import Rows
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import Column, TableSchema
from dm_operator.mysql.values.literals import string_bytes

Paths = Mapping[str, Collection[str]]
"""By the place of a table, the earlier places of its rows."""

_SCHEMA = TableSchema(
    columns=(
        Column(name="writer", type="varbinary", args=(64,)),
        Column(name="mark", type="longblob"),
    )
)
_COMMENT = re.compile(rb"/\* dm-operator from ([0-9a-f ]*)\*/")


@lru_cache(maxsize=16384)
def place(server: str, table: TableName) -> str:
    return hashlib.sha256(json.dumps([server, table]).encode()).hexdigest()[:16]


def write(session: Session, paths: Paths) -> None:
    """Before the rows that it describes, in their transaction."""
    # The server logs nothing for a row that stays as it was.
    mark = json.dumps([secrets.token_hex(4), {at: sorted(path) for at, path in paths.items()}])
    session.begin()
    session.target.execute(
        f"INSERT INTO {qualified(session.target, MARKS)} VALUES (%s, %s) "
        "ON DUPLICATE KEY UPDATE mark = VALUES(mark)",
        [session.slot, mark],
    )


def read(rows: Rows) -> Paths:
    """From an event on the table of marks."""
    paths: dict[str, list[str]] = {}
    for _, after in RowDecoder(rows.table, _SCHEMA).decode(rows):
        if after and after[1]:
            paths |= json.loads(string_bytes(after[1]))[1]
    return paths


def comment(path: Collection[str]) -> str:
    """The mark of a DDL, which is a transaction by itself."""
    return f"/* dm-operator from {' '.join(sorted(path))} */ "


def commented(sql: bytes) -> set[str]:
    found = _COMMENT.match(sql)
    return set(found[1].decode().split()) if found else set()
