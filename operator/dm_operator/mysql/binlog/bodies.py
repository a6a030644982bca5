"""The layouts of single events. Each function takes an event with its header and no checksum."""

import re
import struct
from functools import lru_cache
from typing import Any
from uuid import UUID

from dm_operator.mysql.binlog.events import Begin, QueryContext, TableMap
from dm_operator.mysql.names import TableName
from dm_operator.mysql.packets import packed_bytes, packed_integer, take
from dm_operator.mysql.position import Gtid

HEADER = 19

_GTID = struct.Struct("<20x16sQ17xIHB").unpack_from
_WITH_COMMIT_TIME = 68
_QUERY = struct.Struct("<27xBHH").unpack_from
_XID = re.compile(rb"XA [A-Z]+ X'([0-9a-f]*)',X'([0-9a-f]*)',(-?[0-9]+)", re.I)
# A Query event's status variables of fixed size: their format, and their names in QueryContext.
_FIXED_VARIABLES: dict[int, tuple[str, tuple[str, ...]]] = {
    0: ("<I", ("flags",)),
    1: ("<Q", ("sql_mode",)),
    3: ("4x", ()),
    4: ("<HHH", ("client_collation", "connection_collation", "server_collation")),
    7: ("<H", ("lc_time_names",)),
    8: ("2x", ()),
    9: ("8x", ()),
    10: ("4x", ()),
    16: ("?", ("explicit_defaults_for_timestamp",)),
    17: ("8x", ()),
    18: ("<H", ("default_collation_for_utf8mb4",)),
}
_TIME_ZONE, _CATALOG, _INVOKER, _DATABASES, _MICROSECONDS = 5, 6, 11, 12, 13
_MARIADB_MICROSECONDS = 128
_TOO_MANY_DATABASES = 254


@lru_cache(maxsize=256)
def _uuid(raw: bytes) -> str:
    return str(UUID(bytes=raw))


def gtid(data: bytes) -> tuple[Begin, int]:
    """Also the size of the whole transaction. An anonymous one has the number 0."""
    if len(data) < _WITH_COMMIT_TIME:
        uuid, number = struct.unpack_from("<20x16sQ", data)
        return dated(Gtid(_uuid(uuid), number) if number else None, data), 0
    uuid, number, low, middle, high = _GTID(data)
    microseconds = low | middle << 32 | (high & 127) << 48
    # The top bit says that the time of the original commit follows.
    size, _ = packed_integer(data, 75 if high & 128 else 68)
    original = int.from_bytes(data[68:75], "little") if high & 128 else microseconds
    return Begin(Gtid(_uuid(uuid), number) if number else None, microseconds / 1e6, original), size


def dated(gtid: Gtid | None, data: bytes) -> Begin:
    """For a server that logs no time of commit. The header has when the last statement began."""
    seconds = int.from_bytes(data[:4], "little")
    return Begin(gtid, seconds, seconds * 10**6)


def tagged_gtid(data: bytes) -> tuple[Begin, int]:
    """As `gtid`, from numbered fields of variable-length integers."""
    at = HEADER

    def number() -> int:
        nonlocal at
        size = (data[at] ^ data[at] + 1).bit_length()
        value = int.from_bytes(take(data, at, size), "little") >> min(size, 8)
        at += size
        return value

    for _ in ("version", "size", "last field that must be understood"):
        number()
    fields: dict[int, Any] = {}
    while 8 not in fields:
        field = number()
        fields[field] = bytes(number() for _ in range(16)) if field == 1 else number()
        if field == 3:
            fields[3], at = take(data, at, fields[3]), at + fields[3]
    origin = _uuid(fields[1]) + (":" + fields[3].decode("ascii") if fields.get(3) else "")
    return Begin(Gtid(origin, fields[2] >> 1), fields[6] / 1e6, fields.get(7, fields[6])), fields[8]


def query(data: bytes, extra: int) -> tuple[bytes, bytes, bytes, int]:
    """Status variables, schema, SQL and error code. `extra` bytes precede the variables."""
    schema_size, error_code, variables_size = _QUERY(data)
    start = 32 + extra
    schema = start + variables_size
    sql = schema + schema_size + 1
    if data[sql - 1]:
        raise ValueError("a statement's schema is not terminated")
    return data[start:schema], data[schema : sql - 1], data[sql:], error_code


def query_context(variables: bytes, seconds: int) -> tuple[QueryContext, tuple[str, ...] | None]:
    """Also the databases that the statement used."""
    databases = None
    found: dict[str, Any] = {"timestamp": float(seconds)}
    at = 0
    while at < len(variables):
        code, at = variables[at], at + 1
        if code in _FIXED_VARIABLES:
            layout, names = _FIXED_VARIABLES[code]
            found.update(zip(names, struct.unpack_from(layout, variables, at), strict=True))
            at += struct.calcsize(layout)
        elif code in (_TIME_ZONE, _CATALOG, _INVOKER):
            for _ in range(2 if code == _INVOKER else 1):
                text, at = take(variables, at + 1, variables[at]), at + 1 + variables[at]
            if code == _TIME_ZONE:
                found["time_zone"] = text.decode()
        elif code == _DATABASES:
            count, at = variables[at], at + 1
            if count != _TOO_MANY_DATABASES:
                used = variables[at:].split(b"\0")[:count]
                databases = tuple(name.decode() for name in used)
                at += sum(map(len, used)) + count
        elif code in (_MICROSECONDS, _MARIADB_MICROSECONDS):
            found["timestamp"] += int.from_bytes(take(variables, at, 3), "little") / 1e6
            at += 3
        else:
            # Newer variables come last, so that older readers can stop here.
            break
    return QueryContext(**found), databases


def table_map(body: bytes) -> TableMap:
    """From the event without its header."""
    schema, at = packed_bytes(body, 8)
    table, at = packed_bytes(body, at + 1)
    return TableMap(TableName(schema.decode(), table.decode()), body[at + 1 :])


def xa_prepare(data: bytes) -> tuple[bool, str]:
    """Whether it commits in one phase, and the XID."""
    one_phase, format_id, global_size, branch_size = struct.unpack_from("<?III", data, HEADER)
    names = take(data, HEADER + 13, global_size + branch_size)
    return one_phase, xid(names[:global_size].hex(), names[global_size:].hex(), format_id)


def xid_in(sql: bytes) -> str:
    match = _XID.match(sql)
    if not match:
        raise ValueError("an XA statement has no XID")
    return xid(match[1].decode().lower(), match[2].decode().lower(), int(match[3]))


def xid(global_id: str, branch: str, format_id: int) -> str:
    # The prepare event keeps only 32 bits of the format.
    return f"X'{global_id}',X'{branch}',{format_id & 0xFFFFFFFF}"
