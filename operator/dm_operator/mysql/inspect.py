"""What a server says of itself and its tables."""

import re
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.ddl.interpret import respelled
from dm_operator.mysql.dialects import speak_alike
from dm_operator.mysql.names import TableName, modern_collation
from dm_operator.mysql.tokens import literal

SETTINGS = {
    "sql_mode": "''",
    "sql_quote_show_create": 1,
    "sql_select_limit": 2**64 - 1,
    # Or sizes and counters come from a cache that lasts a day.
    "information_schema_stats_expiry": 0,
}
"""What a session needs for these answers to be whole, and quoted as expected."""

NO_SUCH_TABLE = (1049, 1146)
_NO_SUCH_COLUMN = 1054
_TABLES = ("BASE TABLE", "SYSTEM VERSIONED", "SEQUENCE")
_COUNTER = re.compile(
    r"^(\) ENGINE=\w+(?: DEFAULT CHARSET=\w+ COLLATE=\w+)?) AUTO_INCREMENT=(\d+)", re.M
)
_FLOAT_DEFAULT = re.compile(
    r"^(  (`(?:[^`]|``)+`) float [A-Za-z ]*DEFAULT )'?(-?[0-9][-+0-9.e]*)'?", re.M
)
_DOUBTFUL_DEFAULT = re.compile(
    r"^(  (`(?:[^`]|``)+`) (?:var)?(char|binary)\(\d+\) [\w ]*DEFAULT )"
    r"'(?:[^'?]|'')*+\?(?:[^']|'')*+'",
    re.M,
)


@dataclass(frozen=True, kw_only=True)
class ServerFacts:
    uuid: str
    lower_case_names: int


class TableSize(NamedTuple):
    """The server's estimate."""

    rows: int
    row_bytes: int


def variables(connection: Connection, *names: str) -> dict[str, str]:
    """Global variables, less those that this server does not have."""
    marks = ", ".join(["%s"] * len(names))
    found = connection.rows(f"SHOW GLOBAL VARIABLES WHERE Variable_name IN ({marks})", names)
    return dict(found)


def server_facts(connection: Connection) -> ServerFacts:
    """Asked by name, since SHOW VARIABLES goes through them all, and every attempt asks."""
    lower_case = connection.value("SELECT @@lower_case_table_names")
    return ServerFacts(uuid=connection.uuid, lower_case_names=int(lower_case))


def of_users(column: str) -> str:
    """A condition that leaves out the hundreds of objects in the server's own schemas."""
    # As bytes, since some servers compare these names without regard to accents.
    return f"CAST({column} AS BINARY) NOT IN ('mysql', 'performance_schema', 'sys')"


def list_tables(connection: Connection, kinds: tuple[str, ...] = _TABLES) -> list[TableName]:
    rows = connection.rows(
        "SELECT table_schema, table_name FROM information_schema.tables "
        f"WHERE {of_users('table_schema')} AND table_type IN %s",
        [kinds],
    )
    return sorted(TableName(*row) for row in rows)


def table_size(connection: Connection, name: TableName) -> TableSize:
    rows = connection.rows(
        "SELECT table_rows, avg_row_length FROM information_schema.tables "
        "WHERE table_schema = %s AND table_name = %s",
        name,
    )
    return TableSize(*(int(number or 0) for number in (rows[0] if rows else (0, 0))))


def has_rows(connection: Connection, name: TableName) -> bool:
    return definition(connection, name) is not None and bool(
        connection.rows(f"SELECT 1 FROM {name.sql} LIMIT 1")
    )


def definition(connection: Connection, name: TableName) -> str | None:
    """SHOW CREATE TABLE without the AUTO_INCREMENT counter, or None if there is no such table.

    It is spelled as for MySQL 8, whatever the server.
    """

    def default(column: str, form: str) -> Any:
        # The outer join gives DEFAULT() a row, whether or not the table has one.
        row = f"SELECT {column} FROM {name.sql} RIGHT JOIN (SELECT 1) d ON FALSE LIMIT 1"
        return connection.value(f"SELECT {form.format(f'DEFAULT({column})')} FROM ({row}) s")

    def whole(found: re.Match[str]) -> str:
        """An older server prints a "?" for an emoji, or for a byte that is not text."""
        form = "HEX({})" if found[3] == "binary" else "HEX(CONVERT({} USING utf8mb4))"
        value = bytes.fromhex(default(found[2], form))
        return found[1] + literal(value.decode(errors="surrogateescape"))

    def exact(found: re.Match[str]) -> str:
        """The server prints only six digits of a FLOAT."""
        value = default(found[2], "{} * 1e0")
        same = value is None or struct.pack("f", value) == struct.pack("f", float(found[3]))
        return found[0] if same else f"{found[1]}'{value!r}'"

    while text := _shown(connection, name):
        try:
            text, dialect = _COUNTER.sub(r"\1", text), connection.dialect.source
            text = _FLOAT_DEFAULT.sub(exact, text) if dialect.rounds_floats else text
            if dialect.native:
                return text
            return respelled(_DOUBTFUL_DEFAULT.sub(whole, text), name, dialect)
        except SqlError as error:
            if error.code not in (*NO_SUCH_TABLE, _NO_SUCH_COLUMN):  # or else DDL came between
                raise
    return None


def counter(connection: Connection, name: TableName) -> int:
    """The next AUTO_INCREMENT value. The one in information_schema may be a day old."""
    found = _COUNTER.search(_shown(connection, name) or "")
    return int(found[2]) if found else 1


def created_at(connection: Connection, name: TableName) -> str | None:
    """When the table was last created or altered."""
    when = connection.value(
        "SELECT create_time FROM information_schema.tables "
        "WHERE table_schema = %s AND table_name = %s",
        name,
    )
    return when and str(when)


def _shown(connection: Connection, name: TableName) -> str | None:
    try:
        # An older server prints a binary column's default as it is.
        shown: bytes = connection.byte_rows(f"SHOW CREATE TABLE {name.sql}")[0][1]
        return shown.decode(errors="surrogateescape")
    except SqlError as error:
        if error.code in NO_SUCH_TABLE:
            return None
        raise


def database_collations(connection: Connection) -> dict[str, str]:
    rows = connection.rows(
        "SELECT schema_name, default_collation_name FROM information_schema.schemata"
    )
    return {schema: modern_collation(collation) for schema, collation in rows}


def collations(connection: Connection) -> set[str]:
    rows = connection.rows(connection.dialect.source.collations)
    return {modern_collation(name) for _, name, _, _ in rows}


def takes_as_typed(source: Connection, target: Connection) -> bool:
    """Whether the target makes of the source's DDL what the source does."""
    adds_keys = target.dialect.variable("sql_generate_invisible_primary_key")
    return speak_alike(source.dialect, target.dialect) and not (
        adds_keys and target.value(f"SELECT @@{adds_keys}")
    )
