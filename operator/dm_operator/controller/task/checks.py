"""Checks an edit in the background, while the old config keeps running."""

from collections.abc import Callable, Hashable

from dm_operator.api.changes import may_never_have_started, refusal
from dm_operator.api.config import TaskConfig
from dm_operator.api.status import QuestionKind
from dm_operator.controller.cache import Name
from dm_operator.controller.objects import CachedTask
from dm_operator.controller.task.decide import Checks, DesiredState, needs_checks
from dm_operator.controller.task.status import source_entries
from dm_operator.engines.interface import Announce, Engine, PrecheckResult, Snapshot, TaskRef
from dm_operator.engines.jobs import Jobs
from dm_operator.problem import Problem, listed

CHECK_SECONDS = 300.0
_RETRY = QuestionKind.RETRY


class Prechecks:
    def __init__(self, announce: Announce, wake: Callable[[TaskRef], None]) -> None:
        self._announce = announce
        self._wake = wake
        self._retried: dict[Name, set[str]] = {}
        self._jobs = Jobs[PrecheckResult](what="checking the servers", seconds=CHECK_SECONDS)

    def close(self) -> None:
        self._jobs.close()

    def drop(self, name: Name) -> None:
        self._retried.pop(name, None)
        self._jobs.drop(name)

    def poll(
        self,
        engine: Engine,
        task: CachedTask,
        goal: DesiredState,
        state: Snapshot,
        inputs: Hashable,
    ) -> tuple[Checks, Problem | None]:
        """How the goal's checks stand, and why they failed. New `inputs` start them again."""
        name, new, old = task.key, goal.config, state.config
        if new is None or state.problem or not needs_checks(goal, state):
            self.drop(name)
            return Checks(), None
        retries = {n for n, q in task.questions.items() if getattr(q, "kind", None) is _RETRY}
        if retries - self._retried.get(name, set()) and self._jobs.has_failed(name):
            self._jobs.drop(name)
        self._retried[name] = retries
        sources = source_entries(state.subtasks)
        unproven = may_never_have_started(sources, on_tidb_dm=task.on_tidb_dm)
        if old and (refused := refusal(old, new, unproven=unproven)):
            self._jobs.drop(name)
            return Checks(), refused
        job = self._jobs.ensure(
            name,
            (inputs, state.digest),
            lambda: self._run(engine, task.ref, new, old),
            lambda: self._wake(task.ref),
        )
        if job.done or job.problem:
            return Checks(passed=job.done), job.problem
        return Checks(running_since=job.started), None

    async def _run(
        self, engine: Engine, task: TaskRef, new: TaskConfig, old: TaskConfig | None
    ) -> PrecheckResult:
        result = await engine.check(new, old)
        for warning in result.warnings:
            self._announce(task, "PrecheckWarning", warning, warning=True)
        if result.backfill:
            message = f"the task will copy the existing rows of {listed(result.backfill)}."
            self._announce(task, "Backfill", message)
        return result
