"""`dm-operator worker`."""

import asyncio

from dm_operator.ledger.fence import fence
from dm_operator.replication.replicator import Replicator
from dm_operator.store.options import EtcdOptions
from dm_operator.worker.child import DataPlane
from dm_operator.worker.service import work


def run(*, name: str, etcd: EtcdOptions, lease_seconds: int, http: str | None) -> None:
    """Block until SIGTERM or SIGINT."""
    plane = DataPlane(replicate=Replicator(), fence=fence)
    asyncio.run(work(plane, name=name, options=etcd, lease_seconds=lease_seconds, http=http))
