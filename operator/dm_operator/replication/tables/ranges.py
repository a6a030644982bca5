"""Ranges of a table's key. Only the server knows a collation's order, so it does the comparing."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from dm_operator.ledger.records import Bound, Range
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import INTEGER_BITS, Column, TableSchema
from dm_operator.mysql.values.compare import orderable, ordered

T = TypeVar("T")

_KEYS_A_QUERY = 200


def chunk_key(schema: TableSchema) -> tuple[Column, ...]:
    """The key to cut a table along; empty if its index cannot give rows in that order."""
    indexed = schema.ordered_by([column.name for column in schema.key])
    plain = all(orderable(column) and not column.generated for column in schema.key)
    # An index cannot seek to the labels above an ENUM's.
    return schema.key if indexed and plain and schema.key[0].type != "enum" else ()


def within(key: Sequence[Column], span: Range, value: Bound | None = None) -> bytes:
    """SQL for whether a row, or else the given key value, lies in the range."""
    subjects = _ordered(key, value) if value else [quote(column.name).encode() for column in key]
    low, high = span
    tests = []
    if low:
        tests.append(_compare(subjects, _ordered(key, low), b">", b">"))
    if high:
        tests.append(_compare(subjects, _ordered(key, high), b"<", b"<="))
    return b" AND ".join(tests) or b"TRUE"


def cut(
    select: Callable[[bytes], Sequence[T]],
    table: TableName,
    key: Sequence[Column],
    span: Range,
    rows: int,
) -> T | None:
    """The row that ends a chunk of so many rows from the start of the range, if it has more.

    `select` reads the table's key, given what follows WHERE.
    """
    # Qualified, or a name would mean the select list's expression.
    order = ", ".join(f"{quote(table.table)}.{quote(column.name)}" for column in key).encode()
    found = select(b"%b ORDER BY %b LIMIT 2 OFFSET %d" % (within(key, span), order, rows - 1))
    return found[0] if len(found) == 2 else None


def without(todo: Sequence[Range], done: Range) -> tuple[Range, ...]:
    """What is left of ranges that were cut at the bounds of `done`, with neighbours joined."""
    left: list[Range] = []
    for span in todo:
        if span == done:
            continue
        if left and left[-1][1] == span[0]:
            span = (left.pop()[0], span[1])
        left.append(span)
    return tuple(left)


def copied(
    source: Connection, key: Sequence[Column], todo: Sequence[Range], values: Sequence[Bound]
) -> set[Bound]:
    """The key values that lie in none of the ranges."""
    if all(column.type in INTEGER_BITS for column in key):
        spans = [(low and _numbers(low), high and _numbers(high)) for low, high in todo]
        return {
            value
            for value, number in zip(values, map(_numbers, values), strict=True)
            if not any(
                (not low or number > low) and (not high or number <= high) for low, high in spans
            )
        }
    found: set[Bound] = set()
    for start in range(0, len(values), _KEYS_A_QUERY):
        some = values[start : start + _KEYS_A_QUERY]
        tests = [b" OR ".join(within(key, span, value) for span in todo) for value in some]
        (answers,) = source.rows(b"SELECT " + b",".join(b"(%b) AS t" % test for test in tests))
        found.update(value for value, waiting in zip(some, answers, strict=True) if not waiting)
    return found


def _numbers(bound: Bound) -> tuple[int, ...]:
    return tuple(map(int, bound))


def _ordered(key: Sequence[Column], bound: Bound) -> list[bytes]:
    return [ordered(column, literal) for column, literal in zip(key, bound, strict=True)]


def _compare(left: list[bytes], right: list[bytes], strict: bytes, last: bytes) -> bytes:
    """Spelled out, because MySQL uses no index for (a, b) > (1, 2)."""
    if len(left) == 1:
        return b"%b %b %b" % (left[0], last, right[0])
    rest = _compare(left[1:], right[1:], strict, last)
    return b"(%b %b %b OR %b = %b AND %b)" % (left[0], strict, right[0], left[0], right[0], rest)
