"""Whether rows from the binlog meet a rule's `where`. The source decides, as it does in the load.

JSON_TABLE gives their values the very types and collations of the table's columns.
"""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache

from dm_operator.api.shape import Shape
from dm_operator.mysql.binlog.decoder import Change, Image
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import BINARY_TYPES, TEXT_TYPES, Column, TableSchema
from dm_operator.mysql.tokens import END, literal, scan
from dm_operator.mysql.values.literals import GEOMETRY_TYPES, NULL, bounded, compiled
from dm_operator.problem import Problem

_REMEMBERED = 4096
_SMALL_BYTES = 256
_QUERY_BYTES = 1 << 19
_MODE = "/*+ SET_VAR(sql_mode='ALLOW_INVALID_DATES') */"
# With a LIMIT the server stores the rows, and expressions become columns like any other.
_MATERIALIZED = f" LIMIT {_QUERY_BYTES}"
_THROUGH_JSON = ("utf8mb4", "utf8mb3", "utf8", "latin1", "ascii")
_SIGNS = "=<>!+-*/%"
_SOME_DATE = {"date": "DATE'2000-01-01'", "datetime": "TIMESTAMP'2000-01-01 00:00:00'"}

Values = tuple[bytes | None, ...]


class RowFilter:
    """For rows of `schema.writable`. Raises `Problem` for a condition that it cannot evaluate."""

    def __init__(self, name: TableName, schema: TableSchema, shape: Shape) -> None:
        self._name = name
        used = [column for column in schema.columns if shape.uses(column.name)]
        for column in (c for c in used if c.generated or c.type in GEOMETRY_TYPES | {"vector"}):
            raise Problem(
                "ShapeRefused",
                f"the where of {name} uses {quote(column.name)}, which is generated or spatial. "
                "Write the condition over plain columns.",
            )
        for column in (c for c in used if c.zerofill and not _only_a_number(c, shape)):
            raise Problem(
                "ShapeRefused",
                f"the where of {name} may use the ZEROFILL column {quote(column.name)} as text, "
                f"whose zeros the sync cannot see. Write {quote(column.name)} + 0 in its place, "
                "within LPAD if you need the zeros.",
            )
        self._values_of = _picking(tuple(map(schema.writable.index, used)))
        self._spellings = [_spelling(column) for column in used]
        self._array = b"JSON_ARRAY(%b)" % b",".join(self._spellings)
        self._known: dict[Values, bool] = {}
        # IS NULL also finds a zero date, but only in a table's column that is NOT NULL.
        zeros = [c for c in used if c.type in _SOME_DATE and not c.nullable]
        zeros = zeros if "NULL" in (shape.where or "").upper() else []
        parts = [_declared(at, c, never_null=c in zeros) for at, c in enumerate(used)]
        columns = ", ".join(["n FOR ORDINALITY", *(declared for declared, _ in parts)])
        selected = ", ".join(["n AS `dm row`", *(selected for _, selected in parts)])
        self._head = (
            f"SELECT {_MODE} JSON_ARRAYAGG(`dm row`) FROM (SELECT {selected} FROM JSON_TABLE("
        ).encode()
        stored = _MATERIALIZED * bool(zeros)
        self._tail = f", '$[*]' COLUMNS ({columns})) j{stored}) t WHERE {shape.where}".encode()

    def _passing(self, source: Connection, wanted: set[Values]) -> set[Values]:
        known = self._known  # which other threads of a copy may replace
        found = set(filter(known.get, wanted))
        waiting = list(wanted.difference(known))
        rows, done = [*map(self._row, waiting)], 0
        for some in bounded(rows, source.statement_bytes(_QUERY_BYTES)):
            sql = b"%bJSON_ARRAY(%b)%b" % (self._head, b",".join(some), self._tail)
            found.update([waiting[done + n - 1] for n in json.loads(source.value(sql) or "[]")])
            done += len(some)
        if 0 < len(waiting) < _REMEMBERED:
            small = (v for v, row in zip(waiting, rows, strict=True) if len(row) < _SMALL_BYTES)
            learned = {values: values in found for values in small}
            self._known = learned if len(known) > _REMEMBERED else known | learned
        return found

    def filtered(self, source: Connection, changes: Sequence[Change]) -> list[Change]:
        """With None for each image that does not meet it."""
        images = [
            image for old, new in changes for image in (old, completed(old, new) if old else new)
        ]
        values_of = self._values_of
        values = [values_of(image) if image else None for image in images]
        met = self._passing(source, {each for each in values if each is not None})
        kept = [image if its in met else None for image, its in zip(images, values, strict=True)]
        return list(zip(kept[::2], kept[1::2], strict=True))

    def _row(self, values: Values) -> bytes:
        if None not in values and NULL not in values:
            return self._array % values
        parts = []
        for value, spelling in zip(values, self._spellings, strict=True):
            if value is None:
                raise Problem(
                    "PartialRowImage",
                    f"a partial row image of {self._name} lacks a column that its where uses. Keep "
                    "binlog_row_image=FULL on every connection, and reload this table.",
                )
            parts.append(value if value == NULL else spelling % value)
        return b"JSON_ARRAY(%b)" % b",".join(parts)


