"""Recording a new config at the target. The first source to start under it does so for all."""

from dm_operator.api.changes import refusal
from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.ledger import fence, selection
from dm_operator.ledger.locks import lock_name
from dm_operator.ledger.records import SubtaskKey, TargetRecord, TaskRecord
from dm_operator.ledger.session import Session
from dm_operator.ledger.tables import (
    CHECKPOINTS,
    SOURCE_TABLES,
    SUBTASKS,
    TARGET_TABLES,
    TASKS,
    claims,
    task_tables,
)
from dm_operator.mysql.cascades import Cascades
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.inspect import references
from dm_operator.mysql.names import TableName
from dm_operator.worker.contract import Host, Job, Notice


def adopt(session: Session, job: Job, host: Host) -> TaskRecord:
    config, target = job.config, session.target
    task = (config.namespace, config.name)
    with session.locked(lock_name("task", *task)):
        stored = TASKS.get(target, task)
        if stored and stored.config.digest() == config.digest():
            return stored
        if stored and (problem := refusal(stored.config, config)):
            raise problem
        record = _next_record(stored, config, job.recorded_serial)

        # A source may have answered Paused while the target was out of reach, and so unfenced.
        fence.require_lease(host.owns)
        for source in stored.config.source_names if stored else ():
            fence.raise_epoch(target, SubtaskKey(*task, source))

        session.begin()
        _update_tables(target, record)
        TASKS.write(target, {task: record})
        fence.require_lease(host.owns)
        target.execute("COMMIT")
        session.open = False
    if record.reloading:
        message = f"reload {record.reload_serial} empties its tables and copies them again"
        host.notice(Notice(reason="Reloading", message=message))
    return record


def _next_record(stored: TaskRecord | None, config: TaskConfig, seen: int | None) -> TaskRecord:
    serial = config.reload.serial if config.reload else 0
    last = stored.reload_serial if stored else seen
    if last is None:
        return TaskRecord(config=config, reload_serial=serial)
    if stored is None and (serial <= last or (config.reload and config.reload.tables)):
        raise selection.checkpoints_missing(last)
    return TaskRecord(config=config, reload_serial=max(serial, last), reloading=serial > last)


def _update_tables(target: Connection, record: TaskRecord) -> None:
    config = record.config
    task = (config.namespace, config.name)
    tables = task_tables(target, *task)
    cascades = Cascades(references(target))
    in_use: set[TableName] = set()
    for source in tables.keys() & config.source_names:
        router = Router(config, source)
        in_use.update(filter(None, map(router.route, tables[source])))
        selection.check_parents_stay(tables[source], router, cascades)
    if record.reloading:
        selection.check_reload(config, in_use, cascades)
        for source, records in tables.items():
            _reload_source(target, SubtaskKey(*task, source), records, config)
    changed: dict[tuple[str, ...], TargetRecord | None] = {}
    for table, claim in claims(target, *task).items():
        emptied = record.reloading and selection.reloads(config, table)
        new = claim.but(released=table not in in_use, must_empty=claim.must_empty or emptied)
        if new != claim:
            changed[table] = new
    TARGET_TABLES.write(target, changed)


def _reload_source(
    target: Connection, key: SubtaskKey, tables: selection.Tables, config: TaskConfig
) -> None:
    edits = selection.reloaded(tables, config)
    after = selection.edited(tables, edits)
    if not any(record.tracked for record in after.values()):
        edits |= {n: r.queued(refill=r.refill) for n, r in after.items() if r.lane is not None}
        # Nothing depends on the old position, which may be purged or on another server.
        CHECKPOINTS.delete(target, key)
        subtask = SUBTASKS.get(target, key)
        SUBTASKS.write(target, {key: subtask and subtask.but(missing_rows=0)})
    SOURCE_TABLES.write(target, {key + name: record for name, record in edits.items()})
