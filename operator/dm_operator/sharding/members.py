"""What a shard can tell the record. Each call is idempotent, so a worker may repeat it at will."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dm_operator.mysql.ddl.clauses import Clause, ClauseKind
from dm_operator.mysql.names import Shard
from dm_operator.mysql.schema import TableSchema
from dm_operator.problem import Problem
from dm_operator.sharding.record import Change, Member, MergeRecord, shard_text
from dm_operator.sharding.roster import Roster

_STATEMENT_LENGTH = 300
# The server prints a FLOAT's default to six digits.
_LONG_DEFAULT = re.compile(r"DEFAULT\W*[0.]*[1-9](?:\.?[0-9]){6}", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """A shard's DDL. See `propose`."""

    id: str
    before: TableSchema
    after: TableSchema
    clauses: tuple[Clause, ...]
    strict: bool
    skipped: bool


def join(record: MergeRecord, shard: Shard, schema: TableSchema) -> MergeRecord:
    """A shard arrives, and may write once `record.admitted(shard)`. A member stays as it is."""
    if record.admitted(shard):
        return record
    return _with_pending(record, shard, Change(shard_text(schema)), "")


def arrive(record: MergeRecord, shard: Shard, schema: TableSchema) -> MergeRecord:
    """As `join`, for a table that is new to the ledger, and so numbers its changes afresh."""
    member = record.members.get(shard)
    if member and member.schema == shard_text(schema):
        return replace(record, members=record.members.put(shard, member._replace(accepted="")))
    return join(leave(record, shard) if record.admitted(shard) else record, shard, schema)


def leave(record: MergeRecord, *shards: Shard) -> MergeRecord:
    """Their rows stay on the target."""
    return replace(record, members=record.members.without(set(shards)))


def rename(record: MergeRecord, names: Mapping[Shard, Shard], change_id: str) -> MergeRecord:
    """Where a shard takes the name of another, only `change_id` can show that this was done."""
    members = record.members
    moved = {new: members[old] for old, new in names.items() if old in members}
    if not names.keys().isdisjoint(names.values()):
        if any(record.accepted(new, change_id) for new in names.values()):
            return record
        moved = {new: member._replace(accepted=change_id) for new, member in moved.items()}
    return replace(record, members=Roster.of({**members.without(names), **moved}))


def propose(
    record: MergeRecord,
    shard: Shard,
    change_id: str,
    after: TableSchema,
    clauses: Sequence[Clause],
    *,
    strict: bool = True,
    skipped: bool = False,
) -> MergeRecord:
    """The shard has committed every row before this DDL, and waits for `record.accepted`.

    `change_id` tells it from the shard's other changes, and is best the same for all shards.
    `strict` is whether the source ran it in a strict sql_mode, and so cut no value to fit.
    `skipped` is for a DDL that the user filters out: the target is never altered for it, and it is
    accepted as soon as the target can take the shard's rows. It replaces what was pending.
    """
    if not record.admitted(shard):
        raise Problem(
            "UnknownShard",
            f"{shard} was altered, but etcd's record of {record.table} does not list it as a "
            "shard. Copy that table again by naming it in spec.reload and raising reload.serial.",
        )
    if record.accepted(shard, change_id):
        return record

    def of(kind: ClauseKind) -> list[Clause]:
        return [clause for clause in clauses if clause.kind is kind]

    text = ", ".join(clause.sql for clause in clauses).encode(errors="replace").decode()
    floats = {column.name for column in after.columns if column.type == "float"}
    change = Change(
        after=shard_text(after),
        statement=text[:_STATEMENT_LENGTH] + "..." * (len(text) > _STATEMENT_LENGTH),
        renamed=tuple(
            sorted((_lower(c.name), _lower(c.new_name)) for c in of(ClauseKind.RENAME_COLUMN))
        ),
        dropped=tuple(sorted(_lower(clause.name) for clause in of(ClauseKind.DROP_COLUMN))),
        rounded=tuple(
            _lower(clause.name)
            for clause in of(ClauseKind.ADD_COLUMN)
            if clause.name in floats and _LONG_DEFAULT.search(clause.sql)
        ),
        partitioning="".join(clause.sql for clause in of(ClauseKind.PARTITION_LAYOUT)),
        strict=strict,
        skipped=skipped,
    )
    return _with_pending(record, shard, change, change_id)


def _lower(name: str | None) -> str:
    return (name or "").lower()


def _with_pending(record: MergeRecord, shard: Shard, change: Change, change_id: str) -> MergeRecord:
    member = record.members.get(shard, Member())
    if (member.pending, member.pending_id) == (change, change_id):
        return record
    if member.inflight:
        raise Problem(
            "SchemaChangeRunning",
            f"{record.table} is being altered on the target for {shard}, so that shard's pending "
            "change cannot be replaced yet. Wait for that ALTER TABLE to end.",
            transient=True,
        )
    member = member._replace(pending=change, pending_id=change_id)
    return replace(record, members=record.members.put(shard, member))
