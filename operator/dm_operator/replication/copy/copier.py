"""Copying chunks in parallel. A chunk commits together with the record that it is done."""

import contextlib
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import takewhile

from dm_operator.api.status import Unit
from dm_operator.api.task import OnDuplicate
from dm_operator.ledger import marks
from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.fence import FIRST_LOAD_SLOT
from dm_operator.ledger.records import Copy, Doubt, Mending, Range
from dm_operator.ledger.session import DEADLOCK, Session
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName
from dm_operator.mysql.values.literals import Row
from dm_operator.replication.apply.statements import STATEMENT_BYTES, Values
from dm_operator.replication.apply.writer import Writer
from dm_operator.replication.connections import Connections
from dm_operator.replication.copy import labels
from dm_operator.replication.copy.bulk import BulkWriter
from dm_operator.replication.copy.chunks import Chunks, Reshaped, threads_for
from dm_operator.replication.copy.share import Share
from dm_operator.replication.give_way import Lookout
from dm_operator.replication.progress import ProgressTracker
from dm_operator.replication.tables import ranges

# For so long the lane's tables get no changes, and the source keeps the snapshots' old rows.
ROUND_SECONDS = 2.0
# A table in one piece may take hours, so this many statements pass for proof of health.
_PROOF_STATEMENTS = 8
# Unknown database, column or table, and "definition has changed".
_RESHAPED = (1049, 1054, 1146, 1412)


@dataclass(frozen=True, eq=False)
class _Hand:
    """One thread's sessions."""

    source: Connection
    session: Session
    writer: Writer
    bulk: BulkWriter


@dataclass(frozen=True)
class Duplicates:
    """What to do with a row whose key the target has, and what that then says of the table."""

    choice: OnDuplicate
    doubt: Doubt | None = None


