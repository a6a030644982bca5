"""A cutover's admin sessions, one for each server. Opening one ends that of any earlier
operator."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from dm_operator.api.cutover_record import TARGET
from dm_operator.ledger import locks
from dm_operator.ledger.locks import lock_name
from dm_operator.mysql.accounts import kill
from dm_operator.mysql.connection import Connection, Endpoint
from dm_operator.mysql.inspect import SETTINGS
from dm_operator.problem import Problem

T = TypeVar("T")

_ANSWER_SECONDS = 120
# While our DDL waits for a table, so does the application.
_SETTINGS = SETTINGS | {"time_zone": "'+00:00'", "lock_wait_timeout": 1, "wait_timeout": 86400}


@dataclass(frozen=True, kw_only=True)
class Login:
    """A `Problem` stands for a Secret that cannot be read, and is raised only if it is needed."""

    admin: Endpoint | Problem
    task: Endpoint | Problem


def label(name: str) -> str:
    return f"source {name}" if name else "the target"


class AdminSessions:
    """By DMSource name, or `TARGET`. After `close`, all work on it fails, in whatever thread."""

    def __init__(
        self, task: tuple[str, str], logins: Mapping[str, Login], leads: Callable[[], bool]
    ) -> None:
        self.task = task
        self.logins = logins
        self.sources = [name for name in logins if name != TARGET]
        self.waiting_for: dict[str, str] = {}
        """What each server that is being worked on is slow about."""
        self.in_use = threading.Lock()
        self._leads = leads
        self._closed = threading.Event()
        self._open: dict[str, Connection] = {}
        self._others: set[Connection] = set()

    def __getitem__(self, name: str) -> Connection:
        self.check()
        if name not in self._open:
            server = self._open[name] = self._connect(name, admin=True)
            self.check()
            server.configure(_SETTINGS)
            self._take_over(server, lock_name("cutover", *self.task, name))
        return self._open[name]

    def endpoint(self, name: str, *, admin: bool = True) -> Endpoint:
        found = self.logins[name].admin if admin else self.logins[name].task
        if isinstance(found, Problem):
            raise found.with_traceback(None)
        return found

    @contextlib.contextmanager
    def another(self, name: str, *, admin: bool = True) -> Iterator[Connection]:
        with self._connect(name, admin=admin) as server:
            self._others.add(server)
            try:
                self.check()
                yield server
            finally:
                self._others.discard(server)

    def check(self) -> None:
        if not self.is_wanted():
            raise Problem("Interrupted", "this step of the cutover was given up.", transient=True)

    def is_wanted(self) -> bool:
        return self._leads() and not self._closed.is_set()

    def wait(self, name: str, why: Callable[[], str | None], seconds: float = 0.005) -> None:
        """Until `why` has nothing to say."""
        while said := why():
            self.waiting_for[name] = said
            self._closed.wait(seconds)
            self.check()

    def each(self, names: Collection[str], work: Callable[[str], T]) -> dict[str, T]:
        """At the same time. It raises only once all have ended, and names the server."""

        def on(name: str) -> T:
            self.waiting_for[name] = "it has not answered"
            try:
                return work(name)
            except Problem as problem:
                message = f"{label(name)}: {problem}"
                raise Problem(problem.reason, message, problem.transient) from None
            finally:
                self.waiting_for.pop(name, None)

        with ThreadPoolExecutor(max(1, len(names)), thread_name_prefix="cutover") as pool:
            jobs = {name: pool.submit(on, name) for name in names}
        return {name: job.result() for name, job in jobs.items()}

    def close(self) -> None:
        """From any thread, and without waiting for the one at work."""
        self._closed.set()
        for server in [*self._open.values(), *self._others]:
            server.cut()
        threading.Thread(target=self._free, daemon=True).start()

    def _free(self) -> None:
        with self.in_use:
            while self._open:
                self._open.popitem()[1].close()

    def _connect(self, name: str, *, admin: bool) -> Connection:
        role = "source" if name else "target"
        return Connection(self.endpoint(name, admin=admin), role, timeout=_ANSWER_SECONDS)

    def _take_over(self, server: Connection, lock: str) -> None:
        """A statement of its former holder may still be waiting to freeze or open the server."""
        while not locks.take(server, lock, 0.05):
            self.check()
            for holder in locks.others(server, [lock]):
                kill(server, holder)
