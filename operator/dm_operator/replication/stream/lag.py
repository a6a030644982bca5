"""Proving that the target has caught up. A silent binlog proves nothing, so the source is asked."""

import time
from collections.abc import Callable

from dm_operator.api.status import Unit
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.position import Position
from dm_operator.replication.progress import ProgressTracker

SAMPLE_SECONDS = 0.5
_LOOK_SECONDS = 0.02


class LagProbe:
    """Only the main lane says how far the target is. Another's commits show that it works."""

    def __init__(
        self, progress: ProgressTracker, source: Connection, main: Callable[[], bool]
    ) -> None:
        self._main = main
        self._progress = progress
        self._source = source
        self._goal: Position | None = None
        self._asked = self._looked = -SAMPLE_SECONDS

    def due(self) -> bool:
        now = time.monotonic()
        due = now - self._looked > _LOOK_SECONDS
        self._looked = now if due else self._looked
        return due

    def until_sample(self) -> float:
        """Seconds until the next sample would be taken."""
        return max(self._asked + SAMPLE_SECONDS - time.monotonic(), 0) + _LOOK_SECONDS

    def sample(self) -> None:
        """Note where the source is now, unless an earlier note is still to be reached."""
        now = time.monotonic()
        if self._goal is None and self._main() and now - self._asked > SAMPLE_SECONDS:
            self._asked, self._goal = now, current_position(self._source)

    def applied(self, position: Position) -> None:
        if self._goal and position.covers(self._goal):
            self._progress.caught_up(self._asked)
            self._goal = None

    def fresh(self, timestamp: float, *, proof: bool | None = None) -> None:
        """All that the source committed before this time is applied.

        That is `proof` that the attempt works if it wrote, or else if the time is after its start.
        """
        if main := self._main():
            self._progress.fresh(timestamp)
        if timestamp > self._progress.started if proof is None else proof:
            self._progress.prove(Unit.SYNC if main else Unit.LOAD)
