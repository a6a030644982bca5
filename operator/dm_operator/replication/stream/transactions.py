"""A source's committed transactions. An XA transaction's rows come where it commits."""

import contextlib
import itertools
import socket
import time
from collections.abc import Callable, Iterator

from dm_operator.mysql.binlog import events
from dm_operator.mysql.binlog.listing import crossing
from dm_operator.mysql.binlog.problems import Withheld
from dm_operator.mysql.binlog.stream import BinlogStream, current_position
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.replication.stream.scan import Connect
from dm_operator.replication.stream.xa import PreparedTransactions

Event = events.Begin | events.Rows | events.Query | events.Unread | events.Commit

_XA = (events.XaStart, events.XaPrepare, events.XaOutcome)
_BEATS_A_LOOK = 3


class TransactionStream:
    """`source` is for brief queries. Prepared rows are kept only for the `wanted` tables."""

    def __init__(
        self,
        connect: Connect,
        source: Connection,
        wanted: Callable[[TableName], object],
        bell: socket.socket | None = None,
    ) -> None:
        self._bell = bell
        self._connect = connect
        self.source = source
        self._wanted = wanted
        self._connection = contextlib.ExitStack()

    def seek(self, position: Position) -> None:
        self.close()
        connection = self._connection.enter_context(self._connect())
        self._binlog = BinlogStream(connection, position, bell=self._bell)
        self._prepared = PreparedTransactions(self._connect, self.source)
        self._preparing: str | None = None
        self._replay: Iterator[Event] | None = None
        self._before_xa: Position | None = None
        self._crossing: Iterator[tuple[Event, Position]] | None = None
        self._crossed: Position | None = None
        self._looked: tuple[int, Position | None] = 0, None

    def close(self) -> None:
        self._connection.close()

    @property
    def position(self) -> Position:
        """After the last transaction whose Commit `read` has returned."""
        return self._crossed or self._before_xa or self._binlog.position

    @property
    def accepted(self) -> bool:
        return self._binlog.accepted

    def read(self, timeout: float) -> Event | None:
        """The next event, or None if there is none yet."""
        if self._replay:
            if replayed := next(self._replay, None):
                if isinstance(replayed, events.Commit):
                    self._before_xa = None
                return replayed
            self._replay = None
        if self._crossing:
            return self._cross(self._crossing)
        try:
            event = self._binlog.read(timeout)
        except Withheld:
            self._crossing = crossing(self.source, self.position, time.time())
            return None
        if event is None:
            self._rouse()
            return None
        return self._xa(event) if self._preparing or isinstance(event, _XA) else event

    def _rouse(self) -> None:
        """An older server misses a commit that comes just as a heartbeat is due.

        It then says that it has nothing to send until the next commit, which may never come.
        """
        beats = self._binlog.idle_beats
        if beats < self._looked[0]:
            self._looked = 0, None
        then, owed = self._looked
        if beats < then + _BEATS_A_LOOK:
            return
        if owed and not self.position.reaches(owed):
            self.seek(self.position)
        else:
            self._looked = beats, current_position(self.source)

    def _cross(self, rest: Iterator[tuple[Event, Position]]) -> Event | None:
        if found := next(rest, None):
            event, self._crossed = found
            return event
        self.seek(self.position)
        return None

    def _xa(self, event: events.Event) -> Event | None:
        xid = self._preparing or ""
        match event:
            case events.XaStart():
                self._preparing, self._before_xa = event.xid, self._binlog.position
                self._prepared.start(event.xid)
            case events.Rows():
                if self._wanted(event.table.name):
                    self._prepared.hold(xid, event)
            case events.XaPrepare():
                self._preparing = self._before_xa = None
                return events.Commit()
            case events.Commit():  # in one phase
                self._preparing = None
                rows = self._prepared.take(xid, self._binlog.position)
                self._replay = itertools.chain(rows, [event])
            case events.XaOutcome(committed=True):
                self._replay = self._prepared.take(event.xid, self._binlog.position)
            case events.XaOutcome():
                self._prepared.forget(event.xid)
            case _:
                return event
        return None
