"""Gathering row changes so that many source transactions cost the target a few statements.

A keyed table's changes fold into their net effect: delete the rows that were there, then insert
the rows that end up there. Unlike an upsert, that survives swapped unique values, and a collision
with any other row is still an error. Only a table with a single unique key takes its updates as
the cheaper upsert. A before image repeats the stored bytes, so folding by exact bytes is right
under every collation.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dm_operator.ledger.records import Doubt
from dm_operator.mysql.names import TableName
from dm_operator.mysql.values.literals import Row
from dm_operator.replication.apply.dml import PartialRow, TableDml

Pair = tuple[Any, Any]
"""A row before and after; None where there is none."""


@dataclass(slots=True)
class Net:
    gone: dict[Any, Row] = field(default_factory=dict)
    rows: dict[Any, Row] = field(default_factory=dict)
    copies: Counter[Row] = field(default_factory=Counter)
    """Without a key, how many of each row are in `rows`."""
    fleeting: list[Row] = field(default_factory=list)
    """Rows that came and went, whose AUTO_INCREMENT values are used up all the same."""


Nets = dict[TableDml, Net]
"""Of shards of one target. A key can move between shards, so all delete before any inserts."""


@dataclass(frozen=True, slots=True)
class Change:
    """One row change that must keep its place. `restore` inserts a row that an update misses."""

    dml: TableDml
    before: PartialRow | None
    after: PartialRow | None
    cascade: bool = False
    restore: bool = False
    children: tuple[TableName, ...] = ()
    """The target tables that its cascade can reach."""


class Batch:
    def __init__(self) -> None:
        self.operations: list[Nets | Change] = []
        self.changes = 0
        self.size = 0
        self.paths: dict[str, set[str]] = {}
        """For its mark."""
        self.doubts: dict[TableName, Doubt] = {}
        self._folding: dict[TableName, Nets] = {}

    def fold(self, dml: TableDml, pairs: Iterable[Pair]) -> None:
        """For whole rows of a keyed table whose order against other tables does not matter."""
        nets = self._folding.get(dml.target)
        net = nets.setdefault(dml, Net()) if nets else self._start(dml)
        key_of, counter = dml.key_of, dml.counter
        for before, after in pairs:
            if before is not None:
                key = key_of(before)
                if (written := net.rows.pop(key, None)) is None:
                    if key in net.gone:
                        net = self._start(dml)
                    net.gone[key] = before
                elif counter is not None and (after is None or after[counter] != before[counter]):
                    net.fleeting.append(written)
            if after is not None:
                key = key_of(after)
                if key in net.rows:
                    # Only the target may decide a collision, so it must see both rows.
                    net = self._start(dml)
                net.rows[key] = after

    def fold_keyless(self, dml: TableDml, pairs: Iterable[Pair]) -> None:
        """Equal rows are told apart only by number, so it does not matter which of them goes."""
        nets = self._folding.get(dml.target)
        net = nets.setdefault(dml, Net()) if nets else self._start(dml)
        for before, after in pairs:
            if before is not None and net.copies[before]:
                del net.rows[before, net.copies[before]]
                net.copies[before] -= 1
                net.fleeting.append(before)
            elif before is not None:
                net.gone[object()] = before
            if after is not None:
                net.copies[after] += 1
                net.rows[after, net.copies[after]] = after

    def append(self, change: Change) -> None:
        self._folding.pop(change.dml.target, None)
        self.operations.append(change)

    def append_insert(self, dml: TableDml, row: Row) -> None:
        """In order, but in one statement with the inserts right before it."""
        last = self.operations[-1] if self.operations else None
        net = last.get(dml) if isinstance(last, dict) else None
        (net or self._start(dml)).rows[object()] = row
        self._folding.pop(dml.target, None)

    def forget_rows(self) -> None:
        """Once they are rendered."""
        self.operations.clear()
        self._folding.clear()

    def _start(self, dml: TableDml) -> Net:
        nets = self._folding[dml.target] = {dml: Net()}
        self.operations.append(nets)
        return nets[dml]
