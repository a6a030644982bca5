"""Applying the binlog to one lane's tables, whole transactions at a time."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, Self

from dm_operator.api.status import Unit
from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.records import MAIN, Lane, Phase, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog import events
from dm_operator.mysql.binlog.stream import BinlogStream
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.problem import Problem
from dm_operator.replication.apply.batch import Batch
from dm_operator.replication.apply.committer import Committer
from dm_operator.replication.apply.table import CopySpoiled, Feed
from dm_operator.replication.apply.writer import Outgrown
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.ddl.apply import Applier
from dm_operator.replication.merge.shards import Parked
from dm_operator.replication.stream.lag import Gauge
from dm_operator.replication.stream.statement import Dialect, SourceStatement
from dm_operator.replication.stream.xa import Prepared
from dm_operator.replication.tables.tracked import Scope

BATCH_BYTES = 8 << 20
# How often the checkpoint moves when only other tables are written.
CHECKPOINT_SECONDS = 10
_CONFIRM_SECONDS = 1
_IDLE_SECONDS = 0.05
_OPENING_SECONDS = 0.003
_GATHER_SECONDS = 0.001
_BATCH_SECONDS = 0.05


class Follower:
    def __init__(self, attempt: Attempt, session: Session, lane: int) -> None:
        self._attempt = attempt
        self._session = session
        self._batch_size = attempt.config.sync.batch_size
        self._scope = Scope(attempt, session, lane)
        self._resources = contextlib.ExitStack()
        self._handlers: dict[type, Callable[[Any], None]] = {
            events.Begin: self._begin,
            events.Rows: self._rows,
            events.Commit: self._commit,
            events.Query: self._query,
            events.XaStart: self._xa_start,
            events.XaPrepare: self._xa_prepare,
            events.XaOutcome: self._xa_outcome,
        }
        self._careful = 0
        """How many transactions to commit one by one."""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self._open()
            undo.pop_all()
        return self

    def __exit__(self, *exc: object) -> None:
        self._resources.close()

    @property
    def lane(self) -> int:
        return self._scope.lane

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
            except Outgrown:
                self._start_over()
            except Problem as problem:
                if problem.transient:
                    raise
                self._narrow_down(problem)

    def reach(self, goal: Position) -> None:
        self.follow(lambda: self.position.covers(goal))

    def become(self, lane: int) -> None:
        """Carry on as the lane that this one has been merged into."""
        self._scope.lane = lane

    def _open(self) -> None:
        links, enter = self._attempt.links, self._resources.enter_context
        stored = self._attempt.catalog.lanes[self.lane]
        assert stored.position
        self._source = enter(links.asking_source(self._attempt.source_facts.uuid))
        self._stream = BinlogStream(enter(links.source()), stored.position)
        self._committer = Committer(self._attempt, self._session)
        self._resources.callback(self._committer.close)
        self._dialect = Dialect(self._source, self._attempt.source_facts)
        self._ddl = Applier(self._scope, self._source)
        self._prepared = Prepared(links, self._source)
        self._scope.clear()
        self._refresh()
        self._batch = Batch()
        self._transaction = events.Begin(None, stored.timestamp or 0)
        self._timestamp = stored.timestamp
        self._inside = False
        """Whether the batch holds part of a transaction."""
        self._wrote = self._urgent = False
        self._changed = False
        """Whether there is more to commit than a position."""
        self._read = self._safe = 0
        """Counts of transactions: read, and committed."""
        self._idle_at = -1
        self._saved_at = self._confirmed_at = time.monotonic()
        self._gauge = Gauge(self._attempt.meter, self._source)

    def _refresh(self) -> None:
        self._feeds: dict[TableName, Feed | None] = {}
        self._scope.forget_cascades()
        self._ended = self.lane != MAIN and not self._attempt.catalog.of_lane(self.lane)

    def _follow(self, done: Callable[[], bool]) -> None:
        read, handlers, check = self._stream.read, self._handlers, self._attempt.links.check
        while self._inside or not (self._ended or done()):
            check()
            event = read(0) or self._wait()
            if event is not None:
                handlers[type(event)](event)
        self._settle()

    def _narrow_down(self, problem: Problem) -> None:
        """Repeat a failed batch one transaction at a time, to stop right before the fault."""
        self._committer.abandon()
        if self._careful or self._read == self._safe:
            stored = self._attempt.catalog.lanes[self.lane].position
            where = f"The checkpoint stays before it, at {stored}."
            raise Problem(problem.reason, f"{problem.message} {where}") from None
        self._careful = self._read - self._safe + 1
        self._start_over()

    def _start_over(self) -> None:
        self._committer.abandon()
        self._resources.close()
        self._open()

    def _wait(self) -> events.Event | None:
        if self._committer.busy:
            return self._stream.read(_GATHER_SECONDS)
        if not self._inside:
            if self._changed:
                self._send()
                return None
            self._rest()
        # An idle subtask counts as running only after the first probe, which waits for the dump.
        if not self._stream.accepted:
            return self._stream.read(_OPENING_SECONDS)
        # With one lane there is only the gauge to wake for, and a worker may hold many like it.
        dozing = self._idle_at == self._read and len(self._attempt.catalog.lanes) == 1
        self._idle_at = self._read
        return self._stream.read(self._gauge.patience() if dozing else _IDLE_SECONDS)

    def _rest(self) -> None:
        now = time.monotonic()
        if now - self._saved_at > CHECKPOINT_SECONDS:
            self._settle()
        if now - self._confirmed_at > _CONFIRM_SECONDS:
            # With nothing to write, a dead target would go unnoticed.
            self._confirmed_at = now
            self._session.check_epoch()
        self._probe()

    def _probe(self) -> None:
        """With nothing left to commit."""
        if self.lane == MAIN and self._stream.accepted and self._gauge.due():
            self._gauge.sample()
            self._gauge.applied(self.position)

    def _fresh(self, timestamp: float, *, proof: bool) -> None:
        """All that the source committed before this time is applied."""
        if self.lane == MAIN:
            self._attempt.meter.fresh(timestamp)
        if proof:
            self._attempt.meter.prove(Unit.SYNC if self.lane == MAIN else Unit.LOAD)

    def _begin(self, begin: events.Begin) -> None:
        self._transaction = begin
        if not (self._changed or self._committer.busy):
            self._fresh(begin.timestamp, proof=False)

    def _rows(self, rows: events.Rows) -> None:
        self._inside = True
        name = rows.table.name
        if self._prepared.preparing:
            if self._attempt.router.route(name):
                self._prepared.hold(rows)
            return
        try:
            feed = self._feeds[name]
        except KeyError:
            feed = self._feeds[name] = self._feed(name)
        if feed is None:
            return
        if self._careful and not self._changed:
            self._settle()
        self._changed = self._wrote = True
        try:
            feed.add(rows, self._batch)
        except CopySpoiled as why:
            self._committer.drain()
            self._scope.recopy(name, str(why), family=True)
            self._requeued()
        if self._batch.size > BATCH_BYTES:
            batch, self._batch = self._batch, Batch()
            self._committer.send(batch, None, lambda: None)

    def _feed(self, name: TableName) -> Feed | None:
        scope = self._scope
        if scope.tracked(name):
            self._committer.drain()
            return Feed(scope, self._source, name)
        if scope.vacant(name) and not scope.helper_for(name):
            self._committer.drain()
            scope.queue(name, "it has rows from before the task knew of it")
            self._requeued()
        return None

    def _requeued(self) -> None:
        self._feeds = {n: f for n, f in self._feeds.items() if self._scope.tracked(n)}
        self._changed = self._urgent = True

    def _query(self, query: events.Query) -> None:
        statement = SourceStatement.of(query, self._dialect)
        if not self._ddl.concerns(statement, wrote=self._wrote):
            self._inside = True
            return
        if self._inside:
            raise Problem(
                "UnsupportedStatement",
                f"{statement.excerpt} comes in the middle of a transaction. Raise reload.serial "
                "to copy the tables anew.",
            )
        self._settle()
        self._inside = True
        change = str(self._transaction.gtid or self.position)
        while True:
            try:
                self._ddl.apply(statement, change)
                break
            except Parked as parked:
                self._park(parked)
        self._changed = self._urgent = True
        self._refresh()

    def _park(self, parked: Parked) -> None:
        """Leave a shard behind in a lane of its own, which will read this statement again."""
        scope, catalog, wait = self._scope, self._attempt.catalog, parked.wait
        scope.clear()
        lane, family = catalog.new_lane(), scope.cascades.family(wait.target)
        unborn = TableRecord(phase=Phase.ABSENT, target=wait.target)
        members = {wait.table: scope.record(wait.table) or unborn}
        if family:
            members |= {n: r for n, r in scope.all_tracked() if r.target in family}
        behind = Lane(position=self.position, timestamp=self._transaction.timestamp, waits=wait)
        tables = {name: record.but(lane=lane) for name, record in members.items()}
        catalog.commit(self._session, Edit(tables=tables, lanes={lane: behind}))

    def _xa_start(self, start: events.XaStart) -> None:
        self._inside = True
        self._prepared.start(start.xid)

    def _xa_prepare(self, _: events.XaPrepare) -> None:
        self._prepared.preparing = None
        self._commit(None)

    def _xa_outcome(self, outcome: events.XaOutcome) -> None:
        self._inside = True
        if outcome.committed:
            self._replay(outcome.xid)
        self._prepared.forget(outcome.xid)

    def _replay(self, xid: str) -> None:
        for event in self._prepared.take(xid, self.position):
            self._handlers[type(event)](event)

    def _commit(self, _: events.Commit | None) -> None:
        if one_phase := self._prepared.preparing:
            self._prepared.preparing = None
            self._replay(one_phase)
        self._inside = self._wrote = False
        self._read += 1
        self._timestamp = self._transaction.timestamp
        if self._urgent or (self._careful and self._changed):
            self._settle()
        elif self._batch.changes >= self._batch_size or self._batch.size > BATCH_BYTES // 2:
            self._send()
        elif not self._committer.busy:
            if not self._changed:
                self._fresh(self._timestamp, proof=self._timestamp > self._attempt.meter.started)
                self._probe()
            patience = _BATCH_SECONDS if self._changed else CHECKPOINT_SECONDS
            if time.monotonic() - self._saved_at > patience:
                self._send()
        self._careful -= self._careful > 0

    def _send(self) -> None:
        """Hand over the batch with its checkpoint. Only between transactions."""
        if not self._changed:
            # Only then does the stored lane matter, which the batch being written will move.
            self._committer.drain()
        catalog, timestamp, read = self._attempt.catalog, self._timestamp, self._read
        stored, position, changed = catalog.lanes[self.lane], self.position, self._changed
        self._saved_at = time.monotonic()
        if not changed and stored.position and stored.position.covers(position):
            return
        journal = None if changed else stored.journal
        collations = self._scope.collations
        checkpoint = Edit(
            tables=self._scope.edits,
            lanes={self.lane: Lane(position=position, timestamp=timestamp, journal=journal)},
            subtask={} if collations is None else {"collations": collations},
        )

        def committed() -> None:
            self._safe = read
            if self.lane == MAIN:
                self._gauge.applied(position)
            if timestamp:
                self._fresh(timestamp, proof=True)

        self._gauge.sample()
        batch, self._batch, self._changed = self._batch, Batch(), False
        self._committer.send(batch, checkpoint, committed)

    def _settle(self) -> None:
        self._send()
        self._committer.drain()
        if self._urgent:
            self._urgent = False
            self._scope.clear()
            self._refresh()
