"""Writes a config into DM, which has no transaction for it.

Recording the intent is the commit point. From then on whoever holds the Lease carries it forward,
reading before each call, until DM has the config or has refused it. No source resumes meanwhile.
"""

import time

from dm_operator.api.config import TaskConfig
from dm_operator.api.status import ExpectedStage
from dm_operator.api.task import Mode
from dm_operator.engines.tidb_dm import sources
from dm_operator.engines.tidb_dm.classify import Method
from dm_operator.engines.tidb_dm.client import TASK_EXISTS, DmRefused
from dm_operator.engines.tidb_dm.layout import META_SCHEMA, Json, Layout
from dm_operator.engines.tidb_dm.link import TaskLink, mark
from dm_operator.engines.tidb_dm.planning import RolloutPlan, left_as
from dm_operator.engines.tidb_dm.removal import TargetNeedsTls, delete_task
from dm_operator.engines.tidb_dm.state import EngineState, Intent
from dm_operator.engines.tidb_dm.survey import Drift, Survey, survey
from dm_operator.problem import Problem


async def begin(link: TaskLink, config: TaskConfig, plan: RolloutPlan) -> None:
    was, found = link.record, plan.seen.task
    own = {plan.names[name] for name in config.source_names if not link.borrows(name)}
    record = was.but(
        task=link.task,
        names=was.names | dict(plan.names),
        registered=tuple(sorted({*was.registered, *own})),
        keeps_checkpoints=plan.keeps_checkpoints,
    )
    if was.task is None and found:
        await link.save(_taken_over(link, record, config, plan.seen))
        await link.note("left", link.task, value=None)
        link.announce(link.ref, "Adopted", f"this DMTask took over task {link.task} in DM.")
        return
    if was.task is None:  # a retained checkpoint is where the earlier task kept it
        record = record.but(meta_schema=link.noted("meta", link.task) or META_SCHEMA)
    intent = Intent(config=config, method=plan.method, since=time.time(), new_login=plan.new_login)
    await link.save(record.but(intent=intent))


async def advance(link: TaskLink, seen: Survey) -> None:
    """Call it only while every subtask in `seen` is known to have stopped.

    Raises `DmRefused` if the intent must be abandoned, and another `Problem` if it is to be tried
    again.
    """
    intent = link.record.intent
    assert intent
    _refuse_rewind(link.record, intent, seen)
    await link.save()
    for source in () if intent.restoring else intent.config.sources:
        if not await sources.settle(link, source, since=intent.since):
            return
    layout = await link.layout(intent.config)
    present = set(seen.reports)
    if intent.method is Method.RECREATE:
        await _delete(link, intent)
        present = set()
    elif intent.method is Method.UPDATE and present:
        await _update(link, intent, layout.only(present))
    created = bool(layout.parts.keys() - present)
    if created:
        await _create(link, layout, present)
    await _commit(link, layout, created=created)


async def abandon(link: TaskLink) -> None:
    """Lowers the barrier too, so that the old config resumes."""
    record, seen = link.record, await survey(link)
    old, intent, restore = record.config, record.intent, None
    removed = seen.task is None and record.fingerprint is None
    if old and intent and removed and intent.config.digest() != old.digest():
        restore = Intent(config=old, method=Method.CREATE, since=time.time(), restoring=True)
    kept = old.source_names if old else ()
    await link.save(
        record.but(
            intent=restore,
            names={n: s for n, s in record.names.items() if n in kept or s in seen.reports},
            memo=record.memo.model_copy(update={"attempt": None}),
            task=record.task if record.config else None,
            unproven=tuple(n for n in record.unproven if record.names[n] in seen.reports),
        )
    )


async def end(link: TaskLink) -> None:
    """For a deleted DMTask, whose subtasks have been stopped."""
    record, name = link.record, link.task
    await link.save()
    if record.task and link.resource.deletes_checkpoints:
        await delete_task(link, keep_meta=False)
        await _forget_checkpoints(link)
        await link.note("meta", name, value=None)
    elif record.task:
        await _retain(link)
    if record.task and link.noted("left", name) is None:
        await link.note("target", name, value=None)
    await sources.prune(link, record.registered)


def _taken_over(
    link: TaskLink, record: EngineState, config: TaskConfig, seen: Survey
) -> EngineState:
    """Unless it is just as we left it, it counts as drifted, and the usual update rewrites it."""
    assert seen.task
    left = link.noted("left", link.task)
    ours = left == left_as(config, seen)
    # Where the task that left it could not vouch for a checkpoint, neither can we.
    doubted = () if left is None or config.mode is Mode.INCREMENTAL else config.source_names
    unproven = tuple(n for n in doubted if not link.noted("checkpoint", link.task, record.names[n]))
    reports = {name: seen.reports.get(record.names[name]) for name in config.source_names}
    running = tuple(name for name, r in reports.items() if r and r.stage == "Running")
    return record.but(
        config=config,
        meta_schema=seen.task.meta_schema,
        fingerprint=seen.task.fingerprint if ours else None,
        stages={
            name: ExpectedStage.RUNNING if name in running else ExpectedStage.STOPPED
            for name in reports
        },
        started=True,
        unproven=unproven,
        found_running=running,
    )


def _refuse_rewind(record: EngineState, intent: Intent, seen: Survey) -> None:
    """Someone may delete the task after the checks. Only a re-creation does so itself."""
    gone = seen.task is None and record.fingerprint and intent.method is not Method.RECREATE
    if gone and record.started and intent.config.mode is Mode.INCREMENTAL:
        raise DmRefused("TaskDeletedInDM", f"someone deleted task {record.task} in DM.")


