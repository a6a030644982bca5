"""The changes that would leave wrong values on the target, however it were altered."""

from collections.abc import Iterator

from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import Column, TableSchema
from dm_operator.sharding.aspects import COLUMN_KINDS, KEY, ORDER, aspects_of, delta
from dm_operator.sharding.columns import comparable, converts_alike, fill, repeatable
from dm_operator.sharding.groups import Group
from dm_operator.sharding.moves import Move
from dm_operator.sharding.obstacles import BY_HAND, MATCH, REDEFINE, RELOAD, Clash


def faults(group: Group, *, pessimistic: bool) -> Iterator[Clash]:
    for move in group.moves:
        if move.start is None:
            yield from _arrival(group, move, pessimistic)
        elif not move.change.skipped:
            target = move.relabel(group.record.target_schema)
            for column in move.added:
                yield from _addition(group, move, column, target.column(column.name))
            yield from _conversions(group, move, target)
            yield from _defaults(group, move, target)
    yield from _rival_additions(group)


def _arrival(group: Group, move: Move, pessimistic: bool) -> Iterator[Clash]:
    mine = aspects_of(move.change.after)
    for old, new in group.record.renamed.items():
        if move.after.column(old) and not move.after.column(new):
            cause = f"the other shards have already renamed that column to {quote(new)}"
            yield group.clash(cause, REDEFINE, columns=[old], others=group.holders(new))
    for text, members in group.outside().items():
        theirs = aspects_of(text)
        if theirs[KEY] != mine[KEY]:
            columns = sorted({name for name, _ in theirs[KEY] ^ mine[KEY]})
            cause = "other shards have a different primary key"
            yield group.clash(cause, MATCH, REDEFINE, columns=columns, others=members)
        if pessimistic:
            differing = delta(theirs, mine)
            kinds = set(COLUMN_KINDS) - {"comment", "default"}
            columns = sorted({name for kind, name in differing if kind in kinds})
            if columns or ORDER in differing:
                cause = "its columns differ from other shards', which shardMode Pessimistic forbids"
                remedies = (MATCH, "set shardMode to Optimistic", REDEFINE)
                yield group.clash(cause, *remedies, columns=columns, others=members)


def _addition(group: Group, move: Move, new: Column, existing: Column | None) -> Iterator[Clash]:
    name = new.name.lower()

    def clash(cause: str, *remedies: str) -> Clash:
        others = group.holders(name) if existing else []
        return group.clash(cause, *remedies, columns=[new.name], others=others)

    if not repeatable(new) or name in move.change.rounded:
        yield clash(
            "the target cannot fill the new column of its existing rows "
            "with the same values as the shard did",
            RELOAD,
            BY_HAND,
        )
    if not existing:
        return
    derived = existing.generated and new.generated
    if not derived and any(name in member.dropped for member in group.members):
        yield stale_values(group, new.name)
    if not comparable(existing, new):
        yield clash(f"other shards define that column as {spelled(existing)}", MATCH, REDEFINE)
    if not derived and fill(existing) != fill(new):
        cause = (
            f"the shard's existing rows got {fill(new)} in that column, while on the target "
            f"they got {fill(existing)} when other shards added it"
        )
        yield clash(cause, RELOAD, BY_HAND)


def _rival_additions(group: Group) -> Iterator[Clash]:
    """Moves at one barrier share an ALTER, which gives all old rows one value."""
    first: dict[str, Column] = {}
    for new in (column for move in group.moves for column in move.added):
        rival = first.setdefault(new.name.lower(), new)
        if fill(rival) != fill(new) and not (rival.generated and new.generated):
            cause = (
                f"some of these shards gave their existing rows the value {fill(rival)}, "
                f"and others gave them {fill(new)}"
            )
            yield group.clash(cause, RELOAD, BY_HAND, columns=[new.name])


def stale_values(group: Group, column: str) -> Clash:
    return group.clash(
        "the column's old values would reappear, "
        "because the target keeps a dropped column until every shard has dropped it",
        "drop the column on the other shards too",
        RELOAD,
        columns=[column],
        others=group.holders(column),
    )


def _conversions(group: Group, move: Move, target: TableSchema) -> Iterator[Clash]:
    for old, new in move.converted:
        current = target.column(new.name)
        if current and not converts_alike(current, old, new):
            cause = (
                f"the target has that column as {spelled(current)}, "
                "and converting it may not give the values that the shard now has"
            )
            yield group.clash(cause, RELOAD, BY_HAND, columns=[new.name])


def _defaults(group: Group, move: Move, target: TableSchema) -> Iterator[Clash]:
    """Shards may be on their way from one default to another, but not to two."""
    for new in move.after.columns:
        aspect = ("default", new.name.lower())
        old, current = move.before.column(new.name), target.column(new.name)
        if not (old and current and move.delta.get(aspect)) or new.default == current.default:
            continue
        known = (None, old.default, new.default, current.default)
        for text, members in group.outside().items():
            if (theirs := aspects_of(text).get(aspect)) not in known:
                cause = f"other shards changed that column's default to {theirs}"
                yield group.clash(cause, MATCH, BY_HAND, columns=[new.name], others=members)


def spelled(column: Column) -> str:
    collation = f" COLLATE {column.collation}" if column.collation else ""
    formula = f" AS ({column.generated})" if column.generated else ""
    return column.type_sql + collation + formula + " NOT NULL" * (not column.nullable)


def unfit(group: Group, target: TableSchema, name: str) -> Clash:
    """The target, as loose as it may be made, still cannot take the group's rows."""
    column = target.column(name)
    has = f"has that column as {spelled(column)}" if column else "lacks that column"
    skipped = all(move.change.skipped for move in group.moves)
    remedies = ("alter the target yourself", RELOAD) if skipped else (MATCH, REDEFINE)
    cause = f"the target cannot take the rows, because it {has}"
    return group.clash(cause, *remedies, columns=[name], others=group.holders(name))
