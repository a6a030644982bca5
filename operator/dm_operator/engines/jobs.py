"""Work on users' servers, which may take minutes, kept apart from reconciling, which may not."""

import asyncio
import concurrent.futures
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from dm_operator.problem import Problem

log = logging.getLogger(__name__)

T = TypeVar("T")

_SECRET_REASONS = frozenset({"SecretNotFound", "SecretKeyNotFound", "InvalidSecret"})


@dataclass(kw_only=True)
class Job(Generic[T]):
    """Retried until it is `done`. `problem` is that of the last try, and stays during the next."""

    purpose: Hashable
    started: float
    done: bool = False
    result: T | None = None
    problem: Problem | None = None


class Jobs(Generic[T]):
    """At most one job for each key. A try that outlasts `seconds` counts as failed."""

    def __init__(self, *, what: str, seconds: float) -> None:
        self._what = what
        self._seconds = seconds
        self._jobs: dict[Hashable, tuple[Job[T], asyncio.Task[None]]] = {}

    def ensure(
        self,
        key: Hashable,
        purpose: Hashable,
        work: Callable[[], Awaitable[T]],
        wake: Callable[[], None],
    ) -> Job[T]:
        """The key's job, started anew if its purpose differs. `wake` follows every try."""
        if key not in self._jobs or self._jobs[key][0].purpose != purpose:
            self.drop(key)
            job = Job[T](purpose=purpose, started=time.time())
            self._jobs[key] = job, asyncio.create_task(self._run(job, work, wake))
        return self._jobs[key][0]

    def has_failed(self, key: Hashable) -> bool:
        return key in self._jobs and self._jobs[key][0].problem is not None

    def drop(self, key: Hashable) -> None:
        if entry := self._jobs.pop(key, None):
            entry[1].cancel()

    def close(self) -> None:
        for key in list(self._jobs):
            self.drop(key)

    async def _run(
        self, job: Job[T], work: Callable[[], Awaitable[T]], wake: Callable[[], None]
    ) -> None:
        failures = 0
        while problem := await self._try(job, work):
            job.problem, failures = problem, failures + 1
            wake()
            await asyncio.sleep(retry_seconds(problem, failures))
        job.done, job.problem = True, None
        wake()

    async def _try(self, job: Job[T], work: Callable[[], Awaitable[T]]) -> Problem | None:
        try:
            async with asyncio.timeout(self._seconds):
                job.result = await work()
        except Problem as problem:
            return problem
        except TimeoutError:
            return Problem(
                "ServerTooSlow",
                f"{self._what} took more than {self._seconds:g} s. "
                "Look for a stalled connection or a held lock on the servers.",
                transient=True,
            )
        except Exception as error:
            log.exception("%s crashed", self._what)
            return Problem(
                "InternalError",
                f"{self._what} failed with {type(error).__name__}. See the operator's log.",
            )
        return None


def retry_seconds(problem: Problem, failures: int) -> float:
    """Even what needs a person is retried, slowly, since they may fix the server, not the spec."""
    if problem.reason in _SECRET_REASONS:  # not watched, and cheap to ask for
        first, most = 0.5, 3.0
    else:
        first, most = (0.5, 10.0) if problem.transient else (5.0, 30.0)
    return min(most, first * 2.0 ** min(failures - 1, 10))


async def in_thread(function: Callable[[], T]) -> T:
    """A thread of its own, so that a hung server holds up neither other tasks nor our exit."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
