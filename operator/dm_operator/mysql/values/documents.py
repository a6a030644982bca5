"""JSON documents as literals: text where the server would parse it back exactly, else SQL.

Text loses a DECIMAL's type, dates and blobs, and whether an integer is unsigned. MySQL's parser
also misrounds long doubles: 0.9999999999999999 becomes 1.0. Only such leaves, and the containers
above them, become expressions. A node is its JSON text as `bytes`, or an `Expression`.
"""

import io
import re
from collections.abc import Iterable, Sequence

from dm_operator.mysql.values import literals
from dm_operator.problem import Problem

# The parser calls an integer unsigned exactly when it is larger than this.
LARGEST_PARSED_AS_SIGNED = 2**32 - 1

_MANY = 1000
_SPECIAL = re.compile(rb'["\\\x00-\x1f]')
_ESCAPES = {bytes([code]): b"\\u%04x" % code for code in range(32)} | {
    bytes([code]): b"\\%c" % letter
    for code, letter in zip(b'"\\\b\f\n\r\t', b'"\\bfnrt', strict=True)
}
_VARBINARY, _BIT, _BINARY = 15, 16, 254
_BLOBS = {249: b"TINYBLOB", 250: b"MEDIUMBLOB", 251: b"LONGBLOB", 252: b"BLOB"}


class Expression(bytes):
    """SQL for a node that JSON text cannot carry."""


def literal(node: bytes) -> bytes:
    return as_json(node) if type(node) is Expression else literals.string(node)


def as_json(node: bytes) -> bytes:
    """SQL of type JSON, which functions take as a document rather than as a string."""
    if type(node) is not Expression:
        node = literals.string(node)
    elif node.startswith(b"JSON_"):
        return bytes(node)
    return b"CAST(%b AS JSON)" % node


def array(items: Sequence[bytes]) -> bytes:
    if Expression in map(type, items):
        return Expression(b"JSON_ARRAY(%b)" % b",".join(map(_argument, items)))
    return _enclosed(b"[", items, b"]") if len(items) > _MANY else b"[%b]" % b", ".join(items)


def members(keys: Sequence[bytes], items: Sequence[bytes]) -> bytes:
    pairs = zip(keys, items, strict=True)
    if Expression in map(type, items):
        arguments = [b"%b,%b" % (literals.string(key), _argument(item)) for key, item in pairs]
        return Expression(b"JSON_OBJECT(%b)" % b",".join(arguments))
    return _enclosed(b"{", (b"%b: %b" % (string(key), item) for key, item in pairs), b"}")


def _enclosed(opening: bytes, items: Iterable[bytes], closing: bytes) -> bytes:
    """One by one, since a join of a million items would take more memory than they do."""
    text, separator = io.BytesIO(), b""
    text.write(opening)
    for item in items:
        text.write(separator)
        text.write(item)
        separator = b", "
    text.write(closing)
    return text.getvalue()


def _argument(node: bytes) -> bytes:
    return node if type(node) is Expression else as_json(node)


def string(value: bytes) -> bytes:
    if _SPECIAL.search(value):
        value = value.replace(b"\\", b"\\\\")
        for character in (c for c in _ESCAPES if c in value and c != b"\\"):
            value = value.replace(character, _ESCAPES[character])
    return b'"%b"' % value


def integer(value: int, *, unsigned: bool) -> bytes:
    if unsigned == (value > LARGEST_PARSED_AS_SIGNED):
        return b"%d" % value
    return Expression(b"CAST(%d AS UNSIGNED)" % value if unsigned else b"%d" % value)


def double(value: float) -> bytes:
    # Up to 15 digits, the parser divides two exact doubles, and that rounds correctly.
    text = literals.double(value)
    return text[:-2] if len(text) <= 18 and text.endswith(b"e0") else Expression(text)


def decimal(digits: bytes) -> bytes:
    return Expression(digits if b"." in digits else b"CAST(%b AS DECIMAL(65,0))" % digits)


def temporal(kind: str, text: bytes) -> bytes:
    """`kind` is what JSON_TYPE says: DATE, TIME, DATETIME or TIMESTAMP."""
    if kind == "TIMESTAMP":
        return _from_column(b"TIMESTAMP(6)", literals.string(text))
    if kind == "TIME" and int(text.lstrip(b"-").partition(b":")[0]) >= 32:
        return _long_time(text)
    precision = b"" if kind == "DATE" else b"(6)"
    return Expression(b"CAST('%b' AS %b%b)" % (text, kind.encode(), precision))


def _long_time(text: bytes) -> bytes:
    """As it makes JSON of a TIME, MySQL 8 turns each 32 hours into 24. Allow for that."""
    hours, rest = text.lstrip(b"-").split(b":", 1)
    inflated = int(hours) + 8 * ((int(hours) - 8) // 24)
    shrinks = b"CONCAT(JSON_ARRAY(TIME'32:00:00')) NOT LIKE '%32%'"
    given = b"IF(%b,'%b%d:%b','%b')" % (shrinks, b"-" * text.startswith(b"-"), inflated, rest, text)
    # Until it has been stored, such a value also prints wrongly.
    return _from_column(b"JSON", b"CAST(%b AS TIME(6))" % given)


def opaque(field_type: int, value: bytes) -> bytes:
    """Bytes that remember the type of the column they came from."""
    binary = literals.string(value, b"_binary")
    if field_type == _VARBINARY:
        return Expression(binary)
    if field_type == _BIT:
        return _from_column(b"BIT(%d)" % (8 * len(value)), b"%d" % int.from_bytes(value))
    if field_type == _BINARY:
        return _from_column(b"BINARY(%d)" % len(value), binary)
    if field_type in _BLOBS:
        return _from_column(_BLOBS[field_type], binary)
    raise Problem(
        "UnsupportedValue",
        f"a JSON document holds an opaque value of MySQL type {field_type}, which SQL cannot "
        "rebuild. Rewrite that value on the source and raise reload.serial, "
        "or leave the table out with spec.exclude.",
    )


def _from_column(column_type: bytes, value: bytes) -> bytes:
    """No CAST gives these types, but a column of JSON_TABLE has them."""
    return Expression(
        b"(SELECT CAST(v AS JSON) FROM JSON_TABLE(JSON_ARRAY(%b),'$[0]' "
        b"COLUMNS(v %b PATH '$' ERROR ON ERROR)) t)" % (value, column_type)
    )
