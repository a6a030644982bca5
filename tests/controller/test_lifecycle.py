"""Creation in any order, placement, status, and deletion from every state."""

import json

import pytest

from dm_operator.ledger.fence import fence, read_epoch
from dm_operator.ledger.records import SubtaskKey
from dm_operator.store import keys, records
from dm_operator.store.client import Put
from tests.controller.cluster import holds
from tests.support.proxy import Proxy
from tests.support.waiting import eventually_async


def owners(status):
    return [source.get("worker") for source in status["sources"]]


async def test_whatever_is_missing_is_named_and_heals_when_it_appears(bare):
    bare.start_operator()
    await bare.add_task("a")

    assert f"{bare.namespace}/a" in await bare.because("Reconciling", "SourceNotFound")
    await bare.add_source("a")
    await bare.because("Reconciling", "SecretNotFound")
    await bare.add_secret("a")
    await bare.add_secret("target")
    await bare.because("Reconciling", "NoWorker")
    await bare.workers.start("w1")
    status = await bare.ready()
    await bare.ready("a", "dmsources")

    events = await bare.kube.get(bare.url("events"))
    everything = json.dumps([status, events]) + str(bare.server.history())
    assert not [s for s in bare.mysql.values() if s.passwords["dm"] in everything]


@pytest.mark.full
async def test_a_failed_precheck_stalls_and_heals_when_the_server_is_mended(cluster):
    user, password = cluster.namespace, cluster.mysql["a"].passwords["dm"]
    with cluster.mysql["a"].connect() as source:
        source.execute(f"CREATE USER {user} IDENTIFIED BY '{password}'")
        source.execute(f"GRANT SELECT, RELOAD, LOCK TABLES, REPLICATION CLIENT ON *.* TO {user}")
        await cluster.edit("a", "dmsources", user=user)
        await cluster.add_task()

        status = await cluster.until(lambda status: holds(status, "Stalled"))
        assert "REPLICATION SLAVE" in json.dumps(status["conditions"])
        assert cluster.stored("config") is None

        source.execute(f"GRANT REPLICATION SLAVE ON *.* TO {user}")
        await cluster.ready()
        source.execute(f"DROP USER {user}")


@pytest.mark.full
async def test_a_hung_precheck_blocks_neither_pausing_nor_moving_nor_deleting(cluster, monkeypatch):
    await cluster.run_task()
    monkeypatch.setattr("dm_operator.mysql.connection.CONNECT_SECONDS", 600)
    with Proxy(cluster.mysql["a"].port) as proxy:
        proxy.stall()
        await cluster.edit("a", "dmsources", port=proxy.port)
        await cluster.edit(paused=True)
        await cluster.workers.kill("w1")

        status = await cluster.until(lambda s: s["readySources"] == "2/2" and "w1" not in owners(s))

        assert {source["stage"] for source in status["sources"]} == {"Paused"}
        assert status["update"]["step"] == "Checking"
        await cluster.delete()
        await cluster.gone()


async def test_subtasks_go_to_the_least_loaded_worker_and_move_when_its_lease_ends(cluster):
    assert owners(await cluster.run_task("abc")) == ["w1", "w2", "w1"]
    assert owners(await cluster.run_task("a", name="u")) == ["w2"]
    await cluster.workers.start("w3")

    await cluster.workers.kill("w1")

    await cluster.until(lambda s: holds(s, "Ready") and owners(s) == ["w3", "w2", "w3"])
    assert "worker w1 is gone" in (await cluster.event("Reassigned"))["message"]


async def test_status_follows_the_workers_progress_and_troubles(cluster):
    load = {"rows": 5, "totalRows": 10, "percent": 50}
    loading = {"unit": "Load", "loaded": False, "load": load, "lag_seconds": None}
    cluster.workers.progress["b"] = loading
    status = await cluster.run_task()
    assert status["sources"][1]["load"] == load
    assert "lagSeconds" not in status["sources"][1] | status
    assert not holds(status, "Loaded")

    cluster.workers.progress["b"] = {"lag_seconds": 40}
    status = await cluster.until(lambda status: holds(status, "Loaded"))
    assert (status["lagSeconds"], holds(status, "CaughtUp")) == (40, False)
    cluster.workers.progress["b"] = {"lag_seconds": 30}
    await cluster.until(lambda status: status["lagSeconds"] == 30)
    cluster.workers.progress.clear()
    await cluster.until(lambda status: holds(status, "CaughtUp"))

    cluster.workers.script["a"] = {"stage": "Pending", "reason": "SourceUnreachable"}
    await cluster.because("Reconciling", "SourceUnreachable")


async def test_a_full_task_finishes_when_all_its_sources_have(cluster):
    cluster.workers.script["a"] = {"stage": "Finished"}
    assert not holds(await cluster.run_task(mode="Full"), "Finished")

    cluster.workers.script["b"] = {"stage": "Finished"}
    status = await cluster.until(lambda status: holds(status, "Finished"))

    assert (status["phase"], holds(status, "Ready")) == ("Finished", True)


