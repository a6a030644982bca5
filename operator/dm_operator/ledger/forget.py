"""What deleting a task does at the target. Its data and its epochs always stay."""

from collections.abc import Callable

from dm_operator.ledger import schema
from dm_operator.ledger.cutovers import CUTOVERS
from dm_operator.ledger.fence import ALL_SLOTS, ANSWER_SECONDS, raise_epochs, require_lease
from dm_operator.ledger.records import SubtaskKey
from dm_operator.ledger.tables import (
    CHECKPOINTS,
    HEALTH,
    SOURCE_TABLES,
    SUBTASKS,
    TARGET_TABLES,
    TASKS,
    claims,
)
from dm_operator.mysql.connection import Connection, Endpoint


def forget_task(
    target: Endpoint, *, namespace: str, name: str, checkpoints: bool, owns: Callable[[], bool]
) -> None:
    """Fence every source and release the target tables; with `checkpoints`, delete those too.

    `owns` turns False once the name may belong to a new task.
    """
    task = (namespace, name)
    with Connection(target, "target", timeout=ANSWER_SECONDS) as connection:
        if not schema.stored_format(connection):
            return
        schema.ensure(connection)
        epochs = schema.qualified(connection, "epochs")
        sources = f"SELECT source FROM {epochs} WHERE namespace = %s AND name = %s"
        for (source,) in connection.rows(sources, task):
            require_lease(owns)
            raise_epochs(connection, [SubtaskKey(*task, source)], ALL_SLOTS)
        connection.execute("BEGIN")
        cutover = CUTOVERS.get(connection, task)
        checkpoints = checkpoints and not (cutover and cutover.has_way_back)
        TARGET_TABLES.write(
            connection,
            {
                table: None if checkpoints else claim.but(released=True)
                for table, claim in claims(connection, *task).items()
            },
        )
        if checkpoints:
            for table in (TASKS, SUBTASKS, CHECKPOINTS, SOURCE_TABLES, HEALTH, CUTOVERS):
                table.delete(connection, task)
        require_lease(owns)
        connection.execute("COMMIT")
