import pytest

from dm_operator.store.client import Etcd
from dm_operator.store.options import EtcdOptions


@pytest.fixture
async def client(etcd):
    async with Etcd(EtcdOptions(urls=[etcd.url])) as client:
        yield client