def check_condition(source: Connection, name: TableName, schema: TableSchema, shape: Shape) -> None:
    if not source.dialect.json_table:
        raise Problem(
            "ShapeRefused",
            f"the rule for {name} has a where, which needs MySQL 8.0 or later on the source, and "
            f"this one is {source.dialect}. Copy the whole table instead.",
        )
    try:
        source.rows(f"SELECT 1 FROM {name.sql} WHERE {shape.where} LIMIT 0")
        RowFilter(name, schema, shape).filtered(source, [(None, (NULL,) * len(schema.writable))])
    except SqlError as error:
        if error.transient:
            raise
        message = f"the source cannot evaluate the where of {name}: {error}. Correct the condition."
        raise Problem("ShapeRefused", message) from None


def completed(old: Image | None, new: Image | None) -> Image | None:
    """A partial image of an update leaves out what stayed the same."""
    if not (old and new and None in new):
        return new
    return tuple(was if now is None else now for was, now in zip(old, new, strict=True))


@lru_cache(maxsize=256)
def _picking(places: tuple[int, ...]) -> Callable[[Image], Values]:
    values = "".join(f"image[{at}], " for at in places)
    return compiled("values", ["def values(image):", f" return ({values})"], {})


def _only_a_number(column: Column, shape: Shape) -> bool:
    """Whether the condition only compares it, or calculates with it."""
    tokens = list(scan(shape.where or ""))
    return all(
        before.key != "BINARY" and (then.key in ("IN", "IS", "BETWEEN") or then.text[0] in _SIGNS)
        for before, token, then in zip([END, *tokens], tokens, tokens[1:], strict=False)
        if (token.name or "").lower() == column.name.lower()
    )


def _is_recoded(column: Column) -> bool:
    """Whether its text might not come back from JSON as it was."""
    return column.type in TEXT_TYPES and column.charset not in _THROUGH_JSON


def _spelling(column: Column) -> bytes:
    """JSON has no bytes, and takes its own null for SQL's."""
    if column.type in BINARY_TYPES or _is_recoded(column):
        return b"HEX(%b)"
    if column.members:  # JSON_TABLE would take its number for a label that looks like one
        labels = ",".join(map(literal, column.members)).replace("%", "%%").encode()
        return (b"IFNULL(ELT(%%b,%b),0)" if column.type == "enum" else b"MAKE_SET(%%b,%b)") % labels
    return b"JSON_OBJECT('v', CAST(%b AS JSON))" if column.type == "json" else b"%b"


def _declared(at: int, column: Column, *, never_null: bool) -> tuple[str, str]:
    """As a column of JSON_TABLE, and in a select list over that."""
    name = quote(column.name)
    charset = f" CHARACTER SET {column.charset} COLLATE {column.collation}" * bool(column.charset)
    digits = f"c{at} LONGTEXT CHARACTER SET ascii PATH '$[{at}]'"
    if column.type in BINARY_TYPES:
        return digits, f"UNHEX(c{at}) AS {name}"
    if _is_recoded(column):
        # REPLACE has its first argument's collation. A COLLATE would outrank other columns'.
        model = f"m{at} VARCHAR(4){charset} PATH '$.none' DEFAULT '1' ON EMPTY"
        text = f"CONVERT(UNHEX(c{at}) USING {column.charset})"
        return f"{digits}, {model}", f"REPLACE(m{at}, m{at}, {text}) AS {name}"
    if column.type == "bit":  # beside a JSON column, the server garbles bits that fill no byte
        return f"c{at} BIT({-(-column.args[0] // 8) * 8}) PATH '$[{at}]'", f"c{at} AS {name}"
    selected = f"JSON_EXTRACT(c{at}, '$.v')" if column.type == "json" else f"c{at}"
    selected = f"COALESCE({selected}, {_SOME_DATE[column.type]})" if never_null else selected
    return f"c{at} {column.type_sql}{charset} PATH '$[{at}]'", f"{selected} AS {name}"
