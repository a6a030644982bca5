"""CREATE, ALTER and DROP DATABASE."""

from dm_operator.api.task import EventKind
from dm_operator.ledger.records import MAIN
from dm_operator.mysql.ddl.statements import AlterDatabase, CreateDatabase
from dm_operator.mysql.inspect import database_collations
from dm_operator.mysql.names import TableName, quote
from dm_operator.replication.ddl import tables
from dm_operator.replication.ddl.step import Step
from dm_operator.replication.tables.targets import create_database


def define(step: Step, statement: CreateDatabase | AlterDatabase) -> None:
    name, known = statement.schema, step.attempt.catalog.subtask.collations
    creates = isinstance(statement, CreateDatabase)
    collation = _collation(step, statement)
    # CREATE DATABASE IF NOT EXISTS is logged even when it does nothing.
    if step.scope.lane != MAIN or collation is None or (creates and name in known):
        return
    step.scope.collations = {**known, name: collation}
    target = step.attempt.router.route_schema(name)
    kind = EventKind.CREATE_DATABASE if creates else EventKind.ALTER_DATABASE
    if target is None or step.ignored(TableName(name, ""), kind):
        return
    create_database(step.session, target, collation)
    if not creates:
        step.session.ddl(f"ALTER DATABASE {quote(target)} COLLATE {quote(collation)}")


def _collation(step: Step, statement: CreateDatabase | AlterDatabase) -> str | None:
    dialect, context = step.statement.dialect, step.statement.context
    if statement.collation:
        return statement.collation
    if (statement.charset or "").lower() == "utf8mb4" and context.default_collation_for_utf8mb4:
        return dialect.collation(context.default_collation_for_utf8mb4)
    if statement.charset:
        return dialect.default_collation(statement.charset)
    creates = isinstance(statement, CreateDatabase)
    return dialect.collation(context.server_collation) if creates else None


def drop(step: Step, name: str) -> None:
    """Table by table, since the target's database may hold others' tables too."""
    scope, target = step.scope, step.attempt.router.route_schema(name)
    ignored = step.ignored(TableName(name, ""), EventKind.DROP_DATABASE)
    for table, _ in sorted(scope.all_tracked()):
        if table.schema == name:
            tables.drop(step, table, keep=ignored)
    if scope.lane != MAIN:
        return
    known = step.attempt.catalog.subtask.collations
    scope.collations = {schema: value for schema, value in known.items() if schema != name}
    if target and not ignored and _unused(step, target):
        step.session.ddl(f"DROP DATABASE {quote(target)}")


def _unused(step: Step, database: str) -> bool:
    """Where other writers could be about to use it, an empty database stays."""
    config, target = step.attempt.config, step.session.target
    if len(config.sources) > 1 or len(step.attempt.catalog.lanes) > 1:
        return False
    objects = (
        "SELECT 1 FROM information_schema.tables WHERE table_schema = %s "
        "UNION ALL SELECT 1 FROM information_schema.routines WHERE routine_schema = %s LIMIT 1"
    )
    return database in database_collations(target) and not target.rows(objects, [database] * 2)
