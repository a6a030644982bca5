"""What a pending change does to its shard, and which other shards must make it at the same time."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from dm_operator.mysql.schema import Column, TableSchema, parse_create_table
from dm_operator.sharding.aspects import (
    ABSENT,
    COLUMN_KINDS,
    KEY,
    PARTITIONING,
    Aspects,
    aspects,
    aspects_of,
    delta,
    relabelled,
)
from dm_operator.sharding.columns import absorbs, covers, keeps_values, omittable
from dm_operator.sharding.record import Aspect, Change, halves


class Barrier(NamedTuple):
    """The part of a change that the target cannot make for one shard without harming another.

    `replaced` columns are dropped while their names go on, for a new or a renamed column.
    """

    renamed: tuple[tuple[str, str], ...]
    replaced: frozenset[str]
    values: frozenset[tuple[Aspect, Any]]

    def involves(self, schema: Aspects) -> bool:
        """Whether a shard with this schema has yet to make the change."""
        if any(("name", name) in schema for name in (*dict(self.renamed), *self.replaced)):
            return True
        return any(
            schema.get((kind, name), ABSENT) != value
            for (kind, name), value in self.values
            if kind == "name" or kind not in COLUMN_KINDS or (kind, name) in schema
        )

    @property
    def columns(self) -> tuple[str, ...]:
        changed = {name for (kind, name), _ in self.values if kind in COLUMN_KINDS}
        return tuple(sorted(changed.union(self.replaced, *self.renamed)))


@dataclass(frozen=True, eq=False)
class Move:
    """A change from the schema `start`, which is None for a shard that arrives."""

    start: str | None
    change: Change

    @cached_property
    def essence(self) -> tuple[str | None, Change]:
        """Equal for moves that differ only in table options which they leave alone."""
        body, options = halves(self.change.after)
        if self.start and halves(self.start)[1] != options:
            return self.start, self.change
        return self.start and halves(self.start)[0], self.change._replace(after=body)

    @cached_property
    def after(self) -> TableSchema:
        return parse_create_table(self.change.after)

    @cached_property
    def names(self) -> dict[str, str]:
        """From each renamed column, in lower case, to its new name."""
        spelled = aspects_of(self.change.after)
        return {old: spelled.get(("name", new), new) for old, new in self.change.renamed}

    @cached_property
    def replaced(self) -> frozenset[str]:
        return frozenset(name for name in self.change.dropped if self.after.column(name))

    def relabel(self, schema: TableSchema) -> TableSchema:
        return relabelled(schema, self.names, self.replaced)

    @cached_property
    def before(self) -> TableSchema:
        """With the new names, so that a name means the same column here and in `after`."""
        return self.relabel(parse_create_table(self.start)) if self.start else self.after

    @cached_property
    def delta(self) -> dict[Aspect, Any]:
        return delta(aspects(self.before), aspects_of(self.change.after))

    @cached_property
    def added(self) -> list[Column]:
        return [column for column in self.after.columns if not self.before.column(column.name)]

    @cached_property
    def converted(self) -> list[tuple[Column, Column]]:
        """(old, new) for each column whose values may have changed, with no row events."""
        pairs = [(old, new) for new in self.after.columns if (old := self.before.column(new.name))]
        return [
            (old, new)
            for old, new in pairs
            if ("type", new.name.lower()) in self.delta
            and not (keeps_values(old, new) and (self.change.strict or covers(new, old)))
        ]

    @cached_property
    def zeroed(self) -> list[str]:
        """The columns, in lower case, where a lenient NOT NULL may have turned NULL into zero."""
        loose = () if self.change.strict else (c.name for c in self.before.columns if c.nullable)
        return [n.lower() for n in loose if (new := self.after.column(n)) and not new.nullable]

    def repartitions(self, target: TableSchema) -> bool:
        """A target that was left unpartitioned, unlike its shards, stays so."""
        follows = target.partitioning or not self.before.partitioning
        return bool(self.change.partitioning and PARTITIONING in self.delta and follows)

    def barrier(self, target: TableSchema, *, everything: bool) -> Barrier | None:
        if self.start is None or self.change.skipped:
            return None
        held = set(self.delta) if everything else self._incomparable(target)
        values = frozenset((aspect, self.delta[aspect]) for aspect in held if aspect in self.delta)
        barrier = Barrier(self.change.renamed, self.replaced, values)
        return barrier if any(barrier) else None

    def _incomparable(self, target: TableSchema) -> set[Aspect]:
        held = {KEY}
        for old, new in self.converted:
            current = self.relabel(target).column(new.name)
            if not (current and absorbs(current, old, new)):
                held.add(("type", new.name.lower()))
        if self.repartitions(target):
            held.add(PARTITIONING)
        for column in self.added:
            if not omittable(column) and not self.relabel(target).column(column.name):
                held |= {("name", column.name.lower()), ("type", column.name.lower())}
        return held | {("nullable", name) for name in self.zeroed}


@lru_cache(maxsize=4096)
def move_of(start: str | None, change: Change) -> Move:
    return Move(start, change)
