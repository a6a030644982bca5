"""Two servers' copies of a database, compared by none of the product's code."""

from tests.conftest import OLD
from tests.differential import unlike
from tests.support.edges import fingerprints

_VIEWS = {
    "tables": "SELECT table_name, engine, table_collation, table_comment FROM tables WHERE {}",
    "columns": "SELECT table_name, ordinal_position, column_name, column_type, is_nullable, "
    "collation_name, IF(column_default IS NULL, REPLACE(extra, 'DEFAULT_GENERATED ', ''), extra), "
    "generation_expression, column_comment "
    "FROM columns WHERE {}",
    "indexes": "SELECT table_name, index_name, seq_in_index, non_unique, column_name, sub_part, "
    "collation, is_visible FROM statistics WHERE {}",
    "checks": "SELECT table_name, check_clause, enforced FROM table_constraints JOIN "
    "check_constraints USING (constraint_schema, constraint_name) WHERE {}",
    "foreign keys": "SELECT table_name, column_name, referenced_table_name, "
    "referenced_column_name, update_rule, delete_rule FROM key_column_usage JOIN "
    "referential_constraints USING (constraint_schema, constraint_name, table_name, "
    "referenced_table_name) WHERE {}",
    "partitions": "SELECT table_name, partition_name, partition_description FROM partitions "
    "WHERE {}",
}


def contents(server, database):
    with server.connect() as connection:
        connection.execute("USE information_schema")
        connection.execute("SET time_zone = '+00:00', sql_mode = ''")
        found = {
            name: set(connection.rows(sql.format("table_schema = %s"), [database]))
            for name, sql in _VIEWS.items()
        }
        found["defaults"] = set(_defaults(connection, database))
        rows = fingerprints(connection, database)
    return found | {f"rows of {name}": set(counts.items()) for name, counts in rows.items()}


def _defaults(connection, database):
    """The text in information_schema is in the last DDL's time zone, and cuts a FLOAT short."""
    columns = "SELECT table_name, column_name, data_type, column_default, extra FROM columns"
    for table, name, kind, text, extra in connection.rows(
        f"{columns} WHERE table_schema = %s AND column_default IS NOT NULL", [database]
    ):
        if kind in ("timestamp", "float") and "DEFAULT_GENERATED" not in extra:
            row = f"SELECT {name} FROM {database}.{table} RIGHT JOIN (SELECT 1) d ON FALSE LIMIT 1"
            text = connection.value(f"SELECT DEFAULT({name}) + 0e0 FROM ({row}) s")
        yield table, name, text


def differences(source, target, database):
    """Each as what differs, some of what only the source has, and some of the target's."""
    read = unlike.contents if source.version in OLD else contents
    up, down = read(source, database), read(target, database)
    pairs = {name: (up.get(name, set()), down.get(name, set())) for name in {*up, *down}}
    return [(n, [*a - b][:3], [*b - a][:3]) for n, (a, b) in sorted(pairs.items()) if a != b]
