"""The rules of waiting, against a real API server whose status the test writes."""

import asyncio
import gc

import pytest

from dm_operator.client import waiters
from dm_operator.client.client import Client
from dm_operator.client.goals import Goal
from dm_operator.client.tasks import Aborted, Deleted, Impossible, NoSuchTask, Stalled, TimedOut
from dm_operator.kube.client import KubeError
from dm_operator.sandbox.ports import reserve_port
from tests.plugin.board import source
from tests.support.proxy import Proxy
from tests.support.waiting import eventually_async


class Wait:
    """A call in the background, and what it has been shown."""

    def __init__(self, call, *arguments, **settings):
        self.seen = []
        observer = lambda task, _: self.seen.append(task)  # noqa: E731
        self.task = asyncio.create_task(call(*arguments, observer=observer, **settings))

    async def pending_at(self, message=None):
        """Return once it has judged the status with this message, and goes on waiting."""

        def judged():
            said = [c.message for task in self.seen for c in task.status.conditions]
            return self.task.done() or (message in said if message else self.seen)

        await eventually_async(judged)
        await asyncio.sleep(0)  # takes no time: a call that has its answer gets a turn to end
        assert not self.task.done(), self.task
        return self

    def __await__(self):
        return asyncio.wait_for(self.task, 90).__await__()


class Watches:
    def __init__(self, kube):
        self.open = self.most = 0
        self.delivered = set()  # the names of the tasks
        self._watch, kube.watch = kube.watch, self._counted

    async def _counted(self, *arguments):
        self.open += 1
        self.most = max(self.most, self.open)
        try:
            async for kind, body in self._watch(*arguments):
                yield kind, body
                self.delivered.add(body["metadata"].get("name"))
        finally:
            self.open -= 1


@pytest.mark.parametrize("goal", ["ready", "loaded", "finished"])
async def test_already_done_succeeds_without_a_watch(board, client, goal):
    board.create(mode="Full")
    board.report(goal.capitalize())
    watches = Watches(client.kube)
    assert (await client.wait("task", goal)).name == "task"
    assert (watches.most, len(client.waiters)) == (0, 0)


async def test_no_such_task_fails_at_once(client):
    with pytest.raises(NoSuchTask):
        await client.wait("task")


async def test_a_goal_that_never_comes_is_refused(board, client):
    board.create("endless")
    board.create("full", mode="Full")
    with pytest.raises(Impossible, match="never finishes"):
        await client.wait("endless", Goal.FINISHED)
    with pytest.raises(Impossible, match="never catches up"):
        await client.wait("full", Goal.CAUGHT_UP)


@pytest.mark.parametrize("call", ["verify", "pause", "resume"])
async def test_a_timeout_of_zero_is_not_for_ever(board, client, call):
    board.create()
    with pytest.raises(Impossible, match="timeout must be more than 0"):
        await asyncio.wait_for(getattr(client, call)("task", timeout=0), 5)
    assert (board.get()["metadata"]["generation"], board.nonces()) == (1, [])


async def test_waits_for_its_own_generation_and_writes_nothing(board, client):
    board.create()
    board.report("Ready")
    board.patch(spec={"sync": {"batchSize": 7}})
    before = board.get()["metadata"]["resourceVersion"]
    wait = await Wait(client.wait, "task").pending_at()
    assert board.get()["metadata"]["resourceVersion"] == before
    board.report("Stalled", message="of the spec that was replaced")
    await wait.pending_at("of the spec that was replaced")
    board.report("Ready", generation=2)
    assert (await wait).generation == 2


async def test_a_late_waiter_is_not_fooled_by_a_watch_that_is_behind(board, client):
    board.create("other")
    board.create()
    early = await Wait(client.wait, "other").pending_at()
    # The event loop stands still during these, so the watch has delivered none of them.
    board.report("Ready")
    board.report("Reconciling", message="no longer")
    late = await Wait(client.wait, "task").pending_at("no longer")
    board.report("Ready", name="other")
    await early
    assert not late.task.done()
    board.report("Ready")
    await late


