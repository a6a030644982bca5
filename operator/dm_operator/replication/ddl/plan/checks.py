"""Changing a CHECK, which goes by name, where the target's checks may have other names."""

from dataclasses import replace

from dm_operator.mysql.ddl.statements import AlterTable, Clause, ClauseKind
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import TableSchema

_BY_NAME = (ClauseKind.DROP_CHECK, ClauseKind.DROP_CONSTRAINT, ClauseKind.ALTER_CHECK)


def with_target_checks(
    parsed: AlterTable, before: TableSchema, on_target: TableSchema | None
) -> AlterTable:
    """A route renames those that the server named, and a name may be taken on the target."""
    by_name = {check.name.lower(): check for check in before.checks}
    free, clauses = list(on_target.checks if on_target else ()), []
    for clause in parsed.clauses:
        mine = by_name.get((clause.name or "").lower()) if clause.kind in _BY_NAME else None
        alike = [its for its in free if mine and its.sql == mine.sql]
        if mine and alike:
            its = min(alike, key=lambda its: its.name != mine.name)
            free.remove(its)
            clause = _aimed_at(clause, its.name)
        clauses.append(clause)
    return replace(parsed, clauses=tuple(clauses))


def _aimed_at(clause: Clause, name: str) -> Clause:
    if clause.kind is not ClauseKind.ALTER_CHECK:
        return Clause(kind=ClauseKind.DROP_CHECK, sql=f"DROP CHECK {quote(name)}", name=name)
    enforced = "NOT ENFORCED" if clause.sql.upper().endswith(" NOT ENFORCED") else "ENFORCED"
    return replace(clause, sql=f"ALTER CHECK {quote(name)} {enforced}", name=name)
