"""Watching the merged tables that a subtask waits on, and waking the shards whose turn has come."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator

from dm_operator.api.task import ShardMode
from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import Lane, Phase
from dm_operator.ledger.session import Session
from dm_operator.ledger.tables import claims
from dm_operator.mysql.names import Shard, TableName
from dm_operator.replication.merge.state import Merge, Merges
from dm_operator.replication.tables.shaping import shaped_schema
from dm_operator.replication.tables.targets import Targets
from dm_operator.sharding import inflight, members
from dm_operator.sharding.record import MergeRecord

_POLL_SECONDS = 0.1
# No record changes when a source registers or a person mends the target, so look again.
_REVISIT_SECONDS = 2
_RETRY_SECONDS = 30


class Parking:
    def __init__(
        self, session: Session, catalog: Catalog, targets: Targets, merges: Merges
    ) -> None:
        self._catalog = catalog
        self._targets = targets
        self._merges = merges
        self._session = session
        self._seen: dict[TableName, int] = {}
        self._polled = self._revisited = self._retried = time.monotonic()

    def start(self) -> None:
        """Bring the records in line with the config, and let every parked shard try again."""
        catalog = self._catalog
        mine: dict[TableName, list[TableName]] = defaultdict(list)
        for name, record in catalog.tables.items():
            for target in record.left:
                mine[target] += []
            mine[record.target] += [name] * (record.phase is not Phase.RELEASED)
        for target, claim in claims(self._session.target, *self._session.key[:2]).items():
            if target in mine and claim.merged:
                self._register(target, mine[target])
        self._wake({lane for lane, its in catalog.lanes.items() if its.waits})

    def due(self) -> bool:
        """Whether `wake` has work. Cheap enough to ask after every transaction."""
        now = time.monotonic()
        if now - self._polled < _POLL_SECONDS:
            return False
        self._polled = now
        targets = self._awaited()
        if now - self._revisited > _REVISIT_SECONDS and (targets or self._merges.unsettled):
            return True
        return any(self._merges.revision(t) != self._seen.get(t) for t in targets)

    def wake(self) -> None:
        now, awaited = time.monotonic(), self._awaited()
        retry = now - self._retried > _RETRY_SECONDS
        if now - self._revisited > _REVISIT_SECONDS:
            self._revisited = now
            self._retried = now if retry else self._retried
            for target in {*self._merges.unsettled, *awaited}:
                with self._merge(target) as merge:
                    if merge:
                        merge.settle(inflight.retry(merge.record) if retry else merge.record)
        else:
            retry = False
        ready: set[int] = set()
        for target, lanes in awaited.items():
            record, self._seen[target] = self._merges.peek(target)
            if record:
                ready |= self._free(record, lanes, retry=retry)
        self._wake(ready)

    def _free(self, record: MergeRecord, lanes: dict[int, Lane], *, retry: bool) -> set[int]:
        pending = record.members.having(state for state in record.members.states if state.pending)
        source = self._session.key.source
        held = {shard.table for shard in pending if shard.source == source}
        # A table that waits for its snapshot has no binlog to tell us that it was mended.
        return {
            number
            for number, lane in lanes.items()
            if (lane.waits and lane.waits.table not in held) or (retry and lane.position is None)
        }

    def _awaited(self) -> dict[TableName, dict[int, Lane]]:
        found: dict[TableName, dict[int, Lane]] = defaultdict(dict)
        for number, lane in self._catalog.lanes.items():
            if lane.waits:
                found[lane.waits.target][number] = lane
        return found

    def _wake(self, lanes: set[int]) -> None:
        catalog = self._catalog
        if lanes:
            woken = {lane: catalog.lanes[lane].but(waits=None) for lane in lanes}
            catalog.commit(self._session, Edit(lanes=woken))

    def _register(self, target: TableName, names: list[TableName]) -> None:
        source = self._session.key.source
        if self._targets.shard_mode is ShardMode.UNCOORDINATED:
            with self._targets.claimed(self._session, target) as table:
                # The record will be out of date, should the task be coordinated again.
                if table.claim.merge_token:
                    table.save(table.claim.without_merge())
            return
        with self._merge(target) as merge:
            if merge is None:
                return
            # An interrupted rename will run again, and needs its members just as it left them.
            journals = [lane.journal for lane in self._catalog.lanes.values() if lane.journal]
            renaming = {name for journal in journals for name in journal.renaming}
            kept = {Shard(source, name) for name in (*names, *renaming)}
            mine = {shard for shard in merge.record.members if shard.source == source}
            record = members.leave(merge.record, *mine - kept)
            for name in names:
                if (its := self._catalog.tables[name]).tracked and name not in renaming:
                    schema = shaped_schema(name, its)
                    record = members.join(record, Shard(source, name), schema)
            merge.settle(inflight.retry(record))

    @contextlib.contextmanager
    def _merge(self, target: TableName) -> Iterator[Merge | None]:
        """None for a record that cannot be read, which must not hold up the other tables."""
        with self._targets.claimed(self._session, target) as table:
            yield None if table.claim.must_empty else self._merges.open(table)
