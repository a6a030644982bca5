"""One lane's view of the tables, with the edits that its open transaction has made."""

from collections.abc import Iterator

from dm_operator.ledger.records import MAIN, Phase, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.ddl.online import ghost_of, trash_of
from dm_operator.mysql.inspect import references
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.tables.groups import Cascades
from dm_operator.replication.tables.targets import cannot_refill, read_claim


class Scope:
    def __init__(self, attempt: Attempt, session: Session, lane: int) -> None:
        self.attempt = attempt
        self.session = session
        self.lane = lane
        self.edits: dict[TableName, TableRecord | None] = {}
        self.collations: dict[str, str] | None = None
        """Every source database's default, if the transaction has changed one."""
        self._cascades: Cascades | None = None

    def clear(self) -> None:
        self.edits, self.collations = {}, None

    @property
    def cascades(self) -> Cascades:
        """Among target tables."""
        if self._cascades is None:
            self._cascades = Cascades(references(self.session.target))
        return self._cascades

    def forget_cascades(self) -> None:
        self._cascades = None

    def record(self, name: TableName) -> TableRecord | None:
        return self.edits[name] if name in self.edits else self.attempt.catalog.tables.get(name)

    def tracked(self, name: TableName) -> TableRecord | None:
        """The record, if this lane applies the table's changes."""
        record = self.record(name)
        return record if record and record.lane == self.lane and record.tracked else None

    def all_tracked(self) -> Iterator[tuple[TableName, TableRecord]]:
        for name in {*self.attempt.catalog.tables, *self.edits}:
            if record := self.tracked(name):
                yield name, record

    def vacant(self, name: TableName) -> bool:
        """Whether a table that appears under this name is for this lane to take in."""
        record = self.record(name)
        if record is None or record.phase is Phase.RELEASED:
            return self.lane == MAIN and self.attempt.router.route(name) is not None
        return record.lane == self.lane and record.phase is Phase.ABSENT

    def in_step(self, parent: TableName) -> bool:
        """Whether this lane will see its cascades. A dump creates children before their parents."""
        return bool(self.tracked(parent)) or (self.vacant(parent) and not self.helper_for(parent))

    def helper_for(self, name: TableName) -> TableName | None:
        """The selected table that an online schema change uses `name` for."""
        real = ghost_of(name) or trash_of(name)
        known = self.record(real) if real and self.record(name) is None else None
        return real if known and known.phase is not Phase.RELEASED else None

    def remove(self, name: TableName) -> None:
        record = self.record(name)
        assert record
        self.edits[name] = record.gone(self.lane)

    def queue(self, name: TableName, why: str, *, left: tuple[TableName, ...] = ()) -> None:
        """Have a table backfilled whose rows the binlog does not give."""
        target = self.attempt.router.route(name)
        assert target
        left += former.left if (former := self.record(name)) else ()
        self.edits[name] = TableRecord(phase=Phase.WAITING, target=target, left=left)
        self.attempt.notice("Backfilling", f"{name} will be copied, because {why}")
        # Its changes go unread until the snapshot, and so would their cascades.
        children = self.cascades.descendants(target) - {target}
        for child in [child for child, its in self.all_tracked() if its.target in children]:
            self.recopy(child, f"a foreign key cascades to it from {name}")

    def recopy(self, name: TableName, why: str, *, family: bool = False) -> None:
        """Have a tracked table emptied and copied again, with those that it cascades to."""
        record = self.tracked(name)
        if record is None:
            return
        reach = self.cascades.family if family else self.cascades.descendants
        targets = reach(record.target) | {record.target}
        for member, its in list(self.all_tracked()):
            if its.target in targets:
                if self.merged(its.target):
                    raise cannot_refill(member, its.target, why)
                if not its.copying and self.attempt.router.may_keep_rows(member):
                    raise Problem(
                        "ReloadNeeded",
                        f"{member} must be copied again, because {why}; but that would empty "
                        f"{its.target}, where a filter may keep rows. Save them, then raise "
                        "reload.serial with that table in reload.tables.",
                    )
                self.edits[member] = its.queued(refill=True)
                message = f"{its.target} will be emptied and {member} copied again, because {why}"
                self.attempt.notice("Backfilling", message, warning=True)

    def merged(self, target: TableName) -> bool:
        return read_claim(self.attempt, self.session, target).merged
