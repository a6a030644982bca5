"""One task's ties to Kubernetes and to DM: its record, its namespace's Lease, and a client."""

import asyncio
import functools
import hashlib
from dataclasses import dataclass, field
from typing import Protocol

from dm_operator.api.config import TaskConfig
from dm_operator.api.source import Server
from dm_operator.api.tidb_dm import TidbDm
from dm_operator.engines.interface import Announce, TaskRef
from dm_operator.engines.jobs import in_thread
from dm_operator.engines.tidb_dm import names
from dm_operator.engines.tidb_dm.client import DmClient, Timing
from dm_operator.engines.tidb_dm.layout import Layout, login
from dm_operator.engines.tidb_dm.lease import NamespaceLease
from dm_operator.engines.tidb_dm.state import EngineState
from dm_operator.kube.client import Kube
from dm_operator.kube.secrets import resolve
from dm_operator.mysql.connection import Endpoint
from dm_operator.mysql.tls import TlsMode
from dm_operator.problem import Problem


@dataclass(frozen=True, kw_only=True)
class TaskResource:
    """What the engine needs of a DMTask, beside its config."""

    options: TidbDm
    state: str | None  # status.engineState
    generation: int
    deleting: bool
    deletes_checkpoints: bool


class TaskStore(Protocol):
    """The controller's side of the DMTasks."""

    def resource(self, task: TaskRef) -> TaskResource:
        """Raises `Outdated` if the task is gone."""

    def has_tasks(self, namespace: str) -> bool:
        """Whether any DMTask there is on this engine."""

    async def save(self, task: TaskRef, state: str, *, was: str | None) -> None:
        """Write status.engineState. Raises `Outdated` unless the API server still has `was`."""


@dataclass(kw_only=True)
class NamespaceState:
    """What the tasks of one namespace share."""

    lease: NamespaceLease
    sources: asyncio.Lock = field(default_factory=asyncio.Lock)  # held to change one
    # When each task, by DM's name for it, last stood ready to stop for a change of a source.
    willing: dict[str, float] = field(default_factory=dict)


@dataclass(kw_only=True)
class TaskLink:
    ref: TaskRef
    kube: Kube
    store: TaskStore
    announce: Announce
    timing: Timing
    space: NamespaceState
    resource: TaskResource
    record: EngineState
    client: DmClient
    cluster: str

    @property
    def task(self) -> str:
        """DM's name for the task."""
        adopt = self.resource.options.adopt
        own = names.task_name(self.ref.namespace, self.ref.name)
        return self.record.task or _unless_anothers(adopt.task_name if adopt else None, own)

    def source(self, name: str) -> str:
        """DM's name for a DMSource."""
        adopt = self.resource.options.adopt
        given = (
            next((s.source_name for s in adopt.sources if s.name == name), None) if adopt else None
        )
        own = names.source_name(self.ref.namespace, name)
        return self.record.names.get(name) or _unless_anothers(given, own)

    def borrows(self, name: str) -> bool:
        return self.source(name) != names.source_name(self.ref.namespace, name)

    async def layout(self, config: TaskConfig) -> Layout:
        """In a thread, since comparing thousands of rules with each other takes seconds."""
        named = tuple((name, self.source(name)) for name in config.source_names)
        return await in_thread(lambda: _layout(config, named))

    async def applied(self) -> Layout | None:
        return await self.layout(self.record.config) if self.record.config else None

    async def save(self, record: EngineState | None = None) -> None:
        """Comes before each call that changes DM, even if there is nothing new to record."""
        record = (record or self.record).but(url=self.client.url, cluster=self.cluster)
        await self.space.lease.hold()
        await self.store.save(self.ref, record.encode(), was=self.resource.state)
        self.record, self.resource = record, self.store.resource(self.ref)

    def noted(self, *key: str) -> str | None:
        return self.space.lease.notes.get(self._key(key))

    async def note(self, *key: str, value: str | None) -> None:
        if self.noted(*key) != value:
            await self.space.lease.note({self._key(key): value})

    async def endpoint(self, server: Server) -> Endpoint:
        endpoint = await resolve(self.kube, self.ref.namespace, server)
        self.client.hide(login(endpoint))
        if server.tls and server.tls.secret_name:
            _require_authority(endpoint, f"{self.ref.namespace}/{server.tls.secret_name}")
        return endpoint

    def _key(self, key: tuple[str, ...]) -> str:
        return "/".join((self.cluster, *key))


@functools.lru_cache(maxsize=64)
def _layout(config: TaskConfig, named: tuple[tuple[str, str], ...]) -> Layout:
    return Layout.of(config, dict(named))


@functools.lru_cache(maxsize=4096)
def mark(endpoint: Endpoint, salt: str) -> str:
    """Tells that a login has changed. It is slow and short, so as to tell nothing else."""
    tls = endpoint.tls and (endpoint.tls.ca, endpoint.tls.certificate, endpoint.tls.key)
    secret = repr((endpoint.password, tls)).encode()
    return hashlib.pbkdf2_hmac("sha256", secret, salt.encode(), 20_000, dklen=4).hex()


def _require_authority(endpoint: Endpoint, secret: str) -> None:
    """Given no authority, DM does not fall back on the system's: it verifies nothing."""
    if endpoint.tls and endpoint.tls.mode is not TlsMode.DISABLED and not endpoint.tls.ca:
        raise Problem(
            "SecretKeyNotFound",
            f"Secret {secret} has no key 'ca.crt', without which DM would trust any server at "
            f"{endpoint}. Add the certificate of the authority that signed the server's.",
            transient=True,
        )


def _unless_anothers(given: str | None, own: str) -> str:
    if given and given != own and given.startswith(names.PREFIX):
        raise Problem(
            "InvalidSpec",
            f"spec.engine.tidbDM.adopt names {given}, which belongs to another DMTask or "
            "DMSource. Adopt only what was made outside Kubernetes.",
        )
    return given or own
