"""A MySQL session that never reconnects, never hangs on a dead peer, and can be cut from outside.

Locks, snapshots and open transactions live in a session, so a silent reconnect would lose them.
"""

import contextlib
import functools
import math
import re
import socket
import ssl
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pymysql
from pymysql.constants import CLIENT, SERVER_STATUS
from pymysql.protocol import FieldDescriptorPacket, MysqlPacket

from dm_operator.mysql.dialects import Settings, dialect_of
from dm_operator.mysql.errors import without_values
from dm_operator.mysql.names import CHECKPOINT_SCHEMA
from dm_operator.mysql.tls import Tls, TlsMode, is_loopback, remedy, tls_context
from dm_operator.problem import Problem

CONNECT_SECONDS = 5
# A peer that acknowledges nothing for this long is gone, however long a statement may run.
DEAD_PEER_SECONDS = 20

# For an unknown user the server pretends to a random plugin, which may be one that it lacks.
_ACCESS_DENIED = (1045, 1524)
_LOST, _NO_TLS = 2013, 2026
_INSECURE = 3159
# Shutdown, connection limits, lock waits, deadlocks, kills, a read-only server during failover,
# and TiDB's storage and schema-lease errors.
_TRANSIENT = frozenset(
    {1040, 1053, 1129, 1152, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1226, 1290, 1317, 1836}
    | {3024, 4031, 8002, 8005, 8022, 8027, 8028, 9001, 9002, 9003, 9004, 9005, 9007, 9008, 9010}
)
# A full disk, tablespace or temporary directory. The statement itself is sound, so nothing may take
# this for a refusal of it.
_FULL = frozenset({1021, 1114, 1878, 3664, 3675})
_FILE_ERRORS = frozenset({3, 1004, 1005, 1006, 1026, 1030})
_NO_SPACE = re.compile(r"(?:errno:?|Errcode:|Got error) (?:28|122)\b")
_UNVERIFIED = Tls(mode=TlsMode.REQUIRED)
_ONE_PACKET = 1 << 24
_BYTES_A_SECOND_OF_WAITING = 50e6  # about what a server runs in five seconds
_described = functools.lru_cache(maxsize=1024)(FieldDescriptorPacket)


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    host: str
    port: int
    user: str
    password: str = field(default="", repr=False)
    tls: Tls | None = None
    checkpoint_schema: str = CHECKPOINT_SCHEMA
    """Where a target keeps the ledger."""

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class SqlError(Problem):
    """What a server, or the way to it, answered. `code` is MySQL's error number."""

    def __init__(self, reason: str, message: str, transient: bool, code: int) -> None:
        super().__init__(reason, message, transient)
        self.args = (reason, message, transient, code)
        self.code = code


class _Driver(pymysql.Connection):
    """On loopback it encrypts where it can, and would load every authority to no end."""

    def _create_ssl_ctx(self, given: object) -> ssl.SSLContext:
        return given if isinstance(given, ssl.SSLContext) else tls_context(_UNVERIFIED, "")

    def _read_packet(self, packet_type: Any = MysqlPacket) -> Any:
        # Describing its columns is most of what a small query costs, and they recur.
        parse = _described if packet_type is FieldDescriptorPacket else packet_type
        return super()._read_packet(parse)  # type: ignore[no-untyped-call]


