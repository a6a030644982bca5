"""Finding what a statement makes of a table, by running it on an empty copy at the target.

No parser knows all that a server does with DDL, and the source has moved on by the time we ask.
"""

import contextlib
import itertools
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from dm_operator.ledger.locks import lock_name
from dm_operator.ledger.schema import SCHEMA
from dm_operator.ledger.session import LENIENT_MODE, STRICT_MODE, Session
from dm_operator.mysql.ddl.statements import AlterTable, CreateTable
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.replication.stream.statement import SourceStatement

_SCRATCH = TableName(SCHEMA, "scratch")
_CHECK_PREFIX = "{}_chk_"
_CHECK_NAME = re.compile(r"(?<=^  CONSTRAINT )`(?:[^`]|``)*`(?= CHECK )", re.M)


class Oracle:
    """Its definitions have no foreign keys."""

    def __init__(self, session: Session, answers: deque[tuple[object, str]]) -> None:
        self._session = session
        self._answers = answers

    def created(
        self, statement: SourceStatement, create: CreateTable, collation: str | None
    ) -> str:
        sql = create.render(_SCRATCH, parent=_nowhere, scratch=True, default_collation=collation)
        return self._run(statement, create.table, None, sql)

    def altered(self, statement: SourceStatement, name: TableName, before: str) -> str:
        alter = statement.parsed
        assert isinstance(alter, AlterTable)
        schema = parse_create_table(renamed(before, name, _SCRATCH))
        schema = replace(schema, foreign_keys=())
        # Generated names follow the table's.
        clauses = tuple(
            replace(c, sql=c.sql.replace(_CHECK_PREFIX.format(name.table), "scratch_chk_"))
            for c in alter.clauses
        )
        sql = replace(alter, clauses=clauses).render(
            _SCRATCH, parent=_nowhere, scratch=True, before=schema
        )
        return self._run(statement, name, schema, sql) if sql else before

    def _run(
        self, statement: SourceStatement, name: TableName, before: TableSchema | None, sql: str
    ) -> str:
        question = (before, sql, replace(statement.context, timestamp=0))
        answer = next((said for asked, said in self._answers.copy() if asked == question), None)
        if answer is None:
            with self._scratch(before):
                statement.run(self._session, sql)
                answer = definition(self._session.target, _SCRATCH) or ""
            self._answers.appendleft((question, answer))
        return renamed(answer, _SCRATCH, name)

    @contextlib.contextmanager
    def _scratch(self, schema: TableSchema | None) -> Iterator[None]:
        """One table for all tasks, because constraint names are unique in a database."""
        session = self._session
        with session.locked(lock_name("scratch")):
            session.ddl(f"DROP TABLE IF EXISTS {_SCRATCH.sql}")
            if schema:
                # Labels that the source printed as "?" may repeat.
                session.target.execute(f"SET sql_mode = '{LENIENT_MODE}'")
                try:
                    session.ddl(schema.create_sql(_SCRATCH))
                finally:
                    session.target.execute(f"SET sql_mode = '{STRICT_MODE}'")
            yield
            session.ddl(f"DROP TABLE {_SCRATCH.sql}")


def renamed(text: str, old: TableName, new: TableName) -> str:
    """A definition under another name, which the generated names of its checks follow."""
    before, after = (quote(_CHECK_PREFIX.format(name.table))[:-1] for name in (old, new))
    return text.replace(f"CONSTRAINT {before}", f"CONSTRAINT {after}")


def copied(text: str, new: TableName) -> str:
    """A definition as CREATE TABLE ... LIKE repeats it, with new names for all its checks."""
    names = (quote(f"{_CHECK_PREFIX.format(new.table)}{n}") for n in itertools.count(1))
    return _CHECK_NAME.sub(lambda _: next(names), text)


def _nowhere(_: TableName) -> None:
    return None
