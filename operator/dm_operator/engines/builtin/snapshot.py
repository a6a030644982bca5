"""Reads etcd's records as a snapshot. This is where a report is judged to count, or not."""

from dm_operator.api.memo import Memo
from dm_operator.api.status import ExpectedStage, Stage
from dm_operator.engines.interface import LatchState, Snapshot, Subtask, SubtaskProgress
from dm_operator.problem import Problem
from dm_operator.store.state import TaskState, revision_of


def snapshot(state: TaskState, *, digest: str | None, lease: int) -> Snapshot:
    """`digest` is that of the stored config; `lease` is the leader's."""
    latch = LatchState.FREE
    if state.latch:
        latch = LatchState.OURS if state.latch.lease == lease else LatchState.BUSY
    stages = state.expect.value.stages if state.expect else {}
    names = [*(state.config.value.source_names if state.config else ()), *stages]
    return Snapshot(
        config=state.config.value if state.config else None,
        digest=digest,
        memo=state.expect.value.memo if state.expect else Memo(),
        latch=latch,
        subtasks={name: _subtask(state, name, stages.get(name)) for name in dict.fromkeys(names)},
        problem=state.problem,
        version=state,
    )


def unfenced(state: TaskState, seen: Snapshot) -> list[str]:
    """The sources whose former owner must be fenced before any source runs the new config."""
    barrier = seen.memo.barrier
    if barrier is None or barrier.base == seen.digest:
        return []
    reports = state.reports
    return [name for name in seen.subtasks if name in reports and not reports[name].value.fenced]


def _subtask(state: TaskState, name: str, expected: ExpectedStage | None) -> Subtask:
    owner, report = state.live_owner(name), state.report(name)
    worker = owner.value.worker if owner else None
    position = _position(state, name, stopped=expected is ExpectedStage.STOPPED)
    if report is None:
        return Subtask(expected=expected, worker=worker, position=position)
    problem = None
    if report.reason or report.stage is Stage.FAILED:
        transient = report.stage is not Stage.FAILED
        problem = Problem(report.reason or "Failed", report.message, transient)
        problem.at = report.failed_at
    return Subtask(
        expected=expected,
        worker=worker,
        stage=report.stage,
        answers=state.answer(name) is not None,
        has_config=state.config is not None and report.config_revision == state.config.revision,
        problem=problem,
        position=position,
    )


def _position(state: TaskState, name: str, *, stopped: bool) -> SubtaskProgress | None:
    progress = state.progress_of(name)
    if progress is None:
        return None
    this_config = progress.config_revision == revision_of(state.config)
    this_owner = progress.ownership == revision_of(state.live_owner(name))
    live = this_config and this_owner and not stopped
    return SubtaskProgress(
        unit=progress.unit,
        text=progress.position,
        # A stopped subtask's new owner has nothing to add, so the last owner's word stands.
        loaded=progress.loaded and this_config and (this_owner or stopped),
        caught_up=live and progress.loaded and progress.caught_up,
        lag_seconds=progress.lag_seconds if live else None,
        load=progress.load if this_config else None,
        missing_rows=progress.missing_rows,
        concerns=progress.concerns,
        live=live,
    )
