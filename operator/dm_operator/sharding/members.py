"""What a shard can tell the record. Each call is idempotent, so a worker may repeat it at will."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dm_operator.mysql.ddl.clauses import Clause, ClauseKind
from dm_operator.mysql.names import Shard
from dm_operator.mysql.schema import TableSchema
from dm_operator.problem import Problem
from dm_operator.sharding.record import Change, Member, Record, shard_text

_STATEMENT_LENGTH = 300
# The server prints a FLOAT's default to six digits.
_LONG_DEFAULT = re.compile(r"DEFAULT\W*[0.]*[1-9](?:\.?[0-9]){6}", re.IGNORECASE)


def join(record: Record, shard: Shard, schema: TableSchema) -> Record:
    """A shard arrives, and may write once `record.admitted(shard)`. A member stays as it is."""
    if record.admitted(shard):
        return record
    return _with_pending(record, shard, Change(shard_text(schema)), "")


def leave(record: Record, shard: Shard) -> Record:
    """Its rows stay on the target."""
    return replace(record, members={s: m for s, m in record.members.items() if s != shard})


def propose(
    record: Record,
    shard: Shard,
    change_id: str,
    after: TableSchema,
    clauses: Sequence[Clause],
    *,
    strict: bool = True,
    skipped: bool = False,
) -> Record:
    """The shard has committed every row before this DDL, and waits for `record.accepted`.

    `strict` is whether the source ran it in a strict sql_mode, and so cut no value to fit.
    `skipped` is for a DDL that the user filters out: the target is never altered for it, and it is
    accepted as soon as the target can take the shard's rows. It replaces what was pending.
    """
    if not record.admitted(shard):
        raise Problem(
            "UnknownShard",
            f"{shard} changed, but is not known as a shard of {record.table}. "
            "Copy that table again with spec.reload.",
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


def withdraw(record: Record, shard: Shard) -> Record:
    """Forget the shard's pending change, or its pending arrival."""
    if not record.admitted(shard):
        return leave(record, shard)
    return _with_pending(record, shard, None, "")


def _lower(name: str | None) -> str:
    return (name or "").lower()


def _with_pending(record: Record, shard: Shard, change: Change | None, change_id: str) -> Record:
    member = record.members.get(shard, Member())
    if (member.pending, member.pending_id) == (change, change_id):
        return record
    if member.inflight:
        raise Problem(
            "SchemaChangeRunning",
            f"{record.table} is being altered for {shard}, whose change can be replaced only "
            "afterwards. Wait for that ALTER TABLE to end.",
            transient=True,
        )
    member = member._replace(pending=change, pending_id=change_id)
    return replace(record, members={**record.members, shard: member})
