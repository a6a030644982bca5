"""Applying the binlog to one lane's tables, whole transactions at a time."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from dm_operator.api.task import Override
from dm_operator.ledger.records import Doubt, Lane
from dm_operator.ledger.schema import MARKS
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog import events
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.problem import Problem
from dm_operator.replication import lanes
from dm_operator.replication.apply.applier import Applier
from dm_operator.replication.apply.table import CopySpoiled
from dm_operator.replication.apply.writer import DuplicateKey, TargetTableChanged
from dm_operator.replication.ddl.execute import Executor
from dm_operator.replication.ddl.plan import parts
from dm_operator.replication.merge.shards import Parked
from dm_operator.replication.notices import overridden
from dm_operator.replication.overrides import Overrides, with_skipped
from dm_operator.replication.stream.lag import LagProbe
from dm_operator.replication.stream.statement import SourceStatement
from dm_operator.replication.stream.trail import Trail
from dm_operator.replication.stream.transactions import Event, TransactionStream
from dm_operator.replication.stream.window import Window

_IDLE_SECONDS = 0.05
_OPENING_SECONDS = 0.003
_GATHER_SECONDS = 0.001
_CASCADED = Doubt("a foreign key cascaded to it from a table that a tool has put aside", True)
_UNREAD = Doubt("the source withheld changes that it had logged under another gtid_mode", True)


@dataclass(slots=True)
class _Reading:
    """How far the follower is since the stream was opened."""

    timestamp: float | None
    """Of the last whole transaction."""
    begin: events.Begin
    inside: bool = False
    """The batch holds part of a transaction."""
    wrote: bool = False
    failed: bool = False
    """Applying the transaction that began last has raised."""
    override: Override | None = None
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
        trail: Trail,
        overrides: Overrides,
        check: Callable[[], None],
    ) -> None:
        self._overrides = overrides
        self._lane = ddl.lane
        self._stream = stream
        self._applier = applier
        self._ddl = ddl
        self._lag = lag
        self._trail = trail
        self._window: Window | None = None
        self._check = check
        self._one_by_one = 0
        """How many transactions to commit singly, in search of one that fails."""
        self._rewind()

    @property
    def lane(self) -> int:
        return self._lane.number

    @property
    def position(self) -> Position:
        return self._stream.position

    @property
    def source(self) -> Connection:
        """For brief queries, while nothing is being followed."""
        return self._stream.source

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

    def pass_through(self, window: Window, high: Position) -> bool:
        """Go to a snapshot's high mark. Return whether the window holds for the lane there."""
        self._window = window
        try:
            self.follow(lambda: self._stream.accepted and self.position.reaches(high))
        finally:
            self._window = None
        return window.valid and not self._ended

    def copy_again(self, name: TableName, why: str) -> None:
        """Queue a table, at the checkpoint. Only while nothing is being followed."""
        self._lane.refresh()
        self._ddl.copy(name, why)
        self._lane.catalog.commit(self._ddl.session, self._lane.checkpoint(self._lane.stored))
        self._lane.clear()

    def become(self, lane: int) -> None:
        """Carry on as the lane that this one has been merged into."""
        self._lane.number = lane

    def _rewind(self) -> None:
        """To the checkpoint."""
        self._applier.reset()
        if self._window:
            self._window.void()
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
            events.Unread: self._unread,
            events.Commit: self._commit,
        }
        at, read, check = self._at, self._stream.read, self._check
        while at.inside or not (self._ended or done()):
            check()
            event = read(0) or self._wait()
            if event is not None:
                try:
                    handlers[type(event)](event)
                except Problem:
                    at.failed = True
                    raise
        self._settle()

    def _narrow_down(self, problem: Problem) -> None:
        """Repeat a failed batch one transaction at a time, to stop right before the fault."""
        self._applier.reset()
        uncommitted = self._at.read - self._at.committed
        if not self._one_by_one and uncommitted:
            self._one_by_one = uncommitted + 1
        elif isinstance(problem, DuplicateKey) and self._is_ours(problem.table):
            self.copy_again(problem.table, "a row that it should not have was in the way")
        else:
            problem.message += f" The checkpoint stays before it, at {self._lane.stored.position}."
            if self._at.failed:
                self._overrides.blame(problem, self._at.begin)
            raise problem from None
        self._rewind()
        self._refresh()

    def _is_ours(self, name: TableName) -> bool:
        """Whether the task itself may have left wrong rows in the table."""
        health = self._lane.catalog.troubles.get(self._lane.tables.records[name].target)
        return bool(health and health.doubt and health.doubt.ours)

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
        self._probe()

    def _probe(self) -> None:
        """With nothing left to commit."""
        if self._lag.due():
            if self._lane.catalog.revisit_due:
                self._lane.catalog.revisit(self._ddl.session)
            if not self._stream.accepted:
                return
            self._lag.sample(self.position)
            self._lag.applied(self.position)

    def _begin(self, begin: events.Begin) -> None:
        self._at.begin = begin
        if self._overrides.by_name:
            self._at.override = self._overrides.by_name.get(begin.name)
        self._trail.begin(begin)
        if self._applier.rebinds != self._lane.catalog.rebinds:
            raise TargetTableChanged
        if not (self._applier.changed or self._applier.committer.busy):
            self._lag.fresh(begin.timestamp, proof=False)

    def _rows(self, rows: events.Rows) -> None:
        self._at.inside = True
        if self._window:
            self._window.add_rows(self._at.begin.gtid, rows)
        if rows.table.name.table == MARKS:
            self._trail.read(rows)
        table = self._applier.table(rows.table.name, self._copy)
        if table is None:
            if rows.kind is not events.RowsKind.INSERT:
                self._doubt_children(rows.table.name)
            return
        if self._at.override:
            self._skip(self._at.override, rows)
            return
        if self._trail.travelled:
            table.path |= self._trail.follow(rows.table.name, table.mapping.target)
        if self._one_by_one and not self._applier.changed:
            self._settle()
        self._at.wrote = True
        try:
            self._applier.add(table, rows)
        except CopySpoiled as why:
            self._copy(rows.table.name, str(why))

    def _skip(self, override: Override, rows: events.Rows) -> None:
        at, name = self._at.begin.name, rows.table.name
        if not override.skip:
            raise Problem(
                "InvalidSpec",
                f"the override at {at} has replaceWith, but that transaction changes rows. Only "
                "DDL can be replaced, so use skip: true.",
            )
        self._ddl.targets.notify(overridden(at))
        self._lane.track(name, with_skipped(self._lane.tables.records[name], at, rows))
        self._applier.changed = self._at.retracked = True

    def _unread(self, unread: events.Unread) -> None:
        self._at.inside = True
        if self._window:
            self._window.void()
        self._doubt(unread.table, _UNREAD)

    def _doubt_children(self, name: TableName) -> None:
        """A foreign key follows its parent when a tool puts that aside."""
        tables = self._lane.tables
        if tables.groups.children(name) and tables.helper_for(name):
            self._doubt(name, _CASCADED)

    def _doubt(self, name: TableName, doubt: Doubt) -> None:
        """The table, and all that it cascades to."""
        tables = self._lane.tables
        for record in filter(None, map(tables.tracked, tables.groups.descendants(name))):
            self._lane.doubt(record.target, doubt)
            self._applier.changed = self._at.retracked = True

    def _copy(self, name: TableName, why: str = "it has rows from before the task knew it") -> None:
        self._applier.committer.drain()
        self._ddl.copy(name, why)
        self._applier.refresh()
        self._applier.changed = self._at.retracked = True

    def _read(self, query: events.Query) -> SourceStatement | None:
        """None if an override leaves it out, and it is no DDL whose effect must be tracked."""
        override, statement = self._at.override, None
        try:
            statement = self._ddl.observer.source.read(query.sql, query.schema, query.context)
        except Problem as problem:
            if not (override and override.skip and problem.reason == "UnreadableStatement"):
                raise
        if override:
            self._ddl.targets.notify(overridden(self._at.begin.name))
        if statement is None or (override and override.skip and not parts.is_ddl(statement.parsed)):
            return None
        failed, databases = bool(query.error_code), query.databases
        return replace(statement, failed=failed, databases=databases, override=override)

    def _query(self, query: events.Query) -> None:
        at = self._at
        if (statement := self._read(query)) is None:
            at.inside = True
            return
        if self._window:
            self._window.add_statement(parts.reach(statement.parsed))
        if not self._ddl.concerns(statement):
            at.inside = True
            if self._ddl.pass_over(statement, after_rows=at.wrote):
                self._applier.changed = at.retracked = True
            return
        if at.inside:
            raise Problem(
                "UnsupportedStatement",
                f"the statement {statement.excerpt} comes in the middle of a transaction. Raise "
                "reload.serial to copy the tables again.",
            )
        self._settle()
        at.inside = True
        path = set[str]()
        for name in parts.names(statement.parsed):
            if target := self._lane.tables.router.route(name):
                path |= self._trail.follow(name, target, query.sql)
        while True:
            try:
                self._ddl.apply(statement, str(at.begin.gtid or self.position), path)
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
        if at.wrote:
            self._lag.written = at.begin.gtid
        at.inside = at.wrote = False
        at.read += 1
        at.timestamp = at.begin.timestamp
        if self._window:
            self._window.commit(at.begin.gtid, self.position)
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

        if self._stream.accepted:
            self._lag.sample(position)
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
