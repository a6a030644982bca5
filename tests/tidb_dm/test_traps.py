"""Fifteen ways in which DM's API misleads a client, and that the engine is misled by none."""

import asyncio
import json
import logging
from dataclasses import replace

import pytest

from dm_operator.controller.task import decide
from dm_operator.kube.client import KubeError
from dm_operator.mysql.inspect import variables
from tests.controller.cluster import holds
from tests.support.waiting import eventually_async
from tests.tidb_dm.conftest import on
from tests.tidb_dm.double import refusal
from tests.tidb_dm.matching import ignores, route

EDIT = {"sync": {"batchSize": 7}}


def incremental(dm):
    start = {"binlogFile": "mysql-bin.000001", "binlogPosition": 4}
    if not dm.double:
        with dm.mysql["a"].connect() as connection:
            start = {"gtidSet": variables(connection, "gtid_executed")["gtid_executed"]}
    return {"mode": "Incremental", "sources": [{"name": "a", "startFrom": start}]}


@pytest.mark.full
async def test_01_a_missing_task_is_told_from_one_that_has_stopped(dm):
    missing = await dm.api("GET", f"tasks/{dm.task}")
    assert (missing.status, missing.body["error_code"]) == (400, 46018)
    assert await dm.api("GET", f"sources/{dm.a}") == (404, None)
    assert await dm.api("POST", f"tasks/{dm.task}/stop", {}) == (200, None)
    await dm.syncing("a", **incremental(dm))

    await dm.api("DELETE", f"tasks/{dm.task}?force=true")

    assert dm.task in await dm.because("Stalled", "TaskDeletedInDM")
    await dm.edit(paused=True)
    await dm.because("Stalled", "TaskDeletedInDM")
    assert await dm.in_dm() is None
    await dm.remove()


async def test_02_both_stopped_and_paused_count_as_a_pause(dm):
    assert (await dm.run_task(paused=True))["phase"] == "Paused"
    await dm.reports("Stopped", "Stopped")

    await dm.edit(paused=False)
    await dm.reports("Running", "Running", unit="Sync")
    await dm.edit(paused=True)

    assert (await dm.ready())["phase"] == "Paused"
    await dm.reports("Paused", "Paused")


@pytest.mark.full_after_first
@pytest.mark.parametrize(
    "entry", [{"stage": "", "unit": "", "error_msg": "no worker"}, {"stage": "InvalidStage"}, None]
)
async def test_03_an_unknown_stage_is_not_a_pause(dm, double, entry):
    await dm.syncing()
    silent = dm.subtask("b")

    async def fall_silent(call, handle):
        if call.path.endswith("/stop"):
            silent.entry = entry

    double.hooks.append(fall_silent)
    await dm.edit(**EDIT)
    await dm.waiting_for("b", a="Paused")
    await dm.polls(8)
    assert not double.writes("PUT")

    double.hooks.clear()
    silent.entry = {}
    await dm.ready()
    assert await dm.batch() == 7


async def test_03_a_busy_latch_is_retried_and_is_not_a_stop(dm, double):
    await dm.syncing()

    async def busy(call, handle):
        return refusal(46024, "latch in use") if call.path.endswith("/stop") else None

    double.hooks.append(busy)
    await dm.edit(**EDIT)
    await eventually_async(lambda: len(double.writes("POST", ".*/stop")) > 2)
    assert not double.writes("PUT")

    double.hooks.clear()
    await dm.ready()
    assert await dm.batch() == 7


@pytest.mark.full
async def test_04_a_failed_subtask_may_resume_before_it_sees_the_stop(bare, double):
    bare.timing = replace(bare.timing, settle=1)
    bare.start_operator()
    await bare.syncing("a")
    failed = bare.subtask("a")
    failed.fail("invalid connection")
    failed.obeying.clear()
    await bare.because("Reconciling", "SubtaskInterrupted")
    looks = []

    async def resume_after_the_first_look(call, handle):
        if failed.expected == "Stopped" and call.path.endswith("/status"):
            looks.append(failed.stage)
            if len(looks) == 2:
                failed.run()

    double.hooks.append(resume_after_the_first_look)
    await bare.edit(**EDIT)
    await bare.waiting_for("a", a="Running")
    assert looks[0] == "Paused"
    assert not double.writes("PUT")

    failed.obeying.set()
    await bare.ready()
    assert await bare.batch() == 7


