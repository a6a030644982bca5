"""What the workers' shard DDL records have to say in status. The operator only reads them."""

import logging
from collections.abc import Sequence

from dm_operator.api.status import (
    MOST_LISTED,
    TEXT_LIMIT,
    DroppedColumn,
    MergeStatus,
    PendingChange,
)
from dm_operator.api.task import ShardMode
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.sharding.decide import describe
from dm_operator.sharding.stored import StoredMerge
from dm_operator.store.state import TaskState

log = logging.getLogger(__name__)

_Version = tuple[TableName, int, ShardMode]


class MergeStatusCache:
    """Describes each record once for each of its revisions."""

    def __init__(self) -> None:
        self._described: dict[str, dict[_Version, MergeStatus | None]] = {}

    def of(self, state: TaskState) -> tuple[MergeStatus, ...]:
        """Only the tables with something to say, those in conflict first."""
        before = self._described.pop(state.uid, {})
        mode = state.config.value.shard_mode if state.config else ShardMode.UNCOORDINATED
        if mode is ShardMode.UNCOORDINATED or not state.merges:
            return ()
        now = self._described[state.uid] = {}
        for table, stored in state.merges.items():
            version = table, stored.revision, mode
            now[version] = (
                before[version] if version in before else _read(table, stored.value, mode)
            )
        return tuple(sorted(filter(None, now.values()), key=lambda m: (not m.conflicts, m.table)))

    def forget(self, uid: str) -> None:
        self._described.pop(uid, None)


def _read(table: TableName, data: bytes, mode: ShardMode) -> MergeStatus | None:
    """One bad record must not hide the others, whatever is wrong with it."""
    try:
        return _status(table, StoredMerge.decode(data), mode)
    except Problem as problem:
        why = problem.message
    except Exception:
        log.exception("cannot describe the record of %s", table)
        why = "its shard DDL record in etcd can't be read. Copy the table again with spec.reload."
    return MergeStatus(table=str(table), conflicts=(f"{table}: {why}",))


def _status(table: TableName, stored: StoredMerge, mode: ShardMode) -> MergeStatus | None:
    said = describe(stored.record, mode, stored.unregistered)
    if not (said.conflicts or said.pending or said.partly_dropped or said.altering):
        return None
    return MergeStatus(
        table=str(table),
        conflicts=tuple(clash.message for clash in said.conflicts[:MOST_LISTED]),
        pending=tuple(
            PendingChange(
                statement=change.statement[:TEXT_LIMIT],
                shards=_some(change.shards),
                waiting_for=_some([*change.waits_for, *change.sources]),
            )
            for change in said.pending[:MOST_LISTED]
        ),
        partly_dropped=tuple(
            DroppedColumn(column=column, shards=_some(shards))
            for column, shards in list(said.partly_dropped.items())[: 2 * MOST_LISTED]
        ),
        altering=said.altering and said.altering[:TEXT_LIMIT],
    )


def _some(names: Sequence[object]) -> tuple[str, ...]:
    rest = [f"and {len(names) - MOST_LISTED} more"] if len(names) > MOST_LISTED else []
    return (*map(str, names[:MOST_LISTED]), *rest)
