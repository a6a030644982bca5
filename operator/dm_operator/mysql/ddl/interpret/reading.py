"""What a definition's meaning depends on besides its text, and the small parts that all share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

from dm_operator.mysql.dialects import SourceDialect
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema.show_create import encoding
from dm_operator.mysql.tokens import (
    END,
    HIGH_NOT_PRECEDENCE,
    PIPES_AS_CONCAT,
    Cursor,
    Kind,
    Token,
    requoted,
    scan,
    string_value,
    text_of,
)
from dm_operator.problem import Problem

CHARSET = ("CHARACTER SET", "CHAR SET", "CHARSET")
_BY_MODE = {"|": PIPES_AS_CONCAT, "NOT": HIGH_NOT_PRECEDENCE}
_SEQUENCES = {"NEXTVAL", "LASTVAL", "NEXT", "PREVIOUS"}


def unportable(what: str) -> Problem:
    """`what` completes "it has"."""
    return Problem("UnsupportedSchema", f"it has {what}")


@dataclass(frozen=True, kw_only=True)
class Reading:
    dialect: SourceDialect
    sql_mode: int = 0
    implicit_timestamps: bool = False
    database_collation: str | None = None
    utf8mb4_collation: str | None = None
    to_utc: Callable[[str], str] = str
    """For a TIMESTAMP's default, which is written in the session's time zone."""

    def cursor(self, sql: str) -> Cursor:
        return Cursor(scan(sql, sql_mode=self.sql_mode))

    def string(self, cursor: Cursor) -> str:
        """Strings that follow each other are one."""
        parts = []
        while cursor.peek().kind is Kind.STRING:
            parts.append(string_value(cursor.next(), self.sql_mode))
        if not parts:
            raise unportable("a string in an unusual form")
        return "".join(parts)

    def word(self, cursor: Cursor) -> str:
        """The name of a charset, a collation or an engine, which may be quoted either way."""
        return cursor.next().text.strip("`'\"")

    def collation(self, charset: str | None, collation: str | None) -> str:
        charset = charset and {"utf8": "utf8mb3"}.get(charset.lower(), charset.lower())
        if collation and collation.lower().startswith("uca"):  # MariaDB's suit any charset
            return f"{charset or 'utf8mb4'}_{collation.lower()}"
        if charset == "utf8mb4" and not collation:
            return self.utf8mb4_collation or self.dialect.utf8mb4_collation
        return encoding(charset, collation and collation.lower())[1]

    def expression(self, tokens: Iterable[Token]) -> str:
        """With the quotes that any session reads alike."""
        found = []
        for token in tokens:
            if self.sql_mode & _BY_MODE.get(token.key, 0):
                raise unportable("an expression whose meaning depends on sql_mode")
            if token.key in _SEQUENCES:
                raise unportable("a default that is taken from a sequence")
            found.append(requoted(token, self.sql_mode))
        return text_of(found)


def with_names(expression: str, names: Mapping[str, str]) -> str:
    """With its columns quoted, and renamed from lower case. MySQL 8 reserves more words."""
    return text_of(
        token._replace(text=quote(names[name]))
        if (name := (token.name or "").lower()) in names and after.key != "("
        else token
        for token, after in pairwise([*scan(expression), END])
    )
