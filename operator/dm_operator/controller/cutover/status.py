"""A DMCutover's status, as a pure function of what was observed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dm_operator.api.cutover import CutoverState, CutoverStatus, CutoverStep
from dm_operator.api.cutover_record import CutoverRecord
from dm_operator.api.status import ConditionType, Phase, Verification
from dm_operator.controller.conditions import ConditionValue, Readiness, conditions
from dm_operator.controller.cutover.decide import Facts, Idle
from dm_operator.controller.cutover.task import not_verified, unready
from dm_operator.controller.objects import CachedCutover, CachedTask
from dm_operator.controller.task.status import Observation, source_entries
from dm_operator.problem import Problem, listed

_READY = {
    CutoverState.PREPARED: "the target can take over. Set spec.state to Switched.",
    CutoverState.SWITCHED: "the application writes to the target.",
    CutoverState.ROLLED_BACK: "the application writes to the sources.",
    CutoverState.COMPLETED: "the application writes to the target, and the sources stay frozen.",
}


@dataclass(frozen=True, kw_only=True)
class Seen:
    facts: Facts
    record: CutoverRecord
    idle: Idle = field(default_factory=Idle)
    task: CachedTask | None = None
    verification: Verification | None = None
    reverse: Mapping[str, Observation] = field(default_factory=dict)


def readiness(seen: Seen) -> Readiness:
    facts, record, problem = seen.facts, seen.record, seen.facts.problem
    if move := record.move:
        waits = (
            f" {problem}"
            if problem
            else f" It waits for {facts.waiting_for}." * bool(facts.waiting_for)
        )
        cause = f" {record.failure.message}" if record.failure else ""
        reason = record.failure.reason if record.failure else "Moving"
        # It is Stalled only once there is nothing frozen that could still be thawed.
        kind = ConditionType.STALLED if cause and problem else ConditionType.RECONCILING
        message = f"the cutover is at the step {move.step}.{waits}{cause}"
        return Readiness(kind, reason, message, trouble=bool(problem))
    if seen.idle.problem:
        return Readiness.of(seen.idle.problem)
    if problem and record.state is not CutoverState.COMPLETED:
        return Readiness.of(problem)
    if waiting := _reverse(seen) if record.switched else _forward(seen):
        return waiting
    if record.state is not facts.spec.state:
        return Readiness.working("Moving", f"the cutover is on its way to {facts.spec.state}.")
    return Readiness(ConditionType.READY, record.state.value, _READY[record.state])


def _forward(seen: Seen) -> Readiness | None:
    facts, task = seen.facts, seen.task
    if facts.spec.state is CutoverState.ROLLED_BACK and seen.record.state:
        stopped = task and not task.paused and task.status.phase is not Phase.RUNNING
        problem = unready(task) if task and stopped else None
        return Readiness.of(problem) if problem else None
    if task and (problem := unready(task)):
        return replace(Readiness.of(problem), trouble=not problem.transient)
    if not facts.prepared:
        return Readiness.working("Preparing", "the servers are being checked and prepared.")
    return None if seen.record.verified == facts.config else not_verified(seen.verification)


def _reverse(seen: Seen) -> Readiness | None:
    wanted = seen.record.reverse and seen.facts.spec.reverse
    if wanted and not seen.reverse and seen.facts.spec.state is CutoverState.SWITCHED:
        return Readiness.working("Starting", "the reverse stream is starting.")
    for source, its in seen.reverse.items():
        if (ready := its.readiness).kind is not ConditionType.READY:
            message = f"the reverse stream to {source}: {ready.message}"
            if ready.kind is ConditionType.STALLED:
                # Its problems are worded for a DMTask, whose remedies would hit the wrong server.
                message += (
                    f" For this stream, the target is {source}, and the source is the server that "
                    "the application now uses. It has no spec to edit. If no other remedy "
                    "will do, set the cutover's spec.reverse to false, and give up the way back."
                )
            return replace(ready, message=message)
    return None


def _late(record: CutoverRecord) -> ConditionValue:
    kind = ConditionType.LATE_WRITES
    tables = [f"{source}: {name}" for source, its in record.late.tables.items() for name in its]
    if tables:
        message = (
            f"an old source was written to after the switch, in {listed(tables)}. The target "
            "lacks those writes. Stop that writer, and repeat its changes on the target."
        )
        return ConditionValue(kind, True, kind.value, message)
    if gaps := record.late.gaps:
        message = f"part of the binlog of {listed(gaps)} was gone before it could be searched."
        return ConditionValue(kind, False, "BinlogPurged", message)
    return ConditionValue(kind, False, "NoLateWrites")


def cutover_status(seen: Seen, before: CutoverStatus, now: float) -> CutoverStatus:
    record, generation = seen.record, seen.facts.generation
    entries = [entry for its in seen.reverse.values() for entry in source_entries(its.subtasks)]
    lags = [entry.lag_seconds for entry in entries if entry.lag_seconds is not None]
    values = [*readiness(seen).values(), _late(record)]
    opening = record.move is not None and record.move.step is CutoverStep.OPENING
    return CutoverStatus(
        observed_generation=generation,
        state=before.state if opening else record.state,
        step=record.move.step if record.move else None,
        downtime_seconds=record.downtime_seconds,
        reverse_lag_seconds=max(lags) if lags and len(lags) == len(entries) else None,
        record=record.text,
        conditions=conditions(values, before, generation=generation, now=now),
    )


def held_status(cutover: CachedCutover, problem: Problem, now: float) -> CutoverStatus:
    """For one that cannot act at all."""
    values, generation = Readiness.of(problem).values(), cutover.generation
    its = conditions(values, cutover.status, generation=generation, now=now)
    return cutover.status.model_copy(update={"observed_generation": generation, "conditions": its})
