"""Puts a worker together around a given data plane, and runs it until SIGTERM or SIGINT."""

import asyncio
import signal

from prometheus_client import REGISTRY

from dm_operator.http import serve
from dm_operator.kube.client import Kube
from dm_operator.kube.events import Events
from dm_operator.problem import Problem
from dm_operator.store.client import Etcd
from dm_operator.store.group_commit import GroupCommit
from dm_operator.store.mirror import Mirror
from dm_operator.store.options import EtcdOptions
from dm_operator.worker.child import DataPlane
from dm_operator.worker.endpoints import SharedReads
from dm_operator.worker.metrics import WorkerMetrics
from dm_operator.worker.process import Launcher
from dm_operator.worker.subtask import Services
from dm_operator.worker.supervisor import Supervisor


async def work(
    plane: DataPlane, *, name: str, options: EtcdOptions, lease_seconds: int, http: str | None
) -> None:
    if not name or lease_seconds < 2:
        raise Problem(
            "InvalidWorkerOptions", "a worker needs a --name, and --lease-seconds of at least 2."
        )
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Etcd(options) as etcd, await Kube.connect() as kube:
        mirror = Mirror(etcd, progress=False)
        events = Events(kube, component="dm-worker", instance=name)
        launcher = Launcher(plane)
        services = Services(
            etcd=etcd,
            reports=GroupCommit(etcd),
            mirror=mirror,
            kube=kube,
            secrets=SharedReads(kube),
            events=events,
            launcher=launcher,
        )
        supervisor = Supervisor(services, name=name, lease_seconds=lease_seconds)
        REGISTRY.register(WorkerMetrics(supervisor))

        def live() -> str | None:
            return None if mirror.alive else "the etcd watch is stuck"

        def ready() -> str | None:
            if mirror.problem:
                return mirror.problem.message
            return None if supervisor.registered else "not registered"

        async with serve(http, live=live, ready=ready):
            await launcher.warm_up()
            async with asyncio.TaskGroup() as group:
                watching = group.create_task(mirror.run())
                supervising = group.create_task(supervisor.run())
                await stop.wait()
                supervising.cancel()
                watching.cancel()
        await events.close()
