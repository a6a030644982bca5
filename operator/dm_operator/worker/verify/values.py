"""SQL that gives equal bytes for equal values, and only for those, on every side of a comparison.

The sides may store a column differently: a wider number, another charset, more fractional digits.
Each expression works on a column, and on a literal from the binlog.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import BINARY_TYPES, INTEGER_BITS, TEXT_TYPES, Column
from dm_operator.mysql.values import literals, selected_json

_WHOLE = {*INTEGER_BITS, "bit", "year"}
_SUBJECT = b"dm_subject"


class Form(Enum):
    WHOLE = auto()
    DECIMAL = auto()
    FLOAT = auto()
    TEMPORAL = auto()
    TEXT = auto()
    BYTES = auto()
    JSON = auto()
    UNLIKE = auto()  # types with nothing in common, compared as they print


@dataclass(frozen=True, kw_only=True)
class Field:
    """One column, as all sides compare it."""

    name: str
    form: Form
    cast: str = ""  # the common type or charset, if the sides differ
    short: bool = True
    seekable: bool = False  # an index can be searched by `predicate_value`

    @classmethod
    def of(cls, columns: Sequence[Column]) -> Self:
        types = {column.type for column in columns}
        form, cast = _form(columns, types)
        short = types <= literals.SHORT_STRING_TYPES or form in _PLAIN
        unordered = form is Form.FLOAT or types & {"enum", "set", "bit"}
        return cls(
            name=columns[0].name,
            form=form,
            cast=cast,
            short=short,
            seekable=short and not unordered,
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
        return subject

    def token(self, subject: bytes) -> bytes:
        """Short ASCII with no comma, so that a row's tokens can be joined. NULL has its own."""
        value = self.value(subject)
        if self.form is Form.JSON:
            return _json_token(value)
        if self.form not in _PLAIN:
            value = b"HEX(%b)" % value if self.short else b"SHA2(%b,256)" % value
        return b"IFNULL(CONCAT(%b),'N')" % value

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

    def predicate_value(self, value: bytes, column: Column) -> bytes:
        """What `value` gave, as a literal of the column's own kind. Only if `seekable`."""
        if self.form in (Form.WHOLE, Form.DECIMAL):
            return value
        if self.form is Form.TEMPORAL:
            return b"'%b'" % value
        text = b"X'%b'" % value.hex().encode()
        if self.form is Form.BYTES:
            return text
        stored = column.charset or ""
        text = b"CONVERT(%b USING %b)" % (text, (self.cast or stored).encode())
        return b"CONVERT(%b USING %b)" % (text, stored.encode())


_PLAIN = (Form.WHOLE, Form.DECIMAL, Form.FLOAT, Form.TEMPORAL)


def digest(fields: Sequence[Field], subjects: Sequence[bytes] | None = None) -> bytes:
    """128 bits in hex, of the fields' columns or else of these literals."""
    subjects = subjects or [field.sql for field in fields]
    tokens = b",".join(f.token(subject) for f, subject in zip(fields, subjects, strict=True))
    return b"LEFT(SHA2(CONCAT_WS(',',%b),256),32)" % tokens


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


def _string_form(columns: Sequence[Column], types: set[str]) -> tuple[Form, str]:
    if types <= TEXT_TYPES:
        return Form.TEXT, "" if len({column.charset for column in columns}) == 1 else "utf8mb4"
    if types <= BINARY_TYPES | literals.GEOMETRY_TYPES | {"vector"}:
        return Form.BYTES, ""
    return (Form.JSON, "") if types == {"json"} else (Form.UNLIKE, "utf8mb4")


def _numbered_alike(columns: Sequence[Column]) -> bool:
    longest = max((column.members for column in columns), key=len)
    return all(column.members == longest[: len(column.members)] for column in columns)


def _json_token(document: bytes) -> bytes:
    """The text, and the types that it hides: a date is not a string, nor a decimal a double."""
    text, *types = (
        sql.encode().replace(_SUBJECT, document)
        for sql in selected_json.select_list(_SUBJECT.decode())
    )
    hidden = b"CONCAT_WS('/',%b)" % b",".join(b"IFNULL(%b,'')" % sql for sql in types)
    return b"IFNULL(CONCAT(SHA2(%b,256),SHA2(%b,256)),'N')" % (text, hidden)
