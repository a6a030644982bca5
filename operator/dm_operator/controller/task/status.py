"""A DMTask's status, as a pure function of what was observed. It errs towards not Ready."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from dm_operator.api.concerns import Concerns
from dm_operator.api.memo import Hold
from dm_operator.api.status import (
    ConditionType,
    ExpectedStage,
    NotCopied,
    Phase,
    Stage,
    SubtaskStatus,
    TaskStatus,
    UpdateStatus,
    UpdateStep,
)
from dm_operator.api.task import Mode
from dm_operator.controller.conditions import MESSAGE_LIMIT, ConditionValue, Readiness, conditions
from dm_operator.controller.task import concerns, decide
from dm_operator.controller.task.decide import DesiredState
from dm_operator.engines.interface import LatchState, Snapshot, Subtask
from dm_operator.problem import Problem, listed

_PROGRESS_FIELDS = dict.fromkeys(("position", "lag_seconds", "missing_rows", "load"))
_MOST_MERGES = 20
_LACKS = {
    ConditionType.LOADED: "have not reported a complete copy",
    ConditionType.CAUGHT_UP: "are behind, or are not running",
    ConditionType.FINISHED: "have not finished",
}
_AT_WORK = (Stage.RUNNING, Stage.FINISHED)


@dataclass(frozen=True, kw_only=True)
class Observation:
    goal: DesiredState
    state: Snapshot
    before: TaskStatus
    problem: Problem | None = None  # why the goal can't be applied
    checking: bool = False
    updating: bool = False  # as of the last look, which `before` may not show yet

    @cached_property
    def stored(self) -> bool:
        """Whether the stored config is the one that the spec asks for."""
        state = self.state
        return state.digest is not None and state.digest == self.goal.digest and not state.problem

    @cached_property
    def subtasks(self) -> Mapping[str, Subtask]:
        return self.state.subtasks or dict.fromkeys(self.goal.source_paused, Subtask())

    @cached_property
    def unsettled(self) -> dict[str, Subtask]:
        """The subtasks that are not known to be where the spec wants them."""
        wanted = decide.wanted_stages(self.goal, self.state)
        return {
            name: subtask
            for name, subtask in self.subtasks.items()
            if not (_obeys(subtask) and subtask.expected is wanted.get(name))
        }

    @cached_property
    def spread(self) -> bool:
        """Whether every subtask has the stored config."""
        return self.state.config is not None and all(s.has_config for s in self.subtasks.values())

    @cached_property
    def conflict(self) -> ConditionValue:
        kind = ConditionType.SCHEMA_CONFLICT
        found = [message for merge in self.state.merges for message in merge.conflicts]
        if not found:
            return ConditionValue(kind, False, "NoConflict")
        more = " See status.merges for the other conflicts." if len(found) > 2 else ""
        return ConditionValue(kind, True, kind.value, " ".join(found[:2]) + more)

    @cached_property
    def tables(self) -> Concerns:
        return concerns.of_tables(self.subtasks)

    @cached_property
    def diverged(self) -> ConditionValue:
        kind, message = ConditionType.DIVERGED, self.tables.divergence
        return ConditionValue(
            kind, bool(message), kind.value if message else "NoDifference", message
        )

    @cached_property
    def unmatched(self) -> tuple[str, ...]:
        config = self.state.config
        found = concerns.unmatched(config, self.subtasks) if config and self.spread else None
        if found is None and self.before.config_digest == self.state.digest:
            return self.before.unmatched_rules
        return found or ()

    @cached_property
    def readiness(self) -> Readiness:
        return _goal_readiness(self) or _conflict_readiness(self) or _subtask_readiness(self)

    @cached_property
    def update(self) -> UpdateStatus | None:
        return _update(self)

    @property
    def was_updating(self) -> bool:
        # The last leader may have written a config, and ended before it wrote status.
        unsaid = self.before.config_digest not in (None, self.state.digest)
        return self.updating or self.before.update is not None or unsaid

    @property
    def can_wait(self) -> bool:
        """Whether this is only work under way, and the status in place misleads nobody."""
        if self.readiness.kind is not ConditionType.RECONCILING or self.readiness.trouble:
            return False
        if self.before.observed_generation != self.goal.generation:
            return True
        claimed = {each.type for each in self.before.conditions if each.status == "True"}
        loaded = [ConditionType.LOADED] if _loaded(self).holds else []
        return claimed <= {ConditionType.RECONCILING, *loaded}


def task_status(seen: Observation, now: float) -> TaskStatus:
    update, subtasks = seen.update, seen.subtasks
    entries = source_entries(subtasks)
    lags = [entry.lag_seconds for entry in entries if entry.lag_seconds is not None]
    progress = _loaded(seen), _caught_up(seen), _finished(seen)
    values = [*seen.readiness.values(), *progress, seen.conflict, seen.diverged]
    return TaskStatus(
        observed_generation=seen.goal.generation,
        applied_generation=_applied_generation(seen),
        config_digest=seen.state.digest if seen.state.config else None,
        running_config=_running_config(seen),
        phase=_phase(seen, update),
        update=update,
        ready_sources=f"{len(subtasks) - len(seen.unsettled)}/{len(subtasks)}",
        lag_seconds=max(lags) if lags and len(lags) == len(entries) else None,
        suspect_tables=seen.tables.suspect_tables or None,
        diverged_tables=seen.tables.diverged_tables or None,
        not_copied=_not_copied(seen),
        unmatched_rules=seen.unmatched,
        sources=entries,
        merges=seen.state.merges[:_MOST_MERGES],
        conditions=conditions(values, seen.before, generation=seen.goal.generation, now=now),
    )


def status_without_subtasks(
    before: TaskStatus, readiness: Readiness, *, phase: Phase, generation: int, now: float
) -> TaskStatus:
    """For when the subtasks can't be seen, or no longer matter."""
    kinds = (ConditionType.LOADED, ConditionType.CAUGHT_UP, ConditionType.FINISHED)
    values = readiness.values() + [ConditionValue(kind, False, readiness.reason) for kind in kinds]
    if known := before.condition(ConditionType.DIVERGED):  # only a comparison clears it
        holds = known.status == "True"
        values.append(ConditionValue(ConditionType.DIVERGED, holds, known.reason, known.message))
    return TaskStatus(
        observed_generation=generation,
        applied_generation=before.applied_generation,
        config_digest=before.config_digest,
        running_config=before.running_config,
        not_copied=before.not_copied,
        answers=before.answers,
        verification=before.verification,
        phase=phase,
        conditions=conditions(values, before, generation=generation, now=now),
    )


