"""The inside of a subtask's process: runs the replicator, and is its `Host`.

Decoding rows is CPU-bound. In a process of its own it uses another core, cannot starve the
worker's lease, and can be killed when it will not stop.
"""

import contextlib
import fcntl
import gc
import logging
import multiprocessing
import os
import pickle
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, cast

from dm_operator.api.source import Server
from dm_operator.api.task import Throttle
from dm_operator.mysql.connection import Endpoint
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.contract import Host, Job, Progress, Verify
from dm_operator.replication.notices import Notice
from dm_operator.replication.suspension import Suspension
from dm_operator.replication.verify.verifier import verify
from dm_operator.worker import pipe
from dm_operator.worker.inquiry import Inquiry, answer

log = logging.getLogger(__name__)

INTERNAL_ERROR = "InternalError"
_NICENESS = 10


class Fencer(Protocol):
    def __call__(
        self, target: Endpoint, *, namespace: str, name: str, source: str, owns: Callable[[], bool]
    ) -> None: ...


@dataclass(frozen=True, kw_only=True)
class DataPlane:
    """They reach the child pickled, so each child has its own."""

    replicate: Callable[[Job, Host], bool]
    fence: Fencer


def main(connection: socket.socket, plane: DataPlane, log_level: int) -> None:
    _die_with_parent()
    # Dozens of busy subtasks would otherwise leave the supervisor too little CPU for its lease.
    os.nice(_NICENESS)
    # Rows and records are many small objects in no cycle, and collecting them early only costs.
    gc.freeze()
    gc.set_threshold(50_000)
    # After each reply the writer waits this long for the decoder's turn to end; the target idles.
    sys.setswitchinterval(0.0002)
    # A signal to the whole process group is the supervisor's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    link = _Link(connection)
    logging.basicConfig(format="%(message)s", handlers=[_Forward(link)], force=True)
    logging.getLogger("dm_operator").setLevel(log_level)  # a library's debug lines may quote rows
    threading.Thread(target=link.listen, name="supervisor", daemon=True).start()
    while True:
        request, host = link.requests.get()
        host.end(_perform(plane, request, host, link.send))


def internal_error(error: BaseException) -> Problem:
    return Problem(
        INTERNAL_ERROR,
        f"there was an unexpected {type(error).__name__}. "
        "This is a bug in dm-operator: report it with the traceback in the worker's log.",
    )


def _perform(
    plane: DataPlane, request: pipe.Request, host: Host, report: Callable[[pipe.Up], None]
) -> bool | Problem:
    try:
        if isinstance(request, Job):
            return plane.replicate(request, host)
        if isinstance(request, Verify):
            verify(request, report, host.throttle)
            return True
        if isinstance(request, Inquiry):
            report(answer(request, host.task_exists))
            return True
        plane.fence(
            request.target,
            namespace=request.namespace,
            name=request.name,
            source=request.source,
            owns=host.owns,
        )
    except Problem as problem:
        return problem.plain()
    except Exception as error:
        # Not the error's own text, which may quote a row.
        where = "".join(traceback.format_tb(error.__traceback__))
        log.error("the attempt crashed. Traceback:\n%s%s", where, type(error).__name__)
        return internal_error(error)
    return True


def _die_with_parent() -> None:
    """Have the kernel end this process, even if no Python thread could run.

    The parent's death closes the sentinel pipe, which raises SIGIO, which is fatal on Linux.
    Elsewhere `_Link.listen` does it.
    """
    if parent := multiprocessing.parent_process():
        with contextlib.suppress(OSError):
            fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)


class _Link:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.RLock()
        self._asking = threading.Lock()
        self._answers: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.requests: queue.SimpleQueue[tuple[pipe.Request, _Host]] = queue.SimpleQueue()
        self.deadline = 0.0
        self.throttle = Throttle()
        self._host = _Host(self)
        self._last: pipe.Request | None = None

    def send(self, message: pipe.Up) -> None:
        data = pipe.frame(message)
        with self._sending, contextlib.suppress(OSError):  # `listen` sees the same end
            self._connection.sendall(data)

    def ask(self, query: pipe.Query) -> object:
        with self._asking:
            self.send(query)
            answer = self._answers.get()
        if isinstance(answer, Problem):
            raise answer
        return answer

    def listen(self) -> None:
        try:
            incoming = self._connection.makefile("rb")
            while header := incoming.read(pipe.LENGTH.size):
                match message := pickle.loads(incoming.read(*pipe.LENGTH.unpack(header))):
                    case pipe.Deadline():
                        self.deadline = message.at
                    case Throttle():
                        self.throttle = message
                    case pipe.Stop():
                        self._host.suspension.stop()
                    case pipe.Suspend():
                        self._host.suspension.ask()
                    case pipe.Answer():
                        self._answers.put(message.value)
                    case pipe.MinorEdit():
                        self._go_on(message)
                    case _:
                        self._begin(message)
        finally:
            os._exit(1)

    def _go_on(self, edit: pipe.MinorEdit) -> None:
        assert isinstance(self._last, Job)
        job = self._last = replace(
            self._last, config=self._last.config.model_copy(update=edit.changes)
        )
        if not self._host.suspension.offer(job):
            self._begin(job)

    def _begin(self, request: pipe.Request) -> None:
        self._host.suspension.stop()
        self._host, self._last = _Host(self), request
        self.requests.put((request, self._host))


class _Host:
    """One attempt's. Once it has given its answer, it owns nothing and is not heard."""

    def __init__(self, link: _Link) -> None:
        self._link = link
        self._ended = False
        self.stop = threading.Event()
        self.suspension = Suspension(self.stop, lambda: link.send(pipe.Done(result=False)))

    @property
    def _answered(self) -> bool:
        return self._ended or self.suspension.stands_still

    def end(self, result: bool | Problem) -> None:
        answered, self._ended = self._answered, True
        self.stop.set()
        self.suspension.close()
        if not answered:
            self._link.send(pipe.Done(result=result))

    def throttle(self) -> Throttle:
        return self._link.throttle

    def owns(self) -> bool:
        return not self._answered and time.monotonic() < self._link.deadline

    def task_exists(self, namespace: str, name: str) -> bool:
        return bool(self._link.ask(pipe.TaskExists(namespace=namespace, name=name)))

    def endpoint(self, namespace: str, server: Server) -> Endpoint:
        query = pipe.SourceEndpoint(namespace=namespace, server=server)
        return cast(Endpoint, self._link.ask(query))

    def recorded_serial(self) -> int | None:
        return cast(int | None, self._link.ask(pipe.RecordedSerial()))

    def read_merge(self, table: TableName) -> tuple[bytes | None, int]:
        return cast(tuple[bytes | None, int], self._link.ask(pipe.ReadMerge(table=table)))

    def swap_merge(self, table: TableName, revision: int, record: bytes) -> int | None:
        swap = pipe.SwapMerge(table=table, revision=revision, record=record)
        return None if self._answered else cast(int | None, self._link.ask(swap))

    def progress(self, progress: Progress) -> None:
        if not self._answered:
            self._link.send(progress)

    def notice(self, notice: Notice) -> None:
        self._link.send(notice)


class _Forward(logging.Handler):
    """The supervisor logs for the child, in its own format and naming the subtask."""

    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        self._link.send(
            pipe.Log(logger=record.name, level=record.levelno, text=self.format(record))
        )
