"""The task does not read its own writes, as far as can be seen before any comes back."""

from dataclasses import replace

from dm_operator.api.routing import checkpoints_in_the_way
from dm_operator.ledger import fence, locks
from dm_operator.ledger.records import SubtaskKey
from dm_operator.ledger.tables import SOURCE_TABLES, SUBTASKS
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.names import TableName
from dm_operator.replication.checks.scene import Scene
from dm_operator.replication.stream.trail import loop_found


def check_not_own_copy(scene: Scene) -> None:
    if scene.source.uuid == scene.target_uuid:
        how = "the source and the target are one server, on which the rules select that table too"
    elif any(channel.uuid == scene.target_uuid for channel in scene.channels):
        how = "the source is a replica of the target, so that it would get the rows back"
    else:
        return
    for name in scene.tables:
        if (target := scene.router.route(name)) and scene.router.route(target):
            raise loop_found(name, target, how)


def check_no_task_back(scene: Scene) -> None:
    """A task that writes to our source keeps its ledger there."""
    for ledger in scene.ledgers:
        try:
            _check_ledger(scene, ledger)
        except SqlError as error:
            # Otherwise it is half made, or not ours to read; the marks will tell.
            if error.transient:
                raise


def _check_ledger(scene: Scene, ledger: str) -> None:
    source = scene.source
    subtasks, tables = replace(SUBTASKS, schema=ledger), replace(SOURCE_TABLES, schema=ledger)
    back = source.rows(
        f"SELECT namespace, name, source FROM {subtasks.sql(source)} "
        "WHERE JSON_UNQUOTE(JSON_EXTRACT(record, '$.server_uuid')) = %s",
        [scene.target_uuid],
    )
    for key in (SubtaskKey(*key) for key in back):
        if locks.others(source, [fence.slot_lock(ledger, key, fence.MAIN_SLOT)]):
            for name, record in tables.under(source, key).items():
                if record.tracked and scene.router.route(record.target) == name:
                    how = f"the task {key.namespace}/{key.name} copies it back"
                    raise loop_found(record.target, TableName(*name), how)


def check_no_clash(scene: Scene) -> None:
    """A source's database may be named like the schema for the checkpoints."""
    for name in filter(scene.router.clashes, scene.tables):
        if name.schema not in scene.ledgers:
            raise checkpoints_in_the_way(str(name), scene.router.checkpoint_schema)
