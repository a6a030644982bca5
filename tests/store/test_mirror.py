import asyncio
import contextlib
import shutil

import pytest

from dm_operator.mysql.names import TableName
from dm_operator.store import keys, records
from dm_operator.store.client import Delete, Etcd, Put
from dm_operator.store.mirror import Mirror
from dm_operator.store.options import EtcdOptions
from tests.store.admin import call, put
from tests.support.proxy import Proxy
from tests.support.waiting import eventually_async


@contextlib.asynccontextmanager
async def mirroring(url):
    async with Etcd(EtcdOptions(urls=[url])) as client:
        mirror = Mirror(client)
        running = asyncio.create_task(mirror.run())
        await mirror.listed.wait()
        try:
            yield mirror
        finally:
            running.cancel()


@pytest.fixture
async def mirror(etcd):
    async with mirroring(etcd.url) as mirror:
        yield mirror


def expect(stage):
    return records.encode(records.Expect(stages={"a": stage}))


async def test_a_snapshot_is_one_whole_revision_and_stays_so(client, mirror, unique):
    seen = []
    mirror.on_task(lambda uid: seen.append(mirror.task(uid)))
    owner = records.encode(records.Owner(worker="w", incarnation="1"))
    writes = [
        Put(key=keys.expect(unique), value=expect("Running")),
        Put(key=keys.owner(unique, "a/b"), value=owner),
    ]
    revision = (await client.transact([], writes)).revision
    await mirror.reach(revision)
    deletion = await client.transact([], [Delete(key=keys.task(unique), prefix=True)])
    await mirror.reach(deletion.revision)
    before, after = seen
    assert before.expect.revision == before.owners["a/b"].revision == revision
    assert after.empty
    assert unique not in mirror.uids()


async def test_a_leader_of_one_namespace_leads_no_other(client, mirror, unique):
    key, value = f"{keys.LEADER}/{unique}", records.encode(records.Leader(identity="o"))
    await mirror.reach((await client.transact([], [Put(key=key, value=value)])).revision)
    found = [mirror.led(namespaces) for namespaces in ([unique], [], ["other"])]
    await client.transact([], [Delete(key=key)])
    assert found == [True, True, False]


async def test_merge_records_are_kept_undecoded(client, mirror, unique):
    table = TableName("a/b", "c%2Fd")
    revision = await put(client, keys.merge(unique, table), b"\xff")
    await mirror.reach(revision)
    stored = mirror.task(unique).merges[table]
    assert (stored.value, stored.revision) == (b"\xff", revision)
    assert mirror.task(unique).problem is None


async def test_reaches_a_revision_that_touched_none_of_its_keys(client, mirror, unique):
    revision = await put(client, unique)
    await mirror.reach(revision)
    assert mirror.revision >= revision


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b'{"version": 2, "stages": 7}', "NewerFormat"),
        (b'{"version": 1, "stages": {"a": "Sleeping"}}', "CorruptRecord"),
        (b'{"stages": {}}', "CorruptRecord"),
        (b"\xff", "CorruptRecord"),
    ],
)
async def test_a_bad_record_troubles_only_its_task(client, mirror, unique, value, reason):
    other = f"{unique}-other"
    await put(client, keys.expect(unique), value)
    await put(client, f"{keys.task(other)}future/thing", b"unknown to this release")
    await mirror.reach(await put(client, keys.expect(other), expect("Running")))
    assert (mirror.task(unique).expect, mirror.task(unique).problem.reason) == (None, reason)
    assert mirror.task(other).problem is None
    await mirror.reach(await put(client, keys.expect(unique), expect("Stopped")))
    assert mirror.task(unique).problem is None


async def test_only_the_live_owners_answer_to_this_question_counts(client, mirror, unique):
    async def write(key, record):
        revision = await put(client, key, records.encode(record))
        await mirror.reach(revision)
        return revision

    async def settle():
        owner = records.Owner(worker=unique, incarnation="1")
        await write(keys.worker(unique), records.Registration(name=unique, incarnation="1"))
        ownership = await write(keys.owner(unique, "a"), owner)
        asked = await write(keys.expect(unique), records.Expect(stages={"a": "Stopped"}))
        report = records.Report(
            stage="Paused", answers=asked, config_revision=0, worker=unique, ownership=ownership
        )
        await write(keys.report(unique, "a"), report)
        assert mirror.task(unique).answer("a") == report

    for key, record in [
        (keys.expect(unique), records.Expect(stages={"a": "Stopped"})),
        (keys.owner(unique, "a"), records.Owner(worker=unique, incarnation="1")),
        (keys.worker(unique), records.Registration(name=unique, incarnation="2")),
    ]:
        await settle()
        await write(key, record)
        assert mirror.task(unique).answer("a") is None
    await client.transact([], [Delete(key=keys.worker(unique))])


async def test_catches_up_after_compaction_and_after_a_wipe(start_etcd):
    server = start_etcd()
    with Proxy(server.port) as proxy:
        async with Etcd(EtcdOptions(urls=[server.url])) as client, mirroring(proxy.url) as mirror:
            await put(client, keys.expect("kept"), expect("Running"))
            await mirror.reach(await put(client, keys.expect("gone"), expect("Running")))
            told = set()
            mirror.on_task(told.add)

            proxy.refuse()
            await eventually_async(lambda: not mirror.current)
            await client.transact([], [Delete(key=keys.expect("gone"))])
            revision = await put(client, keys.expect("new"), expect("Running"))
            call(server, "kv/compaction", revision=revision)
            proxy.heal()
            await eventually_async(mirror.uids, equals={"kept", "new"})
            assert told == {"gone", "new"}

            server.kill()
            shutil.rmtree(server.directory / "data")
            server.start()
            await eventually_async(mirror.uids, equals=set())
            assert mirror.revision < revision
            assert "kept" in told
