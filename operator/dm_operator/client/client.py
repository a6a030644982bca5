"""Watch, check and steer migrations from Python.

async with await Client.connect(namespace="shop") as dm:
    await dm.wait("orders", Goal.CAUGHT_UP, timeout=600)
    if (await dm.verify("orders")).outcome is Outcome.MATCH:
        ...
"""

# ruff: noqa: ASYNC109 - a timeout of the caller's own could not say what was being waited for

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Self

from dm_operator.api.model import TASKS, is_namespace
from dm_operator.api.status import Answer, QuestionKind, Verification
from dm_operator.client import goals, login
from dm_operator.client.asking import Asker
from dm_operator.client.goals import Goal
from dm_operator.client.pausing import pause_patch
from dm_operator.client.tasks import (
    Aborted,
    Deleted,
    Event,
    Impossible,
    Stalled,
    Task,
    TimedOut,
    no_such_task,
)
from dm_operator.client.waiters import RETRY_SECONDS, Outages, Registry
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.mysql.names import TableName

# Flux undoes the edits of every manager whose name begins with "kubectl".
FIELD_MANAGER = "dm-client"

Observer = Callable[[Task, Answer | None], None]
"""Is shown the task at each change, with the answer so far if the wait has asked a question."""

RETRY_PATIENCE_SECONDS = 20.0
_CLEARING_SECONDS = 10.0
_FOLLOW_SECONDS = 1.0
_PRECONDITION_FAILED = (404, 409, 422)


class _LastSeen:
    """What one wait last saw, to say why it timed out."""

    def __init__(self, observer: Observer | None) -> None:
        self._observer = observer
        self.doing = ""

    def see(self, task: Task, nonce: str | None = None) -> None:
        answer = next((a for a in task.status.answers if a.nonce == nonce), None)
        self.doing = goals.doing(task, answer)
        if self._observer:
            self._observer(task, answer)


