"""The update protocol, on a real API server and etcd, with workers held where a test wants them."""

import pytest

from dm_operator.engines.builtin.servers import MysqlAdmin
from dm_operator.engines.interface import PrecheckResult
from dm_operator.ledger.fence import read_epoch
from dm_operator.ledger.records import SubtaskKey
from dm_operator.sandbox.ports import reserve_port
from dm_operator.store import keys, records
from dm_operator.store.client import Delete, Put
from tests.controller.cluster import condition, holds
from tests.support.audit import audit
from tests.support.proxy import Proxy

EDIT = {"sync": {"batchSize": 7}}
RUNNING = {"a": "Running", "b": "Running"}
STOPPED = {"a": "Stopped", "b": "Stopped"}


def stages(cluster):
    return [expect["stages"] for expect in cluster.history("expect")]


async def test_an_update_lands_for_all_sources_in_one_revision(cluster):
    status = await cluster.run_task()
    assert (status["phase"], status["appliedGeneration"]) == ("Running", 1)
    assert {source["worker"] for source in status["sources"]} == {"w1", "w2"}

    await cluster.edit(**EDIT)
    status = await cluster.ready()

    assert (status["appliedGeneration"], status["readySources"]) == (2, "2/2")
    assert "update" not in status
    assert stages(cluster) == [RUNNING, STOPPED, RUNNING]
    assert cluster.generations() == [1, 2]
    assert audit(cluster.server, cluster.uids["t"]) == 1
    (config,) = cluster.server.read(keys.config(cluster.uids["t"])).values()
    assert config.json["sync"] == {"batchSize": 7}
    assert {cluster.stored(f"report/{s}")["configRevision"] for s in "ab"} == {config.revision}
    assert cluster.stored("latch") is None
    assert "sync changed" in (await cluster.event("UpdateStarted"))["message"]


@pytest.mark.parametrize(
    ("late", "stage"), [("a", "Running"), ("c", "Running"), ("b", "Pausing"), ("b", "Failed")]
)
async def test_no_config_is_written_until_the_last_source_has_paused(cluster, late, stage):
    await cluster.run_task("abc")
    cluster.workers.script[late] = {"stage": stage}

    await cluster.edit(**EDIT)
    status = await cluster.waiting_for(late, **{late: stage})

    assert set(cluster.stored("expect")["stages"].values()) == {"Stopped"}
    assert cluster.generations() == [1]
    assert (status["phase"], status["appliedGeneration"]) == ("Updating", 1)
    cluster.workers.script.clear()
    await cluster.ready()
    assert cluster.generations() == [1, 2]


async def test_a_paused_left_from_an_earlier_stop_does_not_count(cluster):
    await cluster.run_task(paused=True)
    cluster.workers.silent.add("b")

    await cluster.edit(**EDIT)
    await cluster.waiting_for("b", b="Paused")

    assert cluster.generations() == [1]
    cluster.workers.silent.clear()
    assert (await cluster.ready())["phase"] == "Paused"
    assert all(expected == STOPPED for expected in stages(cluster))


async def test_a_paused_from_a_former_owner_does_not_count(cluster):
    await cluster.run_task()
    cluster.workers.silent.add("a")
    await cluster.edit(**EDIT)
    await cluster.waiting_for("a")

    cluster.workers.silent.add("b")
    await cluster.workers.kill(cluster.stored("owner/b")["worker"])
    await cluster.waiting_for("a", "b")
    cluster.workers.silent.remove("a")
    await cluster.waiting_for("b")

    assert cluster.stored("report/b")["stage"] == "Paused"
    assert cluster.generations() == [1]
    cluster.workers.silent.clear()
    await cluster.ready()


async def test_a_held_latch_is_busy_and_never_a_stage(cluster):
    await cluster.run_task(paused=True)
    latch = keys.latch(cluster.uids["t"])
    held = Put(key=latch, value=records.encode(records.Latch(holder="another")))
    await cluster.etcd.transact([], [held])

    await cluster.edit(**EDIT)
    await cluster.because("Reconciling", "LatchBusy")
    await cluster.edit(paused=False)
    await cluster.until(lambda status: status["readySources"] == "2/2")

    assert cluster.generations() == [1]
    assert cluster.stored("expect")["stages"] == RUNNING
    await cluster.etcd.transact([], [Delete(key=latch)])
    await cluster.ready()
    assert cluster.generations() == [1, 3]


