"""Carrying out the plans for a lane's statements, under the locks of the tables that they reach."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from dm_operator.ledger.journal import Journal
from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.names import Shard, TableName
from dm_operator.problem import Problem
from dm_operator.replication.ddl import actions
from dm_operator.replication.ddl.observe import Observer
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.ddl.plan import parts, plan, plan_copy
from dm_operator.replication.ddl.plan.alter import ddl_failed
from dm_operator.replication.ddl.plan.rename import cut_overs
from dm_operator.replication.merge.shards import Shards
from dm_operator.replication.notices import Notice
from dm_operator.replication.stream.statement import SourceStatement
from dm_operator.replication.tables.open_lane import OpenLane
from dm_operator.replication.tables.policy import policy_of
from dm_operator.replication.tables.targets import Targets, TargetTable, create_database
from dm_operator.replication.tables.tracked import TrackedTables

# A duplicate column, key or constraint, or a missing one: another shard was first.
_ALREADY_DONE = (1054, 1060, 1061, 1068, 1091, 1176, 1826, 3821, 3822, 3940)

Held = Mapping[TableName, TargetTable]


@dataclass(frozen=True, kw_only=True)
class Executor:
    """It changes the target, and leaves the new records in the lane for its next checkpoint."""

    lane: OpenLane
    session: Session
    observer: Observer
    targets: Targets
    shards: Shards

    def concerns(self, statement: SourceStatement, *, after_rows: bool) -> bool:
        """Whether to `apply` it. Raises `Problem` if it can be neither applied nor passed over."""
        if parts.concerns(statement.parsed, self.lane.tables):
            return True
        if not parts.is_ddl(statement.parsed):
            whole = Observed(source=statement, parsed=statement.parsed, after_rows=after_rows)
            for action in plan(whole, self.lane.tables):
                self._note(action)
        return False

    def apply(self, statement: SourceStatement, change: str) -> None:
        """`change` names the statement by its place in the binlog. Raises `Parked`."""
        self.lane.refresh()
        journal = Journal(self.lane.catalog, self.session, self.lane.number, change)
        for parsed in parts.parts(statement.parsed, self.lane.tables):
            for part in (*self._ghosts_alters(parsed), Observed(source=statement, parsed=parsed)):
                names = [part.replaces] if part.replaces else parts.names(parsed)
                try:
                    self._apply(part, names, journal)
                except SqlError as error:
                    if error.transient:
                        raise
                    raise ddl_failed(part.source, next(iter(names), None), error.message) from None

    def copy(self, name: TableName, why: str) -> None:
        """Queue a table whose rows cannot be applied."""
        for action in plan_copy(name, why, self._tables(self.lane.tables.groups.of(name) | {name})):
            self._note(action)

    def _ghosts_alters(self, parsed: sql.Statement) -> Iterator[Observed]:
        tables = self.lane.tables
        found = cut_overs(parsed, tables) if isinstance(parsed, sql.RenameTables) else {}
        alters = [
            (ghost, real, logged)
            for ghost, real in found.items()
            for logged in tables.records[real].ghosts[ghost.table].alters
        ]
        for number, (ghost, real, logged) in enumerate(alters):
            source = self.observer.source.read(logged.sql, logged.database, logged.context)
            assert isinstance(source.parsed, sql.AlterTable)
            alter = replace(source.parsed, table=ghost, rename_to=None)
            yield Observed(source=source, parsed=alter, replaces=real, part=f"+{number}")

    def _apply(self, part: Observed, names: list[TableName], journal: Journal) -> None:
        with contextlib.ExitStack() as locks:
            # Taken first, so that no other source makes a table merged between plan and act.
            held = {
                target: locks.enter_context(self.targets.claimed(self.session, target))
                for target in sorted(parts.targets(part.parsed, names, self.lane.tables))
            }
            groups = self.lane.tables.groups
            tables = self._tables({n for name in names for n in groups.descendants(name)}, held)
            part = self.observer.observe(part, tables, journal)
            for action in plan(part, tables):
                self._act(action, part, held, journal)

    def _tables(self, reached: Iterable[TableName], held: Held | None = None) -> TrackedTables:
        """With the policies for the target tables of these source tables."""
        tables = self.lane.tables
        policies = {name: table.policy for name, table in (held or {}).items()}
        for record in filter(None, map(tables.records.get, reached)):
            if record.tracked and record.target not in policies:
                claim = self.targets.claim(self.session, record.target)
                policies[record.target] = policy_of(claim, self.targets.shard_mode)
        return replace(tables, policies=policies)

    def _note(self, action: actions.Action) -> None:
        """The actions that leave the target alone."""
        match action:
            case actions.Track():
                self.lane.track(action.table, action.record)
            case actions.TrackDatabases():
                self.lane.track_databases(action.collations)
            case actions.Recopy(name, record, why):
                self.lane.track(name, record)
                again = f"{record.target} will be emptied, and {name} will be copied again"
                message = f"{again if record.refill else f'{name} will be copied'}, because {why}"
                self._note(Notice(reason="Backfilling", message=message, warning=record.refill))
            case Notice():
                self.targets.notify(action)
            case actions.Stop():
                raise Problem(action.reason, action.message)
            case _:
                raise AssertionError(action)

    def _act(self, action: actions.Action, part: Observed, held: Held, journal: Journal) -> None:
        run = partial(self.observer.source.run, self.session, part.source)
        match action:
            case actions.Run():
                self.session.ddl(action.sql)
            case actions.CreateDatabase():
                create_database(self.session, action.name, action.collation)
            case actions.Create(name, record, text):
                table = held[record.target]
                self.targets.admit(table, name, record, partial(run, text) if text else None)
                self.shards.join(table, name, record.definition)
            case actions.Alter():
                with held[action.target].changing():
                    alter = partial(_alter, action, run)
                    journal.alter(part.part, action.target, alter, comment=action.comment)
            case actions.Drop(target):
                if held[target].claim.origin:  # or else an earlier attempt has dropped it
                    held[target].drop()
            case actions.Rename():
                self._rename(action, held, journal)
            case actions.Propose():
                self.shards.propose(held[action.target], action.table, action.change)
            case actions.Leave():
                self.shards.leave(held[action.target], action.table)
            case _:
                self._note(action)

    def _rename(self, action: actions.Rename, held: Held, journal: Journal) -> None:
        before = {old: held[action.targets[old]] for old in action.tables}
        ours = {old: its.claim.definition == its.definition() for old, its in before.items()}
        if action.on_target:
            journal.rename(action.on_target)
        for old, new in action.tables.items():
            table = held[action.targets[new]]
            if table.policy.exclusive:
                definition = table.definition() if ours[old] else None
                origin = Shard(self.session.key.source, new)
                table.save(table.claim.but(origin=origin, released=False, definition=definition))
        for table in held.values():
            moves = {a: b for a, b in action.tables.items() if action.targets[b] == table.name}
            self.shards.rename(table, moves, journal)
        for vacated in action.on_target.keys() - action.on_target.values():
            held[vacated].save(None)


def _alter(action: actions.Alter, run: Callable[[str], None], mark: str) -> None:
    def ran(text: str) -> bool:
        try:
            run(text + mark)
        except SqlError as error:
            if action.clauses is None or error.code not in _ALREADY_DONE:
                raise
            return False
        return True

    if not ran(action.sql) and action.clauses != (action.sql,):
        for clause in action.clauses or ():
            ran(clause)
