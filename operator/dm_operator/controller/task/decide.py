"""The update protocol: the next step, as a pure function of the spec and the stored state.

Nothing is remembered between steps, so a crash anywhere resumes, and a newer spec or a revert
simply replaces the goal.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from dm_operator.api.config import TaskConfig
from dm_operator.api.memo import Hold, Memo, UpdateAttempt
from dm_operator.api.resolve import resolve_config
from dm_operator.api.status import ExpectedStage
from dm_operator.api.task import Throttle
from dm_operator.controller.objects import CachedSource, CachedTask
from dm_operator.engines.interface import (
    Clear,
    LatchState,
    ReleaseLatch,
    SetStages,
    Snapshot,
    TakeLatch,
    Write,
    WriteConfig,
)
from dm_operator.problem import Problem

# How long stopped sources wait for the checks of a newer edit, rather than resume meanwhile.
CHECK_GRACE_SECONDS = 5.0
MIN_BACKOFF_SECONDS = 5.0
MAX_BACKOFF_SECONDS = 600.0


@dataclass(frozen=True, kw_only=True)
class DesiredState:
    """What the spec wants. Without a usable config, it can still pause and resume."""

    generation: int
    pause_seconds: float
    paused: bool = False
    source_paused: Mapping[str, bool] = field(default_factory=dict)  # of every listed source
    config: TaskConfig | None = None
    digest: str | None = None
    throttle: Throttle | None = None  # None if the spec cannot be read
    hold: Hold = Hold.NONE


@dataclass(frozen=True, kw_only=True)
class Checks:
    """How the goal's config stands with its checks. With neither field set, it has failed them."""

    passed: bool = False
    running_since: float | None = None


@dataclass(frozen=True, kw_only=True)
class Requeue:
    """For the next event, or `until` then at the latest."""

    until: float | None = None


def goal_of(
    task: CachedTask, sources: Mapping[str, CachedSource | None]
) -> tuple[DesiredState, Problem | None]:
    """The goal and, if it has no config, the reason."""
    config, problem = None, None
    try:
        if isinstance(task.spec, Problem):
            raise task.spec
        servers = {name: (s.spec, s.generation) for name, s in sources.items() if s}
        config = resolve_config(
            task.spec, servers, **task.ref._asdict(), generation=task.generation
        )
    except Problem as error:
        problem = error.with_traceback(None)
    goal = DesiredState(
        generation=task.generation,
        pause_seconds=task.pause_seconds,
        paused=task.paused,
        source_paused=task.source_paused,
        config=config,
        digest=config.digest() if config else None,
        throttle=None if isinstance(task.spec, Problem) else task.spec.throttle or Throttle(),
    )
    return goal, problem


def held_by_cutover(
    goal: DesiredState, hold: Hold | None, state: Snapshot
) -> tuple[DesiredState, Problem | None]:
    """The goal under that hold and, if an edit must wait for the cutover, the reason."""
    if hold is None:
        hold = Hold.SWITCHED if state.memo.hold is Hold.SWITCHED else Hold.NONE
    goal = replace(goal, hold=hold)
    if hold is Hold.NONE or state.config is None or not is_pending(goal, state):
        return goal, None
    problem = Problem("CuttingOver", "the edit waits for the cutover to end.", transient=True)
    if hold is Hold.SWITCHED:
        problem = Problem(
            "SwitchedOver",
            "the application has been switched to the target, so the edit would apply only after "
            "a rollback. Undo it.",
        )
    return replace(goal, config=None, digest=None), problem


def decide(goal: DesiredState, checks: Checks, state: Snapshot, now: float) -> Write | Requeue:
    if state.problem:
        return Requeue()
    if goal.config and is_pending(goal, state):
        if checks.passed or not needs_checks(goal, state):
            if step := _update(goal, goal.config, state, now):
                return step
        elif checks.running_since is not None and (state.memo.barrier or _resumes(goal, state)):
            patience = checks.running_since + CHECK_GRACE_SECONDS
            if now < patience:
                return Requeue(until=patience)
    return _run_stored_config(goal, state, now)


def decide_deletion(pause_seconds: float, state: Snapshot, now: float) -> Write | Requeue:
    """Waits only for live workers, and not for ever: the target is fenced before the `Clear`."""
    since = state.memo.deleting_since
    if state.problem or not state.subtasks:
        return Clear()
    if since is None:
        return _stop(state, Memo(deleting_since=now))
    if still_writing(state) and now < since + pause_seconds:
        return Requeue(until=since + pause_seconds)
    return Clear()


def is_pending(goal: DesiredState, state: Snapshot) -> bool:
    """Whether the spec asks for another config than the stored one."""
    return goal.digest is not None and goal.digest != state.digest


def needs_checks(goal: DesiredState, state: Snapshot) -> bool:
    """A barrier is raised only for a config that passed, so it vouches for that one."""
    barrier = state.memo.barrier
    return is_pending(goal, state) and not (barrier and barrier.goal == goal.digest)


def attempt_at(goal: DesiredState, state: Snapshot) -> UpdateAttempt | None:
    """Any edit starts afresh, even one that only raises pauseTimeout."""
    attempt = state.memo.attempt
    same = attempt and (attempt.goal, attempt.generation) == (goal.digest, goal.generation)
    return attempt if same and is_pending(goal, state) else None


