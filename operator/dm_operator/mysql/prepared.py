"""Prepared statements that take their parameters straight from another server's result.

The protocol writes a string parameter just as it writes a field of a text result, so rows can pass
from one to the other without being taken apart. Only a NULL has to be moved, into a bitmap.
"""

import struct
from collections.abc import Sequence

from pymysql.constants import COMMAND, FIELD_TYPE

from dm_operator.mysql.connection import Connection
from dm_operator.mysql.packets import packed_integer

_NULL = 251


class Prepared:
    """`binary` says of each parameter whether it is bytes, and not a number or a time as text."""

    def __init__(self, connection: Connection, sql: bytes, binary: Sequence[bool]) -> None:
        self._connection, self._sql, self._binary = connection, sql, binary
        kinds = (FIELD_TYPE.BLOB if each else FIELD_TYPE.VAR_STRING for each in binary)
        self._types = struct.pack(f"<{len(binary)}H", *kinds)
        with connection.translating(sql):
            connection.raw._execute_command(COMMAND.COM_STMT_PREPARE, sql)
            self._id = connection.raw._read_packet().get_all_data()[1:5]
            while not connection.raw._read_packet().is_eof_packet():
                pass  # each parameter is described

    def is_of(self, sql: bytes, binary: Sequence[bool]) -> bool:
        return (sql, binary) == (self._sql, self._binary)

    def execute(self, fields: bytes) -> None:
        """`fields` is the packets of some rows, joined."""
        nulls, values = split_nulls(fields, len(self._binary))
        # No cursor, one iteration, and the types follow.
        request = b"".join((self._id, b"\0\1\0\0\0", nulls, b"\1", self._types, values))
        with self._connection.translating(self._sql):
            self._connection.raw._execute_command(COMMAND.COM_STMT_EXECUTE, request)
            self._connection.raw._read_ok_packet()

    def close(self) -> None:
        with self._connection.translating():
            self._connection.raw._execute_command(COMMAND.COM_STMT_CLOSE, self._id)


def split_nulls(fields: bytes, count: int) -> tuple[bytearray, bytes]:
    """A bit for each of the fields that is NULL, and the other fields."""
    nulls = bytearray((count + 7) // 8)
    if _NULL not in fields:
        return nulls, fields
    pieces, start, at = [], 0, 0
    for number in range(count):
        if (size := fields[at]) < _NULL:
            at += 1 + size
        elif size == _NULL:
            nulls[number >> 3] |= 1 << (number & 7)
            pieces.append(fields[start:at])
            start = at = at + 1
        else:
            at = sum(packed_integer(fields, at))
    pieces.append(fields[start:])
    return nulls, b"".join(pieces)
