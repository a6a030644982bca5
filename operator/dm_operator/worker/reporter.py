"""Keeps a subtask's report and progress in etcd equal to the truth, with few writes.

It runs beside the subtask rather than in it, so that a slow etcd never delays a stop.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from dm_operator.api.status import Stage
from dm_operator.store import keys, records
from dm_operator.store.client import Compare, EtcdError, Put, at_revision
from dm_operator.store.group_commit import GroupCommit
from dm_operator.store.mirror import Mirror

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 1.0
# Most stops and starts are quicker than this, and cost one write instead of two.
PASSING_SECONDS = 0.5
# A full etcd renews leases but takes no writes, which would leave old reports standing.
MUTE_SECONDS = 10.0

Truth = tuple[records.Report | None, records.Progress | None]


class Reporter:
    def __init__(
        self,
        etcd: GroupCommit,
        mirror: Mirror,
        *,
        uid: str,
        source: str,
        owning: Sequence[Compare],
        truth: Callable[[], Truth],
        resign: Callable[[], Awaitable[None]],
    ) -> None:
        self._etcd = etcd
        self._mirror = mirror
        self._uid = uid
        self._source = source
        self._owning = owning
        self._truth = truth
        self._resign = resign
        self._changed = asyncio.Event()
        self._stored: records.Report | None = None
        self._progress: records.Progress | None = None
        self._progress_due = 0.0
        self._passing: tuple[records.Report, float] | None = None  # and when it is due

    def wake(self) -> None:
        self._changed.set()

    @property
    def up_to_date(self) -> bool:
        """Whether etcd has the stage and the concerns as they are now."""
        report, progress = self._truth()
        return report == self._stored and not (progress and _flips(self._progress, progress))

    def observe(self, stored: records.Report | None) -> None:
        """Take what etcd holds, which after a lost reply may not be what was last written."""
        if stored is not self._stored and stored != self._stored:
            self._stored = stored
            self.wake()

    async def run(self) -> None:
        mute_since: float | None = None
        while True:
            self._changed.clear()
            try:
                pause, mute_since = await self._publish(), None
            except EtcdError as error:
                log.warning("cannot report on %s: %s", self._source, error)
                self._progress, pause = None, None
                mute_since = mute_since or time.monotonic()
                if time.monotonic() - mute_since > MUTE_SECONDS:
                    await self._resign()
                await asyncio.sleep(0.5)
                self.wake()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._changed.wait()

    async def _publish(self) -> float | None:
        """Write what is due, and return how soon to look again unprompted."""
        report, progress = self._truth()
        now = time.monotonic()
        if report is None or not _passing(report, self._stored):
            self._passing = None
        elif self._passing is None or self._passing[0].stage is not report.stage:
            self._passing = report, now + PASSING_SECONDS
        if self._passing and now < self._passing[1]:
            return self._passing[1] - now
        when, writes = list(self._owning), []
        if report and report != self._stored:
            when.append(at_revision(keys.expect(self._uid), report.answers))
            writes.append(_put(keys.report(self._uid, self._source), report))
        if progress and progress != self._progress:
            if not (writes or now >= self._progress_due or _flips(self._progress, progress)):
                return self._progress_due - now
            writes.append(_put(keys.progress(self._uid, self._source), progress))
        if writes:
            outcome = await self._etcd.transact(when, writes)
            if outcome.succeeded:
                self._progress, self._progress_due = progress, now + PROGRESS_SECONDS
            if len(when) > len(self._owning):
                await self._mirror.reach(outcome.revision)
        # A known lag goes stale by itself if the replicator falls silent.
        return PROGRESS_SECONDS if progress and progress.lag_seconds is not None else None


def _passing(new: records.Report, stored: records.Report | None) -> bool:
    """Whether it is likely to be outdated soon, and the stored one misleads nobody meanwhile."""
    if stored and (stored.answers, stored.ownership) == (new.answers, new.ownership):
        # Under a new config. The resume that follows asks for another answer anyway.
        return new.stage is Stage.PAUSED and stored.config_revision != new.config_revision
    return new.stage in (Stage.PAUSING, Stage.PENDING) and not new.reason


def _flips(old: records.Progress | None, new: records.Progress) -> bool:
    if old is None or (old.reload_serial, old.concerns) != (new.reload_serial, new.concerns):
        return True
    return (old.loaded, old.caught_up) != (new.loaded, new.caught_up)


def _put(key: str, record: records.EtcdRecord) -> Put:
    return Put(key=key, value=records.encode(record))
