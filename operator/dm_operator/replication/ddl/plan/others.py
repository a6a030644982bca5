"""Statements that are not DDL on a table or a database: each is passed over, or is a stop."""

from dm_operator.api.routing import SYSTEM_SCHEMAS, Router
from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.names import TableName, quote
from dm_operator.problem import Problem
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.ddl.plan.draft import Draft
from dm_operator.replication.notices import Notice
from dm_operator.replication.stream.statement import SourceStatement

_RELOAD = "raise reload.serial to copy the tables again"


def pass_over(draft: Draft, statement: Observed) -> None:
    router, source = draft.tables.router, statement.source
    match statement.parsed:
        case sql.RollbackTo() if statement.after_rows:
            raise Problem(
                "UnsupportedStatement",
                "a transaction that also wrote a non-transactional table was partly rolled "
                f"back. Keep such tables out of transactions, and {_RELOAD}.",
            )
        case sql.Unreplicated(what, schema) if schema is None or router.route_schema(schema):
            where = f" in {quote(schema)}" if schema else ""
            message = f"{what}{where} is not replicated. Repeat it on the target if you need it."
            draft.add(Notice(reason="NotReplicated", message=message))
        case sql.Dml(written):
            _refuse(router, source, written, "a write was logged as a statement")
        case sql.Unknown():
            _refuse(router, source, (), "the binlog has a statement of an unknown kind")


def _refuse(
    router: Router, source: SourceStatement, written: tuple[TableName, ...], what: str
) -> None:
    """Through a trigger or a view it may reach any table, whichever it names."""
    if written and all(name.schema.lower() in SYSTEM_SCHEMAS for name in written):
        return
    names = written or (TableName(source.database, ""),)
    if all(router.ignores_sql(name, source.text) for name in names):
        return
    subject = ", ".join(map(str, written)) or f"database {quote(source.database)}"
    verb = source.excerpt.split(" ", 1)[0]
    raise Problem(
        "UnsupportedStatement",
        f"{what} ({verb}, on {subject}), so the rows that it changed are not known. Keep "
        "binlog_format=ROW on every connection. If it changed no selected table, leave it out "
        f"with spec.filters[].ignoreSQL. Otherwise, {_RELOAD}.",
    )