@pytest.mark.full
async def test_a_reload_too_quick_to_show_in_status_is_announced_as_finished(cluster, monkeypatch):
    monkeypatch.setattr("dm_operator.kube.events.QUIET_SECONDS", 0)
    cluster.workers.finishing.add("a")
    await cluster.run_task("a", mode="Full")
    await cluster.event("Finished")
    monkeypatch.setattr("dm_operator.controller.task.publisher.STEPS_SECONDS", 600)

    await cluster.edit(reload={"serial": 1})

    async def announcements():
        events = (await cluster.kube.get(cluster.url("events")))["items"]
        return sum(event["reason"] == "Finished" for event in events)

    await eventually_async(announcements, equals=2)


@pytest.mark.full
async def test_a_task_at_rest_is_not_written_to_even_by_a_new_leader(cluster):
    await cluster.run_task()
    await cluster.ready("a", "dmsources")
    watched = [("t", "dmtasks"), ("a", "dmsources")]
    before = [await cluster.get(*name) for name in watched], cluster.history("")

    await cluster.stop_operators()
    cluster.start_operator()
    await cluster.run_task("c", name="later")

    assert ([await cluster.get(*name) for name in watched], cluster.history("")) == before


@pytest.mark.full
async def test_an_engine_that_is_not_there_is_refused(bare):
    bare.start_operator(etcd=False)
    await bare.add_task()

    assert "--etcd" in await bare.because("Stalled", "EngineUnavailable")
    await bare.delete()
    await bare.gone()


async def test_deletion_waits_for_the_subtasks_and_fences_them(cluster):
    await cluster.run_task()
    target, key = cluster.mysql["target"], SubtaskKey(cluster.namespace, "t", "a")
    fence(target.endpoint("dm"), namespace=key[0], name="t", source="a", owns=lambda: True)
    cluster.workers.silent.add("b")

    await cluster.delete()
    await cluster.until(lambda status: "waiting for b to stop" in json.dumps(status))

    assert cluster.stored("expect")["stages"] == {"a": "Stopped", "b": "Stopped"}
    cluster.workers.silent.clear()
    await cluster.gone()
    with target.connect() as connection:
        assert read_epoch(connection, key) == 2


@pytest.mark.full
async def test_deletion_completes_in_mid_update_with_a_worker_that_never_answers(cluster):
    await cluster.run_task(update={"pauseTimeout": "1s"})
    cluster.workers.silent.add("b")
    await cluster.edit(sync={"batchSize": 7})
    await cluster.until(lambda status: status.get("update", {}).get("waitingFor") == ["b"])

    await cluster.delete()

    await cluster.gone()


@pytest.mark.full
async def test_deletion_completes_with_no_worker_source_or_secret_and_warns(cluster):
    await cluster.run_task(deletionPolicy="Delete")
    await cluster.workers.close()
    await cluster.delete("a", "dmsources")
    await cluster.delete("target", "secrets")

    await cluster.delete()

    await cluster.gone()
    assert (await cluster.event("CheckpointsNotDeleted"))["type"] == "Warning"


@pytest.mark.full
async def test_deletion_completes_with_the_target_unreachable(cluster, monkeypatch):
    monkeypatch.setattr("dm_operator.controller.task.deletion.PATIENCE_SECONDS", 1.0)
    with Proxy(cluster.mysql["target"].port) as proxy:
        target = cluster.connection("target") | {"port": proxy.port}
        await cluster.run_task(target=target, deletionPolicy="Delete")
        proxy.refuse()

        await cluster.delete()

        await cluster.gone()
    assert "cannot reach the target" in (await cluster.event("CheckpointsNotDeleted"))["message"]


@pytest.mark.full
async def test_a_namespace_with_a_live_task_can_be_deleted(controller_manager, cluster):
    await cluster.run_task()

    await cluster.kube.request("DELETE", f"/api/v1/namespaces/{cluster.namespace}")

    await cluster.gone()


async def test_a_task_whose_finalizer_was_taken_off_stops_before_its_successor_starts(cluster):
    await cluster.run_task()
    await cluster.stop_operators()
    orphan = keys.task(cluster.uids["t"])
    await cluster.kube.request(
        "PATCH", cluster.url("dmtasks", "t"), {"metadata": {"finalizers": []}}
    )
    await cluster.delete()
    stray = records.encode(records.Owner(worker="w9", incarnation="0"))
    await cluster.etcd.transact([], [Put(key=keys.owner("stray", "a"), value=stray)])
    await cluster.add_task()
    cluster.workers.silent.add("b")

    cluster.start_operator()
    await cluster.because("Reconciling", "PredecessorStopping")

    assert cluster.stored("config") is None
    cluster.workers.silent.clear()
    await cluster.ready()
    assert cluster.server.read(orphan) == {}
    await eventually_async(lambda: cluster.server.read(keys.task("stray")), equals={})
