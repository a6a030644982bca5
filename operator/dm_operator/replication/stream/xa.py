"""XA transactions. The binlog has their rows at PREPARE, and says much later whether they count.

Prepared rows are held in memory where they fit. Otherwise, and after a restart, they are read
from the binlog again, so a checkpoint never has to wait for a prepared transaction.
"""

from collections.abc import Iterator

from dm_operator.mysql.binlog.events import Query, Rows, XaPrepare, XaStart
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.position import FIRST_EVENT, Position
from dm_operator.problem import Problem
from dm_operator.replication.stream.scan import Connect, scan

_HELD_BYTES = 12 << 20  # below the size of an event whose body is released once it is applied


class PreparedTransactions:
    def __init__(self, connect: Connect, source: Connection) -> None:
        self._connect = connect
        self._source = source
        self._held: dict[str, list[Rows]] = {}
        self._size = 0

    def start(self, xid: str) -> None:
        self._held[xid] = []

    def hold(self, xid: str, rows: Rows) -> None:
        if self._size + len(rows.body) > _HELD_BYTES:
            self.forget(xid)
        elif (held := self._held.get(xid)) is not None:
            held.append(rows)
            self._size += len(rows.body)

    def forget(self, xid: str) -> None:
        self._size -= sum(len(rows.body) for rows in self._held.pop(xid, ()))

    def take(self, xid: str, before: Position) -> Iterator[Rows | Query]:
        held = self._held.get(xid)
        self.forget(xid)
        return self._reread(xid, before) if held is None else iter(held)

    def _reread(self, xid: str, before: Position) -> Iterator[Rows | Query]:
        start, end = self._find(xid, Position(before.file, before.offset, None))
        for event, _ in scan(self._connect, start, end):
            if isinstance(event, Rows | Query):
                yield event

    def _find(self, xid: str, end: Position) -> tuple[Position, Position]:
        """An id can be used again, so it is the last one before `end` that counts."""
        for file, *_ in reversed(self._source.rows("SHOW BINARY LOGS")):
            first = Position(file, FIRST_EVENT, None)
            if first.covers(end):
                continue
            found, began = None, first
            for event, position in scan(self._connect, first, end):
                if isinstance(event, XaStart):
                    began = position
                elif isinstance(event, XaPrepare) and event.xid == xid:
                    found = began, position
            if found:
                return found
            end = first
        raise Problem(
            "BinlogPurged",
            "an XA transaction commits whose rows are no longer in the source's binlog. "
            "Raise reload.serial to copy the tables anew.",
        )
