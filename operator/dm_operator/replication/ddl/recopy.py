"""Why an ALTER on the target would not give its rows the values that the source's got."""

from dm_operator.ledger.records import TableRecord
from dm_operator.mysql.ddl.statements import AlterTable, ClauseKind
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import Column, TableSchema, parse_create_table
from dm_operator.replication.ddl.step import Step
from dm_operator.replication.tables import selection

_NUMBERED = "its rows were numbered in an order that only the source knows"


def filled_otherwise(
    step: Step, statement: AlterTable, record: TableRecord, before: TableSchema, after: TableSchema
) -> str | None:
    """The reasons that a merged table's record cannot see."""
    for was, column in _pairs(statement, before, after):
        if was is None and step.statement.misdates(column):
            return "a new column was filled by the rules of the source's time zone"
        if was and column.auto_increment > was.auto_increment and _unnumbered(step, record, was):
            return _NUMBERED
    return None


def needed(
    step: Step,
    statement: AlterTable,
    record: TableRecord,
    before: TableSchema,
    after: TableSchema,
    online: bool,
) -> str | None:
    key = record.copying.key if record.copying and record.copying.todo else ()
    touched = {name.lower() for name in (*statement.renamed_columns, *statement.dropped_columns)}
    if key and (before.key != after.key or touched & {name.lower() for name in key}):
        return "its key changed during its load"
    for parent_key in statement.foreign_keys:
        if parent_key.cascades and not step.scope.in_step(
            selection.parent_of(parent_key, statement.table)
        ):
            return "a foreign key now cascades to it from a table that is not in step"
    for was, column in _pairs(statement, before, after):
        if was is None and column.auto_increment:
            return _NUMBERED
        if was is None and online and not (column.default or "'").startswith(("'", "0x", "b'")):
            return "an online schema change filled a column row by row"
        zoned = was and was.type != column.type and "timestamp" in (was.type, column.type)
        if zoned and step.statement.named_zone:
            return "its values were converted by the rules of the source's time zone"
    return None


def _pairs(
    statement: AlterTable, before: TableSchema, after: TableSchema
) -> list[tuple[Column | None, Column]]:
    former = {new.lower(): old for old, new in statement.renamed_columns.items()}
    # A new column may take the name of one that goes.
    added = (c.name for c in statement.clauses if c.kind is ClauseKind.ADD_COLUMN and c.name)
    former |= dict.fromkeys(map(str.lower, added), "")
    return [(before.column(former.get(c.name.lower(), c.name)), c) for c in after.writable]


def _unnumbered(step: Step, record: TableRecord, column: Column) -> bool:
    """Whether a row may have had no number. Some dumps make every key AUTO_INCREMENT at the end."""
    if record.copying:
        return True
    target, name = step.session.target, quote(column.name)
    text = definition(target, record.target)
    found = parse_create_table(text).column(column.name) if text else None
    if step.steps.began(step.altering) and (not found or found.auto_increment):
        return True  # the target has numbered them already, which hides whether any needed it
    query = f"SELECT 1 FROM {record.target.sql} WHERE {name} IS NULL OR {name} = 0 LIMIT 1"
    return bool(found and target.rows(query))
