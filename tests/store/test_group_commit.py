import asyncio

import pytest

from dm_operator.sandbox.ports import LOOPBACK, reserve_port
from dm_operator.store.client import Etcd, EtcdError, Put, at_revision
from dm_operator.store.group_commit import GroupCommit
from dm_operator.store.options import EtcdOptions


def create(group, key, value=b"", revision=0):
    return group.transact([at_revision(key, revision)], [Put(key=key, value=value)])


@pytest.mark.parametrize(("count", "size", "writes"), [(30, 1, 1), (300, 1, 3), (4, 1 << 20, 4)])
async def test_it_gathers_as_many_as_etcd_takes(client, unique, count, size, writes):
    group = GroupCommit(client)
    outcomes = await asyncio.gather(
        *(create(group, f"{unique}/{n:03}", b"x" * size) for n in range(count))
    )
    revisions = [entry.revision for entry in (await client.list(f"{unique}/")).entries]
    assert [(o.succeeded, o.revision) for o in outcomes] == [(True, r) for r in revisions]
    assert len(set(revisions)) == writes


async def test_a_false_compare_fails_only_its_own_transaction(client, unique):
    group = GroupCommit(client)
    outcomes = await asyncio.gather(
        *(create(group, f"{unique}/{n}", revision=n % 2) for n in range(3))
    )
    assert [outcome.succeeded for outcome in outcomes] == [True, False, True]
    stored = [entry.key for entry in (await client.list(f"{unique}/")).entries]
    assert stored == [f"{unique}/0", f"{unique}/2"]


async def test_one_that_was_cancelled_is_not_sent(client, unique):
    group = GroupCommit(client)
    former, latter = (asyncio.create_task(create(group, unique, v)) for v in (b"old", b"new"))
    await asyncio.sleep(0)
    former.cancel()
    assert (await latter).succeeded
    assert (await client.get(unique)).value == b"new"


async def test_each_caller_hears_of_an_outage():
    async with Etcd(EtcdOptions(urls=[f"http://{LOOPBACK}:{reserve_port()}"])) as client:
        group = GroupCommit(client)
        errors = await asyncio.gather(*(create(group, key) for key in "ab"), return_exceptions=True)
    assert [type(error) for error in errors] == [EtcdError, EtcdError]
