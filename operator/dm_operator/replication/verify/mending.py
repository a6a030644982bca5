"""What a comparison means for a table's health, and which ranges would mend it. Pure."""

from collections.abc import Callable, Mapping, Sequence

from dm_operator.api.routing import Router
from dm_operator.ledger.records import (
    WHOLE,
    Health,
    Mend,
    Mending,
    Range,
    ShardRanges,
    TableRecord,
    TargetRecord,
)
from dm_operator.mysql.names import Shard
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.tables.ranges import chunk_key
from dm_operator.replication.verify.comparison import Comparison, Side
from dm_operator.replication.verify.reader import Span

MOST_FAILED_MENDS = 4
_MOST_RANGES = 200


def plan(
    comparison: Comparison,
    records: Mapping[Shard, TableRecord],
    claim: TargetRecord,
    routers: Mapping[str, Router],
    spans: Sequence[Span],
    as_range: Callable[[Side, Span], Range],
) -> Mend | None:
    """None where copying again would undo a filter, or could not find the rows."""
    if any(routers[source].skips_rows(name) for source, name in records):
        return None
    compared = {field.name.lower() for field in comparison.fields}
    ours_alone = not (
        claim.merged
        or claim.their_rows
        or any(routers[source].may_keep_rows(name) for source, name in records)
        or any(c.name.lower() not in compared for c in comparison.target.schema.writable)
    )
    if not (ours_alone or comparison.key):
        return None
    joined, key = _joined(spans), [field.name.lower() for field in comparison.key]
    ranges = []
    for side in (side for side in comparison.shards if side.shard in records):
        record = records[side.shard]
        along = [c.name.lower() for c in chunk_key(parse_create_table(record.definition))]
        ranged = comparison.ranged and along == key
        todo = tuple(as_range(side, span) for span in joined) if ranged else WHOLE
        ranges.append(ShardRanges(shard=side.shard, changes=record.changes, todo=todo))
    how = Mending.REPLACE if ours_alone else Mending.UPSERT
    return Mend(serial=0, how=how, ranges=tuple(ranges))


def judged(health: Health, *, doubts: int, difference: str, mend: Mend | None) -> Health:
    """After a comparison that had a result. `doubts` is their number when it began."""
    # A mend has not failed if something has happened to the table since.
    failed = health.failed_mends if doubts == health.settled else 0
    health = health.but(
        failed_mends=failed, settled=doubts, difference=difference, obstacle="", mend=None
    )
    if not difference:
        doubt = health.doubt if health.troubled else None
        return health.but(doubt=doubt, failed_mends=0, matched_at=health.compared_at)
    ours = health.doubt is not None and health.doubt.ours
    if not (mend and ours and health.failed_mends < MOST_FAILED_MENDS):
        return health
    serial = health.mends + 1
    return health.but(
        mend=mend.but(serial=serial), mends=serial, failed_mends=health.failed_mends + 1
    )


def _joined(spans: Sequence[Span]) -> list[Span]:
    """Neighbours as one, and few enough to store."""
    joined: list[Span] = []
    for low, high in spans:
        if joined and joined[-1][1] == low:
            low = joined.pop()[0]
        joined.append((low, high))
    step = -(-len(joined) // _MOST_RANGES)
    return [(joined[at][0], joined[at : at + step][-1][1]) for at in range(0, len(joined), step)]
