"""What the chart's liveness probe relies on."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from dm_operator.controller import queue, watch
from dm_operator.controller.manager import Manager
from dm_operator.kube.client import Kube
from dm_operator.store import mirror
from dm_operator.store.client import Etcd
from dm_operator.store.options import EtcdOptions
from tests.support.waiting import eventually_async


def an_hour_later(monkeypatch, module):
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 3600))


@pytest.mark.parametrize(("module", "name"), [(watch, "Kubernetes"), (mirror, "etcd")])
async def test_a_watch_that_no_longer_runs_is_dead(module, name, kubeconfig, etcd, monkeypatch):
    async with await Kube.connect() as kube, Etcd(EtcdOptions(urls=[etcd.url])) as store:
        manager = Manager(kube=kube, etcd=store, namespaces=(), identity="probed")
        assert manager.dead() is None
        an_hour_later(monkeypatch, module)
        assert manager.dead() == manager.unready() == f"the {name} watch is dead"


async def test_a_reconcile_that_never_returns_is_stuck_but_an_idle_queue_is_not(monkeypatch):
    work, entered, release = queue.WorkQueue(), asyncio.Event(), asyncio.Event()

    async def hang(key):
        entered.set()
        await release.wait()

    running = asyncio.create_task(work.run(hang))
    try:
        work.add("task")
        await entered.wait()
        assert not work.stuck
        an_hour_later(monkeypatch, queue)
        assert work.stuck
        release.set()
        await eventually_async(lambda: not work.stuck)
    finally:
        running.cancel()
