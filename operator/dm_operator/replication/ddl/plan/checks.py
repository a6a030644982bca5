"""Changing a CHECK, which goes by name, where the target's checks may have other names."""

from dataclasses import replace

from dm_operator.mysql.ddl.statements import AlterTable, Clause, ClauseKind
from dm_operator.mysql.dialects import TargetDialect
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import Check, TableSchema
from dm_operator.mysql.tokens import scan

_BY_NAME = (ClauseKind.DROP_CHECK, ClauseKind.DROP_CONSTRAINT, ClauseKind.ALTER_CHECK)


def with_target_checks(
    parsed: AlterTable,
    before: TableSchema,
    on_target: TableSchema | None,
    dialect: TargetDialect | None,
) -> AlterTable:
    """A route renames those that the server named, and a name may be taken on the target."""
    by_name = {check.name.lower(): check for check in before.checks}
    free, clauses = list(on_target.checks if on_target else ()), []
    for clause in parsed.clauses:
        mine = by_name.get((clause.name or "").lower()) if clause.kind in _BY_NAME else None
        alike = [its for its in free if mine and its.sql == mine.sql]
        if mine and dialect:
            if not free:  # it may well have ignored them all
                continue
            alike = alike or [its for its in free if _gist(its) == _gist(mine)]
        if mine and alike:
            its = min(alike, key=lambda its: its.name != mine.name)
            free.remove(its)
            clause = _aimed_at(clause, its.name, (dialect or TargetDialect()).drop_check)
        clauses.append(clause)
    return replace(parsed, clauses=tuple(clauses))


def _gist(check: Check) -> list[str]:
    """Each server adds parentheses and introducers of its own."""
    texts = (token.text.lower() for token in scan(check.expression.replace("!=", "<>")))
    return [text for text in texts if text not in "()" and not text.startswith("_")]


def _aimed_at(clause: Clause, name: str, verb: str) -> Clause:
    if clause.kind is not ClauseKind.ALTER_CHECK:
        return Clause(kind=ClauseKind.DROP_CHECK, sql=f"{verb} {quote(name)}", name=name)
    enforced = "NOT ENFORCED" if clause.sql.upper().endswith(" NOT ENFORCED") else "ENFORCED"
    return replace(clause, sql=f"ALTER CHECK {quote(name)} {enforced}", name=name)
