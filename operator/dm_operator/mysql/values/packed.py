"""MySQL's packed decimals, dates and times, as they lie in row events and in binary JSON."""

import time
from collections.abc import Callable
from functools import cache, lru_cache

from dm_operator.mysql.values.literals import compiled

# Bytes that hold so many decimal digits; nine is a full group.
_GROUP_BYTES = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)
_MINUTES = {h << 6 | m: b" %02d:%02d" % (h, m) for h in range(24) for m in range(60)}
_SECONDS = tuple(b":%02d" % second for second in range(60))


def decimal_code(precision: int, scale: int) -> tuple[int, str, str]:
    """The size of a DECIMAL(precision, scale), and code that gives its digits.

    That is statements, then an expression. They start from `v`, its bytes as a big-endian number.
    """
    if not 0 <= scale <= precision <= 81 or not precision:
        raise ValueError("a decimal has an impossible precision")
    whole = precision - scale
    groups = [n for n in (whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9) if n]
    terms, bits, digits = [], 0, 0
    for group in reversed(groups):
        width = 8 * _GROUP_BYTES[group]
        terms.append(f"(v >> {bits} & {(1 << width) - 1}) * {10**digits}")
        bits, digits = bits + width, digits + group
    number = " + ".join(terms)
    form, values = (f"%d.%0{scale}d", f"divmod({number}, {10**scale})") if scale else ("%d", number)
    # The top bit is set in a positive number, and a negative one has every bit inverted.
    sign = 1 << bits - 1
    find = f"plus = v >= {sign}; v ^= {sign} if plus else {sign - 1}; "
    return bits // 8, find, f"(b'{form}' if plus else b'-{form}') % ({values})"


@cache
def decimal_reader(precision: int, scale: int) -> tuple[int, Callable[[bytes], bytes]]:
    """The size of a DECIMAL(precision, scale), and a function from those bytes to its digits."""
    size, find, digits = decimal_code(precision, scale)
    lines = ["def digits(data):", f" v = int.from_bytes(data); {find}return {digits}"]
    return size, compiled("digits", lines, {})


def date(value: int) -> bytes:
    return b"%04d-%02d-%02d" % (value >> 9, value >> 5 & 15, value & 31)


@lru_cache(maxsize=8192)
def day(value: int) -> bytes:
    """The date part of a DATETIME, which counts thirteen months to the year."""
    if value < 0:
        raise ValueError("a date is negative")
    return b"%04d-%02d-%02d" % (*divmod(value >> 5, 13), value & 31)


def datetime(value: int) -> bytes:
    return day(value >> 17) + _MINUTES[value >> 6 & 2047] + _SECONDS[value & 63]


@lru_cache(maxsize=8192)
def _epoch_day(days: int) -> bytes:
    return b"%04d-%02d-%02d" % time.gmtime(days * 86400)[:3]


def timestamp(seconds: int) -> bytes:
    if not seconds:
        return b"0000-00-00 00:00:00"
    clock = _MINUTES[seconds // 3600 % 24 << 6 | seconds // 60 % 60]
    return _epoch_day(seconds // 86400) + clock + _SECONDS[seconds % 60]


def duration(value: int, precision: int) -> bytes:
    """A TIME: one signed number, whose lowest bytes hold two digits of the fraction each."""
    size = (precision + 1) // 2
    whole, fraction = divmod(abs(value), 1 << 8 * size)
    text = b"%b%02d:%02d:%02d" % (b"-" * (value < 0), whole >> 12, whole >> 6 & 63, whole & 63)
    return b"%b.%0*d" % (text, precision, fraction // 10 ** (precision % 2)) if size else text


def old_datetime(digits: int) -> bytes:
    """Before MySQL 5.6, a DATETIME was its digits as one number."""
    text = b"%014d" % digits
    return b"%b-%b-%b %b:%b:%b" % (text[:4], *(text[at : at + 2] for at in range(4, 14, 2)))


def old_duration(digits: int) -> bytes:
    hours, rest = divmod(abs(digits), 10_000)
    return b"%b%02d:%02d:%02d" % (b"-" * (digits < 0), hours, *divmod(rest, 100))
