"""A source's binlog over a connection, read as a replica would but without registering as one."""

import contextlib
import secrets
import select
import socket
import ssl
import struct
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn

from pymysql.constants import COMMAND
from pymysql.err import raise_mysql_exception

from dm_operator.mysql import packets
from dm_operator.mysql.binlog import domains, problems
from dm_operator.mysql.binlog.events import Event
from dm_operator.mysql.binlog.parser import Parser
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.position import FIRST_EVENT, GtidSet, Landmark, Position
from dm_operator.problem import Problem

MISSED_HEARTBEATS = 20
_CANNOT_DUMP = 1236
_Request = tuple[int, bytes]


def binlog_status(conn: Connection) -> tuple[Any, ...]:
    """The file, the offset, the databases that are logged and those that are not, and the GTIDs."""
    rows = conn.rows(conn.dialect.source.status)
    if not rows:
        raise Problem(
            "BinlogDisabled",
            f"the {conn.role} at {conn.endpoint} has binary logging turned off. "
            "Restart it with log_bin on.",
        )
    return (*rows[0], "")[:5]


def current_position(conn: Connection) -> Position:
    """Its offset may be past transactions that are still committing, which its GTIDs lack."""
    if conn.dialect.source.domains:
        file, offset, *_ = binlog_status(conn)
        [(state, server)] = conn.rows("SELECT @@gtid_binlog_state, @@server_id")
        return Position(file, int(offset), GtidSet.parse(state), str(server))
    [(by_gtid, uuid)] = conn.rows("SELECT @@gtid_mode = 'ON', @@server_uuid")
    file, offset, _, _, gtids = binlog_status(conn)
    return Position(file, int(offset), GtidSet.parse(gtids) if by_gtid else None, uuid)


def exact_position(conn: Connection) -> Position:
    """Where the binlog is now, with a landmark. It uses the connection up."""
    stream = BinlogStream(conn, current_position(conn), heartbeat_seconds=0.01, patience=2000)
    while stream.position.landmark is None:
        stream.read(0.005)
    return stream.position


class BinlogStream:
    """Takes over `conn`, which is then good only for `cut` and `close`.

    After raising, a stream keeps raising the same; open another at `position`. A byte on `bell`
    ends a wait early.
    """

    def __init__(
        self,
        conn: Connection,
        start: Position,
        *,
        heartbeat_seconds: float = 1.0,
        patience: int = MISSED_HEARTBEATS,
        bell: socket.socket | None = None,
    ) -> None:
        self._conn, self._start = conn, start
        self._patience = heartbeat_seconds * patience
        self._silence = 0.0
        self._by_offset = _has_file(conn, start) or start.gtids is None
        opening = _open_domains if conn.dialect.source.domains else _open
        self._parser, request = opening(conn, start, by_offset=self._by_offset)
        self._failure: Problem | None = None
        # The checksum variable says that we know of checksums, and that the first event has none.
        settings = [
            f"@{name}_binlog_checksum = 'NONE', "
            f"@{name}_heartbeat_period = {int(heartbeat_seconds * 1e9)}"
            for name in ("source", "master")
        ]
        settings.append("@mariadb_slave_capability = 4")  # or it would hide its GTIDs
        conn.execute(f"SET NAMES utf8mb4, net_write_timeout = 86400, {', '.join(settings)}")
        with conn.translating():
            conn.raw._execute_command(*request)
            self._socket = conn.raw._sock
            self._socket.setblocking(False)
        self._readable = select.poll()
        self._bell = bell
        for each in filter(None, [self._socket, bell]):
            self._readable.register(each, select.POLLIN)
        self._events = self._receive()

    @property
    def position(self) -> Position:
        """After the last completed transaction that `read` has returned."""
        return self._parser.position

    @property
    def accepted(self) -> bool:
        """Whether `read` has seen the source begin to dump."""
        return self._parser.accepted

    @property
    def idle_beats(self) -> int:
        return self._parser.idle_beats

    def read(self, timeout: float) -> Event | None:
        """The next event, or None if none arrives in `timeout` seconds."""
        if self._failure:
            raise self._failure
        try:
            return next(self._events) or self._wait(timeout)
        except Problem as failure:
            self._failure = failure
            raise

    def _wait(self, timeout: float) -> Event | None:
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            pause = min(left, self._patience / MISSED_HEARTBEATS)
            ready = self._readable.poll(pause * 1000)
            if self._bell and self._bell.fileno() in dict(ready):
                with contextlib.suppress(BlockingIOError):  # another lane's stream was first
                    self._bell.recv(64, socket.MSG_DONTWAIT)
                return None
            # Not by the clock: time for which this process stood still is not the source's fault.
            self._silence += 0 if ready else pause
            if event := next(self._events):
                return event
            if self._silence >= self._patience:
                raise Problem(
                    "SourceUnreachable",
                    f"the source at {self._conn.endpoint} has sent nothing, not even a heartbeat, "
                    f"for {self._patience:g} s. Check the server and the network to it.",
                    transient=True,
                )
        return None

    def _receive(self) -> Iterator[Event | None]:
        """Events for ever, with None whenever the socket has nothing more."""
        splitter, feed = packets.Splitter(), self._parser.feed
        continued = False
        while True:
            chunk = self._chunk()
            if chunk is None:
                yield None
                continue
            for packet in splitter.feed(chunk):
                more = len(packet) == packets.FULL
                if not continued:
                    if not packet or packet[0]:
                        self._end(packet)
                    packet = packet[1:]
                continued = more
                yield from feed(packet, more)

    def _chunk(self) -> bytes | None:
        try:
            chunk: bytes = self._socket.recv(packets.READ_BYTES)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return None
        except OSError as error:
            self._lost(error)
        if not chunk:
            self._lost(ConnectionError("the binlog connection was closed"))
        self._silence = 0.0
        return chunk

    def _lost(self, error: OSError) -> NoReturn:
        with self._conn.translating():
            raise error

    def _end(self, packet: bytes) -> NoReturn:
        if packet[:1] == bytes([packets.ERROR]) and len(packet) > 3:
            try:
                with self._conn.translating(b"SHOW"):  # what it says of a dump has no rows
                    raise_mysql_exception(packet)
            except SqlError as error:
                if error.code != _CANNOT_DUMP:
                    raise
                raise self._refusal(packet[9:].decode(errors="replace")) from None
        self._lost(ConnectionError("the source ended the binlog stream"))

    def _refusal(self, said: str) -> Problem:
        """The server has one error number for every reason not to dump."""
        if "same server_uuid" in said:
            return Problem("SourceError", f"the source said: {said}. Reconnecting.", transient=True)
        if "GTID_MODE" in said or "anonymous" in said:
            withheld = self._by_offset and self.accepted
            return (problems.Withheld if withheld else problems.gtid_mode)(self.position, said)
        # It says the same of a file that is damaged and of a start that is no event's offset.
        unreadable = "bogus" in said or "truncated" in said
        if "crc" in said or "checksum" in said or (unreadable and self.position != self._start):
            return problems.corrupt(f"after {self.position}", f"the source said: {said}")
        return problems.purged(self.position, said)


