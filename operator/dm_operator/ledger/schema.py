"""The ledger's tables and format version."""

from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import NO_SUCH_TABLE
from dm_operator.mysql.names import TableName, quote
from dm_operator.problem import Problem

FORMAT = 2
MARKS = "dm_operator_marks"
"""Its name alone tells it in a binlog."""

_TASK = "namespace VARCHAR(63) NOT NULL, name VARCHAR(253) NOT NULL"
_SUBTASK = f"{_TASK}, source VARCHAR(253) NOT NULL"
_TABLE = "schema_name VARCHAR(64) NOT NULL, table_name VARCHAR(64) NOT NULL"
_RECORD = "record LONGTEXT NOT NULL"
_TABLES = {
    "epochs": f"{_SUBTASK}, epoch BIGINT NOT NULL, PRIMARY KEY (namespace, name, source)",
    "tasks": f"{_TASK}, {_RECORD}, PRIMARY KEY (namespace, name)",
    "subtasks": f"{_SUBTASK}, {_RECORD}, PRIMARY KEY (namespace, name, source)",
    "checkpoints": f"{_SUBTASK}, lane INT NOT NULL, {_RECORD}, "
    "PRIMARY KEY (namespace, name, source, lane)",
    "source_tables": f"{_SUBTASK}, {_TABLE}, {_RECORD}, "
    "PRIMARY KEY (namespace, name, source, schema_name, table_name)",
    "target_tables": f"{_TABLE}, {_TASK}, {_RECORD}, PRIMARY KEY (schema_name, table_name), "
    "KEY by_task (namespace, name)",
    "health": f"{_TASK}, {_TABLE}, troubled BOOL NOT NULL, {_RECORD}, "
    "PRIMARY KEY (namespace, name, schema_name, table_name), KEY (namespace, name, troubled)",
    "cutovers": f"{_TASK}, {_RECORD}, PRIMARY KEY (namespace, name)",
    "locks": "name VARCHAR(64) NOT NULL PRIMARY KEY, session BIGINT UNSIGNED NOT NULL, "
    "client VARCHAR(300) NOT NULL",
    MARKS: "writer VARBINARY(64) NOT NULL PRIMARY KEY, mark LONGBLOB NOT NULL",
    "format": "version INT NOT NULL PRIMARY KEY",
}


def qualified(target: Connection, table: str) -> str:
    return TableName(target.endpoint.checkpoint_schema, table).sql


def check_unused(target: Connection) -> None:
    """The ledger's tables have plain names, which a user's might have too."""
    schema = target.endpoint.checkpoint_schema
    query = "SELECT table_name FROM information_schema.tables WHERE table_schema = %s"
    found = {name for (name,) in target.rows(query, [schema])}
    if found and next(iter(_TABLES)) not in found:
        raise Problem(
            "InvalidSpec",
            f"the target's schema {schema} has other tables, such as {quote(min(found))}, so it "
            "cannot hold the checkpoints. Create the task with a spec.checkpointSchema that is "
            "empty, or does not exist yet.",
        )


def stored_format(target: Connection) -> int:
    """0 if the target has no ledger. Raises `Problem` if a newer release wrote it."""
    try:
        version = target.value(f"SELECT MAX(version) FROM {qualified(target, 'format')}")
    except SqlError as error:
        if error.code in NO_SUCH_TABLE:
            return 0
        raise
    if version is not None and version > FORMAT:
        raise Problem(
            "NewerFormat",
            f"the {target.endpoint.checkpoint_schema} schema of the target at {target.endpoint} "
            f"has format {version}, and this dm-operator reads up to {FORMAT}. Upgrade the "
            "operator and the workers.",
        )
    return int(version or 0)


def ensure(target: Connection) -> None:
    """Format 2 adds tables, and fields that have defaults."""
    if stored_format(target) == FORMAT:
        return
    check_unused(target)
    target.execute(f"CREATE DATABASE IF NOT EXISTS {quote(target.endpoint.checkpoint_schema)}")
    for table, columns in _TABLES.items():
        target.execute(
            f"CREATE TABLE IF NOT EXISTS {qualified(target, table)} ({columns}) "
            "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
        )
    # Last, so that a schema with a version is a whole one.
    target.execute(f"INSERT IGNORE INTO {qualified(target, 'format')} VALUES ({FORMAT})")