@dataclass(kw_only=True)
class Copier:
    """It keeps its sessions from round to round, until it is closed."""

    session: Session
    catalog: Catalog
    connections: Connections
    progress: ProgressTracker
    threads: int
    _hands: list[_Hand] = field(default_factory=list)
    _open: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def __post_init__(self) -> None:
        lookout = Lookout(self.connections.source)
        self.share = Share(self.threads, self.connections.throttler, lookout)

    def close(self) -> None:
        self.share.lookout.close()
        self._open.close()

    def connect(self, copies: Iterable[Copy]) -> None:
        wanted = threads_for(copies, self.threads)
        while len(self._hands) < wanted:
            source = self._open.enter_context(self.connections.source())
            target = self._open.enter_context(self.connections.target())
            session = self.session.another(target, FIRST_LOAD_SLOT + len(self._hands))
            writer = Writer(session, self.connections.check)
            self._hands.append(_Hand(source, session, writer, BulkWriter(session)))
            self._unproved = set(self._hands)

    def take_snapshots(self) -> None:
        for hand in self._hands:
            hand.source.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    def drop_snapshots(self) -> None:
        if self.share.lookout.ended_reads:
            self.share.lookout.ended_reads.clear()
            self._open.close()
            self._hands.clear()
        for hand in self._hands:
            hand.source.execute("COMMIT")

    def copy(self, tables: Mapping[Chunks, Duplicates]) -> dict[TableName, str | None]:
        """In order, for a round. Returns the tables that have changed, each as it is now.

        That is "" for one that was rebuilt, which needs no more than a newer snapshot.
        """
        self._tables, self._until = tables, time.monotonic() + ROUND_SECONDS
        self._working: dict[_Hand, Chunks] = {}
        self._reshaped: dict[TableName, str | None] = {}
        self._failures: list[BaseException] = []
        with ThreadPoolExecutor(len(self._hands), thread_name_prefix="load") as threads:
            deque(threads.map(self._run, self._hands), maxlen=0)
        if self._failures:
            raise self._failures[0]
        return self._reshaped

    def _goes_on(self) -> bool:
        # While one thread scans a table without a key, the round lasts anyway.
        scanning = not all(table.key for table in [*self._working.values()])
        has_time = time.monotonic() < self._until or scanning
        return has_time and not (self._reshaped or self._failures or self.share.lookout.ended_reads)

    def _run(self, hand: _Hand) -> None:
        try:
            hand.source.execute("SAVEPOINT start")
            while self._goes_on() and (table := self._next_table()):
                self._copy_next(hand, table)
            self._prove(hand)
        except BaseException as error:
            self._failures.append(error)
            # Its row locks could hold up the other threads.
            hand.session.target.cut()

    def _next_table(self) -> Chunks | None:
        """Threads in one table contend for its indexes, so they spread out. Children wait."""
        left = [table for table in self._tables if table.free]
        parentless = [*takewhile(lambda table: not table.record.foreign_keys, left)]
        hands = Counter([*self._working.values()])
        return min(parentless or left[:1], key=hands.__getitem__, default=None)

    def _copy_next(self, hand: _Hand, table: Chunks) -> None:
        self._working[hand] = table
        try:
            if span := table.deal(hand.source):
                hand.session.retrying(lambda: self._copy_chunk(hand, table, span))
                self._prove(hand)
        except Reshaped as reshaped:
            self._reshaped[table.name] = reshaped.shown
        except SqlError as error:
            if (error.reason, error.code) == ("SourceError", labels.TRIPPED):
                raise labels.damaged(table.name) from None
            if hand.source not in self.share.lookout.ended_reads:
                if not (error.reason == "SourceError" and error.code in _RESHAPED):
                    raise
                self._reshaped[table.name] = "" if error.code == _RESHAPED[-1] else None
                table.release(hand.source)
        finally:
            self.share.end_turn()
            del self._working[hand]
        hand.session.rollback()

    def _copy_chunk(self, hand: _Hand, table: Chunks, span: Range) -> None:
        assert table.record.copying
        dml, mending = table.dml, table.record.copying.mending
        there = marks.place(hand.session.target.uuid, dml.target)
        marks.write(hand.session, {there: [marks.place(hand.source.uuid, dml.name)]})
        if mending is Mending.REPLACE:
            hand.writer.clear(dml, table.on_target(span))
        overlay = table.overlaid(hand.source, span)
        count, collided = 0, False
        statements = table.read(hand.source, span, overlay)
        try:
            for number, packets in enumerate(statements, 1):
                self._spend(len(packets))
                count += len(packets)
                if mending is Mending.UPSERT or not hand.bulk.load(table.bulk, packets):
                    collided |= self._write(hand, table, table.reader.taking(packets))
                packets.clear()
                self.share.end_turn()
                if number == _PROOF_STATEMENTS:
                    self._prove(hand)
        except SqlError as error:
            if error.code == DEADLOCK:
                # Leaving a result unread would end the session, and the snapshot with it.
                deque(statements, maxlen=0)
            raise
        if rows := table.rows_of(hand.source, overlay):
            self._spend(len(rows))
            count += len(rows)
            collided |= self._write(hand, table, rows)
        doubt = self._tables[table].doubt if collided else None
        self._commit(hand.session, table, span, count, doubt)

    def _spend(self, rows: int) -> None:
        if self._failures:
            raise self._failures[0]
        self.connections.check()
        self.connections.throttler.spend(rows)

    def _write(self, hand: _Hand, table: Chunks, rows: list[Row]) -> bool:
        """Return whether the target had any of their keys, and should not have."""
        assert table.record.copying
        if table.record.copying.mending is Mending.UPSERT:
            hand.writer.restore(table.dml, rows)
            return False
        values = Values.taking(
            table.dml, rows, hand.session.target.statement_bytes(STATEMENT_BYTES)
        )
        return hand.writer.load(values, self._tables[table].choice)

    def _commit(
        self, session: Session, table: Chunks, span: Range, rows: int, doubt: Doubt | None
    ) -> None:
        with table.lock:
            record = self.catalog.tables[table.name]
            assert record.copying
            todo = ranges.without(table.spans, span)
            record = record.but(
                copying=record.copying.but(todo=todo, rows=record.copying.rows + rows)
            )
            doubts = {record.target: doubt} if doubt else {}
            self.catalog.commit(session, Edit(tables={table.name: record}, doubts=doubts))
            table.spans.remove(span)
        self.progress.applied(rows)

    def _prove(self, hand: _Hand) -> None:
        self._unproved.discard(hand)
        if not self._unproved:
            self.progress.prove(Unit.LOAD)
