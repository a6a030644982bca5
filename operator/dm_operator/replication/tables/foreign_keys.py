"""A source table's foreign keys: what DDL makes of them, and which of the target's match them."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from dm_operator.mysql.ddl.statements import AlterTable
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import ForeignKey, generated_names
from dm_operator.problem import Problem

Keys = tuple[ForeignKey, ...]
Route = Callable[[TableName], TableName | None]


def added(table: TableName, new: Keys, beside: Keys = ()) -> Keys:
    """The new keys with the names that MySQL gives them, which depend on those it had."""
    if any(key.name is None for key in beside):
        return new
    last = generated_names.last_foreign_key_number(table, (key.name or "" for key in beside))
    prefix, numbers = generated_names.FOREIGN_KEY.format(table.table), itertools.count(last + 1)
    return tuple(key if key.name else replace(key, name=f"{prefix}{next(numbers)}") for key in new)


def remaining(keys: Keys, statement: AlterTable) -> Keys:
    names = (*statement.dropped_foreign_keys, *statement.dropped_constraints)
    return tuple(key for key in keys if (key.name or "").lower() not in map(str.lower, names))


def altered(keys: Keys, statement: AlterTable) -> Keys:
    kept = tuple(
        replace(key, columns=_renamed(key.columns, statement)) for key in remaining(keys, statement)
    )
    return kept + added(statement.table, statement.foreign_keys, keys)


def parent_altered(keys: Keys, statement: AlterTable) -> Keys:
    return tuple(
        replace(key, parent_columns=_renamed(key.parent_columns, statement))
        if key.parent == statement.table
        else key
        for key in keys
    )


def child_renamed(keys: Keys, old: TableName, new: TableName) -> Keys:
    rename = generated_names.foreign_key_renamed
    return tuple(replace(key, name=key.name and rename(key.name, old, new)) for key in keys)


def parents_renamed(keys: Keys, moves: Mapping[TableName, TableName]) -> Keys:
    return tuple(_pointed_at(key, moves.get(key.parent, key.parent)) for key in keys)


def as_on_source(name: TableName, on_target: Keys, routes: Mapping[TableName, TableName]) -> Keys:
    """A table's keys, where only its target table still shows them."""
    found = []
    for key in on_target:
        parents = [parent for parent, target in routes.items() if target == key.parent]
        nearby = [parent for parent in parents if parent.schema == name.schema]
        found += [_pointed_at(key, parent) for parent in nearby or parents or [key.parent]]
    return tuple(found)


def counterpart(key: ForeignKey, keys: Keys, on_target: Keys, route: Route) -> ForeignKey | None:
    """The target's key that stands for one of the source's `keys`. Their names may differ."""

    def exact(mine: ForeignKey) -> list[ForeignKey]:
        return [its for its in on_target if _alike(mine, its) and its.parent == route(mine.parent)]

    # After an online schema change of the parent, the source's key points at the old copy.
    taken = {its for other in keys for its in exact(other)}
    found = exact(key) or [its for its in on_target if _alike(key, its) and its not in taken]
    return min(found, key=lambda its: its.name != key.name, default=None)


def check_cascades_kept(
    name: TableName, keys: Iterable[ForeignKey], target: TableName, on_target: Keys, route: Route
) -> None:
    for key in keys:
        parent = route(key.parent) if key.cascades else None
        if parent and not any(_alike(key, its) and its.parent == parent for its in on_target):
            raise Problem(
                "TargetIncompatible",
                f"{name} has a cascading foreign key that {target} lacks on the target. The binlog "
                "does not hold the rows that a cascade changes, so the target has to repeat the "
                f"cascade. Run there: ALTER TABLE {target} ADD {key.sql_to(parent)}.",
            )


def check_no_other_cascades(
    name: TableName, keys: Keys, target: TableName, on_target: Keys
) -> None:
    for its in on_target:
        if its.cascades and not any(_alike(key, its) for key in keys):
            raise Problem(
                "TargetIncompatible",
                f"{target} has the cascading foreign key {quote(its.name or '')} on the target, "
                f"and {name} has none like it on the source. The target would change rows that "
                "the source keeps. Drop it on the target, once no source table has it.",
            )


def all_alike(first: Keys, second: Keys) -> bool:
    """Whether they pair off, whatever their names and parents."""
    return len(first) == len(second) and all(any(_alike(a, b) for b in second) for a in first)


def _alike(first: ForeignKey, second: ForeignKey) -> bool:
    mine, its = (
        ([*map(str.lower, key.columns)], key.cascades and (key.on_delete, key.on_update))
        for key in (first, second)
    )
    return mine == its


def _pointed_at(key: ForeignKey, parent: TableName) -> ForeignKey:
    return replace(key, parent_schema=parent.schema, parent_table=parent.table)


def _renamed(columns: tuple[str, ...], statement: AlterTable) -> tuple[str, ...]:
    names = {old.lower(): new for old, new in statement.renamed_columns.items()}
    return tuple(names.get(column.lower(), column) for column in columns)
