"""Runs tests/cases/type-edges.sql, and reads tables back so that any changed byte shows."""

import re
from collections import Counter
from pathlib import Path

from dm_operator.mysql.names import TableName, quote

SCRIPT = Path(__file__).parents[1] / "cases" / "type-edges.sql"


def statements(database="edges"):
    text = re.sub(r"(?m)^--.*\n", "", SCRIPT.read_text(encoding="utf-8"))
    # The name also begins the script's XIDs, which must differ between databases too.
    text = re.sub(r"\bedges(?=\d')", database.encode().hex()[-60:], text)
    text = re.sub(r"\bedges\b", lambda _: quote(database), text)
    return [statement.strip() for statement in re.split(r"(?m);$", text) if statement.strip()]


def run_edges(conn, database="edges"):
    """Recreate `database`. This changes the session's sql_mode, time zone and default database."""
    for statement in statements(database):
        conn.execute(statement)


def table_names(conn, database):
    return [TableName(database, row[0]) for row in conn.rows(f"SHOW TABLES IN {quote(database)}")]


def fingerprint(conn, table):
    """The table's rows as a multiset. This changes the session's time zone and sql_mode."""
    conn.execute("SET time_zone = '+00:00', sql_mode = '', group_concat_max_len = 1 << 30")
    columns = conn.rows(f"SHOW COLUMNS IN {table.sql}")
    views = ", ".join(_view(quote(name), kind) for name, kind, *_ in columns)
    return Counter(conn.rows(f"SELECT {views} FROM {table.sql} LIMIT {1 << 62}"))


def fingerprints(conn, database):
    return {name.table: fingerprint(conn, name) for name in table_names(conn, database)}


def _view(name, kind):
    if kind == "json":
        types = [
            f"(SELECT CRC32(GROUP_CONCAT(JSON_TYPE(node) ORDER BY place)) FROM JSON_TABLE({name}, "
            f"'{path}' COLUMNS(place FOR ORDINALITY, node JSON PATH '$')) nodes)"
            for path in ("$**.*", "$**[*]")
        ]
        return ", ".join([_bytes(name), f"JSON_TYPE({name})", *types])
    if kind.startswith(("float", "double")):
        # As a string it shows the sign of a zero, but loses the last digits of a long value.
        return f"{name} * 1e0, " + _bytes(f"{name} * 1e0")
    if kind.startswith(("enum", "set")):
        return f"CAST({name} AS UNSIGNED)"
    return _bytes(name)


def _bytes(value):
    return f"IF(LENGTH({value}) > 200, CAST(SHA2({value}, 256) AS BINARY), CAST({value} AS BINARY))"
