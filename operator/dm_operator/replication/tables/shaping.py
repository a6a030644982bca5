"""A source table's definition and foreign keys as its rule shapes them for the target. Pure."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from dm_operator.api.routing import Router
from dm_operator.api.rules import AddedColumn
from dm_operator.api.shape import Shape
from dm_operator.ledger.records import TableRecord, Tables
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import (
    INTEGER_BITS,
    Column,
    ForeignKey,
    Index,
    IndexKind,
    IndexPart,
    TableSchema,
    parse_create_table,
)
from dm_operator.mysql.tokens import Kind, located, scan
from dm_operator.mysql.values import literals
from dm_operator.problem import Problem
from dm_operator.replication.tables.foreign_keys import Keys

ShapeOf = Callable[[TableName], Shape | None]

_TYPE = re.compile(r"(\w+) ?(?:\((\d+)\))?( unsigned)?")
_COUNTER_INDEX = "dm_auto_increment"
_ORDERED = (IndexKind.PRIMARY, IndexKind.UNIQUE, IndexKind.PLAIN)


def wanted(name: TableName, record: TableRecord | None, router: Router) -> Shape | None:
    """By the rules, with the renames that the table's columns have been followed through."""
    shape = router.shape(name)
    if not (shape and record and record.followed):
        return shape
    names = dict(shape.rename)
    now = {new: names[old] for new, old in record.followed if old in names and new not in names}
    for _, old in record.followed:
        names.pop(old, None)
    return shape.model_copy(update={"rename": tuple(sorted((names | now).items()))})


def shapes_in(tables: Tables, router: Router) -> ShapeOf:
    return lambda name: wanted(name, tables.get(name), router)


def same_rows(first: Shape | None, second: Shape | None, definition: str) -> bool:
    """Whether the two make the same of this table. One may speak of a column that it lacks."""
    if first == second:
        return True
    columns = parse_create_table(definition).columns
    one, other = (
        (its.where, its.add, [its.name_of(column.name) for column in columns])
        for its in (first or Shape(), second or Shape())
    )
    return one == other


def constants(name: TableName, shape: Shape | None) -> dict[Column, bytes]:
    """The added columns, each with its value as a literal."""
    found = {}
    for its in shape.add if shape else ():
        column, text = _added(its), its.value.encode()
        if column.type in INTEGER_BITS:
            half = 1 << INTEGER_BITS[column.type] - 1
            low = 0 if column.unsigned else -half
            fits = bool(re.fullmatch(rb"-?\d{1,20}", text)) and low <= int(text) < low + 2 * half
            found[column] = b"%d" % int(text) if fits else b""
        else:
            fits = len(its.value if column.charset else text) <= column.args[0]
            padded = text.ljust(column.args[0] * (column.type == "binary"), b"\0")
            found[column] = literals.string(padded, literals.introducer(column))
        if not fits:
            raise _refused(name, f"{its.value!r} does not fit {its.type}, the type of {its.name}")
    return found


def shaped(name: TableName, schema: TableSchema, shape: Shape | None) -> TableSchema:
    """Less its foreign keys, if anything changes. Raises `Problem` if the rule does not fit."""
    if shape is None or not shape.changes_columns:
        return schema
    _check(name, schema, shape)
    added = tuple(constants(name, shape))
    lead = tuple(IndexPart(column=its.name) for its in shape.add if its.in_key)
    columns = [_column(c, new, shape) for c in schema.columns if (new := shape.name_of(c.name))]
    indexes = [
        replace(index, parts=lead * (index.kind in _ORDERED) + _parts(index, shape))
        for index in schema.indexes
        if not any(_needs(part.sql, shape) for part in index.parts)
    ]
    if lead and (counter := next((c for c in columns if c.auto_increment), None)):
        parts = (IndexPart(column=counter.name),)  # InnoDB wants it first in some index
        indexes.append(Index(name=_COUNTER_INDEX, kind=IndexKind.PLAIN, parts=parts))
    names = Counter(column.name.lower() for column in (*added, *columns))
    if twice := [column for column, count in names.items() if count > 1]:
        raise _refused(name, f"it would have two columns named {quote(twice[0])}")
    checks = (check for check in schema.checks if not _needs(check.expression, shape))
    return replace(
        schema,
        columns=(*columns, *added),
        indexes=tuple(indexes),
        foreign_keys=(),
        checks=tuple(replace(c, expression=renamed(c.expression, shape)) for c in checks),
        partitioning=renamed(_quoted(schema), shape),
    )


def shaped_schema(name: TableName, record: TableRecord) -> TableSchema:
    return shaped(name, parse_create_table(record.definition), record.shape)


