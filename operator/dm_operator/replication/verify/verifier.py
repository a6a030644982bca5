"""Goes through a task's target tables in order, so that another worker can carry on from any."""

import contextlib
import time
from collections.abc import Callable

from dm_operator.api.task import Mode, Throttle
from dm_operator.mysql.inspect import list_tables
from dm_operator.mysql.names import Shard, TableName
from dm_operator.replication.contract import Verified, Verify
from dm_operator.replication.tables.tracked import helper_for
from dm_operator.replication.throttle import Throttler
from dm_operator.replication.verify import findings
from dm_operator.replication.verify.checkpoints import Checkpoints
from dm_operator.replication.verify.record import compare_and_record
from dm_operator.replication.verify.servers import Servers
from dm_operator.replication.verify.table import Result, TableVerifier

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
        self._throttler = Throttler(limits, self._tell)
        self._tables = TableVerifier(
            servers, config, self._checkpoints, self._throttler, self._tell
        )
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
        todo = sorted(name for name in targets if self._after is None or name > self._after)
        total = self._tally.tables + len(todo)
        self._tally = self._tally.model_copy(update={"total_tables": total})
        for target in todo:
            finding = self._compare(target, shards[target]).finding
            self._tally = findings.with_table(self._tally, finding, self._tables.rows)
            self._after, self._tables.rows = target, 0
            self._tell()
        self._report(Verified(tally=self._tally, after=self._after))

    def _selected(self) -> dict[str, dict[TableName, TableName]]:
        """By the rules alone, so that a table which the replicator overlooked is not overlooked."""
        return {
            source: {n: to for n in list_tables(self._servers[source]) if (to := router.route(n))}
            for source, router in self._tables.routers.items()
        }

    def _compare(self, table: TableName, shards: set[Shard]) -> Result:
        if not self._checkpoints.following:  # the source's later writes are no divergence
            return self._tables.verify(table, shards)
        task = self._config.namespace, self._config.name
        return compare_and_record(self._tables, self._servers[None], task, table, shards)

    def _tell(self, doing: str = "") -> None:
        if time.monotonic() - self._told >= _REPORT_SECONDS:
            self._told, rows = time.monotonic(), self._tables.rows
            doing = doing or self._throttler.why or ""
            self._report(Verified(tally=self._tally, after=self._after, rows=rows, doing=doing))
