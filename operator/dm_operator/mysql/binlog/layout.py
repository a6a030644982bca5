"""How a table map says that columns are stored, and whether a schema agrees with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from dm_operator.mysql.binlog.charsets import CHARACTER_BYTES, CHARSET_OF_COLLATION
from dm_operator.mysql.packets import packed_bytes, packed_integer, take
from dm_operator.mysql.schema import Column, TableSchema
from dm_operator.mysql.values import literals


class Type(IntEnum):
    TINYINT = 1
    SMALLINT = 2
    INT = 3
    FLOAT = 4
    DOUBLE = 5
    OLD_TIMESTAMP = 7
    BIGINT = 8
    MEDIUMINT = 9
    DATE = 10
    OLD_TIME = 11
    OLD_DATETIME = 12
    YEAR = 13
    VARCHAR = 15
    BIT = 16
    TIMESTAMP = 17
    DATETIME = 18
    TIME = 19
    # The hidden column of a multi-valued index.
    ARRAY = 20
    VECTOR = 242
    JSON = 245
    DECIMAL = 246
    ENUM = 247
    SET = 248
    BLOB = 252
    CHAR = 254
    GEOMETRY = 255


INTEGER_BYTES = {Type.TINYINT: 1, Type.SMALLINT: 2, Type.MEDIUMINT: 3, Type.INT: 4, Type.BIGINT: 8}
TEMPORAL = (Type.TIMESTAMP, Type.DATETIME, Type.TIME)
OLD_TEMPORAL = dict(
    zip((Type.OLD_TIMESTAMP, Type.OLD_DATETIME, Type.OLD_TIME), TEMPORAL, strict=True)
)
_NUMERIC = (*INTEGER_BYTES, Type.FLOAT, Type.DOUBLE, Type.DECIMAL, Type.YEAR)
_CHARACTER = (Type.CHAR, Type.VARCHAR, Type.BLOB, Type.VECTOR)
_SIGNEDNESS, _DEFAULT_CHARSET, _COLUMN_CHARSETS, _NAMES = 1, 2, 3, 4


@dataclass(slots=True)
class Stored:
    """One column. None stands for what the table map does not say.

    `size` is the most bytes of a CHAR or VARCHAR, the bytes of an ENUM or SET, the bytes of a
    blob's length, the bits of a BIT, or the precision of a DECIMAL or a time.
    """

    type: Type
    size: int = 0
    scale: int = 0
    unsigned: bool | None = None
    charset: str | None = None
    name: str | None = None

    def __str__(self) -> str:
        size = f"({self.size},{self.scale})" if self.scale else f"({self.size})" * bool(self.size)
        parts = (self.type.name + size, self.unsigned and "unsigned", self.charset)
        return " ".join(part for part in parts if part)


def read_layout(layout: bytes, *, described: bool = True) -> list[Stored]:
    types, at = packed_bytes(layout, 0)
    metadata, at = packed_bytes(layout, at)
    columns = list(_columns(types, metadata))
    at += (len(types) + 7) // 8
    optional = {}
    while described and at != len(layout):
        optional[layout[at]], end = packed_bytes(layout, at + 1)
        at = end
    if signs := optional.get(_SIGNEDNESS):
        for index, column in enumerate(c for c in columns if c.type in _NUMERIC):
            column.unsigned = bool(signs[index // 8] & 128 >> index % 8)
    textual = [column for column in columns if column.type in _CHARACTER]
    for column, collation in zip(textual, _collations(optional, len(textual)), strict=False):
        column.charset = CHARSET_OF_COLLATION.get(collation)
    names, at = optional.get(_NAMES, b""), 0
    for column in columns:
        if at < len(names):
            name, at = packed_bytes(names, at)
            column.name = name.decode()
    return columns


def _columns(types: bytes, metadata: bytes) -> Iterator[Stored]:
    at = 0
    for kind in map(Type, types):
        if kind is Type.ARRAY:
            element = metadata[at]
            at += 1 + {Type.VARCHAR: 3, Type.DECIMAL: 2}.get(Type(element), element in TEMPORAL)
            yield Stored(kind, 4)
        elif kind in (Type.VARCHAR, Type.CHAR, Type.DECIMAL, Type.BIT):
            yield _with_two_bytes(kind, *take(metadata, at, 2))
            at += 2
        elif kind in INTEGER_BYTES or kind in (Type.DATE, Type.YEAR, *OLD_TEMPORAL):
            yield Stored(kind)
        else:
            yield Stored(kind, metadata[at])
            at += 1


def _with_two_bytes(kind: Type, first: int, second: int) -> Stored:
    if kind is Type.VARCHAR:
        return Stored(kind, first | second << 8)
    if kind is Type.BIT:
        return Stored(kind, first + 8 * second)
    if kind is Type.DECIMAL:
        return Stored(kind, first, second)
    # The first byte is the real type, with the length's two high bits folded in, inverted.
    return Stored(Type(first | 0x30), second | (~first & 0x30) << 4)


def _collations(optional: dict[int, bytes], count: int) -> list[int]:
    data = optional.get(_DEFAULT_CHARSET) or optional.get(_COLUMN_CHARSETS, b"")
    numbers, at = [], 0
    while at < len(data):
        number, at = packed_integer(data, at)
        numbers.append(number)
    if _DEFAULT_CHARSET not in optional:
        return numbers
    exceptions = dict(zip(numbers[1::2], numbers[2::2], strict=True))
    return [exceptions.get(index, numbers[0]) for index in range(count)]


def disagreement(logged: list[Stored], schema: TableSchema) -> str | None:
    # Each functional key part adds a hidden column at the end, which some versions log.
    hidden = sum(part.column is None for index in schema.indexes for part in index.parts)
    if not 0 <= len(logged) - len(schema.columns) <= hidden:
        return f"the binlog has {len(logged)} columns, and the schema has {len(schema.columns)}"
    for found, column in zip(logged, schema.columns, strict=False):
        wanted = _storage(column)
        kind = OLD_TEMPORAL.get(found.type, found.type)
        if (
            (kind, found.size, found.scale) != (wanted.type, wanted.size, wanted.scale)
            or (found.type is not Type.YEAR and found.unsigned not in (None, column.unsigned))
            or found.charset not in (None, column.charset or "binary")
        ):
            declared = f"{column.type_sql} {column.charset or ''}".rstrip()
            return f"column {column.name!r} is {declared}, and the binlog has {found}"
        if found.name and found.name.lower() != column.name.lower():
            return f"column {column.name!r} is called {found.name!r} in the binlog"
    return None


def _storage(column: Column) -> Stored:
    kind, size = column.type, column.args[0] if column.args else 0
    if kind in literals.SHORT_STRING_TYPES:
        size *= CHARACTER_BYTES.get(column.charset or "binary", 0)
        return Stored(Type.VARCHAR if kind.startswith("var") else Type.CHAR, size)
    if kind in literals.BLOB_TYPES:
        return Stored(Type.BLOB, literals.BLOB_TYPES[kind])
    if kind in literals.GEOMETRY_TYPES:
        return Stored(Type.GEOMETRY, 4)
    if kind == "decimal":
        return Stored(Type.DECIMAL, size, column.args[1])
    if kind.upper() not in Type.__members__:
        raise literals.unsupported(column)
    set_bytes = (len(column.members) + 7) // 8
    sizes = {
        **dict.fromkeys((*TEMPORAL, Type.BIT), size),
        **dict.fromkeys((Type.FLOAT, Type.JSON, Type.VECTOR), 4),
        Type.DOUBLE: 8,
        Type.ENUM: 1 if len(column.members) < 256 else 2,
        Type.SET: set_bytes if set_bytes <= 4 else 8,
    }
    return Stored(Type[kind.upper()], sizes.get(Type[kind.upper()], 0))
