"""The source tables as one lane sees them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from dm_operator.api.routing import Router
from dm_operator.ledger.records import MAIN, Phase, TableRecord, Tables
from dm_operator.mysql.ddl.online import ghost_of, trash_of
from dm_operator.mysql.names import TableName
from dm_operator.replication.tables.groups import Groups
from dm_operator.replication.tables.policy import Policy


@dataclass(frozen=True, kw_only=True)
class TrackedTables:
    records: Tables
    """Of all the subtask's lanes."""
    lane: int = MAIN
    router: Router
    collations: Mapping[str, str] = field(default_factory=dict)
    """Each source database's default."""
    policies: Mapping[TableName, Policy] = field(default_factory=dict)
    """By target table, for those that the work at hand can reach."""

    @cached_property
    def groups(self) -> Groups:
        return Groups.among(self.records)

    def tracked(self, name: TableName) -> TableRecord | None:
        """The record, if this lane applies the table's changes."""
        record = self.records.get(name)
        return record if record and record.lane == self.lane and record.tracked else None

    def all_tracked(self) -> Iterator[tuple[TableName, TableRecord]]:
        return ((n, r) for n, r in self.records.items() if r.lane == self.lane and r.tracked)

    def vacant(self, name: TableName) -> bool:
        """Whether a table that appears under this name is for this lane to take in."""
        record = self.records.get(name)
        if record is None or record.phase is Phase.RELEASED:
            selected = self.lane == MAIN and self.router.route(name) is not None
            return selected and not self.helper_for(name)
        return record.lane == self.lane and record.phase is Phase.ABSENT

    def in_step(self, parent: TableName) -> bool:
        """Whether this lane will see its cascades. A dump creates children before their parents."""
        return bool(self.tracked(parent)) or self.vacant(parent)

    def helper_for(self, name: TableName) -> TableName | None:
        """The selected table that an online schema change uses `name` for."""
        real = ghost_of(name) or trash_of(name)
        known = self.records.get(real) if real and name not in self.records else None
        return real if known and known.phase is not Phase.RELEASED else None
