"""The spelling of literals, shared by the load and the sync so that both write the same bytes.

They are meant for a utf8mb4 session with time_zone '+00:00' and backslash escapes on.
"""

import bisect
import hashlib
import io
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dm_operator.mysql.schema import Column
from dm_operator.mysql.schema.model import GEOMETRY_TYPES as GEOMETRY_TYPES
from dm_operator.problem import Problem

Row = tuple[bytes, ...]

NULL = b"NULL"
LONG = 1 << 20
_VALUE_OVERHEAD = 45
FLOAT_TYPES = frozenset({"float", "double"})
DATE_TYPES = frozenset({"date", "datetime", "timestamp"})
# Stored as a number, whatever SELECT shows.
NUMBERED_TYPES = frozenset({"enum", "set", "bit", "year"})
# By the width of the length that precedes the value.
BLOB_TYPES = {
    size + kind: width
    for width, size in enumerate(("tiny", "", "medium", "long"), 1)
    for kind in ("blob", "text")
}
SHORT_STRING_TYPES = frozenset({"char", "varchar", "binary", "varbinary"})
LARGE_TYPES = GEOMETRY_TYPES | {*BLOB_TYPES, "json"}
STRING_TYPES = SHORT_STRING_TYPES | GEOMETRY_TYPES | {*BLOB_TYPES, "vector"}


def introducer(column: Column) -> bytes:
    # utf8mb3 is a subset of utf8mb4, and naming it draws a deprecation warning.
    charset = "utf8mb4" if column.charset == "utf8mb3" else column.charset or "binary"
    return b"_" + charset.encode()


def string(value: bytes, prefix: bytes = b"_utf8mb4") -> bytes:
    if len(value) > LONG:
        return long_string(value, 0, len(value), prefix)
    # Escaping by the byte suits any charset: the server scans the statement as UTF-8.
    return b"%b'%b'" % (prefix, value.replace(b"\\", b"\\\\").replace(b"'", b"\\'"))


def long_string(data: bytes, start: int, size: int, prefix: bytes) -> bytes:
    """`string` of a slice, made piece by piece so that no whole copy lies between the two."""
    if start + size > len(data):
        raise ValueError("a value runs past the end")
    result = io.BytesIO()
    result.write(prefix + b"'")
    for at in range(start, start + size, LONG):
        piece = data[at : min(at + LONG, start + size)]
        result.write(piece.replace(b"\\", b"\\\\").replace(b"'", b"\\'"))
    result.write(b"'")
    return result.getvalue()


def footprint(rows: Sequence[Sequence[bytes | None]]) -> int:
    """About how much memory these rows of one table take."""
    values = sum(map(len, filter(None, itertools.chain.from_iterable(rows))))
    return values + _VALUE_OVERHEAD * len(rows) * (len(rows[0]) + 1) if rows else 0


def bounded(items: list[bytes], most_bytes: int) -> Iterator[list[bytes]]:
    """In order, as lists of about that size at the most, for a statement each."""
    ends = list(itertools.accumulate([len(item) + 3 for item in items], initial=0))
    start = 0
    while start < len(items):
        end = max(start + 1, bisect.bisect_right(ends, ends[start] + most_bytes) - 1)
        yield items[start:end]
        start = end


def string_code(value: str, column: Column) -> str:
    """`string`, inlined for generated code. `value` is a Python expression."""
    template = introducer(column) + b"'%b'"
    return rf"""{template!r} % {value}.replace(b"\\", b"\\\\").replace(b"'", b"\\'")"""


def string_bytes(literal: bytes) -> bytes:
    """The inverse of `string`."""
    body = literal[literal.index(b"'") + 1 : -1]
    return body.replace(b"\\'", b"'").replace(b"\\\\", b"\\")


def string_digest(literal: bytes) -> bytes:
    """The SHA-256 of `string_bytes` in hex, made piece by piece."""
    digest, at, end = hashlib.sha256(), literal.index(b"'") + 1, len(literal) - 1
    while at < end:
        piece = literal[at : min(at + LONG, end)]
        if (len(piece) - len(piece.rstrip(b"\\"))) % 2:  # it ends inside an escape
            piece += literal[at + len(piece) : at + len(piece) + 1]
        digest.update(string_bytes(b"'%b'" % piece))
        at += len(piece)
    return digest.hexdigest().encode()


def double(value: float) -> bytes:
    """With an exponent, since the server would read the digits alone as a DECIMAL."""
    if not math.isfinite(value):
        raise ValueError("a number is not finite")
    text = b"%r" % value
    return text if b"e" in text else text + b"e0"


def compiled(name: str, lines: list[str], helpers: dict[str, Any]) -> Callable[..., Any]:
    """The function that `lines` define. Text from a schema enters them only through `repr`."""
    scope = dict(helpers)
    exec(compile("\n".join(lines), f"<generated {name}>", "exec"), scope)
    function: Callable[..., Any] = scope[name]
    return function


def unsupported(column: Column) -> Problem:
    return Problem(
        "UnsupportedType",
        f"column {column.name!r} has the type {column.type}, which cannot be replicated. "
        "Change its type on the source, or leave the table out with spec.exclude.",
    )
