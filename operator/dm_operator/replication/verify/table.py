"""Comparing one target table with the source tables that feed it."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.api.status import Difference, TableFinding
from dm_operator.api.task import OnDuplicate
from dm_operator.ledger import health
from dm_operator.ledger.records import Mend, TableRecord, TargetRecord
from dm_operator.ledger.tables import TARGET_TABLES
from dm_operator.mysql.inspect import definition, has_rows
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem, listed
from dm_operator.replication.tables.shaping import shaped
from dm_operator.replication.verify import excuses, findings, mending
from dm_operator.replication.verify.checkpoints import Checkpoints
from dm_operator.replication.verify.comparison import Comparison, Side
from dm_operator.replication.verify.reader import Reader, Span
from dm_operator.replication.verify.servers import Servers
from dm_operator.replication.verify.sweep import Pace, Sweep, Swept

_TRIES = 3  # at a table whose schema changes meanwhile
_OVERTAKEN = "its schema or its shards kept changing."
_WHOLE: Sequence[Span] = ((None, None),)


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The rest of the table is known to be equal, if the table still has that `stamp`."""

    spans: Sequence[Span] = _WHOLE
    stamp: str = ""
    rows: int = 0
    """Of the rest."""
    repairing: bool = False
    """Then no override excuses a row."""


EVERYTHING = Scope()


@dataclass(frozen=True)
class Result:
    """With neither a `difference` nor an `obstacle`, the rows match."""

    finding: TableFinding
    difference: str = ""
    obstacle: str = ""
    overtaken: bool = False
    """DDL or a new shard kept coming between, which says nothing of the next try."""
    mend: Mend | None = None
    """What would mend the difference, if the task may."""
    swept: Swept | None = None
    records: Mapping[Shard, TableRecord] = field(default_factory=dict)
    claim: TargetRecord | None = None


