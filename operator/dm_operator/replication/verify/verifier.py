"""Goes through a task's target tables in order, so that another worker can carry on from any."""

import contextlib
import time
from collections.abc import Callable, Collection, Mapping

from dm_operator.api.routing import Router
from dm_operator.api.status import Difference, DifferingRow, TableFinding
from dm_operator.api.task import OnDuplicate
from dm_operator.ledger.records import TableRecord
from dm_operator.mysql.ddl.online import ghost_of, trash_of
from dm_operator.mysql.inspect import definition, list_tables, server_facts
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.contract import Verified, Verify
from dm_operator.replication.verify import findings
from dm_operator.replication.verify.checkpoints import Checkpoints
from dm_operator.replication.verify.comparison import Comparison, Side, explained
from dm_operator.replication.verify.reader import Identity, Reader
from dm_operator.replication.verify.recheck import Rechecker, Verdict
from dm_operator.replication.verify.search import Search
from dm_operator.replication.verify.servers import Servers

SUSPECTS_AT_ONCE = 10_000
ENOUGH_DIFFERENCES = 10_000  # in one table; reloading it is the remedy, however many more there are
_TRIES = 3  # at a table whose schema changes meanwhile
_REPORT_SECONDS = 1.0


def verify(job: Verify, report: Callable[[Verified], None]) -> None:
    """The last report has the result. Raises `Problem`."""
    with contextlib.closing(Servers(job)) as servers:
        _Verifier(job, servers, report).run()


