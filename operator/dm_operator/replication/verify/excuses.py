"""The differences that the spec declares, and that are therefore no divergence. Pure."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.api.rules import EventKind
from dm_operator.api.status import Difference
from dm_operator.api.task import Mode, OnDuplicate
from dm_operator.ledger.records import Doubt, TableRecord, TargetRecord
from dm_operator.mysql.binlog.decoder import Image
from dm_operator.mysql.names import Shard, TableName
from dm_operator.replication.verify.comparison import Comparison, Side
from dm_operator.replication.verify.reader import Identity
from dm_operator.replication.verify.recheck import Verdict


@dataclass(frozen=True)
class Excuses:
    kinds: Mapping[Shard, set[Difference]]
    rows: Collection[Identity] = field(default_factory=set)
    """Those of the transactions that an override has skipped."""

    def cover(self, row: Identity, verdict: Verdict) -> bool:
        holders = [side.shard for side in verdict.holders]
        # Any shard may have had a row that only the target has now.
        culprits = self.kinds if verdict.difference is Difference.EXTRA else holders
        return row in self.rows or any(verdict.difference in self.kinds[s] for s in culprits)


def by_filters(router: Router, table: TableName, *, keyed: bool) -> set[Difference]:
    found = set()
    if router.ignores(table, EventKind.INSERT):
        found.add(Difference.MISSING)
    if router.ignores(table, EventKind.UPDATE):
        found |= {Difference.CHANGED} if keyed else {Difference.MISSING, Difference.EXTRA}
    if router.keeps_rows(table):
        found.add(Difference.EXTRA)
    return found


def by_history(
    config: TaskConfig, comparison: Comparison, claim: TargetRecord, doubt: Doubt | None
) -> set[Difference]:
    found = {Difference.EXTRA} if claim.keeps_rows or comparison.partial else set()
    if claim.their_rows and config.mode is not Mode.INCREMENTAL:
        # Rows that were there before a copy, and that it did not meet, are no source's.
        if config.load.on_duplicate is OnDuplicate.ERROR or keeps_own_rows(config, claim):
            found.add(Difference.EXTRA)
        # Nothing tells a row that the load kept from one that the task has got wrong.
        if keeps_own_rows(config, claim) and not (doubt and doubt.ours):
            found.add(Difference.CHANGED)
    return found


def keeps_own_rows(config: TaskConfig, claim: TargetRecord) -> bool:
    ignores = config.load.on_duplicate is OnDuplicate.IGNORE
    return ignores and claim.their_rows and not claim.merged


def skipped_images(config: TaskConfig, side: Side, record: TableRecord) -> Iterator[Image]:
    """For as long as their overrides stay in the spec."""
    declared = {override.at.strip() for override in config.source(side.shard.source).overrides}
    for row in (row for each in record.skipped if each.at in declared for row in each.rows):
        assert side.mapping
        yield side.mapping.project(
            tuple(row.get(c.name) for c in side.mapping.source_schema.writable)
        )
