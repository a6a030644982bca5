"""Roundabout ways to lose a checkpoint, or to be Ready on one that speaks for other tables."""

import pytest

from tests.tidb_dm.conftest import on
from tests.tidb_dm.double import refusal
from tests.tidb_dm.test_drift import edit_behind_our_back
from tests.tidb_dm.test_traps import EDIT, incremental


async def adopted(dm, **more):
    """Returns the spec that took over a running task."""
    theirs = f"{dm.namespace}-theirs"
    await dm.by_hand(theirs, theirs)
    await dm.api("POST", f"tasks/{theirs}/start", {})
    await dm.reports("Running", task=theirs, unit="Sync")
    adopt = {"taskName": theirs, "sources": [{"name": "a", "sourceName": theirs}]}
    spec = {"dm": {"adopt": adopt}, "load": {"threads": 16, "onDuplicate": "Replace"}}
    await dm.run_task("a", **spec, **more)
    return spec


@pytest.mark.full
@on("8.5", "master")
async def test_a_task_that_someone_else_started_has_run(dm):
    await dm.run_task("a", paused=True)
    async with dm.unattended():
        await dm.api("POST", f"tasks/{dm.task}/start", {})
        await dm.reports("Running", unit="Sync")
    await dm.reports("Paused")

    await dm.edit(tables=[{"from": {"schema": dm.namespace}}])

    assert "never copies old rows" in await dm.because("Stalled", "ChangeRefused")


async def test_an_incremental_task_deleted_during_an_update_is_not_rewound(dm, double):
    await dm.syncing("a", **incremental(dm))

    async def delete_it(call, handle):
        if call.method == "PUT":
            await dm.api("DELETE", f"tasks/{dm.task}?force=true")
            return refusal(46024, "latch in use")
        return None

    double.hooks.append(delete_it)
    await dm.edit(**EDIT)

    await dm.because("Stalled", "TaskDeletedInDM")
    assert await dm.in_dm() is None


@pytest.mark.full
async def test_an_edit_made_while_a_source_changes_is_not_taken_for_ours(dm, double):
    await dm.syncing("a")

    async def edit_it(call, handle):
        if call.path.endswith("/transfer"):
            for rule in dm.subtask("a").stored["table_migrate_rule"]:
                rule["binlog_filter_rule"] = [{"ignore_event": ["delete"]}]

    double.hooks.append(edit_it)
    await dm.edit("a", "dmsources", user="other")

    assert "ignores delete" in await dm.because("Stalled", "DriftNotRepairable")
    assert dm.subtask("a").starts == 1


@pytest.mark.full
@on("master")
async def test_the_successor_of_an_adopted_task_finds_its_checkpoint(dm):
    spec = await adopted(dm)
    await dm.remove()

    await dm.run_task("a", **spec)

    assert (await dm.in_dm(f"{dm.namespace}-theirs"))["meta_schema"] == "their_meta"


@pytest.mark.full
@on("master")
async def test_adopting_a_task_does_not_vouch_for_tables_added_later(dm):
    spec = await adopted(dm)
    await dm.remove()

    await dm.add_task("a", tables=[{"from": {"schema": dm.namespace}}], **spec)

    await dm.because("Stalled", "CheckpointFound")
    await dm.remove()
    await dm.run_task("a", **spec)


@pytest.mark.full
@on("master")
async def test_a_checkpoint_made_under_anothers_edit_vouches_for_nothing(dm, double):
    await dm.syncing("a", tables=[{"from": {"schema": dm.namespace, "table": "a*"}}])
    await edit_behind_our_back(
        dm, lambda task: task["table_migrate_rule"][-1]["source"].update(table="a")
    )
    await dm.because("Stalled", "DriftNotRepairable")
    await dm.remove()

    await dm.add_task("a", tables=[{"from": {"schema": dm.namespace, "table": "a*"}}])

    await dm.because("Stalled", "CheckpointFound")


@pytest.mark.full
async def test_a_checkpoint_in_doubt_stays_so_when_its_task_is_left_in_dm(dm, double):
    double.checkpoints["127.0.0.1", dm.mysql["target"].port, "dm_meta", dm.task, dm.a] = "Sync"
    await dm.add_task("a")
    await dm.because("Stalled", "CheckpointFound")
    await dm.remove()

    await dm.add_task("a")

    await dm.because("Stalled", "CheckpointFound")
    await dm.adopt()
    await dm.ready()
