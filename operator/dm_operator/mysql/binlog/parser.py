"""Turns a dump's bytes into whole, checked transactions, and keeps the position. No I/O."""

import struct
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import cast
from zlib import crc32

from dm_operator.mysql.binlog import bodies, problems
from dm_operator.mysql.binlog.bodies import HEADER
from dm_operator.mysql.binlog.events import (
    Begin,
    Commit,
    Event,
    Query,
    QueryContext,
    Rows,
    RowsKind,
    TableMap,
    XaOutcome,
    XaPrepare,
    XaStart,
)
from dm_operator.mysql.binlog.payload import Payload
from dm_operator.mysql.packets import packed_integer, take
from dm_operator.mysql.position import Gtid, GtidSet, Landmark, Position

_FORMAT_DESCRIPTION, _PAYLOAD = 15, 40
_IN_USE, _IGNORABLE = 0x01, 0x80
_END_OF_STATEMENT, _NO_FOREIGN_KEY_CHECKS = 0x01, 0x02
# The CRC32 of any bytes followed by their own CRC32.
_RESIDUE = 0x2144DF1C
_CACHED_TABLE_MAPS = 4096
_HELD_RUNS = 1024
# Stop and Previous_gtids; what goes with a statement that surfaces anyway (Intvar, Rand, User_var,
# LOAD DATA's blocks); Ignorable and Rows_query; and Group Replication's bookkeeping.
_NO_CHANGE = (3, 35, 5, 13, 14, 9, 11, 17, 28, 29, 36, 37)

_header = struct.Struct("<4xB4xII").unpack_from
_rows_header = struct.Struct("<19x6sHH").unpack_from
_COMMIT = Commit()
_UPDATE = RowsKind.UPDATE
_OUTSIDE = "it is outside any transaction, as when a start is not between transactions"

Events = Iterable[Event]


