"""Comparing a table and recording the result in the ledger, for whoever asked."""

import time
from collections.abc import Callable, Collection, Mapping

from dm_operator.ledger import health
from dm_operator.ledger.locks import lock_name
from dm_operator.ledger.records import Health, Phase, TableRecord
from dm_operator.mysql.names import Shard, TableName
from dm_operator.replication.verify.mending import judged
from dm_operator.replication.verify.table import EVERYTHING, Result, Scope, TableVerifier


def compare_and_record(
    verifier: TableVerifier, table: TableName, shards: Collection[Shard], scope: Scope = EVERYTHING
) -> Result:
    began, before = time.monotonic(), health.get(verifier.servers[None], verifier.task, table)
    result = verifier.verify(table, shards, scope)

    def record(now: Health) -> Health:
        if now.compared_at != before.compared_at:  # another comparison has been quicker
            return now
        seconds = 0.0 if result.overtaken else time.monotonic() - began
        now = now.but(compared_at=time.time(), seconds=seconds, recheck=False)
        if result.obstacle:
            return now.but(obstacle=result.obstacle)
        mend = None if scope.repairing else result.mend
        return judged(now, doubts=before.doubts, difference=result.difference, mend=mend)

    change(verifier, table, record)
    return result


def change(verifier: TableVerifier, table: TableName, how: Callable[[Health], Health]) -> Health:
    target = verifier.servers[None]
    target.execute("BEGIN")
    changed = health.change(target, verifier.task, table, how)
    target.execute("COMMIT")
    return changed


def comparing_lock(table: TableName) -> str:
    """It keeps the subtasks from comparing a table at the same time, or during its repair."""
    return lock_name("compare", *table)


def is_unfinished(record: TableRecord) -> bool:
    return record.phase in (Phase.WAITING, Phase.COPYING)


def at_rest(table: Health, shards: Mapping[Shard, TableRecord]) -> bool:
    """Whether no shard is being copied, or has yet to begin its part of a mend."""
    waiting = {each.shard for each in table.mend.ranges} if table.mend else set()
    return not any(
        is_unfinished(record)
        or (shard in waiting and record.tracked and record.mended < table.mends)
        for shard, record in shards.items()
    )
