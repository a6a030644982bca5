"""A statement from the binlog, with the session settings that give it its meaning."""

from dataclasses import dataclass, replace
from typing import Self

from dm_operator.api.task import Override
from dm_operator.ledger.records import Logged
from dm_operator.mysql.binlog.events import QueryContext
from dm_operator.mysql.ddl.statements import Dml, Statement, Unknown, Unreplicated
from dm_operator.mysql.tokens import ANSI_QUOTES, END, NO_BACKSLASH_ESCAPES, scan

UTF8MB4 = 45
"""The id of a collation of it."""
_STRICT_MODES = 3 << 21


@dataclass(frozen=True, kw_only=True)
class SourceStatement:
    sql: bytes
    database: str
    context: QueryContext
    charset: str
    text: str
    parsed: Statement
    failed: bool = False
    """It ended in an error on the source, with part of its work done."""
    databases: tuple[str, ...] | None = None
    """As in `Query`."""
    override: Override | None = None
    """With one, the statement is tracked, and does not run on the target."""

    @property
    def excerpt(self) -> str:
        if isinstance(self.parsed, Dml | Unknown | Unreplicated):  # it may hold a row's values
            return next(scan(self.text), END).key or "A statement"
        text = " ".join(self.text.encode(errors="replace").decode().split())
        return text if len(text) <= 200 else text[:200] + "…"

    @property
    def strict(self) -> bool:
        """Whether the source would have failed rather than cut a value to fit."""
        return bool(self.context.sql_mode & _STRICT_MODES)

    def canonical(self) -> Self:
        """For running SQL that is spelled as the server prints it, with this one's effects."""
        mode = self.context.sql_mode & ~(ANSI_QUOTES | NO_BACKSLASH_ESCAPES)
        context = replace(self.context, sql_mode=mode, connection_collation=UTF8MB4)
        return replace(self, charset="utf8mb4", context=context)

    def logged(self) -> Logged:
        return Logged(sql=self.sql, database=self.database, context=self.context)
