"""Clauses aimed at another table, whose parents may have other names or be absent."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from dm_operator.mysql.ddl.clauses import Clause, ClauseKind
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import IndexKind, TableSchema
from dm_operator.mysql.schema.placement import without_placement
from dm_operator.mysql.tokens import Cursor, scan, text_of
from dm_operator.problem import Problem

Parent = Callable[[TableName], TableName | None]


def required(parent: Parent, table: TableName) -> TableName:
    if routed := parent(table):
        return routed
    raise Problem(
        "UnsupportedDDL",
        f"a statement depends on {table}, which this task does not replicate. "
        "Add that table to spec.tables, or skip the statement with a filters[].ignoreSQL rule.",
    )


def unplaced(options: str, sql_mode: int) -> str:
    return text_of(without_placement(scan(options, sql_mode=sql_mode)))


def names_encoding(options: str, sql_mode: int) -> bool:
    tokens = Cursor(scan(options, sql_mode=sql_mode)).until("PARTITION BY")
    return any(token.key in ("CHARSET", "CHARACTER", "CHAR", "COLLATE") for token in tokens)


def aimed(
    clauses: Sequence[Clause], parent: Parent, *, scratch: bool, before: TableSchema | None
) -> list[Clause]:
    """Route the tables that clauses name. A foreign key with no parent leaves only its index."""
    result = []
    for position, clause in enumerate(clauses):
        if not (link := clause.link):
            result.append(clause)
            continue
        if clause.foreign_key is None:
            table: TableName | None = required(parent, link.table)
        else:
            table = None if scratch else parent(link.table)
        if table:
            result.append(replace(clause, sql=f"{link.before} {table.sql} {link.after}".strip()))
        elif before and _brings_index(position, clauses, before):
            result.append(_implicit_index(clause))
    return result


def _key_columns(clause: Clause) -> tuple[str, ...]:
    return clause.foreign_key.columns if clause.foreign_key else ()


def _brings_index(position: int, clauses: Sequence[Clause], before: TableSchema) -> bool:
    """MySQL indexes a foreign key unless another index starts with its columns."""
    wanted = _key_columns(clauses[position])
    dropped = {(c.name or "").lower() for c in clauses if c.kind is ClauseKind.DROP_INDEX}
    dropped |= {"primary" for c in clauses if c.kind is ClauseKind.DROP_PRIMARY_KEY}
    renamed = {c.name.lower(): c.new_name for c in clauses if c.name and c.new_name}
    others = [clause.indexed for clause in clauses]
    for index in before.indexes:
        if index.name.lower() not in dropped and index.kind is not IndexKind.FULLTEXT:
            whole = takewhile(lambda part: not part.prefix, index.parts)
            names = [part.column or "" for part in whole]
            others.append(tuple(renamed.get(name.lower(), name) for name in names))
    # Of two foreign keys, the longer one brings the index, or else the later one.
    others += [
        columns
        for other, columns in enumerate(map(_key_columns, clauses))
        if (len(columns), other) > (len(wanted), position)
    ]
    lowered = [name.lower() for name in wanted]
    return all([name.lower() for name in other[: len(wanted)]] != lowered for other in others)


def _implicit_index(clause: Clause) -> Clause:
    name = clause.name or clause.new_name
    verb = "ADD INDEX" if clause.sql.startswith("ADD ") else "INDEX"
    columns = ", ".join(map(quote, _key_columns(clause)))
    sql = f"{verb} {quote(name)} ({columns})" if name else f"{verb} ({columns})"
    return Clause(kind=ClauseKind.ADD_INDEX, sql=sql, name=name)


def applicable(clause: Clause, *, scratch: bool, before: TableSchema | None) -> bool:
    """False for what an empty copy has no use for, and for dropping a key that was left out."""
    name = (clause.name or "").lower()
    keys = [] if scratch or not before else [key.name or "" for key in before.foreign_keys]
    if clause.kind is ClauseKind.DROP_FOREIGN_KEY and (scratch or before):
        return name in map(str.lower, keys)
    if clause.kind is ClauseKind.DROP_CONSTRAINT and before:
        keys += [check.name for check in before.checks]
        keys += [index.name for index in before.indexes if index.unique]
        return name in map(str.lower, keys)
    if clause.kind is ClauseKind.PARTITION_DATA:
        return not scratch or clause.sql.upper().startswith("DROP")
    return not scratch or clause.kind not in (ClauseKind.HINT, ClauseKind.MAINTENANCE)
