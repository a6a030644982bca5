"""What the handlers of one source statement work with."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dm_operator.api.task import EventKind
from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import database_collations
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.ddl.journal import Steps
from dm_operator.replication.ddl.scratch import Oracle
from dm_operator.replication.stream.statement import SourceStatement
from dm_operator.replication.tables.tracked import Scope


@dataclass(frozen=True, kw_only=True)
class Step:
    """`change` names the statement by its place in the binlog."""

    scope: Scope
    source: Connection
    oracle: Oracle
    steps: Steps
    statement: SourceStatement
    change: str
    part: str = ""
    """What tells a nested step from the others of its statement."""

    @property
    def attempt(self) -> Attempt:
        return self.scope.attempt

    @property
    def session(self) -> Session:
        return self.scope.session

    @property
    def altering(self) -> str:
        """The journal's name for its ALTER of the target."""
        return f"alter {self.change}"

    def nested(self, statement: SourceStatement, number: int) -> "Step":
        """For an earlier statement that takes effect with this one."""
        part = f"+{number}"
        return replace(self, statement=statement, change=self.change + part, part=part)

    def ignored(self, name: TableName, *kinds: EventKind) -> bool:
        router = self.attempt.router
        filtered = any(router.ignores(name, kind) for kind in kinds)
        if filtered or router.ignores_sql(name, self.statement.text):
            self.attempt.notice("StatementFiltered", f"a filter left out {self.statement.excerpt}")
            return True
        return False

    def collation(self, database: str) -> str | None:
        known = self.attempt.catalog.subtask.collations.get(database)
        return known or database_collations(self.source).get(database)

    def keep_merged(self, name: TableName, target: TableName) -> None:
        self.attempt.notice(
            "ShardRowsKept",
            f"{target} merges several tables, so it keeps the rows of {name} after "
            f"{self.statement.excerpt}. Delete them there if they should go, or reload it.",
            warning=True,
        )

    @contextlib.contextmanager
    def explaining(self, name: TableName | None) -> Iterator[None]:
        try:
            yield
        except SqlError as error:
            if error.transient:
                raise
            subject = f" for {name}" if name else ""
            raise Problem(
                "DDLFailed",
                f"cannot apply {self.statement.excerpt}{subject}: {error.message}. Mend the "
                "target, or leave the statement out with a rule in spec.filters.",
            ) from None