async def test_ready_waits_until_every_source_runs_the_new_config(cluster):
    await cluster.run_task()
    cluster.workers.script["b"] = {"config_revision": cluster.stored("report/b")["configRevision"]}

    await cluster.edit(**EDIT)
    status = await cluster.until(
        lambda status: status.get("update") == {"step": "Resuming", "waitingFor": ["b"]}
    )

    assert status["appliedGeneration"] == 1
    assert not holds(status, "Ready")
    assert not holds(status, "CaughtUp")
    cluster.workers.script.clear()
    assert (await cluster.ready())["appliedGeneration"] == 2


async def test_a_removed_source_must_pause_too_and_an_added_one_starts(cluster):
    await cluster.run_task()
    cluster.workers.silent.add("b")

    await cluster.edit(**cluster.copying("ac"))
    await cluster.waiting_for("b")
    cluster.workers.silent.clear()
    status = await cluster.ready()

    assert [source["name"] for source in status["sources"]] == ["a", "c"]
    assert stages(cluster) == [RUNNING, STOPPED, {"a": "Running", "c": "Running"}]
    assert not [key for key in cluster.server.read(keys.TASKS) if key.endswith("/b")]


async def test_a_newer_edit_replaces_the_goal_and_a_revert_ends_the_update(cluster):
    await cluster.run_task()
    cluster.workers.script["b"] = {"stage": "Running"}
    await cluster.edit(**EDIT)
    await cluster.waiting_for("b")

    await cluster.edit(sync={"batchSize": 5000})
    assert (await cluster.ready())["appliedGeneration"] == 3
    assert cluster.generations() == [1]

    await cluster.edit(**EDIT)
    await cluster.waiting_for("b")
    await cluster.edit(sync={"batchSize": 8})
    await cluster.waiting_for("b")
    cluster.workers.script.clear()
    await cluster.ready()
    assert cluster.generations() == [1, 5]


@pytest.mark.full
async def test_a_timeout_restores_every_stage_and_stays_stalled_while_retrying(cluster):
    sources = [{"name": "a", "paused": True}, {"name": "b"}]
    await cluster.run_task(sources=sources, update={"pauseTimeout": "2s"})
    cluster.workers.silent.add("b")

    await cluster.edit(**cluster.copying("b"))
    message = await cluster.because("Stalled", "PauseTimeout")

    assert "b did not pause within 2 s" in message
    assert stages(cluster)[1:3] == [STOPPED, {"a": "Stopped", "b": "Running"}]
    retrying = await cluster.waiting_for("b")
    assert condition(retrying, "Stalled")["reason"] == "PauseTimeout"
    assert holds(retrying, "Stalled")
    assert cluster.generations() == [1]
    cluster.workers.silent.clear()
    await cluster.ready()
    assert (await cluster.event("PauseTimeout"))["type"] == "Warning"


async def test_edits_that_leave_the_config_alone_stop_nothing(cluster):
    await cluster.run_task()

    reordered = [{"name": "b", "paused": False}, {"name": "a"}]
    await cluster.edit(sources=reordered, update={"pauseTimeout": "1h"}, deletionPolicy="Delete")
    assert (await cluster.ready())["appliedGeneration"] == 2
    assert stages(cluster) == [RUNNING]

    await cluster.edit(paused=True)
    status = await cluster.ready()
    assert (status["phase"], status["appliedGeneration"]) == ("Paused", 3)
    assert holds(status, "Loaded")
    assert not holds(status, "CaughtUp")
    assert cluster.generations() == [1]


async def test_a_bad_edit_stops_nothing_and_pausing_still_works(cluster):
    await cluster.run_task()

    await cluster.edit(exclude=[{"schema": "~("}])
    assert "spec.exclude[0].schema" in await cluster.because("Stalled", "InvalidSpec")
    assert stages(cluster) == [RUNNING]

    for paused, phase in ((True, "Paused"), (False, "Running")):
        await cluster.edit(paused=paused)
        status = await cluster.until(lambda status, phase=phase: status["phase"] == phase)
        assert holds(status, "Stalled")
        assert status["appliedGeneration"] == 1
    await cluster.edit(exclude=None)
    assert (await cluster.ready())["appliedGeneration"] == 5
    assert cluster.generations() == [1]


async def test_an_edit_repairs_a_failed_source_without_showing_stalled(cluster):
    await cluster.run_task()
    cluster.workers.script["a"] = {"stage": "Failed", "reason": "BadRow", "message": "skip it"}
    assert await cluster.because("Stalled", "BadRow") == "source a: skip it"
    cluster.workers.silent.add("a")

    await cluster.edit(**EDIT)
    status = await cluster.until(lambda status: True)

    assert holds(status, "Reconciling")
    cluster.workers.script.clear()
    cluster.workers.silent.clear()
    await cluster.ready()


