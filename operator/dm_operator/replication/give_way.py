"""Ending a read of ours that the application's DDL waits for.

A read holds the table's metadata lock. DDL waits for it, and every later statement on the table
waits for the DDL. Only an account with more rights can see that wait, but anyone can feel it: a
query that reads nothing then waits too.
"""

import contextlib
import threading
import time
from collections.abc import Callable

from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.connections import AttemptEnded

_OLD_SECONDS = 0.2
_TICK_SECONDS = 0.05
_PROBE_MILLISECONDS = 120
_TIMED_OUT = 3024


class Lookout:
    """For reads of one server, to which `connect` opens one more connection when it is needed."""

    def __init__(
        self, connect: Callable[[], contextlib.AbstractContextManager[Connection]]
    ) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._reads: dict[Connection, tuple[TableName, float]] = {}
        self._ended = threading.Event()
        self.ended_reads: set[Connection] = set()
        """The connections that it has killed."""
        threading.Thread(target=self._run, name="lookout", daemon=True).start()

    def begin(self, reader: Connection, name: TableName) -> None:
        self._reads.setdefault(reader, (name, time.monotonic()))

    def end(self, reader: Connection) -> None:
        with self._lock:
            self._reads.pop(reader, None)

    def close(self) -> None:
        self._ended.set()

    def _run(self) -> None:
        while not self._ended.wait(_TICK_SECONDS):
            if self._old_reads():
                # The readers meet the same trouble, and report it.
                with contextlib.suppress(Problem, AttemptEnded), self._connect() as probe:
                    while not self._ended.wait(_TICK_SECONDS):
                        self._look(probe)

    def _old_reads(self) -> set[TableName]:
        old = time.monotonic() - _OLD_SECONDS
        return {name for name, since in list(self._reads.values()) if since < old}

    def _look(self, probe: Connection) -> None:
        for name in self._old_reads():
            # Twice, since a server that is short of CPU can be that slow once.
            if _is_awaited(probe, name) and _is_awaited(probe, name):
                with self._lock:
                    for reader in [r for r, read in list(self._reads.items()) if read[0] == name]:
                        self.ended_reads.add(reader)
                        del self._reads[reader]
                        probe.execute(f"KILL {reader.id}")


def _is_awaited(probe: Connection, name: TableName) -> bool:
    try:
        probe.rows(f"{probe.dialect.select_within(_PROBE_MILLISECONDS)} 1 FROM {name.sql} LIMIT 0")
    except SqlError as error:
        if error.code == _TIMED_OUT:
            return True
        if error.transient:
            raise
    return False
