"""The step that accepts a group of shards: one swap of the record, or one ALTER of the target."""

from dataclasses import dataclass, replace

from dm_operator.mysql.ddl.marks import COMMENT_ROOM, unmarked
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.sharding import alter
from dm_operator.sharding.aspects import ABSENT, COLUMN_KINDS, COMMENT, aspects, aspects_of, delta
from dm_operator.sharding.fit import agreed, loosened, misfit, tightened
from dm_operator.sharding.groups import Group
from dm_operator.sharding.inflight import accept, alter_key, begin
from dm_operator.sharding.obstacles import BY_HAND, MATCH, RELOAD, Clash
from dm_operator.sharding.record import Aspect, MergeRecord, halves
from dm_operator.sharding.rules import unfit


@dataclass(frozen=True)
class Accept:
    """Swap in `record`. The target needs no change."""

    record: MergeRecord


@dataclass(frozen=True)
class Alter:
    """Swap in `record`, which holds this as `inflight`; run `sql`; then `confirm` or `fail`."""

    clauses: str
    record: MergeRecord

    @property
    def sql(self) -> str:
        return f"ALTER TABLE {self.record.table.sql} {self.clauses}"


@dataclass(frozen=True)
class Refused:
    """The target has refused the ALTER with this `key`."""

    key: str
    clash: Clash


def step(group: Group, *, tighten: bool) -> Accept | Alter | Refused | Clash:
    """For a group whose turn has come. One with no shards tightens whatever is agreed."""
    record, moves = group.record, group.moves
    actual = record.target_schema
    if moves and moves[0].change.skipped:
        if name := misfit(actual, moves[0].after):
            return unfit(group, actual, name)
        return Accept(accept(record, group.members, record.due - set(moves[0].delta)))
    if clash := _taken_name(group):
        return clash
    start = replace(actual, comment=unmarked(actual.comment))
    start = moves[0].relabel(start) if moves else start
    changes = (member.pending for member in group.members)
    texts = dict.fromkeys([*group.outside(), *(change.after for change in changes if change)])
    bodies = {halves(text)[0]: text for text in texts}
    wanted = loosened(start, moves, [parse_create_table(text) for text in bodies.values()])
    due = _due(group, start, wanted)
    if tighten:
        own = {aspect for move in moves for aspect in move.delta}
        values = agreed(due & own if moves else due, [aspects_of(text) for text in texts])
        dropped = {name for member in record.members.states for name in member.dropped}
        dropped |= {name for move in moves for name in move.change.dropped}
        wanted, due = tightened(wanted, values, dropped), due - set(values)
    for move in moves:
        if name := misfit(wanted, move.after):
            return unfit(group, start if start.column(name) else wanted, name)
    return _kept_nulls(group, wanted) or _towards(group, wanted, due)


def _kept_nulls(group: Group, wanted: TableSchema) -> Clash | None:
    """Only a NOT NULL that runs on the target too can show whether it changed a row."""
    zeroed = sorted({name for move in group.moves for name in move.zeroed})
    kept = [name for name in zeroed if (column := wanted.column(name)) and column.nullable]
    if not kept:
        return None
    cause = (
        "outside a strict sql_mode that may have turned NULL into zero on the shard, "
        "and the target cannot do the same while other shards need the column to allow NULL"
    )
    others = group.others(lambda schema: ("name", kept[0]) not in schema)
    return group.clash(cause, MATCH, RELOAD, columns=kept, others=others)


def _taken_name(group: Group) -> Clash | None:
    """A rename onto a column that stays would mix two columns' values."""
    for move in group.moves[:1]:
        for _, new in move.change.renamed:
            if group.record.target_schema.column(new) and new not in {*move.names, *move.replaced}:
                return group.clash(
                    "the target already has a column of that name, from other shards",
                    "drop that column on those shards",
                    RELOAD,
                    columns=[new],
                    others=group.holders(new),
                )
    return None


def _due(group: Group, start: TableSchema, wanted: TableSchema) -> frozenset[Aspect]:
    """Add what the step loosens, and what the shards change where the target was like them."""
    names = dict(group.moves[0].change.renamed) if group.moves else {}
    due = {
        (kind, names.get(name, name) if kind in COLUMN_KINDS else name)
        for kind, name in group.record.due
    }
    current = aspects(start)
    due |= set(delta(current, aspects(wanted)))
    for move in group.moves:
        before = aspects(move.before)
        due |= {a for a in move.delta if current.get(a, ABSENT) == before.get(a, ABSENT)}
    return frozenset(due)


def _towards(
    group: Group, wanted: TableSchema, due: frozenset[Aspect]
) -> Accept | Alter | Refused | Clash:
    record, actual = group.record, group.record.target_schema
    move = group.moves[0] if group.moves else None
    names, replaced = (move.names, move.replaced) if move else ({}, frozenset())
    clauses, spelled = alter.clauses(actual, wanted, names, replaced)
    partitioning = move.change.partitioning if move and move.repartitions(actual) else ""
    if not clauses and not partitioning and wanted.comment == actual.comment:
        return Accept(accept(record, group.members, due))
    if damaged := [column.name for column in spelled if column.lossy]:
        cause = (
            'MySQL prints a "?" in the definition of that column, which may stand for '
            "another character, so the definition cannot be copied to the target"
        )
        return group.clash(cause, BY_HAND, columns=damaged)
    summary = ", ".join([*clauses, partitioning] if partitioning else clauses) or "COMMENT"
    key = alter_key(summary)
    if error := record.failures.get(key):
        cause = f'the target refused "{summary[:300]}": {error}'
        remedies = (
            "fix the cause of that error on the target",
            BY_HAND if move and move.start else RELOAD,
        )
        return Refused(key, group.clash(cause, *remedies))
    if clauses and len(wanted.comment) > COMMENT_ROOM:
        due |= {COMMENT}
    begun = begin(
        record,
        group.members,
        clauses=clauses,
        comment=wanted.comment,
        partitioning=partitioning,
        key=key,
        due=due,
    )
    return Alter(begun.inflight.clauses if begun.inflight else "", begun)
