"""Deleting many rows of a table that has no key, without a scan for each.

One scan counts the copies of each row, and a second deletes them all. The copies that should have
stayed are then put back. A delete alone could not tell a missing row from a spare copy of another.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from dm_operator.mysql.connection import Connection
from dm_operator.mysql.values.literals import Row, footprint
from dm_operator.replication.apply.dml import TableDml

_WORTH_TWO_SCANS = 4
_MOST_SPARE = 50  # with more copies than that, a scan soon finds enough of them
_MOST_BYTES = 4 << 20


def delete_rows(
    target: Connection,
    run: Callable[[bytes], int],
    dml: TableDml,
    gone: Counter[Row],
    *,
    insert: Callable[[list[Row]], object],
    max_packet: int,
) -> int:
    """Returns how many of them were there."""
    found, spare, singly = 0, list[Row](), dict(gone)
    for rows in _portions(list(gone), min(_MOST_BYTES, max_packet // 8)):
        if len(rows) < _WORTH_TWO_SCANS:
            continue
        sieve, tests = dml.finding(rows)
        run(b"SAVEPOINT keyless")
        counts = {
            at: count
            for at, count in target.rows(dml.count_each(sieve, tests))
            if at is not None and 0 <= count - gone[rows[at]] <= _MOST_SPARE
        }
        chosen = b" OR ".join(b"(%b)" % tests[at] for at in counts) or b"FALSE"
        if run(dml.delete_within(b"%b AND (%b)" % (sieve, chosen))) != sum(counts.values()):
            run(b"ROLLBACK TO SAVEPOINT keyless")  # another shard has written an equal row
            continue
        for at, count in counts.items():
            found += singly.pop(rows[at])
            spare += [rows[at]] * (count - gone[rows[at]])
    if spare:
        insert(spare)
    return found + sum(run(dml.delete(row, copies)) for row, copies in singly.items())


def _portions(rows: list[Row], most_bytes: int) -> Iterator[list[Row]]:
    start = size = 0
    for end, row in enumerate(rows):
        size += footprint([row])
        if size > most_bytes:
            yield rows[start:end]
            start, size = end, footprint([row])
    yield rows[start:]
