"""Answers the DMQueries that the operator gives to this worker, each in a process of its own."""

import asyncio
import logging
from collections.abc import Callable

from dm_operator.api.model import TASKS
from dm_operator.api.source import Server
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.kube.secrets import resolve, with_ledger
from dm_operator.mysql.connection import Endpoint
from dm_operator.problem import Problem
from dm_operator.store import keys, records
from dm_operator.store.client import EtcdError, Put, at_revision
from dm_operator.store.state import Stored
from dm_operator.worker import pipe
from dm_operator.worker.inquiry import Inquiry, Sealed
from dm_operator.worker.process import Child
from dm_operator.worker.subtask import Services

log = logging.getLogger(__name__)

_AT_ONCE = 4


class Answerer:
    """`incarnation` gives that of the worker's present registration."""

    def __init__(self, services: Services, incarnation: Callable[[], str | None]) -> None:
        self._services = services
        self._incarnation = incarnation
        self._running: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        services.mirror.on_queries(self._look)

    def _look(self) -> None:
        mirror = self._services.mirror
        mine = {
            (uid, query.revision): query
            for uid, query in mirror.queries.items()
            if query.value.worker.incarnation == self._incarnation() and uid not in mirror.results
        }
        for key in self._running.keys() - mine.keys():
            self._running.pop(key).cancel()
        for key in mine.keys() - self._running.keys():
            self._running[key] = asyncio.create_task(self._answer(key[0], mine[key]))

    async def _answer(self, uid: str, query: Stored[records.Query]) -> None:
        try:
            async with self._turns:
                result = records.Result(sealed=await self._sealed(query.value))
        except Problem as problem:
            result = records.Result(failure=problem.message.encode(errors="replace").decode())
        put = Put(key=keys.result(uid), value=records.encode(result), lease=query.lease)
        while True:
            try:
                await self._services.etcd.transact(
                    [at_revision(keys.query(uid), query.revision)], [put]
                )
                return
            except EtcdError as error:
                log.warning("cannot answer a query: %s", error)
                await asyncio.sleep(1)

    async def _sealed(self, query: records.Query) -> str:
        config, kube, heard = query.request.config, self._services.kube, list[str]()

        def hear(message: object) -> None:
            if isinstance(message, Sealed):
                heard.append(message.text)
            elif isinstance(message, pipe.Log):
                log.log(message.level, "%s", message.text)

        async def exists(question: pipe.Query) -> bool:
            assert isinstance(question, pipe.TaskExists)
            try:
                return await kube.get(path(TASKS, question.namespace, question.name)) is not None
            except KubeError as error:
                if error.status != 403:  # a task in a namespace that we can't see keeps its claim
                    raise
            return True

        sources = (*query.request.sources, *(config.sources if config else ()))
        target = await _endpoint(kube, query, config.target) if config else None
        inquiry = Inquiry(
            kind=query.kind,
            request=query.request,
            running=query.running,
            sources={s.name: await _endpoint(kube, query, s.server) for s in sources},
            target=with_ledger(target, config)
            if config and isinstance(target, Endpoint)
            else target,
            public_key=query.public_key,
        )
        child = Child(self._services.launcher, deadline=lambda: 0.0, listener=hear, answer=exists)
        try:
            await child.call(inquiry)
        finally:
            await child.close()
        return heard[0]


async def _endpoint(kube: Kube, query: records.Query, server: Server) -> Endpoint | Problem:
    if refused := sorted(server.secrets & query.unusable.keys()):
        return Problem("SecretNotFound", query.unusable[refused[0]])
    try:
        return await resolve(kube, query.namespace, server)
    except Problem as problem:
        return problem.plain()
