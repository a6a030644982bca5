"""Ends a task: stop its subtasks, release its target, clear its state. Every wait is bounded."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from dm_operator.api.source import Server
from dm_operator.api.task import Update
from dm_operator.controller.decide import Wait, decide_deletion
from dm_operator.engines.interface import Announce, Clear, Engine, Snapshot, TaskRef
from dm_operator.engines.jobs import Jobs

# How long a target may fail before its checkpoints are left behind.
PATIENCE_SECONDS = 15.0


@dataclass(frozen=True, kw_only=True)
class Ending:
    """The defaults are for a task whose DMTask has vanished, with its deletionPolicy."""

    task: TaskRef
    pause_seconds: float = Update().pause_seconds
    checkpoints: bool = False  # whether to delete them
    target: Server | None = None  # the spec's, for a task with no stored config


class Deletions:
    def __init__(self, announce: Announce) -> None:
        self._announce = announce
        self._jobs = Jobs[None](what="releasing the target", seconds=2 * PATIENCE_SECONDS)

    def close(self) -> None:
        self._jobs.close()

    async def advance(
        self, engine: Engine, ending: Ending, wake: Callable[[], None]
    ) -> tuple[Snapshot, Wait] | None:
        """None once nothing is left of the task."""
        while True:
            state = await engine.observe(ending.task)
            step = decide_deletion(ending.pause_seconds, state, time.time())
            if isinstance(step, Wait):
                return state, step
            if isinstance(step, Clear) and not self._released(engine, ending, state, wake):
                return state, Wait()
            await engine.write(ending.task, state, step)
            if isinstance(step, Clear):
                self._jobs.drop(ending.task)
                return None

    def _released(
        self, engine: Engine, ending: Ending, state: Snapshot, wake: Callable[[], None]
    ) -> bool:
        # Without a config nothing ran, but an earlier task of this name may have left checkpoints.
        target = state.config.target if state.config else ending.target
        if target is None or not (state.config or state.problem or ending.checkpoints):
            return True
        job = self._jobs.ensure(
            ending.task,
            ending.checkpoints,
            lambda: engine.forget(ending.task, target, checkpoints=ending.checkpoints),
            wake,
        )
        if job.problem is None:
            return job.done
        if not ending.checkpoints:
            # Nothing is lost: the claim of a task that no longer exists holds nobody back.
            self._announce(ending.task, "TargetNotReleased", str(job.problem))
            return True
        if time.time() < job.started + PATIENCE_SECONDS and job.problem.reason != "SecretNotFound":
            return False
        message = (
            "the checkpoints stay in the target's dm_operator schema, so a task of this name "
            f"would resume from them. They could not be deleted: {job.problem}"
        )
        self._announce(ending.task, "CheckpointsNotDeleted", message, warning=True)
        return True
