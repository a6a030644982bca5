"""Applying the binlog to one lane's tables, whole transactions at a time."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from dm_operator.ledger.records import Lane
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog import events
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.problem import Problem
from dm_operator.replication import lanes
from dm_operator.replication.apply.applier import Applier
from dm_operator.replication.apply.table import CopySpoiled
from dm_operator.replication.apply.writer import TargetTableChanged
from dm_operator.replication.ddl.execute import Executor
from dm_operator.replication.merge.shards import Parked
from dm_operator.replication.stream.lag import LagProbe
from dm_operator.replication.stream.transactions import Event, TransactionStream

_CONFIRM_SECONDS = 1
_IDLE_SECONDS = 0.05
_OPENING_SECONDS = 0.003
_GATHER_SECONDS = 0.001


@dataclass(slots=True)
class _Reading:
    """How far the follower is since the stream was opened."""

    timestamp: float | None
    """Of the last whole transaction."""
    begin: events.Begin
    inside: bool = False
    """The batch holds part of a transaction."""
    wrote: bool = False
    retracked: bool = False
    """The transaction has changed tables' records, so it commits at once."""
    read: int = 0
    committed: int = 0
    idle_at: int = -1
    """Counts of transactions."""


class Follower:
    """`check` raises to stop it."""

    def __init__(
        self,
        stream: TransactionStream,
        applier: Applier,
        ddl: Executor,
        lag: LagProbe,
        check: Callable[[], None],
    ) -> None:
        self._lane = ddl.lane
        self._stream = stream
        self._applier = applier
        self._ddl = ddl
        self._lag = lag
        self._check = check
        self._one_by_one = 0
        """How many transactions to commit singly, in search of one that fails."""
        self._confirmed_at = time.monotonic()
        self._rewind()

    @property
    def lane(self) -> int:
        return self._lane.number

    @property
    def position(self) -> Position:
        return self._stream.position

    def follow(self, done: Callable[[], bool]) -> None:
        """Commit and return once `done` holds between two transactions, or the lane has ended."""
        self._refresh()
        while True:
            try:
                self._follow(done)
                return
            except TargetTableChanged:
                self._rewind()
            except Problem as problem:
                if problem.transient:
                    raise
                self._narrow_down(problem)

    def reach(self, goal: Position) -> None:
        self.follow(lambda: self.position.covers(goal))

    def become(self, lane: int) -> None:
        """Carry on as the lane that this one has been merged into."""
        self._lane.number = lane

    def _rewind(self) -> None:
        """To the checkpoint."""
        self._applier.reset()
        stored = self._lane.stored
        assert stored.position
        self._stream.seek(stored.position)
        self._at = _Reading(stored.timestamp, events.Begin(None, stored.timestamp or 0))

    def _refresh(self) -> None:
        self._applier.refresh()
        self._ended = self._lane.has_ended()

    def _follow(self, done: Callable[[], bool]) -> None:
        handlers: dict[type, Callable[[Any], None]] = {
            events.Begin: self._begin,
            events.Rows: self._rows,
            events.Query: self._query,
            events.Commit: self._commit,
        }
        at, read, check = self._at, self._stream.read, self._check
        while at.inside or not (self._ended or done()):
            check()
            event = read(0) or self._wait()
            if event is not None:
                handlers[type(event)](event)
        self._settle()

    def _narrow_down(self, problem: Problem) -> None:
        """Repeat a failed batch one transaction at a time, to stop right before the fault."""
        self._applier.reset()
        uncommitted = self._at.read - self._at.committed
        if self._one_by_one or not uncommitted:
            where = f"The checkpoint stays before it, at {self._lane.stored.position}."
            raise Problem(problem.reason, f"{problem.message} {where}") from None
        self._one_by_one = uncommitted + 1
        self._rewind()

    def _wait(self) -> Event | None:
        at = self._at
        if self._applier.committer.busy:
            return self._stream.read(_GATHER_SECONDS)
        if not at.inside:
            if self._applier.changed:
                self._send()
                return None
            self._rest()
        # An idle subtask counts as running only after the first probe, which waits for the dump.
        if not self._stream.accepted:
            return self._stream.read(_OPENING_SECONDS)
        # With one lane there is only the probe to wake for, and a worker may hold many like it.
        idle = at.idle_at == at.read and len(self._lane.catalog.lanes) == 1
        at.idle_at = at.read
        return self._stream.read(self._lag.until_sample() if idle else _IDLE_SECONDS)

    def _rest(self) -> None:
        if self._applier.overdue:
            self._settle()
        if (now := time.monotonic()) - self._confirmed_at > _CONFIRM_SECONDS:
            # With nothing to write, a dead target would go unnoticed.
            self._confirmed_at = now
            self._ddl.session.check_epoch()
        self._probe()

    def _probe(self) -> None:
        """With nothing left to commit."""
        if self._stream.accepted and self._lag.due():
            self._lag.sample()
            self._lag.applied(self.position)

    def _begin(self, begin: events.Begin) -> None:
        self._at.begin = begin
        if not (self._applier.changed or self._applier.committer.busy):
            self._lag.fresh(begin.timestamp, proof=False)

    def _rows(self, rows: events.Rows) -> None:
        self._at.inside = True
        table = self._applier.table(rows.table.name, self._copy)
        if table is None:
            return
        if self._one_by_one and not self._applier.changed:
            self._settle()
        self._at.wrote = True
        try:
            self._applier.add(table, rows)
        except CopySpoiled as why:
            self._copy(rows.table.name, str(why))

    def _copy(self, name: TableName, why: str = "it has rows from before the task knew it") -> None:
        self._applier.committer.drain()
        self._ddl.copy(name, why)
        self._applier.refresh()
        self._applier.changed = self._at.retracked = True

    def _query(self, query: events.Query) -> None:
        at = self._at
        statement = self._ddl.observer.source.read(query.sql, query.schema, query.context)
        if not self._ddl.concerns(statement, after_rows=at.wrote):
            at.inside = True
            return
        if at.inside:
            raise Problem(
                "UnsupportedStatement",
                f"the statement {statement.excerpt} comes in the middle of a transaction. Raise "
                "reload.serial to copy the tables again.",
            )
        self._settle()
        at.inside = True
        while True:
            try:
                self._ddl.apply(statement, str(at.begin.gtid or self.position))
                break
            except Parked as parked:
                # The shard stays behind in a lane of its own, which will read this statement again.
                self._lane.clear()
                behind = Lane(
                    position=self.position, timestamp=at.begin.timestamp, waits=parked.wait
                )
                catalog = self._lane.catalog
                edit = lanes.parked(self._lane.tables, catalog.new_lane(), behind)
                catalog.commit(self._ddl.session, edit)
        self._applier.changed = at.retracked = True
        self._refresh()

    def _commit(self, _: events.Commit) -> None:
        at, applier = self._at, self._applier
        at.inside = at.wrote = False
        at.read += 1
        at.timestamp = at.begin.timestamp
        if at.retracked or (self._one_by_one and applier.changed):
            self._settle()
        elif applier.full:
            self._send()
        elif not applier.committer.busy:
            if not applier.changed:
                self._lag.fresh(at.timestamp)
                self._probe()
            if applier.overdue:
                self._send()
        self._one_by_one -= self._one_by_one > 0

    def _send(self) -> None:
        at, position = self._at, self.position
        read, timestamp = at.read, at.timestamp

        def committed() -> None:
            at.committed = read
            self._lag.applied(position)
            if timestamp:
                self._lag.fresh(timestamp, proof=True)

        self._lag.sample()
        self._applier.send(position, timestamp, committed)

    def _settle(self) -> None:
        self._send()
        self._applier.committer.drain()
        if self._at.retracked:
            self._at.retracked = False
            self._lane.clear()
            self._refresh()


Follow = Callable[[Session, int], AbstractContextManager[Follower]]
"""Opens a follower of a lane, which writes with that session."""
