"""The waiter registry: any number of waits in one namespace, served by one watch.

One loop admits new waiters and applies the watch's events, in turn. A waiter is checked against a
listing newer than its call, and registered in the same step, so no change can fall in between.
Waiters only observe: nothing in the cluster knows of them.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dm_operator.api.model import TASKS
from dm_operator.client.tasks import Aborted, Deleted, Task, no_such_task
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.problem import Problem

T = TypeVar("T")
Body = dict[str, Any]

RETRY_SECONDS = 0.5
# An API server that is starting refuses everyone, and knows no custom resource, for a moment.
_STARTUP_SECONDS = 30.0
_GONE = 410


@dataclass(eq=False, kw_only=True)
class _Waiter:
    name: str
    uid: str | None
    judge: Callable[[Task], object]
    result: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    revision: int = 0  # of what it last saw; the watch may be behind that


class Outages:
    """Tells an outage, which is ridden out, from a wrong address or login, which is not."""

    def __init__(self) -> None:
        self.reached = False
        self.current: KubeError | None = None
        self._last = float("-inf")

    def ended(self) -> None:
        self.reached, self.current = True, None

    def excuses(self, error: KubeError) -> bool:
        if error.status in (0, 429) or error.status >= 500:
            self._last = time.monotonic()
        elif error.status not in (401, 403, 404):
            return False
        if not self.reached or time.monotonic() - self._last > _STARTUP_SECONDS:
            return False
        self.current = error
        return True


class Registry:
    """It holds a watch only while someone waits."""

    def __init__(self, kube: Kube, namespace: str, outages: Outages | None = None) -> None:
        self._kube = kube
        self._namespace = namespace
        self._outages = outages or Outages()
        self._arrivals: set[_Waiter] = set()
        self._waiting: dict[str, set[_Waiter]] = {}
        self._news = asyncio.Event()
        self._serving: asyncio.Task[None] | None = None
        self._closed = False

    def __len__(self) -> int:
        return len(self._arrivals) + sum(map(len, self._waiting.values()))

    async def until(
        self, name: str, judge: Callable[[Task], T | None], *, uid: str | None = None
    ) -> T:
        """What `judge` first returns or raises, given the task now and after each change.

        The wait is pinned to `uid`, or else to the task that has the name now.
        """
        if self._closed:
            raise _aborted()
        waiter = _Waiter(name=name, uid=uid, judge=judge)
        self._arrivals.add(waiter)
        self._news.set()
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        try:
            result: T = await waiter.result
            return result
        finally:
            self._forget(waiter)

    async def close(self) -> None:
        """Every wait, present or future, raises `Aborted`."""
        self._closed = True
        self._fail_all(_aborted())
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])

    @property
    def _busy(self) -> bool:
        return bool(self._arrivals or self._waiting)

    async def _serve(self) -> None:
        while self._busy:
            try:
                await self._follow(await self._list(everyone=True))
            except KubeError as error:
                if error.status == _GONE or self._outages.excuses(error):
                    await asyncio.sleep(RETRY_SECONDS)
                else:
                    self._fail_all(error)
            except Exception as error:  # nobody may be left to wait for a loop that has died
                self._fail_all(error)

    async def _list(self, *, everyone: bool) -> str:
        """Admit those who came before this listing. Return its resource version."""
        arrivals = list(self._arrivals)
        known = [w for group in self._waiting.values() for w in group] if everyone else []
        listing = await self._kube.request("GET", path(TASKS, self._namespace), seconds=30)
        self._outages.ended()
        revision: str = listing["metadata"]["resourceVersion"]
        groups: dict[str, list[_Waiter]] = {}
        for waiter in [*known, *arrivals]:
            if not waiter.result.done():
                self._arrivals.discard(waiter)
                self._waiting.setdefault(waiter.name, set()).add(waiter)
                groups.setdefault(waiter.name, []).append(waiter)
        bodies = {body["metadata"]["name"]: body for body in listing["items"]}
        for name, group in groups.items():
            self._show(group, bodies.get(name), int(revision))
        return revision

    async def _follow(self, revision: str) -> None:
        if not self._busy:
            return
        events: list[tuple[str, Body]] = []
        pump = asyncio.create_task(self._pump(revision, events))
        pump.add_done_callback(lambda _: self._news.set())
        try:
            while self._busy:
                if events:
                    self._apply(*events.pop(0))
                elif pump.done():
                    pump.result()
                elif self._arrivals:
                    await self._list(everyone=False)
                else:
                    self._news.clear()
                    await self._news.wait()
        finally:
            pump.cancel()
            await asyncio.gather(pump, return_exceptions=True)

    async def _pump(self, revision: str, events: list[tuple[str, Body]]) -> None:
        """Resumes after a break, so that it misses nothing, until the server has forgotten too."""
        while True:
            try:
                watch = self._kube.watch(path(TASKS, self._namespace), revision)
                async with contextlib.aclosing(watch):
                    async for kind, body in watch:
                        self._outages.ended()
                        revision = body["metadata"]["resourceVersion"]
                        if kind != "BOOKMARK":
                            events.append((kind, body))
                            self._news.set()
            except KubeError as error:
                if error.status or not self._outages.excuses(error):
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    def _apply(self, kind: str, body: Body) -> None:
        revision = int(body["metadata"]["resourceVersion"])
        group = [
            w for w in self._waiting.get(body["metadata"]["name"], ()) if w.revision < revision
        ]
        if group:
            self._show(group, None if kind == "DELETED" else body, revision)

    def _show(self, group: Iterable[_Waiter], body: Body | None, revision: int) -> None:
        task = None
        for waiter in group:
            waiter.revision = revision
            if waiter.result.done():  # cancelled
                continue
            try:
                task = task or (Task.of(body) if body else None)
                result = waiter.judge(self._pinned(waiter, task))
            except Exception as error:
                self._fail(waiter, error)
            else:
                if result is not None:
                    waiter.result.set_result(result)
                    self._forget(waiter)

    def _pinned(self, waiter: _Waiter, task: Task | None) -> Task:
        if task is None and waiter.uid is None:
            raise no_such_task(self._namespace, waiter.name)
        if task is None or task.deleting or waiter.uid not in (None, task.uid):
            raise Deleted(f"DMTask {self._namespace}/{waiter.name} was deleted.")
        waiter.uid = task.uid
        return task

    def _fail_all(self, error: Exception) -> None:
        for waiter in [*self._arrivals, *(w for group in self._waiting.values() for w in group)]:
            self._fail(waiter, error)

    def _fail(self, waiter: _Waiter, error: Exception) -> None:
        if not waiter.result.done():
            waiter.result.set_exception(error)
        self._forget(waiter)

    def _forget(self, waiter: _Waiter) -> None:
        self._arrivals.discard(waiter)
        group = self._waiting.get(waiter.name, set())
        group.discard(waiter)
        if not group:
            self._waiting.pop(waiter.name, None)
        if not self._busy:
            self._news.set()


def _aborted() -> Problem:
    return Aborted("the client was closed during the wait.")
