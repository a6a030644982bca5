"""Sources and logins: shared, changed for all their tasks, and never another's."""

import pytest

from dm_operator.engines.tidb_dm import names
from tests.support.waiting import eventually_async
from tests.tidb_dm.conftest import on
from tests.tidb_dm.test_checkpoints import adopted


@pytest.mark.full
async def test_a_shared_source_is_registered_once_and_removed_with_its_last_task(dm):
    await dm.syncing("a", deletionPolicy="Delete")
    await dm.syncing("a", name="u", deletionPolicy="Delete")
    await dm.ready("a", "dmsources")
    shared = await dm.api("GET", f"sources/{dm.a}?with_status=true")
    assert len(shared.body["task_name_list"]) == 2

    await dm.remove("u")
    await dm.reports("Running")
    await dm.remove()

    assert (await dm.api("GET", f"sources/{dm.a}")).status == 404


@pytest.mark.full
async def test_a_source_changes_only_once_all_of_its_tasks_have_stopped(dm, double):
    await dm.syncing("a")
    await dm.syncing("a", name="u")
    slow = double.tasks[names.task_name(dm.namespace, "u")][dm.a]
    slow.pausing.clear()

    await dm.edit("a", "dmsources", user="other")
    await dm.reports("Paused")
    await dm.polls()
    assert not double.writes("PUT")
    slow.pausing.set()

    await dm.ready("a", "dmsources")
    await dm.reports("Running")
    await dm.reports("Running", task=slow.task)
    assert [subtask.logins[0][2] for subtask in double.subtasks()] == ["other", "other"]
    assert len(double.writes("PUT")) == 1


@pytest.mark.full
async def test_anothers_task_on_our_source_holds_its_change_back_and_stops_nothing(dm, double):
    await dm.syncing("a")
    await dm.by_hand("theirs", dm.a)
    await dm.api("POST", "tasks/theirs/start", {})

    await dm.edit("a", "dmsources", user="other")

    assert "theirs" in await dm.because("Reconciling", "SourceInUse")
    assert not double.writes("POST", "tasks/theirs/stop")
    assert dm.subtask("a").starts == 1
    await dm.api("POST", "tasks/theirs/stop", {})
    await dm.ready()


@pytest.mark.full_after_first
@on("8.5", "master")
async def test_rotated_passwords_reach_the_workers(dm, double):
    await dm.syncing("a")

    await dm.rotate("a", "second")
    await dm.rotate("target", "third")

    def logins():
        found = [(s.logins[0][3], s.logins[1], s.stage) for s in double.subtasks()]
        return found == [("second", "third", "Running")]

    await eventually_async(logins)
    await dm.ready()
    assert len(double.checkpoints) == 1


@pytest.mark.full
async def test_a_password_that_dm_rejects_is_not_shown_and_the_task_runs_on(dm, double):
    await dm.syncing("a")

    await dm.rotate("a", "wrong-password")

    assert "dm:******@" in await dm.because("Reconciling", "DMRefused")
    await eventually_async(lambda: dm.subtask("a").starts > 1)
    await dm.rotate("a", "secret-of-a")
    await dm.ready()
    assert dm.subtask("a").logins[0][3] == "secret-of-a"


@pytest.mark.full
async def test_a_source_without_gtids_is_registered_so_and_keeps_its_address(dm, double):
    double.gtid = False
    await dm.syncing("a")
    assert double.sources[dm.a]["enable_gtid"] is False

    await dm.edit("a", "dmsources", port=3399)

    assert "no GTIDs" in await dm.because("Stalled", "ChangeRefused")


@pytest.mark.full
@on("8.5", "master")
async def test_a_source_is_added_anywhere_and_removed_where_dm_can(dm, version):
    await dm.syncing("a")

    await dm.edit(**dm.copying("ab"), sync={"batchSize": 7})
    await dm.ready()
    await dm.reports("Running", "Running", unit="Sync")
    assert await dm.batch() == 7

    await dm.edit(**dm.copying("a"))
    if version == "master":
        await dm.ready()
        await dm.reports("Running", unit="Sync")
        assert (await dm.api("GET", f"sources/{dm.b}")).status == 404
    else:
        assert "removal of source b" in await dm.because("Stalled", "ChangeRefused")


