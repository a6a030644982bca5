"""A subtask's own comparisons: of suspect tables at once, and of all on `verify.interval`."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping

from dm_operator.api.task import Mode
from dm_operator.ledger import health, locks
from dm_operator.ledger.catalog import Catalog
from dm_operator.ledger.records import Health, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.ledger.tables import task_tables
from dm_operator.mysql.connection import Endpoint
from dm_operator.mysql.names import Shard, TableName
from dm_operator.problem import Problem
from dm_operator.replication.connections import AttemptEnded, Connections
from dm_operator.replication.contract import Host, Job
from dm_operator.replication.verify.checkpoints import Checkpoints
from dm_operator.replication.verify.record import (
    at_rest,
    compare_and_record,
    comparing_lock,
    is_unfinished,
)
from dm_operator.replication.verify.servers import Servers
from dm_operator.replication.verify.sweep import Pace
from dm_operator.replication.verify.table import TableVerifier

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
# A table that differs is compared again, since a person may have mended it, but not all the time.
AGAIN_SECONDS = 15.0
_AGAIN_FACTOR = 50
_RETRY_SECONDS = 1.0
_CATCH_UP_SECONDS = 30  # for a source that may be paused, while other tables wait their turn


def due_at(table: Health, interval: float | None) -> float:
    if table.recheck or (table.mend and not table.obstacle):
        return 0
    if table.difference or (table.troubled and table.obstacle):
        return table.compared_at + max(AGAIN_SECONDS, _AGAIN_FACTOR * table.seconds)
    if table.troubled:
        return 0
    return table.compared_at + interval if interval else math.inf


def recheck(session: Session, catalog: Catalog, *, following: bool) -> None:
    """An edit or a retry may be the remedy, so what differed no longer waits for a person."""
    stalled = [name for name, table in catalog.troubles.items() if table.stalled]
    if not stalled:
        return
    task = session.key[:2]
    every = task_tables(session.target, *task)
    others = {r.target for tables in every.values() for r in tables.values() if r.tracked}
    mine = {r.target for r in catalog.tables.values() if following or r.loading}
    session.begin()
    for name in sorted(name for name in stalled if name in mine or name not in others):
        health.change(session.target, task, name, lambda h: h.but(recheck=True, failed_mends=0))
    session.commit()
    catalog.revisit(session)


class Auditor:
    """It shares the work with the other sources' auditors, by a lock for each table."""

    def __init__(self, job: Job, host: Host, catalog: Catalog, connections: Connections) -> None:
        self._job = job
        self._host = host
        self._catalog = catalog
        self._connections = connections
        self._config = config = job.config
        self._task = config.namespace, config.name
        full = config.mode is Mode.FULL
        self._following = (job.source_name,) if full else config.source_names
        self._interval = None if full or not config.verify else config.verify.seconds
        self._routine_at = 0.0 if self._interval else math.inf
        self._ended = threading.Event()
        self._servers: Servers | None = None
        self._waits_since: float | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        threading.Thread(target=self._run, name="auditor", daemon=True).start()
        try:
            yield
        finally:
            self._ended.set()
            if servers := self._servers:
                servers.cut()

    def _run(self) -> None:
        # All the sources of a merged table learn of a doubt together, and one is enough.
        turn = 0.05 * self._config.source_names.index(self._job.source_name)
        pause = TICK_SECONDS
        while not self._ended.wait(pause):
            pause = TICK_SECONDS
            self._catalog.troubled.clear()
            if not (self._catalog.troubles or self._has_work()):
                self._catalog.troubled.wait(10 * TICK_SECONDS)
            if not self._has_work() or self._ended.wait(turn):
                continue
            try:
                pause = TICK_SECONDS if self._audit() else _RETRY_SECONDS + 2 * turn
            except AttemptEnded:
                return
            except Problem as problem:
                if not self._ended.is_set():
                    log.warning("a comparison ended early, and will be repeated: %s", problem)
                pause = 5 * _RETRY_SECONDS
            except BaseException as error:
                self._connections.fail(error)
                return

    def _has_work(self) -> bool:
        troubles, now = self._catalog.troubles, time.time()
        due = {name for name, table in troubles.items() if due_at(table, None) <= now}
        if due:
            due -= {r.target for r in self._catalog.tables.values() if is_unfinished(r)}
        return bool(due) or now >= self._routine_at

    def _audit(self) -> bool:
        """Return whether any table was compared."""
        with contextlib.closing(Servers(self._endpoint)) as servers:
            self._servers = servers
            self._check()
            checkpoints = Checkpoints(servers, self._config, self._following, self._waiting)
            verifier = TableVerifier(
                servers, self._config, checkpoints, Pace(self._connections.throttler, self._check)
            )
            records: dict[TableName, dict[Shard, TableRecord]] = {}
            for source, tables in checkpoints.tables().items():
                for name, record in tables.items():
                    records.setdefault(record.target, {})[Shard(source, name)] = record
            compared = False
            for table in self._due(servers, records):
                shards, lock = records.get(table, {}), comparing_lock(table)
                if not locks.take(servers[None], lock, 0):
                    continue
                its = health.get(servers[None], self._task, table)
                if due_at(its, self._interval) <= time.time() and at_rest(its, shards):
                    with contextlib.suppress(_Behind):
                        checkpoints.catch_up(shards)
                        compare_and_record(verifier, table, shards)
                        self._catalog.expire()
                        compared = True
                locks.release(servers[None], lock)
                if compared and not its.troubled and self._catalog.troubles.keys() - {table}:
                    break  # suspects go before the routine
            return compared

    def _due(
        self, servers: Servers, records: Mapping[TableName, Mapping[Shard, TableRecord]]
    ) -> list[TableName]:
        """Of this source's tables and of those that no source has any more, suspects first."""
        known = health.read(servers[None], self._task, only_troubled=not self._interval)
        mine = {r.target for r in self._catalog.tables.values() if r.tracked}
        orphans = {
            name
            for name, table in known.items()
            if table.troubled and not any(r.tracked for r in records.get(name, {}).values())
        }
        due = {n: due_at(known.get(n, Health()), self._interval) for n in mine | orphans}
        if self._interval:
            # A table may be created meanwhile.
            self._routine_at = min([*due.values(), time.time() + min(self._interval, 60)])
        return sorted((n for n in due if due[n] <= time.time()), key=lambda n: (due[n], n))

    def _endpoint(self, source: str | None) -> Endpoint:
        if source is None:
            return self._job.target
        if source == self._job.source_name and isinstance(self._job.source, Endpoint):
            return self._job.source
        return self._host.endpoint(self._config.namespace, self._config.source(source).server)

    def _check(self) -> None:
        if self._ended.is_set():
            raise AttemptEnded

    def _waiting(self, what: str) -> None:
        self._check()
        now = time.monotonic()
        since, self._waits_since = self._waits_since or now, None
        if what and now - since > _CATCH_UP_SECONDS:
            raise _Behind
        self._waits_since = since if what else None


class _Behind(Exception):
    pass
