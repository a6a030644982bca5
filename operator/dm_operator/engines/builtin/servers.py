"""The operator's own dealings with MySQL: prechecks, fences, and forgetting a deleted task."""

import asyncio
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace

from dm_operator.api.config import TaskConfig
from dm_operator.api.model import TASKS
from dm_operator.api.source import Server
from dm_operator.engines.interface import PrecheckResult, TaskRef
from dm_operator.engines.jobs import in_thread
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.kube.secrets import resolve, resolve_target
from dm_operator.ledger.fence import fence
from dm_operator.ledger.forget import forget_task
from dm_operator.precheck.run import precheck
from dm_operator.precheck.scope import changed_sources, needs_target

# For each target, so that a server that hangs holds up only its own tasks.
_CHECKS_AT_ONCE = 8


class MysqlAdmin:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._turns: weakref.WeakValueDictionary[Server, asyncio.Semaphore]
        self._turns = weakref.WeakValueDictionary()

    async def check(self, new: TaskConfig, old: TaskConfig | None) -> PrecheckResult:
        if not needs_target(new, old):
            return PrecheckResult()
        sources = {
            name: await resolve(self._kube, new.namespace, new.source(name).server)
            for name in changed_sources(new, old)
        }
        target = await resolve_target(self._kube, new)
        loop = asyncio.get_running_loop()

        def exists(namespace: str, name: str) -> bool:
            return asyncio.run_coroutine_threadsafe(self._exists(namespace, name), loop).result()

        turn = self._turns.setdefault(new.target, asyncio.Semaphore(_CHECKS_AT_ONCE))
        async with turn:
            findings = await in_thread(
                lambda: precheck(new, old, target=target, sources=sources, task_exists=exists)
            )
        return PrecheckResult(backfill=findings.backfill, warnings=findings.warnings)

    async def fence(
        self, config: TaskConfig, sources: Sequence[str], *, leads: Callable[[], bool]
    ) -> None:
        target = await resolve_target(self._kube, config)

        def fence_all(owns: Callable[[], bool]) -> None:
            for source in sources:
                fence(
                    target, namespace=config.namespace, name=config.name, source=source, owns=owns
                )

        await _while_wanted(fence_all, leads)

    async def forget(
        self,
        task: TaskRef,
        target: Server,
        schema: str,
        *,
        checkpoints: bool,
        leads: Callable[[], bool],
    ) -> None:
        endpoint = replace(
            await resolve(self._kube, task.namespace, target), checkpoint_schema=schema
        )
        await _while_wanted(
            lambda owns: forget_task(
                endpoint,
                namespace=task.namespace,
                name=task.name,
                checkpoints=checkpoints,
                owns=owns,
            ),
            leads,
        )

    async def _exists(self, namespace: str, name: str) -> bool:
        try:
            return await self._kube.get(path(TASKS, namespace, name)) is not None
        except KubeError as error:
            if error.status == 403:  # a task in a namespace that we can't see keeps its claim
                return True
            raise


async def _while_wanted(
    work: Callable[[Callable[[], bool]], None], leads: Callable[[], bool]
) -> None:
    """A thread outlives its cancelled job, and must not go on to fence a later worker."""
    abandoned = threading.Event()
    try:
        await in_thread(lambda: work(lambda: leads() and not abandoned.is_set()))
    finally:
        abandoned.set()
