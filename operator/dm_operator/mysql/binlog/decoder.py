"""Row images to literals, by straight-line Python that is generated for each table.

In that code `b` is the event's body, `p` the offset in it, and `n` the image's NULL bits.
"""

import struct
from collections.abc import Callable
from functools import lru_cache

from dm_operator.mysql.binlog import problems
from dm_operator.mysql.binlog.events import Rows, RowsKind, TableMap
from dm_operator.mysql.binlog.layout import (
    INTEGER_BYTES,
    OLD_TEMPORAL,
    TEMPORAL,
    Stored,
    Type,
    disagreement,
    read_layout,
)
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import Column, TableSchema
from dm_operator.mysql.values import binary_json, literals, packed
from dm_operator.problem import Problem

# A row, with None for each column that a partial image leaves out.
Image = tuple[bytes | None, ...]
Change = tuple[Image | None, Image | None]
# Takes the body, an offset and the before image; gives an image and the offset after it.
_Reader = Callable[[bytes, int, Image | None], tuple[Image, int]]

_UNPACKERS = {code: struct.Struct(f"<{code}").unpack_from for code in "bBhHiIqQfd"}
_OLD_READERS = {
    Type.OLD_TIMESTAMP: "timestamp",
    Type.OLD_DATETIME: "old_datetime",
    Type.OLD_TIME: "old_duration",
}
_HELPERS = {
    **{name: getattr(packed, name) for name in _OLD_READERS.values()},
    **{f"unpack_{code}": unpack for code, unpack in _UNPACKERS.items()},
    **{name: getattr(packed, name) for name in ("date", "datetime", "timestamp", "duration")},
    "from_bytes": int.from_bytes,
    "double": literals.double,
    "long_string": literals.long_string,
    "document": binary_json.literal,
    "patched": binary_json.patched,
}


class RowDecoder:
    """Gives rows over `schema.writable`. Raises SchemaMismatch unless `table` has that schema.

    Before images give NULL for the `unneeded` columns, and all images for the `unread` ones.
    """

    def __init__(
        self,
        table: TableMap,
        schema: TableSchema,
        unneeded: frozenset[str] = frozenset(),
        unread: frozenset[str] = frozenset(),
    ) -> None:
        self._unneeded, self._unread = unneeded, unread
        try:
            self._stored = read_layout(table.layout, described=table.described)
        except problems.DAMAGE as error:
            raise problems.corrupt(f"that describes {table.name}", error) from None
        if difference := disagreement(self._stored, schema):
            raise Problem(
                "SchemaMismatch",
                f"the binlog's rows for {table.name} do not match the definition that the task "
                f"has for that table: {difference}. The table was changed by DDL that this task "
                f"did not read. {problems.RELOAD}",
            )
        self._schema = schema
        self._reader = lru_cache(maxsize=64)(self._build)

    def decode(self, rows: Rows) -> list[Change]:
        """(before, after) for each row; an insert has no before, and a delete no after."""
        try:
            return self._changes(rows)
        except problems.DAMAGE as error:
            raise problems.corrupt(_where(rows), error) from None
        except Problem as problem:
            raise Problem(problem.reason, f"in the event {_where(rows)}, {problem}") from None

    def _changes(self, rows: Rows) -> list[Change]:
        if rows.width != len(self._stored):
            raise ValueError("its columns are not those of its table map")
        body, at, end = rows.body, 0, len(rows.body)
        if not rows.columns and not rows.columns_after:
            raise ValueError("its images have no columns")
        # A diff is applied to the document before it.
        whole = rows.kind is RowsKind.INSERT or rows.json_diffs
        read = self._reader(rows.columns, False, frozenset() if whole else self._unneeded)
        changes: list[Change] = []
        if rows.kind is RowsKind.UPDATE:
            read_after = self._reader(rows.columns_after, rows.json_diffs, frozenset())
            while at < end:
                before, at = read(body, at, None)
                after, at = read_after(body, at, before)
                changes.append((before, after))
        else:
            inserts = rows.kind is RowsKind.INSERT
            while at < end:
                image, at = read(body, at, None)
                changes.append((None, image) if inserts else (image, None))
        if at != end:
            raise ValueError("its last row is cut short")
        return changes

    def _build(self, present: int, json_diffs: bool, unneeded: frozenset[str]) -> _Reader:
        lines = ["def image(b, p, before):"]
        if json_diffs:
            size = (sum(stored.type is Type.JSON for stored in self._stored) + 7) // 8
            # The options byte says whether a bit for each JSON column follows.
            lines += [
                " options = (0, 1)[b[p]]; p += 1",
                f" diffs = {_integer(size)} if options else 0; p += {size} * options",
            ]
        size = (present.bit_count() + 7) // 8
        lines.append(f" n = {_integer(size)}; p += {size}")
        values: list[str] = []
        null_bit = json_bit = 1
        for index, stored in enumerate(self._stored):
            column = self._schema.columns[index] if index < len(self._schema.columns) else None
            column = column if column and column.generated is None else None
            if present >> index & 1:
                find, value, size_code = _code(stored, column or Column(name="", type="blob"))
                if column and column.name in unneeded | self._unread:
                    value = "b'NULL'"
                elif column and json_diffs and stored.type is Type.JSON:
                    subject = f"before[{len(values)}] or {quote(column.name).encode()!r}"
                    value = (
                        f"patched({subject}, bytes({_SIZED})) if diffs & {json_bit} else {value}"
                    )
                lines += [
                    f" if n & {null_bit}: v{index} = b'NULL'",
                    f" else: {find}v{index} = {value if column else None}; p += {size_code}",
                ]
                null_bit <<= 1
            if column:
                values.append(f"v{index}, " if present >> index & 1 else "None, ")
            json_bit <<= stored.type is Type.JSON
        lines.append(f" return ({''.join(values)}), p")
        return _compiled(tuple(lines))


