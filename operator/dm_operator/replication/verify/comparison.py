"""How one target table is compared with the source tables that feed it. Pure."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from dm_operator.ledger.records import TableRecord
from dm_operator.mysql.dialects import Dialect
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.schema import Column, TableSchema
from dm_operator.problem import Problem
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.verify.values import Field


@dataclass(frozen=True, kw_only=True)
class Side:
    source: str | None  # None is the target
    table: TableName
    schema: TableSchema
    """Of a shard, as its rule shapes it."""
    mapping: TableMapping | None = dataclasses.field(default=None, compare=False)

    @property
    def relation(self) -> bytes:
        """For FROM."""
        return self.mapping.relation if self.mapping else self.table.sql.encode()

    def __str__(self) -> str:
        return f"{self.source}: {self.table}" if self.source else str(self.table)

    @property
    def shard(self) -> Shard:
        assert self.source
        return Shard(self.source, self.table)

    def column(self, field: Field) -> Column:
        column = self.schema.column(field.name)
        assert column
        return column


@dataclass(frozen=True, kw_only=True)
class Comparison:
    target: Side
    shards: tuple[Side, ...]
    fields: tuple[Field, ...]
    key: tuple[Field, ...]  # without one, a row is known by all of its values
    ranged: bool  # every side has an index to read the key's ranges by
    unchecked: str
    lacking: tuple[str, ...] = ()
    """The sources' columns that the target should have, and does not."""
    partial: bool = False
    """The target has other shards' rows too, which are passed over."""

    @classmethod
    def of(
        cls,
        target: Side,
        records: Mapping[Shard, TableRecord],
        *,
        live: Collection[TableSchema] = (),
        dialects: Collection[Dialect] = (),
        partial: bool = False,
    ) -> Self:
        """`live` has the shards as their sources define them now."""
        stored = {
            shard: TableMapping.of(shard.table, record, target.schema, all_stored=True)
            for shard, record in sorted(records.items())
        }
        mappings = {shard: mapping.after_shaping() for shard, mapping in stored.items()}
        shards = tuple(
            Side(
                source=shard.source,
                table=shard.table,
                schema=mapping.source_schema,
                mapping=stored[shard],
            )
            for shard, mapping in mappings.items()
        )
        fields, unchecked = _fields(mappings.values(), live, dialects)
        if not fields:
            raise Problem("NothingToCompare", "its tables have no comparable column in common.")
        key = _key(target.schema, fields)
        ranged = bool(key) and all(field.seekable for field in key)
        return cls(
            target=target,
            shards=shards,
            fields=fields,
            key=key,
            ranged=ranged and all(_indexed(side, key) for side in (target, *shards)),
            unchecked=unchecked,
            lacking=tuple(sorted({name for m in mappings.values() for name in m.lacking})),
            partial=partial,
        )

    def richer_groups(self) -> list[list[Shard]]:
        """The shards that have columns which others lack, by those columns."""
        shared, groups = {field.name.lower() for field in self.fields}, defaultdict(list)
        common = set.intersection(*(_names(side.schema) for side in self.shards))
        for side in self.shards:
            own = (_names(side.schema) & _names(self.target.schema)) - shared - common
            groups[frozenset(own)].append(side.shard)
        return [shards for own, shards in groups.items() if own]

    @property
    def sides(self) -> tuple[Side, ...]:
        return self.target, *self.shards


def _fields(
    mappings: Collection[TableMapping], live: Collection[TableSchema], dialects: Collection[Dialect]
) -> tuple[tuple[Field, ...], str]:
    """Columns that only the target has are its own affair. A virtual one holds nothing."""
    names = {c.name.lower(): c.name for m in mappings for c in _stored(m.source_schema)}
    fields: list[Field] = []
    foreign, filtered = list[str](), list[str]()
    for lower, name in names.items():
        taken = [its for mapping in mappings if (its := mapping.target_column(name))]
        sources = (mapping.source_schema.column(name) for mapping in mappings)
        columns = [*taken[:1], *filter(None, sources)]
        if len(taken) < len(mappings):
            if not taken and any(lower in mapping.omitted for mapping in mappings):
                filtered.append(quote(name))
        elif taken[0].type == "json" and not all(dialect.json_text for dialect in dialects):
            foreign.append(quote(name))
        else:
            fields.append(Field.of(columns, dialects))
    unknown = {quote(c.name) for s in live for c in _stored(s) if c.name.lower() not in names}
    reasons = [
        (sorted(unknown), "which the task has not copied"),
        (filtered, "which a filter has kept from the target"),
        (foreign, "which the target prints differently"),
    ]
    return tuple(fields), "; ".join(f"{', '.join(names)}, {why}" for names, why in reasons if names)


def _names(schema: TableSchema) -> set[str]:
    return {column.name.lower() for column in _stored(schema)}


def _stored(schema: TableSchema) -> list[Column]:
    return [column for column in schema.columns if column.stored or not column.generated]


def _key(target: TableSchema, fields: Sequence[Field]) -> tuple[Field, ...]:
    """The target's, since a shard's own key may recur in another shard."""
    by_name = {field.name.lower(): field for field in fields}
    index = target.row_key(filter(None, map(target.column, by_name)))
    return tuple(by_name[name] for name in index.names) if index else ()


def _indexed(side: Side, key: Sequence[Field]) -> bool:
    nullable = any(side.column(field).nullable for field in key)
    return not nullable and side.schema.ordered_by([field.name for field in key])
