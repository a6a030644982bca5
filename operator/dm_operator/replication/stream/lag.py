"""Proving that the target has caught up. A silent binlog proves nothing, so the source is asked."""

import time

from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.position import Position
from dm_operator.replication.progress import Meter

SAMPLE_SECONDS = 0.5
_LOOK_SECONDS = 0.02


class Gauge:
    def __init__(self, meter: Meter, source: Connection) -> None:
        self._meter = meter
        self._source = source
        self._goal: Position | None = None
        self._asked = self._looked = -SAMPLE_SECONDS

    def due(self) -> bool:
        now = time.monotonic()
        due = now - self._looked > _LOOK_SECONDS
        self._looked = now if due else self._looked
        return due

    def patience(self) -> float:
        """Seconds until a probe would take the next sample."""
        return max(self._asked + SAMPLE_SECONDS - time.monotonic(), 0) + _LOOK_SECONDS

    def sample(self) -> None:
        """Note where the source is now, unless an earlier note is still to be reached."""
        now = time.monotonic()
        if self._goal is None and now - self._asked > SAMPLE_SECONDS:
            self._asked, self._goal = now, current_position(self._source)

    def applied(self, position: Position) -> None:
        if self._goal and position.covers(self._goal):
            self._meter.caught_up(self._asked)
            self._goal = None
