"""Feeds the cache from kopf's watches, and checks them against a listing now and then.

Kopf gets a thread and an event loop of its own, because it takes over the signals of the main one
and cancels every task there when it stops. That also lets us restart it.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, cast

import kopf

from dm_operator.api.model import GROUP, VERSION
from dm_operator.controller.cache import Cache, ResourceCache
from dm_operator.engines.jobs import in_thread
from dm_operator.kube.client import Kube, KubeError

log = logging.getLogger(__name__)

RELIST_SECONDS = 30.0
_RETRY_SECONDS = 1.0
CUT_OFF_SECONDS = 45.0


class Watch:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._heard: dict[str, float] = {}  # when each kind's watch last delivered
        self._active = time.monotonic()
        self._failing_since: float | None = None
        self.listed = asyncio.Event()
        self.fault: str | None = "the API server has not answered yet"

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._active < 10 * RELIST_SECONDS

    async def cut_off(self) -> None:
        """Return once the API server has been failing for so long that another should lead."""
        while time.monotonic() - (self._failing_since or time.monotonic()) < CUT_OFF_SECONDS:
            await asyncio.sleep(_RETRY_SECONDS)
            await self._retry()

    async def in_touch(self) -> None:
        while True:
            if not await self._retry():
                return
            await asyncio.sleep(_RETRY_SECONDS)

    async def _retry(self) -> bool:
        """Whether listings still fail."""
        return self._failing_since is not None and await self._relist() is None

    async def run(self) -> None:
        while True:
            # Kopf looks for the CRDs only once, so a listing must show that they are there.
            if await self._relist() is not None:
                self.listed.set()
                await self._watch()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _watch(self) -> None:
        """Return when kopf has stopped, or has missed a change."""
        loop, stop = asyncio.get_running_loop(), threading.Event()
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(_login)
        for kind in self._cache.kinds.values():
            handler = self._handler(kind, loop, stop)
            kopf.on.event(GROUP, VERSION, kind.plural, id=kind.plural, registry=registry)(handler)
        namespaces = self._cache.namespaces
        running = asyncio.create_task(
            in_thread(
                lambda: kopf.run(
                    registry=registry,
                    settings=_settings(),
                    standalone=True,
                    clusterwide=not namespaces,
                    namespaces=namespaces,
                    stop_flag=stop,
                )
            )
        )
        owed: dict[str, float] = {}  # since when each kind's watch has had news to deliver
        try:
            while not (await asyncio.wait([running], timeout=RELIST_SECONDS))[0]:
                if any(self._heard.get(plural, 0) < since for plural, since in owed.items()):
                    self.fault = "a watch missed a change"
                    break
                began = time.monotonic()
                owed = dict.fromkeys(await self._relist() or (), began)
            else:
                self.fault = f"the watches stopped: {running.exception()!r}"
            log.warning("%s; starting them again", self.fault)
        finally:
            stop.set()
            running.cancel()

    def _handler(
        self, resources: ResourceCache[Any], loop: asyncio.AbstractEventLoop, stop: threading.Event
    ) -> Callable[..., Any]:
        def deliver(event: kopf.RawEvent) -> None:
            if not stop.is_set():
                self._heard[resources.plural] = time.monotonic()
                resources.watched(event["object"], deleted=event["type"] == "DELETED")

        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            # Half of each object, and a burst of edits keeps hundreds of them waiting.
            cast(dict[str, Any], event["object"]["metadata"]).pop("managedFields", None)
            if not stop.is_set():
                loop.call_soon_threadsafe(deliver, event)

        return on_event

    async def _relist(self) -> set[str] | None:
        self._active = time.monotonic()
        try:
            news = await self._cache.relist()
        except KubeError as error:
            fault = f"{error} Install the CRDs." if error.status == 404 else str(error)
            if fault != self.fault:
                log.warning("%s", fault)
            self.fault, self._failing_since = fault, self._failing_since or time.monotonic()
            return None
        self.fault = self._failing_since = None
        return news


async def _login(**_: Any) -> kopf.ConnectionInfo:
    """As our own client does. Kopf would prefer a pod's cluster to the kubeconfig's."""
    async with await Kube.connect() as kube:
        found = kube.configuration
        bearer = await found.get_api_key_with_prefix("BearerToken")
    scheme, _space, token = (bearer or "").rpartition(" ")
    return kopf.ConnectionInfo(
        server=found.host,
        ca_path=found.ssl_ca_cert,
        insecure=not found.verify_ssl,
        scheme=scheme or None,
        token=token or None,
        certificate_path=found.cert_file,
        private_key_path=found.key_file,
    )


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """Kopf would copy each object at each event, for handlers of changes. We have none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.scanning.disabled = True  # needs rights on namespaces and CRDs
    settings.process.ultimate_exiting_timeout = None
    settings.queueing.idle_timeout = 0.1
    settings.queueing.exit_timeout = 0.1
    settings.networking.request_timeout = 30
    settings.networking.connect_timeout = 5
    settings.networking.error_backoffs = [0.5, 1, 2] + [3] * 20
    settings.watching.server_timeout = 600
    settings.watching.reconnect_backoff = 0.5
    return settings