def check_no_renamed_exclusion(name: TableName, record: TableRecord) -> None:
    """A copy may read a table before the binlog has shown how its columns were renamed."""
    schema, shape = parse_create_table(record.definition), record.shape or Shape()
    former = {column.lower() for column in record.former_columns}
    gone = [column for column in shape.exclude if column in former and not schema.column(column)]
    new = [c.name for c in schema.columns if c.name.lower() not in former and shape.name_of(c.name)]
    if gone and new:
        raise Problem(
            "ShapeRefused",
            f"{name} has lost the excluded column {quote(gone[0])} and gained {quote(new[0])}, "
            f"which may be the same one. Add {new[0]} beside it in the rule's columns.exclude. If "
            f"it is another column, stop excluding {gone[0]} for this table.",
        )


def shaped_keys(name: TableName, keys: Iterable[ForeignKey], shape_of: ShapeOf) -> Keys:
    """Those that the target can have. Raises `Problem` if it needs one that it cannot."""
    found = (
        _key(name, key, shape_of(name) or Shape(), shape_of(key.parent) or Shape()) for key in keys
    )
    return tuple(filter(None, found))


def renamed(sql: str, shape: Shape) -> str:
    """For SQL as a server prints it, with each column's name in backquotes."""
    names = {quote(old): quote(new) for old, new in shape.rename}
    found = [(at, t.text) for at, t in located(sql) if t.text.lower() in names] if names else []
    for at, text in reversed(found):
        sql = sql[:at] + names[text.lower()] + sql[at + len(text) :]
    return sql


def _key(name: TableName, key: ForeignKey, mine: Shape, its: Shape) -> ForeignKey | None:
    lead = {column.name: column for column in its.add if column.in_key}
    columns = [*map(mine.name_of, key.columns)]
    parents = [*map(its.name_of, key.parent_columns)]
    why = None
    if None in (*columns, *parents):
        why = "a column of it is excluded"
    elif any(column not in mine.add for column in lead.values()):
        why = f"only {key.parent} has {', '.join(lead)} in its key, or has another value there"
    elif lead and "SET NULL" in (key.on_delete, key.on_update):
        why = f"SET NULL would also clear {', '.join(lead)}"
    if why and key.cascades:
        raise _refused(name, f"the target has to repeat the cascades from {key.parent}, but {why}")
    if why:
        return None
    return replace(
        key,
        columns=(*lead, *filter(None, columns)),
        parent_columns=(*lead, *filter(None, parents)),
    )


def _check(name: TableName, schema: TableSchema, shape: Shape) -> None:
    needs = {"its key": " ".join(quote(column.name) for column in schema.key)}
    needs["its partitioning"] = _quoted(schema)
    for column in (column for column in schema.columns if shape.name_of(column.name)):
        computed = column.default if (column.default or "").startswith("(") else column.generated
        needs[f"the column {quote(column.name)}"] = computed or ""
    for what, sql in needs.items():
        if excluded := _needs(sql, shape):
            raise _refused(name, f"{what} needs the excluded column {quote(excluded)}")
    if not any(shape.name_of(column.name) for column in schema.writable):
        raise _refused(name, "all of its columns are excluded")


def _quoted(schema: TableSchema) -> str:
    """Its partitioning, in which the server prints the columns after KEY and COLUMNS bare."""

    def quoted(found: re.Match[str]) -> str:
        names = (n if n.startswith("`") else quote(n) for n in found[2].split(",") if n)
        return f"{found[1]}({','.join(names)})"

    return re.sub(r"((?:KEY|COLUMNS)[^(]*)\(([^()]*)\)", quoted, schema.partitioning)


def _needs(sql: str, shape: Shape) -> str | None:
    names = (token.name or "" for token in scan(sql) if token.kind is Kind.NAME)
    return next((name for name in names if name.lower() in shape.exclude), None)


def _column(column: Column, name: str, shape: Shape) -> Column:
    default = column.default
    return replace(
        column,
        name=name,
        generated=column.generated and renamed(column.generated, shape),
        default=renamed(default, shape) if default and default.startswith("(") else default,
    )


def _parts(index: Index, shape: Shape) -> tuple[IndexPart, ...]:
    return tuple(
        replace(
            part,
            column=part.column and shape.name_of(part.column),
            expression=part.expression and renamed(part.expression, shape),
        )
        for part in index.parts
    )


def _added(its: AddedColumn) -> Column:
    """Text compares by its bytes, since two schemas' names may differ only in case."""
    found = _TYPE.fullmatch(its.type.lower())
    assert found
    text = found[1].endswith("char")
    return Column(
        name=its.name,
        type=found[1],
        args=(int(found[2]),) if found[2] else (),
        unsigned=bool(found[3]),
        charset="utf8mb4" if text else None,
        collation="utf8mb4_bin" if text else None,
        nullable=False,
    )


def _refused(name: TableName, why: str) -> Problem:
    return Problem(
        "ShapeRefused",
        f"{name} cannot be shaped as its rule says, because {why}. Correct the rule's columns.",
    )
