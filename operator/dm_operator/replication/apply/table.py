"""One table's rows events, on their way into a batch."""

from dm_operator.api.task import EventKind
from dm_operator.ledger.records import TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import Rows, RowsKind, TableMap
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.apply.batch import Batch, Change, Pair
from dm_operator.replication.tables import ranges
from dm_operator.replication.tables.mapping import Binding
from dm_operator.replication.tables.tracked import Scope

_EVENTS = {
    RowsKind.INSERT: EventKind.INSERT,
    RowsKind.UPDATE: EventKind.UPDATE,
    RowsKind.DELETE: EventKind.DELETE,
}
# What Python adds to each row's bytes, roughly.
_VALUE_OVERHEAD = 60


class CopySpoiled(Exception):
    """A change cannot be applied to part of a table, so its copy must begin again."""


def bind(session: Session, name: TableName, record: TableRecord) -> Binding:
    existing = definition(session.target, record.target)
    if existing is None:
        raise Problem(
            "TargetIncompatible",
            f"the target has no table {record.target} for the rows of {name}. Restore it, or "
            "raise reload.serial to create and copy it anew.",
        )
    source, target = parse_create_table(record.definition), parse_create_table(existing)
    return Binding(name, source, record.target, target, omitted=record.omitted)


class Feed:
    def __init__(self, scope: Scope, source: Connection, name: TableName) -> None:
        record = scope.tracked(name)
        assert record
        self._source = source
        self._schema = parse_create_table(record.definition)
        self._decoder: tuple[TableMap, RowDecoder] | None = None
        binding = self._binding = bind(scope.session, name, record)
        router = scope.attempt.router
        self._ignored = {kind for kind, event in _EVENTS.items() if router.ignores(name, event)}
        self._restores = bool(binding.key) and RowsKind.INSERT not in self._ignored
        self._row_bytes = _VALUE_OVERHEAD * (len(binding.columns) + 2)

        family = scope.cascades.family(record.target)
        triggers = scope.cascades.triggers(record.target)
        self._triggers = [i for i, c in enumerate(binding.columns) if c.name.lower() in triggers]
        self._cascades = bool(triggers)
        # A parent row that is not copied yet cannot cascade to children that are.
        self._family_incomplete = bool(triggers) and any(
            its.target in family and its.copying and its.copying.todo
            for _, its in scope.all_tracked()
        )
        # Deleting and inserting a row would reset the columns that only the target has.
        self._folds = self._restores and not family and not binding.target_has_more
        self._copy = record.copying if record.copying and record.copying.todo else None

    def add(self, rows: Rows, batch: Batch) -> None:
        if rows.kind in self._ignored:
            return
        if self._decoder is None or self._decoder[0] is not rows.table:
            self._decoder = rows.table, RowDecoder(rows.table, self._schema)
        pairs: list[Pair] = self._decoder[1].decode(rows)
        if self._family_incomplete and any(self._cascading(rows, *pair) for pair in pairs):
            raise CopySpoiled("a foreign key cascaded while its load was interrupted")
        if self._copy:
            if rows.partial:
                raise CopySpoiled("a partial row image came while its load was interrupted")
            pairs = self._copied_part(pairs)
        batch.changes += len(pairs)
        batch.size += len(rows.body) + len(pairs) * self._row_bytes
        if self._folds and not rows.partial:
            batch.fold(self._binding, pairs)
        else:
            self._append(rows, pairs, batch)

    def _append(self, rows: Rows, pairs: list[Pair], batch: Batch) -> None:
        restore = self._restores and not rows.partial
        for before, after in pairs:
            if before is None and not rows.partial:
                batch.append_insert(self._binding, after)
            else:
                cascade = self._cascading(rows, before, after)
                batch.append(Change(self._binding, before, after, cascade, restore))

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
        columns = self._binding.columns
        at = [[column.name for column in columns].index(name) for name in self._copy.key]
        keys = {row: tuple(row[i] for i in at) for pair in pairs for row in pair if row}
        key = [columns[i] for i in at]
        copied = ranges.copied(self._source, key, self._copy.todo, list(set(keys.values())))
        kept = [tuple(row if keys.get(row) in copied else None for row in pair) for pair in pairs]
        return [(before, after) for before, after in kept if before or after]