class Connection:
    """Autocommits, speaks utf8mb4, and raises only `SqlError`.

    `role` ("source" or "target") names the server in errors.
    """

    def __init__(self, endpoint: Endpoint, role: str, *, timeout: float | None = None) -> None:
        self.endpoint = endpoint
        self.role = role
        self.busy_since: float | None = None
        self._round_trip = math.inf
        self.dialect = dialect_of("")
        with self.translating():
            tcp = _dial(endpoint)
            # TLS takes the socket over; a duplicate stays ours to cut.
            self._cutter = tcp.dup()
            try:
                self._log_in(tcp, timeout)
            except BaseException:
                self._cutter.close()
                tcp.close()
                raise
        self.dialect = dialect_of(self.raw.get_server_info())
        try:
            # A server can be set to hide the key that it generates for a table which has none.
            shows = "show_gipk_in_create_table_and_information_schema"
            self.configure({"autocommit": 1, shows: 1, **self.dialect.session})
        except SqlError:
            self.close()
            raise
        self.raw._read_timeout = timeout

    def _log_in(self, tcp: socket.socket, timeout: float | None) -> None:
        endpoint, role = self.endpoint, self.role
        # By the address that answered, whatever name led to it.
        tls = endpoint.tls or (None if is_loopback(tcp.getpeername()[0]) else Tls())
        plain = tls is not None and tls.mode is TlsMode.DISABLED
        self.raw: Any = _Driver(
            host=endpoint.host,
            port=endpoint.port,
            user=endpoint.user,
            password=endpoint.password.encode(),
            ssl=tls_context(tls, role) if tls and not plain else None,
            ssl_disabled=plain,
            charset="utf8mb4",
            # The driver's own option trusts the handshake, which hides a global autocommit=0.
            autocommit=None,
            client_flag=CLIENT.FOUND_ROWS,
            program_name="dm-operator",
            max_allowed_packet=1 << 30,
            read_timeout=CONNECT_SECONDS,
            write_timeout=timeout,
            defer_connect=True,
        )
        try:
            self.raw.connect(tcp)
        except pymysql.OperationalError as error:
            cause = getattr(error, "original_exception", None)
            refusal = cause if isinstance(cause, ssl.SSLCertVerificationError) else None
            if not (refusal or error.args[0] == _NO_TLS):
                raise
            message = f"cannot trust the {role} at {endpoint}. {remedy(role, tls, refusal)}"
            raise SqlError(f"{role.capitalize()}Untrusted", message, False, _NO_TLS) from None

    @functools.cached_property
    def uuid(self) -> str:
        """The server's, or what stands for it."""
        return str(self.value(self.dialect.identity))

    def configure(self, settings: Settings) -> None:
        began = time.monotonic()
        self.execute(self.dialect.setting(settings))
        self._round_trip = min(self._round_trip, time.monotonic() - began)

    def statement_bytes(self, most: int) -> int:
        """The best size for one of many statements.

        A server takes up to three times as long over each value of a large one, so they are only
        as large as it takes to hide the round trips.
        """
        return min(most, int(self._round_trip * _BYTES_A_SECOND_OF_WAITING))

    @property
    def id(self) -> int:
        return int(self.raw.thread_id())

    def execute(self, sql: str | bytes, args: Sequence[object] | None = None) -> int:
        """Return the rows matched. `%s` is a placeholder only when `args` is given."""
        # The driver cuts a long statement into packets by copying all that is left, each time.
        view = memoryview(sql) if isinstance(sql, bytes) and len(sql) > _ONE_PACKET else sql
        with self.translating(sql), self.raw.cursor() as cursor:
            return int(cursor.execute(view, args))

    def rows(self, sql: str | bytes, args: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        with self.translating(sql), self.raw.cursor() as cursor:
            cursor.execute(sql, args)
            return list(cursor.fetchall())

    def byte_rows(self, sql: str) -> list[tuple[Any, ...]]:
        """For an answer that may hold bytes which are not text."""
        self.raw.use_unicode = False
        try:
            return self.rows(sql)
        finally:
            self.raw.use_unicode = True

    def named_rows(self, sql: str) -> list[dict[str, Any]]:
        with self.translating(sql), self.raw.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def value(self, sql: str | bytes, args: Sequence[object] | None = None) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, args)
        return rows[0][0] if rows else None

    @property
    def warning_count(self) -> int:
        """Of the last statement."""
        return int(self.raw._result.warning_count)

    def in_transaction(self) -> bool:
        """Some errors end the whole transaction, and only the next answer says so."""
        self.execute("DO 0")
        return bool(self.raw.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def cut(self) -> None:
        """From any thread: make the call in progress, and every later one, fail."""
        with contextlib.suppress(OSError):
            self._cutter.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with contextlib.suppress(pymysql.Error):
            self.raw.close()
        self._cutter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc: object) -> None:
        self.close()

    @contextlib.contextmanager
    def translating(self, sql: str | bytes = b"") -> Iterator[None]:
        """Turn the driver's errors into `SqlError`, for code that uses `raw`."""
        self.busy_since = time.monotonic()
        try:
            yield
        except pymysql.Error as error:
            code, text = error.args if len(error.args) == 2 else (0, str(error))
            code = self.dialect.errors.get(code, code)
            head = sql[:1000].encode(errors="replace") if isinstance(sql, str) else sql[:1000]
            said = without_values(code or _LOST, text or "the connection is closed", head)
            raise self._error(code or _LOST, said) from None
        except OSError as error:
            raise self._error(_LOST, error.strerror or str(error)) from None
        except UnicodeError:
            raise self._error(_LOST, "it sent text that is not UTF-8") from None
        finally:
            self.busy_since = None

    def _error(self, code: int, text: str) -> SqlError:
        role, where = self.role.capitalize(), f"the {self.role} at {self.endpoint}"
        if code in _ACCESS_DENIED:
            fix = "Check the user, and the password in its Secret."
            return SqlError(f"{role}AccessDenied", f"{where} said: {text}. {fix}", True, code)
        if code == _INSECURE:
            fix = "Choose a tls.mode other than Disabled."
            return SqlError(f"{role}Untrusted", f"{where} said: {text} {fix}", False, code)
        if code in _FULL or (code in _FILE_ERRORS and _NO_SPACE.search(text)):
            fix = "Make room on that server. The task then carries on by itself."
            return SqlError(f"{role}Full", f"{where} said: {text} ({code}). {fix}", True, code)
        if 2000 <= code < 3000:
            fix = "Check its host and port, and that it is running."
            return SqlError(
                f"{role}Unreachable", f"cannot reach {where}: {text}. {fix}", True, code
            )
        return SqlError(f"{role}Error", f"{where} said: {text} ({code})", code in _TRANSIENT, code)


def _dial(endpoint: Endpoint) -> socket.socket:
    tcp = socket.create_connection((endpoint.host, endpoint.port), CONNECT_SECONDS)
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    probes = {"TCP_KEEPIDLE": DEAD_PEER_SECONDS // 4, "TCP_KEEPINTVL": DEAD_PEER_SECONDS // 4}
    for option, value in {**probes, "TCP_KEEPCNT": 3}.items():
        if hasattr(socket, option):
            tcp.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return tcp
