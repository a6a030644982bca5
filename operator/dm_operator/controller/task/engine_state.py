"""Gives the TiDB DM engine its tasks' options, and a place in their status for its record."""

from dm_operator.api.model import TASKS
from dm_operator.controller.cache import Cache
from dm_operator.controller.objects import CachedTask
from dm_operator.controller.writer import KubeWriter
from dm_operator.engines.interface import Outdated, TaskRef
from dm_operator.engines.tidb_dm.link import TaskResource
from dm_operator.kube.client import Kube, path
from dm_operator.problem import Problem

_TRIES = 5


class CachedTaskStore:
    def __init__(self, kube: Kube, cache: Cache, writer: KubeWriter) -> None:
        self._kube = kube
        self._cache = cache
        self._writer = writer

    def resource(self, task: TaskRef) -> TaskResource:
        found = self._task(task)
        if isinstance(found.spec, Problem):
            raise found.spec.with_traceback(None)
        assert found.spec.engine
        assert found.spec.engine.tidb_dm
        return TaskResource(
            options=found.spec.engine.tidb_dm,
            state=found.engine_state,
            generation=found.generation,
            deleting=found.deleting,
            deletes_checkpoints=found.deletes_checkpoints,
        )

    def has_tasks(self, namespace: str) -> bool:
        tasks = self._cache.tasks.objects.values()
        return any(task.on_tidb_dm and task.namespace == namespace for task in tasks)

    async def save(self, task: TaskRef, state: str, *, was: str | None) -> None:
        """An edit of anything else is no reason to lose what a call to DM has just done."""
        for _ in range(_TRIES):
            found = self._task(task)
            if found.engine_state != was:
                break
            try:
                await self._writer.engine_state(found, state)
            except Outdated:
                if body := await self._kube.get(path(TASKS, task.namespace, task.name)):
                    self._cache.tasks.written(body)
                continue
            if self._task(task).engine_state is None:
                message = "the API server drops status.engineState. Apply this release's CRDs."
                raise Problem("OutdatedCRD", message)
            return
        raise Outdated

    def _task(self, ref: TaskRef) -> CachedTask:
        found = self._cache.tasks.objects.get((ref.namespace, ref.name))
        if found is None or found.uid != ref.uid:
            raise Outdated
        return found
