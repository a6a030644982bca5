"""Reading a statement from the binlog, and running it elsewhere, as the source's session did."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from dm_operator.ledger.session import SETTINGS, Session
from dm_operator.mysql.binlog.events import QueryContext
from dm_operator.mysql.codecs import codec
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.ddl.bounds import timed_bounds
from dm_operator.mysql.ddl.interpret import Reading
from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.inspect import ServerFacts, database_collations, variables
from dm_operator.mysql.names import modern_collation
from dm_operator.mysql.schema import Column
from dm_operator.mysql.schema.show_create import encoding
from dm_operator.mysql.tokens import NO_BACKSLASH_ESCAPES
from dm_operator.replication.stream.statement import SourceStatement

# By bit. TiDB takes only names.
_SQL_MODES = {
    0: "REAL_AS_FLOAT",
    1: "PIPES_AS_CONCAT",
    2: "ANSI_QUOTES",
    3: "IGNORE_SPACE",
    6: "NO_UNSIGNED_SUBTRACTION",
    7: "NO_DIR_IN_CREATE",
    19: "NO_AUTO_VALUE_ON_ZERO",
    20: "NO_BACKSLASH_ESCAPES",
    21: "STRICT_TRANS_TABLES",
    22: "STRICT_ALL_TABLES",
    23: "NO_ZERO_IN_DATE",
    24: "NO_ZERO_DATE",
    25: "ALLOW_INVALID_DATES",
    26: "ERROR_FOR_DIVISION_BY_ZERO",
    29: "HIGH_NOT_PRECEDENCE",
    30: "NO_ENGINE_SUBSTITUTION",
    31: "PAD_CHAR_TO_FULL_LENGTH",
    32: "TIME_TRUNCATE_FRACTIONAL",
}
_UNKNOWN_ZONE = 1298
_UTC = "+00:00"
_TIMED_PARTITION = re.compile(r"\A(?=.*PARTITION).*UNIX_TIMESTAMP", re.I | re.S)
_MODERN = {"utf8": "utf8mb3"}


class SourceSession:
    """It asks the source what only that can say: its collations, and its time zones' rules."""

    def __init__(self, source: Connection, facts: ServerFacts) -> None:
        self._source = source
        self._facts = facts
        self.dialect = source.dialect

    @cached_property
    def _collations(self) -> list[tuple[int, str, str, str]]:
        return [
            (number, modern_collation(name), _MODERN.get(of, of), default)
            for number, name, of, default in self._source.rows(self.dialect.source.collations)
        ]

    @cached_property
    def _by_id(self) -> dict[int, tuple[str, str]]:
        return {number: (name, charset) for number, name, charset, _ in self._collations}

    def collation(self, number: int) -> str:
        return self._by_id[number][0]

    def default_collation(self, charset: str) -> str | None:
        charset = _MODERN.get(charset.lower(), charset.lower())
        found = (name for _, name, of, default in self._collations if default and of == charset)
        return next(found, None)

    @cached_property
    def _system_zone(self) -> str:
        return variables(self._source, "system_time_zone")["system_time_zone"]

    def _offset(self, zone: str, timestamp: float) -> str:
        seconds = self._source.value(
            "SELECT TIMESTAMPDIFF(SECOND, t, CONVERT_TZ(t, '+00:00', %s)) "
            "FROM (SELECT FROM_UNIXTIME(%s) AS t) AS at",
            [zone, int(timestamp)],
        )
        hours, minutes = divmod(abs(seconds) // 60, 60)
        return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}"

    def read(self, sql: bytes, database: str, context: QueryContext) -> SourceStatement:
        if sql.startswith(b"CREATE TABLE") and sql.endswith(b" START TRANSACTION"):
            # The server wrote this for a CREATE … SELECT, with backslashes whatever the mode.
            context = replace(context, sql_mode=context.sql_mode & ~NO_BACKSLASH_ESCAPES)
        charset = "utf8mb4" if sql.isascii() else self._by_id[context.client_collation][1]
        text = sql.decode(codec(charset), "surrogateescape")
        parsed = parse(
            self._with_fixed_bounds(text, context),
            schema=database,
            sql_mode=context.sql_mode,
            server_version=self.dialect.number,
            lower_case_names=self._facts.lower_case_names == 1,
        )
        return SourceStatement(
            sql=sql, database=database, context=context, charset=charset, text=text, parsed=parsed
        )

    def _with_fixed_bounds(self, text: str, context: QueryContext) -> str:
        """Only the source knows which second each is, and DROP PARTITION deletes by them."""
        if not (context.time_zone and _TIMED_PARTITION.search(text)):
            return text
        bounds = list(timed_bounds(text, context.sql_mode, self.dialect.number))
        self._source.execute("SET time_zone = %s", [context.time_zone])
        for place, call in reversed(bounds):
            text = (
                f"{text[: place.start]}{self._source.value(f'SELECT {call}')}{text[place.stop :]}"
            )
        self._source.execute("SET time_zone = %s", [_UTC])
        return text

    def reading(self, context: QueryContext, database_collation: str | None) -> Reading:
        def to_utc(moment: str) -> str:
            query = "SELECT CAST(CONVERT_TZ(%s, %s, '+00:00') AS CHAR)"
            return str(self._source.value(query, [moment, context.time_zone or _UTC]) or moment)

        explicit, name = context.explicit_defaults_for_timestamp, "explicit_defaults_for_timestamp"
        if explicit is None:
            explicit = bool(self._source.value(f"SELECT @@global.{name}"))
        utf8mb4 = context.default_collation_for_utf8mb4
        return Reading(
            dialect=self.dialect.source,
            sql_mode=context.sql_mode,
            implicit_timestamps=not explicit,
            database_collation=database_collation and encoding(None, database_collation)[1],
            utf8mb4_collation=self.collation(utf8mb4) if utf8mb4 else None,
            to_utc=to_utc,
        )

    def database_collation(self, database: str) -> str | None:
        return database_collations(self._source).get(database)

    def named_zone(self, context: QueryContext) -> bool:
        """Whether its time zone has rules that the target may not know."""
        zone = context.time_zone or _UTC
        utc = zone == "SYSTEM" and self._system_zone == "UTC"
        return not (utc or zone[0] in "+-")

    def misdates(self, context: QueryContext, column: Column) -> bool:
        """Whether its default may be off on the target, by daylight saving or an older rule."""
        zone, default = context.time_zone, column.default or ""
        constant = column.type == "timestamp" and default.startswith("'")
        if not (zone and constant and self.named_zone(context)):
            return False
        return bool(
            self._source.value(
                "SELECT CONVERT_TZ(CONVERT_TZ(t, '+00:00', %s), %s, '+00:00') <> t "
                "FROM (SELECT CAST(%s AS DATETIME(6)) AS t) AS at",
                [self._offset(zone, context.timestamp), zone, default.strip("'")],
            )
        )

    def run(self, session: Session, statement: SourceStatement, sql: str) -> None:
        """Run a rendering of the statement on the target, under the source's settings."""
        charset = statement.charset
        try:
            encoded = sql.encode(codec(charset), "surrogateescape")
        except UnicodeEncodeError:
            # A route gave it a name that its charset cannot spell.
            charset, encoded = "utf8mb4", sql.encode(errors="surrogateescape")
        with self._settings(session.target, statement.context, charset):
            session.ddl(encoded)

    @contextlib.contextmanager
    def _settings(self, target: Connection, context: QueryContext, charset: str) -> Iterator[None]:
        dialect = target.dialect
        mode = ",".join(name for bit, name in _SQL_MODES.items() if context.sql_mode >> bit & 1)
        settings: dict[str, object] = {
            "character_set_client": charset,
            "collation_connection": self.collation(context.connection_collation),
            "timestamp": context.timestamp,
            "sql_mode": dialect.sql_mode(mode),
        }
        if context.explicit_defaults_for_timestamp is not None:
            settings["explicit_defaults_for_timestamp"] = context.explicit_defaults_for_timestamp
        if context.default_collation_for_utf8mb4 is not None:
            wanted = self.collation(context.default_collation_for_utf8mb4)
            name = "default_collation_for_utf8mb4"
            # Setting it takes a privilege, so only where it differs.
            if any(row[1] != wanted for row in target.rows("SHOW VARIABLES LIKE %s", [name])):
                settings[name] = wanted
        # Nearly every server speaks English, and then there is nothing to set or to restore.
        if context.lc_time_names or target.value("SELECT @@lc_time_names") != "en_US":
            settings["lc_time_names"] = context.lc_time_names
        settings = {name: value for name, value in settings.items() if dialect.variable(name)}
        try:
            self._set_zone(target, context)
            target.execute("SET " + ", ".join(f"{n} = %s" for n in settings), [*settings.values()])
            yield
        finally:
            restored = settings.keys() & {"timestamp", "lc_time_names"}
            target.configure(SETTINGS | dict.fromkeys(restored, "DEFAULT"))

    def _set_zone(self, target: Connection, context: QueryContext) -> None:
        zone = context.time_zone
        if zone is None:
            return
        try:
            if zone != "SYSTEM":
                target.execute("SET time_zone = %s", [zone])
                return
        except SqlError as error:
            if error.code != _UNKNOWN_ZONE:
                raise
        target.execute("SET time_zone = %s", [self._offset(zone, context.timestamp)])
