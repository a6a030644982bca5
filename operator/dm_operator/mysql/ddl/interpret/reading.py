"""What a definition's meaning depends on besides its text, and the small parts that all share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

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
_BEFORE_VALUE = {"AND", "OR", "XOR", "NOT", "DIV", "MOD", "LIKE", "RLIKE", "REGEXP", "BETWEEN"}
_BEFORE_VALUE |= {"CASE", "WHEN", "THEN", "ELSE", "INTERVAL", "BINARY", "IN", "FROM", "FOR"}
_BEFORE_VALUE |= {"LEADING", "TRAILING", "BOTH"}
_NEVER_NAMES = _BEFORE_VALUE | {"NULL", "TRUE", "FALSE", "PARTITION", "SUBPARTITION", "MAXVALUE"}
_UNIT_FIRST = ("EXTRACT", "TIMESTAMPADD", "TIMESTAMPDIFF", "GET_FORMAT")
# MySQL's own JSON_VALUE gives "true" for 1, and text for an object or an array.
_JSON_VALUE = (
    "(CASE JSON_TYPE({0}) WHEN 'BOOLEAN' THEN IF(JSON_UNQUOTE({0}) = 'true', '1', '0') "
    "WHEN 'NULL' THEN NULL WHEN 'OBJECT' THEN NULL WHEN 'ARRAY' THEN NULL "
    "ELSE JSON_UNQUOTE({0}) END)"
)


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
        return text_of(_with_scalars(found) if self.dialect.json_is_text else found)


def with_calls(
    tokens: Iterable[Token], function: str, instead: Callable[[list[Token]], str | None]
) -> list[Token]:
    """With each call of the function replaced by the SQL, if any, that its arguments give."""
    cursor, found = Cursor(tokens), []
    while not cursor.done:
        start = cursor.position
        if (token := cursor.next()).key == function and cursor.at("("):
            if sql := instead(with_calls(cursor.group(), function, instead)):
                first, *rest = scan(sql)
                found += [first._replace(spaced=token.spaced), *rest]
                continue
            cursor.position = start + 1
        found.append(token)
    return found


def _with_scalars(tokens: list[Token]) -> list[Token]:
    return with_calls(
        tokens, "JSON_VALUE", lambda given: _JSON_VALUE.format(f"JSON_EXTRACT({text_of(given)})")
    )


def with_names(expression: str, names: Mapping[str, str]) -> str:
    """With its columns quoted, and renamed from lower case. MySQL 8 reserves more words."""
    tokens = [END, END, *scan(expression), END]
    return text_of(
        token._replace(text=quote(names[name]))
        if (name := (token.name or "").lower()) in names and _is_column(tokens[at : at + 4])
        else token
        for at, token in enumerate(tokens[2:-1])
    )


def _is_column(around: Sequence[Token]) -> bool:
    """A word such as DATE, DAY or ENGINE is a column only where a value is due."""
    earlier, last, token, after = around
    if token.kind is Kind.NAME:
        return after.key != "(" and last.key not in ("PARTITION", "SUBPARTITION")
    due = last is END or last.key in _BEFORE_VALUE or (last.kind is Kind.SYMBOL and last.key != ")")
    unit = earlier.key in _UNIT_FIRST and last.key == "("
    leads = after.key == "(" or after.kind is Kind.STRING
    return due and not (unit or leads or token.key in _NEVER_NAMES or token.text.isdecimal())
