"""Dropping a foreign key, which goes by name, where the target's keys may have other names."""

from dataclasses import replace

from dm_operator.mysql.ddl.statements import AlterTable, Clause, ClauseKind
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import TableSchema
from dm_operator.problem import Problem
from dm_operator.replication.tables.foreign_keys import Keys, Route, counterpart

_DROPS = (ClauseKind.DROP_FOREIGN_KEY, ClauseKind.DROP_CONSTRAINT)


def with_target_names(parsed: AlterTable, keys: Keys, on_target: Keys, route: Route) -> AlterTable:
    """A key that the target never had is not dropped there."""
    by_name = {key.name.lower(): key for key in keys if key.name}
    clauses = []
    for clause in parsed.clauses:
        key = by_name.get((clause.name or "").lower()) if clause.kind in _DROPS else None
        if key is None:
            clauses.append(clause)
        elif its := counterpart(key, keys, on_target, route):
            on_target = tuple(other for other in on_target if other != its)
            sql = f"DROP FOREIGN KEY {quote(its.name or '')}"
            clauses.append(Clause(kind=ClauseKind.DROP_FOREIGN_KEY, sql=sql, name=its.name))
    return replace(parsed, clauses=tuple(clauses))


def check_known(
    parsed: AlterTable, before: TableSchema, keys: Keys, target: TableName, on_target: Keys
) -> None:
    """A table's keys may have been read from the target, under other names than the source's."""
    known = [
        *(key.name or "" for key in keys),
        *(check.name for check in before.checks),
        *(index.name for index in before.indexes if index.unique),
    ]
    dropped = (*parsed.dropped_foreign_keys, *parsed.dropped_constraints)
    unknown = [name for name in dropped if name.lower() not in map(str.lower, known)]
    if unknown and (cascading := [quote(key.name or "") for key in on_target if key.cascades]):
        raise Problem(
            "TargetIncompatible",
            f"the source dropped the foreign key {quote(unknown[0])} of {parsed.table}, and it is "
            f"not known which key of {target} that is on the target. A wrong guess would keep or "
            f"lose a cascade ({', '.join(cascading)}). Make the same change on the target "
            "yourself, then leave the statement out with spec.filters[].ignoreSQL.",
        )
