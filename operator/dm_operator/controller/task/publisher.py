"""Writes one task's status, and holds back the writes that would only report progress."""

import time

from dm_operator.api.status import ConditionType, TaskStatus
from dm_operator.controller.conditions import Readiness
from dm_operator.controller.metrics import UPDATE_SECONDS
from dm_operator.controller.objects import CachedTask
from dm_operator.controller.task.events import announce_status
from dm_operator.controller.task.status import Observation, without_progress
from dm_operator.controller.writer import KubeWriter

PROGRESS_SECONDS = 2.0  # between writes of status that only report progress
# Most updates are quicker than this, and cost one write of status instead of one for each step.
STEPS_SECONDS = 0.5
# And this much for each source, and each object in the queue, so that the time goes to results.
_BACKLOG_SECONDS = 0.01


class StatusPublisher:
    def __init__(self, writer: KubeWriter) -> None:
        self._writer = writer
        self._written = float("-inf")
        self.updating_since: float | None = None
        self.withheld_since: float | None = None

    def withhold(self, seen: Observation, backlog: int) -> float:
        """For how many more seconds status can stay as it is."""
        now = time.monotonic()
        self.updating_since = (self.updating_since or now) if seen.update else None
        self.withheld_since = self.withheld_since or now
        work = backlog + len(seen.subtasks)
        return self.withheld_since + STEPS_SECONDS + work * _BACKLOG_SECONDS - now

    async def publish(self, task: CachedTask, status: TaskStatus, ready: Readiness) -> float | None:
        """Return the seconds to wait, if it is too soon for mere progress."""
        if status == task.status:
            self.updating_since = self.updating_since if status.update else None
            return None
        wait = self._written + PROGRESS_SECONDS - time.monotonic()
        if wait > 0 and without_progress(status) == without_progress(task.status):
            return wait
        await self._writer.status(task, status)
        now = self._written = time.monotonic()
        if self.updating_since and status.holds(ConditionType.READY):
            UPDATE_SECONDS.observe(now - self.updating_since)
        self.updating_since = (self.updating_since or now) if status.update else None
        announce_status(self._writer.announce, task, status, ready)
        return None
