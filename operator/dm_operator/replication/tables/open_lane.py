"""A lane that is being followed, with the edits that its next checkpoint will commit."""

from collections.abc import Mapping

from dm_operator.api.routing import Router
from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import MAIN, Doubt, Lane, TableRecord, edited
from dm_operator.mysql.names import TableName
from dm_operator.replication.tables.tracked import TrackedTables


class OpenLane:
    def __init__(self, catalog: Catalog, router: Router, number: int) -> None:
        self.catalog = catalog
        self.number = number
        self._router = router
        self._tables: TrackedTables | None = None
        self.clear()

    @property
    def stored(self) -> Lane:
        return self.catalog.lanes[self.number]

    @property
    def tables(self) -> TrackedTables:
        """With the edits. What other threads commit shows only after `refresh`."""
        if self._tables is None:
            known = self.catalog.subtask.collations
            self._tables = TrackedTables(
                records=edited(self.catalog.tables, self._edits),
                lane=self.number,
                router=self._router,
                collations=known if self._collations is None else self._collations,
            )
        return self._tables

    def has_ended(self) -> bool:
        return self.number != MAIN and not self.catalog.of_lane(self.number)

    def refresh(self) -> None:
        self._tables = None

    def clear(self) -> None:
        self._edits: dict[TableName, TableRecord | None] = {}
        self._doubts: dict[TableName, Doubt] = {}
        self._collations: Mapping[str, str] | None = None
        self.refresh()

    def track(self, name: TableName, record: TableRecord | None) -> None:
        self._edits[name] = record
        self.refresh()

    def doubt(self, target: TableName, doubt: Doubt) -> None:
        self._doubts.setdefault(target, doubt)

    def doubt_of(self, target: TableName) -> Doubt | None:
        """One that is not committed yet."""
        return self._doubts.get(target)

    def track_databases(self, collations: Mapping[str, str]) -> None:
        self._collations = collations
        self.refresh()

    def checkpoint(self, lane: Lane) -> Edit:
        subtask = {} if self._collations is None else {"collations": self._collations}
        lanes = {self.number: lane}
        return Edit(tables=self._edits, lanes=lanes, subtask=subtask, doubts=self._doubts)