def _where(rows: Rows) -> str:
    return f"for {rows.table.name} that ends at {rows.file}:{rows.offset}"


@lru_cache(maxsize=512)
def _compiled(lines: tuple[str, ...]) -> _Reader:
    """Shards of one table, and a table that the source has reopened, share their code."""
    return literals.compiled("image", list(lines), _HELPERS)


# The bytes of a value whose size has been read into `s`.
_SIZED = "b[p : p + s]"


def _code(stored: Stored, column: Column) -> tuple[str, str, str | int]:
    """Statements that come first, an expression for the literal, and one for the value's size."""
    kind, size = stored.type, stored.size
    if kind in INTEGER_BYTES:
        size = INTEGER_BYTES[kind]
        return "", f"b'%d' % {_integer(size, signed=not column.unsigned)}", size
    if kind in (Type.ENUM, Type.SET):
        return "", f"b'%d' % {_integer(size)}", size
    if kind is Type.BIT:
        return "", f"b'%d' % {_big_endian(0, (size + 7) // 8)}", (size + 7) // 8
    if kind is Type.YEAR:
        return "", "b'%d' % (b[p] and 1900 + b[p])", 1
    if kind in (Type.FLOAT, Type.DOUBLE):
        return "", f"double(unpack_{'f' if kind is Type.FLOAT else 'd'}(b, p)[0])", size
    if kind is Type.DECIMAL:
        width, find, value = packed.decimal_code(size, stored.scale)
        return f"v = {_big_endian(0, width)}; {find}", value, width
    if kind is Type.DATE:
        return "", f"""b"'%b'" % date({_integer(3)})""", 3
    if kind in OLD_TEMPORAL:
        size, signed = (8, False) if kind is Type.OLD_DATETIME else (3, True)
        size, signed = (4, False) if kind is Type.OLD_TIMESTAMP else (size, signed)
        return "", f"""b"'%b'" % {_OLD_READERS[kind]}({_integer(size, signed=signed)})""", size
    if kind in TEMPORAL:
        return "", *_temporal_code(kind, size)
    width = (1 if size < 256 else 2) if kind in (Type.CHAR, Type.VARCHAR) else size
    find = f"s = {_integer(width)}; p += {width}; "
    if kind is Type.JSON:
        return find, "document(b, p, s)", "s"
    # The binlog drops a BINARY's trailing zeros, without which it equals nothing.
    value = rf"{_SIZED}.ljust({size}, b'\0')" if column.type == "binary" else _SIZED
    code = literals.string_code(value, column)
    if width > 2:
        long = f"long_string(b, p, s, {literals.introducer(column)!r})"
        code = f"({long} if s > {literals.LONG} else {code})"
    return find, code, "s"


def _temporal_code(kind: Type, precision: int) -> tuple[str, int]:
    extra = (precision + 1) // 2
    if kind is Type.TIME:
        size = 3 + extra
        value = f"{_big_endian(0, size)} - {1 << 8 * size - 1}"
        return f"""b"'%b'" % duration({value}, {precision})""", size
    if kind is Type.DATETIME:
        size, whole = 5, f"datetime({_big_endian(0, 5)} - {1 << 39})"
    else:
        size, whole = 4, f"timestamp({_big_endian(0, 4)})"
    if not precision:
        return f"""b"'%b'" % {whole}""", size
    fraction = f"{_big_endian(size, extra)} // {10 ** (precision % 2)}"
    return f"""b"'%b.%0{precision}d'" % ({whole}, {fraction})""", size + extra


def _integer(size: int, *, signed: bool = False) -> str:
    if size == 1 and not signed:
        return "b[p]"
    if code := {1: "b", 2: "h", 4: "i", 8: "q"}.get(size):
        return f"unpack_{code if signed else code.upper()}(b, p)[0]"
    return f"from_bytes(b[p : p + {size}], 'little', signed={signed})"


def _big_endian(start: int, size: int) -> str:
    first = f"p + {start}" if start else "p"
    return f"from_bytes(b[{first} : p + {start + size}])"
