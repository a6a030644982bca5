"""Observe, decide and act until there is nothing to do but wait; then say so in status."""

import asyncio
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from dm_operator.api.model import TASKS
from dm_operator.api.status import Phase
from dm_operator.api.task import TaskSpec
from dm_operator.controller.cache import Cache, Name
from dm_operator.controller.conditions import Readiness
from dm_operator.controller.objects import FINALIZER, CachedSource, CachedTask
from dm_operator.controller.source.reconciler import SourceReconciler
from dm_operator.controller.task import questions
from dm_operator.controller.task.checks import Prechecks
from dm_operator.controller.task.decide import (
    DesiredState,
    Requeue,
    decide,
    goal_of,
    held_by_cutover,
)
from dm_operator.controller.task.deletion import DeletionRequest, Deletions
from dm_operator.controller.task.events import announce_write
from dm_operator.controller.task.publisher import StatusPublisher
from dm_operator.controller.task.status import (
    Observation,
    deleting_status,
    status_without_subtasks,
    task_status,
)
from dm_operator.controller.writer import KubeWriter
from dm_operator.engines.builtin.engine import BuiltinEngine
from dm_operator.engines.interface import Engine, Outdated, Snapshot, Standby, TaskRef
from dm_operator.engines.jobs import in_thread
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.problem import Problem

_RECOUNT_SECONDS = 5.0  # the queue may have drained by then
_GATHER_SECONDS = 0.0003  # for each source
FAILING_SECONDS = 3.0  # an engine may fail for this long before status says so

_NO_ETCD = Problem(
    "EngineUnavailable",
    "the built-in engine needs etcd, but the operator has none. Start the operator with --etcd.",
)


@dataclass
class _TaskMemory:
    """Saves work on a task. None of it is needed after a restart."""

    publisher: StatusPublisher
    inputs: Hashable = None  # the versions of the task and its sources that `goal` came from
    goal: tuple[DesiredState, Problem | None] | None = None
    failing_since: float | None = None


