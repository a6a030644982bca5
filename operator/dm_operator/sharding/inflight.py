"""The life of an ALTER on the target, which cannot commit together with the record.

It marks the table's comment with its number, and the next step takes the mark out again.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from hashlib import sha256

from dm_operator.mysql.ddl.marks import mark_of, marked
from dm_operator.mysql.schema import TableSchema
from dm_operator.mysql.tokens import literal
from dm_operator.sharding.moves import move_of
from dm_operator.sharding.record import Aspect, Inflight, Member, MergeRecord, target_text


def alter_key(clauses: str) -> str:
    """Names an ALTER across attempts, which differ in their markers."""
    return sha256(clauses.encode(errors="replace")).hexdigest()[:16]


def begin(
    record: MergeRecord,
    members: Collection[Member],
    *,
    clauses: Sequence[str],
    comment: str,
    partitioning: str,
    key: str,
    due: frozenset[Aspect],
) -> MergeRecord:
    number = record.operations + 1
    if clauses:
        mark = literal(marked(comment, number))
        sql = f"{', '.join(clauses)}, COMMENT={mark} {partitioning}".rstrip(" ")
    else:  # These show in the definition, and ADD PARTITION takes no other clause.
        sql = partitioning or f"COMMENT={literal(comment)}"
    flagged = set(members)
    return replace(
        record,
        members=record.members.mapped(lambda m: m._replace(inflight=m in flagged)),
        operations=number,
        inflight=Inflight(number=number, clauses=sql, key=key, due=due),
    )


def observe(record: MergeRecord, actual: TableSchema) -> MergeRecord:
    """Take in the target's definition, read under its lock: no ALTER of ours is running then.

    An operation that ran is confirmed. One that did not is forgotten, to be decided again.
    """
    if running := record.inflight:
        if marked("", running.number) + "'" in running.clauses:
            ran = mark_of(actual.comment) == running.number
        else:
            known = record.target_schema
            ran = (actual.comment, actual.partitioning) != (known.comment, known.partitioning)
        if ran:
            return confirm(record, actual)
    return replace(_grounded(record), target=target_text(actual))


def confirm(record: MergeRecord, actual: TableSchema) -> MergeRecord:
    """The inflight ALTER has run, and left the target as `actual`."""
    record = replace(record, target=target_text(actual))
    if not record.inflight:
        return record
    members = [member for member in record.members.states if member.inflight]
    return accept(replace(record, inflight=None), members, record.inflight.due)


def fail(record: MergeRecord, error: str) -> MergeRecord:
    """The target refused the inflight ALTER. That is a conflict until `retry`."""
    if not record.inflight:
        return record
    return replace(
        _grounded(record), failures={**record.failures, record.inflight.key: error[:500]}
    )


def retry(record: MergeRecord) -> MergeRecord:
    return replace(record, failures={})


def _grounded(record: MergeRecord) -> MergeRecord:
    if not record.inflight:
        return record
    members = record.members.mapped(lambda member: member._replace(inflight=False))
    return replace(record, members=members, inflight=None)


def accept(record: MergeRecord, members: Collection[Member], due: frozenset[Aspect]) -> MergeRecord:
    """Make the members' pending changes their schemas. The target must be ready for them.

    A shard's mark on a column that it dropped lasts exactly as long as the target's column.
    """
    moves = {member: move_of(member.schema, member.pending) for member in members if member.pending}
    # Shards that move together agree on these.
    run = next((move for move in moves.values() if not move.change.skipped), None)
    names, replaced = (dict(run.change.renamed), run.replaced) if run else ({}, frozenset())
    target = record.target_schema

    def afterwards(member: Member) -> Member:
        move = moves.get(member)
        if not move and not member.dropped:
            return member
        marks = {*member.dropped, *(move.change.dropped if move else ())}
        marks = {names.get(name, name) for name in marks - replaced}
        if move:
            member = Member(schema=move.change.after, accepted=member.pending_id)
            marks = {name for name in marks if not move.after.column(name)}
        return member._replace(dropped=tuple(sorted(filter(target.column, marks))))

    renamed = {old: names.get(new, new) for old, new in record.renamed.items()} | names
    renamed = {old: new for old, new in renamed.items() if not target.column(old)}
    return replace(record, members=record.members.mapped(afterwards), due=due, renamed=renamed)
