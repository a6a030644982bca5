"""The clauses of the one ALTER TABLE that turns a definition into another."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import Column, IndexKind, TableSchema
from dm_operator.sharding.aspects import relabelled

_UNSET = {"ROW_FORMAT": "DEFAULT", "PACK_KEYS": "DEFAULT", "COMPRESSION": "''"}
_UNSET |= dict.fromkeys(("STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES"), "DEFAULT")


def clauses(
    old: TableSchema,
    new: TableSchema,
    names: Mapping[str, str],
    replaced: Collection[str],
    renames: bool = True,
) -> tuple[list[str], list[Column]]:
    """All but the comment, and the columns that they spell out. `names` maps old to new.

    Without `renames`, it is for a server that has no RENAME COLUMN.
    """
    origins = {
        names.get(column.name.lower(), column.name).lower(): column
        for column in old.columns
        if column.name.lower() not in replaced
    }
    origins = {name: column for name, column in origins.items() if new.column(name)}
    kept = {column.name for column in origins.values()}
    gone = [column.name for column in old.columns if column.name not in kept]
    written = list(
        _columns(origins, new, old.collation if old.collation == new.collation else None, renames)
    )
    # MySQL renames and drops a column in its indexes too.
    carried = relabelled(old, names, [name.lower() for name in gone])
    sql = [f"DROP COLUMN {quote(name)}" for name in gone] + [clause for clause, _ in written]
    sql += [*_constraints(old, carried, new), *_options(old, new)]
    return sql, [column for _, column in written if column]


def _columns(
    origins: Mapping[str, Column], new: TableSchema, collation: str | None, renames: bool
) -> Iterator[tuple[str, Column | None]]:
    order = [column.name.lower() for column in new.columns]
    reordered = [name for name in order if name in origins] != list(origins)
    last_kept = max((at for at, name in enumerate(order) if name in origins), default=-1)
    for at, column in enumerate(new.columns):
        origin, sql = origins.get(order[at]), column.sql_within(collation)
        place = f" AFTER {quote(new.columns[at - 1].name)}" if at else " FIRST"
        if origin is None:
            yield f"ADD COLUMN {sql}{place * (reordered or at < last_kept)}", column
        elif reordered or (replace(origin, name=column.name) if renames else origin) != column:
            verb = "MODIFY" if origin.name == column.name else f"CHANGE {quote(origin.name)}"
            yield f"{verb} {sql}{place * reordered}", column
        elif origin.name != column.name:
            yield f"RENAME COLUMN {quote(origin.name)} TO {quote(column.name)}", None


def _constraints(old: TableSchema, carried: TableSchema, new: TableSchema) -> Iterator[str]:
    unchanged = set(carried.indexes) & set(new.indexes)
    present = {index.name for index in carried.indexes}
    for index in old.indexes:
        reused = any(other.name == index.name for other in new.indexes)
        if (index.name in present or reused) and all(i.name != index.name for i in unchanged):
            primary = index.kind is IndexKind.PRIMARY
            yield "DROP PRIMARY KEY" if primary else f"DROP INDEX {quote(index.name)}"
    yield from (f"ADD {index.sql}" for index in new.indexes if index not in unchanged)
    yield from (
        f"DROP CHECK {quote(check.name)}" for check in old.checks if check not in new.checks
    )
    yield from (f"ADD {check.sql}" for check in new.checks if check not in old.checks)


def _options(old: TableSchema, new: TableSchema) -> Iterator[str]:
    if old.engine != new.engine:
        yield f"ENGINE={new.engine}"
    if old.collation != new.collation:
        yield f"DEFAULT CHARSET={new.charset} COLLATE={new.collation}"
    before, after = dict(old.options), dict(new.options)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"{name}={after.get(name) or _UNSET.get(name, '0')}"
