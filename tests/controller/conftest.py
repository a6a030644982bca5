import asyncio

import pytest

from dm_operator.kube.client import Kube
from dm_operator.store import keys
from dm_operator.store.client import Delete, Etcd
from dm_operator.store.mirror import Mirror
from dm_operator.store.options import EtcdOptions
from tests.controller.cluster import Cluster
from tests.controller.scripted import ScriptedWorkers
from tests.support.audit import audit


@pytest.fixture(scope="module")
def own_etcd(start_module_etcd):
    return start_module_etcd()


@pytest.fixture
def mysql(namespace, source, source2, target):
    servers = {"a": source, "b": source2, "c": source}
    for table, server in servers.items():
        with server.connect() as connection:
            connection.execute(f"CREATE DATABASE IF NOT EXISTS {namespace}")
            connection.execute(f"CREATE TABLE {namespace}.{table} (id INT PRIMARY KEY)")
    yield servers | {"target": target}
    for server in (source, source2):
        with server.connect() as connection:
            connection.execute(f"DROP DATABASE {namespace}")


@pytest.fixture
async def bare(namespace, kubeconfig, own_etcd, mysql):
    """Nothing applied, and no operator or worker yet. Every test ends with the audit."""
    async with await Kube.connect() as kube, Etcd(EtcdOptions(urls=[own_etcd.url])) as etcd:
        mirror = Mirror(etcd)
        workers = ScriptedWorkers(etcd, mirror)
        loops = [asyncio.create_task(mirror.run()), asyncio.create_task(workers.run())]
        cluster = Cluster(
            namespace=namespace,
            kube=kube,
            server=own_etcd,
            etcd=etcd,
            mirror=mirror,
            workers=workers,
            mysql=mysql,
        )
        try:
            yield cluster
        finally:
            await cluster.stop_operators()
            for loop in loops:
                loop.cancel()
            await asyncio.wait(loops)
            await workers.close()
            await etcd.transact([], [Delete(key=keys.ROOT, prefix=True)])
    for uid in cluster.uids.values():
        audit(own_etcd, uid)


@pytest.fixture
async def cluster(bare):
    """With an operator, workers w1 and w2, and the DMSources and Secrets that tasks need."""
    await bare.add_references()
    await bare.workers.start("w1")
    await bare.workers.start("w2")
    bare.start_operator()
    return bare