def deleting_status(
    before: TaskStatus, state: Snapshot, *, generation: int, now: float
) -> TaskStatus:
    waiting = decide.still_writing(state)
    doing = f"waiting for {listed(waiting)} to stop" if waiting else "releasing its target tables"
    readiness = Readiness.working("Deleting", f"the task is being deleted, and is {doing}.")
    status = status_without_subtasks(
        before, readiness, phase=Phase.DELETING, generation=generation, now=now
    )
    return status.model_copy(update={"sources": source_entries(state.subtasks)})


def without_progress(status: TaskStatus) -> TaskStatus:
    """What is left is worth a write at once."""
    sources = tuple(entry.model_copy(update=_PROGRESS_FIELDS) for entry in status.sources)
    answers = tuple(answer.model_copy(update={"tally": None}) for answer in status.answers)
    return status.model_copy(update={"lag_seconds": None, "sources": sources, "answers": answers})


def _obeys(subtask: Subtask) -> bool:
    if not _is_current(subtask):
        return False
    if subtask.expected is ExpectedStage.RUNNING:
        return subtask.stage in _AT_WORK
    return subtask.paused


def _goal_readiness(seen: Observation) -> Readiness | None:
    """An edit under way outranks a failed subtask, since it may be the repair."""
    state, problem = seen.state, seen.state.problem or seen.problem
    attempt = decide.attempt_at(seen.goal, state)
    if problem and not problem.transient:
        return Readiness.of(problem)
    if attempt and attempt.timeouts:
        message = (
            f"{listed(attempt.late)} did not pause within {seen.goal.pause_seconds:g} s, so the "
            "old config stays and the update will be retried. Look for a stuck or missing worker "
            "or a long transaction, or raise spec.update.pauseTimeout."
        )
        return Readiness.of(Problem("PauseTimeout", message))
    if problem:
        return Readiness.of(problem)
    if seen.checking:
        return Readiness.working("Checking", "the spec is being checked against the servers.")
    if seen.stored:
        return Readiness.of(state.resume_blocker) if state.resume_blocker else None
    if state.latch is LatchState.BUSY:
        return Readiness.working("LatchBusy", "the edit waits for another update to end.")
    waiting = listed(decide.not_paused(state))
    return Readiness.working("WaitingForPaused", f"the edit waits for {waiting} to report Paused.")


