"""A merged table's state, and the ALTERs that it asks for. Nothing else reads or writes that state.

The record is in etcd. The table's claim on the target holds the record's token, and a digest of it
while no change is unfinished, which tell a lost or an outdated record from the right one.

Whoever holds the target table's lock does the work, so there is no coordinator to wait for, and
the lock's session is the one that runs the ALTER: a worker that lost the lock cannot run it.
"""

import contextlib
import secrets
import time
from dataclasses import replace
from functools import lru_cache

from dm_operator.api.config import TaskConfig
from dm_operator.ledger.records import Phase
from dm_operator.ledger.tables import CHECKPOINTS, SUBTASKS, task_tables
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.contract import Host
from dm_operator.replication.tables.shaping import shaped_schema
from dm_operator.replication.tables.targets import TargetTable
from dm_operator.sharding import inflight
from dm_operator.sharding.decide import Accept, Alter, Idle, decide
from dm_operator.sharding.members import leave
from dm_operator.sharding.record import Member, MergeRecord, shard_text
from dm_operator.sharding.roster import Roster
from dm_operator.sharding.stored import StoredMerge, at_rest

_UNREADABLE = ("CorruptRecord", "NewerFormat")
_REGISTRY_SECONDS = 1

_decode = lru_cache(maxsize=8)(StoredMerge.decode)


class Merges:
    """The merged tables of one attempt."""

    def __init__(self, config: TaskConfig, host: Host) -> None:
        self.config = config
        self.host = host
        self.unsettled: frozenset[TableName] = frozenset()
        """Those that had something left to do when last seen."""
        self._unregistered: dict[TableName, tuple[tuple[str, ...], float]] = {}

    def open(self, table: TargetTable) -> "Merge | None":
        """None if its record cannot be read. The operator reports that, and other tables go on."""
        try:
            return Merge(self, table)
        except Problem as problem:
            if problem.reason not in _UNREADABLE:
                raise
        return None

    def revision(self, name: TableName) -> int:
        return self.host.read_merge(name)[1]

    def peek(self, name: TableName) -> tuple[MergeRecord | None, int]:
        """The record and its revision, without the table's lock."""
        data, revision = self.host.read_merge(name)
        with contextlib.suppress(Problem):
            return _decode(data).record if data else None, revision
        return None, revision

    def unregistered(self, table: TargetTable) -> tuple[str, ...]:
        """The sources that may have shards of this table which the record does not know yet."""
        sources, when = self._unregistered.get(table.name, (None, 0.0))
        if sources is None or (sources and time.monotonic() - when > _REGISTRY_SECONDS):
            sources = self._read_unregistered(table)
            self._unregistered[table.name] = sources, time.monotonic()
        return sources

    def _read_unregistered(self, table: TargetTable) -> tuple[str, ...]:
        config, target = self.config, table.session.target
        task = table.session.key[:2]
        listed = {s for (s,), r in SUBTASKS.under(target, task).items() if r.has_listed(config, s)}
        parked = {key for key, lane in CHECKPOINTS.under(target, task).items() if lane.waits}
        arriving = {
            source
            for source, tables in task_tables(target, *task).items()
            for its in tables.values()
            if its.phase is Phase.WAITING and its.target == table.name
            if (source, its.lane) not in parked
        }
        return tuple(s for s in config.source_names if s not in listed or s in arriving)


class Merge:
    """Lives only while the table's lock is held."""

    def __init__(self, merges: Merges, table: TargetTable) -> None:
        self._merges = merges
        self._table = table
        data, self._revision = merges.host.read_merge(table.name)
        token = table.claim.merge_token
        stored = _decode(data) if data and token else None
        self._stored = stored if stored and stored.token == token else None
        self._token = token or secrets.token_hex(8)
        record = self._stored.record if self._stored else self._rebuilt()
        sources = set(merges.config.source_names)
        if removed := [shard for shard in record.members if shard.source not in sources]:
            record = leave(record, *removed)
        self.record = inflight.observe(record, self._actual())

    def settle(self, record: MergeRecord) -> None:
        """Store `record`, and take every step that it allows."""
        # Finding out means reading every source's ledger, and only a change can wait for one.
        waiting_for = () if at_rest(record) else self._merges.unregistered(self._table)
        while True:
            decision = decide(record, self._merges.config.shard_mode, waiting_for)
            if isinstance(decision, Accept):
                record = decision.record
            elif isinstance(decision, Alter):
                self._store(decision.record, waiting_for)
                record = self._alter(decision)
            else:
                break
        self._store(record, waiting_for)
        if isinstance(decision, Idle) and not waiting_for:
            self._merges.unsettled -= {self._table.name}
        else:
            self._merges.unsettled |= {self._table.name}

    def settle_arrival(self, record: MergeRecord) -> None:
        """A shard that changes nothing can be let in without asking who else is to come."""
        config = self._merges.config
        decision = decide(record, config.shard_mode, config.source_names)
        if isinstance(decision, Accept) and at_rest(decision.record):
            record = decision.record
        self.settle(record)

    def _alter(self, decision: Alter) -> MergeRecord:
        try:
            with self._table.changing():
                self._table.session.ddl(decision.sql)
        except SqlError as error:
            if error.transient:
                raise
            return inflight.fail(decision.record, error.message)
        return inflight.confirm(decision.record, self._actual())

    def _store(self, record: MergeRecord, unregistered: tuple[str, ...]) -> None:
        """The target never says that nothing is pending while etcd says otherwise."""
        table, self.record = self._table, record
        stored = StoredMerge(record=record, token=self._token, unregistered=unregistered)
        rest = at_rest(record)
        if stored != self._stored:
            if table.claim.merge_at_rest is not None and rest is None:
                table.save(table.claim.but(merge_at_rest=None))
            table.session.confirm()
            revision = self._merges.host.swap_merge(table.name, self._revision, stored.encode())
            if revision is None:
                message = f"the record of {table.name} changed under its lock. Reading it again."
                raise Problem("RecordChanged", message, transient=True)
            self._stored, self._revision = stored, revision
        claim = table.claim.but(merge_token=self._token, merge_at_rest=rest)
        if claim != table.claim:
            table.save(claim)

    def _actual(self) -> TableSchema:
        text = self._table.definition()
        if text is None:
            raise Problem(
                "TargetIncompatible",
                f"the merged table {self._table.name} is gone from the target. Restore it, or "
                "raise reload.serial to create and copy it anew.",
            )
        return parse_create_table(text)

    def _rebuilt(self) -> MergeRecord:
        """From the definitions that the ledger has, where those are known to be the whole truth."""
        table, task = self._table, self._table.session.key[:2]
        members = {
            Shard(source, name): Member(schema=shard_text(shaped_schema(name, its)))
            for source, tables in task_tables(table.session.target, *task).items()
            for name, its in tables.items()
            if its.tracked and its.target == table.name
            if source in self._merges.config.source_names
        }
        record = replace(MergeRecord.create(table.name, self._actual()), members=Roster.of(members))
        if table.claim.merge_token and at_rest(record) != table.claim.merge_at_rest:
            raise Problem(
                "ShardStateLost",
                f"etcd has no record of the merged table {table.name}, whose shards were in the "
                "middle of a schema change. Restore etcd, or give the shards one definition and "
                "raise reload.serial with that table in reload.tables.",
            )
        return record
