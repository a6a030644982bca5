"""An attempt's connections, and how they end: on a stop, and when the target goes silent."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from dm_operator.ledger.fence import ANSWER_SECONDS
from dm_operator.mysql.connection import Connection, Endpoint, SqlError
from dm_operator.mysql.inspect import SETTINGS
from dm_operator.problem import Problem
from dm_operator.replication.contract import Host, Job
from dm_operator.replication.idle_connections import IdleConnections
from dm_operator.replication.throttle import Throttler

SILENCE_SECONDS = 60
SUSPECT_SECONDS = 5
# A write in progress gets this long to end by itself, which saves a fence.
_GRACE_SECONDS = 1.5
READING = SETTINGS | {
    "time_zone": "'+00:00'",
    "max_execution_time": 0,
    "wait_timeout": 86400,
    "transaction_isolation": "'REPEATABLE-READ'",
}


class AttemptEnded(Exception):
    """The attempt is over: it was told to stop, or another of its threads failed."""


def another_server(connection: Connection) -> Problem:
    return Problem(
        f"{connection.role.capitalize()}NotOneServer",
        f"the address {connection.endpoint} has led to two servers with different UUIDs. After a "
        "failover that is harmless, and the task starts again on the new one. If it repeats, the "
        f"address is a load balancer's: give the {connection.role} that of one server.",
        transient=True,
    )


def open_source(endpoint: Endpoint) -> Connection:
    source = Connection(endpoint, "source", timeout=SILENCE_SECONDS)
    try:
        source.configure(READING | {"lock_wait_timeout": 20})
    except SqlError:
        source.close()
        raise
    return source


class Connections:
    def __init__(self, job: Job, host: Host, idle: IdleConnections | None = None) -> None:
        self.since = time.monotonic()
        self.job = job
        """As of the last minor edit."""
        self._stop = host.stop
        self._halted = threading.Event()
        self._ended = threading.Event()
        self._open: set[Connection] = set()
        self._idle = idle
        self._lasting: set[Connection] = set()  # a stop does not cut them while they are idle
        self._used_once: list[Connection] = []
        self._servers: dict[str, str] = {}
        self.failure: BaseException | None = None
        """The first error of any thread. Later ones follow from it."""
        self.cut_a_write = False
        self.throttler = Throttler(host.throttle, self.check)

    def check(self) -> None:
        if self._stop.is_set() or self._halted.is_set():
            raise AttemptEnded

    def sleep(self, seconds: float) -> None:
        self._stop.wait(seconds)
        self.check()

    def fail(self, error: BaseException) -> None:
        if self.failure is None and not isinstance(error, AttemptEnded):
            self.failure = error
        self._halted.set()
        self._cut("source")

    def source(self) -> contextlib.AbstractContextManager[Connection]:
        return self._tracked(self._open_source())

    def first_source(self) -> contextlib.AbstractContextManager[Connection]:
        """For queries that leave nothing in the session. The next `source` goes on with it."""
        return self._tracked(self._open_source(), then=self._used_once.append)

    def asking_source(self, uuid: str) -> contextlib.AbstractContextManager[Connection]:
        """For brief queries. The last attempt's serves, if it is to the server of this uuid."""
        connection = self._reused(uuid) or self._open_source()
        self._lasting.add(connection)
        return self._tracked(connection, then=self._keep)

    def target(self) -> contextlib.AbstractContextManager[Connection]:
        self.check()
        return self._tracked(self._identified(Connection(self.job.target, "target")))

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        for guard in (self._cut_on_stop, self._cut_on_silence):
            threading.Thread(target=guard, name=guard.__name__, daemon=True).start()
        try:
            yield
        finally:
            self._ended.set()
            for connection in self._used_once:
                connection.close()

    def _open_source(self) -> Connection:
        self.check()
        if isinstance(self.job.source, Problem):
            raise self.job.source
        with contextlib.suppress(IndexError):
            return self._used_once.pop()
        return self._identified(open_source(self.job.source))

    def _identified(self, connection: Connection) -> Connection:
        """All of an attempt's connections must reach the server that its first one did."""
        try:
            with self._tracked(connection, then=lambda _: None):
                if self._servers.setdefault(connection.role, connection.uuid) != connection.uuid:
                    raise another_server(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _reused(self, uuid: str) -> Connection | None:
        self.check()
        if self._idle is None or isinstance(self.job.source, Problem):
            return None
        if kept := self._idle.take(self.job.source):
            with contextlib.suppress(SqlError), self._tracked(kept, then=lambda _: None):
                if str(kept.value(kept.dialect.identity)) == uuid:
                    return kept
            kept.close()
        return None

    def _keep(self, connection: Connection) -> None:
        if self._idle and self._stop.is_set():
            self._idle.keep(connection)
        else:
            connection.close()

    @contextlib.contextmanager
    def _tracked(
        self, connection: Connection, then: Callable[[Connection], None] = Connection.close
    ) -> Iterator[Connection]:
        self._open.add(connection)
        try:
            self.check()
            yield connection
        finally:
            then(connection)
            self._open.discard(connection)
            self._lasting.discard(connection)

    def _cut(self, role: str, *, all_of_them: bool = False) -> None:
        for connection in list(self._open):
            idle = connection in self._lasting and not connection.busy_since
            if connection.role == role and (all_of_them or not (idle and self._stop.is_set())):
                connection.cut()

    def _cut_on_stop(self) -> None:
        while not (self._stop.wait(1) or self._halted.is_set()):
            if self._ended.is_set():
                return
        self._cut("source")
        if not self._ended.wait(_GRACE_SECONDS):
            self.cut_a_write = True
            self._cut("source", all_of_them=True)
            self._cut("target")

    def _cut_on_silence(self) -> None:
        """A statement may rightly take hours, so ask the server whether it is running one."""
        silent: dict[Connection, float] = {}
        while not self._ended.wait(SUSPECT_SECONDS):
            overdue = time.monotonic() - SUSPECT_SECONDS
            waiting = {
                connection: since
                for connection in list(self._open)
                if connection.role == "target" and (since := connection.busy_since)
                if since < overdue
            }
            working = self._working_sessions() if waiting else set()
            before = silent
            silent = {c: since for c, since in waiting.items() if c.id not in working}
            for connection, _ in silent.items() & before.items():
                connection.cut()

    def _working_sessions(self) -> set[int]:
        try:
            with Connection(self.job.target, "target", timeout=ANSWER_SECONDS) as probe:
                sessions = probe.dialect.target.sessions
                rows = probe.rows(f"SELECT id FROM {sessions} WHERE command <> 'Sleep'")
        except SqlError as error:
            # A server that refuses us is still there; only one that is silent too is given up.
            if error.reason == "TargetUnreachable":
                return set()
            return {connection.id for connection in list(self._open)}
        return {int(row[0]) for row in rows}
