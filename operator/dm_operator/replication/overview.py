"""A task's tables as the target's ledger has them, for `kubectl dm tables`."""

from dm_operator.api import times
from dm_operator.api.config import TaskConfig
from dm_operator.api.results import SourceTable, TableList, TableReport, TableState
from dm_operator.api.task import Mode
from dm_operator.ledger import health, schema
from dm_operator.ledger.records import Health, Phase, TableRecord
from dm_operator.ledger.tables import CHECKPOINTS, task_tables
from dm_operator.mysql.connection import Connection, Endpoint
from dm_operator.mysql.inspect import SETTINGS
from dm_operator.mysql.names import TableName


def overview(config: TaskConfig, endpoint: Endpoint) -> TableList:
    task = config.namespace, config.name
    with Connection(endpoint, "target") as target:
        if schema.stored_format(target) < schema.FORMAT:
            return TableList()
        target.configure(SETTINGS)
        target.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        records, healths = (
            task_tables(target, *task),
            health.read(target, task, only_troubled=False),
        )
        parked = {key for key, lane in CHECKPOINTS.under(target, task).items() if lane.waits}
    shards: dict[TableName, list[SourceTable]] = {n: [] for n, h in healths.items() if h.troubled}
    for source in config.source_names:
        for name, record in sorted(records.get(source, {}).items()):
            if record.phase not in (Phase.ABSENT, Phase.RELEASED):
                state = _state(record, config.mode, parked=(source, record.lane) in parked)
                shards.setdefault(record.target, []).append(
                    SourceTable(
                        source=source, table=name.plain, state=state, rows_copied=record.rows_copied
                    )
                )
    return TableList(
        tables=tuple(_report(n, shards[n], healths.get(n, Health())) for n in sorted(shards))
    )


def _state(record: TableRecord, mode: Mode, *, parked: bool) -> TableState:
    if parked:
        return TableState.WAITING_FOR_SHARDS
    if record.phase is Phase.WAITING:
        return TableState.QUEUED
    if record.copying:
        return TableState.LOADING if record.loading else TableState.MENDING
    return TableState.COPIED if mode is Mode.FULL else TableState.SYNCING


def _report(name: TableName, shards: list[SourceTable], its: Health) -> TableReport:
    states = [shard.state for shard in shards]
    if its.difference:
        states.append(TableState.MENDING if its.mend else TableState.DIVERGED)
    elif its.troubled:
        states.append(TableState.SUSPECT)
    return TableReport(
        table=name.plain,
        state=min(states, key=list(TableState).index),
        rows_copied=sum(shard.rows_copied for shard in shards),
        last_matched=times.stamp(its.matched_at) if its.matched_at else None,
        message=its.difference or (its.doubt.cause if its.doubt and its.troubled else None),
        sources=tuple(shards),
    )
