"""Whether a task has got where someone waits for it to be. Pure; each raises if it never will.

`generation` is the one that the wait is pinned to. A status of an earlier one says nothing.
"""

from collections.abc import Collection
from enum import StrEnum

from dm_operator.api.status import (
    Answer,
    AnswerState,
    ConditionType,
    ExpectedStage,
    QuestionKind,
    Stage,
)
from dm_operator.api.task import Mode
from dm_operator.client.tasks import Aborted, Impossible, Stalled, Task
from dm_operator.problem import Problem, listed


class Goal(StrEnum):
    READY = "ready"
    LOADED = "loaded"
    CAUGHT_UP = "caught-up"
    FINISHED = "finished"


_CONDITIONS = {
    Goal.READY: ConditionType.READY,
    Goal.LOADED: ConditionType.LOADED,
    Goal.FINISHED: ConditionType.FINISHED,
}


def check_possible(task: Task, goal: Goal) -> None:
    if goal is Goal.FINISHED and task.mode is not Mode.FULL:
        raise Impossible(
            f"{task} has mode {task.mode}, so it never finishes. Wait for loaded or caught-up."
        )
    if goal is Goal.CAUGHT_UP and task.mode is Mode.FULL:
        raise Impossible(f"{task} has mode Full, so it never catches up. Wait for finished.")


def reached(task: Task, goal: Goal, generation: int) -> bool:
    """For any goal but caught-up, which no condition can tell."""
    if task.holding(_CONDITIONS[goal], generation):
        return True
    check_not_stalled(task, generation)
    return False


def is_answered(task: Task, nonce: str) -> bool:
    return any(a.nonce == nonce and a.state is not AnswerState.PENDING for a in task.status.answers)


def answer_to(task: Task, nonce: str, generation: int, kind: QuestionKind) -> Answer | None:
    """The answer, once it is Done."""
    answer = next((answer for answer in task.status.answers if answer.nonce == nonce), None)
    if answer is None or answer.state is AnswerState.PENDING:
        check_not_stalled(task, generation, kind)
        return None
    if answer.state is AnswerState.REFUSED:
        raise Impossible(f"{task}: {answer.message}")
    if answer.state is AnswerState.FAILED:
        raise Problem("QuestionFailed", f"{task}: {answer.message}")
    return answer


def cleared(task: Task, tables: Collection[str], all_of_them: bool) -> bool:
    """Whether Diverged no longer speaks of these tables."""
    diverged = task.holding(ConditionType.DIVERGED, 0)
    return not (diverged and (all_of_them or any(name in diverged.message for name in tables)))


def settled(task: Task, sources: Collection[str] | None, paused: bool, generation: int) -> bool:
    """Whether the sources report the stage that was asked for. None is all that it applies to.

    A stalled task still pauses and resumes, so only a source that cannot obey ends the wait.
    """
    flags = [task.paused] if sources is None else [task.wants_paused(name) for name in sources]
    if any(flag != paused for flag in flags):
        raise Aborted(f"{task} was {'resumed' if paused else 'paused'} again by someone else.")
    if task.status.observed_generation < generation:
        return False
    entries = {e.name: e for e in task.status.sources if e.expected_stage}
    names = sources or [name for name in entries if task.wants_paused(name) == paused]
    expected = ExpectedStage.STOPPED if paused else ExpectedStage.RUNNING
    if not entries or any(n not in entries or entries[n].expected_stage != expected for n in names):
        check_not_stalled(task, generation)  # the operator has not passed the request on
        return False
    answering = [entries[name] for name in names if entries[name].acknowledged]
    if failed := next((e for e in answering if e.stage is Stage.FAILED), None):
        raise Stalled(f"source {failed.name} of {task} has failed: {failed.message}")
    stages = (Stage.PAUSED,) if paused else (Stage.RUNNING, Stage.FINISHED)
    return sum(entry.stage in stages for entry in answering) == len(names)


def check_not_stalled(task: Task, generation: int, asking: QuestionKind | None = None) -> None:
    # Not of a generation that has been replaced: the new one may be the repair.
    if stalled := task.holding(ConditionType.STALLED, max(generation, task.generation)):
        if asking and asking.compares and stalled.reason == ConditionType.DIVERGED:
            return  # its sources still run, and a verification is what shows the rows
        raise Stalled(f"{task} is stalled ({stalled.reason}): {stalled.message}")


def doing(task: Task, answer: Answer | None = None) -> str:
    """What a task is busy with, in a few words."""
    status, ready = task.status, task.status.condition(ConditionType.READY)
    if ready is None or status.observed_generation < task.generation:
        return f"the operator has not seen generation {task.generation} of the spec yet."
    if ready.status != "True":
        return ready.message or ready.reason
    if paused := [name for name in task.source_paused if task.wants_paused(name)]:
        return "the task is paused." if task.paused else f"the spec pauses {listed(paused)}."
    if loading := [f"{e.name} {e.load.percent:g}%" for e in status.sources if e.load]:
        return f"the task is copying tables ({listed(loading)})."
    if answer is None:
        return ready.message
    if said := next((e.message for e in status.sources if e.name in answer.waiting_for), None):
        return said
    if answer.waiting_for:
        lag = f", and is {status.lag_seconds} s behind" if status.lag_seconds else ""
        return f"the task is waiting for {', '.join(answer.waiting_for)}{lag}."
    if (tally := answer.tally) and not answer.message:
        return f"compared {tally.rows:,} rows in {tally.tables} of {tally.total_tables} tables."
    return answer.message or "the workers have not answered yet."
