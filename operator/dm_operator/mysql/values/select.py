"""Rows for the load, as the same literals that the binlog gives.

Strings are selected bare and quoted here, since CONCAT, HEX and QUOTE give NULL once a result
passes the source's max_allowed_packet. Rows are cut from the packets by code made for the table.
"""

import io
from collections.abc import Callable, Collection, Generator, Iterator
from functools import lru_cache

from pymysql.err import raise_mysql_exception

from dm_operator.mysql import packets
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import INTEGER_BITS, Column, TableSchema
from dm_operator.mysql.values import literals, selected_json
from dm_operator.mysql.values.literals import Row
from dm_operator.problem import Problem

Gate = tuple[int, Callable[[], None]]
"""A size, and what to call before the rest of a larger row is received."""

_SETTINGS = {
    "names": "utf8mb4",
    "character_set_results": "NULL",
    "time_zone": "'+00:00'",
    "sql_mode": "'ALLOW_INVALID_DATES'",
    "sql_auto_is_null": 0,
    "sql_big_selects": 1,
    "sql_select_limit": 2**64 - 1,
    "group_concat_max_len": 2**32 - 1,
    "max_execution_time": 0,
    "net_write_timeout": 3600,
}
_HELPERS = {
    "packed_bytes": packets.packed_bytes,
    "double": literals.double,
    "string": literals.string,
    "document": selected_json.literal,
}


def prepare_session(conn: Connection) -> None:
    """Undo whatever the server's defaults would do to values. Results then come unconverted."""
    conn.configure(_SETTINGS)


class RowReader:
    """Reads the columns of `schema.writable`, with NULL for the `unread` ones. Any thread may."""

    def __init__(
        self, schema: TableSchema, unread: Collection[str] = (), *, json_table: bool = True
    ) -> None:
        plans = [([], "") if c.name in unread else _plan(c, json_table) for c in schema.writable]
        self.select_list = ", ".join(sql for selected, _ in plans for sql in selected)
        self._fields = sum(len(selected) for selected, _ in plans)
        self._row = _row_function(tuple((len(selected), code) for selected, code in plans))

    def read(self, conn: Connection, sql: str | bytes) -> Iterator[Row]:
        for arrived in self.batches(conn, sql):
            yield from self.taking(arrived)

    def batches(
        self, conn: Connection, sql: str | bytes, gate: Gate | None = None
    ) -> Iterator[list[bytes]]:
        """Stream a SELECT of `select_list`, as the packet of each row.

        Stopping before the end cuts the connection.
        """
        prepare_session(conn)
        with conn.translating(sql):
            conn.raw.query(sql, unbuffered=True)
            result = conn.raw._result
            result.unbuffered_active = False
            try:
                if result.field_count != self._fields:
                    raise TypeError("the statement must select exactly the reader's select_list")
                last = yield from self._batches(conn.raw._rfile.read1, gate)
            except BaseException:
                conn.cut()
                raise
            if last[0] == packets.ERROR:
                raise_mysql_exception(last)

    def _batches(
        self, receive: Callable[[int], bytes], gate: Gate | None
    ) -> Generator[list[bytes], None, bytes]:
        """Return the packet that ended the rows."""
        splitter, pieces = packets.Splitter(), io.BytesIO()
        while chunk := receive(packets.READ_BYTES):
            arrived = splitter.feed(chunk)
            # A chunk is too short to hold a full packet anywhere but first.
            if arrived and len(arrived[0]) == packets.FULL:
                pieces.write(arrived.pop(0))
            if arrived and pieces.tell():
                pieces.write(arrived[0])
                arrived[0], pieces = pieces.getvalue(), io.BytesIO()
            ends = arrived and len(arrived[-1]) < packets.FULL and arrived[-1][0] >= packets.END
            last = arrived.pop() if ends else None
            if arrived:
                yield arrived
            if last:
                return last
            if gate and splitter.missing > gate[0]:
                gate[1]()
        raise ConnectionError("the connection closed in the middle of a result")

    def taking(self, arrived: list[bytes]) -> list[Row]:
        """Empties the list: nothing may still hold a large row's packet while it is written."""
        try:
            return [*map(self._row, arrived)]
        except (ValueError, LookupError) as error:
            raise Problem(
                "UnsupportedValue",
                f"the source sent a value that cannot be read ({type(error).__name__}). "
                "Run CHECK TABLE on the source, or leave the table out with spec.exclude.",
            ) from None
        finally:
            arrived.clear()


def check_readable(schema: TableSchema) -> None:
    for column in schema.writable:
        _plan(column)


def _plan(column: Column, json_table: bool = True) -> tuple[list[str], str]:
    """What to select, and the code that makes a literal of the results `f0`, `f1` and so on."""
    name, kind = quote(column.name), column.type
    if kind in INTEGER_BITS or kind == "decimal":
        return [f"{name} + 0" if column.zerofill else name], "f0"
    if kind in literals.NUMBERED_TYPES:
        return [f"CAST({name} AS UNSIGNED)"], "f0"
    if kind in literals.FLOAT_TYPES:
        # A bare FLOAT is shown to six digits. Adding zero would lose the sign of -0.
        return [f"{name} * 1e0"], "double(float(f0))"
    if kind in literals.DATE_TYPES or kind == "time":
        return [name], """b"'%b'" % f0"""
    if literals.BLOB_TYPES.get(kind, 0) > 2:
        return [name], f"string(f0, {literals.introducer(column)!r})"
    if kind in literals.STRING_TYPES:
        return [name], literals.string_code("f0", column)
    if kind == "json":
        return selected_json.select_list(name, json_table=json_table), "document(f0, f1, f2, f3)"
    raise literals.unsupported(column)


@lru_cache(maxsize=256)
def _row_function(plans: tuple[tuple[int, str], ...]) -> Callable[[bytes], Row]:
    lines = ["def row(b):", " p = 0"]
    for index, (fields, code) in enumerate(plans):
        for field in range(fields):
            lines += [
                " n = b[p]",
                f" if n < 251: f{field} = b[p + 1 : (p := p + 1 + n)]",
                f" elif n == 251: f{field} = None; p += 1",
                f" else: f{field}, p = packed_bytes(b, p)",
            ]
        lines.append(f" v{index} = b'NULL'" + f" if f0 is None else {code}" * bool(fields))
    lines.append(f" return ({''.join(f'v{index}, ' for index in range(len(plans)))})")
    return literals.compiled("row", lines, _HELPERS)
