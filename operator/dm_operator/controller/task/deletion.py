"""Ends a task: stop its subtasks, release its target, clear its state. Every wait is bounded."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from dm_operator.api.source import Server
from dm_operator.api.task import Update
from dm_operator.controller.task.decide import Requeue, decide_deletion
from dm_operator.engines.interface import Announce, Clear, Engine, Snapshot, TaskRef
from dm_operator.engines.jobs import Jobs
from dm_operator.mysql.names import CHECKPOINT_SCHEMA

# How long a target may fail before its checkpoints are left behind.
PATIENCE_SECONDS = 15.0


@dataclass(frozen=True, kw_only=True)
class DeletionRequest:
    """The defaults are for a task whose DMTask has vanished, with its deletionPolicy."""

    task: TaskRef
    pause_seconds: float = Update().pause_seconds
    checkpoints: bool = False  # whether to delete them
    target: Server | None = None  # the spec's, for a task with no stored config
    checkpoint_schema: str = CHECKPOINT_SCHEMA


class Deletions:
    def __init__(self, announce: Announce, wake: Callable[[TaskRef], None]) -> None:
        self._wake = wake
        self._announce = announce
        self._jobs = Jobs[None](what="releasing the target", seconds=2 * PATIENCE_SECONDS)

    def close(self) -> None:
        self._jobs.close()

    async def advance(
        self, engine: Engine, request: DeletionRequest
    ) -> tuple[Snapshot, Requeue] | None:
        """None once nothing is left of the task."""
        while True:
            state = await engine.observe(request.task)
            step = decide_deletion(request.pause_seconds, state, time.time())
            if isinstance(step, Requeue):
                return state, step
            if isinstance(step, Clear) and not self._released(engine, request, state):
                return state, Requeue()
            await engine.write(request.task, state, step)
            if isinstance(step, Clear):
                self._jobs.drop(request.task)
                return None

    def _released(self, engine: Engine, request: DeletionRequest, state: Snapshot) -> bool:
        # Without a config nothing ran, but an earlier task of this name may have left checkpoints.
        target = state.config.target if state.config else request.target
        schema = (state.config or request).checkpoint_schema
        if target is None or not (state.config or state.problem or request.checkpoints):
            return True
        job = self._jobs.ensure(
            request.task,
            request.checkpoints,
            lambda: engine.forget(request.task, target, schema, checkpoints=request.checkpoints),
            lambda: self._wake(request.task),
        )
        if job.problem is None:
            return job.done
        if not request.checkpoints:
            # Nothing is lost: the claim of a task that no longer exists holds nobody back.
            self._announce(request.task, "TargetNotReleased", str(job.problem))
            return True
        if time.time() < job.started + PATIENCE_SECONDS and job.problem.reason != "SecretNotFound":
            return False
        message = (
            f"the checkpoints stay in the target's {schema} schema, so a task of this name "
            f"would resume from them. They could not be deleted: {job.problem}"
        )
        self._announce(request.task, "CheckpointsNotDeleted", message, warning=True)
        return True
