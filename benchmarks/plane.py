"""A control plane to be timed, and a watch to time it with.

Unlike the end-to-end tests', it has no proxy before the API server and no debug logging.
"""

import asyncio
import contextlib
import itertools
import time
from typing import NamedTuple

from dm_operator.api.crds import manifests
from dm_operator.controller.queue import WorkQueue
from dm_operator.kube.client import Kube
from dm_operator.sandbox.apiserver import ApiServer
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.process import Process
from dm_operator.store.client import Etcd as EtcdClient
from dm_operator.store.mirror import Mirror
from dm_operator.store.options import EtcdOptions
from tests.controller.scripted import ScriptedWorkers
from tests.support.cluster import condition
from tests.support.processes import Processes

PATIENCE = 300
_LEASE_SECONDS = 3600
_numbers = itertools.count(1000)


class Plane(NamedTuple):
    apiserver: ApiServer
    etcd: Etcd
    processes: Processes
    operator: Process


@contextlib.contextmanager
def control_plane(directory):
    with (
        Etcd(directory / "kube-etcd") as storage,
        ApiServer(directory / "kube", etcd=storage) as apiserver,
        Etcd(directory / "etcd") as etcd,
        Processes(directory / "logs", apiserver) as processes,
    ):
        apiserver.install_crds(manifests())
        yield Plane(apiserver, etcd, processes, processes.operator(etcd))


@contextlib.asynccontextmanager
async def simulated_workers(url, count):
    """They obey through etcd at once, with the real records and compares, and move no rows."""
    async with EtcdClient(EtcdOptions(urls=[url])) as etcd, asyncio.TaskGroup() as group:
        mirror, changed = Mirror(etcd), WorkQueue()
        workers = ScriptedWorkers(etcd, mirror)
        mirror.on_task(changed.add)

        async def obey(uid):
            state = mirror.task(uid)
            await asyncio.gather(*(workers.obey(state, source) for source in state.owners))

        loops = [group.create_task(job) for job in (mirror.run(), changed.run(obey))]
        for n in range(count):
            await workers.start(f"worker-{n}", _LEASE_SECONDS)
        yield
        for loop in loops:
            loop.cancel()


async def changes(kube, url):
    """Every object of a collection, and then each new version, for ever."""
    listing = await kube.request("GET", url)
    for item in listing["items"]:
        yield item
    after = listing["metadata"]["resourceVersion"]
    while True:
        async for kind, item in kube.watch(url, after):
            after = item["metadata"]["resourceVersion"]
            if kind != "BOOKMARK":
                yield item


class Readiness:
    """When a watch first showed each generation of each object to be Ready."""

    def __init__(self):
        self._since = {}
        self._news = asyncio.Event()

    async def follow(self, kube, url):
        async for item in changes(kube, url):
            ready, stalled = (condition(item.get("status", {}), k) for k in ("Ready", "Stalled"))
            assert stalled.get("status") != "True", stalled["message"]
            if ready.get("status") == "True":
                version = item["metadata"]["name"], ready["observedGeneration"]
                self._since.setdefault(version, time.time())
                self._news.set()

    async def of(self, written):
        """Wait for the generation that the API server gave in answer to a write."""
        version = written["metadata"]["name"], written["metadata"]["generation"]
        async with asyncio.timeout(PATIENCE):
            while version not in self._since:
                self._news.clear()
                await self._news.wait()
        return self._since[version]


@contextlib.asynccontextmanager
async def watching(kube, url):
    readiness = Readiness()
    async with asyncio.TaskGroup() as group:
        following = group.create_task(readiness.follow(kube, url))
        yield readiness
        following.cancel()


def minor_edit(number):
    return {"sync": {"batchSize": number}}


def major_edit(number):
    """It changes no row's fate, but every subtask must start afresh."""
    return {"filters": [{"match": {"schema": "none"}, "ignoreSQL": [f"^{number}"]}]}


async def timed_edits(plane, url, name, count, gap, edit=minor_edit):
    """When each edit began, and when it was seen Ready. One more goes first."""
    spans = []
    async with await Kube.connect(plane.apiserver.kubeconfig) as kube, watching(kube, url) as ready:
        for _ in range(1 + count):
            patch, began = {"spec": edit(next(_numbers))}, time.time()
            written = await kube.request("PATCH", f"{url}/{name}", patch)
            spans.append((began, await ready.of(written)))
            await asyncio.sleep(gap)
    return spans[1:]