def not_paused(state: Snapshot) -> tuple[str, ...]:
    return tuple(name for name, subtask in state.subtasks.items() if not subtask.paused)


def still_writing(state: Snapshot) -> tuple[str, ...]:
    return tuple(name for name in not_paused(state) if state.subtasks[name].worker)


def wanted_stages(goal: DesiredState, state: Snapshot) -> dict[str, ExpectedStage]:
    """For the sources of the stored config, when no update holds them."""
    names = state.config.source_names if state.config else ()
    held = frozenset(_held(goal, state, names))
    paused = goal.paused or goal.hold.stops
    return {
        name: ExpectedStage.STOPPED if paused or name in held else ExpectedStage.RUNNING
        for name in names
    }


def _update(
    goal: DesiredState, config: TaskConfig, state: Snapshot, now: float
) -> Write | Requeue | None:
    """None if the update can't go on for now, and the stored config should run meanwhile."""
    attempt = attempt_at(goal, state)
    since = attempt.stopping_since if attempt else None
    if attempt and since is None and now < attempt.retry_at:
        return None
    if state.latch is LatchState.BUSY:
        return None
    if state.latch is LatchState.FREE:
        return TakeLatch()
    if not state.subtasks:
        return WriteConfig(config=config)
    asked = all(s.expected is ExpectedStage.STOPPED for s in state.subtasks.values())
    if attempt is None or since is None or not asked:
        return _raise_barrier(goal, config, state, now)
    if not (late := not_paused(state)):
        return WriteConfig(config=config)
    if now < since + goal.pause_seconds:
        return Requeue(until=since + goal.pause_seconds)
    # Each try stops the healthy sources too, so they get at least as long again to run.
    backoff = max(MIN_BACKOFF_SECONDS, goal.pause_seconds) * 2.0 ** min(attempt.timeouts, 10)
    retry_at = now + min(MAX_BACKOFF_SECONDS, backoff)
    timed_out = {"timeouts": attempt.timeouts + 1, "retry_at": retry_at, "late": late}
    return _restore(goal, state, attempt.model_copy(update=timed_out))


def _raise_barrier(
    goal: DesiredState, config: TaskConfig, state: Snapshot, now: float
) -> SetStages:
    """Always a new write, even if all are stopped already: an older Paused does not count."""
    assert goal.digest is not None
    earlier, barrier = attempt_at(goal, state), state.memo.barrier
    attempt = UpdateAttempt(
        goal=goal.digest,
        generation=goal.generation,
        base=barrier.base if barrier else state.digest,
        stopping_since=now,
        timeouts=earlier.timeouts if earlier else 0,
        late=earlier.late if earlier else (),
        minor=state.config is not None and state.config.groundwork() == config.groundwork(),
    )
    held = _held(goal, state, {*state.subtasks, *goal.source_paused})
    return _stop(state, _memo(goal, state, held, attempt))


def _run_stored_config(goal: DesiredState, state: Snapshot, now: float) -> Write | Requeue:
    """Resumes after an update, restores after a revert, and pauses or resumes on request."""
    attempt = attempt_at(goal, state)
    attempt = attempt if attempt and attempt.timeouts else None
    step = _restore(goal, state, attempt)
    expected = {name: subtask.expected for name, subtask in state.subtasks.items()}
    if isinstance(step, Requeue) or (step.stages, step.memo) != (expected, state.memo):
        return step
    if state.latch is LatchState.OURS:
        return ReleaseLatch()
    return Requeue(until=attempt.retry_at if attempt and now < attempt.retry_at else None)


def _restore(
    goal: DesiredState, state: Snapshot, attempt: UpdateAttempt | None
) -> SetStages | Requeue:
    if state.resume_blocker:
        return Requeue()
    stages = wanted_stages(goal, state)
    lowered = attempt.model_copy(update={"stopping_since": None}) if attempt else None
    return SetStages(stages=stages, memo=_memo(goal, state, _held(goal, state, stages), lowered))


def _resumes(goal: DesiredState, state: Snapshot) -> bool:
    """An edit that comes with a resume is meant for the very next event, as a new filter is."""
    expected = {name: subtask.expected for name, subtask in state.subtasks.items()}
    changed = [
        to for name, to in wanted_stages(goal, state).items() if expected.get(name) is not to
    ]
    return bool(changed) and ExpectedStage.STOPPED not in changed


def _memo(
    goal: DesiredState, state: Snapshot, held: tuple[str, ...], attempt: UpdateAttempt | None
) -> Memo:
    throttle = goal.throttle or state.memo.throttle
    return Memo(held=held, attempt=attempt, throttle=throttle, hold=goal.hold)


def _stop(state: Snapshot, memo: Memo) -> SetStages:
    return SetStages(stages=dict.fromkeys(state.subtasks, ExpectedStage.STOPPED), memo=memo)


def _held(goal: DesiredState, state: Snapshot, names: Collection[str]) -> tuple[str, ...]:
    before = frozenset(state.memo.held)
    return tuple(sorted(name for name in names if goal.source_paused.get(name, name in before)))
