"""Carrying out the plans for a lane's statements, under the locks of the tables that they reach."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dm_operator.ledger import health, marks
from dm_operator.ledger.journal import Journal
from dm_operator.ledger.records import Doubt
from dm_operator.ledger.session import OURS, Session
from dm_operator.ledger.tables import task_tables
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.ddl.online import ghost_of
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
from dm_operator.replication.stream.statement import UTF8MB4, SourceStatement
from dm_operator.replication.tables import selection
from dm_operator.replication.tables.open_lane import OpenLane
from dm_operator.replication.tables.policy import MIRRORED, policy_of
from dm_operator.replication.tables.targets import Targets, TargetTable, create_database
from dm_operator.replication.tables.tracked import TrackedTables

# A duplicate column, key or constraint, or a missing one: another shard was first.
_ALREADY_DONE = (1054, 1060, 1061, 1068, 1091, 1176, 1826, 3821, 3822, 3940)
# What an ALTER refuses, and the tools' INSERT IGNORE passes over.
_ROWS_DO_NOT_FIT = (1048, 1062, 1138, 1263, 1264, 1265, 1292, 1366, 1406, 1526, 3140, 3819, 4025)


_DENIED = (1044, 1142, 1227)

Held = Mapping[TableName, TargetTable]


@dataclass(frozen=True, kw_only=True)
class Executor:
    """It changes the target, and leaves the new records in the lane for its next checkpoint."""

    lane: OpenLane
    session: Session
    observer: Observer
    targets: Targets
    shards: Shards

    def concerns(self, statement: SourceStatement) -> bool:
        """Whether to `apply` it, rather than `pass_over` it."""
        return parts.concerns(statement.parsed, self.lane.tables)

    def pass_over(self, statement: SourceStatement, *, after_rows: bool) -> bool:
        """Return whether the lane has anything to record of it. Raises `Problem` for a stop."""
        if parts.is_ddl(statement.parsed):
            return False
        whole = Observed(source=statement, parsed=statement.parsed, after_rows=after_rows)
        found = plan(whole, self.lane.tables)
        for action in found:
            self._note(action)
        return not all(isinstance(action, Notice) for action in found)

    def apply(self, statement: SourceStatement, change: str, path: Collection[str] = ()) -> None:
        """`change` names the statement by its place in the binlog, and `path` is for its mark.

        Raises `Parked`.
        """
        self.lane.refresh()
        journal = Journal(self.lane.catalog, self.session, self.lane.number, change)
        self.session.comment = marks.comment(path)
        try:
            if statement.override and statement.override.replace_with:
                self._replace(statement, statement.override.replace_with, journal)
            else:
                self._apply_parts(statement, journal)
        finally:
            self.session.comment = OURS

    def _apply_parts(self, statement: SourceStatement, journal: Journal) -> None:
        for parsed in parts.parts(statement.parsed, self.lane.tables):
            whole = Observed(source=statement, parsed=parsed)
            for part in (*self._ghosts_alters(parsed), whole):
                self._try(part, journal)

    def _replace(self, statement: SourceStatement, texts: Sequence[str], journal: Journal) -> None:
        """The target gets the replacements. Rows are still decoded by what the source ran."""
        context = replace(statement.context, client_collation=UTF8MB4, connection_collation=UTF8MB4)
        others = [self.observer.source.read(t.encode(), statement.database, context) for t in texts]
        for number, other in enumerate(others):
            if isinstance(other.parsed, sql.AlterTable | sql.CreateTable):
                self._run_as_given(other, other.parsed, f"={number}", journal)
            else:
                self._apply_parts(other, journal)
        try:
            self._apply_parts(statement, journal)
        except Problem as problem:
            if problem.reason != "DDLFailed":
                raise
            for other in others:  # the target's server cannot even try the source's statement
                self._apply_parts(replace(other, override=statement.override), journal)

    def _run_as_given(
        self,
        statement: SourceStatement,
        parsed: sql.AlterTable | sql.CreateTable,
        part: str,
        journal: Journal,
    ) -> None:
        route = self.lane.tables.router.route
        if (target := route(parsed.table)) is None:
            raise Problem(
                "InvalidSpec",
                f"replaceWith names {parsed.table}, which the task does not select. Name each "
                "table as the source does.",
            )
        run = partial(self.observer.source.run, self.session, statement)
        try:
            with self.targets.claimed(self.session, target) as table:
                if isinstance(parsed, sql.CreateTable):
                    create_database(self.session, target.schema, None)
                    run(replace(parsed, if_not_exists=True).render(target, parent=route))
                elif text := parsed.render(target, parent=route):
                    with table.changing():
                        journal.alter(part, target, lambda _: run(text), comment=None)
        except SqlError as error:
            raise (
                error if error.transient else ddl_failed(statement, parsed.table, error.message)
            ) from None

    def _try(self, part: Observed, journal: Journal) -> None:
        names = [part.replaces] if part.replaces else parts.names(part.parsed)
        try:
            self._apply(part, names, journal)
        except SqlError as error:
            if error.transient:
                raise
            defines = isinstance(part.parsed, sql.AlterTable | sql.CreateTable)
            if part.replaces and error.code in _ROWS_DO_NOT_FIT:
                why = "an online schema change left out or cut rows that did not fit"
            elif self.observer.dialect and defines and error.code not in _DENIED:
                why = f"{error.message}, for {part.source.excerpt}"
            else:
                raise ddl_failed(part.source, next(iter(names), None), error.message) from None
            self.copy(names[0], why)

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
            for table in held.values():
                table.survey()
            groups, real = self.lane.tables.groups, filter(None, map(ghost_of, names))
            reached = {*real, *(n for name in names for n in groups.descendants(name))}
            tables = self._tables(reached, held)
            part = self.observer.observe(part, tables, journal)
            for action in plan(part, tables):
                self._act(action, part, held, journal)

    def _tables(self, reached: Iterable[TableName], held: Held | None = None) -> TrackedTables:
        """With the policies for the target tables of these source tables."""
        tables = self.lane.tables
        # Nothing is lost with a table that is not there.
        policies = {
            name: table.policy
            if table.policy.disposable or not table.policy.exclusive or table.definition()
            else MIRRORED
            for name, table in (held or {}).items()
        }
        for record in filter(None, map(tables.records.get, reached)):
            if record.tracked and record.target not in policies:
                claim = self.targets.claim(self.session, record.target)
                policies[record.target] = policy_of(claim, self.targets.shard_mode)
        named = {r.target for r in tables.records.values() if r.shape and r.shape.add}
        if merged := [n for n in named & policies.keys() if not policies[n].exclusive]:
            every = task_tables(self.session.target, *self.session.key[:2])
            for name in (name for name in merged if selection.names_shards(every, name)):
                policies[name] = replace(policies[name], names_shards=True)
        return replace(tables, policies=policies)

    def _note(self, action: actions.Action) -> None:
        """The actions that leave the target alone."""
        match action:
            case actions.Track():
                self.lane.track(action.table, action.record)
            case actions.Suspect():
                self.lane.doubt(action.target, action.doubt)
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
                self.shards.join(table, name, record)
            case actions.Alter():
                with held[action.target].changing():
                    source = part.source.canonical() if action.canonical else part.source
                    run = partial(self.observer.source.run, self.session, source)
                    alter = partial(_alter, action, run)
                    journal.alter(part.part, action.target, alter, comment=action.comment)
            case actions.Drop(target):
                if held[target].claim.origin:  # or else an earlier attempt has dropped it
                    held[target].drop()
            case actions.DeleteRows(name, record):
                held[record.target].delete_rows_of(name, record.shape)
            case actions.KeepRows(name, record):
                table = held[record.target]
                table.save(table.claim.keeping(Shard(self.session.key.source, name), record.shape))
            case actions.Rename():
                self._rename(action, held, journal)
            case actions.Propose():
                self.shards.propose(held[action.target], action.table, action.change)
            case actions.Leave():
                self.shards.leave(held[action.target], action.table)
            case _:
                self._note(action)

    def _rename(self, action: actions.Rename, held: Held, journal: Journal) -> None:
        moves = action.on_target
        moving = [held[old] for old in moves if held[old].claim.origin]  # or else moved already
        for table in moving:
            table.save(table.claim.but(altering=True))
        claims = {moves[table.name]: table.claim for table in moving}
        # A swap that runs again would swap the claims back, so each gets the most careful one.
        careful = not moves.keys().isdisjoint(moves.values()) and not all(
            table.policy.disposable for table in moving
        )
        if moves:
            journal.rename(moves)
        for old, new in action.tables.items():
            table = held[action.targets[new]]
            if table.policy.exclusive:
                claim = claims.get(table.name, table.claim)
                claim = claim.but(definition=None, their_rows=True) if careful else claim
                table.save(claim.but(origin=Shard(self.session.key.source, new), released=False))
                table.survey()
            if doubt := self._doubt_of(action.targets[old]):
                self.lane.doubt(table.name, doubt)
        for table in held.values():
            shards = {a: b for a, b in action.tables.items() if action.targets[b] == table.name}
            self.shards.rename(table, shards, journal)
        for vacated in moves.keys() - moves.values():
            held[vacated].save(None)

    def _doubt_of(self, target: TableName) -> Doubt | None:
        its = health.get(self.session.target, self.session.key[:2], target)
        stored = its.doubt or Doubt("it was renamed while it differed")
        return stored if its.troubled else self.lane.doubt_of(target)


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
