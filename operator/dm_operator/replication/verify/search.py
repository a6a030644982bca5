"""From checksums down to the rows that differ at first sight.

The sides are read at different moments, so a row that is being written shows up here too.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dm_operator.replication.verify.comparison import Comparison, Side
from dm_operator.replication.verify.reader import Checksum, Identity, Reader, Rows, Span, merged
from dm_operator.replication.verify.servers import Servers

CHUNK_ROWS = 50_000
LEAF_ROWS = 2_000
SCAN_ROWS = 100_000  # to hold in memory from one scan of a table with no usable index
_PARTS = 8
_DEPTH = 4  # is enough, unless a shard has one key over and over


class Stretch(NamedTuple):
    rows: int  # of the sources, newly covered
    suspects: set[Identity]
    span: Span = (None, None)


class Search:
    def __init__(self, servers: Servers, comparison: Comparison, reader: Reader) -> None:
        self._each = servers.each
        self._comparison = comparison
        self._reader = reader

    def stretches(self, spans: Sequence[Span], rows: Callable[[], int]) -> Iterator[Stretch]:
        """`rows` says how many to take next."""
        if not self._comparison.ranged:
            yield from self._by_buckets()
            return
        # The first and last spans are open, so together they hold every key of every side.
        for span in (s for whole in spans for s in self._cut(self._comparison.target, whole, rows)):
            yield from self._narrow(span, _DEPTH)

    def _cut(self, side: Side, span: Span, rows: Callable[[], int]) -> Iterator[Span]:
        low, high = span
        while cut := self._reader.cut(side, (low, high), rows()):
            yield low, cut
            low = cut
        yield low, high

    def _narrow(self, span: Span, depth: int) -> Iterator[Stretch]:
        sides = self._comparison.sides
        sums = self._each(sides, lambda side: self._reader.checksum(side, span))
        sources = Checksum.of_all(sums[1:])
        if sources == sums[0]:
            yield Stretch(sources.rows, set(), span)
            return
        rows, fullest = max((checksum.rows, i) for i, checksum in enumerate(sums))
        if rows <= LEAF_ROWS or not depth:
            found = self._each(sides, lambda side: self._reader.rows_within(side, span))
            yield Stretch(sources.rows, self._unequal(found), span)
            return
        size = min(CHUNK_ROWS, max(LEAF_ROWS // 2, -(-rows // _PARTS)))
        for part in self._cut(sides[fullest], span, lambda: size):
            yield from self._narrow(part, depth - 1)

    def _by_buckets(self) -> Iterator[Stretch]:
        sides = self._comparison.sides
        target, *shards = self._each(sides, self._reader.buckets)
        yield Stretch(sum(checksum.rows for shard in shards for checksum in shard.values()), set())
        scans: list[list[str]] = []
        room = 0
        for bucket in sorted({*target}.union(*shards)):
            theirs = target.get(bucket, Checksum())
            ours = Checksum.of_all(shard.get(bucket, Checksum()) for shard in shards)
            if ours != theirs:
                if room <= 0:
                    scans.append([])
                    room = SCAN_ROWS
                scans[-1].append(bucket)
                room -= max(ours.rows, theirs.rows)
        for buckets in scans:
            yield Stretch(0, self._unequal_in(buckets))

    def _unequal_in(self, buckets: list[str]) -> set[Identity]:
        read = self._reader.rows_in_buckets
        return self._unequal(self._each(self._comparison.sides, lambda side: read(side, buckets)))

    def _unequal(self, found: list[Rows]) -> set[Identity]:
        target, sources = found[0], merged(found[1:])
        keys = sources.keys() if self._comparison.partial else target.keys() | sources.keys()
        return {key for key in keys if target.get(key) != sources.get(key)}
