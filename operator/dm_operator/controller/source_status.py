"""A DMSource's status: Ready once every task that uses it runs this generation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from dm_operator.api.status import ConditionType, Stage, Status
from dm_operator.controller.conditions import Verdict, conditions
from dm_operator.controller.objects import Source
from dm_operator.engines.interface import Snapshot
from dm_operator.problem import Problem, listed

_IN_FORCE = (Stage.RUNNING, Stage.PAUSED, Stage.FINISHED)


@dataclass(frozen=True, kw_only=True)
class Use:
    """How one task stands with one version of a source."""

    spec_version: tuple[str, int]
    stored: bool  # the task's config has this connection
    reported: bool  # and its subtask has taken that config up
    trouble: Verdict | None


def uses(
    sources: Mapping[str, Source | None], wanted: Collection[str], state: Snapshot, verdict: Verdict
) -> dict[str, Use]:
    """`wanted` are those that the spec lists. One that an edit drops is used until that lands."""
    servers = {s.name: s.server for s in state.config.sources} if state.config else {}
    found = {}
    for name, source in sources.items():
        if source:
            subtask, stored = state.subtasks.get(name), servers.get(name) == source.spec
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
            found[name] = Use(
                spec_version=source.spec_version,
                stored=stored,
                reported=reported,
                trouble=verdict if verdict.trouble and not reported else None,
            )
    return found


def source_status(source: Source, users: Mapping[str, Use], now: float) -> Status:
    facts = _verdict(source, users).facts()
    return Status(
        observed_generation=source.generation,
        conditions=conditions(facts, source.status, generation=source.generation, now=now),
    )


def _verdict(source: Source, users: Mapping[str, Use]) -> Verdict:
    if isinstance(source.spec, Problem):
        return Verdict.of(source.spec)
    # Once it is in force, a task's other edits and troubles are the task's to report.
    was_ready = source.status.observed_generation == source.generation and source.status.holds(
        ConditionType.READY
    )
    behind = {
        task: use for task, use in users.items() if not (use.stored if was_ready else use.reported)
    }
    if not behind:
        return Verdict(ConditionType.READY, "InForce", "every task that uses it runs this spec")
    if troubles := {task: use.trouble for task, use in behind.items() if use.trouble}:
        task = max(troubles, key=lambda task: troubles[task].kind is ConditionType.STALLED)
        worst = troubles[task]
        return Verdict(worst.kind, worst.reason, f"task {task}: {worst.message}", trouble=True)
    return Verdict.working("WaitingForTasks", f"waiting for {listed(list(behind))} to run it")
