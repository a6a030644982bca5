"""What a cutover needs of its task, read from the task's spec and status. Pure."""

from dm_operator.api import times
from dm_operator.api.cutover import CutoverSpec
from dm_operator.api.status import AnswerState, ConditionType, Outcome, Verification
from dm_operator.api.task import Mode, TaskSpec
from dm_operator.controller.conditions import Readiness
from dm_operator.controller.objects import CachedTask
from dm_operator.problem import Problem

NONCE = "cutover-"
_CONDITIONS = (ConditionType.READY, ConditionType.LOADED, ConditionType.CAUGHT_UP)


def unusable(task: CachedTask | None, name: str) -> Problem | None:
    if task is None or task.deleting:
        message = f"DMTask {name} does not exist, or is being deleted. Create it."
        return Problem("TaskNotFound", message, transient=True)
    if task.on_tidb_dm or (isinstance(task.spec, TaskSpec) and task.spec.mode is Mode.FULL):
        message = "a cutover needs a task on the built-in engine, in the mode All or Incremental."
        return Problem("InvalidSpec", message)
    return None


def applied_config(task: CachedTask | None) -> str:
    """Its digest, unless an edit is pending."""
    if task is None or task.status.applied_generation != task.generation:
        return ""
    return "" if task.status.running_config else task.status.config_digest or ""


def unready(task: CachedTask) -> Problem | None:
    """Why the target cannot take over yet."""
    for kind in _CONDITIONS:
        its = task.status.condition(kind)
        if not (its and its.status == "True" and its.observed_generation == task.generation):
            said = f" ({its.reason}): {its.message}" if its else "."
            stalled = task.status.holds(ConditionType.STALLED)
            return Problem("WaitingForTask", f"the task is not {kind}{said}", not stalled)
    return None


def verification(task: CachedTask, config_generation: int, since: float) -> Verification | None:
    """The last one, if it covers every table as it is configured now, and is from after `since`."""
    last = task.status.verification
    if last is None or last.tables or last.generation < config_generation:
        return None
    return last if last.finished_at >= times.stamp(since) else None


def has_matched(last: Verification | None, spec: CutoverSpec) -> bool:
    inconclusive = [Outcome.INCONCLUSIVE] * spec.allow_inconclusive
    return last is not None and last.outcome in (Outcome.MATCH, Outcome.FILTERED, *inconclusive)


def should_ask(task: CachedTask, last: Verification | None) -> bool:
    """A difference that has been mended since calls for a new one."""
    answers = {answer.nonce: answer.state for answer in task.status.answers}
    asked = (answers.get(n) for n, q in task.questions.items() if n.startswith(NONCE))
    if unready(task) or any(state is not AnswerState.DONE for state in asked):
        return False
    if last is None:
        return True
    cleared = task.status.condition(ConditionType.DIVERGED)
    mended = cleared is not None and cleared.last_transition_time >= last.finished_at
    return last.outcome is Outcome.DIFFERENT and mended


def not_verified(last: Verification | None) -> Readiness:
    if last is None or last.outcome is not Outcome.INCONCLUSIVE:
        return Readiness.working("Verifying", "the target is being compared with the sources.")
    return Readiness.of(
        Problem(
            "NotVerified",
            "the verification could not compare everything; see the task's status.verification. "
            "Run kubectl dm verify again, or set spec.allowInconclusive to true.",
        )
    )