@pytest.mark.parametrize("watching", [False, True])
async def test_finishing_between_the_check_and_the_registration(board, client, watching):
    board.create(mode="Full")
    board.create("other")
    watches = Watches(client.kube)
    other = watching and await Wait(client.wait, "other").pending_at()
    request = client.kube.request

    async def finish_after_reading(*arguments, **settings):
        listing = await request(*arguments, **settings)
        client.kube.request = request
        board.report("Finished")
        if other:  # let the shared watch deliver that before the listing is used
            board.report(name="other", message="later")
            await eventually_async(lambda: watches.delivered >= {"task", "other"})
        return listing

    client.kube.request = finish_after_reading
    wait = Wait(client.wait, "task", Goal.FINISHED)
    await wait
    assert [bool(task.status.conditions) for task in wait.seen] == [False, True]
    if other:
        other.task.cancel()


@pytest.mark.parametrize("finalizers", [(), ("example.com/held",)])
async def test_deletion_releases_every_waiter(board, client, finalizers):
    board.create(finalizers=finalizers)
    waits = [await Wait(client.wait, "task", goal).pending_at() for goal in ("ready", "caught-up")]
    board.delete()
    for wait in waits:
        with pytest.raises(Deleted):
            await wait
    assert len(client.waiters) == 0
    if finalizers:
        board.patch(metadata={"finalizers": None})


async def test_a_stall_releases_every_waiter_with_the_reason(board, client):
    board.create()
    waits = [await Wait(client.wait, "task", goal).pending_at() for goal in ("ready", "caught-up")]
    board.report("Stalled", "Loaded", reason="PauseTimeout", message="two did not pause")
    for wait in waits:
        with pytest.raises(Stalled, match=r"\(PauseTimeout\): two did not pause"):
            await wait
    assert board.nonces() == []
    await client.wait("task", Goal.LOADED)  # what is done is done


async def test_closing_aborts_every_wait_and_takes_questions_back(board, client):
    board.create()
    waits = [await Wait(client.wait, "task", goal).pending_at() for goal in ("ready", "caught-up")]
    await eventually_async(board.nonces)
    await client.close()
    for wait in waits:
        with pytest.raises(Aborted):
            await wait
    with pytest.raises(Aborted):
        await client.wait("task")
    assert board.nonces() == []


async def test_a_timeout_says_what_the_task_was_doing(board, client):
    board.create()
    board.report("Reconciling", message="waiting for two to run")
    with pytest.raises(TimedOut, match="to be ready: waiting for two to run"):
        await client.wait("task", timeout=0)
    with pytest.raises(TimedOut):
        await client.wait("task", Goal.CAUGHT_UP, timeout=0.5)
    assert len(client.waiters) == 0


async def test_a_successor_of_the_same_name_does_not_count(board, apiserver, tmp_path):
    board.create()
    with Proxy(apiserver.port) as proxy:
        login = apiserver.write_kubeconfig(tmp_path / "config", port=proxy.port)
        async with await Client.connect(kubeconfig=login, namespace=board.namespace) as client:
            uid = (await client.get("task")).uid
            wait = await Wait(client.wait, "task").pending_at()
            proxy.refuse()
            proxy.cut()
            board.delete()
            board.create()
            board.report("Ready")
            proxy.heal()
            with pytest.raises(Deleted):
                await wait
            with pytest.raises(Deleted):  # as after a listing, which shows no deletion
                await client.waiters.until("task", lambda task: task, uid=uid)


async def test_a_wrong_address_or_login_fails_at_once(board, apiserver, tmp_path):
    board.create()
    for wrong in ({"port": reserve_port()}, {"token": "wrong"}):
        login = apiserver.write_kubeconfig(tmp_path / "config", **wrong)
        async with await Client.connect(kubeconfig=login, namespace=board.namespace) as client:
            with pytest.raises(KubeError):
                await client.wait("task")