async def _delete(link: TaskLink, intent: Intent) -> None:
    # Asked anew, since DM may have been downgraded, and would then ignore keep_meta.
    if link.record.started and not await link.client.keeps_checkpoints():
        message = "this DM can no longer delete a task and keep its checkpoints."
        raise DmRefused("ChangeRefused", message)
    await _note_checkpoints(link)
    await link.save()
    await delete_task(link, keep_meta=True)
    left = intent.model_copy(update={"method": Method.CREATE})
    await link.save(link.record.but(intent=left, fingerprint=None, unloaded=(), unbuilt=()))


async def _update(link: TaskLink, intent: Intent, layout: Layout) -> None:
    """DM rejects an update that lists a new source, so those are created afterwards."""
    body, login = await _body(link, intent, layout)
    if link.noted("target", link.task) not in (None, login):  # rotated since the checks
        intent = intent.model_copy(update={"new_login": True})
    await link.save(link.record.but(intent=intent.model_copy(update={"sent": True})))
    try:
        await link.client.update_task(body)
    except DmRefused:
        if intent.sent:
            await link.save(link.record.but(fingerprint=None))
        raise
    await link.note("target", link.task, value=login)
    record, found = link.record, await link.client.task(link.task)
    updated = tuple(s for s in intent.config.sources if record.names[s.name] in layout.parts)
    names = tuple(source.name for source in updated)
    await link.save(
        record.but(
            intent=intent.model_copy(update={"method": Method.CREATE, "sent": False}),
            config=intent.config.model_copy(update={"sources": updated}),
            fingerprint=found and found.fingerprint,
            unloaded=names,
            unbuilt=names if intent.new_login else record.unbuilt,
        )
    )


async def _create(link: TaskLink, layout: Layout, present: set[str]) -> None:
    record, intent = link.record, link.record.intent
    assert intent
    config = intent.config
    body, login = await _body(link, intent, layout)
    new = [name for name in config.source_names if record.names[name] not in present]
    if not present:
        await link.note("target", link.task, value=login)
    # An Incremental subtask begins in Sync whether or not it has a checkpoint.
    unproven = () if config.mode is Mode.INCREMENTAL else tuple(sorted({*record.unproven, *new}))
    await link.save(record.but(unproven=unproven, intent=intent.model_copy(update={"sent": True})))
    try:
        await link.client.create_task(body)
    except DmRefused as error:
        if error.code != TASK_EXISTS:  # or else an earlier call has got through after all
            raise
        raise Problem(error.reason, error.message, transient=True) from None


async def _commit(link: TaskLink, layout: Layout, *, created: bool) -> None:
    record, intent, found = link.record, link.record.intent, await link.client.task(link.task)
    assert intent
    if found is None:
        message = f"DM does not show task {link.task}, which the operator just wrote."
        raise Problem("DMBusy", message, transient=True)
    alike = found.settings.read_as(layout.settings) == layout.settings
    if record.config is None and not created and not alike:
        raise DmRefused("TaskNotOurs", f"someone else has just created task {link.task} in DM.")
    names = intent.config.source_names
    unused = [source for source in record.registered if source not in layout.parts]
    await sources.prune(link, unused)
    await link.save(
        record.but(
            intent=None,
            config=intent.config,
            # With nothing sent since it was taken, a change is someone else's.
            fingerprint=(None if intent.sent else record.fingerprint) or found.fingerprint,
            names={name: record.names[name] for name in names},
            registered=tuple(source for source in record.registered if source not in unused),
            stages=dict.fromkeys(names, ExpectedStage.STOPPED),
            copied=tuple(name for name in record.copied if name in names),
            unproven=tuple(name for name in record.unproven if name in names),
            found_running=(),
        )
    )


async def _retain(link: TaskLink) -> None:
    record, seen = link.record, await survey(link)
    if seen.drift(record) is Drift.EDITED:  # they may lack rows that our config would have had
        await _forget_checkpoints(link)
        await link.save(record.but(unproven=tuple(record.names)))
    await _note_checkpoints(link)
    if seen.task is None:
        return
    never_ran = not (record.started or record.unproven)
    why = "this version would delete its checkpoints with it"
    if never_ran or await link.client.keeps_checkpoints():
        try:
            await delete_task(link, keep_meta=True)
        except TargetNeedsTls:
            why = "this version cannot delete a task whose target requires TLS"
        else:
            return
    await link.client.operate(link.task, "stop", seen.reports)
    exact = record.config and not (seen.drift(record) or record.intent or record.unloaded)
    note = left_as(record.config, seen) if record.config and exact else ""
    await link.note("left", link.task, value=note)
    message = (
        f"task {link.task} stays in DM, stopped, since {why}. A DMTask of the same name resumes it."
    )
    link.announce(link.ref, "TaskLeftInDM", message)


async def _note_checkpoints(link: TaskLink) -> None:
    """Which tables they speak for, in case a later task comes upon them."""
    if applied := await link.applied():
        schema = link.record.meta_schema
        await link.note("meta", link.task, value=None if schema == META_SCHEMA else schema)
        for name, source in link.record.names.items():
            if source in applied.parts and name not in link.record.unproven:
                await link.note("checkpoint", link.task, source, value=applied.selection(source))


async def _forget_checkpoints(link: TaskLink) -> None:
    for source in link.record.names.values():
        await link.note("checkpoint", link.task, source, value=None)


async def _body(link: TaskLink, intent: Intent, layout: Layout) -> tuple[Json, str]:
    """With the mark of the very login in it, since the Secret may change at any moment."""
    target = await link.endpoint(intent.config.target)
    body = layout.body(name=link.task, meta_schema=link.record.meta_schema, target=target)
    return body, mark(target, link.task)
