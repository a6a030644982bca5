"""Which row changes set a cascade off, and which tables the target would then get wrong."""

from dm_operator.ledger.records import WHOLE, TableRecord
from dm_operator.mysql.binlog.decoder import Image
from dm_operator.mysql.binlog.events import Rows
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import TableSchema
from dm_operator.replication.tables.groups import Groups
from dm_operator.replication.tables.tracked import TrackedTables


class Cascades:
    """Of one parent table, whose rows hold the values of `schema.writable`."""

    def __init__(self, name: TableName, schema: TableSchema, groups: Groups) -> None:
        columns = groups.cascading_columns(name)
        self._any = bool(columns)
        self._places = [i for i, c in enumerate(schema.writable) if c.name.lower() in columns]

    def set_off(self, rows: Rows, before: Image | None, after: Image | None) -> bool:
        if not (self._any and rows.foreign_key_checks) or before is None:
            return False
        # Without places, the parent's column is a generated one.
        changed = (after is None or after[i] not in (None, before[i]) for i in self._places)
        return any(changed) or not self._places


def at_risk(name: TableName, tables: TrackedTables, *, update: bool) -> set[TableName]:
    """The target tables that a cascade from this table may miss, for the rows that they lack.

    Parents are copied before their children, so a load adds some only for cycles and crashes.
    """
    groups, found = tables.groups, set[TableName]()
    below = {member for child in groups.children(name) for member in groups.descendants(child)}
    for member in groups.descendants(name) if groups.children(name) else ():
        record = tables.tracked(member)
        if record and record.shape and record.shape.where and member in below:
            found |= _past_a_filter(member, record, groups, update=update)
        if not (record and record.loading and record.copying and record.copying.todo):
            continue
        # A row that the target does not have yet cannot pass the cascade on.
        for child in groups.children(member):
            found |= groups.descendants(child)
        # A new key may move a row into the copied ranges, or out of them.
        moved = {c.lower() for key in record.foreign_keys if key.cascades for c in key.columns}
        if update and moved & {column.lower() for column in record.copying.key}:
            found.add(member)
    return {r.target for r in map(tables.tracked, found) if r and has_rows(r)}


def _past_a_filter(
    name: TableName, record: TableRecord, groups: Groups, *, update: bool
) -> set[TableName]:
    """A row that a where keeps out cannot pass a cascade on, and a cascade may move one in or
    out."""
    assert record.shape
    changing = (
        k for k in record.foreign_keys if k.cascades and (update or k.on_delete == "SET NULL")
    )
    moved = any(record.shape.uses(column) for key in changing for column in key.columns)
    below = {member for child in groups.children(name) for member in groups.descendants(child)}
    return below | {name} if moved else below


def has_rows(record: TableRecord) -> bool:
    """Whether any of its rows can be on the target yet."""
    return not (record.loading and (record.copying is None or record.copying.todo == WHOLE))
