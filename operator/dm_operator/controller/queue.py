"""A work queue: one key at a time, many keys at once, repeats merged, and failures retried."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from dm_operator.controller.metrics import ERRORS
from dm_operator.engines.interface import Outdated
from dm_operator.problem import Problem

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

SLOTS = 16
_FIRST_RETRY_SECONDS = 0.05
_LAST_RETRY_SECONDS = 5.0
_STUCK_SECONDS = 120.0


class WorkQueue(Generic[K]):
    """A key that is `slow` waits on users' servers, within deadlines, and so takes no slot."""

    def __init__(self, slow: Callable[[K], bool] = lambda key: False) -> None:
        self._slow = slow
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._dirty: set[K] = set()
        self._working: dict[K, float] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}

    def __len__(self) -> int:
        return len(self._dirty)

    @property
    def stuck(self) -> bool:
        return any(time.monotonic() - since > _STUCK_SECONDS for since in self._working.values())

    def add(self, key: K) -> None:
        """A key added while it is being worked on is worked on again afterwards."""
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._working:
                self._ready.put_nowait(key)

    async def run(self, work: Callable[[K], Awaitable[float | None]]) -> None:
        """`work` returns the seconds after which it wants the key again, if it does."""
        try:
            async with asyncio.TaskGroup() as slots:
                for _ in range(SLOTS):
                    slots.create_task(self._serve(work, slots))
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _serve(
        self, work: Callable[[K], Awaitable[float | None]], slots: asyncio.TaskGroup
    ) -> None:
        while True:
            key = await self._ready.get()
            self._dirty.remove(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            if self._slow(key):
                self._working[key] = math.inf  # never stuck
                slots.create_task(self._handle(key, work))
            else:
                self._working[key] = time.monotonic()
                await self._handle(key, work)
            await asyncio.sleep(0)  # work that never waits must not starve the lease

    async def _handle(self, key: K, work: Callable[[K], Awaitable[float | None]]) -> None:
        delay = await self._attempt(key, work)
        del self._working[key]
        if key in self._dirty:
            self._ready.put_nowait(key)
        elif delay is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)

    async def _attempt(self, key: K, work: Callable[[K], Awaitable[float | None]]) -> float | None:
        failures = self._failures.pop(key, 0)
        try:
            return await work(key)
        except Outdated:
            pass  # it lost a race, which is no error
        except Problem as problem:
            ERRORS.labels(problem.reason).inc()
            log.log(logging.WARNING if failures == 3 else logging.DEBUG, "%s: %s", key, problem)
        except Exception:
            ERRORS.labels("InternalError").inc()
            log.exception("%s: reconciling failed", key)
        self._failures[key] = failures + 1
        return min(_LAST_RETRY_SECONDS, _FIRST_RETRY_SECONDS * 2.0 ** min(failures, 10))
