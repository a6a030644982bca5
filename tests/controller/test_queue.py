import asyncio

from dm_operator.controller.queue import SLOTS, WorkQueue
from dm_operator.problem import Problem
from tests.support.waiting import eventually_async


async def test_a_key_is_never_worked_on_twice_at_once_and_holds_up_no_other():
    queue, calls, release = WorkQueue(), [], asyncio.Event()

    async def work(key):
        calls.append(key)
        if key == "slow":
            await release.wait()

    running = asyncio.create_task(queue.run(work))
    queue.add("slow")
    await eventually_async(lambda: calls)
    for key in ("slow", "slow", "quick"):
        queue.add(key)
    await eventually_async(lambda: calls, equals=["slow", "quick"])
    release.set()
    await eventually_async(lambda: calls, equals=["slow", "quick", "slow"])
    running.cancel()


async def test_slow_keys_take_no_slots():
    queue, calls = WorkQueue(slow=lambda key: key != "quick"), []

    async def work(key):
        calls.append(key)
        await asyncio.Event().wait()

    running = asyncio.create_task(queue.run(work))
    for key in (*range(2 * SLOTS), "quick"):
        queue.add(key)
    await eventually_async(lambda: "quick" in calls)
    running.cancel()


async def test_a_key_comes_back_after_a_failure_or_on_request():
    queue, script = WorkQueue(), [Problem("Down", "down"), ValueError(), 0.01, None]

    async def work(_):
        if isinstance(outcome := script.pop(0), Exception):
            raise outcome
        return outcome

    running = asyncio.create_task(queue.run(work))
    queue.add("key")
    await eventually_async(lambda: script, equals=[])
    running.cancel()
