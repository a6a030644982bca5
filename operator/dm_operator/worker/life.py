"""A subtask's life as pure functions: what to do next, and what to say of it."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

from dm_operator.api.config import TaskConfig
from dm_operator.api.status import ExpectedStage, Stage
from dm_operator.problem import Problem
from dm_operator.store import keys
from dm_operator.store.state import TaskState, revision_of

TRANSIENT_BACKOFF = (0.5, 15.0)
FAILED_BACKOFF = (5.0, 120.0)
# An attempt that worked for this long starts the backoff afresh.
STABLE_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True)
class Order:
    """What etcd asks of one subtask. It has either a `config` or the `fault` that it lacks one."""

    run: bool
    answers: int  # the revision of `expect`; 0 if there is none to answer
    config_revision: int
    config: TaskConfig | None
    fault: Problem | None = None
    brief: bool = False  # it stops only for a minor edit


def order_for(state: TaskState, source: str) -> Order:
    stage = state.expect.value.stages.get(source) if state.expect else None
    barrier = state.expect.value.memo.barrier if state.expect else None
    config = state.config.value if state.config else None
    fault = None
    if config is None or source not in config.source_names:
        waiting = f"the stored config has no source {source}. The operator has yet to write it."
        config = None
        fault = state.problems.get(keys.config(state.uid)) or Problem("NoConfig", waiting, True)
    return Order(
        run=stage is ExpectedStage.RUNNING,
        answers=revision_of(state.expect),
        config_revision=revision_of(state.config),
        config=config,
        fault=fault,
        brief=barrier is not None and barrier.minor,
    )


@dataclass(frozen=True, kw_only=True)
class Life:
    """What this worker knows of a subtask. Times are monotonic seconds."""

    attempting: bool = False
    stopping: bool = False
    working_since: float | None = None
    config_revision: int = 0  # of the latest attempt; `finished` and `problem` are about it
    answers: int = 0  # the last `expect` under which that attempt ran
    finished: bool = False
    problem: Problem | None = None
    setback: Problem | None = None  # a transient end to the latest retry of a failed subtask
    failures: int = 0
    retry_at: float = 0.0
    restart: bool = False  # someone has asked for a fresh attempt
    quiet: bool = False  # surely no earlier writer can commit; never so for an inherited subtask
    fence_tried: int = 0  # the `expect` for which a fence last failed
    predecessor_until: float = 0.0  # this worker's former incarnation may write until then

    def started(self, order: Order) -> Self:
        life = self if order.config_revision == self.config_revision else self.forgiven()
        return replace(
            life,
            attempting=True,
            restart=False,
            finished=False,
            config_revision=order.config_revision,
            answers=order.answers,
        )

    def working(self, now: float) -> Self:
        if self.working_since is not None:
            return self
        return replace(self, working_since=now, problem=None, setback=None)

    def returned(self, *, finished: bool) -> Self:
        """The attempt ended by itself, or as asked, with its last transaction settled."""
        # One that was stopped before it worked may not have fenced the earlier owner yet.
        quiet = self.quiet or finished or self.working_since is not None
        return replace(self.ended().forgiven(), quiet=quiet, finished=finished)

    def broke(self) -> Self:
        """The attempt was killed, or ended by an error: a commit may still be on its way."""
        return replace(self, quiet=False)

    def ended(self) -> Self:
        return replace(self, attempting=False, stopping=False, working_since=None)

    def failed(self, problem: Problem, *, answers: int, now: float) -> Self:
        stable = self.working_since is not None and now - self.working_since >= STABLE_SECONDS
        setback = None
        if problem.transient and self.problem and not self.problem.transient:
            problem, setback = self.problem, problem
        worsened = self.problem is not None and self.problem.transient and not problem.transient
        failures = 0 if stable or worsened else self.failures
        first, longest = TRANSIENT_BACKOFF if problem.transient else FAILED_BACKOFF
        return replace(
            self.ended(),
            problem=problem,
            setback=setback,
            answers=answers,
            failures=failures + 1,
            retry_at=now + min(first * 2 ** min(failures, 16), longest),
        )

    def forgiven(self) -> Self:
        return replace(self, problem=None, setback=None, failures=0, retry_at=0.0)


class Step(Enum):
    START = auto()
    STOP = auto()
    FENCE = auto()
    WAIT = auto()


def next_step(order: Order, life: Life, now: float) -> Step:
    same_config = order.config_revision == life.config_revision
    if life.attempting:
        goes_on = order.run and order.config and same_config and not life.restart
        return Step.WAIT if goes_on else Step.STOP
    if not order.run:
        return Step.FENCE if _needs_fence(order, life) else Step.WAIT
    if order.config is None or (life.finished and same_config):
        return Step.WAIT
    due = now >= life.retry_at or life.restart or not same_config or order.answers != life.answers
    return Step.START if due else Step.WAIT


def has_retried(order: Order, life: Life) -> bool:
    """Whether the attempt that a retry asked for has shown how it goes, or cannot start."""
    if not (order.run and order.config) or life.finished:
        return True
    return not life.restart and (not life.attempting or life.working_since is not None)


def next_alarm(life: Life, now: float) -> float | None:
    """Seconds until time alone may change a step or a verdict."""
    return min(
        (at - now for at in (life.retry_at, life.predecessor_until) if at > now), default=None
    )


@dataclass(frozen=True, kw_only=True)
class Verdict:
    stage: Stage
    reason: str = ""
    message: str = ""
    transient: bool = False
    fenced: bool = True
    failed_at: str = ""


def verdict(order: Order, life: Life, now: float) -> Verdict:
    """The truthful answer to `order` at this moment."""
    if not order.run:
        outlived = life.quiet or now >= life.predecessor_until
        settled = outlived and not life.attempting and not _needs_fence(order, life)
        if not settled:
            return Verdict(stage=Stage.PAUSING, fenced=False)
        return Verdict(stage=Stage.PAUSED, fenced=life.quiet or not order.config_revision)
    if order.fault:
        return _troubled(order.fault)
    if order.config_revision != life.config_revision or life.stopping:
        return Verdict(stage=Stage.PENDING)
    if life.finished:
        return Verdict(stage=Stage.FINISHED)
    if life.working_since is not None:
        return Verdict(stage=Stage.RUNNING)
    return _troubled(life.problem, life.setback) if life.problem else Verdict(stage=Stage.PENDING)


def _needs_fence(order: Order, life: Life) -> bool:
    asked = order.answers not in (0, life.fence_tried)
    return asked and order.config is not None and not life.quiet


def _troubled(problem: Problem, setback: Problem | None = None) -> Verdict:
    return Verdict(
        stage=Stage.PENDING if problem.transient else Stage.FAILED,
        reason=problem.reason,
        message=problem.message + (f" The last retry ended early: {setback}" if setback else ""),
        transient=problem.transient,
        failed_at=problem.at,
    )
