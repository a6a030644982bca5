"""Turning what an attempt has committed into the progress that status shows."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from dm_operator.api.concerns import Cause, Concerns
from dm_operator.api.status import LoadProgress, NotCopied, Unit
from dm_operator.ledger.catalog import Catalog
from dm_operator.ledger.records import MAIN, Phase, TableRecord
from dm_operator.replication.contract import Host, Progress
from dm_operator.replication.doubts import concerns_of
from dm_operator.replication.throttle import Throttler

_INTERVAL_SECONDS = 0.75  # longer than the lag probe's, whose news then saves a report


class ProgressTracker:
    """`source_time` is the source's clock now, by which the binlog is dated.

    An attempt is not `working` until each unit that it has work for has got past its first write.
    A retry starts right before the change that failed, so it never looks healthy on the way there.
    """

    def __init__(
        self,
        host: Host,
        catalog: Catalog,
        throttler: Throttler,
        *,
        source_time: float,
        reload_serial: int,
    ) -> None:
        self._throttler = throttler
        self._reload_serial = reload_serial
        self._host = host
        self._catalog = catalog
        self._skew = source_time - time.monotonic()
        self.started = source_time
        self.resumed_at = -math.inf
        self._fresh: float | None = None
        self._unproved = set(Unit)
        self._applied = 0
        self._caught_up_at: float | None = None
        self.reached_at = -math.inf
        """The main lane has all that the source had at this monotonic time."""
        self.upstream: Cause | None = None
        self.blocked: Cause | None = None
        self.unmatched: tuple[str, ...] | None = None
        self.not_copied: NotCopied | None = None
        self._first_sample: tuple[float, int] | None = None
        self._news = threading.Event()

    def now(self) -> float:
        return time.monotonic() + self._skew

    def start_over(self) -> None:
        """After a suspension, the attempt must show once more that it works."""
        self.resumed_at, self.started = time.monotonic(), self.now()
        self._unproved, self._applied = {Unit.SYNC}, 0

    def prove(self, *units: Unit) -> None:
        if not self._unproved.isdisjoint(units):
            self._unproved = self._unproved.difference(units)
            self._news.set()

    def fresh(self, timestamp: float) -> None:
        """The main lane has applied all that the source committed before this time."""
        self._fresh = max(timestamp, self._fresh or 0)

    def caught_up(self, asked: float) -> None:
        """The main lane has applied all that the source had at this monotonic time."""
        self.fresh(asked + self._skew)
        self.reached_at, catalog = asked, self._catalog
        with catalog.lock:
            doubtful = catalog.troubles or self.upstream or len(catalog.lanes) > 1
            if not (doubtful or any(map(_unfinished, catalog.tables.values()))):
                self._caught_up_at = asked
        self.prove(Unit.SYNC)
        self._news.set()

    def applied(self, rows: int) -> None:
        self._applied += rows

    def publish(self) -> None:
        self._host.progress(self._progress())

    @contextlib.contextmanager
    def publishing(self) -> Iterator[None]:
        ended = threading.Event()

        def keep_publishing() -> None:
            while not ended.is_set():
                self._news.clear()
                self.publish()
                self._news.wait(_INTERVAL_SECONDS)

        thread = threading.Thread(target=keep_publishing, name="progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            self._news.set()
            thread.join()
            self.publish()

    def _loading(self) -> bool:
        main = self._catalog.lanes.get(MAIN)
        return not (main and main.position) or any(r.loading for r in self._catalog.tables.values())

    def _progress(self) -> Progress:
        main = self._catalog.lanes.get(MAIN)
        loading = self._loading()
        if not loading:
            self._first_sample = None
        return Progress(
            working=not self._unproved,
            unit=Unit.LOAD if loading else Unit.SYNC,
            position=str(main.position) if main and main.position else "",
            loaded=not loading,
            load=self._load() if loading else None,
            lag_seconds=self._lag(),
            missing_rows=self._catalog.subtask.missing_rows,
            applied_rows=self._applied,
            reload_serial=self._reload_serial,
            caught_up_at=self._caught_up_at,
            concerns=self._concerns(),
        )

    def _concerns(self) -> Concerns:
        concerns, gone = concerns_of(self._catalog.troubles), (Phase.ABSENT, Phase.RELEASED)
        return concerns.model_copy(
            update={
                "behind": self.upstream or concerns.behind,
                "blocked": self.blocked,
                "not_copied": self.not_copied,
                "throttled": self._throttler.why,
                "selects_nothing": all(r.phase in gone for r in self._catalog.tables.values()),
                "unmatched": self.unmatched,
            }
        )

    def _lag(self) -> float | None:
        if self._fresh is None:
            return None
        live = {r.lane for r in self._catalog.tables.values() if r.phase is Phase.LIVE} - {MAIN}
        parked = [its.timestamp for n, its in self._catalog.lanes.items() if its.waits or n in live]
        return float(max(0, int(self.now() - min([self._fresh, *filter(None, parked)]))))

    def _load(self) -> LoadProgress:
        records, earlier = self._catalog.tables.values(), self._catalog.subtask.loaded_rows
        copies = [record.copying for record in records if record.copying and record.loading]
        rows = earlier + sum(copy.rows for copy in copies)
        total = earlier + sum(
            max(copy.rows + 1, copy.estimate) if copy.todo else copy.rows for copy in copies
        )
        since, rows_then = self._first_sample = self._first_sample or (time.monotonic(), rows)
        rate = (rows - rows_then) / max(time.monotonic() - since, _INTERVAL_SECONDS)
        return LoadProgress(
            rows=rows,
            total_rows=total,
            percent=int(1000 * rows / total) / 10 if total else 0,
            eta_seconds=round((total - rows) / rate) if rate > 0 else None,
        )


def _unfinished(record: TableRecord) -> bool:
    return record.phase in (Phase.WAITING, Phase.COPYING) or not record.confirmed
