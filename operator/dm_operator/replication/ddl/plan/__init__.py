"""What a statement in the binlog means for a lane's tables and their targets. It has no I/O."""

from collections.abc import Callable

from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.ddl.actions import Action, Stop
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.ddl.plan import (
    alter,
    databases,
    helpers,
    others,
    parts,
    rename,
    table_life,
)
from dm_operator.replication.ddl.plan.draft import Draft
from dm_operator.replication.tables.tracked import TrackedTables


def plan(statement: Observed, tables: TrackedTables) -> list[Action]:
    """For one of a statement's `parts`."""

    def decide(draft: Draft) -> None:
        match parsed := statement.parsed:
            case _ if statement.source.failed and parts.is_ddl(parsed):
                others.failed_part_way(draft, statement)
            case sql.CreateDatabase() | sql.AlterDatabase():
                databases.define(draft, statement, parsed)
            case sql.DropDatabase():
                databases.drop(draft, statement, parsed.schema)
            case sql.CreateTable():
                table_life.create(draft, statement, parsed)
            case sql.AlterTable():
                alter.alter(draft, statement, parsed)
            case sql.RenameTables():
                rename.rename(draft, statement, parsed)
            case sql.TruncateTable():
                table_life.truncate(draft, statement, parsed.table)
            case sql.DropTables():
                for name in parsed.tables:
                    table_life.drop(draft, statement, name)
            case _:
                others.pass_over(draft, statement)

    return _drafted(tables, decide)


def plan_copy(name: TableName, why: str, tables: TrackedTables) -> list[Action]:
    """For rows that cannot be applied: the table is unknown, or the target's cannot take them."""
    if tables.tracked(name):
        return _drafted(tables, lambda draft: draft.recopy(name, why))

    def decide(draft: Draft) -> None:
        helpers.forget(draft, name)
        draft.backfill(name, why)

    return _drafted(tables, decide)


def _drafted(tables: TrackedTables, decide: Callable[[Draft], None]) -> list[Action]:
    draft = Draft(tables)
    try:
        decide(draft)
    except Problem as problem:
        return [Stop(problem.reason, problem.message)]
    return draft.actions
