"""Comparing a table and recording the result in the ledger, for whoever asked."""

import time
from collections.abc import Collection

from dm_operator.ledger import health
from dm_operator.ledger.records import Health
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import Shard, TableName
from dm_operator.replication.verify.mending import judged
from dm_operator.replication.verify.table import Result, TableVerifier


def compare_and_record(
    verifier: TableVerifier,
    target: Connection,
    task: health.Task,
    table: TableName,
    shards: Collection[Shard],
) -> Result:
    began, before = time.monotonic(), health.get(target, task, table)
    result = verifier.verify(table, shards)

    def record(now: Health) -> Health:
        if now.compared_at != before.compared_at:  # another comparison has been quicker
            return now
        now = now.but(compared_at=time.time(), seconds=time.monotonic() - began, recheck=False)
        if result.obstacle:
            return now.but(obstacle=result.obstacle)
        return judged(now, doubts=before.doubts, difference=result.difference, mend=result.mend)

    target.execute("BEGIN")
    health.change(target, task, table, record)
    target.execute("COMMIT")
    return result
