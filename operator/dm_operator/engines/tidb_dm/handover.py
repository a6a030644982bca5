"""What must be so before any source may resume under a config that DM has stored."""

from dm_operator.engines.tidb_dm import sources
from dm_operator.engines.tidb_dm.client import DmRefused
from dm_operator.engines.tidb_dm.link import TaskLink
from dm_operator.engines.tidb_dm.reports import DmReport
from dm_operator.engines.tidb_dm.survey import Survey
from dm_operator.problem import Problem


async def resume_blocker(link: TaskLink, seen: Survey) -> Problem | None:
    """Does what it can towards it, and returns what is still in the way, the worst first."""
    record = link.record
    reports = seen.by_source(record)
    doubts = {n: await _doubt(link, n, reports[n]) for n in record.unproven if n in reports}
    unproven = tuple(name for name, doubt in doubts.items() if doubt)
    found = {name for name, report in reports.items() if report.has_checkpoint}
    stale = {
        name: await _rebuild(link, name, reports[name])
        for name in {*record.unloaded, *record.unbuilt} & reports.keys()
    }
    now = link.record.but(
        unproven=unproven,
        started=record.started or bool(found & {*record.unproven}),
        copied=tuple(sorted({*record.copied} | (found - {*unproven}))),
        unloaded=tuple(name for name in record.unloaded if stale.get(name)),
        unbuilt=tuple(name for name in record.unbuilt if stale.get(name)),
    )
    if now != link.record:
        await link.save(now)
    problems = filter(None, (*doubts.values(), *stale.values()))
    return min(problems, key=lambda problem: (problem.transient, problem.message), default=None)


async def _doubt(link: TaskLink, name: str, report: DmReport) -> Problem | None:
    """A stopped subtask's unit shows whether DM found a checkpoint for it."""
    source, expected = link.record.names[name], name in link.record.copied
    if report.unit == "Dump" and not expected:
        return None
    if report.unit == "Dump":
        return Problem(
            "CheckpointLost",
            f"DM finds no checkpoint for source {name} in the target, and would copy every table "
            "again over the rows that are there. If spec.target was changed, restore it. "
            "Otherwise delete the DMTask, empty its target tables, and create it again.",
        )
    if not report.has_checkpoint:
        return _awaited(name, report)
    applied = await link.applied()
    noted, adopt = link.noted("checkpoint", link.task, source), link.resource.options.adopt
    if expected or (applied and noted == applied.selection(source)):
        return None
    if noted and adopt and (adopt.task_name or adopt.sources):
        # Such a manifest must keep its `adopt`, which therefore says nothing about new tables.
        return Problem(
            "CheckpointFound",
            f"DM would resume source {name} from a checkpoint that was made for other tables, and "
            "copy nothing. Delete this DMTask, and create it again with its earlier spec.tables; "
            "or delete it with deletionPolicy: Delete, empty its target tables, and start over.",
        )
    if adopt:
        return None
    return Problem(
        "CheckpointFound",
        f"DM would resume source {name} from an earlier task's checkpoint, and copy nothing, but "
        "that task is not known to have had these tables. If the target does have their rows, "
        "set spec.engine.tidbDM.adopt. Otherwise delete this DMTask with deletionPolicy: Delete, "
        "empty its target tables, and create it again.",
    )


async def _rebuild(link: TaskLink, name: str, report: DmReport) -> Problem | None:
    """Started from Stopped, a worker would run its old config. Another worker reads the new."""
    if not report.halted(full=False):
        return _awaited(name, report)
    if (report.stage, report.unit) == ("Paused", "Sync") and name not in link.record.unbuilt:
        return None
    try:
        async with link.space.sources:
            worker = await sources.free_worker(link, name)
            await link.save()
            await link.client.transfer(link.record.names[name], worker)
    except DmRefused as error:
        return Problem(error.reason, error.message, transient=True)
    message = f"the operator moved source {name} to {worker}, which loads the new config."
    link.announce(link.ref, "SourceMoved", message)
    return None


def _awaited(name: str, report: DmReport) -> Problem:
    said = f" DM reports: {report.error}" if report.error else ""
    return Problem("WaitingForWorker", f"source {name} waits for its dm-worker.{said}", True)
