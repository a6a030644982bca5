"""Has a worker answer a DMQuery, and deletes the query once its asker has gone."""

import hmac
import time

from pydantic import ValidationError

from dm_operator.api.config import TaskConfig
from dm_operator.api.model import read_stored
from dm_operator.api.query import QueryKind, QuerySpec, QueryStatus, Request
from dm_operator.api.sealing import proof
from dm_operator.api.source import Server
from dm_operator.api.status import AnswerState
from dm_operator.api.task import TaskSpec
from dm_operator.controller.cache import Cache, Name
from dm_operator.controller.objects import CachedQuery
from dm_operator.controller.writer import KubeWriter
from dm_operator.engines.builtin.relay import Relay
from dm_operator.engines.interface import Outdated
from dm_operator.kube.client import Kube, path
from dm_operator.kube.secrets import not_found
from dm_operator.problem import Problem

ABANDONED_SECONDS = 10.0


class QueryReconciler:
    def __init__(self, kube: Kube, cache: Cache, writer: KubeWriter, relay: Relay | None) -> None:
        self._kube = kube
        self._cache = cache
        self._writer = writer
        self._relay = relay
        self._renewals: dict[Name, tuple[object, float]] = {}

    async def reconcile(self, name: Name) -> float | None:
        queries = self._cache.queries.objects
        if self._relay:
            await self._relay.keep_only({q.uid for q in queries.values() if not q.answered})
        if (query := queries.get(name)) is None:
            self._renewals.pop(name, None)
            return None
        renewal, now = (query.uid, query.renewed), time.monotonic()
        if self._renewals.get(name, (None,))[0] != renewal:
            self._renewals[name] = renewal, now
        if (left := self._renewals[name][1] + ABANDONED_SECONDS - now) <= 0:
            await self._writer.delete(query)
            return None
        if not query.answered and (status := await self._status(query)) != query.status:
            await self._writer.status(query, status)
        return left

    async def _status(self, query: CachedQuery) -> QueryStatus:
        def status(state: AnswerState, message: str = "", result: str = "") -> QueryStatus:
            return QueryStatus(
                observed_generation=query.generation,
                state=state,
                message=message or None,
                result=result or None,
            )

        try:
            if self._relay is None:
                raise Problem("EngineUnavailable", "this needs the built-in engine's workers.")
            if found := self._relay.result(query.uid):
                state = AnswerState.FAILED if found.failure else AnswerState.DONE
                return status(state, found.failure, found.sealed)
            if not self._relay.is_under_way(query.uid):
                await self._give(self._relay, query)
        except Outdated:
            raise
        except Problem as problem:
            state = AnswerState.PENDING if problem.transient else AnswerState.FAILED
            return status(state, problem.message)
        return status(AnswerState.PENDING)

    async def _give(self, relay: Relay, query: CachedQuery) -> None:
        spec, namespace = query.spec, query.namespace
        if isinstance(spec, Problem):
            raise spec
        try:
            request = read_stored(Request, spec.request)
        except ValidationError:
            raise Problem(
                "InvalidQuestion", "the request is unreadable. Upgrade kubectl dm."
            ) from None
        task = self._cache.tasks.objects.get((namespace, spec.task or ""))
        running = relay.config(task.uid) if task else None
        config = request.config if spec.kind is QueryKind.CHECK else running
        if spec.kind is not QueryKind.CHECK and config is None:
            why = "runs on TiDB DM" if task and task.on_tidb_dm else "has not started"
            raise Problem("InvalidQuestion", f"the task {why}, so it has no tables to show.")
        if config:
            config = config.model_copy(update={"namespace": namespace, "name": spec.task or ""})
        request = request.model_copy(update={"config": config})
        unusable = {}
        for secret in sorted(self._needing_proof(query, spec, request)):
            if why := await self._refusal(namespace, secret, spec):
                unusable[secret] = why
        if unusable and spec.kind is not QueryKind.CHECK:
            raise Problem("InvalidQuestion", next(iter(unusable.values())))
        await relay.give(
            query.uid,
            namespace=namespace,
            kind=spec.kind,
            request=request,
            running=running if spec.kind is QueryKind.CHECK else None,
            unusable=unusable,
            public_key=spec.public_key,
        )

    def _needing_proof(self, query: CachedQuery, spec: QuerySpec, request: Request) -> set[str]:
        """A check may use a Secret for the very server that a resource already names it for."""
        if spec.kind is QueryKind.TABLES:
            return set()
        config: TaskConfig | None = request.config
        sources = (*request.sources, *(config.sources if config else ()))
        servers = [*(source.server for source in sources), *([config.target] if config else [])]
        vouched: list[Server | Problem] = []
        if spec.kind is QueryKind.CHECK:
            known = (self._cache.sources.objects.get((query.namespace, s.name)) for s in sources)
            vouched += (source.spec for source in known if source)
            task = self._cache.tasks.objects.get((query.namespace, spec.task or ""))
            vouched += [task.spec.target] if task and isinstance(task.spec, TaskSpec) else []
        named = {server.without_admin() for server in vouched if isinstance(server, Server)}
        return {name for s in servers if s.without_admin() not in named for name in s.secrets}

    async def _refusal(self, namespace: str, name: str, spec: QuerySpec) -> str:
        secret = await self._kube.get(path("secrets", namespace, name))
        if secret is None:
            return not_found(namespace, name).message
        given = next((each.digest for each in spec.proofs if each.secret == name), "")
        if hmac.compare_digest(given.encode(), proof(secret, spec).encode()):
            return ""
        return f"this needs the right to get the Secret {namespace}/{name}, which you do not have."
