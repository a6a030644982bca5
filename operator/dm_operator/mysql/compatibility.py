"""Whether one column can store every value of another, unchanged.

Values travel as exact SQL literals with charset introducers, and ENUM and SET as numbers.
"""

from dm_operator.mysql.binlog.charsets import CHARACTER_BYTES
from dm_operator.mysql.schema import ALL_OF_UNICODE, BINARY_TYPES, INTEGER_BITS, TEXT_TYPES, Column
from dm_operator.mysql.tokens import Cursor, scan

_SIZES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
_LARGE_BYTES = {size + kind: most for size, most in _SIZES.items() for kind in ("text", "blob")}
_MANTISSA_BITS = {"float": 24, "double": 53}
_COLLECTIONS = frozenset({"geomcollection", "multipoint", "multilinestring", "multipolygon"})
_SHAPES = _COLLECTIONS | {"geometry", "point", "linestring", "polygon"}

_BASIC_PLANE = frozenset({"utf8mb3", "ucs2"})
_LEAST_BYTES = {"ucs2": 2, "utf16": 2, "utf16le": 2, "utf32": 4}


def holds(target: Column, source: Column) -> bool:
    """A generated column is never written, so it holds only the same generated column."""
    if source.nullable and not target.nullable:
        return False
    return _formula(target) == _formula(source) and _type_holds(target, source)


def _formula(column: Column) -> list[str]:
    """As tokens, since TiDB prints no outer parentheses, and spaces its arguments differently."""
    tokens = list(scan(column.generated)) if column.generated else []
    while tokens and tokens[0].key == "(" and Cursor(tokens).unit() == tokens:
        tokens = tokens[1:-1]
    return [token.text for token in tokens]


def _type_holds(target: Column, source: Column) -> bool:
    if whole := _whole_numbers(source):
        return _holds_whole_numbers(target, source, *whole)
    if source.type == "decimal" or source.type in _MANTISSA_BITS:
        return (source.unsigned or not target.unsigned) and _holds_fractions(target, source)
    if source.type in TEXT_TYPES:
        return target.type in TEXT_TYPES and _holds_text(target, source)
    if source.type in BINARY_TYPES:
        return target.type in BINARY_TYPES and _holds_bytes(target, source)
    if source.type in _SHAPES:
        wider = ("geometry", "geomcollection") if source.type in _COLLECTIONS else ("geometry",)
        return target.type in (source.type, *wider) and target.srid in (None, source.srid)
    if source.type == "date" and target.type == "datetime":
        return True
    # What is left has at most one argument, which only adds room: fractional digits, dimensions.
    same_labels = target.members[: len(source.members)] == source.members
    return target.type == source.type and same_labels and sum(target.args) >= sum(source.args)


def _whole_numbers(column: Column) -> tuple[int, int] | None:
    """The least and greatest value, for a type without fractions."""
    if bits := INTEGER_BITS.get(column.type):
        return (0, 2**bits - 1) if column.unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    if column.type == "decimal" and column.args[1] == 0:
        return _decimal_range(column)
    return {"bit": (0, 2 ** sum(column.args) - 1), "year": (0, 2155)}.get(column.type)


def _decimal_range(column: Column) -> tuple[int, int]:
    most: int = 10 ** (column.args[0] - column.args[1]) - 1
    return (0 if column.unsigned else -most, most)


def _holds_whole_numbers(target: Column, source: Column, least: int, most: int) -> bool:
    if target.type in ("bit", "year") and target.type != source.type:
        return False
    room = _decimal_range(target) if target.type == "decimal" else _whole_numbers(target)
    if target.type in _MANTISSA_BITS and not target.args:
        exact = 2 ** _MANTISSA_BITS[target.type]
        room = (0 if target.unsigned else -exact, exact)
    return room is not None and room[0] <= least and most <= room[1]


def _holds_fractions(target: Column, source: Column) -> bool:
    if target.type != source.type:
        return (source.type, target.type) == ("float", "double") and not target.args
    if not target.args or not source.args:
        return not target.args
    (digits, scale), (source_digits, source_scale) = target.args, source.args
    return scale >= source_scale and digits - scale >= source_digits - source_scale


def _holds_bytes(target: Column, source: Column) -> bool:
    if target.type == "binary":  # pads what is shorter
        return source.type == "binary" and source.args == target.args
    return _capacity(target) >= _capacity(source)


def _capacity(column: Column) -> int:
    """In characters for CHAR and VARCHAR, and in bytes for the rest."""
    return _LARGE_BYTES.get(column.type) or sum(column.args)


def _holds_text(target: Column, source: Column) -> bool:
    into, out_of = target.charset or "", source.charset or ""
    if not _covers(into, out_of):
        return False
    if target.type == "char" and source.type != "char":  # CHAR drops trailing spaces
        return False
    large = source.type in _LARGE_BYTES
    characters = _capacity(source) // (_LEAST_BYTES.get(out_of, 1) if large else 1)
    if target.type not in _LARGE_BYTES:
        return _capacity(target) >= characters
    same_bytes = into == out_of or (into.startswith("utf8") and out_of in ("utf8mb3", "ascii"))
    if same_bytes:
        needed = _capacity(source) * (1 if large else CHARACTER_BYTES.get(out_of, 1))
    else:
        basic = into == "utf8mb4" and out_of not in ALL_OF_UNICODE
        needed = characters * (3 if basic else CHARACTER_BYTES.get(into, 1))
    # No value is larger than a packet, so LONGTEXT has room for any conversion.
    return target.type == "longtext" or _capacity(target) >= needed


def _covers(into: str, out_of: str) -> bool:
    if into == out_of or into in ALL_OF_UNICODE:
        return True
    if into in _BASIC_PLANE:
        return out_of not in ALL_OF_UNICODE
    return out_of == "ascii" and into.startswith("latin")
