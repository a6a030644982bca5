"""Proving that the target has caught up. A silent binlog proves nothing, so the source is asked."""

import math
import time
from collections.abc import Callable

from dm_operator.api.concerns import Cause
from dm_operator.api.status import CAUGHT_UP_SECONDS, Unit
from dm_operator.mysql.binlog.problems import Rewound
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.position import Gtid, Position
from dm_operator.mysql.replicas import channels
from dm_operator.replication.connections import another_server
from dm_operator.replication.progress import ProgressTracker
from dm_operator.replication.throttle import breather

SAMPLE_SECONDS = 0.5
_LOOK_SECONDS = 0.02


class LagProbe:
    """Only the main lane says how far the target is."""

    def __init__(
        self, progress: ProgressTracker, source: Connection, main: Callable[[], bool]
    ) -> None:
        self._main = main
        self._progress = progress
        self._source = source
        self._goal: Position | None = None
        self._server = source.uuid
        self.written: Gtid | None = None
        """The last transaction that wrote a selected table."""
        self._asked = self._looked = self._next = -math.inf

    def due(self) -> bool:
        """For a follower with nothing to commit, whose only proof that it works is a sample."""
        now = time.monotonic()
        if self._asked < self._progress.resumed_at:
            self._goal, self._next = None, -math.inf
        due = now - self._looked > _LOOK_SECONDS
        self._looked = now if due else self._looked
        return due

    def until_sample(self) -> float:
        """Seconds until the next sample would be taken."""
        return max(self._next - time.monotonic(), 0) + _LOOK_SECONDS

    def sample(self, read: Position) -> None:
        """Note where the source is now, unless an earlier note is still to be reached."""
        now = time.monotonic()
        if self._goal is None and self._main() and now > self._next:
            # An application that writes on a stopped replica has made it its primary.
            promoted = self.written is not None and self.written.server == self._server
            self._progress.upstream = _upstream(self._source, promoted=promoted)
            goal = current_position(self._source)
            if goal.server != self._server:
                raise another_server(self._source)
            if read.server == goal.server and not goal.reaches(read):
                raise Rewound(read)
            self._asked, self._goal = now, goal
            took = time.monotonic() - now
            self._next = now + breather(took, least=SAMPLE_SECONDS, most=4 * SAMPLE_SECONDS)

    def applied(self, position: Position) -> None:
        if self._goal and position.covers(self._goal):
            self._progress.caught_up(self._asked)
            self._goal = None

    def fresh(self, timestamp: float, *, proof: bool | None = None) -> None:
        """All that the source committed before this time is applied.

        That is `proof` that the attempt works if it wrote, or else if the time is after its start.
        """
        if self._main():
            self._progress.fresh(timestamp)
            if timestamp > self._progress.started if proof is None else proof:
                self._progress.prove(Unit.SYNC)


def _upstream(source: Connection, *, promoted: bool) -> Cause | None:
    """Why a source that is itself a replica lacks what the application has written."""
    for channel in channels(source):
        its = f"the source is a replica of {channel.upstream}"
        if not (channel.running or promoted):
            return Cause(
                reason="SourceNotReplicating",
                message=f"{its}, and has stopped replicating. Run START REPLICA there. If it has "
                "been promoted, run RESET REPLICA ALL instead.",
            )
        if channel.lag_seconds > CAUGHT_UP_SECONDS:
            return Cause(reason="SourceLagging", message=f"{its}, and is itself behind.")
    return None
