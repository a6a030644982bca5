"""Loading a lane's tables, so that they end up exact at the lane's position.

A snapshot dies with its worker, and the next one is later. So each round first brings the rows
that are already copied up to the new snapshot through the binlog, and then copies the rest.
"""

import contextlib
from dataclasses import dataclass, replace

from dm_operator.api.status import Unit
from dm_operator.api.task import Load
from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import MAIN, Copy, Lane, Phase, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.inspect import definition, has_rows, list_tables, table_size
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.connections import Connections
from dm_operator.replication.copy.chunks import Copier
from dm_operator.replication.copy.snapshot import (
    Snapshot,
    SnapshotOutdated,
    tables_among,
    take_snapshot,
)
from dm_operator.replication.follower import Follow
from dm_operator.replication.merge.shards import Parked, Shards
from dm_operator.replication.progress import ProgressTracker
from dm_operator.replication.tables import selection
from dm_operator.replication.tables.groups import Groups
from dm_operator.replication.tables.ranges import chunk_key
from dm_operator.replication.tables.targets import Targets

_LONGEST_PAUSE_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Loader:
    settings: Load
    catalog: Catalog
    connections: Connections
    progress: ProgressTracker
    targets: Targets
    shards: Shards
    follow: Follow

    def load(self, session: Session, lane: int) -> None:
        """Return with no table of the lane left to copy; they are still marked as copying."""
        pause = 0.1
        while self.catalog.lanes[lane].position is None or self._unfinished(lane):
            try:
                self._round(session, lane)
            except SnapshotOutdated:
                # Each round locks the source for a moment.
                self.connections.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        self.progress.prove(Unit.LOAD)
        # A rename while we read may have given us another table's rows. The binlog will show it.
        with self.connections.source() as source:
            end = current_position(source)
        self.advance(session, lane, end)

    def mark_loaded(self, session: Session, lane: int) -> None:
        copied = self.catalog.of_lane(lane, Phase.COPYING)
        live = {name: record.but(phase=Phase.LIVE, copying=None) for name, record in copied.items()}
        self.catalog.commit(session, Edit(tables=live))

    def advance(self, session: Session, lane: int, goal: Position) -> None:
        position = self.catalog.lanes[lane].position
        if position and not position.covers(goal):
            with self.follow(session, lane) as follower:
                follower.reach(goal)

    def group_of_queue(self) -> set[TableName]:
        """The tables that foreign keys tie to the queued ones, whose own keys the source knows."""
        queued = self.catalog.of_lane(None, Phase.WAITING)
        keys = {name: record.foreign_keys for name, record in self.catalog.tables.items()}
        with self.connections.source() as source:
            for name in tables_among(source, queued):
                if text := definition(source, name):
                    keys[name] = parse_create_table(text).foreign_keys_in(name.schema)
        groups, found = Groups(keys), set[TableName]()
        for name in queued:
            found |= set() if name in found else groups.of(name)
        return found

    def _unfinished(self, lane: int) -> dict[TableName, TableRecord]:
        records = self.catalog.of_lane(lane, Phase.WAITING, Phase.COPYING)
        return {name: r for name, r in records.items() if r.copying is None or r.copying.todo}

    def _round(self, session: Session, lane: int) -> None:
        catalog = self.catalog
        readers = self.settings.threads if self._unfinished(lane) else 0
        # Lock the finished tables too, so that none of their commits straddles the position.
        with take_snapshot(self.connections, catalog.of_lane(lane).keys(), readers) as snapshot:
            if catalog.lanes[lane].position is None:
                self._begin(session, lane, snapshot)
            else:
                self._empty_early(session, lane)
                self.advance(session, lane, snapshot.position)
            self._admit(session, lane, snapshot)
            records = self._unfinished(lane)
            for name, record in records.items():
                _check_logged(name, record, snapshot)
            if records:
                if lane == MAIN:
                    self.progress.prove(Unit.SYNC)
                Copier(
                    session=session,
                    catalog=catalog,
                    connections=self.connections,
                    progress=self.progress,
                    on_duplicate=self.settings.on_duplicate,
                ).copy(snapshot, records)

    def _empty_early(self, session: Session, lane: int) -> None:
        """Until they go, stale rows could hold back a parent's change by their foreign keys."""
        for record in self.catalog.of_lane(lane, Phase.WAITING).values():
            with self.targets.claimed(session, record.target) as table:
                doomed = table.claim.must_empty or (record.refill and table.policy.exclusive)
                if doomed and has_rows(session.target, table.name):
                    table.truncate()

    def _begin(self, session: Session, lane: int, snapshot: Snapshot) -> None:
        catalog, position, router = self.catalog, snapshot.position, self.targets.router
        main = catalog.lanes[MAIN].position
        if main and main.gtids is None:
            position = replace(position, gtids=None)
        edit = Edit(lanes={lane: Lane(position=position, timestamp=snapshot.timestamp)})
        if lane == MAIN:
            # A table made since the listing has its first rows before this position.
            with self.connections.source() as source:
                listed = list_tables(source)
            late = selection.newcomers(listed, router, catalog.tables, self.targets.notify)
            collations = {s: c for s, c in snapshot.collations.items() if router.route_schema(s)}
            edit = replace(edit, tables=late, subtask={"collations": collations})
        catalog.commit(session, edit)

    def _admit(self, session: Session, lane: int, snapshot: Snapshot) -> None:
        """Give the waiting tables their definitions and their target tables."""
        catalog = self.catalog
        together = catalog.of_lane(lane).keys()
        with self.connections.source() as source:
            for name, waiting in sorted(catalog.of_lane(lane, Phase.WAITING).items()):
                self.connections.check()
                text = snapshot.definitions.get(name)
                if text is None:
                    catalog.commit(session, self._vanished(session, lane, name, waiting))
                    continue
                schema = parse_create_table(text)
                key = tuple(column.name for column in chunk_key(schema))
                record = waiting.but(
                    phase=Phase.COPYING,
                    definition=text,
                    foreign_keys=schema.foreign_keys_in(name.schema),
                    copying=Copy(key=key, estimate=table_size(source, name).rows),
                )
                selection.check_source_table(name, schema, record.foreign_keys, together)
                try:
                    with self.targets.claimed(session, record.target) as table:
                        self.targets.admit(table, name, record)
                        self.shards.join(table, name, text)
                    left = tuple(target for target in record.left if target != record.target)
                    edit = Edit(tables={name: record.but(refill=False, reloaded=False, left=left)})
                except Parked as parked:
                    own = catalog.new_lane()
                    held_back = {name: waiting.but(lane=own)}
                    edit = Edit(tables=held_back, lanes={own: Lane(waits=parked.wait)})
                catalog.commit(session, edit)

    def _vanished(self, session: Session, lane: int, name: TableName, record: TableRecord) -> Edit:
        """It was dropped while it waited. A target table that was to be refilled goes too."""
        with self.targets.claimed(session, record.target) as table:
            if not table.policy.exclusive:
                with contextlib.suppress(Parked):
                    self.shards.leave(table, name)
            elif record.refill or table.claim.must_empty:
                table.drop()
        return Edit(tables={name: record.gone(lane)})


def _check_logged(name: TableName, record: TableRecord, snapshot: Snapshot) -> None:
    def columns(definition: str) -> list[tuple[str, str]]:
        return [(column.name, column.type) for column in parse_create_table(definition).writable]

    shown = snapshot.definitions.get(name)
    if shown is None or columns(shown) != columns(record.definition):
        raise Problem(
            "SchemaMismatch",
            f"{name} was dropped or altered during its load by a statement that is not in the "
            "binlog. Keep sql_log_bin on, and raise reload.serial to copy the table again.",
        )
