"""Why an ALTER on the target would not give its rows the values that the source's got."""

from dm_operator.ledger.records import TableRecord
from dm_operator.mysql.ddl.statements import AlterTable
from dm_operator.mysql.schema import TableSchema
from dm_operator.replication.ddl.observed import Observed, column_pairs
from dm_operator.replication.tables.tracked import TrackedTables

_NUMBERED = "its rows were numbered in an order that only the source knows"


def filled_otherwise(statement: Observed) -> str | None:
    """The reasons that a merged table's record cannot see."""
    if statement.misdated:
        return "a new column was filled by the rules of the source's time zone"
    return _NUMBERED if statement.unnumbered else None


def needed(
    statement: Observed,
    parsed: AlterTable,
    tables: TrackedTables,
    record: TableRecord,
    before: TableSchema,
    after: TableSchema,
) -> str | None:
    key = record.copying.key if record.copying and record.copying.todo else ()
    touched = {name.lower() for name in (*parsed.renamed_columns, *parsed.dropped_columns)}
    if key and (before.key != after.key or touched & {name.lower() for name in key}):
        return "its key changed during its load"
    if any(new.cascades and not tables.in_step(new.parent) for new in parsed.foreign_keys):
        return "a foreign key now cascades to it from a table that is not in sync"
    for was, column in column_pairs(parsed, before, after):
        if was is None and column.auto_increment:
            return _NUMBERED
        constant = (column.default or "'").startswith(("'", "0x", "b'"))
        if was is None and statement.replaces and not constant:
            return "an online schema change filled a column row by row"
        zoned = was and was.type != column.type and "timestamp" in (was.type, column.type)
        if zoned and statement.named_zone:
            return "its values were converted by the rules of the source's time zone"
    return None
