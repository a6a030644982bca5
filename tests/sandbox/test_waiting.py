import itertools

import pytest

from tests.support.waiting import eventually, eventually_async


def test_a_failed_wait_shows_the_last_value():
    with pytest.raises(AssertionError, match=r"to equal 'Ready'; last value: 'Pending'"):
        eventually(lambda: "Pending", equals="Ready", timeout=0)


async def test_an_asynchronous_probe_is_awaited_rather_than_taken_as_true():
    numbers = itertools.count()

    async def probe():
        return next(numbers)

    assert await eventually_async(probe, until=lambda number: number > 1) == 2
    coroutine = probe()
    with pytest.raises(TypeError, match="eventually_async"):
        eventually(lambda: coroutine)
    coroutine.close()
