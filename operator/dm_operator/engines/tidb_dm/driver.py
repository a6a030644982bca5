"""Drives one task in DM: polls it, keeps it as recorded, and shows it as a snapshot."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import assert_never

from dm_operator.api.config import TaskConfig
from dm_operator.api.questions import Question, Reply
from dm_operator.engines.interface import (
    Clear,
    LatchState,
    Outdated,
    ReleaseLatch,
    SetStages,
    Snapshot,
    Standby,
    Subtask,
    TakeLatch,
    Write,
    WriteConfig,
)
from dm_operator.engines.tidb_dm import handover, rollout
from dm_operator.engines.tidb_dm.cascade_watch import CascadeWatch
from dm_operator.engines.tidb_dm.catch_up import CatchUp
from dm_operator.engines.tidb_dm.client import DmRefused
from dm_operator.engines.tidb_dm.link import TaskLink
from dm_operator.engines.tidb_dm.planning import RolloutPlan, plan
from dm_operator.engines.tidb_dm.reports import merges_of
from dm_operator.engines.tidb_dm.stages import Stages
from dm_operator.engines.tidb_dm.survey import Drift, Survey, stale_logins, survey
from dm_operator.problem import Problem

_LONGEST_RETRY_SECONDS = 600.0


@dataclass(frozen=True, kw_only=True)
class _Rejection:
    """DM prechecks a config only as it takes it, so a bad one shows after the sources stopped."""

    inputs: Hashable
    problem: Problem
    count: int
    retry_at: float


class Driver:
    """All that it remembers can be lost: a successor needs only the record and the Lease."""

    def __init__(self, link: TaskLink, wake: Callable[[], None]) -> None:
        self.link = link
        self.term = link.space.lease.term
        self.connected_at = time.monotonic()
        self._wake = wake
        self._stages = Stages()
        self._catch_up = CatchUp()
        self._cascades = CascadeWatch(link, wake)
        self._latched = False
        self._seen: Survey | None = None
        self._stirred_at = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._next_poll = -math.inf
        self._resume_blocker: Problem | None = None
        self._logins: tuple[float, tuple[str, ...]] = (-math.inf, ())
        self._told: object = None  # the drift that the last Event was about
        self._inputs: Hashable = None  # of the config that is being written
        self._rejection: _Rejection | None = None
        self._rejections = 0

    def close(self) -> None:
        self._cascades.close()
        if self._timer:
            self._timer.cancel()
        if self.link.record.task:
            self.link.space.willing.pop(self.link.record.task, None)

    async def observe(self) -> Snapshot:
        if self.link.record.task is None:
            return Snapshot(
                digest=self._digest(None), latch=self._latch(), version=self.link.record
            )
        if self._seen is None or time.monotonic() >= self._next_poll:
            try:
                await self._tend()
            except BaseException:
                self._seen = None
                raise
            self._schedule()
        assert self._seen
        return self._snapshot(self._seen)

    async def write(self, seen: Snapshot, write: Write) -> None:
        link = self.link
        if seen.version != link.record:
            raise Outdated
        match write:
            case TakeLatch() | ReleaseLatch():  # the Lease is what keeps other operators out
                self._latched = isinstance(write, TakeLatch)
                return
            case SetStages(stages=stages, memo=memo):
                await link.save(link.record.but(stages=dict(stages), memo=memo))
                self._stages.renew()
            case WriteConfig(config=config):
                await self._write_config(config)
            case Clear():
                await rollout.end(link)
            case _:
                assert_never(write)
        self._seen, self._stirred_at = None, time.monotonic()

    async def check(self, config: TaskConfig) -> RolloutPlan:
        try:
            planned = await plan(self.link, config)
        except Problem as problem:
            if problem.reason != "SourceInUse":
                self.link.space.willing.pop(self.link.task, None)
            raise
        last = self._rejection
        if last and last.inputs == planned.inputs and time.monotonic() < last.retry_at:
            self.link.space.willing.pop(self.link.task, None)
            raise last.problem.with_traceback(None)
        return planned

    def ask(self, questions: Mapping[str, Question]) -> Mapping[str, Reply]:
        record, before = self.link.record, set(self._catch_up.open)
        names = {name: record.names[name] for name in record.stages}
        replies = self._catch_up.reply(questions, names, self._seen, self._cascades)
        if self._catch_up.open.keys() - before:
            self._stirred_at = time.monotonic()
            self._schedule()
        return replies

    async def _write_config(self, config: TaskConfig) -> None:
        """DM may have moved on since the checks, so the edit is classified once more."""
        try:
            planned = await plan(self.link, config)
        except (Outdated, Standby):
            raise
        except Problem:
            await rollout.abandon(self.link)  # the checks run again, and say why
            self._rejections += 1
            return
        self._inputs = planned.inputs
        await rollout.begin(self.link, config, planned)

    async def _tend(self) -> None:
        link = self.link
        seen = await self._survey()
        if link.record.config and not link.record.started and seen.shows_a_run():
            await link.save(link.record.but(started=True))
        if await self._stages.enforce(link, seen, startable=self._startable(seen)):
            seen = await self._survey()
        self._resume_blocker = None
        if link.resource.deleting:
            return
        if link.record.intent:
            self._resume_blocker = await self._advance(seen)
            seen, self._logins = await self._survey(), (-math.inf, ())
        config = link.record.config
        if config and not link.record.intent:
            if seen.at >= self._logins[0] + link.timing.slow / 2:
                first = self._logins[0] == -math.inf
                self._logins = seen.at, await stale_logins(link, config)
                if first and any(report.error for report in seen.reports.values()):
                    seen = await self._survey()  # now that the client knows what to hide
            self._resume_blocker = await handover.resume_blocker(link, seen)
            self._tell(seen)
            await self._cascades.tend(asked_at=self._catch_up.asked_at)

    async def _survey(self) -> Survey:
        seen = self._seen = await survey(self.link)
        if self._stages.watch(seen):
            self._stirred_at = seen.at
        return seen

    async def _advance(self, seen: Survey) -> Problem | None:
        """Return why the intent is still there, if it is."""
        if late := [name for name, subtask in self._subtasks(seen).items() if not subtask.paused]:
            message = f"the edit waits for {', '.join(late)} to report Paused again."
            return Problem("WaitingForPaused", message, transient=True)
        try:
            await rollout.advance(self.link, seen)
        except (Outdated, Standby):
            raise
        except Problem as problem:
            if not isinstance(problem, DmRefused) and problem.transient:
                return problem.with_traceback(None)
            if not (self.link.record.intent and self.link.record.intent.restoring):
                self._note_rejection(problem)
            await rollout.abandon(self.link)
        self._stirred_at = time.monotonic()
        if self.link.record.intent:
            return Problem("WaitingForWorker", "the edit waits for DM's workers.", True)
        self.link.space.willing.pop(self.link.task, None)
        return None

    def _note_rejection(self, problem: Problem) -> None:
        last, timing = self._rejection, self.link.timing
        count = last.count + 1 if last and last.inputs == self._inputs else 0
        # Each try stops a running task, while one that does not exist yet loses nothing by it.
        delay = timing.retry * 2.0 ** min(count, 10) if self.link.record.config else timing.retry
        retry_at = time.monotonic() + min(_LONGEST_RETRY_SECONDS, delay)
        self._rejection = _Rejection(
            inputs=self._inputs, problem=problem, count=count, retry_at=retry_at
        )
        self._rejections += 1

    def _startable(self, seen: Survey) -> Collection[str]:
        """Nothing starts under a config that is not ours, unless we found it running so."""
        record = self.link.record
        if record.intent or record.unproven or record.unloaded or record.unbuilt:
            return ()
        return record.found_running if seen.drift(record) else record.stages

    def _subtasks(self, seen: Survey) -> dict[str, Subtask]:
        record = self.link.record
        lacking = {*record.unproven, *record.unloaded, *record.unbuilt}
        ours = not (record.intent or seen.drift(record))
        return {
            name: self._stages.subtask(
                self.link, name, seen, has_config=ours and name not in lacking
            )
            for name in record.stages
        }

    def _snapshot(self, seen: Survey) -> Snapshot:
        record = self.link.record
        reports = seen.by_source(record)
        return Snapshot(
            config=record.config,
            digest=self._digest(seen),
            memo=record.memo,
            latch=self._latch(),
            subtasks={n: self._cascades.qualified(n, s) for n, s in self._subtasks(seen).items()},
            merges=merges_of(reports),
            resume_blocker=self._resume_blocker,
            version=record,
        )

    def _latch(self) -> LatchState:
        if self.link.record.intent:
            return LatchState.BUSY
        return LatchState.OURS if self._latched else LatchState.FREE

    def _digest(self, seen: Survey | None) -> str | None:
        """Drift gives a digest that no spec has, so the update protocol is also the repair."""
        record = self.link.record
        if record.intent:
            return record.intent.config.digest()
        if record.config is None or seen is None:
            return f"refused {self._rejections} times" if self._rejections else None
        drift = seen.drift(record)
        found = [drift, seen.task.fingerprint if seen.task else None] if drift else []
        return " ".join(filter(None, (record.config.digest(), *found, *self._logins[1])))

    def _tell(self, seen: Survey) -> None:
        link, drift = self.link, seen.drift(self.link.record)
        if drift is not self._told and drift in (Drift.DELETED, Drift.EDITED):
            link.announce(
                link.ref, "Drift", f"someone {drift} task {link.task} in DM.", warning=True
            )
        self._told = drift

    def _schedule(self) -> None:
        """The longer nothing has changed, the less often DM is asked."""
        timing, record = self.link.timing, self.link.record
        awaited = record.memo.barrier or record.intent or self._catch_up.open
        longest = min(timing.slow, 4 * timing.quick) if awaited else timing.slow
        delay = max(timing.quick, min(longest, (time.monotonic() - self._stirred_at) / 4))
        self._next_poll = time.monotonic() + delay * 0.9
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, self._wake)
