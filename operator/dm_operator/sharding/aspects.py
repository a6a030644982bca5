"""A definition as a flat map of independent aspects, so that changes can be compared piecemeal."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from dm_operator.mysql.schema import Column, Index, IndexKind, TableSchema, parse_create_table
from dm_operator.sharding.record import Aspect

Aspects = Mapping[Aspect, Any]

# The value of an aspect that a definition lacks. None is taken: it means "no default".
ABSENT = "\0absent"
ATTRIBUTES = ("name", "nullable", "default", "on_update", "auto_increment", "invisible", "comment")
COLUMN_KINDS = ("type", *ATTRIBUTES)
KEY, ORDER, PARTITIONING = ("key", ""), ("order", ""), ("partitioning", "")
COMMENT, COLLATION, ENGINE = ("table", "comment"), ("table", "collation"), ("table", "engine")

_TYPE_FIELDS = (
    *("type", "args", "members", "unsigned", "zerofill"),
    *("charset", "collation", "srid", "generated", "stored"),
)


def with_type(column: Column, model: Column) -> Column:
    fields = {name: getattr(model, name) for name in _TYPE_FIELDS}
    return replace(column, **fields, spells_charset=model.spells_charset)


def type_of(column: Column) -> Column:
    """Only what decides which values the column takes, NULL aside."""
    return with_type(Column(name="", type=""), column)


def index_aspect(index: Index) -> Aspect:
    return ("index", index.name.lower())


def aspects(schema: TableSchema) -> Aspects:
    primary = [index.parts for index in schema.indexes if index.kind is IndexKind.PRIMARY]
    prefixes = [part.prefix for part in primary[0]] if primary else [None] * len(schema.key)
    found: dict[Aspect, Any] = {
        KEY: frozenset(zip((column.name.lower() for column in schema.key), prefixes, strict=True)),
        ORDER: tuple(column.name.lower() for column in schema.columns),
        PARTITIONING: schema.partitioning,
        COMMENT: schema.comment,
        COLLATION: schema.collation,
        ENGINE: schema.engine,
    }
    for column in schema.columns:
        found["type", column.name.lower()] = type_of(column)
        found |= {(kind, column.name.lower()): getattr(column, kind) for kind in ATTRIBUTES}
    found |= {index_aspect(index): index for index in schema.indexes}
    found |= {("check", check.expression): check.enforced for check in schema.checks}
    return found | {("option", name): value for name, value in schema.options}


@lru_cache(maxsize=4096)
def aspects_of(text: str) -> Aspects:
    return aspects(parse_create_table(text))


def delta(before: Aspects, after: Aspects) -> dict[Aspect, Any]:
    """The new value of each aspect that differs."""
    return {
        aspect: after.get(aspect, ABSENT)
        for aspect in {**before, **after}
        if before.get(aspect, ABSENT) != after.get(aspect, ABSENT)
    }


def constraints(schema: TableSchema) -> set[object]:
    """What can refuse a row, whatever it is called: unique keys' parts and checks' expressions."""
    unique = {index.parts for index in schema.indexes if index.unique}
    return {*unique, *(check.expression for check in schema.checks if check.enforced)}


def relabelled(schema: TableSchema, names: Mapping[str, str], gone: Collection[str]) -> TableSchema:
    """With columns renamed (from lower case) or removed, in its indexes too, as MySQL would."""
    if not names and not gone:
        return schema
    columns = [
        replace(column, name=names.get(column.name.lower(), column.name))
        for column in schema.columns
        if column.name.lower() not in gone
    ]
    indexes = []
    for index in schema.indexes:
        parts = [
            replace(part, column=names.get((part.column or "").lower(), part.column))
            for part in index.parts
            if (part.column or "").lower() not in gone
        ]
        indexes += [replace(index, parts=tuple(parts))] if parts else []
    return replace(schema, columns=tuple(columns), indexes=tuple(indexes))
