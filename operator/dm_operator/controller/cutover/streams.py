"""Running a cutover's reverse streams: tasks of the built-in engine that no DMTask stands for."""

import time
from collections.abc import Callable, Collection, Mapping

from dm_operator.api.config import TaskConfig
from dm_operator.api.cutover import reverse_name
from dm_operator.api.memo import Hold
from dm_operator.api.status import Stage, TaskStatus
from dm_operator.api.task import Update
from dm_operator.controller.cache import Name
from dm_operator.controller.task.decide import Checks, DesiredState, Requeue, decide
from dm_operator.controller.task.deletion import DeletionRequest, Deletions
from dm_operator.controller.task.status import Observation
from dm_operator.engines.builtin.engine import BuiltinEngine
from dm_operator.engines.interface import Announce, Snapshot, TaskRef


class ReverseStreams:
    def __init__(
        self, engine: BuiltinEngine, announce: Announce, wake: Callable[[TaskRef], None]
    ) -> None:
        self._engine = engine
        self._deletions = Deletions(announce, wake)

    def close(self) -> None:
        self._deletions.close()

    async def run(
        self, task: Name, configs: Mapping[str, TaskConfig], hold: Hold
    ) -> tuple[dict[str, Observation], bool]:
        """Have just these run, by source. Also returns whether any other is still ending."""
        name, uids = reverse_name(task[1]), {config.uid for config in configs.values()}
        ending = False
        for ref in self._engine.tasks(task[0], name):
            if ref.uid not in uids:
                request = DeletionRequest(task=ref)
                ending |= await self._deletions.advance(self._engine, request) is not None
        if ending:  # they share their checkpoints with any that would start now
            return {}, True
        return {s: await self._converge(config, hold) for s, config in configs.items()}, False

    async def _converge(self, config: TaskConfig, hold: Hold) -> Observation:
        ref = TaskRef(config.namespace, config.name, config.uid)
        goal = DesiredState(
            generation=config.generation,
            pause_seconds=Update().pause_seconds,
            source_paused=dict.fromkeys(config.source_names, False),
            config=config,
            digest=config.digest(),
            hold=hold,
        )
        while True:
            state = await self._engine.observe(ref)
            step = decide(goal, Checks(passed=True), state, time.time())
            if isinstance(step, Requeue):
                return Observation(goal=goal, state=state, before=TaskStatus())
            await self._engine.write(ref, state, step)


def taken_up(states: Collection[Snapshot]) -> Hold | None:
    """The hold that all of these tasks' subtasks have answered, if they are at rest under it."""
    holds = {state.memo.hold for state in states}
    subtasks = [subtask for state in states for subtask in state.subtasks.values()]
    if not subtasks or any(state.memo.barrier for state in states):
        return None
    if holds == {Hold.STOP} and all(subtask.paused for subtask in subtasks):
        return Hold.STOP
    running = all(s.answers and s.has_config and s.stage is Stage.RUNNING for s in subtasks)
    return Hold.HURRY if running and holds == {Hold.HURRY} else None
