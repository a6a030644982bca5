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

    def unproven_ghost(self, name: TableName) -> bool:
        """Whether it is selected, and was taken for a tool's copy on no more than its shape."""
        real = self.helper_for(name)
        record = self.tracked(real) if real and self.router.route(name) else None
        ghost = record.ghosts.get(name.table) if record else None
        return ghost is not None and not ghost.at_work

    def in_step(self, parent: TableName) -> bool:
        """Whether this lane will see its cascades. A dump creates children before their parents."""
        return bool(self.tracked(parent)) or self.vacant(parent)

    def helper_for(self, name: TableName) -> TableName | None:
        """The selected table that an online schema change uses `name` for."""
        if found := helper_for(name, self.records):
            return found
        # Only the lane that reads a table's statements has the evidence, so others go by name.
        real = self.namesake(name)
        return real if real and self.records[real].lane != self.lane else None

    def namesake(self, name: TableName) -> TableName | None:
        """The selected table, if any, whose helper would have this name."""
        real = ghost_of(name) or trash_of(name)
        known = self.records.get(real) if real and name not in self.records else None
        return real if known and known.phase not in (Phase.RELEASED, Phase.ABSENT) else None


def helper_for(name: TableName, records: Tables) -> TableName | None:
    """The table whose online schema change is known to have made `name`. A name proves nothing."""
    real = ghost_of(name) or trash_of(name)
    record = records.get(real) if real and name not in records else None
    return real if record and name.table in (*record.ghosts, *record.helpers) else None
