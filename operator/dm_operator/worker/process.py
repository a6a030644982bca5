"""A subtask's process, seen from its supervisor."""

import asyncio
import multiprocessing
import os
import pickle
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.process import BaseProcess

from dm_operator.api.task import Throttle
from dm_operator.problem import Problem
from dm_operator.replication.contract import Job, Progress, Verified
from dm_operator.replication.notices import Notice
from dm_operator.replication.suspension import minor_edit
from dm_operator.worker import child, pipe

Listener = Callable[[Progress | Verified | Notice | pipe.Log], None]


class Launcher:
    """Forks children from a server that has the data plane loaded, and no gRPC or threads."""

    def __init__(self, plane: child.DataPlane) -> None:
        self._plane = plane
        # Or glibc would keep the memory of one large row for each thread that has handled one.
        os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2 << 20))
        os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(8 << 20))
        self._context = multiprocessing.get_context("forkserver")
        # The socket module loads that codec at the first connection.
        modules = [
            child.__name__,
            plane.replicate.__module__,
            plane.fence.__module__,
            "encodings.idna",
        ]
        self._context.set_forkserver_preload(modules)
        # multiprocessing's calls block, and are not safe beside one another.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="launcher")

    async def warm_up(self) -> None:
        """Start the fork server now, so that the first subtask need not wait for its imports."""
        ours, theirs = socket.socketpair()
        with ours:
            try:
                await self.end(await self.start(theirs))
            except (EOFError, OSError) as error:
                raise Problem(
                    "CannotFork",
                    f"cannot start a subtask's process: {error}. Look for an error above, and "
                    "check that the temporary directory is writable.",
                ) from None

    async def start(self, connection: socket.socket) -> BaseProcess:
        def start() -> BaseProcess:
            with connection:
                arguments = (connection, self._plane, child.log.getEffectiveLevel())
                process = self._context.Process(target=child.main, args=arguments)
                process.start()
            return process

        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(start)))

    async def end(self, process: BaseProcess) -> int | None:
        """Kill it, and return its exit code once it is gone."""

        def reap() -> int | None:
            process.join(5)
            if (code := process.exitcode) is not None:
                process.close()
            return code

        process.kill()
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(reap)))


class Child:
    """Does one request at a time. Its process starts on demand, and stays between requests."""

    def __init__(
        self,
        launcher: Launcher,
        *,
        deadline: Callable[[], float],
        listener: Listener,
        answer: Callable[[pipe.Query], Awaitable[object]],
    ) -> None:
        self._launcher = launcher
        self._deadline = deadline
        self._listener = listener
        self._answer = answer
        self._process: BaseProcess | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._throttle = Throttle()
        self._last: pipe.Request | None = None  # that this process was given
        self.busy = False  # the process has a request, and has not answered

    async def call(self, request: pipe.Request) -> bool:
        """Its result, or its `Problem`. Cancelling the call kills the process."""
        try:
            reader = await self._connect()
            self.send_deadline()
            self._send(self._throttle)
            self._send(self._shortened(request))
            self.busy = True
            result = await self._await_result(reader)
        except (EOFError, OSError) as error:
            raise _crashed(await self.close(), error) from None
        except BaseException:
            await self.close()
            raise
        finally:
            self.busy = False
        if not isinstance(result, Problem):
            return result
        if result.reason == child.INTERNAL_ERROR:  # trust nothing that it left behind
            await self.close()
        raise result

    def stop(self) -> None:
        self._send(pipe.Stop())

    def suspend(self) -> None:
        self._send(pipe.Suspend())

    def limit(self, throttle: Throttle) -> None:
        old, self._throttle = self._throttle, throttle
        if throttle is not old and throttle != old:
            self._send(throttle)

    def send_deadline(self) -> None:
        self._send(pipe.Deadline(at=self._deadline()))

    async def close(self) -> int | None:
        process, streams, self._process, self._streams = self._process, self._streams, None, None
        try:
            return await self._launcher.end(process) if process else None
        finally:
            if streams:
                streams[1].transport.abort()

    async def _connect(self) -> asyncio.StreamReader:
        if self._streams and (self._streams[0].at_eof() or self._streams[1].is_closing()):
            await self.close()  # it died while idle
        if self._streams is None:
            self._last = None
            ours, theirs = socket.socketpair()
            self._streams = await asyncio.open_connection(sock=ours)
            self._process = await self._launcher.start(theirs)
        return self._streams[0]

    def _shortened(self, request: pipe.Request) -> pipe.Request | pipe.MinorEdit:
        last, self._last = self._last, request
        if not (isinstance(last, Job) and isinstance(request, Job)):
            return request
        changes = minor_edit(last, request)
        return request if changes is None else pipe.MinorEdit(changes=changes)

    async def _await_result(self, reader: asyncio.StreamReader) -> bool | Problem:
        while True:
            (length,) = pipe.LENGTH.unpack(await reader.readexactly(pipe.LENGTH.size))
            match message := pickle.loads(await reader.readexactly(length)):
                case pipe.Done():
                    return message.result
                case _ if isinstance(message, pipe.Query):
                    self._send(pipe.Answer(value=await self._outcome(message)))
                case _:
                    self._listener(message)
            await asyncio.sleep(0)  # a talkative child must not starve the lease

    async def _outcome(self, query: pipe.Query) -> object:
        try:
            return await self._answer(query)
        except Problem as problem:
            return problem.plain()

    def _send(self, message: pipe.Down) -> None:
        if self._streams and not self._streams[1].is_closing():
            self._streams[1].write(pipe.frame(message))


def _crashed(code: int | None, error: Exception) -> Problem:
    if code is None:
        how = f"was lost ({error})"
    else:
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
    return Problem(
        "SubtaskCrashed",
        f"the subtask's process {how}. Check the worker's log and its memory limit.",
    )
