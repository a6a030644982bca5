"""What one shard tells its merged table. Each call raises `Parked` if the shard must wait."""

from collections.abc import Mapping

from dm_operator.ledger.journal import Journal
from dm_operator.ledger.records import TableRecord, Wait
from dm_operator.mysql.names import Shard, TableName
from dm_operator.problem import Problem
from dm_operator.replication.merge.state import Merge, Merges
from dm_operator.replication.tables.policy import Alters
from dm_operator.replication.tables.shaping import shaped_schema
from dm_operator.replication.tables.targets import TargetTable
from dm_operator.sharding import members
from dm_operator.sharding.record import shard_text


class Parked(Exception):
    def __init__(self, name: TableName, table: TargetTable) -> None:
        super().__init__(name)
        self.wait = Wait(table=name, target=table.name)


class Shards:
    """A table whose changes are not coordinated has nothing to be told."""

    def __init__(self, merges: Merges) -> None:
        self._merges = merges

    def join(self, table: TargetTable, name: TableName, record: TableRecord) -> None:
        if table.policy.alters is Alters.PROPOSE:
            merge, shard = self._open(table, name)
            merge.settle_arrival(members.arrive(merge.record, shard, shaped_schema(name, record)))
            if not merge.record.admitted(shard):
                raise Parked(name, table)

    def leave(self, table: TargetTable, name: TableName) -> None:
        if table.policy.alters is Alters.PROPOSE:
            merge, shard = self._open(table, name)
            merge.settle(members.leave(merge.record, shard))

    def rename(
        self, table: TargetTable, moves: Mapping[TableName, TableName], journal: Journal
    ) -> None:
        if moves and table.policy.alters is Alters.PROPOSE:
            merge, (source, _) = self._open(table, next(iter(moves)))
            names = {Shard(source, old): Shard(source, new) for old, new in moves.items()}
            journal.renaming([*moves, *moves.values()])
            merge.settle(members.rename(merge.record, names, journal.change))

    def propose(self, table: TargetTable, name: TableName, change: members.Proposal) -> None:
        merge, shard = self._open(table, name)
        if not merge.record.admitted(shard):
            merge.settle(members.join(merge.record, shard, change.before))
        if not merge.record.admitted(shard):
            raise Parked(name, table)
        member = merge.record.members[shard]
        if _precedes(change.id, member.accepted):
            return
        expected = change.after if member.accepted == change.id else change.before
        if member.schema != shard_text(expected):
            raise Problem(
                "ShardStateLost",
                f"etcd's record of the merged table {table.name} and the target's checkpoint "
                f"disagree on the definition of {name}. Raise reload.serial, and name "
                f"{table.name} in reload.tables.",
            )
        merge.settle(
            members.propose(
                merge.record,
                shard,
                change.id,
                change.after,
                change.clauses,
                strict=change.strict,
                skipped=change.skipped,
            )
        )
        if not merge.record.accepted(shard, change.id):
            raise Parked(name, table)

    def _open(self, table: TargetTable, name: TableName) -> tuple[Merge, Shard]:
        if merge := self._merges.open(table):
            return merge, Shard(table.session.key.source, name)
        raise Parked(name, table)


def _precedes(change: str, other: str) -> bool:
    """Whether it is an earlier part of the same cut-over."""
    (mine, _, part), (theirs, _, later) = change.partition("+"), other.partition("+")
    return mine == theirs and int(part or 0) < int(later or 0)
