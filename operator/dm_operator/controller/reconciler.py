"""Observe, decide and act until there is nothing to do but wait; then say so in status."""

import asyncio
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from dm_operator.api.changes import differences, may_never_have_started, refusal
from dm_operator.api.config import TaskConfig
from dm_operator.api.model import SOURCES, TASKS
from dm_operator.api.status import ConditionType, Phase, TaskStatus
from dm_operator.api.task import TaskSpec
from dm_operator.controller import questions
from dm_operator.controller.cache import Cache, Name
from dm_operator.controller.conditions import Readiness
from dm_operator.controller.decide import Checks, DesiredState, Requeue, decide, needs_checks
from dm_operator.controller.deletion import DeletionRequest, Deletions
from dm_operator.controller.metrics import PAUSE_WAIT_SECONDS, UPDATE_SECONDS
from dm_operator.controller.objects import FINALIZER, CachedSource, CachedTask, goal_of
from dm_operator.controller.source_status import SourceUsage, source_status, uses
from dm_operator.controller.task_status import (
    Observation,
    deleting_status,
    source_entries,
    status_without_subtasks,
    task_status,
    without_progress,
)
from dm_operator.controller.writer import KubeWriter
from dm_operator.engines.interface import (
    Engine,
    Outdated,
    PrecheckResult,
    SetStages,
    Snapshot,
    Standby,
    TaskRef,
    Write,
    WriteConfig,
)
from dm_operator.engines.jobs import Jobs
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.problem import Problem, listed

PROGRESS_SECONDS = 2.0  # between writes of status that only report progress
# Most updates are quicker than this, and cost one write of status instead of one for each step.
STEPS_SECONDS = 0.5
# And this much for each source, and each object in the queue, so that the time goes to results.
_BACKLOG_SECONDS = 0.01
_RECOUNT_SECONDS = 5.0  # the queue may have drained by then
_GATHER_SECONDS = 0.0003  # for each source
CHECK_SECONDS = 300.0
FAILING_SECONDS = 3.0  # an engine may fail for this long before status says so

_NO_ETCD = Problem(
    "EngineUnavailable",
    "the built-in engine needs etcd, and the operator runs without. Start it with --etcd.",
)


@dataclass(kw_only=True)
class _Notes:
    """Saves work on a task. None of it is needed after a restart."""

    inputs: Hashable = None  # the versions of the task and its sources that `goal` came from
    goal: tuple[DesiredState, Problem | None] | None = None
    uses: Mapping[str, SourceUsage] = field(default_factory=dict)
    status_written: float = float("-inf")
    failing_since: float | None = None
    updating_since: float | None = None
    withheld_since: float | None = None

    def published(self, status: TaskStatus) -> None:
        now = self.status_written = time.monotonic()
        if self.updating_since and status.holds(ConditionType.READY):
            UPDATE_SECONDS.observe(now - self.updating_since)
        self.updating_since = (self.updating_since or now) if status.update else None

    def withhold(self, seen: Observation, backlog: int) -> float:
        """For how many more seconds status can stay as it is."""
        now = time.monotonic()
        self.updating_since = (self.updating_since or now) if seen.update else None
        self.withheld_since = self.withheld_since or now
        work = backlog + len(seen.subtasks)
        return self.withheld_since + STEPS_SECONDS + work * _BACKLOG_SECONDS - now


