"""Comparing one target table with the source tables that feed it."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.api.status import Difference, DifferingRow, TableFinding
from dm_operator.api.task import Mode, OnDuplicate
from dm_operator.ledger import health
from dm_operator.ledger.records import Mend, TableRecord, TargetRecord
from dm_operator.ledger.tables import TARGET_TABLES
from dm_operator.mysql.inspect import definition, has_rows, server_facts
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem, listed
from dm_operator.replication.throttle import LOOK_SECONDS, Throttler
from dm_operator.replication.verify import findings, mending, search
from dm_operator.replication.verify.checkpoints import Checkpoints
from dm_operator.replication.verify.comparison import Comparison, Side, explained
from dm_operator.replication.verify.reader import Identity, Reader, Span
from dm_operator.replication.verify.recheck import Rechecker, Verdict
from dm_operator.replication.verify.servers import Servers

SUSPECTS_AT_ONCE = 10_000
ENOUGH_DIFFERENCES = 10_000  # in one table; it is copied again, however many more there are
_TRIES = 3  # at a table whose schema changes meanwhile

Excuses = Mapping[Shard, set[Difference]]


@dataclass(frozen=True)
class Result:
    """With neither a `difference` nor an `obstacle`, the rows match."""

    finding: TableFinding
    difference: str = ""
    obstacle: str = ""
    mend: Mend | None = None
    """What would mend the difference, if anything can."""


class TableVerifier:
    """`tell` is called now and then, when `rows` has risen."""

    def __init__(
        self,
        servers: Servers,
        config: TaskConfig,
        checkpoints: Checkpoints,
        throttler: Throttler,
        tell: Callable[[], None],
    ) -> None:
        self._throttler = throttler
        self._servers = servers
        self._config = config
        self._checkpoints = checkpoints
        self._tell = tell
        self.routers = {name: Router(config, name) for name in config.source_names}
        self.rows = 0
        """Compared so far in the table at hand."""

    def verify(self, target: TableName, shards: Collection[Shard]) -> Result:
        """`shards` has those too that no longer feed it, whose filters may explain its rows."""
        why = "its schema kept changing."
        for _ in range(_TRIES):
            self.rows = 0
            state = self._state(target, shards)
            try:
                result = self._compare(target, shards, *state)
            except Problem as problem:
                if problem.transient:
                    raise
                result, why = None, problem.message
            if result is None or result.difference or result.finding.unchecked:
                self._checkpoints.catch_up(shards)
            if self._state(target, shards) == state:
                if result:
                    return result
                break
        self.rows = 0
        return Result(_unchecked(target, why), obstacle=why)

    def _state(
        self, target: TableName, shards: Collection[Shard]
    ) -> tuple[str | None, dict[Shard, TableRecord]]:
        records = {shard: self._checkpoints.record(shard) for shard in shards}
        tracked = {
            shard: record.but(confirmed=True, ghosts={}, helpers=())
            for shard, record in records.items()
            if record and record.tracked and record.target == target
        }
        return definition(self._servers[None], target), tracked

    def _compare(
        self,
        target: TableName,
        shards: Collection[Shard],
        created: str | None,
        records: Mapping[Shard, TableRecord],
    ) -> Result:
        strays = [
            f"{shard.source}: {shard.table}"
            for shard in sorted(set(shards) - records.keys())
            if self.routers[shard.source].route(shard.table) == target
            and definition(self._servers[shard.source], shard.table)
        ]
        if strays:
            raise Problem("NotCopied", f"the task has not copied {', '.join(strays[:5])}.")
        claim = TARGET_TABLES.get(self._servers[None], target)
        if not (records and claim):  # dropped, or no longer selected
            unexplained = claim and claim.merged and not (claim.released or claim.keeps_rows)
            left = unexplained and has_rows(self._servers[None], target)
            difference = "it has rows, and no source table is left" if left else ""
            return Result(TableFinding(table=str(target)), difference)
        if created is None:
            why = "the target has no such table"
            return Result(_unchecked(target, f"{why}."), difference=why)
        side = Side(source=None, table=target, schema=parse_create_table(created))
        alike = server_facts(self._servers[None]).flavour != "TiDB"
        # The ledger's definitions lack what a source did unlogged, or after a Full task's copy.
        live = {definition(self._servers[shard.source], shard.table) for shard in records}
        schemas = [parse_create_table(text) for text in live if text]
        whole = Comparison.of(side, records, live=schemas, alike_servers=alike)
        if whole.lacking:
            why = f"the target lacks the column {listed([*map(quote, whole.lacking)])}"
            return Result(_unchecked(target, f"{why}."), difference=why)
        result, rows = self._judge(whole, shards, records, claim), self.rows
        for group in whole.richer_groups():
            if result.difference or result.obstacle:
                break
            some = {shard: records[shard] for shard in group}
            part = Comparison.of(side, some, alike_servers=alike, partial=True)
            its = self._judge(part, group, some, claim)
            result = its if its.difference or its.obstacle else result
        self.rows = rows
        return result

    def _judge(
        self,
        comparison: Comparison,
        shards: Collection[Shard],
        records: Mapping[Shard, TableRecord],
        claim: TargetRecord,
    ) -> Result:
        reader = Reader(self._servers, comparison)
        finding, spans = self._search(comparison, reader, self._excuses(comparison, shards, claim))
        if finding.different_rows:
            # A source that has finished would never begin its part.
            able = {s: r for s, r in records.items() if s.source in self._checkpoints.following}
            mend = mending.plan(comparison, able, claim, self.routers, spans, reader.range)
            mend = None if self._keeps_own_rows(claim) else mend
            return Result(finding, findings.summary(finding), mend=mend)
        busy = f"{finding.undecided_rows:,} rows were written too often to be compared."
        return Result(finding, obstacle=busy if finding.undecided_rows else "")

    def _excuses(
        self, comparison: Comparison, shards: Collection[Shard], claim: TargetRecord
    ) -> Excuses:
        config, keyed = self._config, bool(comparison.key)
        declared = {Difference.EXTRA} if claim.keeps_rows or comparison.partial else set()
        if claim.their_rows and config.mode is not Mode.INCREMENTAL:
            # Rows that were there before a copy, and that it did not meet, are no source's.
            if config.load.on_duplicate is OnDuplicate.ERROR:
                declared |= {Difference.EXTRA}
            elif self._keeps_own_rows(claim):
                task = config.namespace, config.name
                doubt = health.get(self._servers[None], task, comparison.target.table).doubt
                # Nothing tells a row that the load kept from one that the task has got wrong.
                declared |= {Difference.EXTRA, *[Difference.CHANGED] * (not (doubt and doubt.ours))}
        return {
            shard: declared | explained(self.routers[shard.source], shard.table, keyed=keyed)
            for shard in shards
        }

    def _keeps_own_rows(self, claim: TargetRecord) -> bool:
        ignores = self._config.load.on_duplicate is OnDuplicate.IGNORE
        return ignores and claim.their_rows and not claim.merged

    def _search(
        self, comparison: Comparison, reader: Reader, excuses: Excuses
    ) -> tuple[TableFinding, list[Span]]:
        """Also the spans that have differing rows, in order."""
        rechecker = Rechecker(self._servers, self._checkpoints, comparison, reader)
        unchecked = comparison.unchecked and f"the columns {comparison.unchecked}"
        finding = TableFinding(
            table=str(comparison.target), unchecked=unchecked[: 4 * findings.TEXT_LIMIT]
        )
        suspects: list[tuple[Identity, Span]] = []
        spans: dict[Span, None] = {}
        notes: set[str] = set()

        def recheck() -> TableFinding:
            some = dict(suspects[:SUSPECTS_AT_ONCE])
            del suspects[:SUSPECTS_AT_ONCE]
            verdicts = rechecker.recheck(some.keys())
            rows = {key: _row(reader.show(key), v, excuses) for key, v in verdicts.items()}
            sure = [row for key, row in rows.items() if verdicts[key].certain or row.filtered]
            spans.update({at: None for key, at in some.items() if key in rows})
            notes.update(filter(None, (self._note(comparison, v) for v in verdicts.values())))
            return findings.with_rows(finding, sure, undecided=len(rows) - len(sure))

        self._wait_until_quiet(comparison)
        size = partial(self._throttler.at_once, search.CHUNK_ROWS)
        for stretch in search.Search(self._servers, comparison, reader).stretches(size):
            self.rows += stretch.rows
            self._throttler.spend(stretch.rows)
            self._wait_until_quiet(comparison)
            suspects += ((key, stretch.span) for key in stretch.suspects)
            while len(suspects) >= SUSPECTS_AT_ONCE and finding.different_rows < ENOUGH_DIFFERENCES:
                finding = recheck()
            if finding.different_rows >= ENOUGH_DIFFERENCES:
                notes.add("The search stopped here, so more rows may differ.")
                spans[spans.popitem()[0][0], None] = None
                break
            self._tell()
        else:
            finding = recheck()
        return finding.model_copy(update={"note": " ".join(sorted(notes))}), list(spans)

    def _wait_until_quiet(self, comparison: Comparison) -> None:
        for source in {side.source for side in comparison.shards}:
            while self._throttler.is_busy(self._servers[source]):
                self._tell()
                time.sleep(LOOK_SECONDS)

    def _note(self, comparison: Comparison, verdict: Verdict) -> str:
        if comparison.key and len(verdict.holders) > 1:
            chosen = self._config.load.on_duplicate is not OnDuplicate.ERROR
            because = f", as onDuplicate: {self._config.load.on_duplicate} allows" if chosen else ""
            return f"Several shards have the same key, and the target keeps one row{because}."
        extra = verdict.certain and verdict.difference is Difference.EXTRA
        if extra and len(comparison.shards) > 1:
            return "A merged table keeps the rows of a shard that was dropped or truncated."
        if not self._checkpoints.following:
            return "A Full task does not copy what the source has written since it finished."
        return ""


def _unchecked(target: TableName, why: str) -> TableFinding:
    return TableFinding(table=str(target), unchecked=f"all of it: {why}"[: 4 * findings.TEXT_LIMIT])


def _row(key: str, verdict: Verdict, excuses: Excuses) -> DifferingRow:
    holders = [side.shard for side in verdict.holders]
    # Any shard may have had a row that only the target has now.
    culprits = excuses if verdict.difference is Difference.EXTRA else holders
    return DifferingRow(
        key=key[: findings.TEXT_LIMIT],
        difference=verdict.difference,
        sources=tuple(map(str, verdict.holders[:3])),
        filtered=any(verdict.difference in excuses[shard] for shard in culprits),
    )
