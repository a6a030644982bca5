"""A whole statement. CREATE TABLE is read as an ALTER of a table that has nothing yet."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from dm_operator.mysql.ddl.clauses import Clause, ClauseKind
from dm_operator.mysql.ddl.interpret import indexes, options, types
from dm_operator.mysql.ddl.interpret.columns import (
    Defined,
    read_check,
    read_column,
    with_implicit_defaults,
)
from dm_operator.mysql.ddl.interpret.defaults import default_of, take_default
from dm_operator.mysql.ddl.interpret.reading import Reading, unportable, with_names
from dm_operator.mysql.ddl.render import aimed
from dm_operator.mysql.ddl.statements import AlterTable, CreateTable
from dm_operator.mysql.schema import Check, Column, Index, IndexKind, IndexPart, TableSchema
from dm_operator.mysql.schema.generated_names import CHECK
from dm_operator.mysql.tokens import ORACLE, scan

_Kind = ClauseKind
_DEFINING = (_Kind.ADD_COLUMN, _Kind.MODIFY_COLUMN, _Kind.RENAME_COLUMN)
_ADDING = (_Kind.ADD_COLUMN, _Kind.ADD_INDEX, _Kind.ADD_PRIMARY_KEY, _Kind.ADD_CHECK)
_VERBS = ("ADD COLUMN", "MODIFY COLUMN", "MODIFY", "CHANGE COLUMN", "CHANGE", "RENAME COLUMN")
_FOREIGN = {"period": "an application-time period", "system": "system versioning"}


def created(statement: CreateTable, reading: Reading) -> TableSchema:
    """Without its foreign keys, but with the indexes that they bring."""
    collation = reading.database_collation or reading.dialect.utf8mb4_collation
    empty = TableSchema(columns=(), collation=collation)
    rest = Clause(kind=_Kind.OPTION, sql=statement.options)
    return _changed(empty, statement.table.table, (*statement.clauses, rest), reading)


def altered(
    before: TableSchema, table: str, statement: AlterTable, reading: Reading
) -> TableSchema:
    return _changed(replace(before, foreign_keys=()), table, statement.clauses, reading)


def unconditional(statement: AlterTable, before: TableSchema, keys: Iterable[str]) -> AlterTable:
    """Without the clauses whose IF EXISTS or IF NOT EXISTS made them do nothing."""
    columns, names = _lower(c.name for c in before.columns), _lower(i.name for i in before.indexes)
    checks, foreign = _lower(check.name for check in before.checks), _lower(keys)

    def applies(clause: Clause) -> bool:
        kind, name = clause.kind.value, (clause.name or clause.new_name or "").lower()
        if "partition" in kind:
            return True
        if clause.kind is _Kind.ADD_INDEX:
            return (name or "".join(clause.indexed[:1]).lower()) not in names
        if clause.foreign_key:  # known by its index's name, if it gives one
            return (clause.new_name or name or clause.foreign_key.columns[0]).lower() not in foreign
        if "column" in kind:
            known = columns
        elif "index" in kind or "primary" in kind:
            known, name = names, name or "primary"
        else:
            known = foreign if "foreign" in kind else checks | foreign | names
        return (name in known) != kind.startswith("add")

    kept = (c for c in statement.clauses if not c.conditional or applies(c))
    return replace(statement, clauses=tuple(kept))


def _lower(names: Iterable[str]) -> set[str]:
    return {name.lower() for name in names}


def _changed(
    before: TableSchema, table: str, clauses: Sequence[Clause], reading: Reading
) -> TableSchema:
    if reading.sql_mode & ORACLE:
        raise unportable("been changed under a sql_mode that gives types another meaning")
    clauses = aimed(clauses, lambda _: None, scratch=True, before=before)
    schema = before
    for clause in clauses:
        if clause.kind in (_Kind.OPTION, _Kind.CONVERT_CHARSET):
            schema = options.with_options(schema, clause.sql, reading)
        elif clause.kind in (_Kind.PARTITION_LAYOUT, _Kind.PARTITION_DATA):
            layout = options.repartitioned(schema.partitioning, clause.sql, reading)
            schema = replace(schema, partitioning=layout)
    try:
        defined = {c: _define(c, schema, reading) for c in clauses if c.kind in _DEFINING}
        columns, names = _columns(schema, clauses, defined, reading)
        keys = _indexes(before, clauses, defined, names, reading)
        primary = {n for key in keys if key.kind is IndexKind.PRIMARY for n in key.names}
        columns = [replace(c, nullable=False) if c.name.lower() in primary else c for c in columns]
        columns = with_implicit_defaults(
            columns, {d.column.name for d in defined.values()}, reading
        )
        own = {column.name.lower(): column.name for column in columns}
        return replace(
            schema,
            columns=tuple(columns),
            indexes=indexes.settled(keys, columns),
            checks=_checks(before, table, clauses, defined, names, own, reading),
            partitioning=with_names(schema.partitioning, names | own),
        )
    except (LookupError, ValueError):
        raise unportable(
            "been changed by a statement that names what it is not known to have"
        ) from None


def _define(clause: Clause, schema: TableSchema, reading: Reading) -> Defined:
    cursor = reading.cursor(clause.sql)
    verb = cursor.take(*_VERBS)
    if cursor.at("PERIOD FOR", "SYSTEM VERSIONING"):
        raise unportable(f"{_FOREIGN[cursor.name().lower()]}, which MySQL lacks")
    if verb == "RENAME COLUMN":
        return Defined(replace(_column(schema.columns, clause.name), name=clause.new_name or ""))
    if verb.startswith("CHANGE"):
        cursor.name()
    return read_column(cursor, schema.collation, reading)


def _column(columns: Iterable[Column], name: str | None) -> Column:
    return {column.name.lower(): column for column in columns}[(name or "").lower()]


def _columns(
    schema: TableSchema, clauses: Sequence[Clause], defined: dict[Clause, Defined], reading: Reading
) -> tuple[list[Column], dict[str, str]]:
    """Also the new name of each old column that stays, from lower case."""
    now = {column.name.lower(): column for column in schema.columns}
    for clause in clauses:
        name = (clause.name or "").lower()
        if clause.kind is _Kind.DROP_COLUMN:
            del now[name]
        elif clause in defined and clause.kind is not _Kind.ADD_COLUMN:
            now[_column(schema.columns, name).name.lower()] = defined[clause].column
    names, columns = {old: column.name for old, column in now.items()}, [*now.values()]
    fresh = {
        its.column.name for c, its in defined.items() if not c.sql.upper().startswith("RENAME")
    }
    for clause, its in defined.items():
        if clause.kind is _Kind.ADD_COLUMN:
            columns.append(its.column)
        if its.place is not None:
            columns.remove(its.column)
            at = columns.index(_column(columns, its.place)) + 1 if its.place else 0
            columns.insert(at, its.column)
    for clause in clauses:
        if clause.kind in (_Kind.COLUMN_DEFAULT, _Kind.COLUMN_VISIBILITY):
            column = _column(columns, clause.name)
            columns[columns.index(column)] = _adjusted(column, clause, reading)
        elif clause.kind is _Kind.CONVERT_CHARSET:
            columns = [types.converted(column, schema.collation) for column in columns]
    own = {column.name.lower(): column.name for column in columns}
    return [_with_names(c, own if c.name in fresh else names) for c in columns], names


def _adjusted(column: Column, clause: Clause, reading: Reading) -> Column:
    cursor = reading.cursor(clause.sql)
    actions = ("SET DEFAULT", "DROP DEFAULT", "SET VISIBLE", "SET INVISIBLE")
    cursor.until(*actions)
    if (action := cursor.expect(*actions)).endswith("VISIBLE"):
        return replace(column, invisible=action == "SET INVISIBLE")
    value = default_of(column, take_default(cursor), reading) if action == actions[0] else None
    if reading.dialect.default_ends_updates and column.default == column.on_update:
        column = replace(column, on_update=None)
    return replace(column, default=None if column.auto_increment else value)


def _with_names(column: Column, names: dict[str, str]) -> Column:
    computed = (column.default or "").startswith("(")
    return replace(
        column,
        generated=column.generated and with_names(column.generated, names),
        default=with_names(column.default or "", names) if computed else column.default,
    )


def _indexes(
    before: TableSchema,
    clauses: Sequence[Clause],
    defined: dict[Clause, Defined],
    names: dict[str, str],
    reading: Reading,
) -> list[Index]:
    kept, added = {index.name.lower(): index for index in before.indexes}, []
    for clause in clauses:
        name = (clause.name or "primary").lower()
        if clause.kind in (_Kind.DROP_INDEX, _Kind.DROP_PRIMARY_KEY):
            del kept[name]
        elif clause.kind is _Kind.DROP_CONSTRAINT and name in kept and kept[name].unique:
            if name not in _lower(check.name for check in before.checks):
                del kept[name]
        elif clause.kind is _Kind.RENAME_INDEX:
            kept[name] = replace(kept[name], name=clause.new_name or "")
        elif clause.kind is _Kind.INDEX_VISIBILITY:
            words = [token.key for token in scan(clause.sql)][-2:]
            hidden = words[-1] != "VISIBLE" and words[0] != "NOT"
            rest = kept[name].options.removesuffix("INVISIBLE") + " INVISIBLE" * hidden
            kept[name] = replace(kept[name], options=rest.strip())
        elif clause.kind in (_Kind.ADD_INDEX, _Kind.ADD_PRIMARY_KEY):
            added.append(indexes.read_index(reading.cursor(clause.sql), clause.name, reading))
        elif clause in defined:
            parts = (IndexPart(column=defined[clause].column.name),)
            for kind in sorted({*defined[clause].keys})[:1]:  # PRIMARY makes UNIQUE needless
                name = "PRIMARY" * (kind is IndexKind.PRIMARY)
                added.append(Index(name=name, kind=kind, parts=parts))
    carried = []
    for index in kept.values():
        left = (p for p in index.parts if p.column is None or p.column.lower() in names)
        if parts_left := tuple(
            replace(p, column=p.column and names[p.column.lower()]) for p in left
        ):
            carried.append(replace(index, parts=parts_left))
    return carried + added


def _checks(
    before: TableSchema,
    table: str,
    clauses: Sequence[Clause],
    defined: dict[Clause, Defined],
    names: dict[str, str],
    own: dict[str, str],
    reading: Reading,
) -> tuple[Check, ...]:
    by_column = reading.dialect.column_checks
    gone = _lower(column.name for column in before.columns) - names.keys()
    kept = {c.name.lower(): c for c in before.checks if not _uses(c, gone)}
    added: list[Check] = []
    for clause in clauses:
        name, renames = (clause.name or "").lower(), clause.sql.upper().startswith("RENAME")
        if clause.kind in (_Kind.DROP_CHECK, _Kind.DROP_CONSTRAINT):
            kept.pop(name, None)
        elif clause.kind is _Kind.ALTER_CHECK:
            enforced = not clause.sql.upper().endswith("NOT ENFORCED")
            kept[name] = replace(kept[name], enforced=enforced)
        elif clause.kind is _Kind.ADD_CHECK:
            cursor = reading.cursor(clause.sql)
            cursor.take("ADD")
            added += read_check(cursor, "", reading)
        elif clause in defined:
            added += defined[clause].checks
            if by_column and name in kept and renames:
                kept[name] = replace(kept[name], name=defined[clause].column.name)
            elif by_column and clause.kind not in _ADDING:
                kept.pop(name, None)
    checks = [replace(c, expression=with_names(c.expression, names)) for c in kept.values()]
    prefix = "CONSTRAINT_" if by_column else CHECK.format(table)
    taken = [check.name.removeprefix(prefix) for check in (*checks, *added)]
    first = 1 if by_column else max((int(n) for n in taken if n.isdecimal()), default=0) + 1
    free = (f"{prefix}{n}" for n in itertools.count(first) if str(n) not in taken)
    checks += [
        replace(c, name=c.name or next(free), expression=with_names(c.expression, own))
        for c in added
    ]
    return tuple(checks)


def _uses(check: Check, columns: Collection[str]) -> bool:
    return any(
        t.text[0] == "`" and (t.name or "").lower() in columns for t in scan(check.expression)
    )
