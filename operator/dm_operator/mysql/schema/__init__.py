"""A table's definition: the model, and the reader of SHOW CREATE TABLE."""

from dm_operator.mysql.schema.model import (
    ALL_OF_UNICODE,
    BINARY_TYPES,
    INTEGER_BITS,
    TEXT_TYPES,
    Check,
    Column,
    ForeignKey,
    Index,
    IndexKind,
    IndexPart,
    TableSchema,
)
from dm_operator.mysql.schema.show_create import parse_create_table, read_reference

__all__ = [
    "ALL_OF_UNICODE",
    "BINARY_TYPES",
    "INTEGER_BITS",
    "TEXT_TYPES",
    "Check",
    "Column",
    "ForeignKey",
    "Index",
    "IndexKind",
    "IndexPart",
    "TableSchema",
    "parse_create_table",
    "read_reference",
]
