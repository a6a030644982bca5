"""The range copy, which serves the load, backfills, reloads and mends alike.

It goes in short rounds. Each takes snapshots without a lock, applies the binlog up to them to the
rows that are already copied, and copies more. So every row on the target is as it was at the
lane's position, whenever a round ends and however it ends.
"""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from dm_operator.api.config import TaskConfig
from dm_operator.api.status import Unit
from dm_operator.api.task import Mode, OnDuplicate
from dm_operator.ledger import marks
from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import MAIN, Doubt, Lane, Phase, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.stream import current_position, exact_position
from dm_operator.mysql.inspect import database_collations, list_tables
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.apply.dml import TableDml
from dm_operator.replication.apply.writer import Writer
from dm_operator.replication.connections import Connections
from dm_operator.replication.copy.admit import Admission, definitions
from dm_operator.replication.copy.chunks import Chunks
from dm_operator.replication.copy.copier import Copier, Duplicates
from dm_operator.replication.copy.snapshot import Overlay, Unreadable, overlay, read_lock
from dm_operator.replication.follower import Follow, Follower
from dm_operator.replication.merge.shards import Shards
from dm_operator.replication.progress import ProgressTracker
from dm_operator.replication.stream.window import LowMark, Window
from dm_operator.replication.tables import selection
from dm_operator.replication.tables.groups import Groups
from dm_operator.replication.tables.targets import Targets
from dm_operator.replication.tables.tracked import TrackedTables
from dm_operator.replication.throttle import LOOK_SECONDS

# After so many rounds in which a table could not be read exactly, something else is tried.
PATIENCE = 20
_PAUSE_SECONDS = 0.02
_LOCK_PAUSE_SECONDS = 3.0
_TABLES_A_ROUND = 200  # to make ready, which takes a query or two each
_COLLIDED = Doubt("its copy met rows with the same keys, and load.onDuplicate chose among them")
_INEXACT = Doubt("it was copied while it changed in ways that the binlog does not show", ours=True)

Refused = Callable[[TableName, Problem], None]


@dataclass(frozen=True, kw_only=True)
class Loader:
    catalog: Catalog
    connections: Connections
    progress: ProgressTracker
    targets: Targets
    shards: Shards
    follow: Follow

    @property
    def config(self) -> TaskConfig:
        return self.connections.job.config

    def begin(self, session: Session, lane: int) -> None:
        """Give a lane that has no rows on the target a position to start from."""
        catalog, router = self.catalog, self.targets.router
        with self.connections.source() as source:
            position = exact_position(source)
        main = catalog.lanes[MAIN].position
        if main and main.gtids is None:
            position = replace(position, gtids=None)
        edit = Edit(lanes={lane: Lane(position=position, timestamp=self.progress.now())})
        if lane == MAIN:
            # A table made since the listing has its first rows before this position.
            with self.connections.first_source() as source:
                late = selection.newcomers(list_tables(source), router, catalog.tables)
                defaults = database_collations(source)
            collations = {s: c for s, c in defaults.items() if router.route_schema(s)}
            edit = replace(edit, tables=late, subtask={"collations": collations})
        catalog.commit(session, edit)

    @contextlib.contextmanager
    def loading(self, session: Session, refused: Refused | None = None) -> Iterator["Load"]:
        """With `refused`, a table that cannot be admitted is reported and queued again."""
        copier = Copier(
            session=session,
            catalog=self.catalog,
            connections=self.connections,
            progress=self.progress,
            threads=self.config.load.threads,
        )
        with self.connections.source() as source, contextlib.closing(copier):
            yield Load(self, Admission(session, source, self.targets, self.shards), copier, refused)

    def group_of(self, names: Collection[TableName]) -> set[TableName]:
        """The tables that foreign keys tie to these. Only the source knows a queued table's."""
        keys = {name: record.foreign_keys for name, record in self.catalog.tables.items()}
        with self.connections.source() as source:
            queued = [name for name in names if not self.catalog.tables[name].tracked]
            for name, text in definitions(source, queued).items():
                keys[name] = parse_create_table(text).foreign_keys_in(name.schema)
        groups, found = Groups(keys), set[TableName]()
        for name in names:
            found |= set() if name in found else groups.of(name)
        return found


