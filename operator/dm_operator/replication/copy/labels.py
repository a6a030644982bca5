"""ENUM and SET labels that are not text, which CONVERT TO CHARACTER SET can leave behind.

The server prints such a label cut short, so the target would get another. Only a row shows it.
"""

from collections.abc import Iterable

from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import Column
from dm_operator.mysql.values.compare import has_labels, label_is_text
from dm_operator.problem import Problem

TRIPPED = 1242  # "Subquery returns more than 1 row", which no rule's `where` can cause


def tripwire(columns: Iterable[Column]) -> bytes:
    """More for a WHERE clause. It keeps every row, or fails the query with `TRIPPED`."""
    names = [quote(column.name).encode() for column in columns if has_labels(column)]
    test = b" AND IF(%b, TRUE, (SELECT 0 UNION ALL SELECT %b + 0))"
    return b"".join(test % (label_is_text(name), name) for name in names)


def damaged(name: TableName) -> Problem:
    return Problem(
        "UnsupportedSchema",
        f"a row of {name} has an ENUM or SET label whose bytes are not valid in its character "
        "set, as after CONVERT TO CHARACTER SET. The source does not print that label in full, so "
        "the target would get another. Repair the column on the source, or leave it out with "
        "columns.exclude.",
    )
