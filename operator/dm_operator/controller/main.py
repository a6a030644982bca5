"""`dm-operator run`."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Sequence

from prometheus_client import REGISTRY

from dm_operator.controller.manager import Manager, race
from dm_operator.controller.metrics import OperatorMetrics
from dm_operator.engines.tidb_dm.engine import DmOptions
from dm_operator.http import serve
from dm_operator.kube.client import Kube
from dm_operator.store.client import Etcd
from dm_operator.store.options import EtcdOptions


def run(
    *,
    etcd: EtcdOptions | None,
    namespaces: Sequence[str],
    http: str | None,
    dm_urls: Sequence[str] = (),
) -> None:
    """Block until SIGTERM or SIGINT. With no namespaces or no `dm_urls`, allow any."""
    # Kopf logs a line for every event that it hands us, and warns that we keep the signals.
    logging.getLogger("kopf").setLevel(logging.ERROR)
    asyncio.run(_run(etcd, namespaces, http, DmOptions(allowed_urls=dm_urls)))


async def _run(
    options: EtcdOptions | None, namespaces: Sequence[str], http: str | None, dm: DmOptions
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with contextlib.AsyncExitStack() as stack:
        manager = Manager(
            etcd=await stack.enter_async_context(Etcd(options)) if options else None,
            kube=await stack.enter_async_context(await Kube.connect()),
            namespaces=sorted({*namespaces}),
            identity=f"{socket.gethostname()}-{os.getpid()}",
            dm=dm,
        )
        REGISTRY.register(OperatorMetrics(manager.metrics))
        await stack.enter_async_context(serve(http, live=manager.dead, ready=manager.unready))
        await race(manager.run(), stop.wait())
