"""One table's rows events, on their way into a batch."""

from dm_operator.api.task import EventKind
from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import Rows, RowsKind, TableMap
from dm_operator.mysql.connection import Connection
from dm_operator.replication.apply.batch import Batch, Change, Pair
from dm_operator.replication.apply.dml import TableDml
from dm_operator.replication.tables import ranges
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.tables.tracked import TrackedTables

_EVENTS = {
    RowsKind.INSERT: EventKind.INSERT,
    RowsKind.UPDATE: EventKind.UPDATE,
    RowsKind.DELETE: EventKind.DELETE,
}
# What Python adds to each row's bytes, roughly.
_VALUE_OVERHEAD = 60


class CopySpoiled(Exception):
    """A change cannot be applied to part of a table, so its copy must begin again."""


class TableApplier:
    """`source` orders the keys of a table that is partly copied."""

    def __init__(self, mapping: TableMapping, tables: TrackedTables, source: Connection) -> None:
        name, record = mapping.source, tables.records[mapping.source]
        self._source = source
        self._schema = mapping.source_schema
        self._decoder: tuple[TableMap, RowDecoder] | None = None
        dml = self._dml = TableDml(mapping)
        self._ignored = {k for k, event in _EVENTS.items() if tables.router.ignores(name, event)}
        self._restores = bool(dml.key) and RowsKind.INSERT not in self._ignored
        self._row_bytes = _VALUE_OVERHEAD * (len(dml.columns) + 2)

        group, triggers = tables.groups.of(name), tables.groups.cascading_columns(name)
        self._triggers = [i for i, c in enumerate(dml.columns) if c.name.lower() in triggers]
        self._cascades = bool(triggers)
        # A parent row that is not copied yet cannot cascade to children that are.
        self._group_incomplete = self._cascades and any(
            its and its.copying and its.copying.todo for its in map(tables.tracked, group)
        )
        # Deleting and inserting a row would reset the columns that only the target has.
        self._folds = self._restores and not group and not dml.target_has_more
        self._copy = record.copying if record.copying and record.copying.todo else None

    def add(self, rows: Rows, batch: Batch) -> None:
        if rows.kind in self._ignored:
            return
        if self._decoder is None or self._decoder[0] is not rows.table:
            self._decoder = rows.table, RowDecoder(rows.table, self._schema)
        pairs: list[Pair] = self._decoder[1].decode(rows)
        if self._group_incomplete and any(self._cascading(rows, *pair) for pair in pairs):
            raise CopySpoiled("a foreign key cascaded while its load was interrupted")
        if self._copy:
            if rows.partial:
                raise CopySpoiled("a partial row image came while its load was interrupted")
            pairs = self._copied_part(pairs)
        batch.changes += len(pairs)
        batch.size += len(rows.body) + len(pairs) * self._row_bytes
        if self._folds and not rows.partial:
            batch.fold(self._dml, pairs)
        else:
            self._append(rows, pairs, batch)

    def _append(self, rows: Rows, pairs: list[Pair], batch: Batch) -> None:
        restore = self._restores and not rows.partial
        for before, after in pairs:
            if before is None and not rows.partial:
                batch.append_insert(self._dml, after)
            else:
                cascade = self._cascading(rows, before, after)
                batch.append(Change(self._dml, before, after, cascade, restore))

    def _cascading(self, rows: Rows, before: list[bytes] | None, after: list[bytes] | None) -> bool:
        if not (self._cascades and rows.foreign_key_checks) or before is None:
            return False
        # Without triggers among the columns, the parent's column is a generated one.
        changed = (after is None or after[i] not in (None, before[i]) for i in self._triggers)
        return any(changed) or not self._triggers

    def _copied_part(self, pairs: list[Pair]) -> list[Pair]:
        """The snapshot will bring the other rows, with these changes already in them."""
        assert self._copy
        if self._copy.todo == ((None, None),):
            return []
        columns = self._dml.columns
        at = [[column.name for column in columns].index(name) for name in self._copy.key]
        keys = {row: tuple(row[i] for i in at) for pair in pairs for row in pair if row}
        key = [columns[i] for i in at]
        copied = ranges.copied(self._source, key, self._copy.todo, list(set(keys.values())))
        kept = [tuple(row if keys.get(row) in copied else None for row in pair) for pair in pairs]
        return [(before, after) for before, after in kept if before or after]
