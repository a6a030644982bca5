"""Reading and changing what is known of a task's target tables, which all its sources share."""

from collections.abc import Callable, Mapping

from dm_operator.ledger.records import Doubt, Health
from dm_operator.ledger.tables import HEALTH
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName

Task = tuple[str, str]


def read(target: Connection, task: Task, *, only_troubled: bool) -> dict[TableName, Health]:
    equal: dict[str, object] = {"namespace": task[0], "name": task[1]}
    found = HEALTH.where(target, equal | {"troubled": True} if only_troubled else equal)
    return {TableName(*key): health for key, health in found.items()}


def get(target: Connection, task: Task, table: TableName) -> Health:
    return HEALTH.get(target, (*task, *table)) or Health()


def change(
    target: Connection, task: Task, table: TableName, how: Callable[[Health], Health]
) -> Health:
    """In the caller's transaction."""
    key = (*task, *table)
    # It locks the row, whether or not there was one.
    target.execute(
        f"INSERT INTO {HEALTH.sql(target)} VALUES %s ON DUPLICATE KEY UPDATE record = record",
        [(*key, False, "{}")],
    )
    health = how(get(target, task, table))
    HEALTH.write(target, {key: health})
    return health


def raise_doubts(
    target: Connection, task: Task, doubts: Mapping[TableName, Doubt]
) -> dict[TableName, Health]:
    """In the caller's transaction."""

    def doubted(doubt: Doubt) -> Callable[[Health], Health]:
        # The first cause explains what follows from it, such as a missing row.
        return lambda old: old.but(
            doubts=old.doubts + 1, doubt=doubt if doubt.by_hand else old.doubt or doubt
        )

    return {table: change(target, task, table, doubted(doubts[table])) for table in sorted(doubts)}
