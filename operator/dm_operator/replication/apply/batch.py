"""Gathering row changes so that many source transactions cost the target a few statements.

A keyed table's changes fold into their net effect: delete the rows that were there, then insert
the rows that end up there. Unlike an upsert, that survives swapped unique values, and a collision
with any other row is still an error. Only a table with a single unique key takes its updates as
the cheaper upsert. A before image repeats the stored bytes, so folding by exact bytes is right
under every collation.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dm_operator.mysql.names import TableName
from dm_operator.mysql.values.literals import Row
from dm_operator.replication.tables.mapping import Binding, PartialRow

Pair = tuple[Any, Any]
"""A row before and after; None where there is none."""


@dataclass(slots=True)
class Net:
    gone: dict[Any, Row] = field(default_factory=dict)
    rows: dict[Any, Row] = field(default_factory=dict)


Nets = dict[Binding, Net]
"""Of shards of one target. A key can move between shards, so all delete before any inserts."""


@dataclass(frozen=True, slots=True)
class Change:
    """One row change that must keep its place. `restore` inserts a row that an update misses."""

    binding: Binding
    before: PartialRow | None
    after: PartialRow | None
    cascade: bool = False
    restore: bool = False


class Batch:
    def __init__(self) -> None:
        self.steps: list[Nets | Change] = []
        self.changes = 0
        self.size = 0
        self._folding: dict[TableName, Nets] = {}

    def fold(self, binding: Binding, pairs: Iterable[Pair]) -> None:
        """For whole rows of a keyed table whose order against other tables does not matter."""
        nets = self._folding.get(binding.target)
        net = nets.setdefault(binding, Net()) if nets else self._start(binding)
        key_of = binding.key_of
        for before, after in pairs:
            if before is not None:
                key = key_of(before)
                if net.rows.pop(key, None) is None:
                    if key in net.gone:
                        net = self._start(binding)
                    net.gone[key] = before
            if after is not None:
                key = key_of(after)
                if key in net.rows:
                    # Only the target may decide a collision, so it must see both rows.
                    net = self._start(binding)
                net.rows[key] = after

    def append(self, change: Change) -> None:
        self._folding.pop(change.binding.target, None)
        self.steps.append(change)

    def append_insert(self, binding: Binding, row: Row) -> None:
        """In order, but in one statement with the inserts right before it."""
        last = self.steps[-1] if self.steps else None
        net = last.get(binding) if isinstance(last, dict) else None
        (net or self._start(binding)).rows[object()] = row
        self._folding.pop(binding.target, None)

    def _start(self, binding: Binding) -> Net:
        nets = self._folding[binding.target] = {binding: Net()}
        self.steps.append(nets)
        return nets[binding]
