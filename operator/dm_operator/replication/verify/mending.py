"""What a comparison means for a table's health, and which ranges would mend it. Pure."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from dm_operator.api.routing import Router
from dm_operator.api.shape import Shape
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
from dm_operator.replication.verify.sweep import Swept

MOST_FAILED_MENDS = 4
_MOST_RANGES = 200


def plan(
    comparison: Comparison,
    records: Mapping[Shard, TableRecord],
    claim: TargetRecord,
    routers: Mapping[str, Router],
    swept: Swept,
) -> Mend | None:
    """None where copying again would undo a filter, or could not find the rows."""
    if any(routers[source].skips_rows(name) for source, name in records):
        return None
    compared = {field.name.lower() for field in comparison.fields}
    leads = {side: _lead(comparison, side) for side in comparison.shards}
    named = comparison.ranged and all(leads.values()) and len({*leads.values()}) == len(leads)
    ours_alone = not (
        (claim.merged and not named)
        or comparison.partial  # a shard that it leaves out may add the same values
        or claim.their_rows
        or claim.keeps_rows
        or any(routers[source].may_keep_rows(name) for source, name in records)
        or any(c.name.lower() not in compared for c in comparison.target.schema.writable)
    )
    if not (ours_alone or comparison.key):
        return None
    ranges = [
        ShardRanges(shard=side.shard, changes=record.changes, todo=_todo(swept, side, record, lead))
        for side, lead in leads.items()
        if (record := records.get(side.shard))
        if swept.cut_short or not named or any(key[: len(lead)] == lead for key in swept.differing)
    ]
    how = Mending.REPLACE if ours_alone else Mending.UPSERT
    return Mend(serial=0, how=how, ranges=tuple(ranges)) if ranges else None


def _lead(comparison: Comparison, side: Side) -> tuple[bytes, ...]:
    """The values of the added columns that the key begins with."""
    shape = side.mapping.shape if side.mapping else None
    added = {its.name.lower(): its.value.encode() for its in shape.add} if shape else {}
    lead = takewhile(lambda c: c.name.lower() in added, map(side.column, comparison.key))
    return tuple(
        added[c.name.lower()].ljust(c.args[0] if c.type == "binary" else 0, b"\0") for c in lead
    )


def _todo(
    swept: Swept, side: Side, record: TableRecord, lead: tuple[bytes, ...]
) -> tuple[Range, ...]:
    name_of, size = (record.shape or Shape()).name_of, len(lead)
    along = [name_of(c.name) or "" for c in chunk_key(parse_create_table(record.definition))]
    key = [field.name.lower() for field in swept.comparison.key[size:]]
    if not swept.comparison.ranged or [*map(str.lower, along)] != key:
        return WHOLE
    found = []
    for span in _joined(swept.spans):
        # A bound among another shard's rows is none for this one.
        low, high = (bound if bound and bound[:size] == lead else None for bound in span)
        if low or high:
            first, last = swept.reader.range(side, (low, high))
            found.append((first and first[size:], last and last[size:]))
    return tuple(found) or WHOLE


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