@pytest.mark.full
async def test_a_thousand_waiters_share_a_watch_and_leave_nothing(board, client):
    names = ["reached", "deleted", "stalled", "abandoned"]
    for name in (*names, "task"):
        board.create(name)
    await client.tasks()
    watches, before = Watches(client.kube), asyncio.all_tasks()
    goals = dict.fromkeys(names, Goal.READY) | {"task": Goal.CAUGHT_UP}
    waits = {
        name: [asyncio.create_task(client.wait(name, goal)) for _ in range(200)]
        for name, goal in goals.items()
    }
    (nonce,) = await eventually_async(board.nonces)
    await eventually_async(lambda: len(client.waiters), equals=1000)
    board.report("Ready", name="reached")
    board.delete("deleted")
    board.report("Stalled", name="stalled")
    board.answer(nonce)
    for wait in waits["abandoned"]:
        wait.cancel()
    endings = {
        name: {type(end).__name__ for end in await asyncio.gather(*each, return_exceptions=True)}
        for name, each in waits.items()
    }
    assert endings == {
        "reached": {"Task"},
        "deleted": {"Deleted"},
        "stalled": {"Stalled"},
        "abandoned": {"CancelledError"},
        "task": {"Task"},
    }
    await eventually_async(lambda: asyncio.all_tasks() - before, equals=set())
    assert (watches.most, watches.open, len(client.waiters), board.nonces()) == (1, 0, 0, [])
    del waits, wait
    gc.collect()
    assert not [kept for kept in gc.get_objects() if type(kept) is waiters._Waiter]


async def test_caught_up_takes_only_an_answer_to_a_question_newer_than_the_wait(board, client):
    board.create()
    board.report("Ready", "CaughtUp")
    first = Wait(client.wait, "task", Goal.CAUGHT_UP)
    (old,) = await eventually_async(board.nonces)
    second = Wait(client.wait, "task", Goal.CAUGHT_UP)
    (new,) = set(await eventually_async(board.nonces, lambda found: len(found) == 2)) - {old}
    board.answer(old)
    await first
    board.report("Ready", message="since")
    await second.pending_at("since")
    assert board.nonces() == [new]
    board.patch(metadata={"annotations": None})  # as `kubectl replace` does
    (again,) = await eventually_async(board.nonces)
    board.answer(again)
    await second
    assert again not in (old, new)


async def test_pause_takes_only_a_report_that_answers_it(board, client):
    board.create()
    wait = await Wait(client.pause, "task", ["two"]).pending_at()
    body = board.get()
    assert body["spec"]["sources"] == [{"name": "one"}, {"name": "two", "paused": True}]
    assert "dm-client" in [fields["manager"] for fields in body["metadata"]["managedFields"]]
    for message, generation, two in [
        ("an earlier generation", 1, source("two", "Stopped", "Paused")),
        ("asked, not done", 2, source("two", "Stopped", "Pausing")),
        ("an earlier report", 2, source("two", "Stopped", "Paused", acknowledged=False)),
    ]:
        board.report(
            "Stalled", generation=generation, message=message, sources=[source("one"), two]
        )
        await wait.pending_at(message)
    board.report(
        "Stalled", generation=2, sources=[source("one"), source("two", "Stopped", "Paused")]
    )
    await wait

    wait = await Wait(client.resume, "task", ["two"]).pending_at()
    assert board.get()["spec"]["sources"] == [{"name": "one"}, {"name": "two"}]
    failed = source("two", stage="Failed", message="the binlog is gone")
    board.report("Stalled", generation=3, sources=[source("one"), failed])
    with pytest.raises(Stalled, match="the binlog is gone"):
        await wait

    wait = await Wait(client.pause, "task").pending_at()
    board.report("Stalled", generation=4, message="corrupt", sources=[source("one"), source("two")])
    with pytest.raises(Stalled, match="corrupt"):
        await wait


async def test_pause_follows_a_source_that_moves_and_ends_if_it_is_undone(board, client):
    board.create()
    request = client.kube.request

    async def reorder_first(method, *arguments, **settings):
        if method == "PATCH":
            client.kube.request = request
            board.patch(spec={"sources": [{"name": "two"}, {"name": "one"}]})
        return await request(method, *arguments, **settings)

    client.kube.request = reorder_first
    wait = await Wait(client.pause, "task", ["two"]).pending_at()
    assert board.get()["spec"]["sources"] == [{"name": "two", "paused": True}, {"name": "one"}]
    board.patch(spec={"sources": [{"name": "two"}, {"name": "one"}]})
    with pytest.raises(Aborted, match="resumed again by someone else"):
        await wait
