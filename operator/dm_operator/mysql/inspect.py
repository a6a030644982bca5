"""What a server says of itself and its tables."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName

SETTINGS = "sql_mode = '', sql_quote_show_create = 1, sql_select_limit = 18446744073709551615"
"""What a session needs for these answers to be whole, and quoted as expected."""

NO_SUCH_TABLE = (1049, 1146)
_NO_SUCH_VARIABLE = 1193
_COUNTER = re.compile(r"^(\) ENGINE=\w+) AUTO_INCREMENT=\d+", re.M)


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


def variables(connection: Connection, *names: str) -> dict[str, str]:
    """Global variables, less those that this server does not have."""
    marks = ", ".join(["%s"] * len(names))
    found = connection.rows(f"SHOW GLOBAL VARIABLES WHERE Variable_name IN ({marks})", names)
    return dict(found)


def server_facts(connection: Connection) -> ServerFacts:
    """Asked by name, since SHOW VARIABLES goes through them all, and every attempt asks."""
    ask = "SELECT @@version, @@lower_case_table_names, "
    try:
        [(version, lower_case, uuid)] = connection.rows(ask + "@@server_uuid")
    except SqlError as error:
        if error.code != _NO_SUCH_VARIABLE:
            raise
        [(version, lower_case, uuid)] = connection.rows(ask + "''")
    return ServerFacts(version=version, uuid=uuid, lower_case_names=int(lower_case))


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
    try:
        text: str = connection.rows(f"SHOW CREATE TABLE {name.sql}")[0][1]
    except SqlError as error:
        if error.code in NO_SUCH_TABLE:
            return None
        raise
    return _COUNTER.sub(r"\1", text)


def database_collations(connection: Connection) -> dict[str, str]:
    rows = connection.rows(
        "SELECT schema_name, default_collation_name FROM information_schema.schemata"
    )
    return dict(rows)
