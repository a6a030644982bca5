"""One lane's row changes, from the binlog's events to a commit with their checkpoint."""

import time
from collections.abc import Callable

from dm_operator.ledger.records import Lane
from dm_operator.mysql.binlog.events import Rows
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.replication.apply.batch import Batch
from dm_operator.replication.apply.committer import Committer
from dm_operator.replication.apply.table import TableApplier
from dm_operator.replication.tables.open_lane import OpenLane
from dm_operator.replication.tables.targets import read_mapping

BATCH_BYTES = 8 << 20
# How often the checkpoint moves when only other tables are written.
CHECKPOINT_SECONDS = 10
_BATCH_SECONDS = 0.05


class Applier:
    def __init__(
        self, lane: OpenLane, committer: Committer, source: Connection, batch_size: int
    ) -> None:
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
        self.changed = False
        """Whether there is more to commit than a position."""
        self._sent_at = time.monotonic()

    def refresh(self) -> None:
        """The tables' records or definitions may have changed."""
        self._lane.refresh()
        self._tables: dict[TableName, TableApplier | None] = {}

    def table(self, name: TableName, unknown: Callable[[TableName], None]) -> TableApplier | None:
        """None if the lane does not apply its rows. `unknown` hears of one that it should."""
        try:
            return self._tables[name]
        except KeyError:
            tables, found = self._lane.tables, None
        if record := tables.tracked(name):
            mapping = read_mapping(self.committer.idle_target(), name, record)
            found = TableApplier(mapping, tables, self._source)
        elif tables.vacant(name):
            unknown(name)
        self._tables[name] = found
        return found

    def add(self, table: TableApplier, rows: Rows) -> None:
        self.changed = True
        table.add(rows, self._batch)
        if self._batch.size > BATCH_BYTES:
            batch, self._batch = self._batch, Batch()
            self.committer.send(batch, None, lambda: None)

    @property
    def full(self) -> bool:
        return self._batch.changes >= self._batch_size or self._batch.size > BATCH_BYTES // 2

    @property
    def overdue(self) -> bool:
        patience = _BATCH_SECONDS if self.changed else CHECKPOINT_SECONDS
        return time.monotonic() - self._sent_at > patience

    def send(self, position: Position, timestamp: float | None, then: Callable[[], None]) -> None:
        """Hand over the batch with its checkpoint. Only between transactions."""
        if not self.changed:
            # Only then does the stored lane matter, which the batch being written will move.
            self.committer.drain()
        stored, self._sent_at = self._lane.stored, time.monotonic()
        if not self.changed and stored.position and stored.position.covers(position):
            return
        journal = None if self.changed else stored.journal
        edit = self._lane.checkpoint(Lane(position=position, timestamp=timestamp, journal=journal))
        batch, self._batch, self.changed = self._batch, Batch(), False
        self.committer.send(batch, edit, then)
