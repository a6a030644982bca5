"""Stands by until it leads, then works the queue until it no longer does."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from dm_operator.api.model import CUTOVERS, QUERIES, SOURCES, TASKS
from dm_operator.api.status import Phase
from dm_operator.controller.cache import Cache, Name
from dm_operator.controller.conditions import Readiness
from dm_operator.controller.cutover.reconciler import CutoverReconciler
from dm_operator.controller.metrics import MetricsSnapshot
from dm_operator.controller.query import QueryReconciler
from dm_operator.controller.queue import WorkQueue
from dm_operator.controller.source.reconciler import SourceReconciler
from dm_operator.controller.task.engine_state import CachedTaskStore
from dm_operator.controller.task.reconciler import TaskReconciler
from dm_operator.controller.task.status import status_without_subtasks
from dm_operator.controller.watch import Watch
from dm_operator.controller.writer import KubeWriter
from dm_operator.engines.builtin.engine import BuiltinEngine
from dm_operator.engines.builtin.leadership import Election, Term
from dm_operator.engines.builtin.relay import Relay
from dm_operator.engines.builtin.servers import MysqlAdmin
from dm_operator.engines.interface import Outdated, TaskRef
from dm_operator.engines.tidb_dm.engine import DmOptions, TidbDmEngine
from dm_operator.kube.client import Kube, KubeError
from dm_operator.kube.events import Events
from dm_operator.problem import Problem
from dm_operator.store.client import Etcd, EtcdError
from dm_operator.store.mirror import Mirror

log = logging.getLogger(__name__)

RESYNC_SECONDS = 60.0
_RETRY_SECONDS = 0.5
_OUTAGE_SECONDS = 3.0  # of failed campaigns, before status says that etcd is unreachable
_LONG_OUTAGE_SECONDS = 10.0  # the same for a standby: the leader may be gone too


class QueueKey(NamedTuple):
    plural: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


async def race(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Until the first one ends or fails. The rest are cancelled and awaited."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()


class Manager:
    def __init__(
        self,
        *,
        kube: Kube,
        etcd: Etcd | None,
        namespaces: Sequence[str],
        identity: str,
        dm: DmOptions | None = None,
    ) -> None:
        self._dm = dm or DmOptions()
        self._kube = kube
        self._identity = identity
        self._events = Events(kube, component="dm-operator", instance=identity)
        self._cache = Cache(kube, namespaces, self._wake)
        self._watch = Watch(self._cache)
        self._etcd = etcd
        self._mirror = Mirror(etcd) if etcd else None
        # Both only during a term.
        self._queue: WorkQueue[QueueKey] | None = None
        self._engine: BuiltinEngine | None = None

    def dead(self) -> str | None:
        """What a restart would mend."""
        if not self._watch.alive:
            return "the Kubernetes watch is dead"
        if self._mirror and not self._mirror.alive:
            return "the etcd watch is dead"
        return "the work queue is stuck" if self._queue is not None and self._queue.stuck else None

    def unready(self) -> str | None:
        """A standby is ready too."""
        etcd = self._mirror and self._mirror.problem
        return self.dead() or self._watch.fault or (str(etcd) if etcd else None)

    def metrics(self) -> MetricsSnapshot:
        if self._queue is None:
            return MetricsSnapshot()
        tasks = tuple(self._cache.tasks.objects.values())
        cutovers = tuple(self._cache.cutovers.objects.values())
        depth = len(self._queue)
        return MetricsSnapshot(leading=True, queue_depth=depth, tasks=tasks, cutovers=cutovers)

    async def run(self) -> None:
        """Until cancelled. It then gives up the lead, so that a standby takes over at once."""
        etcd, mirror = self._etcd, self._mirror
        try:
            if etcd and mirror:
                mirror.on_task(self._etcd_task_changed)
                mirror.on_members(self._etcd_members_changed)
                mirror.on_queries(self._wake_queries)
                await race(self._watch.run(), mirror.run(), self._stand_by(etcd, mirror))
            else:
                await race(self._watch.run(), self._work(self._writer(lambda: True), None, None))
        finally:
            await self._events.close(seconds=1)

    async def _stand_by(self, etcd: Etcd, mirror: Mirror) -> None:
        await self._watch.listed.wait()
        election = Election(etcd, identity=self._identity, namespaces=self._cache.namespaces)
        led_last, told, reached = False, False, time.monotonic()
        while True:
            await self._watch.in_touch()
            try:
                term = await election.campaign()
            except EtcdError as error:
                down_for = time.monotonic() - reached
                if mirror.current and error.reason != "EtcdRefused":
                    led_last = led_last and not mirror.led(self._cache.namespaces)
                    reached = time.monotonic()
                elif down_for > _OUTAGE_SECONDS:
                    everywhere = not told and (led_last or down_for > _LONG_OUTAGE_SECONDS)
                    told |= await self._report_outage(error, everywhere=everywhere) and everywhere
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if term:
                log.info("%s leads", self._identity)
                try:
                    await race(
                        term.lease.keep(),
                        election.deposed(term),
                        self._watch.cut_off(),
                        self._lead(etcd, mirror, term),
                    )
                finally:
                    await term.lease.revoke()
                log.warning("%s no longer leads", self._identity)
            led_last, told, reached = term is not None, False, time.monotonic()

    async def _lead(self, etcd: Etcd, mirror: Mirror, term: Term) -> None:
        # Both copies must be at least as new as whatever the last leader acted on.
        while True:
            with contextlib.suppress(Problem):
                await mirror.reach(term.revision)
                await self._cache.relist()
                break
            await asyncio.sleep(_RETRY_SECONDS)
        writer = self._writer(lambda: term.lease.holds)
        engine = BuiltinEngine(
            etcd=etcd,
            mirror=mirror,
            term=term,
            servers=MysqlAdmin(self._kube),
            wake=self._wake_uid,
            announce=writer.announce,
        )
        with contextlib.closing(engine):
            await self._work(writer, engine, Relay(etcd, mirror, term))

    async def _work(
        self, writer: KubeWriter, engine: BuiltinEngine | None, relay: Relay | None
    ) -> None:
        self._engine = engine
        tidb_dm = TidbDmEngine(
            kube=self._kube,
            store=CachedTaskStore(self._kube, self._cache, writer),
            options=self._dm,
            identity=f"{self._identity}-{secrets.token_hex(4)}",  # a pod's name and pid recur
            wake=self._wake_task,
            announce=writer.announce,
        )
        sources = SourceReconciler(self._cache, writer, self._wake)
        tasks = TaskReconciler(
            kube=self._kube,
            cache=self._cache,
            writer=writer,
            builtin=engine,
            tidb_dm=tidb_dm,
            sources=sources,
            wake=self._wake_task,
            backlog=lambda: len(self._queue or ()),
        )

        cutovers = CutoverReconciler(
            kube=self._kube, cache=self._cache, writer=writer, engine=engine, wake=self._wake_task
        )
        reconcilers: dict[str, Callable[[Name], Awaitable[float | None]]] = {
            TASKS: tasks.reconcile,
            SOURCES: sources.reconcile,
            CUTOVERS: cutovers.reconcile,
            QUERIES: QueryReconciler(self._kube, self._cache, writer, relay).reconcile,
        }

        async def reconcile(key: QueueKey) -> float | None:
            return await reconcilers[key.plural]((key.namespace, key.name))

        try:
            await self._watch.listed.wait()
            self._queue = WorkQueue(slow=self._waits_for_dm)
            await race(self._queue.run(reconcile), self._resync(engine, tidb_dm))
        finally:
            self._queue = self._engine = None
            tasks.close()
            cutovers.close()
            await tidb_dm.aclose()

    def _waits_for_dm(self, key: QueueKey) -> bool:
        task = self._cache.tasks.objects.get((key.namespace, key.name))
        return key.plural == TASKS and task is not None and task.on_tidb_dm

    async def _resync(self, engine: BuiltinEngine | None, tidb_dm: TidbDmEngine) -> None:
        """Starts a term's work. After that it is only a safety net: events drive everything."""
        while True:
            for key in self._everything(engine):
                self._wake(*key)
                await asyncio.sleep(0)  # or an edit would queue behind them all
            if engine:
                with contextlib.suppress(Problem):
                    await engine.sweep(self._cache.names)
            await tidb_dm.sweep(self._cache.names)
            await asyncio.sleep(RESYNC_SECONDS)

    def _everything(self, engine: BuiltinEngine | None) -> list[QueueKey]:
        """Cutovers come first, since an application may be waiting for one."""
        cache = self._cache
        keys = [QueueKey(CUTOVERS, c.namespace, c.task) for c in cache.cutovers.objects.values()]
        for kind in (cache.sources, cache.tasks, cache.queries):
            keys += [QueueKey(kind.plural, *name) for name in kind.objects]
        keys += [QueueKey(TASKS, t.namespace, t.name) for t in (engine.tasks() if engine else ())]
        return [*dict.fromkeys(keys)]

    async def _report_outage(self, problem: Problem, *, everywhere: bool) -> bool:
        """Workers stop without etcd, so Ready must not stand. Return whether all were told.

        Nobody can be sure of leading now. So an operator overrules a status only once an
        outage: if another operator does lead, it puts that right, and has the last word.
        """
        writer, readiness, complete = self._writer(lambda: True), Readiness.of(problem), True
        for task in list(self._cache.tasks.objects.values()):
            unseen = task.status.observed_generation != task.generation
            if task.on_tidb_dm or not (everywhere or unseen):
                continue
            phase = Phase.DELETING if task.deleting else Phase.PENDING
            status = status_without_subtasks(
                task.status, readiness, phase=phase, generation=task.generation, now=time.time()
            )
            try:
                if status != task.status:
                    await writer.status(task, status)
            except Outdated:
                complete = False
            except KubeError:
                return False
        return complete

    def _writer(self, leads: Callable[[], bool]) -> KubeWriter:
        return KubeWriter(self._kube, self._cache, self._events, leads=leads)

    def _wake(self, plural: str, namespace: str, name: str) -> None:
        """Cutovers and their reverse streams are reconciled together, under their task's name."""
        if self._queue is None or not self._cache.serves(namespace):
            return
        task, reverse, _ = name.partition("/")
        if not reverse:
            self._queue.add(QueueKey(plural, namespace, name))
        if reverse or (plural == TASKS and self._cache.cutovers_of((namespace, task))):
            self._queue.add(QueueKey(CUTOVERS, namespace, task))

    def _wake_queries(self) -> None:
        for name in self._cache.queries.objects:
            self._wake(QUERIES, *name)

    def _wake_task(self, task: TaskRef) -> None:
        self._wake(TASKS, task.namespace, task.name)

    def _wake_uid(self, uid: str) -> None:
        ref = self._engine.ref(uid) if self._engine else None
        if name := (ref.namespace, ref.name) if ref else self._cache.names.get(uid):
            self._wake(TASKS, *name)

    def _etcd_task_changed(self, uid: str) -> None:
        if self._engine:
            self._engine.task_changed(uid)

    def _etcd_members_changed(self) -> None:
        if self._engine:
            self._engine.members_changed()
