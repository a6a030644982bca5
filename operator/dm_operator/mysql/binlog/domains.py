"""MariaDB's binlog: its own events, and GTIDs that count the transactions of each domain.

A GTID set here holds the last number of each server in each domain, as @@gtid_binlog_state does.
On one server the offset alone says what we have. The GTIDs find our place on another.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dm_operator.mysql.binlog import bodies, problems
from dm_operator.mysql.binlog.bodies import HEADER
from dm_operator.mysql.binlog.events import QueryContext, RowsKind, TableMap, XaStart
from dm_operator.mysql.binlog.parser import Events, Parser
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.packets import packed_integer
from dm_operator.mysql.position import FIRST_EVENT, Gtid, GtidSet, Position
from dm_operator.mysql.tokens import ORACLE, TIME_TRUNCATE_FRACTIONAL

# Annotate_rows, Binlog_checkpoint, Gtid_list and Start_encryption.
_NO_CHANGE = (160, 161, 163, 164)
_STANDALONE, _GROUPED, _PREPARED_XA, _COMPLETED_XA = 1, 2, 64, 128
# With binlog_alter_two_phase, only the third kind of event says that an ALTER took effect.
_ALTER_BEGUN_OR_UNDONE = 2 | 8
_EXPLICIT_DEFAULTS = 1 << 24
_EMPTY_STRING_IS_NULL, _TIME_ROUND_FRACTIONAL = 1 << 32, 1 << 34


class DomainParser(Parser):
    """Unless it reads `by_offset`, the dump begins with a file, which came after `before`."""

    def __init__(
        self, start: Position, server: str, *, by_offset: bool, before: GtidSet | None = None
    ) -> None:
        super().__init__(start, server, by_offset=by_offset)
        latest = {} if before is None else (start.gtids or GtidSet()).latest()
        self._awaited = {d: gtid for d, gtid in latest.items() if not (before and gtid in before)}
        self._domains = None if before is None else {*latest}
        self._handlers |= {
            **dict.fromkeys(_NO_CHANGE, self._skip),
            162: self._begin_group,
            165: self._compressed_query,
            **{166 + n: partial(self._compressed_rows, kind) for n, kind in enumerate(RowsKind)},
        }

    def _begin_group(self, data: bytes) -> Events:
        server, number, domain, flags = struct.unpack_from("<5xI10xQIB", data)
        begin = bodies.dated(Gtid(f"{domain}-{server}", number), data)
        at, xid = HEADER + 13 + 8 * bool(flags & _GROUPED), ""
        if flags & (_PREPARED_XA | _COMPLETED_XA):
            format_id, first, second = struct.unpack_from("<IBB", data, at)
            names, at = data[at + 6 : at + 6 + first + second], at + 6 + first + second
            xid = bodies.xid(names[:first].hex(), names[first:].hex(), format_id)
        seeking = bool(self._awaited)
        self._begin(lambda _: (begin, 0), data)
        # Until the last that we have has gone by, an offset would not say what we have.
        self._exact = not seeking
        self._explicit = not flags & _STANDALONE
        self._muted |= at < len(data) and bool(data[at] & _ALTER_BEGUN_OR_UNDONE)
        if self._muted:
            return ()
        return (begin, XaStart(xid)) if flags & _PREPARED_XA else (begin,)

    def _had(self, gtid: Gtid) -> bool:
        if self._domains is None or self._start.gtids is None:
            return False
        last, had = self._awaited.get(gtid.domain), gtid in self._start.gtids
        # A server that was made from a backup has no trace of the transactions before it.
        reached = last.number if last else 0 if gtid.domain not in self._domains else gtid.number
        if not had and gtid.number > reached + 1:
            raise problems.purged(self._start, f"its binlog goes on with {gtid}")
        self._domains.add(gtid.domain)
        if last and (gtid == last or (gtid.origin == last.origin and not had)):
            del self._awaited[gtid.domain]
        return had and last is not None

    def _record(self, gtid: Gtid) -> None:
        self._runs.append((gtid.origin, 1, gtid.number))
        if len(self._runs) > 1 and self._runs[-2][0] == gtid.origin:
            self._runs[-2:] = [max(self._runs[-2:])]
        else:
            self._settle()

    def _understood(self, context: QueryContext) -> QueryContext:
        """With sql_mode in MySQL's bits."""
        mode = context.sql_mode & 0xFFFFFFFF
        mode |= ORACLE * bool(context.sql_mode & _EMPTY_STRING_IS_NULL)
        mode |= TIME_TRUNCATE_FRACTIONAL * (not context.sql_mode & _TIME_ROUND_FRACTIONAL)
        explicit = bool(context.flags & _EXPLICIT_DEFAULTS)
        return replace(context, sql_mode=mode, explicit_defaults_for_timestamp=explicit)

    def _read_table_map(self, body: bytes) -> TableMap:
        return replace(bodies.table_map(body), described=False)

    def _compressed_query(self, data: bytes) -> Events:
        return self._query(_inflated(data, len(data) - len(bodies.query(bytes(data), 0)[2])))

    def _compressed_rows(self, kind: RowsKind, data: bytes) -> Events:
        width, at = packed_integer(data, HEADER + 8)
        at += (width + 7) // 8 * (2 if kind is RowsKind.UPDATE else 1)
        return self._rows(kind, False, False, _inflated(data, at))


def _inflated(data: bytes, at: int) -> bytes:
    start = at + 1 + (data[at] & 7)
    size = int.from_bytes(data[at + 1 : start])
    try:
        body = zlib.decompressobj().decompress(data[start:], size + 1)
    except zlib.error:
        body = b""
    if len(body) != size:
        raise ValueError("its compressed part is damaged")
    return bytes(data[:at]) + body


def files(conn: Connection) -> Iterator[tuple[str, GtidSet]]:
    """From the newest, each with the transactions that came before it."""
    for file, *_ in reversed(conn.rows("SHOW BINARY LOGS")):
        for _, _, kind, _, _, info in conn.rows("SHOW BINLOG EVENTS IN %s LIMIT 3", [file]):
            if kind == "Gtid_list":
                yield file, GtidSet.parse(info.strip("[]"))


def first_file(conn: Connection, start: Position) -> tuple[Position, GtidSet]:
    """Where to read from, and what came before.

    The server's own search would pass over its own writes that are older than our last GTID.
    """
    for file, before in files(conn):
        if before <= (start.gtids or GtidSet()):
            return Position(file, FIRST_EVENT, None), before
    raise problems.purged(start, "its oldest binlog file begins after that")


def committed(conn: Connection) -> Position:
    """Every snapshot from now on sees all before it, but for an XA transaction."""
    found = dict(conn.rows("SHOW STATUS LIKE 'Binlog_snapshot_%'"))
    file, offset = found["Binlog_snapshot_file"], int(found["Binlog_snapshot_position"])
    return Position(file, offset, None, conn.uuid)
