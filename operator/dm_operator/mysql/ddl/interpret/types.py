"""A column's type, from any of its spellings."""

from dataclasses import replace

from dm_operator.mysql.binlog.charsets import CHARACTER_BYTES
from dm_operator.mysql.ddl.interpret.reading import Reading, unportable
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import INTEGER_BITS, TEXT_TYPES, Column
from dm_operator.mysql.tokens import REAL_AS_FLOAT, Cursor

_NATIONAL = {
    **dict.fromkeys(("NATIONAL CHARACTER VARYING", "NATIONAL CHAR VARYING"), "varchar"),
    **dict.fromkeys(("NATIONAL VARCHAR", "NCHAR VARYING", "NCHAR VARCHAR", "NVARCHAR"), "varchar"),
    **dict.fromkeys(("NATIONAL CHARACTER", "NATIONAL CHAR", "NCHAR"), "char"),
}
# Longer phrases come before their prefixes.
_SYNONYMS = {
    **_NATIONAL,
    **dict.fromkeys(("CHARACTER VARYING", "CHAR VARYING"), "varchar"),
    **dict.fromkeys(("DOUBLE PRECISION", "FLOAT8", "REAL"), "double"),
    **dict.fromkeys(("DEC", "NUMERIC", "FIXED"), "decimal"),
    **dict.fromkeys(("BOOL", "BOOLEAN", "INT1"), "tinyint"),
    **dict.fromkeys(("INT3", "MIDDLEINT"), "mediumint"),
    **dict.fromkeys(("INT4", "INTEGER"), "int"),
    **dict.fromkeys(("INT8", "SERIAL"), "bigint"),
    "LONG VARBINARY": "mediumblob",
    **dict.fromkeys(("LONG VARCHAR", "LONG"), "mediumtext"),
    "CHARACTER": "char",
    "FLOAT4": "float",
    "INT2": "smallint",
    "GEOMETRYCOLLECTION": "geomcollection",
}
_LARGE = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
_TIMES = ("time", "datetime", "timestamp")
_KNOWN = {
    *(*INTEGER_BITS, *TEXT_TYPES, *_TIMES, *(f"{size}blob" for size in _LARGE)),
    *("decimal", "float", "double", "bit", "year", "date", "binary", "varbinary", "enum", "set"),
    *("json", "vector", "geometry", "point", "linestring", "polygon", "geomcollection"),
    *("multipoint", "multilinestring", "multipolygon"),
}
_WIDTHS = dict(zip(INTEGER_BITS, (3, 5, 8, 10, 20), strict=True))
_INSTEAD = {"uuid": "CHAR(36)", "inet6": "VARCHAR(39)", "inet4": "VARCHAR(15)"}


def read_type(cursor: Cursor, name: str, reading: Reading) -> Column:
    """Up to the attributes."""
    phrase = cursor.take(*_SYNONYMS)
    kind = _SYNONYMS[phrase] if phrase else cursor.name().lower()
    kind = "float" if phrase == "REAL" and reading.sql_mode & REAL_AS_FLOAT else kind
    if kind not in _KNOWN:
        fix = f". A {_INSTEAD[kind]} would hold its values" if kind in _INSTEAD else ""
        raise unportable(f"the column {quote(name)} of the type {kind}, which MySQL lacks{fix}")
    inside = cursor.items() if cursor.at("(") else []
    column = Column(name=name, type=kind, charset="utf8mb3" if phrase in _NATIONAL else None)
    if kind in ("enum", "set"):
        return replace(column, members=tuple(reading.string(item).rstrip(" ") for item in inside))
    args = (1,) if phrase.startswith("BOOL") else tuple(int(item.next().text) for item in inside)
    if kind == "year" and args == (2,):
        raise unportable(f"the column {quote(name)} of the type YEAR(2), which MySQL lacks")
    return replace(column, args=args, unsigned=phrase == "SERIAL")


def normal(column: Column) -> Column:
    """With the type as MySQL 8 shows it. The collation must have been settled."""
    kind, args = column.type, column.args
    if column.charset == "binary" and kind in TEXT_TYPES:
        kind = kind.replace("char", "binary").replace("text", "blob")
        column = replace(column, charset=None, collation=None)
    if kind in INTEGER_BITS:
        boolean = (kind, args, column.unsigned) == ("tinyint", (1,), False)
        args = (args or (_WIDTHS[kind],)) if column.zerofill or boolean else ()
    elif kind == "decimal":
        args = (*(args if any(args) else (10,)), 0)[:2]
    elif kind == "float" and len(args) == 1:
        kind, args = "double" if args[0] > 24 else "float", ()
    elif kind in ("bit", "char", "binary"):
        args = args or (1,)
    elif kind in ("text", "blob") and args:
        size = args[0] * CHARACTER_BYTES[column.charset or "binary"]
        kind, args = _large(size) + kind if size else kind, ()
    elif kind == "year" or (kind in _TIMES and not any(args)):
        args = ()
    return replace(column, type=kind, args=args)


def converted(column: Column, collation: str) -> Column:
    """By CONVERT TO CHARACTER SET, which keeps room for as many characters."""
    if not column.charset or column.charset == "binary":
        return column
    charset, kind = collation.partition("_")[0], column.type
    if charset != column.charset and not "".join(column.members).isascii():
        raise unportable(
            f"labels in {quote(column.name)} whose bytes may now mean other characters"
        )
    if kind.endswith("text"):
        characters = _LARGE[kind.removesuffix("text")] // CHARACTER_BYTES[column.charset]
        kind = _large(characters * CHARACTER_BYTES[charset]) + "text"
    return normal(replace(column, type=kind, charset=charset, collation=collation))


def _large(size: int) -> str:
    return next((name for name, most in _LARGE.items() if size <= most), "long")
