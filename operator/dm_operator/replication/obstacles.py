"""Tables and lanes that cannot be copied for now. They are tried again, while the others sync."""

import threading
import time
from collections.abc import Callable

from dm_operator.api.concerns import Cause
from dm_operator.api.status import Unit
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.progress import ProgressTracker

RETRY_SECONDS = 10.0

Subject = TableName | int


class Obstacles:
    def __init__(self, progress: ProgressTracker) -> None:
        self._progress = progress
        self._lock = threading.Lock()
        self._met: dict[Subject, tuple[Problem, float]] = {}

    def meet(self, subject: Subject, problem: Problem) -> None:
        with self._lock:
            self._set({**self._met, subject: (problem, time.monotonic() + RETRY_SECONDS)})
        self._progress.prove(Unit.LOAD)

    def keep(self, stands: Callable[[Subject], object]) -> None:
        with self._lock:
            self._set({subject: met for subject, met in self._met.items() if stands(subject)})

    def holds_up(self, subject: Subject) -> bool:
        """Whether it is too soon to try again."""
        met = self._met.get(subject)
        return met is not None and time.monotonic() < met[1]

    def due(self) -> bool:
        return any(not self.holds_up(subject) for subject in self._met)

    def _set(self, met: dict[Subject, tuple[Problem, float]]) -> None:
        self._met = met
        causes = (Cause(reason=p.reason, message=p.message, at=p.at) for p, _ in met.values())
        self._progress.blocked = next(causes, None)
