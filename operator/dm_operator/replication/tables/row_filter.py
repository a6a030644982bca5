"""Whether rows from the binlog meet a rule's `where`. The source decides, as it does in the load.

JSON_TABLE gives their values the very types and collations of the table's columns.
"""

from collections.abc import Iterable, Sequence

from dm_operator.api.shape import Shape
from dm_operator.mysql.binlog.decoder import Change, Image
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import BINARY_TYPES, TEXT_TYPES, Column, TableSchema
from dm_operator.mysql.tokens import END, literal, scan
from dm_operator.mysql.values.literals import GEOMETRY_TYPES, NULL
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
        self._places = [schema.writable.index(column) for column in used]
        self._spellings = [_spelling(column) for column in used]
        self._known: dict[Values, bool] = {}
        # IS NULL also finds a zero date, but only in a table's column that is NOT NULL.
        zeros = [c for c in used if c.type in _SOME_DATE and not c.nullable]
        zeros = zeros if "NULL" in (shape.where or "").upper() else []
        parts = [_declared(at, c, never_null=c in zeros) for at, c in enumerate(used)]
        columns = ", ".join(["n FOR ORDINALITY", *(declared for declared, _ in parts)])
        selected = ", ".join(["n AS `dm row`", *(selected for _, selected in parts)])
        self._head = f"SELECT {_MODE} `dm row` FROM (SELECT {selected} FROM JSON_TABLE(".encode()
        stored = _MATERIALIZED * bool(zeros)
        self._tail = f", '$[*]' COLUMNS ({columns})) j{stored}) t WHERE {shape.where}".encode()

    def values_of(self, image: Image) -> Values:
        return tuple([image[at] for at in self._places])

    def passing(self, source: Connection, images: Iterable[Image]) -> set[Values]:
        """The `values_of` those that meet it."""
        wanted = set(map(self.values_of, images))
        known = self._known  # which other threads of a copy may replace
        found = {values for values in wanted if known.get(values)}
        waiting, learned = [v for v in wanted if v not in known], dict[Values, bool]()
        while waiting:
            some, rows, size = list[Values](), list[bytes](), 0
            while waiting and size < _QUERY_BYTES:
                some.append(waiting.pop())
                rows.append(self._row(some[-1]))
                size += len(rows[-1])
            sql = b"%bJSON_ARRAY(%b)%b" % (self._head, b",".join(rows), self._tail)
            met = {some[number - 1] for (number,) in source.rows(sql)}
            learned |= {
                v: v in met for v, row in zip(some, rows, strict=True) if len(row) < _SMALL_BYTES
            }
            found |= met
        if 0 < len(learned) < _REMEMBERED:
            self._known = learned if len(known) > _REMEMBERED else known | learned
        return found

    def filtered(self, source: Connection, changes: Sequence[Change]) -> list[Change]:
        """With None for each image that does not meet it."""
        changes = [(old, completed(old, new)) for old, new in changes]
        met = self.passing(source, (image for change in changes for image in change if image))
        return [
            (
                old if old and self.values_of(old) in met else None,
                new if new and self.values_of(new) in met else None,
            )
            for old, new in changes
        ]

    def _row(self, values: Values) -> bytes:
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
        RowFilter(name, schema, shape).passing(source, [(NULL,) * len(schema.writable)])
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
