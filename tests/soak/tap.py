"""Listens to the target's connections: whose each session is, and when a statement passes."""

import contextlib
import re
import threading

from tests.support.ballast import TABLE_FULL

COMMIT = re.compile(rb"COMMIT$")
# The search for triggers is an ALTER too, but one that always fails.
ALTER = re.compile(rb"ALTER TABLE `bank`(?!.*RENAME TO)")
# PyMySQL names its process among the attributes of its login.
_PID = re.compile(rb"\x04_pid.(\d+)", re.DOTALL)
_FULL = b"\xff" + TABLE_FULL.to_bytes(2, "little")


class Trap:
    """Catches one statement. `pid` sent it; it is `sprung` once it is held, or its reply lost."""

    def __init__(self, statement, *, hold):
        self.statement, self.hold = statement, hold
        self.pid = None
        self.sprung, self.released = threading.Event(), threading.Event()


class Tap:
    """For a `Proxy` before a server without TLS.

    `pids` is by binlog file and session id, since each start of the server renews both.
    `refusals` counts the statements that failed because the server was full.
    """

    def __init__(self, server):
        self.pids = {}
        self.refusals = 0
        self._server = server
        self._traps = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def trap(self, statement, *, hold=False):
        """Lose the next such statement's OK, or `hold` the statement until the block ends."""
        trap = Trap(statement, hold=hold)
        with self._lock:
            self._traps.append(trap)
        try:
            yield trap
        finally:
            with self._lock, contextlib.suppress(ValueError):
                self._traps.remove(trap)
            trap.released.set()

    def __call__(self):
        session = pid = doomed = None

        def passes(data, towards):
            nonlocal session, pid, doomed
            if towards == "client":
                session = session or self._session(greeting=data)
                self.refusals += data.startswith(_FULL, 4)
                if doomed and data[4] == 0:
                    doomed.sprung.set()
                return not doomed
            if pid is None and (login := _PID.search(data)):
                pid = self.pids[session] = int(login[1])
            elif trap := self._claim(data):
                trap.pid = pid
                if trap.hold:
                    trap.sprung.set()
                    trap.released.wait()
                else:
                    doomed = trap
            return True

        return passes

    def _session(self, greeting):
        at = greeting.find(b"\0", 5) + 1
        binlog = max(self._server.data.glob("binlog.0*")).name
        return binlog, int.from_bytes(greeting[at : at + 4], "little")

    def _claim(self, data):
        with self._lock:
            for trap in self._traps:
                if trap.statement.search(data):
                    self._traps.remove(trap)
                    return trap
        return None
