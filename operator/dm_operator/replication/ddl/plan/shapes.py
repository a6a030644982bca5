"""What an ALTER comes to for a table whose rule has a where or changes its columns."""

import re
from dataclasses import replace

from dm_operator.api.shape import Shape
from dm_operator.ledger.records import TableRecord
from dm_operator.mysql.ddl.clauses import ClauseKind
from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.ddl.statements import AlterTable, Clause
from dm_operator.mysql.dialects import TargetDialect
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import Column, TableSchema, parse_create_table
from dm_operator.mysql.tokens import literal, requoted, scan, text_of
from dm_operator.problem import Problem
from dm_operator.replication.ddl.observed import column_pairs
from dm_operator.replication.tables.shaping import ShapeOf, shaped_keys, shaped_schema
from dm_operator.replication.tables.tracked import TrackedTables
from dm_operator.sharding import alter

_AS_GIVEN = (ClauseKind.DROP_FOREIGN_KEY, ClauseKind.PARTITION_DATA, ClauseKind.PARTITION_LAYOUT)


def check_still_excluded(name: TableName, shape: Shape | None, parsed: AlterTable) -> None:
    """For any table, since one that is about to be copied would bring the column too."""
    for old, new in parsed.renamed_columns.items():
        if shape and shape.name_of(new) and not shape.name_of(old):
            what = f"has renamed the excluded column {quote(old)}"
            raise _broken(name, f"{what}. Add {new} beside it in the rule's columns.exclude")


def check_excluded_there(old: TableName, new: TableName, tables: TrackedTables) -> None:
    """A renamed table may come under another rule."""
    router, record = tables.router, tables.records.get(old)
    if not (record and router.route(new) and (shape := router.shape(old))):
        return
    has = parse_create_table(record.definition).column if record.tracked else bool
    for column in filter(has, shape.exclude):
        if (router.shape(new) or Shape()).name_of(column):
            raise Problem(
                "ShapeRefused",
                f"the source has renamed {old} to {new}, whose rule would copy the excluded column "
                f"{quote(column)}. Give {new} a rule with that column in columns.exclude, or leave "
                "it out with spec.exclude, and the task goes on.",
            )


def followed(
    name: TableName, record: TableRecord, parsed: AlterTable, after: TableSchema
) -> TableRecord:
    """The record under the columns' new names. Raises `Problem` if the ALTER breaks the rule."""
    if (shape := record.shape) is None:
        return record
    before = parse_create_table(record.definition)
    renames = {old.lower(): new.lower() for old, new in parsed.renamed_columns.items()}
    for column in (column.name for column in before.columns if shape.uses(column.name)):
        if column.lower() in renames or not after.column(column):
            what = f"has dropped or renamed {quote(column)}, which the rule's where uses"
            raise _broken(name, f"{what}. Edit that condition")
    known = dict(record.followed)
    names = {renames.get(old, old): new for old, new in shape.rename}
    trail = {renames.get(old, old): known.get(old, old) for old, _ in shape.rename}
    return record.but(
        shape=shape.model_copy(update={"rename": tuple(sorted(names.items()))}),
        followed=tuple(sorted((new, old) for new, old in trail.items() if new != old)),
    )


def moves_rows(
    shape: Shape | None, parsed: AlterTable, before: TableSchema, after: TableSchema
) -> bool:
    """Whether other rows may meet the condition afterwards."""
    pairs = column_pairs(parsed, before, after)
    return shape is not None and any(
        old is None or old != replace(new, comment=old.comment, default=old.default)
        for old, new in pairs
        if shape.uses(new.name)
    )


def partitioned_otherwise(shape: Shape | None, schema: TableSchema) -> bool:
    """KEY () goes by the primary key, which has more columns on the target."""
    keyed = shape is not None and any(column.in_key for column in shape.add)
    return keyed and bool(re.search(r"KEY[^(]*\(\)", schema.partitioning))


def shaped_alter(
    name: TableName,
    parsed: AlterTable,
    old: TableRecord,
    new: TableRecord,
    shape_of: ShapeOf,
    dialect: TargetDialect,
) -> AlterTable:
    """The statement that makes the one shaped definition into the other."""
    before, after = shaped_schema(name, old), shaped_schema(name, new)
    was, now = old.shape or Shape(), new.shape or Shape()
    pairs = column_pairs(parsed, *(parse_create_table(r.definition) for r in (old, new)))
    both = [(a and was.name_of(a.name), now.name_of(b.name)) for a, b in pairs]
    names = {a.lower(): b for a, b in both if a and b and a != b}
    # A new or a renamed column may take the name of one that goes.
    replaced = {b.lower() for _, b in both if b} - {a.lower() for a, b in both if a and b}
    zoned = (_in_utc(each) if dialect.zone_offsets else each for each in (before, after))
    sql, _ = alter.clauses(next(zoned), next(zoned), names, replaced, dialect.renames_columns)
    sql += [f"COMMENT={literal(after.comment)}"] * (after.comment != before.comment)
    for key in shaped_keys(name, parsed.foreign_keys, shape_of):
        sql.append(
            f"ADD {f'CONSTRAINT {quote(key.name)} ' if key.name else ''}{key.sql_to(key.parent)}"
        )
    made = parse(f"ALTER TABLE {parsed.table.sql} {', '.join(sql)}", schema=parsed.table.schema)
    assert isinstance(made, AlterTable)
    keys = {(key.name or "").lower() for key in old.foreign_keys}
    given = [
        replace(clause, sql=after.partitioning)
        if clause.sql.upper().startswith("PARTITION BY")
        else _requoted(clause, parsed.sql_mode)
        for clause in parsed.clauses
        if clause.kind in _AS_GIVEN
        or (clause.kind is ClauseKind.DROP_CONSTRAINT and (clause.name or "").lower() in keys)
        or clause.sql.upper().startswith("AUTO_INCREMENT")
    ]
    return replace(parsed, clauses=(*made.clauses, *given), sql_mode=0)


def _in_utc(schema: TableSchema) -> TableSchema:
    return replace(schema, columns=tuple(map(_with_offset, schema.columns)))


def _with_offset(column: Column) -> Column:
    """The statement runs in the source's time zone, and a definition shows a default in UTC."""
    default = column.default or ""
    if column.type == "timestamp" and default.startswith("'") and not default.startswith("'0000"):
        return replace(column, default=f"{default[:-1]}+00:00'")
    return column


def _requoted(clause: Clause, sql_mode: int) -> Clause:
    """For the default sql_mode."""
    return replace(
        clause, sql=text_of(requoted(t, sql_mode) for t in scan(clause.sql, sql_mode=sql_mode))
    )


def _broken(name: TableName, what: str) -> Problem:
    return Problem("ShapeRefused", f"an ALTER of {name} {what}, and the task goes on.")
