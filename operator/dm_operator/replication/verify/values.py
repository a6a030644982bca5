"""SQL that gives equal bytes for equal values, and only for those, on every side of a comparison.

The sides may store a column differently: a wider number, another charset, more fractional digits.
Each expression works on a column, and on a literal from the binlog.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from dm_operator.mysql.dialects import Dialect
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import BINARY_TYPES, INTEGER_BITS, TEXT_TYPES, Column
from dm_operator.mysql.values import literals, selected_json
from dm_operator.mysql.values.compare import has_labels, label_is_text

_WHOLE = {*INTEGER_BITS, "bit", "year"}


class Form(Enum):
    WHOLE = auto()
    DECIMAL = auto()
    FLOAT = auto()
    TEMPORAL = auto()
    TEXT = auto()
    BYTES = auto()
    JSON = auto()
    JSON_TEXT = auto()  # for a server that cannot show the types in a document
    UNLIKE = auto()  # types with nothing in common, compared as they print


@dataclass(frozen=True, kw_only=True)
class Field:
    """One column, as all sides compare it."""

    name: str
    form: Form
    cast: str = ""  # the common type or charset, if the sides differ
    short: bool = True
    seekable: bool = False  # every side's index has it in one order, and finds a `literal`
    nullable: bool = True  # its `value` is, as a cast that fails would make it
    as_printed: bool = False  # on every side the bare column prints as its `value` does
    labelled: bool = False  # a damaged label has the same number as the one that it is printed as

    @classmethod
    def of(cls, columns: Sequence[Column], dialects: Collection[Dialect] = ()) -> Self:
        json_table = all(dialect.json_table for dialect in dialects)
        any_charset = not any(dialect.target.charsets for dialect in dialects)
        types = {column.type for column in columns}
        form, cast = _form(columns, types)
        form = Form.JSON_TEXT if form is Form.JSON and not json_table else form
        short = types <= literals.SHORT_STRING_TYPES or form in _PLAIN
        unordered = form is Form.FLOAT or not types.isdisjoint({"enum", "set", "bit"})
        unordered = unordered or len({column.collation for column in columns}) > 1
        as_printed = _print_alike(columns)
        return cls(
            name=columns[0].name,
            form=form,
            cast=cast,
            short=short,
            seekable=short and not unordered,
            nullable=any(c.nullable for c in columns) or bool(cast and not as_printed),
            as_printed=as_printed,
            labelled=form is Form.WHOLE and any_charset and all(map(has_labels, columns)),
        )

    @property
    def sql(self) -> bytes:
        return quote(self.name).encode()

    def value(self, subject: bytes) -> bytes:
        """The value in a common type. An ENUM or a SET is its number."""
        cast = self.cast.encode()
        match self.form:
            case Form.WHOLE:
                return b"CAST(%b AS UNSIGNED)" % subject if cast else b"(%b + 0)" % subject
            case Form.DECIMAL | Form.TEMPORAL if cast:
                return b"CAST(%b AS %b)" % (subject, cast)
            case Form.FLOAT:  # a bare FLOAT prints six digits, and adding zero loses -0
                return b"(%b * 1e0)" % subject
            case Form.TEXT | Form.UNLIKE if cast:
                return b"CONVERT(%b USING %b)" % (subject, cast)
            case Form.JSON:
                return b"CAST(%b AS JSON)" % subject
            case Form.JSON_TEXT:  # some servers print the double 1.0 as 1
                text = b"CONCAT(CONVERT(CAST(%b AS JSON) USING utf8mb4), ',')" % subject
                for end in b",]}":
                    text = b"REPLACE(%b, '.0%c', '%c')" % (text, end, end)
                return text
        return subject

    def token(self, subject: bytes) -> bytes:
        """Short, and with an end that is sure, so that a row's can be joined. NULL has its own."""
        stored = subject == self.sql  # each function that a column can do without saves time
        nullable = self.nullable or not stored
        value = subject if stored and self.as_printed else self.value(subject)
        if self.form is Form.JSON:
            if stored:
                return _json_token(self.name)
            # JSON_TABLE refuses some expressions that it takes from a column.
            return b"(SELECT %b FROM (SELECT %b AS dm_doc) dm_docs)" % (
                _json_token("dm_doc"),
                value,
            )
        if stored and self.labelled:
            value = b"CONCAT(%b,IF(%b,'','?'))" % (value, label_is_text(subject))
        elif self.form is Form.FLOAT:
            value = _binary_digits(value)
        elif self.form not in _PLAIN:
            counted = b"CONCAT(LENGTH(%b),':',CAST(%b AS BINARY))" % (value, value)
            value = counted if self.short else b"SHA2(%b,256)" % value
        elif nullable:
            value = b"CONCAT(%b)" % value  # or IFNULL would choose a type
        return b"IFNULL(%b,'N')" % value if nullable else value

    def show(self, value: bytes | None, charset: str | None) -> str:
        """For people. `value` is what `value` gave; `charset` is the target column's."""
        if value is None:
            return "NULL"
        if self.form in _PLAIN:
            return f"'{value.decode()}'" if self.form is Form.TEMPORAL else value.decode()
        name = self.cast or charset or ""
        if self.form is not Form.BYTES and (name.startswith("utf8") or value.isascii()):
            return repr(value.decode(errors="replace"))
        return f"0x{value.hex()}"

    def accepts(self, value: bytes) -> bool:
        """Whether `literal` may be given it. Numbers and times are not escaped there."""
        if self.form in (Form.WHOLE, Form.DECIMAL):
            return bool(re.fullmatch(rb"-?[0-9]+(\.[0-9]+)?", value))
        return self.form is not Form.TEMPORAL or bool(re.fullmatch(rb"[-0-9:. ]+", value))

    def literal(self, value: bytes, column: Column) -> bytes:
        """What `value` gave, as a literal for the column. Only if `seekable`."""
        if self.form in (Form.WHOLE, Form.DECIMAL):
            return value
        if self.form is Form.TEMPORAL:
            return b"'%b'" % value
        return literals.string(value, literals.introducer(column))


