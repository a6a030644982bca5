"""One table's uncopied ranges, dealt out in chunks and read from a snapshot."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

from dm_operator.ledger.records import Bound, Copy, Range, TableRecord
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.dialects import Dialect
from dm_operator.mysql.inspect import definition, table_size
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.values.literals import Row, footprint
from dm_operator.mysql.values.select import RowReader
from dm_operator.replication.apply.dml import TableDml
from dm_operator.replication.copy import labels
from dm_operator.replication.copy.bulk import Bulk
from dm_operator.replication.copy.share import Share
from dm_operator.replication.copy.snapshot import Overlay
from dm_operator.replication.tables import ranges
from dm_operator.replication.tables.mapping import TableMapping

CHUNK_ROWS = 10_000
_ROWS_A_STATEMENT = 2500


class Reshaped(Exception):
    """The source's table is no longer as its record has it. `shown` is how it is now."""

    def __init__(self, shown: str | None) -> None:
        self.shown = shown


class Chunks:
    """For one round. The record must stand at the position that `overlay` leads to."""

    def __init__(
        self,
        mapping: TableMapping,
        record: TableRecord,
        overlay: Overlay,
        share: Share,
        source: Dialect,
        target: Dialect,
    ) -> None:
        assert record.copying
        schema = mapping.source_schema
        self.name, self.record, self.dml = mapping.source, record, TableDml(mapping)
        self.key = [column for key in record.copying.key if (column := schema.column(key))]
        self.bulk = Bulk(self.dml, target.target, share.chunk_rows(CHUNK_ROWS))
        self.spans = list(record.copying.todo)
        """What is not committed, in order, cut where chunks were dealt."""
        self.free = list(self.spans)
        self.lock = threading.Lock()
        self._overlay = overlay
        self._share = share
        self.reader = RowReader(schema, mapping.excluded, json_table=source.json_table)
        self._bounds = RowReader(replace(schema, columns=tuple(self.key)))
        self._tripwire = labels.tripwire(schema.writable[at] for at in mapping.written)
        self._empty_bytes = footprint([(b"",) * len(self.dml.columns)])
        self._row_bytes = 0

    def deal(self, source: Connection) -> Range | None:
        with self.lock:
            if not self.free:
                return None
            span = low, high = self.free[0]
            self._hold(source)
            cut = self._cut(source, span) if self.key else None
            if cut is None or cut == high:
                return self.free.pop(0)
            at = self.spans.index(span)
            self.spans[at : at + 1] = [(low, cut), (cut, high)]
            self.free[0] = (cut, high)
            return low, cut

    def overlaid(self, source: Connection, span: Range) -> Overlay:
        """The part of the overlay that lies in the range."""
        elsewhere = ranges.copied(source, self.key, [span], [*self._overlay]) if self.key else ()
        return {key: row for key, row in self._overlay.items() if key not in elsewhere}

    def rows_of(self, source: Connection, overlay: Overlay) -> list[Row]:
        """Those that the rule keeps."""
        pairs: list[Any] = [(None, row) for row in overlay.values() if row]
        if pairs and (row_filter := self.dml.mapping.row_filter):
            pairs = row_filter.filtered(source, pairs)
        return [row for _, row in pairs if row]

    def read(self, source: Connection, span: Range, overlay: Overlay) -> Iterator[list[bytes]]:
        """The packets of the range's other rows, a statement's worth at a time.

        A chunk of the usual size is read whole first, so that a slow target holds no table.
        Raises `Reshaped` after the last.
        """
        held: list[list[bytes]] = []
        count = size = 0
        self._hold(source)
        for rows, rows_size in self._statements(self._packets(source, span, overlay)):
            held.append(rows)
            count, size = count + len(rows), size + rows_size
            while (size > self._share.held_bytes or self._share.has_turn) and held:
                yield held.pop(0)
        self._row_bytes = size // count if count else self._row_bytes
        # Instant DDL does not disturb a snapshot. We still hold the table.
        shown = definition(source, self.name)
        self.release(source)
        if shown is None or columns_of(shown) != columns_of(self.record.definition):
            raise Reshaped(shown)
        yield from held

    def _hold(self, source: Connection) -> None:
        # Without a key the scan would have to begin again, and might never end.
        if self.dml.mapping.source_schema.key:
            self._share.lookout.begin(source, self.name)

    def release(self, source: Connection) -> None:
        """Free the table, or DDL would wait for us, and everyone for the DDL."""
        source.execute("ROLLBACK TO SAVEPOINT start")
        self._share.lookout.end(source)

    def _statements(self, batches: Iterator[list[bytes]]) -> Iterator[tuple[list[bytes], int]]:
        """With the memory that they would take as literals."""
        share, some, size = self._share, list[bytes](), 0
        for packets in batches:
            most = share.chunk_rows(self.bulk.rows if self.bulk.usable else _ROWS_A_STATEMENT)
            while packets:
                room = min(max(1, most - len(some)), len(packets))
                some += packets[:room]
                size += sum(map(len, packets[:room])) + room * self._empty_bytes
                del packets[:room]
                if size > share.statement_bytes or len(some) >= most:
                    yield some, size
                    some, size = [], 0
        if some:
            yield some, size

    def _packets(self, source: Connection, span: Range, overlay: Overlay) -> Iterator[list[bytes]]:
        mapping, within = self.dml.mapping, ranges.within(self.key, span)
        if mapping.shape and mapping.shape.where:
            within = b"%b AND %b" % (within, mapping.shape.where.encode())
        sql = self._select(self.reader, within + self._tripwire)
        gate = self._share.large_bytes, self._share.take_turn
        places = [self.dml.columns.index(column) for column in self.key]
        for packets in self.reader.batches(source, sql, gate):
            if overlay:
                keys = [tuple(row[at] for at in places) for row in self.reader.taking([*packets])]
                packets[:] = compress(packets, [key not in overlay for key in keys])
            yield packets

    def on_target(self, span: Range) -> bytes:
        """SQL for whether a row of the target table lies in the range."""
        key = (self.dml.mapping.target_column(column.name) or column for column in self.key)
        return ranges.within(
            [replace(c, name=its.name) for c, its in zip(self.key, key, strict=True)], span
        )

    def _select(self, reader: RowReader, where: bytes) -> bytes:
        return f"SELECT {reader.select_list} FROM {self.name.sql} WHERE ".encode() + where

    def _cut(self, source: Connection, span: Range) -> Bound | None:
        if not self._row_bytes:
            self._row_bytes = self._empty_bytes + table_size(source, self.name).row_bytes
        fitting = self._share.held_bytes * 3 // 4 // self._row_bytes
        rows = max(1, self._share.chunk_rows(min(CHUNK_ROWS, fitting)))

        def select(where: bytes) -> list[Row]:
            return list(self._bounds.read(source, self._select(self._bounds, where)))

        return ranges.cut(select, self.name, self.key, span, rows)


def threads_for(copies: Iterable[Copy], most: int) -> int:
    """Each costs two logins, and a task of many small shards would use up the connections.

    An estimate may be far too low, so a table that outlasts a round gets them all.
    """
    small = (not copy.key or not (copy.rows or copy.estimate > CHUNK_ROWS) for copy in copies)
    return min(most, sum(1 if is_small else most for is_small in small))


def columns_of(text: str) -> list[tuple[str, str]]:
    """What every server prints alike, and what rows are read by."""
    return [(column.name, column.type) for column in parse_create_table(text).writable]