class Client:
    """Acts in one namespace. Its waits share one watch, and raise the errors of `client.tasks`."""

    def __init__(self, kube: Kube, namespace: str) -> None:
        self.kube = kube
        self.namespace = namespace
        self._outages = Outages()
        self.waiters = Registry(kube, namespace, self._outages)
        self._asker = Asker(self._patch)
        self._closed = False
        self._calls: set[asyncio.Future[None]] = set()

    @classmethod
    async def connect(
        cls,
        *,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        namespace: str | None = None,
    ) -> Self:
        """Log in as kubectl would."""
        if namespace and not is_namespace(namespace):  # in a URL, ".." is all of them
            raise Impossible(f"{namespace!r} is not the name of a namespace.")
        found = login.find(kubeconfig, context)
        kube = await Kube.connect(found.files, context=found.context)
        return cls(kube, namespace or found.namespace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Abort every wait, and let each take its question back."""
        self._closed = True
        await self.waiters.close()
        await asyncio.gather(*self._calls)
        await self.kube.close()

    async def get(self, name: str) -> Task:
        body = await self.kube.get(path(TASKS, self.namespace, name)) if _valid(name) else None
        if body is None:
            raise no_such_task(self.namespace, name)
        return Task.of(body)

    async def tasks(self, *, all_namespaces: bool = False) -> list[Task]:
        url = path(TASKS, None if all_namespaces else self.namespace)
        return [Task.of(body) for body in (await self.kube.request("GET", url))["items"]]

    async def follow(
        self, name: str | None = None, *, all_namespaces: bool = False
    ) -> AsyncGenerator[list[Task] | KubeError, None]:
        """The tasks, or the one, now and after changes. During an outage, the error instead."""
        url = path(TASKS, None if all_namespaces else self.namespace)
        only = {"fieldSelector": f"metadata.name={name}"} if name else {}
        while True:
            try:
                listing = await self.kube.request("GET", url, query=only)
                self._outages.ended()
                yield [Task.of(body) for body in listing["items"]]
                await asyncio.sleep(_FOLLOW_SECONDS)
                watch = self.kube.watch(url, listing["metadata"]["resourceVersion"], only)
                async with contextlib.aclosing(watch):
                    await anext(watch, None)
            except KubeError as error:
                if error.status != 410:
                    if not self._outages.excuses(error):
                        raise
                    yield error
                await asyncio.sleep(RETRY_SECONDS)

    async def events(self, task: Task) -> list[Event]:
        """Oldest first."""
        query = {"fieldSelector": f"involvedObject.uid={task.uid}"}
        listing = await self.kube.request("GET", path("events", task.namespace), query=query)
        events = [
            Event(
                time=item.get("lastTimestamp") or item["metadata"]["creationTimestamp"],
                warning=item.get("type") == "Warning",
                reason=item.get("reason", ""),
                message=item.get("message", ""),
            )
            for item in listing["items"]
        ]
        return sorted(events, key=lambda event: event.time)

    async def wait(
        self,
        name: str,
        goal: Goal = Goal.READY,
        *,
        timeout: float | None = None,
        observer: Observer | None = None,
    ) -> Task:
        """The task, once it has reached the goal under the spec that it has now, or a later one.

        Caught up means that the target has all that the sources had committed before this call.
        A task that is stalled is first made to try again. A `timeout` of 0 only checks once.
        """
        goal, seen, pinned, looks = Goal(goal), _LastSeen(observer), 0, 0

        def judge(task: Task) -> Task | None:
            nonlocal pinned, looks
            pinned, looks = pinned or task.generation, looks + 1
            seen.see(task)
            goals.check_possible(task, goal)
            if goal is Goal.CAUGHT_UP or goals.reached(task, goal, pinned):
                return task
            if timeout == 0:
                raise TimeoutError
            return None

        if goal is Goal.CAUGHT_UP:
            _needs_time("asking the sources", timeout)
        async with self._call(name, f"be {goal.replace('-', ' ')}", timeout, seen):
            try:
                task = await self.waiters.until(name, judge)
                if goal is Goal.CAUGHT_UP:
                    goals.check_not_stalled(task, pinned)
            except Stalled:
                if timeout == 0 or looks > 1:  # it has stalled during this wait
                    raise
                task = await self.waiters.until(name, judge, uid=await self._retry(name, seen))
            if goal is Goal.CAUGHT_UP:
                task, _ = await self._ask(task, QuestionKind.CAUGHT_UP, seen)
            return task

    async def verify(
        self,
        name: str,
        *,
        tables: Sequence[str] = (),
        timeout: float | None = None,
        observer: Observer | None = None,
    ) -> Verification:
        """Have a worker compare the sources with the target. Giving up the wait stops it."""
        _needs_time("verifying", timeout)
        seen = _LastSeen(observer)
        async with self._call(name, "be verified", timeout, seen):
            return await self._compare(name, QuestionKind.VERIFY, tables, seen)

    async def repair(
        self,
        name: str,
        *,
        tables: Sequence[str] = (),
        timeout: float | None = None,
        observer: Observer | None = None,
    ) -> Verification:
        """Make the rows that differ equal to the sources'. The result is from afterwards."""
        _needs_time("repairing", timeout)
        seen = _LastSeen(observer)
        async with self._call(name, "be repaired", timeout, seen):
            result = await self._compare(name, QuestionKind.REPAIR, tables, seen)
            mended = [each.table for each in result.tally.findings if not each.different_rows]
            whole = not (tables or result.tally.different_rows or result.tally.unchecked_tables)
            # The workers learn of it within a second, and the caller may look at once.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CLEARING_SECONDS):
                    await self.waiters.until(
                        name, lambda task: goals.cleared(task, mended, whole) or None
                    )
            return result

    async def _compare(
        self, name: str, kind: QuestionKind, tables: Sequence[str], seen: _LastSeen
    ) -> Verification:
        names = [_table_name(text) for text in tables]
        _, answer = await self._ask(await self._pin(name), kind, seen, names)
        assert answer.tally
        return Verification(
            nonce=answer.nonce,
            outcome=answer.tally.outcome,
            generation=answer.generation or 0,
            finished_at=answer.answered_at or "",
            tables=tuple(each.plain for each in names),
            tally=answer.tally,
        )

    async def pause(
        self,
        name: str,
        sources: Sequence[str] = (),
        *,
        timeout: float | None = None,
        observer: Observer | None = None,
    ) -> Task:
        """Pause the task, or only these sources. Returns once they will write no more."""
        return await self._steer(name, sources, True, timeout, _LastSeen(observer))

    async def resume(
        self,
        name: str,
        sources: Sequence[str] = (),
        *,
        timeout: float | None = None,
        observer: Observer | None = None,
    ) -> Task:
        """Undo the same `pause`. Returns once the sources that it frees are at work."""
        return await self._steer(name, sources, False, timeout, _LastSeen(observer))

    async def _steer(
        self,
        name: str,
        sources: Sequence[str],
        paused: bool,
        seconds: float | None,
        seen: _LastSeen,
    ) -> Task:
        _needs_time("pausing" if paused else "resuming", seconds)
        async with self._call(name, "pause" if paused else "resume", seconds, seen):
            task, edited = await self._pin(name), None
            while edited is None:
                edited = await self._patch(task, pause_patch(task, sources, paused))
                task = edited or await self._pin(name, task.uid)
            pinned = edited.generation

            def judge(task: Task) -> Task | None:
                seen.see(task)
                return task if goals.settled(task, sources or None, paused, pinned) else None

            return await self.waiters.until(name, judge, uid=task.uid)

    async def _pin(self, name: str, uid: str | None = None) -> Task:
        return await self.waiters.until(name, lambda task: task, uid=uid)

    async def _retry(self, name: str, seen: _LastSeen) -> str:
        """The cause may have been fixed since the task last tried. Returns its UID."""
        task = await self._pin(name)
        # With no right to ask, or no operator to answer, the condition stands as it is.
        with contextlib.suppress(KubeError, TimeoutError):
            async with (
                asyncio.timeout(RETRY_PATIENCE_SECONDS),
                self._asker.asking(task, QuestionKind.RETRY) as nonce,
            ):

                def judge(task: Task) -> Task | None:
                    seen.see(task)
                    return task if goals.is_answered(task, nonce) else None

                await self.waiters.until(name, judge, uid=task.uid)
        return task.uid

    async def _ask(
        self, pinned: Task, kind: QuestionKind, seen: _LastSeen, tables: Sequence[TableName] = ()
    ) -> tuple[Task, Answer]:
        goals.check_not_stalled(pinned, pinned.generation, kind)
        while True:
            async with self._asker.asking(pinned, kind, tables) as nonce:

                def judge(task: Task, nonce: str = nonce) -> tuple[Task, Answer | None] | None:
                    seen.see(task, nonce)
                    answer = goals.answer_to(task, nonce, pinned.generation, kind)
                    return (task, answer) if answer or nonce not in task.nonces else None

                task, answer = await self.waiters.until(pinned.name, judge, uid=pinned.uid)
            if answer:
                return task, answer
            await asyncio.sleep(RETRY_SECONDS)  # someone took the annotation off, so ask anew

    async def _patch(self, task: Task, patch: object) -> Task | None:
        """Each patch may safely be repeated. None if the task is no longer as the patch expects."""
        url = path(TASKS, task.namespace, task.name)
        kind = "application/json-patch+json" if isinstance(patch, list) else None
        while True:
            try:
                query = {"fieldManager": FIELD_MANAGER}
                body = await self.kube.request("PATCH", url, patch, query=query, content_type=kind)
                return Task.of(body)
            except KubeError as error:
                if error.status in _PRECONDITION_FAILED and await self._moved(task):
                    return None
                if not self._outages.excuses(error):
                    raise
            if self._closed:
                raise Aborted("the client was closed during the wait.")
            await asyncio.sleep(RETRY_SECONDS)

    async def _moved(self, task: Task) -> bool:
        """Whether a patch failed for that reason, and not because the server forbids it."""
        try:
            return (await self._pin(task.name, task.uid)).generation != task.generation
        except Deleted:
            return True

    @contextlib.asynccontextmanager
    async def _call(
        self, name: str, what: str, seconds: float | None, seen: _LastSeen
    ) -> AsyncIterator[None]:
        ended: asyncio.Future[None] = asyncio.Future()
        self._calls.add(ended)
        try:
            async with asyncio.timeout(seconds or None):
                yield
        except TimeoutError:
            why = self._outages.current or seen.doing or "the API server did not answer."
            raise TimedOut(
                f"timed out waiting for DMTask {self.namespace}/{name} to {what}: {why}"
            ) from None
        finally:
            self._calls.discard(ended)
            ended.set_result(None)


def _needs_time(work: str, seconds: float | None) -> None:
    if seconds == 0:
        raise Impossible(f"{work} takes time, so the timeout must be more than 0.")


def _table_name(text: str) -> TableName:
    name = TableName.parse(text)
    if name is None or max(map(len, name)) > 64:
        raise Impossible(
            f"{text!r} is not the name of a table. Write SCHEMA.TABLE, with backquotes around a "
            "part that has a dot."
        )
    return name


def _valid(name: str) -> bool:
    """Whether it names an object in a URL, as opposed to a collection."""
    return bool(name.strip("."))
