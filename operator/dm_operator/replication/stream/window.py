"""The transactions that a snapshot may or may not see.

Without a lock, no snapshot stands at a known position: a transaction is in the binlog before it
is visible, for as long as a semisynchronous replica takes. But it sees all that was visible at a
low mark, read before it, and nothing past a high mark, read after it. The stream shows the rest.
"""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from dm_operator.mysql.binlog import domains
from dm_operator.mysql.binlog.events import Begin, Rows
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Gtid, GtidSet, Position
from dm_operator.replication.stream.scan import Connect, scan

HELD_BYTES = 8 << 20


@dataclass(frozen=True)
class LowMark:
    """With GTIDs, its own are visible. Without, all but the last `committing` transactions are."""

    position: Position
    committing: int = 0
    sure: bool = True
    """False if transactions may become visible in another order than the binlog's."""

    @classmethod
    def read(cls, source: Connection, *, by_gtid: bool) -> Self:
        if source.dialect.source.domains:
            return cls(domains.committed(source), sure=not source.rows("XA RECOVER"))
        now = current_position(source)
        if by_gtid and now.gtids is not None:
            return cls(now)
        ask = "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'"
        anonymous = int(source.rows(ask)[0][1])
        [(owned, ordered)] = source.rows("SELECT @@global.gtid_owned, @@binlog_order_commits")
        committing = anonymous + owned.count("#")
        place = Position(now.file, now.offset, None, now.server)
        return cls(place, committing, sure=bool(ordered) or not committing)


def is_visible(position: Position, source: Connection, connect: Connect) -> bool:
    """Whether the source's readers surely see all before the position."""
    low = LowMark.read(source, by_gtid=position.gtids is not None)
    if low.position.gtids is not None:
        return low.position.gtids >= (position.gtids or GtidSet())
    if position.server == low.position.server and not low.position.reaches(position):
        return False
    since = scan(connect, position, low.position) if low.committing else ()
    return sum(isinstance(event, Begin) for event, _ in since) >= low.committing


@dataclass
class _Transaction:
    rows: list[Rows] = field(default_factory=list)
    size: int = 0
    too_large: set[TableName] = field(default_factory=set)
    altered: set[TableName] = field(default_factory=set)


class Window:
    """Is shown the stream from `start` to the high mark. It keeps rows of the `watched` tables."""

    def __init__(self, start: Position, low: LowMark, watched: Collection[TableName] = ()) -> None:
        self._low = low
        self._watched = watched
        self._visible = low.position.gtids
        if self._visible is None:
            self._void = start.server == low.position.server and not low.position.reaches(start)
        else:
            self._void = start.gtids is None or not self._visible >= start.gtids
        self._before_mark: deque[_Transaction] = deque(maxlen=low.committing)
        self._after_mark: list[_Transaction] = []
        self._open = _Transaction()
        self._size = 0

    @property
    def valid(self) -> bool:
        """Whether the snapshot surely sees every transaction before the start."""
        return not self._void and len(self._before_mark) == self._low.committing

    def void(self) -> None:
        self._void = True

    def add_rows(self, gtid: Gtid | None, rows: Rows) -> None:
        name, current = rows.table.name, self._open
        if name in self._watched and not self._is_visible(gtid):
            if self._size + current.size + len(rows.body) > HELD_BYTES:
                current.too_large.add(name)
            else:
                current.rows.append(rows)
                current.size += len(rows.body)

    def add_statement(self, names: Collection[TableName]) -> None:
        """A table part of "" stands for a whole database."""
        self._open.altered.update(names)

    def commit(self, gtid: Gtid | None, end: Position) -> None:
        current, self._open = self._open, _Transaction()
        if self._visible is None and self._low.position.reaches(end):
            self._before_mark.append(current)
        elif not self._is_visible(gtid):
            self._after_mark.append(current)
            self._size += current.size

    def altered(self, name: TableName) -> bool:
        names = {name, TableName(name.schema, "")}
        return any(names & each.altered for each in self._transactions())

    def changes(self, name: TableName) -> list[Rows] | None:
        """In order. None if they were too many to keep."""
        if any(name in each.too_large for each in self._transactions()):
            return None
        return [r for each in self._transactions() for r in each.rows if r.table.name == name]

    def _is_visible(self, gtid: Gtid | None) -> bool:
        # What follows a doubtful transaction is kept too, so that each row's last change is.
        return bool(self._visible and gtid and gtid in self._visible and not self._after_mark)

    def _transactions(self) -> tuple[_Transaction, ...]:
        return *self._before_mark, *self._after_mark
