"""Shard DDL records, as the workers would store them, in a task's status."""

from dm_operator.api.task import ShardMode
from dm_operator.mysql.names import TableName
from dm_operator.sharding.stored import StoredMerge
from dm_operator.store import keys
from dm_operator.store.client import Delete, Put
from tests.controller.cluster import condition, holds
from tests.sharding.merge import Merge


def shards(cluster, connection, mode):
    body = "(id INT PRIMARY KEY, old INT)"
    return Merge(connection, cluster.namespace, body, ["a.t1", "b.t2"], mode)


async def store(cluster, merge):
    value = StoredMerge(record=merge.record, token="t").encode()
    await cluster.etcd.transact(
        [], [Put(key=keys.merge(cluster.uids["t"], merge.target), value=value)]
    )


async def test_a_conflict_stalls_the_task_but_not_its_edits_and_clears_with_its_cause(cluster):
    await cluster.run_task()
    damaged = keys.merge(cluster.uids["t"], TableName("x", "damaged"))
    with cluster.mysql["a"].connect() as connection:
        merge = shards(cluster, connection, ShardMode.OPTIMISTIC)
        merge.alter("a.t1", "DROP COLUMN old")
        await store(cluster, merge)
        status = await cluster.until(lambda status: status["merges"])
        assert status["merges"][0]["partlyDropped"] == [
            {"column": "old", "shards": ["a:`db`.`t1`"]}
        ]
        assert holds(status, "Ready")

        merge.alter("a.t1", "ADD COLUMN old INT")
        await cluster.etcd.transact([], [Put(key=damaged, value=b"{")])
        await store(cluster, merge)
        status = await cluster.until(
            lambda s: [bool(m["conflicts"]) for m in s["merges"]] == [1, 1]
        )
        message = condition(status, "SchemaConflict")["message"]
        assert "`merged`, column `old`" in message
        assert "`x`.`damaged`" in message
        assert holds(status, "Stalled")
        assert not holds(status, "CaughtUp")
        assert (await cluster.event("SchemaConflict"))["type"] == "Warning"

        await cluster.edit(sync={"batchSize": 7})
        await cluster.until(lambda s: s["appliedGeneration"] == 2 and holds(s, "Stalled"))

        merge.alter("b.t2", "DROP COLUMN old")
        await store(cluster, merge)
        await cluster.etcd.transact([], [Delete(key=damaged)])
    assert not holds(await cluster.ready(), "SchemaConflict")


async def test_a_pending_change_names_whom_it_waits_for(cluster):
    await cluster.run_task(shardMode="Pessimistic")
    with cluster.mysql["a"].connect() as connection:
        merge = shards(cluster, connection, ShardMode.PESSIMISTIC)
        merge.alter("a.t1", "ADD COLUMN new INT")
    await store(cluster, merge)

    status = await cluster.until(lambda status: status["merges"])

    (pending,) = status["merges"][0]["pending"]
    assert (pending["shards"], pending["waitingFor"]) == (["a:`db`.`t1`"], ["b:`db`.`t2`"])
    assert holds(status, "Ready")
    await cluster.edit(shardMode="Uncoordinated")
    assert (await cluster.ready())["merges"] == []
