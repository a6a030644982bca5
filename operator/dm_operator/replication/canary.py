"""Noticing a target table that was emptied by hand, which leaves no other trace."""

import time
from dataclasses import replace

from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.values.compare import exact_match
from dm_operator.mysql.values.literals import LARGE_TYPES, Row
from dm_operator.mysql.values.select import RowReader
from dm_operator.replication.tables.mapping import TableMapping

_MILLISECONDS = 500
_ONE = b" LIMIT 1"


class Canaries:
    """The source's first row of each table, which the target must have too.

    Without `copied`, the target may rightly lack old rows, so it must have had that row before.
    """

    def __init__(self, *, copied: bool) -> None:
        self._copied = copied
        self._seen: dict[TableName, int] = {}
        self._missed: dict[TableName, tuple[int, float]] = {}

    def is_gone(
        self, source: Connection, target: Connection, mapping: TableMapping, *, caught_up_at: float
    ) -> bool:
        """True once for a row that the target still lacks after it has caught up."""
        name, writable = mapping.source, mapping.source_schema.writable
        key = mapping.key.names if mapping.key else None
        pairs = [
            (writable[at], its)
            for at, its in mapping.written.items()
            if key is None or its.name.lower() in key
        ]
        # A large row would be held here beside the one that the task is writing.
        large = {c.name for c, _ in pairs if key is None and c.type in LARGE_TYPES}
        reader = RowReader(
            replace(mapping.source_schema, columns=tuple(c for c, _ in pairs)), large
        )
        there, here = (each.dialect.select_within(_MILLISECONDS) for each in (source, target))
        sql = f"{there} {reader.select_list} FROM {name.sql} LIMIT 1"
        rows: list[Row] = list(reader.read(source, sql))
        if not rows or mapping.row_filter:
            return False
        row, missed = hash(rows[0]), self._missed.pop(name, None)
        read = zip(pairs, rows[0], strict=True)
        values = {replace(c, name=its.name): v for (c, its), v in read if c.name not in large}
        tests = (exact_match(*pair) for pair in (values | mapping.constants).items())
        where = b" AND ".join(tests) or b"TRUE"
        if target.rows(f"{here} 1 FROM {mapping.target.sql} WHERE ".encode() + where + _ONE):
            self._seen[name] = row
            return False
        if not (self._copied or self._seen.get(name) == row):
            return False
        since = missed[1] if missed and missed[0] == row else time.monotonic()
        gone = since < caught_up_at
        self._missed[name] = row, float("inf") if gone else since
        return gone
