"""As `compare`, for servers whose information_schema spells the same definition differently."""

import re

from tests.support.edges import fingerprints

_COLUMNS = (
    "SELECT table_name, ordinal_position, column_name, column_type, is_nullable, collation_name, "
    "LOWER(extra), column_default FROM columns WHERE {}"
)
_VIEWS = {
    "tables": "SELECT table_name, engine, REPLACE(table_collation, 'utf8_', 'utf8mb3_'), "
    "table_comment FROM tables WHERE {}",
    # A source drops a foreign key's own index when another can serve, and the target may keep it.
    "indexes": "SELECT DISTINCT table_name, MIN(non_unique), "
    "GROUP_CONCAT(column_name, IFNULL(sub_part, '') ORDER BY seq_in_index) FROM statistics "
    "WHERE {} GROUP BY table_name, index_name "
    "HAVING NOT (MIN(non_unique) AND MIN(column_name) = 'up')",
    "foreign keys": "SELECT table_name, column_name, referenced_table_name, "
    "referenced_column_name, update_rule, delete_rule FROM key_column_usage JOIN "
    "referential_constraints USING (constraint_schema, constraint_name, table_name, "
    "referenced_table_name) WHERE {}",
    "checks": "SELECT table_name, COUNT(*) FROM table_constraints "
    "WHERE {} AND constraint_type = 'CHECK' GROUP BY 1",
    "partitions": "SELECT table_name, partition_name, partition_description FROM partitions "
    "WHERE {}",
}
_TRAITS = ("auto_increment", "on update", "stored", "virtual", "invisible")


def contents(server, database):
    with server.connect() as connection:
        connection.execute("USE information_schema")
        connection.execute("SET time_zone = '+00:00', sql_mode = ''")

        def rows(sql):
            return connection.rows(sql.format("table_schema = %s"), [database])

        found = {name: set(rows(sql)) for name, sql in _VIEWS.items()}
        found["columns"] = {_column(connection, database, *row) for row in rows(_COLUMNS)}
        tables = fingerprints(connection, database, alike=False)
    return found | {f"rows of {name}": set(counts.items()) for name, counts in tables.items()}


def _column(connection, database, table, place, name, kind, nullable, collation, extra, default):
    kind = re.sub(r"(?<=int)\(\d+\)|(?<=year)\(4\)| /\*.*", "", kind)
    traits = tuple(trait for trait in _TRAITS if trait in extra)
    if default in (None, "NULL"):
        default = None
    elif re.search(r"\w\(|current_|curdate|[0-9] \+", default, re.I) and "_utf8" not in default[:6]:
        default = "computed"
    elif "text" in kind:  # MySQL takes only an expression there, and DEFAULT() refuses those
        default = (
            re.sub(r"^_\w+|[\\']", "", default).encode("ascii", "replace").replace(b"??", b"?")
        )
    else:
        row = f"SELECT `{name}` FROM {database}.`{table}` RIGHT JOIN (SELECT 1) d ON FALSE LIMIT 1"
        value = f"DEFAULT(`{name}`)"
        value = f"{value} + 0e0" if kind in ("float", "double") else f"HEX({value})"
        default = connection.value(f"SELECT {value} FROM ({row}) s")
    collation = collation and collation.replace("utf8_", "utf8mb3_")
    return table, place, name, kind, nullable, collation, traits, default
