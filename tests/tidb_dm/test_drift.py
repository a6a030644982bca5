"""What others do to our task in DM is reported, and repaired where that loses nothing."""

import copy

import pytest

from tests.support.waiting import eventually_async
from tests.tidb_dm.conftest import on


async def edit_behind_our_back(dm, change):
    (created,) = dm.double.writes("POST", "tasks$")
    body = copy.deepcopy(created.body)
    change(body["task"])
    async with dm.unattended():
        await dm.api("POST", f"tasks/{dm.task}/stop", {})
        await dm.reports("Paused")
        assert (await dm.api("PUT", f"tasks/{dm.task}", body)).status == 200


@pytest.mark.full
async def test_a_task_that_someone_stops_or_starts_is_put_back(dm):
    await dm.syncing("a")

    await dm.api("POST", f"tasks/{dm.task}/stop", {})
    assert "stopped source a" in (await dm.event("Drift"))["message"]
    await dm.reports("Running")

    await dm.edit(paused=True)
    await dm.ready()
    await dm.api("POST", f"tasks/{dm.task}/start", {})

    async def drifts():
        events = (await dm.kube.get(dm.url("events")))["items"]
        return [event["message"] for event in events if event["reason"] == "Drift"]

    await eventually_async(drifts, until=lambda said: "started source a" in " ".join(said))
    await dm.reports("Paused")


@pytest.mark.full
async def test_a_harmless_edit_is_undone_before_the_task_resumes(dm, double):
    await dm.syncing("a")

    await edit_behind_our_back(
        dm, lambda task: task["source_config"]["incr_migrate_conf"].update(repl_batch=1)
    )

    assert "edited" in (await dm.event("Drift"))["message"]
    await dm.reports("Running")
    await dm.ready()
    assert (await dm.batch(), dm.subtask("a").starts) == (5000, 2)


@pytest.mark.full
async def test_an_edit_that_may_have_skipped_changes_stalls_until_the_spec_accepts_it(dm, double):
    await dm.syncing("a")

    def ignore_deletes(task):
        task["binlog_filter_rule"] = {"f": {"ignore_event": ["delete"]}}
        task["table_migrate_rule"][-1]["binlog_filter_rule"] = ["f"]

    await edit_behind_our_back(dm, ignore_deletes)

    assert "ignores delete" in await dm.because("Stalled", "DriftNotRepairable")
    await dm.polls()
    assert dm.subtask("a").starts == 1
    await dm.edit(filters=[{"match": {"schema": "*"}, "ignoreEvents": ["Delete"]}])
    await dm.ready()


@pytest.mark.full
@on("master")
async def test_a_deleted_task_resumes_only_if_its_checkpoint_is_still_there(dm):
    await dm.syncing("a")

    await dm.api("DELETE", f"tasks/{dm.task}?force=true&keep_meta=true")
    await dm.reports("Running", unit="Sync")
    await dm.ready()

    await dm.api("DELETE", f"tasks/{dm.task}?force=true")
    await dm.because("Stalled", "CheckpointLost")
    await dm.reports("Stopped", unit="Dump")


@pytest.mark.full
async def test_a_disabled_source_is_reported_and_left_so(dm, double):
    await dm.syncing("a")

    await dm.api("POST", f"sources/{dm.a}/disable")

    assert "Enable the source" in await dm.because("Stalled", "DMRefused")
    double.sources[dm.a]["enable"] = True
    await dm.ready()
