"""The operator's writes to Kubernetes: status, finalizers and questions, never spec.

Each carries the resourceVersion that it was decided from, so a stale or deposed operator's fails.
"""

import logging
from collections.abc import Callable, Iterable
from typing import Any

from dm_operator.api.questions import PREFIX, Question
from dm_operator.api.status import Status
from dm_operator.controller.cache import Cache, ResourceCache
from dm_operator.controller.metrics import WARNINGS
from dm_operator.controller.objects import (
    CUTOVER_FINALIZER,
    FINALIZER,
    CachedCutover,
    CachedTask,
    Resource,
)
from dm_operator.engines.interface import Outdated, TaskRef
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.kube.events import Events
from dm_operator.problem import Problem

log = logging.getLogger(__name__)


class KubeWriter:
    def __init__(
        self, kube: Kube, cache: Cache, events: Events, *, leads: Callable[[], bool]
    ) -> None:
        self._kube = kube
        self._cache = cache
        self._events = events
        self.leads = leads

    def announce(self, task: TaskRef, reason: str, message: str, *, warning: bool = False) -> None:
        level = logging.WARNING if warning else logging.INFO
        where = f"{task.namespace}/{task.name}"
        log.log(level, "%s: %s", reason, message, extra={"task": where})
        if warning:
            WARNINGS.labels(reason).inc()
        self._events.post(
            namespace=task.namespace,
            name=task.name,
            uid=task.uid,
            reason=reason,
            message=message,
            warning=warning,
        )

    async def status(self, resource: Resource, status: Status) -> None:
        resources = self._cache.kinds[type(resource)]
        # A merge patch keeps whatever it does not set to null.
        absent = {field.alias: None for field in type(status).model_fields.values()}
        absent.pop("engineState", None)
        await self._patch(resources, resource, "/status", {"status": absent | status.wire()})

    async def engine_state(self, task: CachedTask, state: str) -> None:
        patch = {"status": {"engineState": state}}
        if not await self._patch(self._cache.tasks, task, "/status", patch):
            raise Outdated

    async def finalizer(self, resource: CachedTask | CachedCutover, *, present: bool) -> None:
        ours = FINALIZER if isinstance(resource, CachedTask) else CUTOVER_FINALIZER
        finalizers = [other for other in resource.finalizers if other != ours] + [ours] * present
        patch = {"metadata": {"finalizers": finalizers}}
        await self._patch(self._cache.kinds[type(resource)], resource, "", patch)

    async def ask(self, task: CachedTask, nonce: str, question: Question) -> None:
        metadata = {"annotations": {PREFIX + nonce: question.annotation()}}
        await self._patch(self._cache.tasks, task, "", {"metadata": metadata})

    async def drop_questions(self, task: CachedTask, nonces: Iterable[str]) -> None:
        latest = self._cache.tasks.objects.get(task.key)
        if latest and latest.uid == task.uid:  # status may just have been written
            metadata = {"annotations": dict.fromkeys(PREFIX + nonce for nonce in nonces)}
            await self._patch(self._cache.tasks, latest, "", {"metadata": metadata})

    async def delete(self, resource: Resource) -> None:
        url = path(self._cache.kinds[type(resource)].plural, *resource.key)
        try:
            await self._kube.request("DELETE", url, {"preconditions": {"uid": resource.uid}})
        except KubeError as error:
            if error.status not in (404, 409):
                raise

    async def _patch(
        self, resources: ResourceCache[Any], resource: Resource, part: str, patch: dict[str, Any]
    ) -> bool:
        """Return whether the object exists."""
        if not self.leads():
            raise Problem("NotLeading", "this operator's lease has run out.", transient=True)
        patch.setdefault("metadata", {})["resourceVersion"] = resource.resource_version
        url = path(resources.plural, resource.namespace, resource.name) + part
        try:
            answer = await self._kube.request(
                "PATCH", url, patch, query={"fieldManager": "dm-operator"}
            )
        except KubeError as error:
            if error.status == 409:
                raise Outdated from None
            if error.status != 404:
                raise
            return False
        resources.written(answer)
        return True