class TaskReconciler:
    """Lives for one term. `reconcile` returns the seconds until it should run again."""

    def __init__(
        self,
        *,
        kube: Kube,
        cache: Cache,
        writer: KubeWriter,
        builtin: BuiltinEngine | None,
        tidb_dm: Engine,
        sources: SourceReconciler,
        wake: Callable[[TaskRef], None],
        backlog: Callable[[], int],
    ) -> None:
        self._kube = kube
        self._cache = cache
        self._writer = writer
        self._builtin = builtin
        self._tidb_dm = tidb_dm
        self._source_reconciler = sources
        self._backlog = backlog
        self._memory: dict[Name, _TaskMemory] = {}
        self._checks = Prechecks(writer.announce, wake)
        self._deletions = Deletions(writer.announce, wake)

    def close(self) -> None:
        self._checks.close()
        self._deletions.close()

    async def reconcile(self, name: Name) -> float | None:
        # A vanished task of the same name shares this one's checkpoints, so it must end first.
        orphan = await self._end_orphans(name)
        task = self._cache.tasks.objects.get(name)
        if task is None or task.deleting:
            self._checks.drop(name)
        if task is None or (task.deleting and FINALIZER not in task.finalizers):
            self._memory.pop(name, None)
            self._source_reconciler.forget_task(name)
            return _seconds(orphan)
        engine = self._tidb_dm if task.on_tidb_dm else self._builtin
        if engine is None:
            await self._hold(task, Readiness.of(_NO_ETCD), Phase.FAILED)
            return None
        if orphan:
            doing = "the task will start once a deleted task of the same name has stopped."
            await self._hold(task, Readiness.working("PredecessorStopping", doing), Phase.PENDING)
            return _seconds(orphan)
        if FINALIZER not in task.finalizers:
            await self._writer.finalizer(task, present=True)  # which wakes us again
            return None
        return await self._drive(engine, task)

    async def _drive(self, engine: Engine, task: CachedTask) -> float | None:
        """An engine that fails for more than a moment is shown in status."""
        memory = self._memory_of(task)
        since, memory.failing_since = memory.failing_since or time.monotonic(), None
        try:
            return await (self._delete if task.deleting else self._converge)(engine, task)
        except Standby as standby:
            self._checks.drop(task.key)
            self._source_reconciler.forget_task(task.key)
            return standby.seconds
        except (Outdated, KubeError):
            raise
        except Problem as problem:
            memory.failing_since = since
            if time.monotonic() - since > FAILING_SECONDS:
                phase = Phase.DELETING if task.deleting else Phase.PENDING
                await self._hold(self._latest(task), Readiness.of(problem), phase)
            raise

    def _latest(self, task: CachedTask) -> CachedTask:
        """An engine may have written to it. Only a newer spec calls for a new decision."""
        latest = self._cache.tasks.objects.get(task.key)
        return latest if latest and latest.spec_version == task.spec_version else task

    def _memory_of(self, task: CachedTask) -> _TaskMemory:
        return self._memory.setdefault(task.key, _TaskMemory(StatusPublisher(self._writer)))

    async def _converge(self, engine: Engine, task: CachedTask) -> float | None:
        sources = self._sources(task)
        memory = self._memory_of(task)
        inputs = task.spec_version, *(s and s.spec_version for s in sources.values())
        if memory.goal is None or memory.inputs != inputs:
            # Compiling a large manifest's patterns must not hold up the lease.
            making = partial(goal_of, task, sources)
            memory.goal = await in_thread(making) if task.is_large else making()
            memory.inputs = inputs
        wanted, unusable = memory.goal
        while True:
            state = await engine.observe(task.ref)
            cutovers = self._cache.cutovers_of(task.key)
            goal, waits = held_by_cutover(wanted, cutovers[0].hold if cutovers else None, state)
            if not self._unchanged(task, sources):
                return 0  # a newer edit replaces the goal
            checks, refused = self._checks.poll(engine, task, goal, state, inputs)
            step = decide(goal, checks, state, time.time())
            if isinstance(step, Requeue):
                break
            await engine.write(task.ref, state, step)
            announce_write(self._writer.announce, task.ref, goal, state, step)
        seen = Observation(
            goal=goal,
            state=state,
            before=task.status,
            problem=unusable or waits or refused,
            checking=checks.running_since is not None,
            updating=memory.publisher.updating_since is not None,
        )
        self._source_reconciler.task_observed(task, state, seen.readiness)
        can_wait = seen.can_wait and not task.questions
        if can_wait and (wait := memory.publisher.withhold(seen, self._backlog())) > 0:
            # Each source's report wakes us to look at them all, so let a few gather.
            await asyncio.sleep(_GATHER_SECONDS * len(state.subtasks))
            return _soonest(wait, _RECOUNT_SECONDS, _seconds(step))
        now = time.time()
        status = await questions.answer_all(engine, task, seen, task_status(seen, now), now)
        later = await memory.publisher.publish(task, status, seen.readiness)
        expiry = await questions.drop_expired(self._writer, task, now)
        memory.publisher.withheld_since = None
        return _soonest(later, expiry, _seconds(step))

    def _sources(self, task: CachedTask) -> dict[str, CachedSource | None]:
        known = self._cache.sources.objects
        return {name: known.get((task.namespace, name)) for name in task.source_paused}

    def _unchanged(self, task: CachedTask, sources: Mapping[str, CachedSource | None]) -> bool:
        latest = self._cache.tasks.objects.get(task.key)
        return latest is task and all(
            (a and a.spec_version) == (b and b.spec_version)
            for a, b in zip(sources.values(), self._sources(task).values(), strict=True)
        )

    async def _hold(self, task: CachedTask, readiness: Readiness, phase: Phase) -> None:
        self._source_reconciler.task_observed(task, Snapshot(), readiness)
        now = time.time()
        status = status_without_subtasks(
            task.status, readiness, phase=phase, generation=task.generation, now=now
        )
        await self._memory_of(task).publisher.publish(task, status, readiness)

    async def _delete(self, engine: Engine, task: CachedTask) -> float | None:
        if any(cutover.is_moving for cutover in self._cache.cutovers_of(task.key)):
            return await self._converge(engine, task)  # until that has been undone, or is through
        request = DeletionRequest(
            task=task.ref,
            pause_seconds=task.pause_seconds,
            checkpoints=task.deletes_checkpoints,
        )
        if isinstance(spec := task.spec, TaskSpec):
            request = replace(request, target=spec.target, checkpoint_schema=spec.checkpoint_schema)
        left = await self._deletions.advance(engine, request)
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
            if left := await self._deletions.advance(self._builtin, DeletionRequest(task=ref)):
                return left[1]
        return None


def _soonest(*seconds: float | None) -> float | None:
    return min((each for each in seconds if each is not None), default=None)


def _seconds(wait: Requeue | None) -> float | None:
    return None if wait is None or wait.until is None else max(0.0, wait.until - time.time())