@pytest.mark.full_after_first
@on("7.5", "master")
async def test_05_the_update_waits_for_every_source_although_dm_would_not(dm, double):
    await dm.syncing()
    dm.subtask("b").pausing.clear()

    await dm.edit(**EDIT)
    await dm.waiting_for("b", a="Paused", b="Pausing")
    await dm.polls()
    assert not double.writes("PUT")
    (created,) = double.writes("POST", "tasks$")
    assert (await dm.api("PUT", f"tasks/{dm.task}", created.body)).status == 200
    assert "was Pausing" in double.breaches.pop()

    dm.subtask("b").pausing.set()
    assert (await dm.ready())["appliedGeneration"] == 2
    assert await dm.batch() == 7


@pytest.mark.full_after_first
@on("8.5", "master")
async def test_06_an_update_from_stopped_never_runs_the_old_config(dm, double, version):
    await dm.syncing()
    await dm.edit(paused=True)
    await dm.ready()
    double.restart_worker(dm.b)
    starts = len(double.writes("POST", ".*/start"))

    await dm.edit(**EDIT)
    await dm.ready()

    assert len(double.writes("POST", ".*/start")) == starts
    assert len(double.writes("POST", ".*/transfer")) == (version != "master")
    await dm.edit(paused=False)
    await dm.ready()
    for subtask in double.subtasks():
        assert subtask.loaded["source_config"]["incr_migrate_conf"]["repl_batch"] == 7
        assert subtask.copies <= (version != "master")


@pytest.mark.full
async def test_06_without_a_spare_worker_the_source_stays_stopped(dm, double, monkeypatch):
    monkeypatch.setattr(decide, "CHECK_GRACE_SECONDS", 90)  # for a busy machine
    double.workers.pop()
    await dm.syncing()
    await dm.edit(paused=True)
    await dm.ready()
    double.restart_worker(dm.b)

    await dm.edit(paused=False, **EDIT)

    await dm.because("Reconciling", "NoFreeWorker")
    assert [subtask.starts for subtask in double.subtasks()] == [1, 1]
    double.workers.append("spare")
    await dm.ready()


async def test_07_a_wider_table_list_is_refused_and_a_narrower_applied(dm):
    await dm.syncing("a", tables=[{"from": {"schema": dm.namespace, "table": "a*"}}])

    await dm.edit(tables=[{"from": {"schema": dm.namespace}}])
    assert "never copies old rows" in await dm.because("Stalled", "ChangeRefused")
    await dm.reports("Running")

    await dm.edit(tables=[{"from": {"schema": dm.namespace, "table": "a"}}])
    await dm.ready()
    rules = (await dm.in_dm())["table_migrate_rule"]
    assert {rule["source"]["table"] for rule in rules} == {"", "a"}


@pytest.mark.full
async def test_07_an_edit_waits_for_the_sync_unit_and_stops_nothing(dm, double):
    double.loads_at_once = False
    await dm.run_task("a")

    await dm.edit(**EDIT)

    assert "Dump" in await dm.because("Reconciling", "WaitingForSync")
    assert dm.subtask("a").expected == "Running"
    dm.subtask("a").finish_load()
    await dm.ready()
    assert await dm.batch() == 7


@pytest.mark.full
@on("7.5", "8.5", "master")
async def test_08_a_fixed_field_changes_only_where_the_checkpoint_survives(dm, version):
    await dm.syncing("a")

    await dm.edit(load={"threads": 2})

    if version == "master":
        await dm.ready()
    else:
        assert "spec.load.threads" in await dm.because("Stalled", "ChangeRefused")
    threads = (await dm.in_dm())["source_config"]["full_migrate_conf"]["import_threads"]
    assert threads == (2 if version == "master" else 4)
    await dm.reports("Running", unit="Sync")


@pytest.mark.full_after_first
@on("8.5", "master")
async def test_08_retain_keeps_the_checkpoint_and_delete_does_not(dm, double, version):
    await dm.syncing("a")

    await dm.remove()
    assert len(double.checkpoints) == 1
    left = [subtask.stage for subtask in double.subtasks()]
    assert (left, len(double.sources)) == (([], 0) if version == "master" else (["Paused"], 1))

    await dm.syncing("a", deletionPolicy="Delete")
    assert dm.subtask("a").copies == (version != "master")
    await dm.remove()
    assert (double.checkpoints, double.tasks, double.sources) == ({}, {}, {})