@pytest.mark.full
async def test_a_running_sources_start_is_fixed_and_a_failed_ones_is_left_to_the_ledger(cluster):
    def from_now():
        with cluster.mysql["a"].connect() as source:
            source.execute(f"INSERT INTO {table} SELECT COUNT(*) FROM {table}")
            return [{"name": "a", "startFrom": {"gtidSet": source.value("SELECT @@gtid_executed")}}]

    table = f"{cluster.namespace}.a"
    await cluster.run_task("a", mode="Incremental", sources=from_now())
    await cluster.edit(sources=from_now())
    await cluster.because("Stalled", "ChangeRefused")
    assert cluster.generations() == [1]

    cluster.workers.script["a"] = {"stage": "Failed", "reason": "ChangeRefused"}
    await cluster.waiting_for("a")
    cluster.workers.script.clear()

    await cluster.ready()
    assert cluster.generations() == [1, 2]


async def test_a_source_edit_updates_each_task_and_is_ready_after_the_last(cluster):
    await cluster.run_task("ab")
    await cluster.run_task("a", name="u")
    await cluster.ready("a", "dmsources")
    cluster.workers.silent.add("b")

    with Proxy(cluster.mysql["a"].port) as proxy:
        await cluster.edit("a", "dmsources", port=proxy.port)
        await cluster.waiting_for("b")
        await cluster.until(
            lambda s: condition(s, "Ready")["message"].endswith("spec of the source yet: t."),
            "a",
            "dmsources",
        )
        cluster.workers.silent.clear()
        await cluster.ready("a", "dmsources")

    for task in "tu":
        assert cluster.stored("config", task)["sources"][0]["server"]["port"] == proxy.port
        assert audit(cluster.server, cluster.uids[task]) == 1


@pytest.mark.full
async def test_a_source_edit_that_cannot_work_shows_on_both_and_stops_nothing(cluster):
    await cluster.run_task()

    await cluster.edit("a", "dmsources", port=reserve_port())
    await cluster.because("Reconciling", "SourceUnreachable")
    assert "task t" in await cluster.because("Reconciling", "SourceUnreachable", "a", "dmsources")

    assert stages(cluster) == [RUNNING]
    await cluster.edit(**cluster.copying("b"))
    await cluster.ready()
    await cluster.ready("a", "dmsources")


@pytest.mark.full
async def test_a_source_that_a_stalled_edit_would_drop_is_still_in_use(cluster):
    await cluster.run_task()
    await cluster.edit(**cluster.copying("b"), exclude=[{"schema": "~("}])
    await cluster.because("Stalled", "InvalidSpec")

    await cluster.edit("a", "dmsources", port=reserve_port())

    assert "task t" in await cluster.because("Stalled", "InvalidSpec", "a", "dmsources")
    await cluster.edit(exclude=None)
    await cluster.ready("a", "dmsources")
    assert cluster.generations() == [1, 3]


async def test_a_fence_that_a_worker_deferred_is_set_before_any_source_resumes(cluster):
    await cluster.run_task()
    cluster.workers.script["b"] = {"fenced": False}
    cluster.workers.silent.add("a")
    await cluster.edit(**cluster.copying("a"))
    await cluster.waiting_for("a")

    await cluster.delete("target", "secrets")
    cluster.workers.silent.clear()
    assert "former worker of b" in await cluster.because("Reconciling", "SecretNotFound")
    assert cluster.generations() == [1, 2]
    assert cluster.stored("expect")["stages"] == STOPPED

    await cluster.add_secret("target")
    await cluster.ready()
    with cluster.mysql["target"].connect() as target:
        assert read_epoch(target, SubtaskKey(cluster.namespace, "t", "b")) == 1


@pytest.mark.full
async def test_more_sources_than_a_transaction_has_operations(cluster, monkeypatch):
    async def no_objection(*_):  # there are not that many servers to check
        return PrecheckResult()

    monkeypatch.setattr(MysqlAdmin, "check", no_objection)
    names = [f"s{i}" for i in range(130)]
    for name in names:
        await cluster.create("DMSource", name, cluster.connection("a"))
    await cluster.run_task(names)

    await cluster.edit(**cluster.copying(names[:1]))
    await cluster.ready()

    assert audit(cluster.server, cluster.uids["t"]) == 1
    assert list(cluster.server.read(keys.owner(cluster.uids["t"]))) == [
        keys.owner(cluster.uids["t"], "s0")
    ]
