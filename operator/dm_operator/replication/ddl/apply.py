"""Deciding what a statement in the binlog means for a lane."""

from dm_operator.api.routing import SYSTEM_SCHEMAS
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.names import TableName, quote
from dm_operator.problem import Problem
from dm_operator.replication.ddl import databases, tables
from dm_operator.replication.ddl.alter import alter_table
from dm_operator.replication.ddl.journal import Steps
from dm_operator.replication.ddl.rename import rename_tables
from dm_operator.replication.ddl.scratch import Oracle
from dm_operator.replication.ddl.step import Step
from dm_operator.replication.stream.statement import SourceStatement
from dm_operator.replication.tables.tracked import Scope

_RELOAD = "raise reload.serial to copy the tables anew"


class Applier:
    def __init__(self, scope: Scope, source: Connection) -> None:
        self._scope = scope
        self._source = source
        self._attempt = scope.attempt
        self._oracle = Oracle(scope.session, scope.attempt.answers)

    def concerns(self, statement: SourceStatement, *, wrote: bool) -> bool:
        """Whether to `apply` it. Raises `Problem` for what can be neither applied nor passed over.

        `wrote` says that its transaction has changed selected tables.
        """
        router = self._attempt.router
        match statement.parsed:
            case sql.Harmless():
                return False
            case sql.RollbackTo() if wrote:
                raise Problem(
                    "UnsupportedStatement",
                    "a transaction that also wrote a non-transactional table was partly rolled "
                    f"back. Keep such tables out of transactions, and {_RELOAD}.",
                )
            case sql.Unreplicated(what, schema):
                if schema is None or router.route_schema(schema):
                    where = f" in {quote(schema)}" if schema else ""
                    self._attempt.notice(
                        "NotReplicated",
                        f"{what}{where} is not replicated. Repeat it on the target if needed.",
                    )
                return False
            case sql.Dml(written):
                self._refuse(statement, written, "a write was logged as a statement")
                return False
            case sql.Unknown():
                self._refuse(statement, (), "the binlog has a statement of an unknown kind")
                return False
            case sql.CreateDatabase(schema) | sql.AlterDatabase(schema) | sql.DropDatabase(schema):
                return router.route_schema(schema) is not None
            case parsed:
                return any(
                    router.route(name) or self._scope.record(name) or self._scope.helper_for(name)
                    for name in _names(parsed)
                )

    def apply(self, statement: SourceStatement, change: str) -> None:
        """Change the target, and leave the new records in the scope."""
        scope = self._scope
        step = Step(
            scope=scope,
            source=self._source,
            oracle=self._oracle,
            steps=Steps(self._attempt.catalog, scope.session, scope.lane, change),
            statement=statement,
            change=change,
        )
        parsed = statement.parsed
        with step.explaining(next(iter(_names(parsed)), None)):
            _dispatch(step, parsed)

    def _refuse(
        self, statement: SourceStatement, written: tuple[TableName, ...], what: str
    ) -> None:
        """Through a trigger or a view it may reach any table, whichever it names."""
        if written and all(name.schema.lower() in SYSTEM_SCHEMAS for name in written):
            return
        names = written or (TableName(statement.database, ""),)
        if all(self._attempt.router.ignores_sql(name, statement.text) for name in names):
            return
        subject = ", ".join(map(str, written)) or f"database {quote(statement.database)}"
        verb = statement.excerpt.split(" ", 1)[0]
        raise Problem(
            "UnsupportedStatement",
            f"{what} ({verb}, on {subject}), so its rows are not known. Keep binlog_format=ROW on "
            "every connection. If it changed no selected table, leave it out with "
            f"spec.filters[].ignoreSQL; otherwise {_RELOAD}.",
        )


def _dispatch(step: Step, parsed: sql.Statement) -> None:
    match parsed:
        case sql.CreateDatabase() | sql.AlterDatabase():
            databases.define(step, parsed)
        case sql.DropDatabase(schema):
            databases.drop(step, schema)
        case sql.CreateTable():
            tables.create(step, parsed)
        case sql.AlterTable():
            alter_table(step, parsed)
            if parsed.rename_to and parsed.rename_to != parsed.table:
                rename_tables(step, [(parsed.table, parsed.rename_to)])
        case sql.RenameTables(pairs):
            rename_tables(step, pairs)
        case sql.TruncateTable(table):
            tables.truncate(step, table)
        case sql.DropTables(names):
            for name in names:
                tables.drop(step, name)


def _names(parsed: sql.Statement) -> list[TableName]:
    match parsed:
        case sql.CreateTable(table=table) | sql.TruncateTable(table):
            return [table]
        case sql.AlterTable():
            return list(filter(None, (parsed.table, parsed.rename_to, parsed.exchange_with)))
        case sql.RenameTables(pairs):
            return [name for pair in pairs for name in pair]
        case sql.DropTables(names):
            return list(names)
    return []
