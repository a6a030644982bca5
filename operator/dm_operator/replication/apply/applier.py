"""One lane's row changes, from the binlog's events to a commit with their checkpoint."""

import time
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from dm_operator.api.memo import Hurry
from dm_operator.ledger.marks import place
from dm_operator.ledger.records import Lane
from dm_operator.mysql.binlog.events import Rows
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.replication.apply.batch import Batch, Pair
from dm_operator.replication.apply.committer import Committer
from dm_operator.replication.apply.table import TableApplier
from dm_operator.replication.tables.open_lane import OpenLane
from dm_operator.replication.tables.targets import Targets
from dm_operator.replication.throttle import Throttler

BATCH_BYTES = 8 << 20
# How often the checkpoint moves when only other tables are written.
CHECKPOINT_SECONDS = 10
_COMPARING_SECONDS = 1.0
_HURRIED_SECONDS = 0.02
_BATCH_SECONDS = 0.05


class _Run(NamedTuple):
    """Changes that wait for their batch to end, so that a where can see them all at once.

    They are one event's, or those of several in a row that fold.
    """

    table: TableApplier
    rows: Rows
    pairs: list[Pair]
    folds: bool


class Applier:
    def __init__(
        self,
        lane: OpenLane,
        committer: Committer,
        targets: Targets,
        source: Connection,
        batch_size: Callable[[], int],
        throttler: Throttler,
    ) -> None:
        self._throttler = throttler
        self._targets = targets
        self._servers = source.uuid, committer.idle_session().target.uuid
        self._lane = lane
        self.committer = committer
        self._source = source
        self._batch_size = batch_size
        self.reset()

    def reset(self) -> None:
        """Give up all that is not committed."""
        self.committer.abandon()
        self._lane.clear()
        self.refresh()
        self._batch = Batch()
        self._written: set[TableApplier] = set()
        self._held: list[_Run] = []
        self.changed = False
        """Whether there is more to commit than a position."""
        self._sent_at = time.monotonic()

    def refresh(self) -> None:
        """The tables' records or definitions may have changed."""
        self._lane.refresh()
        self.rebinds = self._lane.catalog.rebinds
        self._tables: dict[TableName, TableApplier | None] = {}

    def table(self, name: TableName, unknown: Callable[[TableName], None]) -> TableApplier | None:
        """None if the lane does not apply its rows. `unknown` hears of one that it should."""
        try:
            return self._tables[name]
        except KeyError:
            tables, found = self._lane.tables, None
        if record := tables.tracked(name):
            mapping = self._targets.mapping(self.committer.idle_session(), name, record)
            found = TableApplier(mapping, tables, self._source)
        elif tables.vacant(name) or tables.unproven_ghost(name):
            unknown(name)
        self._tables[name] = found
        return found

    def add(self, table: TableApplier, rows: Rows) -> None:
        self.changed = True
        self._written.add(table)
        batch, before = self._batch, self._batch.changes
        pairs, held = table.decode(rows, batch), self._held
        if held and held[-1].folds and held[-1].table is table and table.folds(rows):
            held[-1].pairs.extend(pairs)
        else:
            held.append(_Run(table, rows, pairs, table.folds(rows)))
        self._throttler.spend(batch.changes - before)
        if batch.size > BATCH_BYTES:
            self.committer.send(self._take_batch(), None, lambda: None)
            if batch.size > 2 * BATCH_BYTES:  # one very large row at a time
                self.committer.drain()

    @property
    def full(self) -> bool:
        return self._batch.changes >= self._batch_size() or self._batch.size > BATCH_BYTES // 2

    @property
    def overdue(self) -> bool:
        # A comparison waits for the checkpoint.
        idle = _COMPARING_SECONDS if self._lane.catalog.troubles else CHECKPOINT_SECONDS
        if isinstance(self._throttler.limits(), Hurry):
            idle = _HURRIED_SECONDS
        patience = _BATCH_SECONDS if self.changed else idle
        return time.monotonic() - self._sent_at > patience

    def send(self, position: Position, timestamp: float | None, then: Callable[[], None]) -> None:
        """Hand over the batch with its checkpoint. Only between transactions."""
        if not self.changed:
            # Only then does the stored lane matter, which the batch being written will move.
            self.committer.drain()
        stored, self._sent_at = self._lane.stored, time.monotonic()
        if not self.changed and stored.position == position:
            return
        journal = None if self.changed else stored.journal
        edit = self._lane.checkpoint(Lane(position=position, timestamp=timestamp, journal=journal))
        self.changed = False
        self.committer.send(self._take_batch(), edit, then)

    def _sift(self) -> None:
        runs, self._held = self._held, []
        changes: dict[TableApplier, list[Pair]] = {}
        for run in (run for run in runs if run.table.mapping.row_filter):
            changes.setdefault(run.table, []).extend(run.pairs)
        kept = {table: iter(table.sifted(pairs)) for table, pairs in changes.items()}
        for table, rows, pairs, _ in runs:
            if table in kept:
                table.add_filtered(rows, pairs, [*islice(kept[table], len(pairs))], self._batch)
            else:
                table.add(rows, pairs, self._batch)

    def _take_batch(self) -> Batch:
        self._sift()
        (source, target), batch = self._servers, self._batch
        for table in self._written:
            path = batch.paths.setdefault(place(target, table.mapping.target), set())
            path |= {place(source, table.mapping.source), *table.path}
        self._batch, self._written = Batch(), set()
        return batch
