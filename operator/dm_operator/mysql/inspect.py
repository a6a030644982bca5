"""What a server says of itself and its tables."""

import re
import struct
from dataclasses import dataclass
from typing import NamedTuple

from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName

SETTINGS = "sql_mode = '', sql_quote_show_create = 1, sql_select_limit = 18446744073709551615"
"""What a session needs for these answers to be whole, and quoted as expected."""

NO_SUCH_TABLE = (1049, 1146)
_NO_SUCH_COLUMN = 1054
_COUNTER = re.compile(r"^(\) ENGINE=\w+) AUTO_INCREMENT=(\d+)", re.M)
_FLOAT_DEFAULT = re.compile(r"^(  (`(?:[^`]|``)+`) float [A-Za-z ]*DEFAULT )'([^']+)'", re.M)


@dataclass(frozen=True, kw_only=True)
class ServerFacts:
    version: str
    uuid: str
    lower_case_names: int

    @property
    def flavour(self) -> str:
        return next((f for f in ("TiDB", "MariaDB") if f.lower() in self.version.lower()), "MySQL")

    @property
    def number(self) -> int:
        """As versioned comments write it: 80402."""
        major, minor, patch = map(int, [*re.findall(r"\d+", self.version), 0, 0, 0][:3])
        return major * 10000 + minor * 100 + patch


class TableSize(NamedTuple):
    """The server's estimate."""

    rows: int
    row_bytes: int


def fresh_statistics(connection: Connection) -> str:
    """To append to SET. MySQL 8 otherwise answers `table_size` from a cache that lasts a day."""
    return ", information_schema_stats_expiry = 0" * ((8, 0, 3) <= connection.version < (10,))


def variables(connection: Connection, *names: str) -> dict[str, str]:
    """Global variables, less those that this server does not have."""
    marks = ", ".join(["%s"] * len(names))
    found = connection.rows(f"SHOW GLOBAL VARIABLES WHERE Variable_name IN ({marks})", names)
    return dict(found)


def server_facts(connection: Connection) -> ServerFacts:
    """Asked by name, since SHOW VARIABLES goes through them all, and every attempt asks."""
    [(version, lower_case)] = connection.rows("SELECT @@version, @@lower_case_table_names")
    return ServerFacts(version=version, uuid=connection.uuid, lower_case_names=int(lower_case))


def list_tables(connection: Connection, kind: str = "BASE TABLE") -> list[TableName]:
    rows = connection.rows(
        "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = %s",
        [kind],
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
    """SHOW CREATE TABLE without the AUTO_INCREMENT counter, or None if there is no such table."""

    def exact(found: re.Match[str]) -> str:
        """The server prints only six digits of a FLOAT."""
        # The outer join gives DEFAULT() a row, whether or not the table has one.
        row = f"SELECT {found[2]} FROM {name.sql} RIGHT JOIN (SELECT 1) d ON FALSE LIMIT 1"
        value = connection.value(f"SELECT DEFAULT({found[2]}) * 1e0 FROM ({row}) s")
        same = value is None or struct.pack("f", value) == struct.pack("f", float(found[3]))
        return found[0] if same else f"{found[1]}'{value!r}'"

    while text := _shown(connection, name):
        try:
            return _FLOAT_DEFAULT.sub(exact, _COUNTER.sub(r"\1", text))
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
        return str(connection.rows(f"SHOW CREATE TABLE {name.sql}")[0][1])
    except SqlError as error:
        if error.code in NO_SUCH_TABLE:
            return None
        raise


def database_collations(connection: Connection) -> dict[str, str]:
    rows = connection.rows(
        "SELECT schema_name, default_collation_name FROM information_schema.schemata"
    )
    return dict(rows)
