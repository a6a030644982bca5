"""Recording a new config at the target. The first source to start under it does so for all."""

from dm_operator.api.changes import refusal
from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.api.shape import Shape
from dm_operator.api.task import Reload
from dm_operator.ledger import fence, health
from dm_operator.ledger.locks import ledger_lock
from dm_operator.ledger.records import Doubt, SubtaskKey, Tables, TargetRecord, TaskRecord, edited
from dm_operator.ledger.session import Session
from dm_operator.ledger.tables import (
    CHECKPOINTS,
    SOURCE_TABLES,
    SUBTASKS,
    TARGET_TABLES,
    TASKS,
    claims,
)
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import Shard, TableName
from dm_operator.replication.contract import Host, Job
from dm_operator.replication.notices import Notice
from dm_operator.replication.tables import selection
from dm_operator.replication.tables.upgrade import upgraded_task_tables

_RETURNED = Doubt("its source was out of the task for a while")


def adopt(session: Session, job: Job, host: Host) -> TaskRecord:
    config, target = job.config, session.target
    task = (config.namespace, config.name)
    with session.locked(ledger_lock(session.ledger, "task", *task)):
        stored = TASKS.get(target, task)
        if stored and _same(stored.config, config):
            return stored
        if stored and (problem := refusal(stored.config, config, unproven={*config.source_names})):
            raise problem
        last = stored.reload_serial if stored else host.recorded_serial()
        record = _next_record(stored, config, last)
        reload = record.reload if last is not None and record.reload_serial > last else None

        # A source may have answered Paused while the target was out of reach, and so unfenced.
        fence.require_lease(host.owns)
        if stored:
            fence.raise_epochs(target, [SubtaskKey(*task, s) for s in stored.config.source_names])

        session.begin()
        _update_tables(target, config, stored, reload)
        TASKS.write(target, {task: record})
        fence.require_lease(host.owns)
        target.execute("COMMIT")
        session.open = False
    if reload:
        message = f"reload {record.reload_serial} has begun, which empties and copies its tables"
        host.notice(Notice(reason="Reloading", message=message))
    return record


def _same(stored: TaskConfig, config: TaskConfig) -> bool:
    """As far as the target is concerned, which a minor edit does not touch."""
    if stored.groundwork() == config.groundwork():
        return True
    return (stored.uid, stored.digest()) == (config.uid, config.digest())


def _next_record(stored: TaskRecord | None, config: TaskConfig, last: int | None) -> TaskRecord:
    """`last` is the serial recorded before, or None for a task's first start."""
    reload = config.reload
    if last is None:
        return TaskRecord(config=config, reload_serial=reload.serial if reload else 0)
    if reload and reload.serial > last and (stored or not reload.tables):
        sources = config.source_names
        return TaskRecord(
            config=config, reload_serial=reload.serial, reload=reload, reload_sources=sources
        )
    if stored is None:
        raise selection.checkpoints_missing(last)
    return stored.but(config=config)


def _update_tables(
    target: Connection, config: TaskConfig, stored: TaskRecord | None, reload: Reload | None
) -> None:
    task = (config.namespace, config.name)
    tables = upgraded_task_tables(target, *task)
    routed: dict[str, Tables] = {}
    for source in tables.keys() & config.source_names:
        router, records = Router(config, source), tables[source]
        selection.check_parents_stay(records, router)
        routed[source] = edited(records, selection.rerouted(records, router))
    in_use = {table for records in routed.values() for table in selection.written(records)}
    deserted: dict[TableName, dict[Shard, Shape | None]] = {}
    for source in tables.keys() & (stored.config.source_names if stored else ()):
        for name, record in tables[source].items():
            if record.tracked and not ((now := routed.get(source, {}).get(name)) and now.tracked):
                deserted.setdefault(record.target, {})[Shard(source, name)] = record.shape
    returned = {
        record.target
        for source in routed.keys() - {*(stored.config.source_names if stored else routed)}
        for record in routed[source].values()
        if record.tracked
    }
    health.raise_doubts(target, task, dict.fromkeys(returned, _RETURNED))
    emptied = {table for table in in_use if selection.reloads(reload, table)}
    for source, records in routed.items():
        selection.check_reload(reload, records)
        emptied |= selection.reshaped(records, Router(config, source))
    if reload or emptied:
        for source in tables:
            after = selection.reloaded(
                selection.reloaded_shards(reload, source, tables | routed), emptied
            )
            _reload_source(target, SubtaskKey(*task, source), after)
    changed: dict[tuple[str, ...], TargetRecord | None] = {}
    for table, claim in claims(target, *task).items():
        must_empty = claim.must_empty or table in emptied
        keeps_rows = claim.keeps_rows and (claim.merged or table not in returned)
        new = claim.but(released=table not in in_use, must_empty=must_empty, keeps_rows=keeps_rows)
        for shard, shape in sorted(deserted.get(table, {}).items()):
            new = new.keeping(shard, shape)
        if new != claim:
            changed[table] = new
    TARGET_TABLES.write(target, changed)


def _reload_source(target: Connection, key: SubtaskKey, tables: Tables) -> None:
    if not any(record.tracked for record in tables.values()):
        # Nothing depends on the old position, which may be purged or on another server.
        CHECKPOINTS.delete(target, key)
        tables = {n: r if r.lane is None else r.queued(refill=r.refill) for n, r in tables.items()}
        subtask = SUBTASKS.get(target, key)
        SUBTASKS.write(target, {key: subtask and subtask.but(missing_rows=0, rewound="")})
    SOURCE_TABLES.delete(target, key)
    SOURCE_TABLES.write(target, {key + name: record for name, record in tables.items()})
