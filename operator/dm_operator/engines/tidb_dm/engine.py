"""The TiDB DM engine: a driver for each task, a Lease for each namespace, a client for each DM."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dm_operator.api.config import TaskConfig
from dm_operator.api.questions import Question, Reply
from dm_operator.api.source import Server
from dm_operator.api.task import Mode
from dm_operator.api.tidb_dm import TidbDm
from dm_operator.engines.interface import (
    Announce,
    Clear,
    Outdated,
    PrecheckResult,
    Snapshot,
    TaskRef,
    Write,
)
from dm_operator.engines.tidb_dm.cascade_watch import refuse_cascades
from dm_operator.engines.tidb_dm.client import DmClient, Timing
from dm_operator.engines.tidb_dm.driver import Driver
from dm_operator.engines.tidb_dm.layout import check_tls
from dm_operator.engines.tidb_dm.lease import NamespaceLease
from dm_operator.engines.tidb_dm.link import NamespaceState, TaskLink, TaskResource, TaskStore
from dm_operator.engines.tidb_dm.state import EngineState
from dm_operator.engines.tidb_dm.urls import check_url
from dm_operator.kube.client import Kube, KubeError
from dm_operator.kube.secrets import read_tls
from dm_operator.mysql.tls import Tls, tls_context
from dm_operator.problem import Problem


@dataclass(frozen=True, kw_only=True)
class DmOptions:
    allowed_urls: Sequence[str] = ()  # if empty, any
    timing: Timing = field(default_factory=Timing)


class TidbDmEngine:
    """Its calls wait for DM, so the controller gives each a slot of its own."""

    def __init__(
        self,
        *,
        kube: Kube,
        store: TaskStore,
        options: DmOptions,
        identity: str,
        wake: Callable[[TaskRef], None],
        announce: Announce,
    ) -> None:
        self._kube = kube
        self._store = store
        self._options = options
        self._identity = identity
        self._wake = wake
        self._announce = announce
        self._drivers: dict[str, Driver] = {}
        self._spaces: dict[str, NamespaceState] = {}
        self._clients: dict[tuple[str, Tls | None], DmClient] = {}
        self._unused: list[tuple[str, Tls | None]] = []

    async def aclose(self) -> None:
        for driver in self._drivers.values():
            driver.close()
        await asyncio.gather(
            *(space.lease.release() for space in self._spaces.values()),
            *(client.close() for client in self._clients.values()),
        )

    async def observe(self, task: TaskRef) -> Snapshot:
        """Also makes the calls to DM that the record asks for."""
        resource = self._store.resource(task)
        try:
            record = EngineState.decode(resource.state)
        except Problem as problem:
            return Snapshot(problem=problem)
        if resource.deleting and not (record.task or record.registered):
            return Snapshot()
        return await (await self._driver(task, resource, record)).observe()

    async def write(self, task: TaskRef, seen: Snapshot, write: Write) -> None:
        if seen.problem:
            message = f"if this DMTask has a task in DM, that task is left there: {seen.problem}"
            self._announce(task, "TaskLeftInDM", message, warning=True)
        elif seen.version:
            await self._known(task.uid).write(seen, write)
        if isinstance(write, Clear):
            self._drop(task.uid)

    async def check(self, new: TaskConfig, old: TaskConfig | None) -> PrecheckResult:
        check_tls(new)
        driver = self._known(new.uid)
        await driver.check(new)
        await refuse_cascades(driver.link, new, old)
        if old and new.mode is Mode.INCREMENTAL and old.tables != new.tables:
            warning = "newly selected tables are not copied, and get only the changes from now on."
            return PrecheckResult(warnings=(warning,))
        return PrecheckResult()

    async def ask(self, task: TaskRef, asked: Mapping[str, Question]) -> Mapping[str, Reply]:
        return self._known(task.uid).ask(asked)

    async def forget(
        self, task: TaskRef, target: Server, schema: str, *, checkpoints: bool
    ) -> None:
        """Nothing: the checkpoints are DM's, and `Clear` has it keep or delete them."""

    async def sweep(self, uids: Collection[str]) -> None:
        for uid in self._drivers.keys() - {*uids}:
            self._drop(uid)
        links = [driver.link for driver in self._drivers.values()]
        unused = [
            k for k, c in self._clients.items() if all(c is not link.client for link in links)
        ]
        # One that was unused last time too, so that none is closed under a task that is connecting.
        clients = [self._clients.pop(key) for key in unused if key in self._unused]
        self._unused = unused
        for namespace in list(self._spaces):
            if not self._store.has_tasks(namespace):
                await self._spaces.pop(namespace).lease.release()
        for client in clients:
            await client.close()

    def _known(self, uid: str) -> Driver:
        if uid not in self._drivers:
            raise Outdated
        return self._drivers[uid]

    def _drop(self, uid: str) -> None:
        if driver := self._drivers.pop(uid, None):
            driver.close()

    async def _driver(self, task: TaskRef, resource: TaskResource, record: EngineState) -> Driver:
        check_url(resource.options.url, self._options.allowed_urls)
        space = await self._hold(task.namespace)
        driver = self._drivers.get(task.uid)
        if driver and driver.term != space.lease.term:
            self._drop(task.uid)
            driver = None
        if driver is None:
            client = await self._client(task, resource.options, None)
            link = TaskLink(
                ref=task,
                kube=self._kube,
                store=self._store,
                announce=self._announce,
                timing=self._options.timing,
                space=space,
                resource=resource,
                record=record,
                client=client,
                cluster=await _cluster(client, record),
            )
            driver = self._drivers[task.uid] = Driver(link, lambda: self._wake(task))
        link = driver.link
        due = time.monotonic() > driver.connected_at + self._options.timing.slow
        if due or link.resource.options != resource.options:  # certificates are rotated, too
            client = await self._client(task, resource.options, link)
            link.client, link.cluster = client, await _cluster(client, record)
            driver.connected_at = time.monotonic()
        link.resource, link.record = resource, record
        if not resource.deleting:
            _refuse_renaming(resource.options, record)
        return driver

    async def _hold(self, namespace: str) -> NamespaceState:
        if namespace not in self._spaces:
            seconds = self._options.timing.lease
            lease = NamespaceLease(self._kube, namespace, identity=self._identity, seconds=seconds)
            self._spaces[namespace] = NamespaceState(lease=lease)
        try:
            await self._spaces[namespace].lease.hold()
        except KubeError as error:
            raise Outdated if error.status == 409 else Problem(*error.args[:3]) from None
        return self._spaces[namespace]

    async def _client(self, task: TaskRef, options: TidbDm, link: TaskLink | None) -> DmClient:
        tls = None
        if options.tls_secret_name:
            if not options.url.startswith("https://"):
                message = "spec.engine.tidbDM has a tlsSecretName, so its url must be https://."
                raise Problem("InvalidSpec", message)
            try:
                tls = await read_tls(self._kube, task.namespace, options.tls_secret_name)
            except Problem:
                # When a namespace is deleted, its Secrets go before its tasks have ended.
                if link and link.resource.options == options:
                    return link.client
                raise
        if (options.url, tls) not in self._clients:
            context = tls_context(tls, "dm-master") if tls else None
            self._clients[options.url, tls] = DmClient(options.url, context, self._options.timing)
        return self._clients[options.url, tls]


async def _cluster(client: DmClient, record: EngineState) -> str:
    cluster = await client.cluster()
    if record.task and cluster != record.cluster and client.url != record.url:
        raise Problem(
            "ChangeRefused",
            f"{client.url} is another DM cluster than {record.url}, where the task may still be "
            "writing. Restore the url; to move, delete the DMTask and create it again.",
        )
    return cluster


def _refuse_renaming(options: TidbDm, record: EngineState) -> None:
    wanted = options.adopt and options.adopt.task_name
    if record.task and wanted and wanted != record.task:
        raise Problem(
            "ChangeRefused",
            f"this DMTask already runs {record.task} in DM, and can't adopt {wanted} too. "
            "Restore spec.engine.tidbDM.adopt.",
        )
    for source in options.adopt.sources if options.adopt and record.config else ():
        if (used := record.names.get(source.name, source.source_name)) != source.source_name:
            raise Problem(
                "ChangeRefused",
                f"this DMTask already reads {source.name} through DM's source {used}, which has "
                f"its checkpoint, and can't use {source.source_name} instead. Restore "
                "spec.engine.tidbDM.adopt.",
            )
