"""What to do next about a merged table, and how to explain it: pure functions of its record."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from dm_operator.api.task import ShardMode
from dm_operator.mysql.ddl.marks import unmarked
from dm_operator.mysql.names import Shard
from dm_operator.mysql.schema import parse_create_table
from dm_operator.sharding.aspects import aspects_of
from dm_operator.sharding.fit import agreed, misfit
from dm_operator.sharding.groups import Group, pending_groups
from dm_operator.sharding.obstacles import BY_HAND, REDEFINE, Clash, Waiting
from dm_operator.sharding.record import Member, MergeRecord, halves
from dm_operator.sharding.rules import faults, stale_values, unfit
from dm_operator.sharding.steps import Accept, Alter, Refused, step

__all__ = ["Accept", "Alter", "Conflict", "Description", "Idle", "Wait", "decide", "describe"]


@dataclass(frozen=True)
class Idle:
    pass


@dataclass(frozen=True)
class Wait:
    waiting: tuple[Waiting, ...]


@dataclass(frozen=True)
class Conflict:
    """Only the shards that these name are parked."""

    clashes: tuple[Clash, ...]
    waiting: tuple[Waiting, ...]


@dataclass(frozen=True, kw_only=True)
class Description:
    """`partly_dropped` maps each column that the target keeps to the shards that dropped it."""

    pending: tuple[Waiting, ...]
    conflicts: tuple[Clash, ...]
    partly_dropped: Mapping[str, tuple[Shard, ...]]
    altering: str | None


def decide(
    record: MergeRecord, mode: ShardMode, unregistered: Collection[str] = ()
) -> Idle | Accept | Alter | Wait | Conflict:
    """`unregistered` sources have yet to `join` their shards; barriers and tightening wait."""
    if record.inflight:
        return Alter(record.inflight.clauses, record)
    clashes, waiting, refused = [], [], set()
    for _, outcome in _survey(record, mode, unregistered):
        if isinstance(outcome, Accept | Alter):
            return outcome
        if isinstance(outcome, Waiting):
            waiting.append(outcome)
        elif isinstance(outcome, Refused):
            refused.add(outcome.key)
            clashes.append(outcome.clash)
        else:
            clashes.append(outcome)
    if refused != set(record.failures):
        return Accept(replace(record, failures={key: record.failures[key] for key in refused}))
    if clashes:
        return Conflict(tuple(clashes), tuple(waiting))
    return Wait(tuple(waiting)) if waiting else Idle()


def describe(
    record: MergeRecord, mode: ShardMode, unregistered: Collection[str] = ()
) -> Description:
    pending, conflicts = [], []
    for group, outcome in _survey(record, mode, unregistered):
        if isinstance(outcome, Waiting):
            pending.append(outcome)
        elif isinstance(outcome, Refused | Clash):
            conflicts.append(outcome.clash if isinstance(outcome, Refused) else outcome)
        elif group.members:
            pending.append(group.waiting())
    dropped = defaultdict(list)
    for member in record.members.states:
        for column in member.dropped:
            dropped[column].append(member)
    return Description(
        pending=tuple(pending),
        conflicts=tuple(conflicts),
        partly_dropped={name: record.members.having(dropped[name]) for name in sorted(dropped)},
        altering=record.inflight.clauses if record.inflight else None,
    )


def _survey(
    record: MergeRecord, mode: ShardMode, unregistered: Collection[str]
) -> Iterator[tuple[Group, Accept | Alter | Refused | Clash | Waiting]]:
    """Each group's outcome, as though it went first. Tidying the target precedes them all."""
    pessimistic = mode is ShardMode.PESSIMISTIC
    nobody, comment = Group(record), record.target_schema.comment
    schemas = [aspects_of(text) for text in nobody.outside()]
    if unmarked(comment) != comment:
        yield nobody, step(nobody, tighten=False)
    elif not unregistered and agreed(record.due, schemas):
        yield nobody, step(nobody, tighten=True)
    groups = pending_groups(record, pessimistic=pessimistic)
    stuck: dict[Group, list[Member]] = {}
    for group in groups:
        if renaming := _renaming_for(group, groups):
            yield group, group.waiting(renaming)
        elif clash := next(faults(group, pessimistic=pessimistic), None):
            yield group, clash
        elif group.barrier and ((missing := group.others(group.barrier.involves)) or unregistered):
            stuck[group] = missing
        else:
            yield group, step(group, tighten=not unregistered)
    yield from _at_barriers(stuck, pessimistic, unregistered)
    yield from _unfit_members(record)


def _at_barriers(
    stuck: Mapping[Group, list[Member]], pessimistic: bool, unregistered: Collection[str]
) -> Iterator[tuple[Group, Clash | Waiting]]:
    opponents = _deadlocks(stuck)
    for group, missing in stuck.items():
        if group in opponents:
            yield group, _disagreement(group, opponents[group])
        elif missing and not pessimistic and (column := _readded(group)):
            yield group, stale_values(group, column)
        else:
            yield group, group.waiting(missing, unregistered)


def _unfit_members(record: MergeRecord) -> Iterator[tuple[Group, Clash]]:
    """Only someone else's ALTER of the target can cause these."""
    alike: dict[str, tuple[str, list[Member]]] = {}
    for member in record.members.states:
        if member.schema and not member.pending:
            alike.setdefault(halves(member.schema)[0], (member.schema, []))[1].append(member)
    for text, members in alike.values():
        if name := misfit(record.target_schema, parse_create_table(text)):
            group = Group(record, members=members)
            yield group, unfit(group, record.target_schema, name)


def _renaming_for(group: Group, groups: list[Group]) -> list[Member]:
    """A shard that arrives with a column's new name waits for the rename, not to add a twin."""
    move, target = group.moves[0], group.record.target_schema
    if move.start is not None:
        return []
    return [
        member
        for other in groups
        if other.barrier
        and any(
            move.after.column(new) and not move.after.column(old) and not target.column(new)
            for old, new in other.barrier.renamed
        )
        for member in other.members
    ]


def _readded(group: Group) -> str | None:
    move = group.moves[0]
    added = (column for column in move.added if not column.generated)
    return next((column.name for column in added if column.name.lower() in move.replaced), None)


def _deadlocks(stuck: Mapping[Group, list[Member]]) -> dict[Group, Group]:
    """The groups that can never pass, each with one that it waits for."""
    parked = {member: group for group in stuck for member in group.members}
    awaits = {
        group: list(dict.fromkeys(parked[member] for member in missing if member in parked))
        for group, missing in stuck.items()
    }
    while free := {group for group, others in awaits.items() if not others}:
        awaits = {
            group: [other for other in others if other not in free]
            for group, others in awaits.items()
            if group not in free
        }
    return {group: others[0] for group, others in awaits.items()}


def _disagreement(group: Group, other: Group) -> Clash:
    columns = {name for side in (group, other) if side.barrier for name in side.barrier.columns}
    return group.clash(
        f'other shards ran "{other.statement}" instead, and each side is waiting for the other',
        REDEFINE,
        BY_HAND,
        columns=sorted(columns),
        others=other.members,
    )