class Reconciler:
    """Lives for one term. `task` and `source` return the seconds until they should run again."""

    def __init__(
        self,
        *,
        kube: Kube,
        cache: Cache,
        writer: KubeWriter,
        builtin: Engine | None,
        tidb_dm: Engine,
        wake: Callable[[str, str, str], None],
        backlog: Callable[[], int],
    ) -> None:
        self._kube = kube
        self._cache = cache
        self._writer = writer
        self._builtin = builtin
        self._tidb_dm = tidb_dm
        self._wake = wake
        self._backlog = backlog
        self._notes: dict[Name, _Notes] = {}
        self._checks = Jobs[PrecheckResult](what="checking the servers", seconds=CHECK_SECONDS)
        self._deletions = Deletions(writer.announce)

    def close(self) -> None:
        self._checks.close()
        self._deletions.close()

    async def source(self, name: Name) -> None:
        source = self._cache.sources.objects.get(name)
        if source is None:
            return
        users = {}
        for task in self._cache.users(name):
            notes = self._notes.get((source.namespace, task))
            use = notes.uses.get(source.name) if notes else None
            if use is None or use.spec_version != source.spec_version:
                return  # that task has yet to be reconciled, and will wake us
            users[task] = use
        status = source_status(source, users, time.time())
        if status != source.status:
            await self._writer.status(source, status)

    async def task(self, name: Name) -> float | None:
        # A vanished task of the same name shares this one's checkpoints, so it must end first.
        orphan = await self._end_orphans(name)
        task = self._cache.tasks.objects.get(name)
        if task is None or task.deleting:
            self._checks.drop(name)
        if task is None or (task.deleting and FINALIZER not in task.finalizers):
            self._notes.pop(name, None)
            return _seconds(orphan)
        engine = self._engine(task)
        if isinstance(engine, Problem):
            await self._hold(task, Readiness.of(engine), Phase.FAILED)
            return None
        if orphan:
            doing = "waiting for a deleted task of the same name to stop"
            await self._hold(task, Readiness.working("PredecessorStopping", doing), Phase.PENDING)
            return _seconds(orphan)
        if FINALIZER not in task.finalizers:
            await self._writer.finalizer(task, present=True)  # which wakes us again
            return None
        return await self._drive(engine, task)

    async def _drive(self, engine: Engine, task: CachedTask) -> float | None:
        """An engine that fails for more than a moment is shown in status."""
        notes = self._notes_on(task)
        since, notes.failing_since = notes.failing_since or time.monotonic(), None
        try:
            return await (self._delete if task.deleting else self._converge)(engine, task)
        except Standby as standby:
            self._checks.drop((task.namespace, task.name))
            notes.uses = {}
            return standby.seconds
        except (Outdated, KubeError):
            raise
        except Problem as problem:
            notes.failing_since = since
            if time.monotonic() - since > FAILING_SECONDS:
                phase = Phase.DELETING if task.deleting else Phase.PENDING
                await self._hold(self._latest(task), Readiness.of(problem), phase)
            raise

    def _latest(self, task: CachedTask) -> CachedTask:
        """An engine may have written to it. Only a newer spec calls for a new decision."""
        latest = self._cache.tasks.objects.get((task.namespace, task.name))
        return latest if latest and latest.spec_version == task.spec_version else task

    def _notes_on(self, task: CachedTask) -> _Notes:
        return self._notes.setdefault((task.namespace, task.name), _Notes())

    def _engine(self, task: CachedTask) -> Engine | Problem:
        return self._tidb_dm if task.on_tidb_dm else self._builtin or _NO_ETCD

    async def _converge(self, engine: Engine, task: CachedTask) -> float | None:
        sources = self._sources(task)
        notes = self._notes_on(task)
        inputs = task.spec_version, *(s and s.spec_version for s in sources.values())
        if notes.goal is None or notes.inputs != inputs:
            notes.inputs, notes.goal = inputs, goal_of(task, sources)
        goal, unusable = notes.goal
        while True:
            state = await engine.observe(task.ref)
            if not self._unchanged(task, sources):
                return 0  # a newer edit replaces the goal
            checks, refused = self._check(engine, task, goal, state, inputs)
            step = decide(goal, checks, state, time.time())
            if isinstance(step, Requeue):
                break
            await engine.write(task.ref, state, step)
            self._tell(task.ref, goal, state, step)
        seen = Observation(
            goal=goal,
            state=state,
            before=task.status,
            problem=unusable or refused,
            checking=checks.running_since is not None,
            updating=notes.updating_since is not None,
        )
        self._note_uses(task, state, seen.readiness)
        can_wait = seen.can_wait and not task.questions
        if can_wait and (wait := notes.withhold(seen, self._backlog())) > 0:
            # Each source's report wakes us to look at them all, so let a few gather.
            await asyncio.sleep(_GATHER_SECONDS * len(state.subtasks))
            return _soonest(wait, _RECOUNT_SECONDS, _seconds(step))
        now = time.time()
        status = await questions.answer_all(engine, task, seen, task_status(seen, now), now)
        later = await self._publish(task, status, seen.readiness)
        tidy = await questions.drop_expired(self._writer, task, now)
        notes.withheld_since = None
        return _soonest(later, tidy, _seconds(step))

    def _sources(self, task: CachedTask) -> dict[str, CachedSource | None]:
        known = self._cache.sources.objects
        return {name: known.get((task.namespace, name)) for name in task.source_paused}

    def _unchanged(self, task: CachedTask, sources: Mapping[str, CachedSource | None]) -> bool:
        latest = self._cache.tasks.objects.get((task.namespace, task.name))
        return latest is task and all(
            (a and a.spec_version) == (b and b.spec_version)
            for a, b in zip(sources.values(), self._sources(task).values(), strict=True)
        )

    def _check(
        self,
        engine: Engine,
        task: CachedTask,
        goal: DesiredState,
        state: Snapshot,
        inputs: Hashable,
    ) -> tuple[Checks, Problem | None]:
        name, new, old = (task.namespace, task.name), goal.config, state.config
        if new is None or state.problem or not needs_checks(goal, state):
            self._checks.drop(name)
            return Checks(), None
        unproven = may_never_have_started(
            source_entries(state.subtasks), on_tidb_dm=task.on_tidb_dm
        )
        if old and (refused := refusal(old, new, unproven=unproven)):
            self._checks.drop(name)
            return Checks(), refused
        job = self._checks.ensure(
            name,
            (inputs, state.digest),
            lambda: self._run_checks(engine, task.ref, new, old),
            lambda: self._wake(TASKS, *name),
        )
        if job.done or job.problem:
            return Checks(passed=job.done), job.problem
        return Checks(running_since=job.started), None

    async def _run_checks(
        self, engine: Engine, task: TaskRef, new: TaskConfig, old: TaskConfig | None
    ) -> PrecheckResult:
        result = await engine.check(new, old)
        for warning in result.warnings:
            self._writer.announce(task, "PrecheckWarning", warning, warning=True)
        if result.backfill:
            self._writer.announce(task, "Backfill", f"will copy {listed(result.backfill)}")
        return result

    def _tell(self, task: TaskRef, goal: DesiredState, state: Snapshot, step: Write) -> None:
        new, old = goal.config, state.config
        if isinstance(step, WriteConfig):
            if (barrier := state.memo.barrier) and barrier.stopping_since:
                PAUSE_WAIT_SECONDS.observe(max(0.0, time.time() - barrier.stopping_since))
            paused = ", after every source reported Paused" if state.subtasks else ""
            message = f"wrote the config of generation {goal.generation}{paused}"
            self._writer.announce(task, "ConfigWritten", message)
        elif isinstance(step, SetStages) and step.memo.barrier and new and old:
            changes = listed(differences(old, new))
            message = f"stopping every source for generation {goal.generation}: {changes}"
            self._writer.announce(task, "UpdateStarted", message)

    def _note_uses(self, task: CachedTask, state: Snapshot, readiness: Readiness) -> None:
        notes, known = self._notes_on(task), self._cache.sources.objects
        sources = {name: known.get((task.namespace, name)) for name in task.used_sources}
        found = uses(sources, task.source_paused, state, readiness)
        for source, use in found.items():
            if notes.uses.get(source) != use:
                self._wake(SOURCES, task.namespace, source)
        notes.uses = found

    async def _publish(
        self, task: CachedTask, status: TaskStatus, readiness: Readiness
    ) -> float | None:
        """Return the seconds to wait, if it is too soon for mere progress."""
        notes = self._notes_on(task)
        if status == task.status:
            notes.updating_since = notes.updating_since if status.update else None
            return None
        wait = notes.status_written + PROGRESS_SECONDS - time.monotonic()
        if wait > 0 and without_progress(status) == without_progress(task.status):
            return wait
        await self._writer.status(task, status)
        notes.published(status)
        self._tell_news(task, status, readiness)
        return None

    def _tell_news(self, task: CachedTask, status: TaskStatus, readiness: Readiness) -> None:
        conflict = ConditionType.SCHEMA_CONFLICT.value
        known = {message for merge in task.status.merges for message in merge.conflicts}
        for message in (m for merge in status.merges for m in merge.conflicts if m not in known):
            self._writer.announce(task.ref, conflict, message, warning=True)
        was = task.status.condition(ConditionType.READY)
        news = not was or (was.reason, was.observed_generation) != (
            readiness.reason,
            task.generation,
        )
        notable = readiness.trouble or readiness.kind is ConditionType.READY
        if news and notable and readiness.reason != conflict:
            reason = readiness.reason if readiness.trouble else "Ready"
            self._writer.announce(task.ref, reason, readiness.message, warning=readiness.trouble)
        same_config = status.config_digest == task.status.config_digest
        told = same_config and task.status.holds(ConditionType.FINISHED)
        if status.holds(ConditionType.FINISHED) and not told:
            self._writer.announce(task.ref, "Finished", "the copy is complete")

    async def _hold(self, task: CachedTask, readiness: Readiness, phase: Phase) -> None:
        self._note_uses(task, Snapshot(), readiness)
        now = time.time()
        status = status_without_subtasks(
            task.status, readiness, phase=phase, generation=task.generation, now=now
        )
        await self._publish(task, status, readiness)

    async def _delete(self, engine: Engine, task: CachedTask) -> float | None:
        request = DeletionRequest(
            task=task.ref,
            pause_seconds=task.pause_seconds,
            checkpoints=task.deletes_checkpoints,
            target=task.spec.target if isinstance(task.spec, TaskSpec) else None,
        )
        left = await self._deletions.advance(engine, request, self._waker(task.ref))
        task = self._latest(task)
        if left is None:
            await self._writer.finalizer(task, present=False)
            return None
        state, wait = left
        status = deleting_status(task.status, state, generation=task.generation, now=time.time())
        if status != task.status:
            await self._writer.status(task, status)
        return _seconds(wait)

    async def _end_orphans(self, name: Name) -> Requeue | None:
        """Tasks whose finalizer was taken off by hand. None once there are none."""
        if self._builtin is None:
            return None
        for ref in self._builtin.tasks(*name):
            task = self._cache.tasks.objects.get(name)
            if task and task.uid == ref.uid and (FINALIZER in task.finalizers or not task.deleting):
                continue
            # Only the API server can say that a task is gone: the cache may be behind.
            body = await self._kube.get(path(TASKS, *name))
            metadata = body["metadata"] if body else {}
            ours = (
                FINALIZER in metadata.get("finalizers", ()) or "deletionTimestamp" not in metadata
            )
            if metadata.get("uid") == ref.uid and ours:
                return Requeue(until=time.time() + 1)
            if left := await self._deletions.advance(
                self._builtin, DeletionRequest(task=ref), self._waker(ref)
            ):
                return left[1]
        return None

    def _waker(self, task: TaskRef) -> Callable[[], None]:
        return lambda: self._wake(TASKS, task.namespace, task.name)


def _soonest(*seconds: float | None) -> float | None:
    return min((each for each in seconds if each is not None), default=None)


def _seconds(wait: Requeue | None) -> float | None:
    return None if wait is None or wait.until is None else max(0.0, wait.until - time.time())