class Parser:
    """Exhaust what `feed` returns before feeding again. It raises only `Problem`.

    A dump `by_offset` begins at the start's landmark, which is checked and not handed out.
    """

    def __init__(self, start: Position, server: str = "", *, by_offset: bool = False) -> None:
        self._start, self._server = start, server
        self._file, self._offset, self._gtids = start.file, start.offset, start.gtids
        self._next_file = start.file, start.offset
        # In a dump by GTID, the offset says nothing until the source has skipped what we have.
        self._exact = by_offset or start.gtids is None
        self._expected = start.landmark if by_offset else None
        self._created = 0
        self._last: tuple[int, float, bool] = (0, 0, False)
        self._began = 0
        self._muted = self._repeating = False
        # Transactions completed since `_gtids` was last brought up to date.
        self._runs: list[tuple[str, int, int]] = []
        # Where the latest event ends, and its size.
        self._end, self._size = start.offset, 0
        self._last_heartbeat = 0
        self.idle_beats = 0
        """For how many heartbeats the source has been waiting at this place."""
        self._checksums = False
        # Whether a format description, with which every dump opens, has been read.
        self._described = False

        self._open: Begin | None = None
        self._expected_end = 0
        # After BEGIN or its like, a statement does not end the transaction.
        self._explicit = False
        self._tables: dict[bytes, TableMap] = {}
        self._table_maps: dict[bytes, TableMap] = {}

        self._gathered = bytearray()
        self._payload: Payload | None = None
        self._payload_left = self._payload_crc = 0
        self._payload_ending: Event | None = None

        self._handlers: dict[int, Callable[[bytes], Events]] = {
            **dict.fromkeys(_NO_CHANGE, self._skip),
            2: self._query,
            4: self._rotate,
            _FORMAT_DESCRIPTION: self._open_file,
            16: self._xid,
            18: partial(self._query, extra=13),
            19: self._table_map,
            **{23 + n: partial(self._rows, kind, False, False) for n, kind in enumerate(RowsKind)},
            26: self._incident,
            27: self._heartbeat,
            **{30 + n: partial(self._rows, kind, True, False) for n, kind in enumerate(RowsKind)},
            33: partial(self._begin, bodies.gtid),
            34: partial(self._begin, bodies.gtid),
            38: self._xa_prepare,
            39: partial(self._rows, RowsKind.UPDATE, True, True),
            42: partial(self._begin, bodies.tagged_gtid),
        }

    @property
    def position(self) -> Position:
        """After the last transaction whose end has been handed out."""
        if not self._described or self._expected or self._repeating:
            return self._start
        self._settle()
        if not self._exact:
            return Position(self._file, self._offset, self._gtids)
        landmark = Landmark(self._created, *self._last)
        return Position(self._file, self._offset, self._gtids, self._server, landmark)

    @property
    def accepted(self) -> bool:
        """Whether the dump has begun, and is known to be of the binlog that the start is in."""
        return self._described and not self._expected

    def feed(self, data: bytes, more: bool = False) -> Events:
        """Take one event, or with `more` a piece of one that the next call continues."""
        try:
            if self._payload:
                return self._unpack(self._payload, data, 0, more)
            if self._gathered:
                self._gathered += data
                if more:
                    return ()
                data, self._gathered = cast(bytes, self._gathered), bytearray()
            code, size, end = _header(data)
            if code == _PAYLOAD:
                return self._start_payload(data, size, end, more)
            if more:
                self._gathered += data
                return ()
            if size != len(data):
                raise ValueError(f"it has {len(data)} bytes, and should have {size}")
            if code == _FORMAT_DESCRIPTION:
                self._checksums = _has_checksums(data)
            elif self._checksums:
                if crc32(data) != _RESIDUE:
                    raise ValueError("its checksum is wrong")
                data = _cut(data, 0, size - 4)
            self._size = size
            if end > self._end:
                self._end = end
            else:
                self._reach(end, size)
            return self._handlers.get(code, self._unknown)(data)
        except problems.DAMAGE as error:
            raise problems.corrupt(self._where, error) from None

    def _reach(self, end: int, size: int) -> None:
        """Offsets have 32 bits, and wrap in a transaction that takes its file past 4 GB."""
        if self._open and end == (self._end + size) & 0xFFFFFFFF:
            self._end += size
        elif end:
            self._end = end

    @property
    def _where(self) -> str:
        return f"after {self.position}"

    def _settle(self) -> None:
        if self._runs and self._gtids is not None:
            self._gtids |= GtidSet(self._runs)
            self._runs.clear()

    # Between transactions

    def _skip(self, data: bytes) -> Events:
        # In a dump by GTID, the start of the first file comes before what was asked for.
        if not self._open:
            self._offset = max(self._offset, self._end)
        return ()

    def _unknown(self, data: bytes) -> Events:
        if not data[17] & _IGNORABLE:
            raise problems.unknown_event(self._where, data[4])
        return self._skip(data)

    def _rotate(self, data: bytes) -> Events:
        if self._open:
            raise ValueError("the file ends inside a transaction")
        (offset,) = struct.unpack_from("<Q", data, HEADER)
        self._next_file, self._end = (data[HEADER + 8 :].decode(), offset), offset
        return ()

    def _open_file(self, data: bytes) -> Events:
        self._file, self._offset = self._next_file
        self._created, self._last = int.from_bytes(data[:4], "little"), (0, 0, False)
        if expected := self._expected:
            if self._described or expected.created != self._created:
                raise problems.Rewound(self._start)
            self._expected = expected if expected.offset else None
        self._described = True
        return self._skip(data)

    def _heartbeat(self, data: bytes) -> Events:
        # While the source skips GTIDs that we have, it may beat in the middle of a transaction.
        # The same offset twice means that it is waiting at the end of the file.
        idle, self._last_heartbeat = self._end == self._last_heartbeat, self._end
        if self._expected:
            raise problems.Rewound(self._start)
        self._exact |= idle
        self.idle_beats = self.idle_beats + 1 if idle else 0
        return self._skip(data) if idle and self._gtids is not None else ()

    def _incident(self, data: bytes) -> Events:
        raise problems.incident(self._where, data[HEADER + 3 :].decode(errors="replace"))

    # The bounds of a transaction

    def _begin(self, read: Callable[[bytes], tuple[Begin, int]], data: bytes) -> Events:
        if self._open:
            raise ValueError("a transaction begins inside another")
        begin, size = read(data)
        self._open, self._explicit, self._exact, self.idle_beats = begin, False, True, 0
        # The source may have passed over transactions that we have.
        self._offset = self._began = self._end - self._size
        self._expected_end = self._began + size
        if expected := self._expected:
            if (self._began, begin.timestamp) != (expected.offset, expected.committed):
                raise problems.Rewound(self._start)
            self._expected, self._repeating = None, True
        elif begin.gtid is None:
            begin.place = self._file, self._began
            self._gtids = None  # from here on, only the offset says what we have
        self._muted = self._repeating or bool(begin.gtid and self._had(begin.gtid))
        return () if self._muted else (begin,)

    def _had(self, gtid: Gtid) -> bool:
        """After a failover, the new source may have logged some of ours in another order."""
        return self._start.gtids is not None and gtid in self._start.gtids

    def _finish(self, ending: Event) -> Events:
        if not self._open:
            raise ValueError(_OUTSIDE)
        gtid = self._open.gtid
        if self._payload:
            # Held back until the payload's checksum has been seen.
            self._payload_ending = ending
            return ()
        if gtid and self._gtids is not None:
            self._record(gtid)
        self._last = self._began, self._open.timestamp, gtid is None
        self._open, self._offset, self._repeating = None, self._end, False
        return () if self._muted else (ending,)

    def _record(self, gtid: Gtid) -> None:
        origin, number = gtid
        runs = self._runs
        if runs and (last := runs[-1])[2] == number - 1 and last[0] == origin:
            runs[-1] = (origin, last[1], number)
            return
        runs.append((origin, number, number))
        if len(runs) > _HELD_RUNS:
            self._settle()

    def _alone(self, event: Event) -> Iterator[Event]:
        """Lazily, so that the position moves only when the Commit is taken."""
        if not self._muted:
            yield event
        yield from self._finish(_COMMIT)

    def _xid(self, data: bytes) -> Events:
        return self._finish(_COMMIT)

    def _xa_prepare(self, data: bytes) -> Events:
        one_phase, xid = bodies.xa_prepare(data)
        return self._finish(_COMMIT if one_phase else XaPrepare(xid))

    # Its contents

    def _query(self, data: bytes, extra: int = 0) -> Events:
        if not self._open:
            raise ValueError(_OUTSIDE)
        variables, schema, sql, error_code = bodies.query(bytes(data), extra)
        if sql == b"BEGIN" or sql.startswith((b"XA START ", b"XA END ")):
            self._explicit = True
            starts = sql.startswith(b"XA START") and not self._muted
            return (XaStart(bodies.xid_in(sql)),) if starts else ()
        if sql == b"COMMIT":
            return self._finish(_COMMIT)
        if sql.startswith((b"XA COMMIT ", b"XA ROLLBACK ")):
            return self._alone(XaOutcome(bodies.xid_in(sql), sql.startswith(b"XA COMMIT")))
        context, databases = bodies.query_context(variables, int.from_bytes(data[:4], "little"))
        query = Query(schema.decode(), sql, self._understood(context), error_code, databases)
        # CREATE TABLE ... SELECT, with its rows to follow. A comment could end in the same words.
        if sql.endswith(b"START TRANSACTION") and (
            self._payload or self._expected_end - self._end > HEADER
        ):
            self._explicit = True
        if self._explicit and sql != b"ROLLBACK":
            return () if self._muted else (query,)
        return self._alone(query)

    def _understood(self, context: QueryContext) -> QueryContext:
        return context

    def _read_table_map(self, body: bytes) -> TableMap:
        return bodies.table_map(body)

    def _table_map(self, data: bytes) -> Events:
        body = data[HEADER:]
        table = self._table_maps.get(body)
        if table is None:
            if len(self._table_maps) >= _CACHED_TABLE_MAPS:
                del self._table_maps[next(iter(self._table_maps))]
            table = self._table_maps[body] = self._read_table_map(body)
        self._tables[body[:6]] = table
        return ()

    def _rows(self, kind: RowsKind, has_extra: bool, json_diffs: bool, data: bytes) -> Events:
        if not self._open:
            raise ValueError(_OUTSIDE)
        if self._muted:
            return ()
        table_id, flags, extra = _rows_header(data)
        table = self._tables.get(table_id)
        if flags & _END_OF_STATEMENT:
            self._tables.clear()
        width, at = packed_integer(data, 27 + extra if has_extra else 27)
        end = at + (width + 7) // 8 * (2 if kind is _UPDATE else 1)
        columns, after = _bitmaps(bytes(data[at:end]), width, kind is _UPDATE)
        body = _cut(data, end, len(data))
        if table is None:
            if body:
                raise ValueError("its rows belong to no table")
            # An empty event that only marks the end of a statement.
            return ()
        checks, file = not flags & _NO_FOREIGN_KEY_CHECKS, self._file
        return (
            Rows(table, kind, checks, width, columns, after, json_diffs, body, file, self._end),
        )

    # Compressed transactions

    def _start_payload(self, data: bytes, size: int, end: int, more: bool) -> Events:
        if not self._open:
            raise ValueError(_OUTSIDE)
        self._reach(end, size)
        self._payload, self._payload_left, self._payload_crc = Payload(data), size, 0
        return self._unpack(self._payload, data, self._payload.start, more)

    def _unpack(self, payload: Payload, piece: bytes, start: int, more: bool) -> Iterator[Event]:
        """A payload in several pieces yields rows before its checksum is known, never its end."""
        try:
            data_left = max(0, self._payload_left - 4 * self._checksums)
            self._payload_left -= len(piece)
            self._payload_crc = crc32(piece, self._payload_crc)
            if not more and self._payload_left:
                raise ValueError("its size is wrong")
            if not more and self._checksums and self._payload_crc != _RESIDUE:
                raise ValueError("its checksum is wrong")
            for data in payload.events(memoryview(piece)[start:data_left]):
                if self._payload_ending:
                    raise ValueError("it goes on after its transaction has ended")
                yield from self._handlers.get(data[4], self._unknown)(data)
            if not more:
                ending, self._payload_ending, self._payload = self._payload_ending, None, None
                if not ending or not payload.drained:
                    raise ValueError("its transaction is incomplete")
                yield from self._finish(ending)
        except problems.DAMAGE as error:
            raise problems.corrupt(self._where, error) from None


def _cut(data: bytes, start: int, end: int) -> bytes:
    """An event of 16 MB or more is a bytearray, and is cut in place rather than copied."""
    if type(data) is bytes:
        return data[start:end]
    large = cast(bytearray, data)
    del large[end:], large[:start]
    return data


@lru_cache(maxsize=256)
def _bitmaps(data: bytes, width: int, two: bool) -> tuple[int, int]:
    """The columns of a row's first image and of its last."""
    size = (width + 7) // 8
    first = int.from_bytes(take(data, 0, size), "little")
    last = int.from_bytes(take(data, size, size), "little") if two else first
    return first & (1 << width) - 1, last & (1 << width) - 1


def _has_checksums(description: bytes) -> bool:
    """Read a format description, which ends with the algorithm and room for a checksum."""
    if description[HEADER : HEADER + 2] != b"\4\0" or description[HEADER + 56] != HEADER:
        raise ValueError("the binlog is not in format version 4")
    summed = bytearray(description)
    summed[17] &= ~_IN_USE
    algorithm, summed[-5] = summed[-5], 1
    if algorithm != (crc32(summed) == _RESIDUE):
        raise ValueError("its checksum is wrong")
    return bool(algorithm)
