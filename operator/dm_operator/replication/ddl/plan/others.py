"""Statements that are not DDL on a table or a database: each is passed over, or is a stop."""

import re

from dm_operator.api.routing import SYSTEM_SCHEMAS, Router
from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.names import TableName, quote
from dm_operator.problem import Problem
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.ddl.plan import helpers, parts
from dm_operator.replication.ddl.plan.draft import Draft
from dm_operator.replication.notices import Notice
from dm_operator.replication.stream.statement import SourceStatement

_RELOAD = "raise reload.serial to copy the tables again"
# pt-table-checksum reads every table in a statement that writes only its own.
_CHECKSUM = re.compile(r"REPLACE INTO \S+ \(db, tbl, chunk, chunk_index, ")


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
            if what == "CREATE TRIGGER" and schema:
                helpers.sign(draft, schema, source.text)
        case sql.Dml(written) if written and not any(map(router.route, written)):
            _pass_write(draft, source, written)
        case sql.Dml(written):
            _refuse(router, source, written, "a write was logged as a statement")
        case sql.Unknown():
            _refuse(router, source, (), "the binlog has a statement of an unknown kind")


def failed_part_way(draft: Draft, statement: Observed) -> None:
    """Only the source knows how much of it was done."""
    why = f"{statement.source.excerpt} failed part way on the source, or could not be read in full"
    for name in parts.names(statement.parsed):
        if draft.tables.tracked(name):
            draft.recopy(name, why)
        elif draft.tables.vacant(name):
            draft.backfill(name, why)


def _pass_write(draft: Draft, source: SourceStatement, written: tuple[TableName, ...]) -> None:
    """Through a trigger, a view or a function, it may have reached any table that it used."""
    if _is_harmless(draft.tables.router, source, written) or _CHECKSUM.match(source.text):
        return
    cause = (
        f"a write to {written[0]} was logged as a statement, which does not show what else it "
        "changed. If such writes reach no selected table, say so in spec.filters[].ignoreSQL"
    )
    for name, _ in draft.tables.all_tracked():
        if source.databases is None or name.schema in source.databases:
            draft.suspect(name, cause)


def _is_harmless(router: Router, source: SourceStatement, written: tuple[TableName, ...]) -> bool:
    if written and all(name.schema.lower() in SYSTEM_SCHEMAS for name in written):
        return True
    names = written or (TableName(source.database, ""),)
    return all(router.ignores_sql(name, source.text, is_ddl=False) for name in names)


def _refuse(
    router: Router, source: SourceStatement, written: tuple[TableName, ...], what: str
) -> None:
    if _is_harmless(router, source, written):
        return
    subject = ", ".join(map(str, written)) or f"database {quote(source.database)}"
    verb = source.excerpt.split(" ", 1)[0]
    raise Problem(
        "UnsupportedStatement",
        f"{what} ({verb}, on {subject}), so the rows that it changed are not known. Keep "
        "binlog_format=ROW on every connection. If it changed no selected table, leave it out "
        f"with spec.filters[].ignoreSQL. Otherwise, {_RELOAD}.",
    )
