"""How an attempt outlasts a minor edit, with its connections and its place in the binlog.

It stands still between two transactions with everything committed, so it is Paused like any other.
It then goes on as one that had never stopped would, only under the new config.
"""

import contextlib
import socket
import threading
from collections.abc import Callable
from dataclasses import replace

from dm_operator.replication.contract import Job

# It keeps sessions open on both servers, so it does not wait for an update that is held up.
LONGEST_SECONDS = 5.0


def minor_edit(old: Job, new: Job) -> dict[str, object] | None:
    """The fields of the config that differ, or None if `new` needs an attempt of its own."""
    was, now, me = old.config, new.config, old.source_name
    if replace(new, config=was) != old or now.groundwork() != was.groundwork():
        return None
    if now.source(me).overrides != was.source(me).overrides:
        return None
    return {name: value for name, value in now if value != getattr(was, name)}


class Suspension:
    """The attempt calls `wait`, and another thread the rest. `tell` hears that it stands still."""

    def __init__(self, stop: threading.Event, tell: Callable[[], None]) -> None:
        self.asked = False
        self.bell, self._clapper = socket.socketpair()
        """Turns readable when it is asked, to end a wait for an idle source."""
        self._stop = stop
        self._tell = tell
        self._changed = threading.Condition()
        self._next: Job | None = None
        self.stands_still = False
        """From when it says so until it takes another job, which may be never."""

    def ask(self) -> None:
        self.asked = True
        with contextlib.suppress(OSError):  # the attempt has just ended
            self._clapper.send(b"!")

    def wait(self) -> Job | None:
        """The job to go on with, or None once the attempt has been stopped."""
        with self._changed:
            self.asked, self.stands_still = False, True
            self._tell()
            self._changed.wait_for(lambda: not self._waits(), LONGEST_SECONDS)
            if self.stands_still:
                self._stop.set()
                return None
            return self._next

    def offer(self, job: Job) -> bool:
        """Return whether a suspended attempt has taken this job, which a `minor_edit` gave."""
        with self._changed:
            if not self._waits():
                return False
            self.stands_still, self._next = False, job
            self._changed.notify()
            return True

    def _waits(self) -> bool:
        return self.stands_still and not self._stop.is_set()

    def stop(self) -> None:
        with self._changed:
            self._stop.set()
            self._changed.notify()

    def close(self) -> None:
        self.bell.close()
        self._clapper.close()
