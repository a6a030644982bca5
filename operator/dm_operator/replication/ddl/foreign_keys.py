"""Dropping a foreign key, which goes by name, where the target's keys may have other names.

The wrong drop would leave the target a cascade too many, or one too few. Tracked definitions do not
follow foreign keys, so the source's present one has to vouch for what remains.
"""

from collections.abc import Iterable

from dm_operator.mysql.ddl.statements import AlterTable
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import ForeignKey, TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.ddl.step import Step
from dm_operator.replication.tables import selection, targets

_GENERATED = "_ibfk_"
_BY_HAND = "apply the statement there yourself, and filter it with ignoreSQL"


def left_out(step: Step, name: TableName, keys: Iterable[ForeignKey]) -> frozenset[str]:
    route = step.attempt.router.route
    return frozenset(
        (k.name or "").lower() for k in keys if not route(selection.parent_of(k, name))
    )


def check_drops(
    step: Step,
    statement: AlterTable,
    table: targets.TargetTable,
    name: TableName,
    before: TableSchema,
    keys_left_out: frozenset[str],
) -> None:
    dropped = _dropped(statement, before)
    if not dropped or step.steps.began(step.altering):
        return
    if table.claim.merged:
        targets.check_no_other_cascades(table, name, ())
        return
    ours, theirs = _by_name(table.definition()), _by_name(definition(step.source, name))
    dropped -= keys_left_out - ours.keys()
    kept = {its: key for its, key in ours.items() if its not in dropped}
    if keys_left_out and any(_GENERATED in its for its in dropped):
        if _cascades([*kept.values(), *statement.foreign_keys]) != _cascades(theirs.values()):
            raise Problem(
                "TargetIncompatible",
                f"{step.statement.excerpt} may mean another key on {table.name}, which lacks "
                "those to unselected tables and so numbers its own otherwise. "
                f"To go on, {_BY_HAND}.",
            )
    elif dropped - ours.keys():
        for key in (key for its, key in kept.items() if key.cascades and its not in theirs):
            raise Problem(
                "TargetIncompatible",
                f"{step.statement.excerpt} drops a key that {table.name} does not have by that "
                f"name, and its {quote(key.name or '')} cascades. If they are one key, drop it on "
                f"the target. If not, {_BY_HAND}.",
            )


def _dropped(statement: AlterTable, before: TableSchema) -> set[str]:
    """The names, in lower case, that may be those of foreign keys."""
    others = {check.name for check in before.checks} | {i.name for i in before.indexes if i.unique}
    names = {*statement.dropped_foreign_keys, *set(statement.dropped_constraints) - others}
    return {name.lower() for name in names}


def _by_name(text: str | None) -> dict[str, ForeignKey]:
    keys = parse_create_table(text).foreign_keys if text else ()
    return {(key.name or "").lower(): key for key in keys}


def _cascades(keys: Iterable[ForeignKey]) -> set[tuple[str, ...]]:
    return {(*map(str.lower, k.columns), k.on_delete, k.on_update) for k in keys if k.cascades}
