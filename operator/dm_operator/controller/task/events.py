"""The Kubernetes Events that tell a task's story: each step of an update, and news in status."""

import time

from dm_operator.api.changes import differences
from dm_operator.api.status import ConditionType, TaskStatus
from dm_operator.controller.conditions import Readiness
from dm_operator.controller.metrics import PAUSE_WAIT_SECONDS
from dm_operator.controller.objects import CachedTask
from dm_operator.controller.task.decide import DesiredState
from dm_operator.engines.interface import Announce, SetStages, Snapshot, TaskRef, Write, WriteConfig
from dm_operator.problem import listed


def announce_write(
    announce: Announce, task: TaskRef, goal: DesiredState, state: Snapshot, step: Write
) -> None:
    new, old = goal.config, state.config
    if isinstance(step, WriteConfig):
        if (barrier := state.memo.barrier) and barrier.stopping_since:
            PAUSE_WAIT_SECONDS.observe(max(0.0, time.time() - barrier.stopping_since))
        paused = ", after every source reported Paused" if state.subtasks else ""
        message = f"the operator stored the config of generation {goal.generation}{paused}."
        announce(task, "ConfigWritten", message)
    elif isinstance(step, SetStages) and step.memo.barrier and new and old:
        changes = listed(differences(old, new))
        message = f"the operator is pausing every source to apply generation {goal.generation}"
        announce(task, "UpdateStarted", f"{message} ({changes}).")


def announce_status(
    announce: Announce, task: CachedTask, status: TaskStatus, ready: Readiness
) -> None:
    """Only what `task.status` did not say already."""
    conflict = ConditionType.SCHEMA_CONFLICT.value
    known = {message for merge in task.status.merges for message in merge.conflicts}
    for message in (m for merge in status.merges for m in merge.conflicts if m not in known):
        announce(task.ref, conflict, message, warning=True)
    if new := [rule for rule in status.unmatched_rules if rule not in task.status.unmatched_rules]:
        message = f"these rules match no table: {listed(new)}. Look for a typo in their patterns."
        announce(task.ref, "UnmatchedRule", message, warning=True)
    was = task.status.condition(ConditionType.READY)
    news = not was or (was.reason, was.observed_generation) != (ready.reason, task.generation)
    notable = ready.trouble or ready.kind is ConditionType.READY
    if news and notable and ready.reason != conflict:
        reason = ready.reason if ready.trouble else "Ready"
        announce(task.ref, reason, ready.message, warning=ready.trouble)
    same_config = status.config_digest == task.status.config_digest
    told = same_config and task.status.holds(ConditionType.FINISHED)
    if status.holds(ConditionType.FINISHED) and not told:
        announce(task.ref, "Finished", "the task has copied every table.")
