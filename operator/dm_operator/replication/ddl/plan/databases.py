"""CREATE, ALTER and DROP DATABASE."""

from dm_operator.api.rules import EventKind
from dm_operator.ledger.records import MAIN
from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.names import TableName, quote
from dm_operator.replication.ddl.actions import CreateDatabase, Run, TrackDatabases
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.ddl.plan.draft import Draft


def define(
    draft: Draft, statement: Observed, parsed: sql.CreateDatabase | sql.AlterDatabase
) -> None:
    tables, name, collation = draft.tables, parsed.schema, statement.collation
    creates = isinstance(parsed, sql.CreateDatabase)
    # CREATE DATABASE IF NOT EXISTS is logged even when it does nothing.
    if tables.lane != MAIN or collation is None or (creates and name in tables.collations):
        return
    draft.add(TrackDatabases({**tables.collations, name: collation}))
    target = tables.router.route_schema(name)
    kind = EventKind.CREATE_DATABASE if creates else EventKind.ALTER_DATABASE
    if target is None or draft.filtered(statement, TableName(name, ""), kind):
        return
    draft.add(CreateDatabase(target, collation))
    if not creates:
        draft.add(Run(f"ALTER DATABASE {quote(target)} COLLATE {quote(collation)}"))


def drop(draft: Draft, statement: Observed, name: str) -> None:
    """Its tables have been dropped already, as parts of their own."""
    tables = draft.tables
    filtered = draft.filtered(statement, TableName(name, ""), EventKind.DROP_DATABASE)
    if tables.lane != MAIN:
        return
    draft.add(TrackDatabases({db: its for db, its in tables.collations.items() if db != name}))
    target = tables.router.route_schema(name)
    if target and not filtered and statement.database_unused:
        draft.add(Run(f"DROP DATABASE {quote(target)}"))
