"""Holds a config up against what DM has now. It changes nothing."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from dm_operator.api.config import TaskConfig
from dm_operator.engines.jobs import in_thread
from dm_operator.engines.tidb_dm import sources
from dm_operator.engines.tidb_dm.classify import EditContext, Method, classify
from dm_operator.engines.tidb_dm.layout import Layout
from dm_operator.engines.tidb_dm.link import TaskLink
from dm_operator.engines.tidb_dm.sources import Need
from dm_operator.engines.tidb_dm.state import EngineState
from dm_operator.engines.tidb_dm.survey import Drift, Survey, login_mark, survey
from dm_operator.problem import Problem


@dataclass(frozen=True, kw_only=True)
class RolloutPlan:
    method: Method
    names: Mapping[str, str]
    seen: Survey
    keeps_checkpoints: bool
    new_login: bool
    inputs: Hashable  # all that a person may change to get past a refusal by DM


async def plan(link: TaskLink, config: TaskConfig) -> RolloutPlan:
    """Raises `Problem` if the config must wait, or can never be applied."""
    record = link.record
    names = {name: link.source(name) for name in config.source_names}
    if len(set(names.values())) < len(names):
        message = "spec.engine.tidbDM.adopt gives two sources one name. Correct it."
        raise Problem("InvalidSpec", message)
    new, applied = await link.layout(config), await link.applied()
    seen, login = await survey(link), await login_mark(link, config)
    if seen.task and record.task is None:
        _refuse_foreign(link)
    diffs = [await sources.inspect(link, source) for source in config.sources]
    moving = [diff for diff in diffs if diff.need is Need.UPDATE]
    facts = EditContext(
        keeps_checkpoints=await link.client.keeps_checkpoints(),
        started=record.started or (record.task is None and seen.task is not None),
        reports=seen.reports,
        idle=[record.names[name] for name in record.unproven],
        moving=[diff.name for diff in moving],
        new_login=link.noted("target", link.task) not in (None, login),
        labels={there: here for here, there in (record.names | names).items()},
    )
    resumes = record.task is None and link.noted("left", link.task) == left_as(config, seen)
    method = Method.CREATE
    if not resumes:
        method = await in_thread(lambda: _method(record, applied, new, seen, facts))
    if method is Method.UPDATE and facts.new_login:
        await sources.free_worker(link, config.source_names[0])
    for diff in moving:
        await sources.check_update(link, diff)
    return RolloutPlan(
        method=method,
        names=names,
        seen=seen,
        keeps_checkpoints=facts.keeps_checkpoints,
        new_login=facts.new_login,
        inputs=(link.resource.generation, config.digest(), login, *(s.mark for s in diffs)),
    )


def left_as(config: TaskConfig, seen: Survey) -> str:
    """The note on a task that a deleted DMTask left in DM."""
    return f"{config.digest()}:{seen.task and seen.task.fingerprint}"


def _method(
    record: EngineState, applied: Layout | None, new: Layout, seen: Survey, facts: EditContext
) -> Method:
    drift = seen.drift(record)
    if drift is Drift.DELETED and record.started and new.settings.mode == "incremental":
        raise Problem(
            "TaskDeletedInDM",
            f"someone deleted task {record.task} in DM. If its checkpoints went with it, it would "
            "begin again at startFrom, and DM does not say whether they did. Delete this DMTask, "
            "and create it again with a startFrom that is right for the target.",
        )
    _await_proof(seen, facts)
    if seen.task is None or (applied and drift is None):
        return classify(applied, new, facts)
    if extra := seen.task.parts.keys() - new.parts.keys() - {*record.names.values()}:
        raise Problem(
            "DriftNotRepairable" if drift is Drift.EDITED else "ChangeRefused",
            f"the task in DM also has source {', '.join(sorted(extra))}, which this "
            "DMTask does not list. List it, and name it in spec.engine.tidbDM.adopt.sources.",
        )
    if applied is None or drift is not Drift.EDITED:
        return classify(seen.task, new, facts)
    classify(applied, new, replace(facts, reports={}))  # rows that DM never copied for us
    try:
        _refuse_skipped(seen.task, applied, new, facts)
        return classify(seen.task, new, facts)
    except Problem as problem:
        if problem.transient:
            raise
        raise Problem(
            "DriftNotRepairable",
            f"someone edited task {record.task} in DM, and the spec can't simply be put back: "
            f"{problem} To accept their edit, make the spec match it.",
        ) from None


def _await_proof(seen: Survey, facts: EditContext) -> None:
    """A task that we never started may still have come upon checkpoints."""
    for source in facts.idle if not facts.started and not facts.keeps_checkpoints else ():
        report = seen.reports.get(source)
        if report and report.unit not in ("Dump", "InvalidUnit"):
            message = f"DM has yet to say whether source {facts.label(source)} has a checkpoint."
            raise Problem("WaitingForWorker", message, transient=True)


def _refuse_skipped(found: Layout, applied: Layout, new: Layout, facts: EditContext) -> None:
    for source, part in found.parts.items():
        ours = (layout.parts[source].ignored for layout in (applied, new) if source in layout.parts)
        if facts.started and (skipped := part.ignored.difference(*ours)):
            said = f"it ignores {', '.join(sorted(skipped))}, so the target may lack such changes."
            raise Problem("ChangeRefused", said)


def _refuse_foreign(link: TaskLink) -> None:
    if not link.resource.options.adopt and link.noted("left", link.task) is None:
        raise Problem(
            "TaskNotOurs",
            f"DM already has a task {link.task}, which this DMTask did not create. Set "
            "spec.engine.tidbDM.adopt to take it over, or give the DMTask another name.",
        )