async def test_what_we_did_not_create_is_neither_changed_nor_deleted(dm):
    await dm.by_hand(dm.task, dm.a)
    before = await dm.in_dm()

    await dm.add_task("a", deletionPolicy="Delete")
    assert "adopt" in await dm.because("Stalled", "TaskNotOurs")
    await dm.add_task("a", name="u", deletionPolicy="Delete")
    await dm.because("Stalled", "SourceNotOurs", "u")
    await dm.remove()
    await dm.remove("u")

    assert await dm.in_dm() == before
    assert (await dm.api("GET", f"sources/{dm.a}")).status == 200


@pytest.mark.full_after_first
@on("8.5", "master")
async def test_a_running_task_is_adopted_with_its_checkpoint_and_its_source_borrowed(dm):
    theirs = f"{dm.namespace}-theirs"

    await adopted(dm, deletionPolicy="Delete")

    await dm.reports("Running", task=theirs, unit="Sync")
    shown = await dm.in_dm(theirs)
    assert shown["meta_schema"] == "their_meta"
    assert shown["source_config"]["incr_migrate_conf"]["repl_batch"] == 5000
    await dm.remove()
    assert await dm.in_dm(theirs) is None
    assert (await dm.api("GET", f"sources/{theirs}")).status == 200


@pytest.mark.full
async def test_another_namespaces_task_cannot_be_adopted(dm):
    await dm.add_task("a", dm={"adopt": {"taskName": names.task_name("elsewhere", "t")}})

    assert "another DMTask" in await dm.because("Stalled", "InvalidSpec")
    await dm.remove()


@pytest.mark.full
@on("8.5", "master")
async def test_a_successor_with_more_tables_is_not_ready_on_the_old_checkpoint(dm, version):
    await dm.syncing("a")
    await dm.remove()

    await dm.add_task("a", tables=[{"from": {"schema": dm.namespace}}])

    await dm.because("Stalled", "CheckpointFound" if version == "master" else "ChangeRefused")
    await dm.reports("Stopped" if version == "master" else "Paused")


@pytest.mark.full
async def test_a_password_rotated_during_an_update_reaches_the_worker(dm, double):
    await dm.syncing("a")

    async def rotate(call, handle):
        if call.method == "PUT":
            await dm.rotate("target", "second")

    double.hooks.append(rotate)
    await dm.edit(sync={"batchSize": 7})

    await eventually_async(lambda: dm.subtask("a").logins[1], equals="second")
    await dm.ready()


@pytest.mark.full
async def test_a_successor_hides_a_source_password_that_it_never_sent(dm, double):
    await dm.syncing("a")

    async with dm.unattended():
        dm.subtask("a").obeying.clear()  # or the successor's start would clear the error
        dm.subtask("a").fail("cannot log in with secret-of-a")

    assert "with ******" in await dm.because("Stalled", "SubtaskFailed")
    assert "secret-of" not in (await dm.event("SubtaskFailed"))["message"]


@pytest.mark.full
async def test_a_source_can_be_borrowed_until_the_task_exists_and_not_after(dm, double):
    await dm.by_hand("theirs", "their-source")
    double.precheck_error = "no privilege"
    await dm.add_task("a")
    await dm.because("Stalled", "PrecheckFailed")

    await dm.adopt(sources=[{"name": "a", "sourceName": "their-source"}])
    await dm.because("Stalled", "PrecheckFailed")
    double.precheck_error = None
    await dm.ready()
    assert list(double.tasks[dm.task]) == ["their-source"]

    await dm.adopt(sources=[{"name": "a", "sourceName": "another"}])
    assert "already reads" in await dm.because("Stalled", "ChangeRefused")
    await dm.remove()
