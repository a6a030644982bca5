"""A column's default, as the value that the server stores for it."""

import datetime as dt
import re
import struct
from decimal import ROUND_HALF_UP, Context, Decimal, InvalidOperation

from dm_operator.mysql.codecs import codec
from dm_operator.mysql.ddl.interpret.reading import Reading, unportable
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import BINARY_TYPES, INTEGER_BITS, TEXT_TYPES, Column
from dm_operator.mysql.tokens import (
    TIME_TRUNCATE_FRACTIONAL,
    Cursor,
    Kind,
    Token,
    literal,
    text_of,
)

Value = str | bytes | Decimal

_NOW = ("CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?", re.I)
_MOMENT = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)(?:[ T](\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d*))?)?)?")
_DURATION = re.compile(r"(-?\d+):(\d\d)(?::(\d\d)(?:\.(\d*))?)?")
_WIDE = Context(prec=100, rounding=ROUND_HALF_UP)


def take_default(cursor: Cursor) -> list[Token]:
    """The tokens of the value that follows DEFAULT or ON UPDATE."""
    if cursor.at("("):
        return cursor.unit()
    start = cursor.position
    cursor.take("-", "+")
    number = cursor.peek().text[:1] in (*"0123456789", ".")
    cursor.next()
    while not cursor.done:
        token, last = cursor.peek(), cursor.tokens[cursor.position - 1]
        introduced = token.kind is Kind.STRING and not number
        radix = last.text.startswith("_") and token.text[0] in "0xXbB"
        if not (introduced or radix or token.key == "(" or (number and not token.spaced)):
            break
        cursor.unit()
    return cursor.tokens[start : cursor.position]


def default_of(column: Column, tokens: list[Token], reading: Reading) -> str | None:
    first = tokens[0].key
    if first == "NULL":
        return None
    if first in _NOW and column.type in ("datetime", "timestamp"):
        return "CURRENT_TIMESTAMP" + "".join(f"({digits})" for digits in column.args)
    if (value := _constant(Cursor(tokens), reading)) is None:
        whole = first == "(" and Cursor(tokens).unit() == tokens
        return f"({reading.expression(tokens[1:-1] if whole else tokens)})"
    if column.type.endswith(("text", "blob")) and not reading.dialect.text_defaults:
        return None
    try:
        return _stored(column, value, reading)
    except (ValueError, InvalidOperation, OverflowError, LookupError):
        raise unportable(f"a default for {quote(column.name)} in an unusual form") from None


def _constant(cursor: Cursor, reading: Reading) -> Value | None:
    text = text_of(cursor.until()).replace(" ", "")
    cursor.position = 0
    if _NUMBER.fullmatch(text) or text.upper() in ("TRUE", "FALSE"):
        return Decimal({"TRUE": "1", "FALSE": "0"}.get(text.upper(), text))
    if found := re.fullmatch(r"(?:_[a-z0-9]+?)??(?:0x(\w+)|[xX]'(\w*)')", text):
        digits = found[1] or found[2]
        return bytes.fromhex("0" * (len(digits) % 2) + digits)
    if found := re.fullmatch(r"0b([01]+)|[bB]'([01]*)'", text):
        digits = found[1] or found[2]
        return int(digits or "0", 2).to_bytes((len(digits) + 7) // 8)
    cursor.take("N", "DATE", "TIME", "TIMESTAMP", "_UTF8", "_UTF8MB3", "_UTF8MB4", "_BINARY")
    return reading.string(cursor) if cursor.peek().kind is Kind.STRING else None


def _stored(column: Column, value: Value, reading: Reading) -> str:
    kind = column.type
    if kind == "bit":
        raw = value.encode() if isinstance(value, str) else value
        bits = int.from_bytes(raw) if isinstance(raw, bytes) else raw.to_integral(ROUND_HALF_UP)
        return f"b'{int(bits):b}'"
    if kind in INTEGER_BITS or kind in ("decimal", "float", "double", "year"):
        number = Decimal(int.from_bytes(value) if isinstance(value, bytes) else value)
        return literal(_number(column, number))
    if kind in BINARY_TYPES:
        raw = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
        text = raw.ljust(column.args[0] if kind == "binary" else 0, b"\0").decode(
            "ascii", "surrogateescape"
        )
    elif isinstance(value, bytes):
        text = value.decode(codec(column.charset or "utf8mb4"))
    elif kind in TEXT_TYPES:
        text = str(value).rstrip(" ") if kind == "char" else str(value)
    elif kind in ("enum", "set"):
        text = _labels(column, value)
    else:
        text = _time(column, str(value), reading)
    # MySQL gives a TEXT or a BLOB only an expression for a default.
    return f"({literal(text)})" if kind.endswith(("text", "blob")) else literal(text)


def _number(column: Column, number: Decimal) -> str:
    kind, args = column.type, column.args
    if kind in ("float", "double") and not args:
        value = float(number)
        if kind == "float":
            (value,) = struct.unpack("f", packed := struct.pack("f", value))
            value = short if struct.pack("f", short := float(f"{value:.6g}")) == packed else value
        return repr(value).removesuffix(".0").replace("e+", "e")
    scale = args[1] if len(args) == 2 else 0
    text = f"{_WIDE.plus(number.quantize(Decimal(1).scaleb(-scale), context=_WIDE)):f}"
    if kind == "year":
        if 0 < int(text) < 100:
            raise ValueError(text)
        return text.zfill(4)
    return text.zfill(args[0] + bool(scale)) if column.zerofill and args else text


def _labels(column: Column, value: str | Decimal) -> str:
    if isinstance(value, Decimal):
        raise ValueError(value)  # a number is a place to one server, and a label to another
    by_name = {label.lower(): label for label in column.members} | {m: m for m in column.members}
    given = value.split(",") * bool(value) if column.type == "set" else [value]
    chosen = {by_name.get(text.rstrip(" ")) or by_name[text.rstrip(" ").lower()] for text in given}
    return ",".join(label for label in dict.fromkeys(column.members) if label in chosen)


def _time(column: Column, text: str, reading: Reading) -> str:
    digits, is_duration = sum(column.args), column.type == "time"
    if text == "0":
        text = "00:00" if is_duration else "0000-00-00"
    if not (found := (_DURATION if is_duration else _MOMENT).fullmatch(text)):
        raise ValueError(text)
    *parts, fraction = (part or "0" for part in found.groups())
    fraction = fraction.ljust(7, "0")
    rounds_up = fraction[digits] >= "5" and not reading.sql_mode & TIME_TRUNCATE_FRACTIONAL
    if is_duration:
        if rounds_up:
            raise ValueError(text)
        whole = "-" * parts[0].startswith("-") + ":".join(f"{abs(int(p)):02}" for p in parts)
    else:
        whole = "{:04}-{:02}-{:02} {:02}:{:02}:{:02}".format(*map(int, parts))
        if rounds_up:
            exact = dt.datetime.fromisoformat(f"{whole}.{fraction[:digits].ljust(6, '0')}")
            later = exact + dt.timedelta(microseconds=10 ** (6 - digits))
            whole, _, fraction = later.isoformat(" ", "microseconds").partition(".")
    if column.type == "timestamp" and not whole.startswith("0000"):
        whole = reading.to_utc(whole)
    return whole[:10] if column.type == "date" else whole + f".{fraction[:digits]}" * bool(digits)
