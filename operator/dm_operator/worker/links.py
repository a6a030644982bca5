"""An attempt's connections, and how they end: on a stop, and when the target goes silent."""

import contextlib
import threading
import time
from collections.abc import Iterator

from dm_operator.ledger.fence import ANSWER_SECONDS
from dm_operator.mysql.connection import Connection, Endpoint, SqlError
from dm_operator.mysql.inspect import SETTINGS, server_facts
from dm_operator.problem import Problem
from dm_operator.worker.contract import Host, Job

SILENCE_SECONDS = 60
SUSPECT_SECONDS = 5
# A write in progress gets this long to end by itself, which spares a fence.
_GRACE_SECONDS = 1.5
_SOURCE_SETTINGS = (
    f"SET {SETTINGS}, time_zone = '+00:00', max_execution_time = 0, wait_timeout = 86400, "
    "lock_wait_timeout = 20, transaction_isolation = 'REPEATABLE-READ'"
)


class Halted(Exception):
    """The attempt is over: it was told to stop, or another of its threads failed."""


def open_source(endpoint: Endpoint) -> Connection:
    source = Connection(endpoint, "source", timeout=SILENCE_SECONDS)
    try:
        source.execute(_SOURCE_SETTINGS)
    except SqlError:
        source.close()
        raise
    return source


class Links:
    def __init__(self, job: Job, host: Host) -> None:
        self._job = job
        self._stop = host.stop
        self._halted = threading.Event()
        self._ended = threading.Event()
        self._open: set[Connection] = set()
        self.failure: BaseException | None = None
        """The first error of any thread. Later ones follow from it."""
        self.cut_a_write = False

    def check(self) -> None:
        if self._stop.is_set() or self._halted.is_set():
            raise Halted

    def sleep(self, seconds: float) -> None:
        self._stop.wait(seconds)
        self.check()

    def fail(self, error: BaseException) -> None:
        if self.failure is None and not isinstance(error, Halted):
            self.failure = error
        self._halted.set()
        self._cut("source")

    def source(self) -> contextlib.AbstractContextManager[Connection]:
        self.check()
        if isinstance(self._job.source, Problem):
            raise self._job.source
        return self._tracked(open_source(self._job.source))

    def target(self) -> contextlib.AbstractContextManager[Connection]:
        self.check()
        return self._tracked(Connection(self._job.target, "target"))

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        for guard in (self._cut_on_stop, self._cut_on_silence):
            threading.Thread(target=guard, name=guard.__name__, daemon=True).start()
        try:
            yield
        finally:
            self._ended.set()

    @contextlib.contextmanager
    def _tracked(self, connection: Connection) -> Iterator[Connection]:
        self._open.add(connection)
        try:
            self.check()
            yield connection
        finally:
            self._open.discard(connection)
            connection.close()

    def _cut(self, role: str) -> None:
        for connection in list(self._open):
            if connection.role == role:
                connection.cut()

    def _cut_on_stop(self) -> None:
        while not (self._stop.wait(0.2) or self._halted.is_set()):
            if self._ended.is_set():
                return
        self._cut("source")
        if not self._ended.wait(_GRACE_SECONDS):
            self.cut_a_write = True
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
            with Connection(self._job.target, "target", timeout=ANSWER_SECONDS) as probe:
                view = "cluster_" * (server_facts(probe).flavour == "TiDB") + "processlist"
                rows = probe.rows(
                    f"SELECT id FROM information_schema.{view} WHERE command <> 'Sleep'"
                )
        except SqlError as error:
            # A server that refuses us is still there; only one that is silent too is given up.
            if error.reason == "TargetUnreachable":
                return set()
            return {connection.id for connection in list(self._open)}
        return {int(row[0]) for row in rows}
