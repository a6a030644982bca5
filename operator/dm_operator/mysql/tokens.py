"""SQL text as tokens, so that a word inside a name, a string or a comment is never a keyword."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from dm_operator.mysql.names import quote
from dm_operator.problem import Problem

REAL_AS_FLOAT, PIPES_AS_CONCAT, ANSI_QUOTES, ORACLE = 1, 1 << 1, 1 << 2, 1 << 9
NO_BACKSLASH_ESCAPES, HIGH_NOT_PRECEDENCE, TIME_TRUNCATE_FRACTIONAL = 1 << 20, 1 << 29, 1 << 32
MARIADB = 100000
"""Its versions begin here."""


class Kind(Enum):
    WORD = auto()
    NAME = auto()
    STRING = auto()
    SYMBOL = auto()
    END = auto()


class Token(NamedTuple):
    """`key` is what grammar matches on: a symbol, a bare word in upper case, or "" for the rest."""

    kind: Kind
    text: str
    key: str = ""
    spaced: bool = True

    @property
    def name(self) -> str | None:
        """What it would name, if it can be a name."""
        if self.kind is Kind.NAME:
            return self.text[1:-1].replace(self.text[0] * 2, self.text[0])
        return self.text if self.kind is Kind.WORD else None


END = Token(Kind.END, "")

_LETTER = r"[0-9A-Za-z_$\x80-\U0010ffff]"
_WORD = re.compile(rf"{_LETTER}+")
_QUALIFIES = re.compile(rf"\.{_LETTER}")
_BLANK = re.compile(r"(?:[\x00-\x20]+|#[^\n]*|--(?![^\x00-\x20\x7f])[^\n]*)++")
_VERSIONED = re.compile(r"/\*(M?)!([0-9]{6}(?=\s)|[0-9]{5})?")
_PLAIN = {q: re.compile(f"{q}(?:[^{q}]+|{q}{q})*+{q}") for q in "'\"`"}
_ESCAPED = {q: re.compile(rf"{q}(?:[^{q}\\]+|\\.|{q}{q})*+{q}", re.DOTALL) for q in "'\""}
_UNESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_UNESCAPES |= {"%": "\\%", "_": "\\_"}
_ESCAPES = str.maketrans({"'": "''", "\\": "\\\\", "\0": "\\0", "\n": "\\n", "\r": "\\r"})


def unreadable(why: str) -> Problem:
    """Never quotes the statement, which may hold a password."""
    return Problem(
        "UnreadableStatement",
        f"cannot parse a SQL statement: {why}. "
        "Apply it to the target yourself, and skip it with a filters[].ignoreSQL rule.",
    )


def scan(sql: str, *, sql_mode: int = 0, server_version: int = 99999) -> Iterator[Token]:
    """Comments vanish, except that those which `server_version` would run are opened."""
    return (token for _, token in located(sql, sql_mode=sql_mode, server_version=server_version))


def located(
    sql: str, *, sql_mode: int = 0, server_version: int = 99999
) -> Iterator[tuple[int, Token]]:
    """As `scan`, with where each token begins."""
    at, spaced, versioned = 0, False, False
    while at < len(sql):
        if blank := _BLANK.match(sql, at):
            at, spaced = blank.end(), True
        elif versioned and sql.startswith("*/", at):
            at, spaced, versioned = at + 2, True, False
        elif sql.startswith("/*", at):
            opening = _VERSIONED.match(sql, at)
            if opening and max(int(opening[2] or 0), MARIADB * len(opening[1])) <= server_version:
                at, spaced, versioned = opening.end(), True, True
            elif (close := sql.find("*/", at + 2)) >= 0:
                at, spaced = close + 2, True
            else:
                raise unreadable("a comment is never closed")
        else:
            token = _token(sql, at, sql_mode, spaced)
            yield at, token
            at, spaced = at + len(token.text), False


def _token(sql: str, at: int, sql_mode: int, spaced: bool) -> Token:
    first = sql[at]
    if word := _WORD.match(sql, at):
        # Next to a dot, even a reserved word is a name.
        qualified = sql[at - 1 : at] == "." or _QUALIFIES.match(sql, word.end())
        key = word[0].upper() if word[0].isascii() and not qualified else ""
        return Token(Kind.WORD, word[0], key, spaced)
    if first not in _PLAIN:
        return Token(Kind.SYMBOL, first, first, spaced)
    name = first == "`" or (first == '"' and sql_mode & ANSI_QUOTES)
    quoted = (_PLAIN if name or sql_mode & NO_BACKSLASH_ESCAPES else _ESCAPED)[first].match(sql, at)
    if not quoted:
        raise unreadable("a quote is never closed")
    return Token(Kind.NAME if name else Kind.STRING, quoted[0], "", spaced)


def text_of(tokens: Iterable[Token]) -> str:
    """Minus signs are kept apart: before the space that a comment leaves, two would open one."""
    return "".join(
        " " * (token.spaced or last.key == token.key == "-") + token.text
        for last, token in pairwise((END, *tokens))
    ).lstrip(" ")


def string_value(token: Token, sql_mode: int = 0) -> str:
    mark, inside = token.text[0], token.text[1:-1]
    if sql_mode & NO_BACKSLASH_ESCAPES:
        return inside.replace(mark * 2, mark)
    return re.sub(
        rf"{mark}{mark}|\\(.)",
        lambda found: _UNESCAPES.get(found[1], found[1]) if found[1] else mark,
        inside,
        flags=re.DOTALL,
    )


def literal(value: str) -> str:
    """The inverse of `string_value`. Bytes that are not text (surrogate escapes) become hex."""
    if re.search("[\udc80-\udcff]", value):
        return f"x'{value.encode(errors='surrogateescape').hex()}'"
    return f"'{value.translate(_ESCAPES)}'"


def requoted(token: Token, sql_mode: int) -> Token:
    """With the quotes that a session of the default sql_mode reads alike."""
    if token.kind is Kind.STRING:
        return token._replace(text=literal(string_value(token, sql_mode)))
    return token._replace(text=quote(token.name or "")) if token.kind is Kind.NAME else token


class Cursor:
    """Walks tokens, and scans no further than it is asked to look."""

    def __init__(self, tokens: Iterable[Token]) -> None:
        self._unread = iter(tokens)
        self.tokens: list[Token] = []
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        while len(self.tokens) <= self.position + ahead:
            if (token := next(self._unread, END)) is END:
                return END
            self.tokens.append(token)
        return self.tokens[self.position + ahead]

    @property
    def done(self) -> bool:
        return self.peek() is END

    def next(self) -> Token:
        if (token := self.peek()) is END:
            raise unreadable("it ends too early")
        self.position += 1
        return token

    def at(self, *phrases: str) -> str:
        """The first of the phrases (keys, separated by spaces) that comes next, or ""."""
        for phrase in phrases:
            if all(self.peek(ahead).key == key for ahead, key in enumerate(phrase.split())):
                return phrase
        return ""

    def take(self, *phrases: str) -> str:
        phrase = self.at(*phrases)
        self.position += len(phrase.split())
        return phrase

    def expect(self, *phrases: str) -> str:
        if phrase := self.take(*phrases):
            return phrase
        raise unreadable(f"expected {' or '.join(phrases)}")

    def name(self) -> str:
        if (name := self.next().name) is None:
            raise unreadable("expected a name")
        return name

    def qualified_name(self) -> tuple[str | None, str]:
        first = self.name()
        return (first, self.name()) if self.take(".") else (None, first)

    def unit(self) -> list[Token]:
        """One token, or a whole parenthesis."""
        start, depth = self.position, 0
        while True:
            key = self.next().key
            depth += (key == "(") - (key == ")")
            if depth <= 0:
                return self.tokens[start : self.position]

    def group(self) -> list[Token]:
        """What the next parenthesis holds."""
        if not self.at("("):
            raise unreadable("expected a parenthesis")
        return self.unit()[1:-1]

    def until(self, *phrases: str) -> list[Token]:
        """Up to the first of the phrases outside parentheses, or to the end."""
        start = self.position
        while not self.done and not self.at(*phrases):
            self.unit()
        return self.tokens[start : self.position]

    def items(self) -> list["Cursor"]:
        """The comma-separated members of the next parenthesis."""
        inner, items = Cursor(self.group()), []
        while not inner.done:
            items.append(Cursor(inner.until(",")))
            inner.take(",")
        return items

    def names(self) -> tuple[str, ...]:
        return tuple(item.name() for item in self.items())
