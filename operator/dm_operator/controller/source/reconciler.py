"""Writes a DMSource's status, from what the reconciles of its tasks have found."""

import time
from collections.abc import Callable, Mapping

from dm_operator.api.model import SOURCES
from dm_operator.controller.cache import Cache, Name
from dm_operator.controller.conditions import Readiness
from dm_operator.controller.objects import CachedTask
from dm_operator.controller.source.status import SourceUsage, source_status, uses
from dm_operator.controller.writer import KubeWriter
from dm_operator.engines.interface import Snapshot


class SourceReconciler:
    def __init__(
        self, cache: Cache, writer: KubeWriter, wake: Callable[[str, str, str], None]
    ) -> None:
        self._cache = cache
        self._writer = writer
        self._wake = wake
        self._uses: dict[Name, Mapping[str, SourceUsage]] = {}  # by task, then by source

    async def reconcile(self, name: Name) -> None:
        source = self._cache.sources.objects.get(name)
        if source is None:
            return
        users = {}
        for task in self._cache.users(name):
            use = self._uses.get((source.namespace, task), {}).get(source.name)
            if use is None or use.spec_version != source.spec_version:
                return  # that task has yet to be reconciled, and will wake us
            users[task] = use
        status = source_status(source, users, time.time())
        if status != source.status:
            await self._writer.status(source, status)

    def task_observed(self, task: CachedTask, state: Snapshot, readiness: Readiness) -> None:
        known, before = self._cache.sources.objects, self._uses.get(task.key, {})
        sources = {name: known.get((task.namespace, name)) for name in task.used_sources}
        found = self._uses[task.key] = uses(sources, task.source_paused, state, readiness)
        for source, use in found.items():
            if before.get(source) != use:
                self._wake(SOURCES, task.namespace, source)

    def forget_task(self, task: Name) -> None:
        self._uses.pop(task, None)
