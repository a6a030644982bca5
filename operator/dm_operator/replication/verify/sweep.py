"""One pass over a table's keys, which ends with the rows that surely differ."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from dm_operator.api.status import DifferingRow, TableFinding
from dm_operator.replication.throttle import LOOK_SECONDS, Throttler
from dm_operator.replication.verify import findings, search
from dm_operator.replication.verify.checkpoints import Checkpoints
from dm_operator.replication.verify.comparison import Comparison
from dm_operator.replication.verify.excuses import Excuses
from dm_operator.replication.verify.reader import Bound, Identity, Reader, Span, id_of
from dm_operator.replication.verify.recheck import Rechecker, Verdict
from dm_operator.replication.verify.servers import Servers

SUSPECTS_AT_ONCE = 10_000
ENOUGH_DIFFERENCES = 10_000  # in one table; it is copied again, however many more there are
SETTLE_SECONDS = 5.0


@dataclass
class Pace:
    """What a sweep shares with whoever watches it. It calls `tell` when `rows` has risen."""

    throttler: Throttler
    tell: Callable[[], None]
    rows: int = 0
    equal_up_to: tuple[Bound, int] | None = None
    """With the rows so far. Another sweep could go on from there."""


@dataclass
class Swept:
    comparison: Comparison
    reader: Reader
    finding: TableFinding
    spans: list[Span] = field(default_factory=list)
    """Those with rows that differ or may, in order."""
    differing: dict[Identity, Verdict] = field(default_factory=dict)
    """The rows that surely do, and that nothing excuses."""
    cut_short: bool = False


class Sweep:
    def __init__(
        self,
        servers: Servers,
        checkpoints: Checkpoints,
        reader: Reader,
        excuses: Excuses,
        pace: Pace,
    ) -> None:
        comparison = reader.comparison
        self._servers, self._excuses, self._pace = servers, excuses, pace
        self._rechecker = Rechecker(servers, checkpoints, comparison, reader)
        self._suspects: list[tuple[Identity, Span]] = []
        unchecked = comparison.unchecked and f"the columns {comparison.unchecked}"
        finding = TableFinding(
            table=str(comparison.target), unchecked=unchecked[: 4 * findings.TEXT_LIMIT]
        )
        self._swept = Swept(comparison, reader, finding)

    def run(self, spans: Sequence[Span]) -> Swept:
        swept, pace, settled = self._swept, self._pace, time.monotonic()
        size = partial(pace.throttler.at_once, search.CHUNK_ROWS)
        self._wait_until_quiet()
        for stretch in search.Search(self._servers, swept.comparison, swept.reader).stretches(
            spans, size
        ):
            pace.rows += stretch.rows
            self._suspects += ((key, stretch.span) for key in stretch.suspects)
            if (
                len(self._suspects) >= SUSPECTS_AT_ONCE
                or time.monotonic() > settled + SETTLE_SECONDS
            ):
                self._settle(stretch.span[1])
                settled = time.monotonic()
            if swept.finding.different_rows >= ENOUGH_DIFFERENCES:
                swept.spans[-1], swept.cut_short = (swept.spans[-1][0], None), True
                return swept
            pace.tell()
            pace.throttler.spend(stretch.rows)
            self._wait_until_quiet()
        self._settle(None)
        return swept

    def _settle(self, end: Bound | None) -> None:
        swept = self._swept
        while self._suspects and swept.finding.different_rows < ENOUGH_DIFFERENCES:
            some = dict(self._suspects[:SUSPECTS_AT_ONCE])
            del self._suspects[:SUSPECTS_AT_ONCE]
            verdicts = self._rechecker.recheck(some.keys())
            rows = {key: self._row(key, verdict) for key, verdict in verdicts.items()}
            sure = [row for key, row in rows.items() if verdicts[key].certain or row.filtered]
            unexplained = [key for key in some if key in rows and not rows[key].filtered]
            swept.spans = list(dict.fromkeys([*swept.spans, *(some[key] for key in unexplained)]))
            swept.differing |= {key: verdicts[key] for key in unexplained if verdicts[key].certain}
            swept.finding = findings.with_rows(swept.finding, sure, undecided=len(rows) - len(sure))
        if end and not (swept.spans or swept.finding.filtered_rows or swept.comparison.partial):
            self._pace.equal_up_to = end, self._pace.rows

    def _row(self, key: Identity, verdict: Verdict) -> DifferingRow:
        return DifferingRow(
            key=self._swept.reader.show(key)[: findings.TEXT_LIMIT],
            id=id_of(key),
            difference=verdict.difference,
            sources=tuple(map(str, verdict.holders[:3])),
            filtered=self._excuses.cover(key, verdict),
        )

    def _wait_until_quiet(self) -> None:
        for source in {side.source for side in self._swept.comparison.shards}:
            while self._pace.throttler.is_busy(self._servers[source]):
                self._pace.tell()
                time.sleep(LOOK_SECONDS)
