"""A batch as SQL text of bounded size, made while the target is busy with the batch before."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from dm_operator.mysql.names import TableName
from dm_operator.mysql.values.literals import NULL, Row, bounded
from dm_operator.replication.apply.batch import Batch, Change, Net, Nets
from dm_operator.replication.apply.dml import TableDml

STATEMENT_BYTES = 1 << 20
# With fewer, an upsert saves less than its round trips cost.
UPSERT_ROWS = 32
# Beyond a few thousand ranges the optimizer gives up on the index.
_KEYS_A_STATEMENT = 1000


@dataclass(frozen=True, slots=True)
class Values:
    """Rows as VALUES lists, one for each statement."""

    dml: TableDml
    lists: list[bytes]
    lenient: bool
    computed: list[Row]
    """The rows, if the target computes values that have to be compared with theirs."""

    @classmethod
    def of(cls, dml: TableDml, rows: Collection[Row], size: int = STATEMENT_BYTES) -> Self:
        lists = [b"(%b)" % b"),(".join(some) for some in bounded(dml.values(rows), size)]
        return cls(dml, lists, dml.needs_leniency(rows), [*rows] if dml.mapping.computed else [])

    @classmethod
    def taking(cls, dml: TableDml, rows: list[Row], size: int) -> Self:
        """Empties `rows`, so that their memory is free while the statements are sent."""
        values = cls.of(dml, rows, size)
        rows.clear()
        return values


@dataclass(frozen=True, slots=True)
class Replacement:
    """Statements that delete `gone` rows, and the rows to insert afterwards."""

    deletes: list[bytes]
    gone: int
    values: Values
    keyless: Counter[Row] | None = None
    """In a table without a key, how many of each row go. It then has no `deletes`."""

    @classmethod
    def of(cls, dml: TableDml, gone: list[Row], rows: Collection[Row]) -> Self:
        if not dml.key:
            return cls([], len(gone), Values.of(dml, rows), Counter(gone))
        starts = range(0, len(gone), _KEYS_A_STATEMENT)
        deletes = [dml.delete_keys(gone[at : at + _KEYS_A_STATEMENT]) for at in starts]
        return cls(deletes, len(gone), Values.of(dml, rows))


@dataclass(frozen=True, slots=True)
class Fold:
    """The net change to one target table. An upsert may stand in for each of `updates`."""

    target: TableName
    updates: list[Replacement]
    others: list[Replacement]
    rewriting: list[TableDml]
    """Those that may write a row anew, and so rely on the target table being as it was bound."""
    fleeting: list[Values]
    """Rows to insert and take back, which raises the table's AUTO_INCREMENT counter."""


Operation = Fold | Change


def render(batch: Batch) -> list[Operation]:
    return [
        operation if isinstance(operation, Change) else _fold(operation)
        for operation in batch.operations
    ]


def _fold(nets: Nets) -> Fold:
    updates, others = [], []
    for dml, net in nets.items():
        gone, rows = net.gone, net.rows
        changed = {key: row for key, row in rows.items() if gone.get(key, row) != row}
        if dml.upserts and len(changed) >= UPSERT_ROWS:
            gone = dict(gone)
            keys = sorted(changed)  # neighbours share their path through the index
            before = [gone.pop(key) for key in keys]
            updates.append(Replacement.of(dml, before, [changed[key] for key in keys]))
            rows = {key: row for key, row in rows.items() if key not in changed}
        others.append(Replacement.of(dml, list(gone.values()), rows.values()))
    rewriting = [dml for dml, net in nets.items() if net.gone and net.rows]
    fleeting = [Values.of(dml, top) for dml, net in nets.items() if (top := _highest(dml, net))]
    return Fold(dml.target, updates, others, rewriting, fleeting)


def _highest(dml: TableDml, net: Net) -> list[Row]:
    """The fleeting row with the highest number, unless a row that stays has a higher one."""
    at = dml.counter
    if at is None or not net.fleeting:
        return []

    def number(row: Row) -> Decimal:
        return Decimal(0 if row[at] == NULL else row[at].decode())

    highest = max(net.fleeting, key=number)
    return [] if any(number(row) >= number(highest) for row in net.rows.values()) else [highest]