_PLAIN = (Form.WHOLE, Form.DECIMAL, Form.FLOAT, Form.TEMPORAL)


def digest(
    fields: Sequence[Field], subjects: Sequence[bytes] | None = None, *, digits: int = 32
) -> bytes:
    """In hex, of the fields' columns or else of these literals."""
    subjects = subjects or [field.sql for field in fields]
    tokens = b",".join(f.token(subject) for f, subject in zip(fields, subjects, strict=True))
    return b"LEFT(SHA2(CONCAT_WS(',',%b),256),%d)" % (tokens, digits)


def _form(columns: Sequence[Column], types: set[str]) -> tuple[Form, str]:
    if types <= _WHOLE:
        return Form.WHOLE, ""
    if types <= {*_WHOLE, "decimal"}:
        scale = max(column.args[1] for column in columns if column.type == "decimal")
        return Form.DECIMAL, f"DECIMAL(65,{scale})"
    if types <= {*_WHOLE, "decimal", *literals.FLOAT_TYPES}:
        return Form.FLOAT, ""
    if types <= literals.DATE_TYPES or types == {"time"}:
        alike = len({(column.type, column.args) for column in columns}) == 1
        return Form.TEMPORAL, "" if alike else "TIME(6)" if "time" in types else "DATETIME(6)"
    if types in ({"enum"}, {"set"}) and _numbered_alike(columns):
        return Form.WHOLE, "UNSIGNED"
    return _string_form(columns, types)


def _print_alike(columns: Sequence[Column]) -> bool:
    whole = all(column.type in INTEGER_BITS for column in columns)
    decimal = all(c.type == "decimal" and c.args[1:] == columns[0].args[1:] for c in columns)
    return (whole or decimal) and not any(column.zerofill for column in columns)


def _string_form(columns: Sequence[Column], types: set[str]) -> tuple[Form, str]:
    if types <= TEXT_TYPES:
        return Form.TEXT, "" if len({column.charset for column in columns}) == 1 else "utf8mb4"
    if types <= BINARY_TYPES | literals.GEOMETRY_TYPES | {"vector"}:
        return Form.BYTES, ""
    return (Form.JSON, "") if types == {"json"} else (Form.UNLIKE, "utf8mb4")


def _binary_digits(value: bytes) -> bytes:
    """A double's sign, exponent and mantissa. Each server prints its decimal digits in its own
    way."""
    # LOG2 may round either way, so it gives a lower bound, which a division then makes exact.
    low = b"GREATEST(FLOOR(LOG2(ABS(%b)) - 0.5), -1074)" % value
    exponent = b"(%b + (ABS(%b) / POW(2, %b) >= 2))" % (low, value, low)
    mantissa = b"CAST(%b / POW(2, %b) * POW(2, 52) AS SIGNED)" % (value, exponent)
    digits = b"CONCAT(CAST(%b AS SIGNED), ':', %b)" % (exponent, mantissa)
    return b"IF(%b = 0, IF(ATAN2(%b, -1) < 0, '-0', '0'), %b)" % (value, value, digits)


def _numbered_alike(columns: Sequence[Column]) -> bool:
    longest = max((column.members for column in columns), key=len)
    return all(column.members == longest[: len(column.members)] for column in columns)


def _json_token(column: str) -> bytes:
    """The text, and the types that it hides: a date is not a string, nor a decimal a double."""
    # In a query with GROUP BY, JSON_TABLE refuses a bare column.
    text, *types = selected_json.select_list(f"CAST({quote(column)} AS JSON)")
    hidden = ",".join(f"IFNULL({sql},'')" for sql in types)
    return f"IFNULL(CONCAT(SHA2({text},256),SHA2(CONCAT_WS('/',{hidden}),256)),'N')".encode()
