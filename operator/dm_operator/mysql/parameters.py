"""The collations of a routine's parameters and variables, which its text may leave unsaid. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from dm_operator.mysql.tokens import Cursor, Token

_TEXT_TYPES = {"CHAR", "VARCHAR", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT", "ENUM"}
_SETTLED = {"COLLATE", "BINARY", "ASCII", "UNICODE", "NATIONAL"}


def declares_text(tokens: Sequence[Token]) -> bool:
    return any(
        token.key in _TEXT_TYPES and before.key not in ("AS", "RETURNS")
        for before, token in pairwise(tokens)
    )


def with_collations(
    text: str, located: Sequence[tuple[int, Token]], actual: Mapping[int, str], default: str
) -> str:
    """The text from its parameters on, naming each collation that MySQL 8 would not choose.

    A parameter took the default of its creator's current schema, and utf8mb4 had another before 8.
    `actual` has them by position, in which the result is 0.
    """
    tokens, found = [token for _, token in located], []
    for position, span in _types(tokens):
        keys, its = {token.key for token in tokens[span]}, actual.get(position)
        if its and keys & {*_TEXT_TYPES, "SET"} and not keys & _SETTLED:
            at, last = located[span.stop - 1]
            if not keys & {"CHARSET", "CHARACTER"}:
                said = f" CHARSET {its.partition('_')[0]} COLLATE {its}" * (its != default)
            else:
                said = f" COLLATE {its}" * (its == "utf8mb4_general_ci")
            found.append((at + len(last.text), said))
    for at, said in reversed(found):
        text = text[:at] + said + text[at:]
    return text


def _types(tokens: Sequence[Token]) -> Iterator[tuple[int, slice]]:
    cursor, position = Cursor(tokens), 0
    while cursor.take("(", ","):
        start, position = cursor.position, position + 1
        cursor.until(",", ")")
        yield position, slice(start, cursor.position)
    cursor.take(")")
    if cursor.take("RETURNS"):  # the server prints this type, with a CHARSET if it is text
        start = cursor.position
        cursor.next()
        if cursor.at("("):
            cursor.group()
        if cursor.take("CHARSET") and cursor.next() and not cursor.at("COLLATE"):
            yield 0, slice(start, cursor.position)
