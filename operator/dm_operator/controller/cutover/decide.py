"""A cutover's next step, as a pure function of its spec, its record and what the streams report."""

from dataclasses import dataclass
from enum import StrEnum

from dm_operator.api.cutover import CutoverSpec, CutoverState, CutoverStep
from dm_operator.api.cutover_record import CutoverRecord, Failure, Move
from dm_operator.api.memo import Hold
from dm_operator.problem import Problem

# Checking freezes nothing, and its own work is not cut short by a timeout of a second or two.
LEAST_CHECKING_SECONDS = 10.0


class Work(StrEnum):
    RECALL = "Recall"
    PREPARE = "Prepare"
    CHECK = "Check"
    FREEZE = "Freeze"
    DRAIN = "Drain"
    FINISH = "Finish"
    OPEN = "Open"
    REVERSE = "Reverse"
    THAW = "Thaw"
    COMPLETE = "Complete"
    WATCH = "Watch"


_WORK = {
    CutoverStep.CHECKING: Work.CHECK,
    CutoverStep.FREEZING: Work.FREEZE,
    CutoverStep.DRAINING: Work.DRAIN,
    CutoverStep.FINISHING: Work.FINISH,
    CutoverStep.OPENING: Work.OPEN,
    CutoverStep.REVERSING: Work.REVERSE,
    CutoverStep.THAWING: Work.THAW,
}


@dataclass(frozen=True, kw_only=True)
class Facts:
    spec: CutoverSpec
    generation: int
    deleting: bool = False
    task: Problem | None = None
    """Why the task can have no cutover at all: it is gone, going, or of the wrong kind."""
    config: str = ""
    """The digest of the task's config, if that is the one which its spec asks for."""
    verified: bool = False
    prepared: bool = False
    """This operator has prepared the servers, under this generation and that config. For the
    state Completed, it has only looked for an earlier DMCutover's record."""
    continuous: bool = False
    """This operator's sessions have been open since Checking."""
    streams: Hold | None = None
    """The hold that the streams to drain have all taken up."""
    reversing: bool = False
    """A reverse stream is there."""
    problem: Problem | None = None
    """Of the last try at the work in hand."""
    waiting_for: str = ""


@dataclass(frozen=True)
class Idle:
    """With `work` going on in the background, and a `problem` if the spec cannot be met."""

    work: Work | None = None
    problem: Problem | None = None


def decide(facts: Facts, record: CutoverRecord, now: float) -> CutoverRecord | Idle:
    """A record is to be stored, and then decided on."""
    if record.move:
        return _moving(facts, record, record.move, now)
    if facts.deleting:
        return Idle()
    watching = Work.WATCH if record.closed else None
    if (failure := record.failure) and failure.generation == facts.generation:
        return Idle(watching, Problem(failure.reason, failure.message))
    if record.failure:
        return record.but(failure=None)
    if record.switched:
        return _switched(facts, record, now)
    if facts.spec.state is CutoverState.COMPLETED:
        if record.state is None and not facts.prepared:  # Git may have created it anew
            return Idle(problem=facts.task) if facts.task else Idle(Work.RECALL)
        return Idle(watching, _invalid("Completed follows Switched. Set spec.state to Switched"))
    if facts.spec.state is CutoverState.ROLLED_BACK and record.state:
        rolled_back = record.but(state=CutoverState.ROLLED_BACK)
        return Idle(watching) if rolled_back == record else rolled_back
    return _preparing(facts, record, now)


def _preparing(facts: Facts, record: CutoverRecord, now: float) -> CutoverRecord | Idle:
    if facts.task:
        return Idle(problem=facts.task)
    ready = bool(facts.config) and record.verified == facts.config
    if ready and facts.spec.state is CutoverState.SWITCHED:
        return _begin(facts, record, now)
    if facts.prepared and facts.verified and not ready:
        return record.but(state=CutoverState.PREPARED, verified=facts.config)
    if facts.prepared and ready and record.state is not CutoverState.PREPARED:
        return record.but(state=CutoverState.PREPARED)
    return Idle(Work.PREPARE if facts.config else None)


def _switched(facts: Facts, record: CutoverRecord, now: float) -> CutoverRecord | Idle:
    wanted = facts.spec.state
    if wanted is record.state:
        return Idle(Work.WATCH)
    if record.state is CutoverState.COMPLETED:
        return Idle(Work.WATCH, _invalid("the cutover is completed. Set spec.state to Completed"))
    if wanted is CutoverState.COMPLETED:
        return Idle(None if facts.reversing else Work.COMPLETE)
    if wanted is CutoverState.PREPARED:
        fix = "Set spec.state to RolledBack to move it back, or else to Switched"
        return Idle(Work.WATCH, _invalid(f"the application writes to the target. {fix}"))
    if not (record.reverse and facts.spec.reverse):
        why = "without a reverse stream, a rollback would lose all that was written to the target"
        return Idle(Work.WATCH, _invalid(f"{why}. Set spec.state to Switched"))
    return Idle(Work.WATCH, facts.task) if facts.task else _begin(facts, record, now)


def _begin(facts: Facts, record: CutoverRecord, now: float) -> CutoverRecord:
    deadline = now + max(facts.spec.freeze.seconds, LEAST_CHECKING_SECONDS)
    return record.but(
        move=Move(
            step=CutoverStep.CHECKING,
            back=record.switched,
            spec=facts.spec,
            generation=facts.generation,
            deadline=deadline,
        )
    )


def _moving(facts: Facts, record: CutoverRecord, move: Move, now: float) -> CutoverRecord | Idle:
    if not move.can_be_undone:
        return Idle(_WORK[move.step])
    thawing, problem = record.moving(CutoverStep.THAWING), facts.problem
    if facts.deleting or facts.task or facts.spec.state is not move.spec.state:
        return thawing
    checking = move.step is CutoverStep.CHECKING
    if now > move.deadline:
        problem = _timed_out(facts, move)
    elif problem and problem.reason == "CutoverChanged":
        return thawing
    elif problem and problem.transient and checking:
        problem = None
    elif not (problem or checking or facts.continuous):
        return thawing  # and begin again, since nobody knows what has happened meanwhile
    if problem:
        message = (
            f"{problem.message.rstrip('.')}. The application stays where it was. To try again, "
            "run kubectl dm cutover or rollback, or raise spec.attempt."
        )
        failure = Failure(generation=move.generation, reason=problem.reason, message=message)
        return thawing.but(failure=failure)
    if move.step is CutoverStep.STOPPING:
        stopped = facts.streams is Hold.STOP
        return record.moving(CutoverStep.FINISHING, has_triggers=True) if stopped else Idle()
    if checking and not move.back and facts.config not in ("", record.verified):
        return thawing  # an edit got in first
    return Idle() if checking and facts.streams is not Hold.HURRY else Idle(_WORK[move.step])


def _timed_out(facts: Facts, move: Move) -> Problem:
    cause = facts.problem.message if facts.problem else facts.waiting_for
    return Problem(
        "FreezeTimeout",
        f"the step {move.step} did not end within spec.freeze.timeout, which is "
        f"{move.spec.freeze.timeout}: {cause or 'the servers were too slow'}",
    )


def _invalid(why: str) -> Problem:
    return Problem("InvalidState", f"{why}.")
