"""Comparisons with literals, where SQL's plain `=` and `<` would be too loose or the wrong kind."""

from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import INTEGER_BITS, Column
from dm_operator.mysql.values import literals

# A longer value is not repeated in a statement that may have to carry its successor too.
_LONG = 1 << 16
_ORDERABLE = (
    {*INTEGER_BITS, "decimal", "time", "year", "bit", "enum"}
    | literals.FLOAT_TYPES
    | literals.DATE_TYPES
    | literals.SHORT_STRING_TYPES
)


def exact_match(column: Column, literal: bytes) -> bytes:
    """A predicate that holds only where the column has this very value, NULL included."""
    name = quote(column.name).encode()
    if literal == literals.NULL:
        return name + b" IS NULL"
    if column.type in literals.STRING_TYPES:
        return _same_bytes(column, name, literal)
    if column.type == "json":
        # `=` tells a date from a string; only the text tells 1 from 1.0.
        value = b"CAST(%b AS JSON)" % literal
        same_text = b"SHA2(%b,256) = SHA2(%b,256)" % (name, value)
        return same_text if len(literal) > _LONG else b"(%b = %b AND %b)" % (name, value, same_text)
    if column.type == "set":
        return b"CAST(%b AS UNSIGNED) = %b" % (name, literal)
    if column.type in literals.FLOAT_TYPES and float(literal) == 0:
        sign = b"<" if literal.startswith(b"-") else b">"
        return b"(%b = 0 AND ATAN2(%b,-1) %b 0)" % (name, name, sign)
    return b"%b = %b" % (name, literal)


def _same_bytes(column: Column, name: bytes, literal: bytes) -> bytes:
    # The target's column may have another charset than the source's.
    stored = b"CONVERT(%b USING %b)" % (name, literals.introducer(column)[1:])
    if len(literal) > _LONG:
        return b"SHA2(%b,256) = '%b'" % (stored, literals.string_digest(literal))
    same = b"CAST(%b AS BINARY) = _binary%b" % (stored, literal[literal.index(b"'") :])
    if column.type in literals.GEOMETRY_TYPES or column.type == "vector":
        return same
    # The looser comparison is the one that can use an index.
    return b"(%b = %b AND %b)" % (name, literal, same)


def has_labels(column: Column) -> bool:
    """Whether `label_is_text` works. CONVERT TO CHARACTER SET can leave labels that are not."""
    return bool(column.members) and column.charset in ("utf8mb4", "utf8mb3", "ascii")


def label_is_text(name: bytes) -> bytes:
    """A predicate on an ENUM or a SET: the row's label is valid in its character set."""
    converted = b"CONVERT(CONVERT(%b USING utf32) USING utf8mb4)" % name
    return b"CAST(%b AS BINARY) <=> CAST(%b AS BINARY)" % (name, converted)


def orderable(column: Column) -> bool:
    """Whether `ordered` works. An index orders a BLOB or TEXT by its prefix alone."""
    return column.type in _ORDERABLE


def ordered(column: Column, literal: bytes) -> bytes:
    """The literal, typed so that it compares with its like, or the column, as the index does."""
    if column.type == "time":
        return b"CAST(%b AS TIME(6))" % literal
    if column.type in literals.DATE_TYPES:
        return b"CAST(%b AS %b)" % (literal, b"DATE" if column.type == "date" else b"DATETIME(6)")
    if column.collation and column.type in ("char", "varchar") and literal != literals.NULL:
        if column.charset == "utf8mb3":
            literal = b"CONVERT(%b USING utf8mb3)" % literal
        return b"%b COLLATE %b" % (literal, quote(column.collation).encode())
    return literal
