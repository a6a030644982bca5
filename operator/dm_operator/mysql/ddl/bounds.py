"""Partition bounds that are written as times, and so depend on the session's time zone."""

from collections.abc import Iterator
from itertools import pairwise

from dm_operator.mysql.tokens import Cursor, located, requoted, text_of


def timed_bounds(sql: str, sql_mode: int, server_version: int) -> Iterator[tuple[slice, str]]:
    """Where each is in the statement, with its call as any session reads it."""
    found = list(located(sql, sql_mode=sql_mode, server_version=server_version))
    tokens = [token for _, token in found]
    cursor = Cursor(tokens)
    keys = pairwise(token.key for token in tokens)
    bounds = (at for at, pair in enumerate(keys) if pair in (("LESS", "THAN"), ("VALUES", "IN")))
    cursor.position = next(bounds, len(tokens))
    while not cursor.done:
        start = cursor.position
        if cursor.next().key == "UNIX_TIMESTAMP" and cursor.at("("):
            cursor.group()
            call = text_of(requoted(token, sql_mode) for token in tokens[start : cursor.position])
            yield slice(found[start][0], found[cursor.position - 1][0] + 1), call
