"""Goes through a task's target tables in order, so that another worker can carry on from any."""

import contextlib
import json
import time
from collections.abc import Callable

from dm_operator.api.status import TableFinding
from dm_operator.api.task import Mode, Throttle
from dm_operator.mysql.inspect import list_tables
from dm_operator.mysql.names import Shard, TableName
from dm_operator.problem import Problem
from dm_operator.replication.contract import Verified, Verify
from dm_operator.replication.tables.tracked import helper_for
from dm_operator.replication.throttle import Throttler
from dm_operator.replication.verify import findings
from dm_operator.replication.verify.checkpoints import Checkpoints
from dm_operator.replication.verify.record import compare_and_record
from dm_operator.replication.verify.repair import repair
from dm_operator.replication.verify.servers import Servers
from dm_operator.replication.verify.sweep import Pace
from dm_operator.replication.verify.table import EVERYTHING, Scope, TableVerifier

_REPORT_SECONDS = 1.0


def verify(
    job: Verify, report: Callable[[Verified], None], limits: Callable[[], Throttle] = Throttle
) -> None:
    """The last report has the result. Raises `Problem`."""
    servers = Servers(lambda source: job.sources[source] if source else job.target)
    with contextlib.closing(servers):
        _Verifier(job, servers, report, limits).run()


class _Verifier:
    def __init__(
        self,
        job: Verify,
        servers: Servers,
        report: Callable[[Verified], None],
        limits: Callable[[], Throttle],
    ) -> None:
        self._config = config = job.config
        self._servers = servers
        self._report = report
        following = () if config.mode is Mode.FULL else config.source_names
        self._checkpoints = Checkpoints(servers, config, following, self._tell)
        self._pace = Pace(Throttler(limits, self._tell), self._tell)
        self._tables = TableVerifier(servers, config, self._checkpoints, self._pace)
        self._job, self._partway = job, job.so_far.partway
        self._tally, self._after = job.so_far.tally, job.so_far.after
        self._told = time.monotonic()

    def run(self) -> None:
        # Listed first: a table that is created later may rightly be unknown to the ledger.
        selected = self._selected()
        self._checkpoints.catch_up()
        shards: dict[TableName, set[Shard]] = {}
        targets = set[TableName]()
        for source, records in self._checkpoints.tables().items():
            for name, record in records.items():
                shards.setdefault(record.target, set()).add(Shard(source, name))
                targets |= {record.target} if record.tracked else set()
            for name, target in selected[source].items():
                if not helper_for(name, records):
                    shards.setdefault(target, set()).add(Shard(source, name))
                    targets.add(target)
        targets = self._named(targets, shards) if self._job.tables else targets
        todo = sorted(name for name in targets if self._after is None or name > self._after)
        total = self._tally.tables + len(todo)
        self._tally = self._tally.model_copy(update={"total_tables": total})
        for target in todo:
            finding = self._compare(target, shards[target])
            self._tally = findings.with_table(self._tally, finding, self._pace.rows)
            self._after, self._partway = target, ""
            self._pace.rows, self._pace.equal_up_to = 0, None
            self._tell()
        self._report(Verified(tally=self._tally, after=self._after))

    def _named(
        self, targets: set[TableName], shards: dict[TableName, set[Shard]]
    ) -> set[TableName]:
        """A source table's name stands for its target, unless a target has that name."""
        found = set[TableName]()
        for name in self._job.tables:
            fed = {t for t in targets if any(shard.table == name for shard in shards[t])}
            if not (its := {name} & targets or fed):
                raise Problem(
                    "InvalidQuestion",
                    f"the task has no table {name.plain}. kubectl dm tables lists them.",
                )
            found |= its
        return found

    def _selected(self) -> dict[str, dict[TableName, TableName]]:
        """By the rules alone, so that a table which the replicator overlooked is not overlooked."""
        return {
            source: {n: to for n in list_tables(self._servers[source]) if (to := router.route(n))}
            for source, router in self._tables.routers.items()
        }

    def _compare(self, table: TableName, shards: set[Shard]) -> TableFinding:
        if self._job.repair:
            return repair(self._tables, table, shards)
        scope = EVERYTHING
        if self._partway:
            stamp, bound, rows = json.loads(self._partway)
            scope = Scope(spans=[(tuple(map(bytes.fromhex, bound)), None)], stamp=stamp, rows=rows)
        if not self._checkpoints.following:  # the source's later writes are no divergence
            return self._tables.verify(table, shards, scope).finding
        return compare_and_record(self._tables, table, shards, scope).finding

    def _tell(self, doing: str = "") -> None:
        if time.monotonic() - self._told < _REPORT_SECONDS:
            return
        pace, self._told = self._pace, time.monotonic()
        if pace.equal_up_to:
            bound, rows = pace.equal_up_to
            self._partway = json.dumps([self._tables.stamp, [part.hex() for part in bound], rows])
        self._report(
            Verified(
                tally=self._tally,
                after=self._after,
                rows=pace.rows,
                partway=self._partway,
                doing=doing or pace.throttler.why or "",
            )
        )
