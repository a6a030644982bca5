"""The target's next definition: loosened for the first shard, and tightened after the last."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from dm_operator.mysql.compatibility import holds
from dm_operator.mysql.schema import Check, Column, IndexKind, TableSchema
from dm_operator.sharding.aspects import (
    ABSENT,
    COLUMN_KINDS,
    Aspects,
    constraints,
    index_aspect,
    relabelled,
    with_type,
)
from dm_operator.sharding.columns import (
    absorbs,
    covers,
    keeps_values,
    omittable,
    repeatable,
    while_partial,
)
from dm_operator.sharding.moves import Move
from dm_operator.sharding.record import Aspect


def misfit(target: TableSchema, shard: TableSchema) -> str | None:
    """The name of a column that keeps the target from taking the shard's rows."""
    for column in shard.writable:
        found = target.column(column.name)
        if not found or not holds(found, column):
            return column.name
    return next(
        (c.name for c in target.columns if not omittable(c) and not shard.column(c.name)), None
    )


def loosened(
    target: TableSchema, moves: Sequence[Move], shards: Collection[TableSchema]
) -> TableSchema:
    """As far as it can be, for the moves. `shards` are the members' schemas afterwards."""
    columns = {column.name.lower(): column for column in target.columns}
    partial, lost = set(), set()
    for move in moves:
        touched = {name for kind, name in move.delta if kind in COLUMN_KINDS}
        if move.start is None:
            touched = {column.name.lower() for shard in shards for column in shard.columns}
            lost |= set().union(*(constraints(s) ^ constraints(move.after) for s in shards))
        lost |= constraints(move.before) - constraints(move.after)
        partial |= {name for name in touched if not all(shard.column(name) for shard in shards)}
        columns = _with_columns(columns, move, touched, partial)
    return replace(
        target,
        columns=tuple(while_partial(c) if name in partial else c for name, c in columns.items()),
        indexes=tuple(
            index
            for index in target.indexes
            if index.kind is not IndexKind.UNIQUE or index.parts not in lost
        ),
        checks=tuple(check for check in target.checks if check.expression not in lost),
    )


def _with_columns(
    columns: dict[str, Column], move: Move, touched: set[str], partial: set[str]
) -> dict[str, Column]:
    columns, order = dict(columns), list(columns)
    converted = {new.name.lower(): old for old, new in move.converted}
    previous = None
    for new in move.after.columns:
        name = new.name.lower()
        if name not in columns:
            last = new is move.after.columns[-1]
            order.insert(len(order) if last else order.index(previous) + 1 if previous else 0, name)
            columns[name] = new
        elif name in touched:
            columns[name] = _widened(columns[name], new, converted.get(name), name in partial)
        previous = name
    return {name: columns[name] for name in order}


def _widened(current: Column, new: Column, converted_from: Column | None, partial: bool) -> Column:
    if old := converted_from:
        retype = not absorbs(current, old, new)
    else:
        retype = covers(new, current) and not covers(current, new)
    if retype:
        pinned = partial and repeatable(current)
        default = current.default if pinned else new.default
        current = replace(with_type(current, new), default=default, on_update=new.on_update)
    return replace(current, nullable=current.nullable or new.nullable)


def agreed(due: Iterable[Aspect], shards: Collection[Aspects]) -> dict[Aspect, Any]:
    """The value of each due aspect on which every shard agrees."""
    values = {aspect: {shard.get(aspect, ABSENT) for shard in shards} for aspect in due}
    return {aspect: found.pop() for aspect, found in sorted(values.items()) if len(found) == 1}


def tightened(target: TableSchema, values: Aspects, dropped: Collection[str]) -> TableSchema:
    """With the agreed `values`. A column goes only if a shard `dropped` it, not just left."""
    gone = {name for name in dropped if values.get(("name", name)) == ABSENT}
    target = relabelled(target, {}, gone)
    columns = {column.name.lower(): _exact(column, values) for column in target.columns}
    order = values.get(("order", ""), ())
    indexes = _updated({index_aspect(i)[1]: i for i in target.indexes}, values, "index")
    names = {check.expression: check.name for check in target.checks}
    checks = _updated({c.expression: c.enforced for c in target.checks}, values, "check")
    table = _updated({}, values, "table")
    if "collation" in table:
        table["charset"] = table["collation"].partition("_")[0]
    return replace(
        target,
        columns=tuple(columns[name] for name in (order if {*order} == {*columns} else columns)),
        indexes=tuple(indexes.values()),
        checks=tuple(
            Check(name=names.get(e, ""), expression=e, enforced=on) for e, on in checks.items()
        ),
        options=tuple(_updated(dict(target.options), values, "option").items()),
        **table,
    )


def _exact(column: Column, values: Aspects) -> Column:
    found = {kind: values.get((kind, column.name.lower()), ABSENT) for kind in COLUMN_KINDS}
    model = found.pop("type")
    if model != ABSENT and keeps_values(column, model):
        column = with_type(column, model)
    return replace(column, **{kind: value for kind, value in found.items() if value != ABSENT})


def _updated(current: dict[str, Any], values: Aspects, wanted: str) -> dict[str, Any]:
    merged = current | {name: value for (kind, name), value in values.items() if kind == wanted}
    return {name: value for name, value in merged.items() if value != ABSENT}