def _open(conn: Connection, start: Position, *, by_offset: bool) -> tuple[Parser, _Request]:
    if by_offset and start.landmark and start.landmark.offset:
        mode = conn.value("SELECT @@gtid_mode")
        if mode == ("ON" if start.landmark.anonymous else "OFF"):  # so it would not be sent
            start = replace(start, landmark=Landmark(start.landmark.created))
    return Parser(start, conn.uuid, by_offset=by_offset), _dump_request(start, by_offset=by_offset)


def _open_domains(conn: Connection, start: Position, *, by_offset: bool) -> tuple[Parser, _Request]:
    place, before = (start, None) if by_offset else domains.first_file(conn, start)
    parser = domains.DomainParser(start, conn.uuid, by_offset=by_offset, before=before)
    return parser, _dump_request(place, by_offset=True)


def _has_file(conn: Connection, start: Position) -> bool:
    """Whether to go on in the very file that the start was read from.

    Unlike a dump by GTID, that misses no anonymous transaction, and shows a replaced binlog.
    """
    by_domain = conn.dialect.source.domains
    if not (start.landmark or by_domain) or start.server != conn.uuid:
        return False
    sizes = {file: size for file, size, *_ in conn.rows("SHOW BINARY LOGS")}
    if sizes.get(start.file, 0) >= start.offset:
        return start.offset < 1 << 32
    # A purged file took all that we have along with it.
    if by_domain:
        *_, (_, purged) = domains.files(conn)
    else:
        purged = GtidSet.parse(conn.value("SELECT @@gtid_purged"))
    if start.file in sizes or (start.gtids and not purged >= start.gtids):
        raise problems.Rewound(start)
    return False


def _dump_request(start: Position, *, by_offset: bool) -> _Request:
    # The source drops an earlier stream with the same id, and real replicas tend to have low ones.
    server_id = 1 << 31 | secrets.randbits(31)
    if start.gtids is not None and not by_offset:
        gtids = start.gtids.encode()
        header = struct.pack("<HIIQI", 0, server_id, 0, FIRST_EVENT, len(gtids))
        return COMMAND.COM_BINLOG_DUMP_GTID, header + gtids
    if not start.file or start.offset >> 32:
        raise problems.purged(start, "a dump needs a file's name, and an offset below 4 GB")
    offset = (start.landmark and start.landmark.offset) or start.offset
    header = struct.pack("<IHI", offset, 0, server_id)
    return COMMAND.COM_BINLOG_DUMP, header + start.file.encode()
