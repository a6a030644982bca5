"""A DMSource's status: Ready once every task that uses it runs this generation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from dm_operator.api.source import Server
from dm_operator.api.status import ConditionType, Stage, Status
from dm_operator.controller.conditions import Readiness, conditions
from dm_operator.controller.objects import CachedSource
from dm_operator.engines.interface import Snapshot
from dm_operator.problem import Problem, listed

_IN_FORCE = (Stage.RUNNING, Stage.PAUSED, Stage.FINISHED)


@dataclass(frozen=True, kw_only=True)
class SourceUsage:
    """How one task stands with one version of a source."""

    spec_version: tuple[str, int]
    stored: bool  # the task's config has this connection
    reported: bool  # and its subtask has taken that config up
    trouble: Readiness | None


def uses(
    sources: Mapping[str, CachedSource | None],
    wanted: Collection[str],
    state: Snapshot,
    readiness: Readiness,
) -> dict[str, SourceUsage]:
    """`wanted` are those that the spec lists. One that an edit drops is used until that lands."""
    servers = {s.name: s.server for s in state.config.sources} if state.config else {}
    found = {}
    for name, source in sources.items():
        if source:
            subtask, spec = state.subtasks.get(name), source.spec
            stored = isinstance(spec, Server) and servers.get(name) == spec.without_admin()
            reported = bool(
                stored
                and not state.memo.barrier
                and subtask
                and subtask.answers
                and subtask.has_config
                and subtask.stage in _IN_FORCE
            )
            if state.config and name not in servers and name not in wanted:
                stored = reported = True
            found[name] = SourceUsage(
                spec_version=source.spec_version,
                stored=stored,
                reported=reported,
                trouble=readiness if readiness.trouble and not reported else None,
            )
    return found


def source_status(source: CachedSource, users: Mapping[str, SourceUsage], now: float) -> Status:
    values = _readiness(source, users).values()
    return Status(
        observed_generation=source.generation,
        conditions=conditions(values, source.status, generation=source.generation, now=now),
    )


def _readiness(source: CachedSource, users: Mapping[str, SourceUsage]) -> Readiness:
    if isinstance(source.spec, Problem):
        return Readiness.of(source.spec)
    # Once it is applied, a task's other edits and troubles are the task's to report.
    was_ready = source.status.observed_generation == source.generation and source.status.holds(
        ConditionType.READY
    )
    behind = {
        task: use for task, use in users.items() if not (use.stored if was_ready else use.reported)
    }
    if not behind:
        return Readiness(ConditionType.READY, "InForce", "no task runs an older spec.")
    if troubles := {task: use.trouble for task, use in behind.items() if use.trouble}:
        task = max(troubles, key=lambda task: troubles[task].kind is ConditionType.STALLED)
        worst = troubles[task]
        return Readiness(worst.kind, worst.reason, f"task {task}: {worst.message}", trouble=True)
    message = f"these tasks have not applied this spec of the source yet: {listed(list(behind))}."
    return Readiness.working("WaitingForTasks", message)