class TableVerifier:
    def __init__(
        self, servers: Servers, config: TaskConfig, checkpoints: Checkpoints, pace: Pace
    ) -> None:
        self.servers = servers
        self.checkpoints = checkpoints
        self.pace = pace
        self.task = config.namespace, config.name
        self.routers = {name: Router(config, name) for name in config.source_names}
        self.stamp = ""
        """Of the table at hand: its definitions, and the doubts that were cast on it."""
        self._config = config

    def verify(
        self, target: TableName, shards: Collection[Shard], scope: Scope = EVERYTHING
    ) -> Result:
        """`shards` has those too that no longer feed it, whose filters may explain its rows."""
        why = _OVERTAKEN
        for _ in range(_TRIES):
            created, records = state = self._state(target, shards)
            doubts = health.get(self.servers[None], self.task, target).doubts
            shapes = sorted((shard, record.definition) for shard, record in records.items())
            self.stamp = hashlib.sha256(
                repr((target, created, shapes, doubts)).encode()
            ).hexdigest()
            scope = scope if scope.stamp == self.stamp else Scope(repairing=scope.repairing)
            self.pace.rows, self.pace.equal_up_to = scope.rows, None
            try:
                result = self._compare(target, shards, scope, *state)
            except Problem as problem:
                if problem.transient:
                    raise
                result, why = None, problem.message
            if result is None or result.difference or result.finding.unchecked:
                # The rows of a shard that has joined meanwhile would pass for extra ones.
                shards = {*shards, *self.checkpoints.feeding(target)}
                self.checkpoints.catch_up(shards)
            if self._state(target, shards) == state:
                if result:
                    return result
                break
        self.pace.rows = 0
        return Result(_unchecked(target, why), obstacle=why, overtaken=why == _OVERTAKEN)

    def _state(
        self, target: TableName, shards: Collection[Shard]
    ) -> tuple[str | None, dict[Shard, TableRecord]]:
        records = {shard: self.checkpoints.record(shard) for shard in shards}
        tracked = {
            shard: record.but(confirmed=True, ghosts={}, helpers=())
            for shard, record in records.items()
            if record and record.tracked and record.target == target
        }
        return definition(self.servers[None], target), tracked

    def _compare(
        self,
        target: TableName,
        shards: Collection[Shard],
        scope: Scope,
        created: str | None,
        records: Mapping[Shard, TableRecord],
    ) -> Result:
        strays = [
            f"{shard.source}: {shard.table}"
            for shard in sorted(set(shards) - records.keys())
            if self.routers[shard.source].route(shard.table) == target
            and definition(self.servers[shard.source], shard.table)
        ]
        if strays:
            raise Problem("NotCopied", f"the task has not copied {', '.join(strays[:5])}.")
        claim = TARGET_TABLES.get(self.servers[None], target)
        if not (records and claim):  # dropped, or no longer selected
            unexplained = claim and claim.merged and not (claim.released or claim.keeps_rows)
            left = unexplained and has_rows(self.servers[None], target)
            difference = "it has rows, and no source table is left" if left else ""
            return Result(TableFinding(table=str(target)), difference)
        if created is None:
            why = "the target has no such table"
            return Result(_unchecked(target, f"{why}."), difference=why)
        side = Side(source=None, table=target, schema=parse_create_table(created))
        dialects = self.servers.dialects(records)
        # The ledger's definitions lack what a source did unlogged, or after a Full task's copy.
        live = {(definition(self.servers[s.source], s.table), r.shape) for s, r in records.items()}
        schemas = [shaped(target, parse_create_table(text), shape) for text, shape in live if text]
        whole = Comparison.of(side, records, live=schemas, dialects=dialects)
        if whole.lacking:
            why = f"the target lacks the column {listed([*map(quote, whole.lacking)])}"
            return Result(_unchecked(target, f"{why}."), difference=why)
        groups = whole.richer_groups()
        result, rows = self._judge(whole, shards, records, claim, scope), self.pace.rows
        for group in groups:
            if result.difference or result.obstacle:
                break
            some = {shard: records[shard] for shard in group}
            part = Comparison.of(side, some, dialects=dialects, partial=True)
            its = self._judge(part, group, some, claim, Scope(repairing=scope.repairing))
            result = its if its.difference or its.obstacle else result
        self.pace.rows = rows
        return result

    def _judge(
        self,
        comparison: Comparison,
        shards: Collection[Shard],
        records: Mapping[Shard, TableRecord],
        claim: TargetRecord,
        scope: Scope,
    ) -> Result:
        config, reader = self._config, Reader(self.servers, comparison)
        doubt = health.get(self.servers[None], self.task, comparison.target.table).doubt
        declared, keyed = excuses.by_history(config, comparison, claim, doubt), bool(comparison.key)
        kinds = {
            s: declared | excuses.by_filters(self.routers[s.source], s.table, keyed=keyed)
            for s in shards
        }
        skipped = {
            identity
            for side in (() if scope.repairing else comparison.shards)
            if (images := list(excuses.skipped_images(config, side, records[side.shard])))
            for identity in (reader.identities(side, images) or {}).values()
        }
        sweep = Sweep(
            self.servers, self.checkpoints, reader, excuses.Excuses(kinds, skipped), self.pace
        )
        swept = sweep.run(scope.spans)
        finding = swept.finding.model_copy(update={"note": self._note(swept)})
        if not finding.different_rows:
            busy = f"{finding.undecided_rows:,} rows were written too often to be compared."
            return Result(finding, obstacle=busy if finding.undecided_rows else "")
        # A source that has finished would never begin its part.
        able = {s: r for s, r in records.items() if s.source in self.checkpoints.following}
        mend = mending.plan(comparison, able, claim, self.routers, swept)
        if excuses.keeps_own_rows(config, claim) and not scope.repairing:
            mend = None
        return Result(
            finding, findings.summary(finding), mend=mend, swept=swept, records=records, claim=claim
        )

    def _note(self, swept: Swept) -> str:
        comparison, verdicts, notes = swept.comparison, swept.differing.values(), []
        if comparison.key and any(len(verdict.holders) > 1 for verdict in verdicts):
            choice = self._config.load.on_duplicate
            because = f", as onDuplicate: {choice} allows" * (choice is not OnDuplicate.ERROR)
            notes.append(
                f"Several shards have the same key, and the target keeps one row{because}."
            )
        if len(comparison.shards) > 1 and any(v.difference is Difference.EXTRA for v in verdicts):
            notes.append("A merged table keeps the rows of a shard that was dropped or truncated.")
        if verdicts and not self.checkpoints.following:
            notes.append("A Full task does not copy what the source has written since it finished.")
        if swept.cut_short:
            notes.append("The search stopped here, so more rows may differ.")
        return " ".join(notes)


def _unchecked(target: TableName, why: str) -> TableFinding:
    return TableFinding(table=str(target), unchecked=f"all of it: {why}"[: 4 * findings.TEXT_LIMIT])