def _conflict_readiness(seen: Observation) -> Readiness | None:
    """An update gets to take effect first, since it may be the way out."""
    if not seen.conflict.holds or (seen.was_updating and seen.unsettled):
        return None
    return Readiness.of(Problem(seen.conflict.reason, seen.conflict.message))


def _subtask_readiness(seen: Observation) -> Readiness:
    unsettled = seen.unsettled
    if not unsettled:
        if problem := concerns.problem(seen.subtasks, seen.unmatched):
            return Readiness.of(problem)
        phase = _running_phase(seen)
        message = f"every source has applied generation {seen.goal.generation} of the spec."
        if seen.goal.hold is Hold.SWITCHED:
            message = "a cutover has switched the application to the target, so it stays stopped."
        return Readiness(ConditionType.READY, phase.value, message)
    problems = {n: s.problem for n, s in unsettled.items() if s.problem and _is_current(s)}
    if problems:
        name = min(problems, key=lambda name: problems[name].transient)
        return Readiness.of(problems[name], f"source {name}: ")
    if unassigned := [name for name, subtask in unsettled.items() if not subtask.worker]:
        message = f"no worker is alive to run {listed(unassigned)}. Start one, or check its log."
        return Readiness.of(Problem("NoWorker", message, transient=True))
    stopping = all(subtask.expected is ExpectedStage.STOPPED for subtask in unsettled.values())
    reason, verb = ("Pausing", "pause") if stopping else ("Starting", "run")
    return Readiness.working(reason, f"the task waits for {listed(list(unsettled))} to {verb}.")


def _not_copied(seen: Observation) -> NotCopied | None:
    if seen.goal.hold is Hold.SWITCHED:
        return None
    return concerns.not_copied(seen.subtasks) or seen.before.not_copied


def _is_current(subtask: Subtask) -> bool:
    return subtask.answers and subtask.has_config


def _running_config(seen: Observation) -> str | None:
    config = None if seen.stored else seen.state.config
    return config.model_dump_json(by_alias=True, exclude_none=True) if config else None


def _applied_generation(seen: Observation) -> int | None:
    known, config = seen.before.applied_generation, seen.state.config
    if not (config and seen.spread):
        return known
    return seen.goal.generation if seen.stored else max(known or 0, config.generation)


def _update(seen: Observation) -> UpdateStatus | None:
    state, attempt = seen.state, decide.attempt_at(seen.goal, seen.state)
    if state.config is None or state.problem:
        return None
    if seen.stored:
        resuming = seen.was_updating and seen.unsettled and not seen.readiness.trouble
        if resuming or state.resume_blocker:
            return UpdateStatus(step=UpdateStep.RESUMING, waiting_for=tuple(seen.unsettled))
        return None
    if attempt and attempt.stopping_since is None:
        return UpdateStatus(step=UpdateStep.BACKING_OFF, waiting_for=attempt.late)
    if seen.problem:
        return None
    if seen.checking:
        return UpdateStatus(step=UpdateStep.CHECKING)
    if state.latch is LatchState.BUSY:
        return UpdateStatus(step=UpdateStep.WAITING_FOR_LATCH)
    return UpdateStatus(step=UpdateStep.WAITING_FOR_PAUSED, waiting_for=decide.not_paused(state))


def _phase(seen: Observation, update: UpdateStatus | None) -> Phase:
    """While an edit is refused or backing off, the phase is that of the old config."""
    if update and update.step is not UpdateStep.BACKING_OFF:
        return Phase.UPDATING
    if seen.state.config is None or seen.state.problem:
        return Phase.FAILED if seen.readiness.kind is ConditionType.STALLED else Phase.PENDING
    return _running_phase(seen)


