"""One table's rows events, on their way into a batch."""

from dm_operator.api.rules import EventKind
from dm_operator.ledger.records import WHOLE, Bound, Doubt
from dm_operator.mysql.binlog.decoder import Image, RowDecoder
from dm_operator.mysql.binlog.events import Rows, RowsKind, TableMap
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.values.literals import LARGE_TYPES
from dm_operator.replication.apply.batch import Batch, Change, Pair
from dm_operator.replication.apply.dml import TableDml
from dm_operator.replication.tables import ranges
from dm_operator.replication.tables.cascades import Cascades, at_risk
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.tables.row_filter import completed
from dm_operator.replication.tables.tracked import TrackedTables

_EVENTS = {
    RowsKind.INSERT: EventKind.INSERT,
    RowsKind.UPDATE: EventKind.UPDATE,
    RowsKind.DELETE: EventKind.DELETE,
}
# What Python adds to each row's bytes, roughly.
_VALUE_OVERHEAD = 60
_CASCADED = Doubt("a foreign key cascaded through rows that the target did not have", ours=True)


class CopySpoiled(Exception):
    """A change cannot be applied to part of a table, so its copy must begin again."""


class TableApplier:
    """`source` orders the keys of a table that is partly copied."""

    def __init__(self, mapping: TableMapping, tables: TrackedTables, source: Connection) -> None:
        name, record = mapping.source, tables.records[mapping.source]
        self.mapping = mapping
        self.path: set[str] = set()
        """Where its rows have been, for the marks."""
        self._source = source
        self._decoder: tuple[TableMap, RowDecoder] | None = None
        self._ignored = {k for k, event in _EVENTS.items() if tables.router.ignores(name, event)}
        # The target may have another's row under the key of one that a filter left out.
        whole_row = RowsKind.INSERT in self._ignored and RowsKind.UPDATE not in self._ignored
        dml = self._dml = TableDml(mapping, whole_row=whole_row)
        self._restores = bool(dml.key) and RowsKind.INSERT not in self._ignored
        large = (c for i, c in enumerate(dml.columns) if c.type in LARGE_TYPES and i not in dml.key)
        # A parent that a where has left out is inserted from its before image, for the cascade.
        revived = mapping.row_filter and tables.groups.children(name)
        spared = (c.name for c in large if dml.key and not (whole_row or revived))
        self._unneeded, self._unread = (
            frozenset(n for n in names if not mapping.needed_by_filter(n))
            for names in (spared, mapping.excluded)
        )
        self._row_bytes = _VALUE_OVERHEAD * (len(dml.columns) + 2)
        self._cascades = Cascades(name, mapping.source_schema, tables.groups)
        reached = map(tables.tracked, tables.groups.descendants(name))
        self._children = tuple(its.target for its in reached if its and its is not record)
        self._at_risk = {
            RowsKind.UPDATE: at_risk(name, tables, update=True),
            RowsKind.DELETE: at_risk(name, tables, update=False),
        }
        # Deleting and inserting a row would reset the columns that only the target has.
        plain = self._restores if dml.key else not (self._ignored or mapping.computed)
        self._folds = plain and not tables.groups.of(name) and not dml.target_has_more
        copy = record.copying
        self._copy = copy if copy and copy.todo and record.loading else None

    def decode(self, rows: Rows, batch: Batch) -> list[Pair]:
        """They count towards the batch, but are in it only after `add`."""
        risked = self._at_risk.get(rows.kind)
        if rows.kind in self._ignored or (self._copy and self._copy.todo == WHOLE and not risked):
            return []
        if self._decoder is None or self._decoder[0] is not rows.table:
            self._decoder = (
                rows.table,
                RowDecoder(rows.table, self.mapping.source_schema, self._unneeded, self._unread),
            )
        pairs: list[Pair] = self._decoder[1].decode(rows)
        if risked and any(self._cascades.set_off(rows, *pair) for pair in pairs):
            batch.doubts |= dict.fromkeys(risked, _CASCADED)
        if self._copy:
            pairs = self._copied_part(rows, pairs)
        batch.changes += len(pairs)
        batch.size += len(rows.body) + len(pairs) * self._row_bytes
        rows.release()
        return pairs

    def folds(self, rows: Rows) -> bool:
        """Whether only their net effect counts, whatever event they came in."""
        return self._folds and not rows.partial

    def sifted(self, pairs: list[Pair]) -> list[Pair]:
        """With None for each image that does not meet the rule's where, after one query."""
        assert self.mapping.row_filter
        return self.mapping.row_filter.filtered(self._source, pairs)

    def add_filtered(self, rows: Rows, pairs: list[Pair], kept: list[Pair], batch: Batch) -> None:
        """`kept` is the pairs, sifted. A row that moves in is inserted, and one that moves out
        is deleted."""
        if self.folds(rows):
            self.add(rows, [pair for pair in kept if pair != (None, None)], batch)
            return
        for (before, after), (was, now) in zip(pairs, kept, strict=True):
            if before and now and not was and rows.partial:
                raise self._dml.partial("the row has moved into the rule's where")
            if self._cascades.set_off(rows, before, after):
                # Its children may be in the target, so it must be there for the cascade.
                self._append(rows, [(None, before)] * (not was) + [(before, after)], batch)
                if after and not now:
                    batch.append(Change(self._dml, completed(before, after), None))
            elif was and not now:
                batch.append(Change(self._dml, before, None))
            elif now:
                self._append(rows, [(before if was else None, after)], batch)

    def add(self, rows: Rows, pairs: list[Pair], batch: Batch) -> None:
        if not pairs:
            return
        if self.folds(rows):
            (batch.fold if self._dml.key else batch.fold_keyless)(self._dml, pairs)
        else:
            self._append(rows, pairs, batch)

    def _append(self, rows: Rows, pairs: list[Pair], batch: Batch) -> None:
        restore = self._restores and not rows.partial
        for before, after in pairs:
            if before is None and not rows.partial:
                batch.append_insert(self._dml, after)
            else:
                cascade = self._cascades.set_off(rows, before, after)
                batch.append(Change(self._dml, before, after, cascade, restore, self._children))

    def _copied_part(self, rows: Rows, pairs: list[Pair]) -> list[Pair]:
        """The copy will bring the other rows, with these changes already in them."""
        assert self._copy
        if self._copy.todo == WHOLE:
            return []
        names = [column.name for column in self._dml.columns]
        at = [names.index(name) for name in self._copy.key]
        keys = [(_key(old, old, at), _key(new, old, at)) for old, new in pairs]
        values = list({key for pair in keys for key in pair if key})
        columns = [self._dml.columns[i] for i in at]
        copied = ranges.copied(self._source, columns, self._copy.todo, values)
        kept = []
        for (before, after), (old, new) in zip(pairs, keys, strict=True):
            if old and new in copied and old not in copied and rows.partial:
                raise CopySpoiled("a partial row image moved a row during its load")
            if old in copied or new in copied:
                kept.append((before if old in copied else None, after if new in copied else None))
        return kept


def _key(image: Image | None, before: Image | None, places: list[int]) -> Bound | None:
    """A partial image of an update leaves out what stayed the same."""
    if image is None:
        return None
    values = tuple(filter(None, (image[i] or (before and before[i]) or None for i in places)))
    if len(values) < len(places):
        raise CopySpoiled("a partial row image lacked its key during its load")
    return values
