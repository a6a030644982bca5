"""Making a table's differing rows equal to its sources', because a person has asked for it.

This only plans. The subtasks do the writing, each in step with its own binlog position.
"""

import time
from collections import Counter
from collections.abc import Collection

from dm_operator.api.status import Difference, Repairs, TableFinding
from dm_operator.ledger import locks
from dm_operator.ledger.records import Health, Mend, Mending, ShardRanges
from dm_operator.mysql.names import Shard, TableName
from dm_operator.replication.apply.dml import TableDml
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.verify import findings
from dm_operator.replication.verify.reader import Identity
from dm_operator.replication.verify.record import (
    at_rest,
    change,
    compare_and_record,
    comparing_lock,
)
from dm_operator.replication.verify.sweep import Swept
from dm_operator.replication.verify.table import Result, Scope, TableVerifier

_FRUITLESS_ROUNDS = 3
_STATEMENT_BYTES = 4 << 20  # of one round
_POLL_SECONDS = 0.05
_CANNOT = "The repair could not mend these rows. Remove the cause, or reload the table."


def repair(verifier: TableVerifier, table: TableName, shards: Collection[Shard]) -> TableFinding:
    """In rounds, each of which compares again only the ranges that differed in the one before."""
    scope, fruitless, rows = Scope(repairing=True), 0, 0
    pending: dict[Identity, tuple[Difference, int]] = {}
    fixed: Counter[Difference] = Counter()
    with locks.locked(verifier.servers[None], comparing_lock(table), verifier.pace.tell):
        while True:
            result = compare_and_record(verifier, table, shards, scope)
            shards = {*shards, *result.records}
            rows, swept = max(rows, verifier.pace.rows), result.swept
            left = swept.differing if swept else {}
            done = [] if result.obstacle else [pending.pop(k) for k in pending.keys() - left.keys()]
            for difference, count in done:
                fixed[difference] += count
            pending = {
                key: (v.difference, abs(v.surplus) or 1) for key, v in left.items()
            } | pending
            fruitless = 0 if done else fruitless + 1
            mend = _plan(result) if fruitless <= _FRUITLESS_ROUNDS else None
            if swept is None or mend is None:
                break
            _have_mended(verifier, table, shards, mend)
            if swept.comparison.ranged and not swept.comparison.partial:
                scope = Scope(spans=swept.spans, stamp=verifier.stamp, repairing=True)
    verifier.pace.rows = rows
    repaired = Repairs(
        inserted=fixed[Difference.MISSING],
        updated=fixed[Difference.CHANGED],
        deleted=fixed[Difference.EXTRA],
    )
    note = f"{result.finding.note} {_CANNOT * bool(result.difference)}".strip()
    return result.finding.model_copy(
        update={
            "repaired": repaired if repaired.total else None,
            "note": note[: 4 * findings.TEXT_LIMIT],
        }
    )


def _have_mended(
    verifier: TableVerifier, table: TableName, shards: Collection[Shard], mend: Mend
) -> None:
    def ask(health: Health) -> Health:
        serial = health.mends + 1
        return health.but(mend=mend.but(serial=serial, asked_for=True), mends=serial)

    health, record = change(verifier, table, ask), verifier.checkpoints.record
    while not at_rest(health, {shard: its for shard in shards if (its := record(shard))}):
        verifier.pace.tell()
        time.sleep(_POLL_SECONDS)
    verifier.checkpoints.catch_up(shards)


def _plan(result: Result) -> Mend | None:
    swept, mend = result.swept, result.mend
    if swept is None:
        return None
    replaces = mend is not None and mend.how is Mending.REPLACE
    if replaces and (swept.comparison.ranged or swept.cut_short):
        return mend
    statements = swept.reader.deleting(_in_the_way(swept, copies_again=mend is not None))
    if not swept.comparison.key:
        statements += _inserts(result, swept)
    if not statements:  # they go first, since such rows may hold a unique value of another's
        return mend
    shard, record = min(result.records.items())
    part = ShardRanges(shard=shard, changes=record.changes, todo=(), statements=tuple(statements))
    return Mend(serial=0, how=Mending.UPSERT, ranges=(part,))


def _in_the_way(swept: Swept, *, copies_again: bool) -> dict[Identity, int | None]:
    """With how many copies to delete, or None for all."""
    target = swept.comparison.target.schema
    # Two rows that hold each other's unique values cannot be overwritten one at a time.
    anew = (
        copies_again
        and sum(index.unique for index in target.indexes) > 1
        and len(target.writable) <= len(swept.comparison.fields)
    )
    return {
        key: verdict.surplus if verdict.holders and not swept.comparison.key else None
        for key, verdict in swept.differing.items()
        if verdict.difference is Difference.EXTRA
        or (anew and verdict.difference is Difference.CHANGED)
    }


def _inserts(result: Result, swept: Swept) -> list[bytes]:
    """Without a key no row can collide, so one that changes meanwhile only needs another round."""
    lacking = {k: v for k, v in swept.differing.items() if v.difference is Difference.MISSING}
    found, size = list[bytes](), 0
    for side in swept.comparison.shards:
        record, target = result.records[side.shard], swept.comparison.target.schema
        dml = TableDml(TableMapping.of(side.table, record, target).after_shaping())
        mine = [key for key, verdict in lacking.items() if verdict.holders[0] is side]
        for key, row in swept.reader.whole_rows(side, dml.mapping.source_schema, mine):
            if size < _STATEMENT_BYTES and (verdict := lacking.pop(key, None)):
                values = b"(%b)" % dml.values([row])[0]
                count = min(-verdict.surplus, 1 + _STATEMENT_BYTES // len(values))
                found.append(dml.insert_head() + b",".join([values] * count))
                size += len(found[-1])
    return found
