"""Holding work back, as `spec.throttle` asks. The limits can change at any moment."""

import threading
import time
from collections.abc import Callable

from dm_operator.api.task import Throttle
from dm_operator.mysql.connection import Connection

LOOK_SECONDS = 0.25
_NAP_SECONDS = 0.05
_REST_FACTOR = 50
_SHOWN_SECONDS = 2.0  # status does not flicker between two waits


def breather(took: float, *, least: float, most: float) -> float:
    """The pause after a routine look. A slow one means that the server or the worker is busy, and
    a hundred subtasks that all kept looking would leave no time for the work."""
    return min(most, max(least, _REST_FACTOR * took))


class Throttler:
    """For all the threads of one attempt. `check` raises to end a wait."""

    def __init__(self, limits: Callable[[], Throttle], check: Callable[[], None]) -> None:
        self.limits = limits
        self._check = check
        self._lock = threading.Lock()
        self._debt = 0.0
        self._paid_at = time.monotonic()
        self._held = "", 0.0

    @property
    def why(self) -> str | None:
        """Why work is being held back, if it is."""
        why, when = self._held
        return why if why and time.monotonic() < when + _SHOWN_SECONDS else None

    def at_once(self, most: int, *, threads: int = 1) -> int:
        """How many rows to take in one step, so that no step outlasts half a second's share."""
        rate = self.limits().rows_per_second
        return most if rate is None else max(1, min(most, rate // (2 * threads)))

    def spend(self, rows: int) -> None:
        """Wait until the earlier rows are paid for, and owe for these."""
        while rate := self.limits().rows_per_second:
            with self._lock:
                now = time.monotonic()
                # A little credit, or each late wake-up would lower the rate.
                self._debt = max(self._debt - (now - self._paid_at) * rate, -rate * _NAP_SECONDS)
                self._paid_at = now
                if (debt := self._debt) <= 0:
                    self._debt += rows
                    return
            self._held = f"rowsPerSecond limits it to {rate:,} rows a second.", now
            time.sleep(min(_NAP_SECONDS, debt / rate))
            self._check()

    def is_busy(self, source: Connection) -> bool:
        most = self.limits().max_threads_running
        if most is None:
            return False
        [(_, running)] = source.rows("SHOW GLOBAL STATUS LIKE 'Threads_running'")
        dumps = source.value(
            "SELECT COUNT(*) FROM information_schema.processlist "
            "WHERE command LIKE 'Binlog Dump%' AND user = SUBSTRING_INDEX(USER(), '@', 1)"
        )
        if busy := int(running) - int(dumps) - 1 > most:
            why = f"the source's Threads_running is above maxThreadsRunning, which is {most}."
            self._held = why, time.monotonic()
        return busy