def _running_phase(seen: Observation) -> Phase:
    stages = {subtask.stage for subtask in seen.subtasks.values()}
    if Stage.FAILED in stages:
        return Phase.FAILED
    if stages == {Stage.FINISHED}:
        return Phase.FINISHED
    if stages & {Stage.RUNNING, Stage.PAUSING}:
        return Phase.RUNNING
    return Phase.PENDING if Stage.PENDING in stages else Phase.PAUSED


def _lacking(
    kind: ConditionType, seen: Observation, names: list[str], reason: str
) -> ConditionValue:
    """Holds if no source lacks it. An edit that is not applied yet may still undo it."""
    if not seen.stored:
        return ConditionValue(kind, False, "ConfigNotApplied")
    if names:
        return ConditionValue(
            kind, False, reason, f"these sources {_LACKS[kind]}: {listed(names)}."
        )
    return ConditionValue(kind, True, kind.value)


def _loaded(seen: Observation) -> ConditionValue:
    kind = ConditionType.LOADED
    names = [n for n, s in seen.subtasks.items() if not (s.position and s.position.loaded)]
    return _lacking(kind, seen, names, "Loading")


def _caught_up(seen: Observation) -> ConditionValue:
    kind = ConditionType.CAUGHT_UP
    if seen.state.config and seen.state.config.mode is Mode.FULL:
        return ConditionValue(kind, False, "NotFollowing", "a Full task does not read the binlog.")
    if seen.conflict.holds:
        return ConditionValue(kind, False, seen.conflict.reason, "a conflict holds up some shards.")
    if seen.diverged.holds:
        return ConditionValue(kind, False, seen.diverged.reason, "some tables differ.")
    for name, its in concerns.of_running(seen.subtasks).items():
        if cause := its.behind:
            return ConditionValue(kind, False, cause.reason, f"source {name}: {cause.message}")
    names = [
        name
        for name, s in seen.subtasks.items()
        if name in seen.unsettled
        or not (s.stage is Stage.RUNNING and s.position and s.position.caught_up)
    ]
    return _lacking(kind, seen, names, "Behind")


def _finished(seen: Observation) -> ConditionValue:
    kind = ConditionType.FINISHED
    if seen.state.config and seen.state.config.mode is not Mode.FULL:
        return ConditionValue(kind, False, "Continuous", "only a Full task finishes.")

    def done(subtask: Subtask) -> bool:
        if subtask.expected is ExpectedStage.STOPPED:  # pausing undoes nothing
            return bool(subtask.position and subtask.position.loaded)
        return _is_current(subtask) and subtask.stage is Stage.FINISHED

    names = [name for name, subtask in seen.subtasks.items() if not done(subtask)]
    return _lacking(kind, seen, names, "Unfinished")


def source_entries(subtasks: Mapping[str, Subtask]) -> tuple[SubtaskStatus, ...]:
    return tuple(_entry(name, subtask) for name, subtask in subtasks.items())


def _entry(name: str, subtask: Subtask) -> SubtaskStatus:
    at = subtask.position
    lag = at.lag_seconds if at and subtask.stage is Stage.RUNNING else None
    cause = at and at.live and (at.concerns.blocked or at.concerns.behind)
    message = subtask.problem.message if subtask.problem else cause.message if cause else None
    return SubtaskStatus(
        name=name,
        worker=subtask.worker,
        expected_stage=subtask.expected,
        stage=subtask.stage,
        acknowledged=subtask.answers,
        unit=at.unit if at else None,
        position=at.text if at else None,
        # Whole seconds, so that an idle task's status stays as it is.
        lag_seconds=None if lag is None else max(0, int(lag)),
        missing_rows=at.missing_rows if at else None,
        load=at.load if at else None,
        failed_at=(subtask.problem.at if subtask.problem else cause.at if cause else "") or None,
        throttled=at.concerns.throttled if at and at.live else None,
        message=message and _shortened(message),
    )


def _shortened(message: str) -> str:
    """A long one keeps its end, which has the fix."""
    part = MESSAGE_LIMIT // 4
    return message if len(message) <= 2 * part else f"{message[: part - 3]} … {message[-part:]}"