class _Verifier:
    def __init__(self, job: Verify, servers: Servers, report: Callable[[Verified], None]) -> None:
        self._config = config = job.config
        self._servers = servers
        self._report = report
        self._routers = {name: Router(config, name) for name in config.source_names}
        self._checkpoints = Checkpoints(servers, config, self._tell)
        self._tally, self._after = job.so_far.tally, job.so_far.after
        self._rows = 0  # of the table at hand
        self._told = time.monotonic()

    def run(self) -> None:
        # Listed first: a table that is created later may rightly be unknown to the ledger.
        selected = self._selected()
        self._checkpoints.catch_up(self._config.source_names)
        records = self._checkpoints.tables()
        shards: dict[TableName, set[Shard]] = {}
        for shard, record in records.items():
            shards.setdefault(record.target, set()).add(shard)
        targets = {record.target for record in records.values() if record.tracked}
        for shard, target in selected.items():
            if not _helper(shard, records):
                shards.setdefault(target, set()).add(shard)
                targets.add(target)
        todo = sorted(name for name in targets if self._after is None or name > self._after)
        total = self._tally.tables + len(todo)
        self._tally = self._tally.model_copy(update={"total_tables": total})
        for target in todo:
            finding = self._table(target, shards[target])
            self._tally = findings.with_table(self._tally, finding, self._rows)
            self._after, self._rows = target, 0
            self._tell()
        self._report(Verified(tally=self._tally, after=self._after))

    def _selected(self) -> dict[Shard, TableName]:
        """By the rules alone, so that a table which the replicator overlooked is not overlooked."""
        return {
            Shard(source, name): target
            for source, router in self._routers.items()
            for name in list_tables(self._servers[source])
            if (target := router.route(name))
        }

    def _table(self, target: TableName, shards: Collection[Shard]) -> TableFinding:
        why = "its schema kept changing."
        for _ in range(_TRIES):
            self._rows = 0
            state = self._state(target, shards)
            try:
                finding = self._compare(target, shards, *state)
            except Problem as problem:
                if problem.transient:
                    raise
                finding, why = None, problem.message
            if finding is None or finding.different_rows or finding.unchecked:
                self._checkpoints.catch_up({shard.source for shard in shards})
            if self._state(target, shards) == state:
                if finding:
                    return finding
                break
        self._rows = 0
        return TableFinding(
            table=str(target), unchecked=f"all of it: {why}"[: 4 * findings.TEXT_LIMIT]
        )

    def _state(
        self, target: TableName, shards: Collection[Shard]
    ) -> tuple[str | None, dict[Shard, TableRecord]]:
        records = {shard: self._checkpoints.record(shard) for shard in shards}
        tracked = {s: r for s, r in records.items() if r and r.tracked and r.target == target}
        return definition(self._servers[None], target), tracked

    def _compare(
        self,
        target: TableName,
        shards: Collection[Shard],
        created: str | None,
        records: Mapping[Shard, TableRecord],
    ) -> TableFinding:
        strays = [
            f"{shard.source}: {shard.table}"
            for shard in sorted(set(shards) - records.keys())
            if self._routers[shard.source].route(shard.table) == target
            and definition(self._servers[shard.source], shard.table)
        ]
        if strays:
            raise Problem("NotCopied", f"the task has not copied {', '.join(strays[:5])}.")
        if not records:  # dropped meanwhile
            return TableFinding(table=str(target))
        if created is None:
            raise Problem("NoTargetTable", "the target has no such table.")
        side = Side(source=None, table=target, schema=parse_create_table(created))
        alike = server_facts(self._servers[None]).flavour != "TiDB"
        # The ledger's definitions lack what a source did unlogged, or after a Full task's copy.
        live = {definition(self._servers[shard.source], shard.table) for shard in records}
        schemas = [parse_create_table(text) for text in live if text]
        return self._search(Comparison.of(side, records, live=schemas, alike_servers=alike), shards)

    def _search(self, comparison: Comparison, shards: Collection[Shard]) -> TableFinding:
        reader = Reader(self._servers, comparison)
        rechecker = Rechecker(self._servers, self._checkpoints, comparison, reader)
        excuses = {
            shard: explained(self._routers[shard.source], shard.table, keyed=bool(comparison.key))
            for shard in shards
        }
        unchecked = (
            comparison.unchecked
            and f"the columns {comparison.unchecked}"[: 4 * findings.TEXT_LIMIT]
        )
        finding = TableFinding(table=str(comparison.target), unchecked=unchecked)
        suspects: list[Identity] = []
        notes: set[str] = set()

        def recheck() -> TableFinding:
            some = set(suspects[:SUSPECTS_AT_ONCE])
            del suspects[:SUSPECTS_AT_ONCE]
            verdicts = rechecker.recheck(some)
            rows = [_row(reader.show(key), v, excuses) for key, v in verdicts.items()]
            sure = [
                r for r, v in zip(rows, verdicts.values(), strict=True) if v.certain or r.filtered
            ]
            notes.update(filter(None, (self._note(comparison, v) for v in verdicts.values())))
            return findings.with_rows(finding, sure, undecided=len(rows) - len(sure))

        for stretch in Search(self._servers, comparison, reader).stretches():
            self._rows += stretch.rows
            suspects += stretch.suspects
            while len(suspects) >= SUSPECTS_AT_ONCE and finding.different_rows < ENOUGH_DIFFERENCES:
                finding = recheck()
            if finding.different_rows >= ENOUGH_DIFFERENCES:
                notes.add("The search stopped here, so more rows may differ.")
                break
            self._tell()
        else:
            finding = recheck()
        return finding.model_copy(update={"note": " ".join(sorted(notes))})

    def _note(self, comparison: Comparison, verdict: Verdict) -> str:
        if comparison.key and len(verdict.holders) > 1:
            chosen = self._config.load.on_duplicate is not OnDuplicate.ERROR
            because = f", as onDuplicate: {self._config.load.on_duplicate} allows" if chosen else ""
            return f"Several shards have the same key, and the target keeps one row{because}."
        if (
            verdict.certain
            and verdict.difference is Difference.EXTRA
            and len(comparison.shards) > 1
        ):
            return "A merged table keeps the rows of a shard that was dropped or truncated."
        if not self._checkpoints.following:
            return "A Full task does not copy what the source has written since its snapshot."
        return ""

    def _tell(self, doing: str = "") -> None:
        if time.monotonic() - self._told >= _REPORT_SECONDS:
            self._told = time.monotonic()
            self._report(
                Verified(tally=self._tally, after=self._after, rows=self._rows, doing=doing)
            )


def _helper(shard: Shard, records: Mapping[Shard, TableRecord]) -> bool:
    """Whether it is an online schema change's working copy, which the task rightly leaves out."""
    real = ghost_of(shard.table) or trash_of(shard.table)
    return real is not None and Shard(shard.source, real) in records


def _row(key: str, verdict: Verdict, excuses: Mapping[Shard, set[Difference]]) -> DifferingRow:
    holders = [Shard(side.source or "", side.table) for side in verdict.holders]
    # Any shard may have had a row that only the target has now.
    culprits = excuses if verdict.difference is Difference.EXTRA else holders
    return DifferingRow(
        key=key[: findings.TEXT_LIMIT],
        difference=verdict.difference,
        sources=tuple(map(str, verdict.holders[:3])),
        filtered=any(verdict.difference in excuses[shard] for shard in culprits),
    )
