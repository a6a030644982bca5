"""One subtask's Secrets: read afresh each time, and remembered against an API server outage."""

import asyncio
from typing import Any

from dm_operator.api.config import TaskConfig
from dm_operator.api.source import Server
from dm_operator.api.task import Mode
from dm_operator.kube.client import Kube, KubeError
from dm_operator.kube.secrets import resolve, with_ledger
from dm_operator.mysql.connection import Endpoint
from dm_operator.problem import Problem
from dm_operator.replication.contract import Job

# With something to fall back on, a silent API server is not worth a longer wait.
_PATIENCE_SECONDS = 3.0


class SharedReads:
    """A task's subtasks start together, and share a request for a Secret while it is under way."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._reading: dict[str, asyncio.Task[dict[str, Any] | None]] = {}

    async def get(self, url: str) -> dict[str, Any] | None:
        if url not in self._reading:
            self._reading[url] = asyncio.create_task(self._kube.get(url))
            self._reading[url].add_done_callback(lambda _: self._forget(url))
        return await asyncio.shield(self._reading[url])

    def _forget(self, url: str) -> None:
        if not (read := self._reading.pop(url)).cancelled():
            read.exception()  # its askers may all have gone


class Endpoints:
    def __init__(self, kube: SharedReads) -> None:
        self._kube = kube
        self._last: dict[str, tuple[Server, Endpoint]] = {}

    async def job(self, config: TaskConfig, source_name: str) -> Job:
        async def attempt(role: str, server: Server) -> Endpoint | Problem:
            try:
                return await self.read(role, config.namespace, server)
            except Problem as problem:
                return problem.plain()

        target, source = await asyncio.gather(
            attempt("target", config.target), attempt("source", config.source(source_name).server)
        )
        if isinstance(target, Problem):
            raise target
        if isinstance(source, Problem) and config.mode is not Mode.FULL:
            raise source
        target = with_ledger(target, config)
        return Job(config=config, source_name=source_name, source=source, target=target)

    async def read(
        self, role: str, namespace: str, server: Server, *, last_resort: bool = False
    ) -> Endpoint:
        """With `last_resort`, the remembered one serves even if its Secret is gone."""
        known, last = self._last.get(role, (None, None))
        if last is None or known != server:
            endpoint = await resolve(self._kube, namespace, server)
        else:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    endpoint = await resolve(self._kube, namespace, server)
            except TimeoutError:
                return last
            except Problem as problem:
                if last_resort or _outage(problem):
                    return last
                raise
        self._last[role] = (server, endpoint)
        return endpoint


def _outage(problem: Problem) -> bool:
    return isinstance(problem, KubeError) and (problem.status in (0, 429) or problem.status >= 500)
