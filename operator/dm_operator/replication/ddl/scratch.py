"""Finding what a statement makes of a table, by running it on an empty copy at the target.

No parser knows all that a server does with DDL, and the source has moved on by the time we ask.
"""

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from dm_operator.ledger.locks import ledger_lock
from dm_operator.ledger.session import LENIENT_MODE, STRICT_MODE, Session
from dm_operator.mysql.ddl.statements import AlterTable, CreateTable
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.mysql.schema.generated_names import CHECK, checks_renamed
from dm_operator.replication.stream.source_session import SourceSession
from dm_operator.replication.stream.statement import SourceStatement

Answers = deque[tuple[object, str]]
"""The latest definitions with what led to each, since shards repeat each other."""


class ScratchTable:
    """Its definitions have no foreign keys."""

    def __init__(self, session: Session, source: SourceSession, answers: Answers) -> None:
        self._session = session
        self._name = TableName(session.ledger, "scratch")
        self._source = source
        self._answers = answers

    def created(
        self, statement: SourceStatement, create: CreateTable, collation: str | None
    ) -> str:
        sql = create.render(self._name, parent=_nowhere, scratch=True, default_collation=collation)
        return self._run(statement, create.table, None, sql)

    def altered(
        self, statement: SourceStatement, alter: AlterTable, name: TableName, before: str
    ) -> str:
        schema = parse_create_table(checks_renamed(before, name, self._name))
        schema = replace(schema, foreign_keys=())
        theirs, ours = CHECK.format(name.table), CHECK.format(self._name.table)
        clauses = tuple(replace(c, sql=c.sql.replace(theirs, ours)) for c in alter.clauses)
        sql = replace(alter, clauses=clauses).render(
            self._name, parent=_nowhere, scratch=True, before=schema
        )
        return self._run(statement, name, schema, sql) if sql else before

    def _run(
        self, statement: SourceStatement, name: TableName, before: TableSchema | None, sql: str
    ) -> str:
        question = (before, sql, replace(statement.context, timestamp=0))
        answer = next((said for asked, said in self._answers.copy() if asked == question), None)
        if answer is None:
            with self._scratch(before):
                self._source.run(self._session, statement, sql)
                answer = definition(self._session.target, self._name) or ""
            self._answers.appendleft((question, answer))
        return checks_renamed(answer, self._name, name)

    @contextlib.contextmanager
    def _scratch(self, schema: TableSchema | None) -> Iterator[None]:
        """One for all of a ledger's tasks, because constraint names are unique in a database."""
        session = self._session
        with session.locked(ledger_lock(session.ledger, "scratch")):
            session.ddl(f"DROP TABLE IF EXISTS {self._name.sql}")
            if schema:
                # Labels that the source printed as "?" may repeat.
                session.target.execute(f"SET sql_mode = '{LENIENT_MODE}'")
                try:
                    session.ddl(schema.create_sql(self._name))
                finally:
                    session.target.execute(f"SET sql_mode = '{STRICT_MODE}'")
            yield
            session.ddl(f"DROP TABLE {self._name.sql}")


def _nowhere(_: TableName) -> None:
    return None
