"""A merged table's record, and the ALTERs that it asks for.

Whoever holds the target table's lock does the work, so there is no coordinator to wait for, and
the lock's session is the one that runs the ALTER: a worker that lost the lock cannot run it.
"""

import secrets
import time
from dataclasses import replace
from functools import lru_cache

from dm_operator.ledger.records import Phase, Selection
from dm_operator.ledger.tables import CHECKPOINTS, SUBTASKS, task_tables
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.names import Shard
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.tables.targets import TargetTable
from dm_operator.sharding import inflight
from dm_operator.sharding.decide import Accept, Alter, Idle, decide
from dm_operator.sharding.members import leave
from dm_operator.sharding.record import Member, Record, shard_text
from dm_operator.sharding.roster import Roster
from dm_operator.sharding.stored import Stored, at_rest

UNREADABLE = ("CorruptRecord", "NewerFormat")
_REGISTRY_SECONDS = 1

decode = lru_cache(maxsize=8)(Stored.decode)


class Merge:
    """Lives only while the table's lock is held."""

    def __init__(self, attempt: Attempt, table: TargetTable) -> None:
        self._attempt = attempt
        self._table = table
        data, self._revision = attempt.host.read_merge(table.name)
        token = table.claim.merge_token
        stored = decode(data) if data and token else None
        self._stored = stored if stored and stored.token == token else None
        self._token = token or secrets.token_hex(8)
        record = self._stored.record if self._stored else self._rebuilt()
        sources = set(attempt.config.source_names)
        if removed := [shard for shard in record.members if shard.source not in sources]:
            record = leave(record, *removed)
        self.record = inflight.observe(record, self._actual())

    def settle(self, record: Record) -> None:
        """Store `record`, and take every step that it allows."""
        # Finding out means reading every source's ledger, and only a change can wait for one.
        waiting_for = () if at_rest(record) else self._unregistered()
        while True:
            decision = decide(record, self._attempt.config.shard_mode, waiting_for)
            if isinstance(decision, Accept):
                record = decision.record
            elif isinstance(decision, Alter):
                self._store(decision.record, waiting_for)
                record = self._alter(decision)
            else:
                break
        self._store(record, waiting_for)
        restless = not isinstance(decision, Idle) or bool(waiting_for)
        self._attempt.merges.note(self._table.name, restless=restless)

    def _alter(self, decision: Alter) -> Record:
        try:
            with self._table.changing():
                self._table.session.ddl(decision.sql)
        except SqlError as error:
            if error.transient:
                raise
            return inflight.fail(decision.record, error.message)
        return inflight.confirm(decision.record, self._actual())

    def _store(self, record: Record, unregistered: tuple[str, ...]) -> None:
        """The target never says that nothing is pending while etcd says otherwise."""
        table, self.record = self._table, record
        stored = Stored(record=record, token=self._token, unregistered=unregistered)
        rest = at_rest(record)
        if stored != self._stored:
            if table.claim.merge_at_rest is not None and rest is None:
                table.save(table.claim.but(merge_at_rest=None))
            table.session.confirm()
            revision = self._attempt.host.swap_merge(table.name, self._revision, stored.encode())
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

    def _rebuilt(self) -> Record:
        """From the definitions that the ledger has, where those are known to be the whole truth."""
        table, task = self._table, self._attempt.key[:2]
        members = {
            Shard(source, name): Member(schema=shard_text(parse_create_table(its.definition)))
            for source, tables in task_tables(table.session.target, *task).items()
            for name, its in tables.items()
            if its.tracked and its.target == table.name
            if source in self._attempt.config.source_names
        }
        record = replace(Record.create(table.name, self._actual()), members=Roster.of(members))
        if table.claim.merge_token and at_rest(record) != table.claim.merge_at_rest:
            raise Problem(
                "ShardStateLost",
                f"etcd has no record of the merged table {table.name}, whose shards were in the "
                "middle of a schema change. Restore etcd, or give the shards one definition and "
                "raise reload.serial with that table in reload.tables.",
            )
        return record

    def _unregistered(self) -> tuple[str, ...]:
        """The sources that may have shards of this table which the record has not met."""
        name, known = self._table.name, self._attempt.merges.unregistered
        sources, when = known.get(name, (None, 0.0))
        if sources is None or (sources and time.monotonic() - when > _REGISTRY_SECONDS):
            sources = self._read_unregistered()
            known[name] = sources, time.monotonic()
        return sources

    def _read_unregistered(self) -> tuple[str, ...]:
        config, target = self._attempt.config, self._table.session.target
        task, rules = self._attempt.key[:2], Selection.of(config)
        listed = {key[0] for key, r in SUBTASKS.under(target, task).items() if r.selection == rules}
        parked = {key for key, lane in CHECKPOINTS.under(target, task).items() if lane.waits}
        arriving = {
            source
            for source, tables in task_tables(target, *task).items()
            for its in tables.values()
            if its.phase is Phase.WAITING and its.target == self._table.name
            if (source, its.lane) not in parked
        }
        return tuple(s for s in config.source_names if s not in listed or s in arriving)
