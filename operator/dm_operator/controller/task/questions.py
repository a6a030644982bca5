"""Answers to a task's question annotations. Status is the record of what has been answered.

An engine is given a question until its final answer is stored there, and never afterwards.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from dm_operator.api.questions import Question, Reply
from dm_operator.api.status import Answer, AnswerState, QuestionKind, TaskStatus, Verification
from dm_operator.api.task import Mode
from dm_operator.api.times import stamp
from dm_operator.controller.conditions import MESSAGE_LIMIT
from dm_operator.controller.objects import CachedTask
from dm_operator.controller.task.status import Observation
from dm_operator.controller.writer import KubeWriter
from dm_operator.engines.interface import Engine
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem

# Status must stay small. More questions than this wait their turn; more verifications are refused.
MOST_QUESTIONS = 256
MOST_VERIFICATIONS = 8
_MOST_NAMES = 10

_PENDING = Reply(state=AnswerState.PENDING)


async def answer_all(
    engine: Engine, task: CachedTask, seen: Observation, status: TaskStatus, now: float
) -> TaskStatus:
    """`status`, with an answer to each question that the task has now."""
    config = seen.state.config
    answers = _admitted(task, config.mode if config else None, now)
    asked = {
        nonce: question
        for nonce, answer in answers.items()
        if answer.state is AnswerState.PENDING
        and isinstance(question := task.questions[nonce], Question)
    }
    replies = await engine.ask(task.ref, asked) if config and not seen.state.problem else {}
    last = task.status.verification
    for nonce, question in asked.items():
        reply = replies.get(nonce, _PENDING)
        if question.kind is QuestionKind.RETRY and not seen.stored:
            reply = Reply(state=AnswerState.DONE)  # its checks have started again
        elif not seen.stored and reply.state is not AnswerState.REFUSED:
            # The edit may add a table or a source, of which this reply knows nothing.
            reply = Reply(state=AnswerState.PENDING, message="the latest spec is not applied yet.")
        elif question.kind is QuestionKind.CAUGHT_UP and seen.diverged.holds:
            # A worker's reply can be a moment ahead of the progress that clears the condition.
            reply = replace(reply, state=AnswerState.PENDING)
        answers[nonce] = _answer(task, nonce, question.kind, reply, now)
        if reply.state is AnswerState.DONE and reply.tally:
            last = Verification(
                nonce=nonce,
                outcome=reply.tally.outcome,
                generation=task.generation,
                finished_at=stamp(now),
                tables=tuple(TableName(each.schema_, each.table).plain for each in question.tables),
                tally=reply.tally,
            )
    return status.model_copy(update={"answers": tuple(answers.values()), "verification": last})


async def drop_expired(writer: KubeWriter, task: CachedTask, now: float) -> float | None:
    """Remove the questions whose askers have gone. Return the seconds until the next is due."""
    expiries = _expiries(task)
    if expired := [nonce for nonce, at in expiries.items() if at <= now]:
        await writer.drop_questions(task, expired)
    return min((at - now for at in expiries.values() if at > now), default=None)


def _expiries(task: CachedTask) -> dict[str, float]:
    return {
        answer.nonce: datetime.fromisoformat(answer.answered_at).timestamp() + question.keep_seconds
        for answer in task.status.answers
        if answer.answered_at
        and isinstance(question := task.questions.get(answer.nonce), Question)
        and question.keep_seconds is not None
    }


def _admitted(task: CachedTask, mode: Mode | None, now: float) -> dict[str, Answer]:
    """The answers so far, oldest first, and one for each new question that there is room for."""
    answers = {a.nonce: a for a in task.status.answers if a.nonce in task.questions}
    for nonce, question in task.questions.items():
        if nonce not in answers and len(answers) < MOST_QUESTIONS:
            answers[nonce] = _first_answer(task, nonce, question, answers, now)
    for nonce, answer in answers.items():
        if answer.state is AnswerState.PENDING and (why := _refusal(task.questions[nonce], mode)):
            refused = Reply(state=AnswerState.REFUSED, message=why)
            answers[nonce] = _answer(task, nonce, answer.kind, refused, now)
    return answers


def _first_answer(
    task: CachedTask,
    nonce: str,
    question: Question | Problem,
    others: Mapping[str, Answer],
    now: float,
) -> Answer:
    kind = question.kind if isinstance(question, Question) else None
    if not (kind and kind.compares):
        return Answer(nonce=nonce, kind=kind)
    if (last := task.status.verification) and last.nonce == nonce:  # put back, as GitOps would
        return Answer(
            nonce=nonce,
            kind=kind,
            state=AnswerState.DONE,
            answered_at=last.finished_at,
            generation=last.generation,
            tally=last.tally,
        )
    held = sum(
        bool(a.kind and a.kind.compares) and a.state is not AnswerState.REFUSED
        for a in others.values()
    )
    if held < MOST_VERIFICATIONS:
        return Answer(nonce=nonce, kind=kind)
    why = f"the task already has {held} verifications. Wait, or remove their annotations."
    return _answer(task, nonce, kind, Reply(state=AnswerState.REFUSED, message=why), now)


def _refusal(question: Question | Problem, mode: Mode | None) -> str | None:
    if isinstance(question, Problem):
        return question.message
    if question.kind is QuestionKind.CAUGHT_UP and mode is Mode.FULL:
        return "a Full task does not follow the binlog, so it never catches up."
    if question.kind is QuestionKind.REPAIR and mode is Mode.FULL:
        return "a Full task does not follow its sources. Copy the table again with spec.reload."
    return None


def _answer(
    task: CachedTask, nonce: str, kind: QuestionKind | None, reply: Reply, now: float
) -> Answer:
    final = reply.state is not AnswerState.PENDING
    return Answer(
        nonce=nonce,
        kind=kind,
        state=reply.state,
        message=reply.message[:MESSAGE_LIMIT] or None,
        waiting_for=reply.waiting_for[:_MOST_NAMES],
        answered_at=stamp(now) if final else None,
        generation=task.generation if final else None,
        tally=reply.tally,
    )
