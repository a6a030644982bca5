"""Runs tests/cases/type-edges.sql, and reads tables back so that any changed byte shows."""

import json
import re
from collections import Counter
from decimal import Context, Decimal
from pathlib import Path

from dm_operator.mysql.names import TableName, quote

SCRIPT = Path(__file__).parents[1] / "cases" / "type-edges.sql"


def statements(database="edges"):
    text = re.sub(r"(?m)^--.*\n", "", SCRIPT.read_text(encoding="utf-8"))
    # The name also begins the script's XIDs, which must differ between databases too.
    text = re.sub(r"\bedges(?=\d')", database.encode().hex()[-60:], text)
    text = re.sub(r"\bedges\b", lambda _: quote(database), text)
    return [statement.strip() for statement in re.split(r"(?m);$", text) if statement.strip()]


def run_edges(conn, database="edges", *, without=()):
    """Recreate `database`. This changes the session's sql_mode, time zone and default database.

    `without` has patterns for what to cut out of the statements, each with what takes its place.
    """
    for statement in statements(database):
        for pattern, instead in without:
            statement = re.sub(pattern, instead, statement, flags=re.S)
        if statement:
            conn.execute(statement)


def table_names(conn, database):
    return [TableName(database, row[0]) for row in conn.rows(f"SHOW TABLES IN {quote(database)}")]


def fingerprint(conn, table, *, alike=True):
    """The table's rows as a multiset. This changes the session's time zone and sql_mode.

    Unless the servers are `alike`, a JSON document counts by its values, and not by their types.
    """
    conn.execute("SET time_zone = '+00:00', sql_mode = '', group_concat_max_len = 1 << 30")
    columns = conn.rows(f"SHOW COLUMNS IN {table.sql}")
    view = _view if alike else _loose_view
    views = ", ".join(view(quote(name), kind) for name, kind, *_ in columns)
    rows = conn.rows(f"SELECT {views} FROM {table.sql} LIMIT {1 << 62}")
    return Counter(rows if alike else (tuple(map(_parsed, row)) for row in rows))


def fingerprints(conn, database, *, alike=True):
    return {n.table: fingerprint(conn, n, alike=alike) for n in table_names(conn, database)}


def _loose_view(name, kind):
    """Only a JSON document comes as text."""
    if kind.startswith(("float", "double")):
        return f"{name} * 1e0, ATAN2({name}, -1) < 0"
    return name if kind == "json" else _view(name, kind)


def _parsed(value):
    if not isinstance(value, str):
        return value
    number = lambda digits: f"{Decimal(digits).normalize(Context(prec=99))}n"  # noqa: E731
    return json.dumps(json.loads(value, parse_int=number, parse_float=number, strict=False))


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
