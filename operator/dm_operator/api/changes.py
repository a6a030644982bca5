"""What an edit means, as far as two configs can tell. Prechecks add what the servers know."""

from collections.abc import Collection

from dm_operator.api.config import TaskConfig
from dm_operator.api.status import Stage
from dm_operator.problem import Problem


def refusal(old: TaskConfig, new: TaskConfig, *, unproven: Collection[str] = ()) -> Problem | None:
    """Why a task that ran `old` can never run `new`.

    The `unproven` sources may never have started, which is for the target's ledger to say.
    """
    if new.mode is not old.mode:
        return Problem(
            "ChangeRefused",
            f"the task has run in mode {old.mode}, and its checkpoints do not fit mode {new.mode}. "
            f"Restore mode: {old.mode}, or create a task of another name.",
        )
    started = {
        source.name: source.start_from for source in old.sources if source.name not in unproven
    }
    for source in new.sources:
        # A startFrom that was removed may come back, as it does in a rollback.
        first = started.get(source.name)
        if first and source.start_from and source.start_from != first:
            return start_refused(source.name)
    return None


def is_unproven(stage: Stage | None, *, positioned: bool) -> bool:
    """A subtask that failed may have started just before another startFrom was stored."""
    return not positioned or stage is Stage.FAILED


def start_refused(source: str) -> Problem:
    return Problem(
        "ChangeRefused",
        f"source {source} has started and resumes from its checkpoint, so a new startFrom would "
        "have no effect. Put it back as it was. To start elsewhere, delete the task with "
        "deletionPolicy: Delete and create it again.",
    )


def differences(old: TaskConfig, new: TaskConfig) -> list[str]:
    """The parts that workers would see change, in words. Empty if the edit stops nothing."""
    before, after = old.essence(), new.essence()
    was, now = before.pop("sources"), after.pop("sources")
    return [
        *(f"source {name} added" for name in now if name not in was),
        *(f"source {name} removed" for name in was if name not in now),
        *(f"source {name} changed" for name in now if was.get(name, now[name]) != now[name]),
        *(f"{key} changed" for key in before | after if before.get(key) != after.get(key)),
    ]
