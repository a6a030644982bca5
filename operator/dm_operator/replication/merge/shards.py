"""What one shard tells its merged table. Each call raises `Parked` if the shard must wait."""

import contextlib
from collections.abc import Iterator

from dm_operator.api.task import ShardMode
from dm_operator.ledger.records import Wait
from dm_operator.mysql.ddl.statements import AlterTable
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.ddl.step import Step
from dm_operator.replication.merge.state import UNREADABLE, Merge
from dm_operator.replication.tables.targets import TargetTable
from dm_operator.sharding import members
from dm_operator.sharding.record import shard_text

_STRICT_MODES = 3 << 21


class Parked(Exception):
    def __init__(self, wait: Wait) -> None:
        super().__init__(wait)
        self.wait = wait


def coordinated(attempt: Attempt, table: TargetTable) -> bool:
    return table.claim.merged and attempt.config.shard_mode is not ShardMode.UNCOORDINATED


@contextlib.contextmanager
def _merge(attempt: Attempt, table: TargetTable, wait: Wait) -> Iterator[tuple[Merge, Shard]]:
    try:
        merge = Merge(attempt, table)
    except Problem as problem:
        if problem.reason not in UNREADABLE:
            raise
        # The operator reports it. The source's other tables have no reason to stop.
        raise Parked(wait) from None
    yield merge, Shard(attempt.key.source, wait.table)


def join(attempt: Attempt, table: TargetTable, name: TableName, definition: str) -> None:
    if not coordinated(attempt, table):
        return
    wait, schema = Wait(table=name, target=table.name), parse_create_table(definition)
    with _merge(attempt, table, wait) as (merge, shard):
        merge.settle(members.arrive(merge.record, shard, schema))
        if not merge.record.admitted(shard):
            raise Parked(wait)


def leave(attempt: Attempt, table: TargetTable, name: TableName) -> None:
    if coordinated(attempt, table):
        wait = Wait(table=name, target=table.name)
        with _merge(attempt, table, wait) as (merge, shard):
            merge.settle(members.leave(merge.record, shard))


def rename(step: Step, table: TargetTable, moves: dict[TableName, TableName]) -> None:
    if not coordinated(step.attempt, table):
        return
    wait = Wait(table=next(iter(moves)), target=table.name)
    with _merge(step.attempt, table, wait) as (merge, shard):
        names = {Shard(shard.source, a): Shard(shard.source, b) for a, b in moves.items()}
        step.steps.renaming([*moves, *moves.values()])
        merge.settle(members.rename(merge.record, names, step.change))


def alter(
    step: Step,
    table: TargetTable,
    name: TableName,
    *,
    before: TableSchema,
    after: TableSchema,
    skipped: bool,
) -> None:
    statement, record = step.statement.parsed, step.scope.tracked(name)
    assert isinstance(statement, AlterTable)
    assert record
    # Not by its place in the binlog, which would give each shard a state of its own.
    change = f"{record.changes + 1}{step.part}"
    wait = Wait(table=name, target=table.name)
    with _merge(step.attempt, table, wait) as (merge, shard):
        if not merge.record.admitted(shard):
            merge.settle(members.join(merge.record, shard, before))
        if not merge.record.admitted(shard):
            raise Parked(wait)
        member = merge.record.members[shard]
        if _precedes(change, member.accepted):
            return
        if member.schema != shard_text(after if member.accepted == change else before):
            raise Problem(
                "ShardStateLost",
                f"the record of {table.name} has another definition for {name} than its "
                "checkpoint has. Raise reload.serial with that table in reload.tables.",
            )
        strict = bool(step.statement.context.sql_mode & _STRICT_MODES)
        merge.settle(
            members.propose(
                merge.record,
                shard,
                change,
                after,
                statement.clauses,
                strict=strict,
                skipped=skipped,
            )
        )
        if not merge.record.accepted(shard, change):
            raise Parked(wait)


def _precedes(change: str, other: str) -> bool:
    """Whether it is an earlier part of the same cut-over."""
    (mine, _, part), (theirs, _, later) = change.partition("+"), other.partition("+")
    return mine == theirs and int(part or 0) < int(later or 0)
