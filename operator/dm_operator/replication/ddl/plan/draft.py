"""A plan in the making. Each decision sees the tables as the actions so far leave them."""

from collections.abc import Callable
from dataclasses import replace

from dm_operator.api.rules import EventKind
from dm_operator.ledger.records import Doubt, Phase, TableRecord, edited
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.ddl.actions import Action, DeleteRows, KeepRows, Recopy, Suspect, Track
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.notices import Notice
from dm_operator.replication.tables.cascades import has_rows
from dm_operator.replication.tables.foreign_keys import Keys
from dm_operator.replication.tables.policy import cannot_recopy, not_ours
from dm_operator.replication.tables.tracked import TrackedTables


class Draft:
    def __init__(self, tables: TrackedTables) -> None:
        self.tables = tables
        self.actions: list[Action] = []

    def add(self, *actions: Action) -> None:
        self.actions += actions
        if edits := {a.table: a.record for a in actions if isinstance(a, Track | Recopy)}:
            self.tables = replace(self.tables, records=edited(self.tables.records, edits))

    def filtered(self, statement: Observed, name: TableName, kind: EventKind) -> bool:
        """Whether a filter leaves the statement out for this table, which is then announced."""
        router, source = self.tables.router, statement.source
        if source.override:
            return True
        if found := router.ignores(name, kind) or router.ignores_sql(name, source.text):
            message = f"a rule in spec.filters left out this statement: {source.excerpt}"
            self.add(Notice(reason="StatementFiltered", message=message))
        return found

    def remove(self, name: TableName) -> None:
        self.add(Track(name, self.tables.records[name].gone(self.tables.lane)))

    def follow_keys(self, change: Callable[[Keys], Keys]) -> None:
        """A statement on a parent also changes its children's foreign keys."""
        keyed = ((n, r) for n, r in self.tables.all_tracked() if r.foreign_keys)
        changed = ((name, record, change(record.foreign_keys)) for name, record in keyed)
        self.add(*[Track(n, r.but(foreign_keys=k)) for n, r, k in changed if k != r.foreign_keys])

    def suspect(self, name: TableName, cause: str, *, ours: bool = True) -> None:
        if record := self.tables.tracked(name):
            self.add(Suspect(record.target, Doubt(cause, ours)))

    def remove_rows(self, statement: Observed, name: TableName, *, kept: bool) -> None:
        """All of a shard's, unless a filter has `kept` them."""
        record = self.tables.records[name]
        if self.tables.policies[record.target].names_shards and not kept:
            self.add(DeleteRows(name, record))
        else:
            self.keep_rows(statement, name, declared=kept)

    def keep_rows(self, statement: Observed, name: TableName, *, declared: bool) -> None:
        """A merged table does not know which of its rows were this shard's."""
        if declared:
            self.add(KeepRows(name, self.tables.records[name]))
        else:
            cause = f"it merges several tables, and kept the rows of {name} when the source ran "
            self.suspect(name, cause + statement.source.excerpt, ours=False)

    def backfill(self, name: TableName, why: str, *, left: tuple[TableName, ...] = ()) -> None:
        """Have a table copied that is new to the task, and whose rows the binlog does not give."""
        target = self.tables.router.route(name)
        assert target
        left += former.left if (former := self.tables.records.get(name)) else ()
        self.add(Recopy(name, TableRecord(phase=Phase.WAITING, target=target, left=left), why))
        # Its changes go unread until its copy begins, and so would their cascades.
        for child in sorted(self.tables.groups.descendants(name) - {name}):
            self.recopy(child, f"a foreign key cascades to it from {name}")

    def recopy(self, name: TableName, why: str) -> None:
        """Have a tracked table emptied and copied again, with those that it cascades to."""
        tables = self.tables
        if not tables.tracked(name):
            return
        for member in sorted(tables.groups.descendants(name)):
            if not (record := tables.tracked(member)):
                continue
            policy = tables.policies[record.target]
            if not (policy.exclusive or policy.names_shards):
                raise cannot_recopy(member, record.target, why)
            disposable = policy.disposable or policy.names_shards
            if has_rows(record) and not disposable:
                raise not_ours(member, record.target, why)
            if not record.loading and tables.router.may_keep_rows(member):
                raise Problem(
                    "ReloadNeeded",
                    f"{member} must be copied again, because {why}. That would empty "
                    f"{record.target}, where a filter may have kept rows that the source no longer "
                    f"has. Save those rows, then raise reload.serial and name {record.target} in "
                    "reload.tables.",
                )
            self.add(Recopy(member, record.queued(refill=has_rows(record) or disposable), why))
