"""What an edit means, as far as two configs can tell. Prechecks add what the servers know."""

from collections.abc import Collection, Iterable

from dm_operator.api.config import TaskConfig
from dm_operator.api.status import Stage, SubtaskStatus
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


def may_never_have_started(sources: Iterable[SubtaskStatus], *, on_tidb_dm: bool) -> set[str]:
    """The sources of which only the target's ledger can say whether they have started.

    One that failed may have started just before another startFrom was stored. TiDB DM has no
    ledger to ask, so there every source counts as started.
    """
    doubtful = {s.name for s in sources if s.unit is None or s.stage is Stage.FAILED}
    return set() if on_tidb_dm else doubtful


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