async def test_09_a_lossy_get_is_no_drift_and_its_secrets_go_nowhere(dm, double, caplog):
    caplog.set_level(logging.DEBUG)
    filters = [{"match": {"schema": dm.namespace, "table": "a"}, "ignoreEvents": ["Delete"]}]
    await dm.syncing(filters=filters)
    (created,) = double.writes("POST", "tasks$")
    shown = await dm.in_dm()
    assert shown["target_config"]["password"] == "secret-of-target"
    assert shown["table_migrate_rule"] != created.body["task"]["table_migrate_rule"]

    await dm.polls()
    assert not double.writes("PUT")
    await dm.edit(**EDIT)
    await dm.ready()
    (updated,) = double.writes("PUT")
    assert updated.body["task"]["table_migrate_rule"] == created.body["task"]["table_migrate_rule"]

    dm.subtask("a").fail("cannot log in with secret-of-target")
    assert "with ******" in await dm.because("Stalled", "SubtaskFailed")
    await dm.event("SubtaskFailed")
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{dm.namespace}/leases"
    public = [await dm.kube.get(url) for url in (dm.url("dmtasks"), dm.url("events"), leases)]
    assert "secret-of" not in json.dumps(public) + caplog.text


@pytest.mark.full
async def test_10_whole_databases_and_named_tables_do_not_intersect(dm):
    other = f"{dm.namespace}_other"
    tables = [{"from": {"schema": dm.namespace, "table": "a"}}, {"from": {"schema": other}}]
    await dm.syncing("a", tables=tables)

    rules = (await dm.in_dm())["table_migrate_rule"]

    assert route(rules, dm.namespace, "a") == (dm.namespace, "a")
    assert route(rules, other, "any") == (other, "any")
    assert route(rules, dm.namespace, "unselected") is None
    assert route(rules, "unselected", "") is None  # or DM would apply its DROP DATABASE


@pytest.mark.full
async def test_11_filters_on_the_same_tables_are_merged(dm, double):
    match = {"schema": dm.namespace, "table": "a"}
    filters = [
        {"match": match, "ignoreEvents": ["Delete"]},
        {"match": match, "ignoreEvents": ["TruncateTable"], "ignoreSQL": ["ADD INDEX"]},
    ]
    await dm.syncing("a", filters=filters)

    rules = dm.subtask("a").loaded["table_migrate_rule"]

    assert ignores(rules, dm.namespace, "a") == {"delete", "truncate table", "ADD INDEX"}


@pytest.mark.full
async def test_12_an_incremental_task_needs_a_position_and_is_never_rewound(dm, double):
    with pytest.raises(KubeError, match="startFrom is required"):
        await dm.add_task("a", mode="Incremental")
    await dm.syncing("a", **incremental(dm))

    for paused in (True, False):
        await dm.edit(paused=paused)
        await dm.ready()

    bodies = [call.body for call in double.writes("POST", ".*/start")]
    assert len(bodies) >= 2
    assert all(body == {"source_name_list": [dm.a]} for body in bodies)


@pytest.mark.full
async def test_13_an_incremental_task_is_updated_after_its_start_was_purged(dm):
    await dm.syncing("a", **incremental(dm))
    assert (await dm.in_dm())["ignore_checking_items"] == ["meta_position"]
    if dm.double:
        dm.double.purged.add("mysql-bin.000001")

    await dm.edit(**EDIT)

    await dm.ready()
    assert await dm.batch() == 7


@pytest.mark.full
@on("7.5", "8.5", "master")
async def test_14_nothing_is_left_to_defaults_that_differ(dm):
    await dm.syncing("a")

    shown = await dm.in_dm()

    assert (shown["meta_schema"], shown["on_duplicate"]) == ("dm_meta", "error")
    assert (await dm.api("GET", f"sources/{dm.a}")).body["enable"] is True


@pytest.mark.full
async def test_15_a_call_that_timed_out_is_read_back_before_it_is_repeated(bare, double):
    bare.timing = replace(bare.timing, precheck=1)
    slow = {("POST", "sources"), ("POST", "tasks")}
    too_late = asyncio.Event()

    async def answer_too_late(call, handle):
        if (call.method, call.path) in slow:
            slow.remove((call.method, call.path))
            response = handle()
            await too_late.wait()
            return response
        return None

    double.hooks.append(answer_too_late)
    bare.start_operator()

    assert holds(await bare.syncing("a"), "Loaded")
    too_late.set()
    assert not slow
    assert len(double.writes("POST", "(sources|tasks)$")) == 2