class Load:
    """The rounds of one lane, with the sessions that they share."""

    def __init__(
        self, loader: Loader, admission: Admission, copier: Copier, refused: Refused | None
    ) -> None:
        self._refused = refused
        self._loader = loader
        self._catalog = loader.catalog
        self._admission = admission
        self._session, self._source = admission.session, admission.source
        self._copier = copier
        self._unreadable: Counter[TableName] = Counter()
        self._reshaped: dict[TableName, tuple[TableRecord, str | None]] = {}
        self._caught_up = False
        self._locked_at = -math.inf

    def step(self, follower: Follower) -> None:
        """Take the lane a little further, whatever its tables need."""
        lane = follower.lane
        if self._catalog.revisit_due:  # an idle source gives no commit to bring the news
            self._catalog.revisit(self._session)
        if waiting := self._catalog.of_lane(lane, Phase.WAITING):
            self._admission.empty_early(lane)
        throttler = self._loader.connections.throttler
        # A throttled stream can fall behind again.
        if not self._caught_up or throttler.limits().rows_per_second:
            follower.reach(current_position(self._source))  # or snapshots would wait for all of it
            self._caught_up = True
        for name, record in self._catalog.of_lane(lane, Phase.COPYING).items():
            if record.copying and record.copying.fixing:
                self._fix(name, record)
        copying = self._catalog.of_lane(lane, Phase.COPYING)
        done = {name for name, record in copying.items() if not _todo(record)}
        if waiting:
            self._admit(follower, waiting)
        elif len(done) < len(copying) and throttler.is_busy(self._source):
            self._loader.progress.prove(Unit.LOAD)
            self._pass(follower, (), lambda: self._loader.connections.sleep(LOOK_SECONDS))
        elif len(done) < len(copying):
            self._copy(follower, copying)
        else:
            self._pass(follower, (), lambda: None)
            if not done:
                self._loader.connections.sleep(_PAUSE_SECONDS)
        # A rename while we read may have given us another table's rows. The binlog has shown it.
        copying = self._catalog.of_lane(lane, Phase.COPYING)
        if done := {name for name in done if name in copying and not _todo(copying[name])}:
            self._admission.release(done)

    def _fix(self, name: TableName, record: TableRecord) -> None:
        """Run a repair's statements, once, together with the record that they have run."""
        assert record.copying
        session, health = self._session, self._catalog.troubles.get(record.target)
        dml = TableDml(self._loader.targets.mapping(session, name, record))
        mend = (
            health.mend if health and health.mend and health.mend.serial == record.mended else None
        )
        for part in mend.ranges if mend else ():
            if (part.shard, part.changes) == ((session.key.source, name), record.changes):
                there = marks.place(session.target.uuid, record.target)
                marks.write(session, {there: [marks.place(self._source.uuid, name)]})
                Writer(session, self._loader.connections.check).fix(dml, part.statements)
        done = record.but(copying=record.copying.but(fixing=False))
        self._catalog.commit(session, Edit(tables={name: done}))

    def _pass(
        self, follower: Follower, watched: Collection[TableName], look: Callable[[], None]
    ) -> Window | None:
        """Have `look` read the source between two marks, and bring the lane to the second."""
        low = self._low_mark(follower)
        look()
        return self._window(follower, low, current_position(self._source), watched)

    def _low_mark(self, follower: Follower) -> LowMark:
        self._began = self._loader.progress.now()
        return LowMark.read(self._source, by_gtid=follower.position.gtids is not None)

    def _window(
        self, follower: Follower, low: LowMark, high: Position, watched: Collection[TableName]
    ) -> Window | None:
        window = Window(follower.position, low, watched)
        valid = follower.pass_through(window, high)
        stored = self._catalog.lanes[follower.lane]
        if follower.lane != MAIN and follower.position.reaches(high):  # its lag goes by this
            fresh = stored.but(timestamp=max(self._began, stored.timestamp or 0))
            self._catalog.commit(self._session, Edit(lanes={follower.lane: fresh}))
        if not valid:
            self._loader.connections.sleep(_PAUSE_SECONDS)
        return window if valid else None

    def _admit(self, follower: Follower, names: Collection[TableName]) -> None:
        shown: dict[TableName, str] = {}
        window = self._pass(follower, (), lambda: shown.update(definitions(self._source, names)))
        waiting = self._catalog.of_lane(follower.lane, Phase.WAITING)
        keys = {n: parse_create_table(text).foreign_keys_in(n.schema) for n, text in shown.items()}
        groups = Groups(keys)
        for name in sorted(names, key=lambda n: (len(groups.ancestors(n) - {n}), n)):
            self._loader.connections.check()
            if window and name in waiting and not window.altered(name):
                try:
                    self._admission.admit(follower.lane, name, shown.get(name))
                except Problem as problem:
                    if problem.transient or self._refused is None:
                        raise
                    self._session.rollback()
                    self._refused(name, problem)
                    queued = waiting[name].but(lane=None)
                    self._catalog.commit(self._session, Edit(tables={name: queued}))

    def _copy(self, follower: Follower, records: dict[TableName, TableRecord]) -> None:
        groups, names = (
            Groups.among(self._catalog.tables),
            [n for n in records if _todo(records[n])],
        )
        watched = {each for name in names for each in (name, *groups.ancestors(name))}
        self._copier.connect(copy for name in names if (copy := records[name].copying))
        with self._lock(records) as locked:
            low = self._low_mark(follower)
            self._copier.take_snapshots()
            high = current_position(self._source)
        window = self._window(follower, low, high, watched)
        if window and (tables := self._readable(follower.lane, names, window, locked, low.sure)):
            reshaped = self._copier.copy(tables)
            self._check_logged(reshaped)
        elif window:
            self._loader.connections.sleep(_PAUSE_SECONDS)
        self._copier.drop_snapshots()

    @contextlib.contextmanager
    def _lock(self, records: dict[TableName, TableRecord]) -> Iterator[TableName | None]:
        """Without a key, nothing tells whether a snapshot has a change. A quiet moment does."""
        for name, rounds in self._unreadable.items():
            copy = records[name].copying if name in records else None
            rested = time.monotonic() > self._locked_at + _LOCK_PAUSE_SECONDS
            if copy and not copy.key and rounds >= PATIENCE and rested:
                self._locked_at = time.monotonic()
                with (
                    self._loader.connections.source() as locker,
                    read_lock(locker, self._source, name, insist=rounds >= 5 * PATIENCE) as locked,
                ):
                    yield name if locked else None
                return
        yield None

    def _readable(
        self,
        lane: int,
        names: list[TableName],
        window: Window,
        locked: TableName | None,
        sure: bool,
    ) -> dict[Chunks, Duplicates]:
        """Parents come first, so that the target can repeat their cascades.

        Then come the tables without a key, whose one long scan holds up the fewest others.
        """
        targets = self._loader.targets
        tables = TrackedTables(records=self._catalog.tables, lane=lane, router=targets.router)
        records = {n: r for n in names if (r := tables.tracked(n)) and _todo(r)}
        ancestors = {name: tables.groups.ancestors(name) - {name} for name in records}
        skipped = set(self._catalog.of_lane(lane, Phase.WAITING))
        found: dict[Chunks, Duplicates] = {}
        order = sorted(records, key=lambda n: (len(ancestors[n]), _keyed(records[n]), n))
        for name in order[:_TABLES_A_ROUND]:
            record = records[name]
            mapping = targets.mapping(self._session, name, record)
            try:
                if ancestors[name] & skipped:
                    raise Unreadable(for_ddl=True)
                exact = name == locked and not window.altered(name)
                rows = {} if exact else overlay(name, mapping.source_schema, window, tables)
                self._unreadable.pop(name, None)
            except Unreadable as why:
                self._unreadable.update([] if why.for_ddl else [name])
                if why.for_ddl or self._unreadable[name] < PATIENCE or not _keyed(record):
                    skipped.add(name)
                    continue
                rows, exact = Overlay(), False
                self._doubt(record)
            if not (sure or exact):
                self._doubt(record)
            dialects = self._source.dialect, self._session.target.dialect
            chunks = Chunks(mapping, record, rows, self._copier.share, *dialects)
            found[chunks] = self._duplicates(record)
        return found

    def _doubt(self, record: TableRecord) -> None:
        self._catalog.commit(self._session, Edit(doubts={record.target: _INEXACT}))

    def _duplicates(self, record: TableRecord) -> Duplicates:
        config, health = self._loader.config, self._catalog.troubles.get(record.target)
        claim = self._loader.targets.claim(self._session, record.target)
        free = health and (
            (health.doubt and health.doubt.ours) or (health.mend and health.mend.asked_for)
        )
        if free and not (claim.merged or claim.their_rows):
            return Duplicates(OnDuplicate.REPLACE)  # what is in the way is a wrong row too
        choice = config.load.on_duplicate
        asked_for = choice is OnDuplicate.IGNORE and not claim.merged
        # A Full task makes no later change that could hit another shard's row.
        return Duplicates(choice, None if asked_for or config.mode is Mode.FULL else _COLLIDED)

    def _check_logged(self, reshaped: dict[TableName, str | None]) -> None:
        """The binlog has had a round to explain what was seen in the last."""
        before = self._reshaped
        self._reshaped = {n: (self._catalog.tables[n], shown) for n, shown in reshaped.items()}
        for name, (record, shown) in self._reshaped.items():
            if shown != "" and before.get(name) == (record, shown):
                raise unlogged(name)


def unlogged(name: TableName) -> Problem:
    return Problem(
        "SchemaMismatch",
        f"{name} was dropped or altered by a statement that is not in the binlog. Keep "
        "sql_log_bin on, and raise reload.serial to copy the table again.",
    )


def _todo(record: TableRecord) -> bool:
    return bool(record.copying and record.copying.todo)


def _keyed(record: TableRecord) -> bool:
    return bool(record.copying and record.copying.key)
