"""Why an ALTER on the target would not, or might not, give its rows the source's values."""

from dm_operator.ledger.records import TableRecord
from dm_operator.mysql.compatibility import holds
from dm_operator.mysql.ddl.statements import AlterTable
from dm_operator.mysql.schema import INTEGER_BITS, TEXT_TYPES, Column, TableSchema
from dm_operator.mysql.schema.generated_columns import session_dependent
from dm_operator.replication.ddl.observed import Observed, column_pairs
from dm_operator.replication.tables.tracked import TrackedTables

NUMBERED = "its rows were numbered in an order that only the source knows"


def needed(
    parsed: AlterTable,
    tables: TrackedTables,
    record: TableRecord,
    before: TableSchema,
    after: TableSchema,
) -> str | None:
    """Why the table must be copied again."""
    key = record.copying.key if record.copying and record.copying.todo else ()
    touched = {name.lower() for name in (*parsed.renamed_columns, *parsed.dropped_columns)}
    if key and (before.key != after.key or touched & {name.lower() for name in key}):
        return "its key changed during its load"
    if any(new.cascades and not tables.in_step(new.parent) for new in parsed.foreign_keys):
        return "a foreign key now cascades to it from a table that is not in sync"
    pairs = column_pairs(parsed, before, after)
    return NUMBERED if any(was is None and new.auto_increment for was, new in pairs) else None


def doubtful(
    statement: Observed, parsed: AlterTable, before: TableSchema, after: TableSchema
) -> str | None:
    """Why the table must be compared."""
    if statement.misdated:
        return "a new column was filled by the rules of the source's time zone"
    for was, column in column_pairs(parsed, before, after):
        if was is None and (column.default or "").startswith("("):
            return "a new column was filled by an expression"
        if statement.dialect and not _same_anywhere(was, column):
            return "two kinds of server each converted or filled a column in their own way"
        if was and statement.named_zone and _is_zoned(was) != _is_zoned(column):
            return "its values were converted by the rules of the source's time zone"
    # A rebuild computes them again, in this session's zone, on one side and perhaps not the other.
    translated = statement.dialect and any(column.generated for column in after.columns)
    if (translated or session_dependent(after)) and parsed.touches_columns:
        return "its generated columns were computed again"
    return None


def _same_anywhere(was: Column | None, column: Column) -> bool:
    """Whether every server gives the rows the same values."""
    if was is None:
        plain = column.type in (*INTEGER_BITS, "decimal", *TEXT_TYPES)
        return (column.default or "").isascii() if plain else column.nullable and not column.default
    kinds = {was.type, column.type}
    alike = len(kinds) == 1 or kinds <= INTEGER_BITS.keys()
    return alike and was.charset == column.charset and holds(column, was)


def _is_zoned(column: Column) -> bool:
    return column.type == "timestamp"
