"""The ledger's tables and format version."""

from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import NO_SUCH_TABLE
from dm_operator.problem import Problem

SCHEMA = "dm_operator"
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
    MARKS: "writer VARBINARY(64) NOT NULL PRIMARY KEY, mark LONGBLOB NOT NULL",
    "format": "version INT NOT NULL PRIMARY KEY",
}


def stored_format(target: Connection) -> int:
    """0 if the target has no ledger. Raises `Problem` if a newer release wrote it."""
    try:
        version = target.value(f"SELECT MAX(version) FROM {SCHEMA}.format")
    except SqlError as error:
        if error.code in NO_SUCH_TABLE:
            return 0
        raise
    if version is not None and version > FORMAT:
        raise Problem(
            "NewerFormat",
            f"the {SCHEMA} schema of the target at {target.endpoint} has format {version}, and "
            f"this dm-operator reads up to {FORMAT}. Upgrade the operator and the workers.",
        )
    return int(version or 0)


def ensure(target: Connection) -> None:
    """Format 2 adds tables, and fields that have defaults."""
    if stored_format(target) == FORMAT:
        return
    target.execute(f"CREATE DATABASE IF NOT EXISTS {SCHEMA}")
    for table, columns in _TABLES.items():
        target.execute(
            f"CREATE TABLE IF NOT EXISTS {SCHEMA}.{table} ({columns}) "
            "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
        )
    # Last, so that a schema with a version is a whole one.
    target.execute(f"INSERT IGNORE INTO {SCHEMA}.format VALUES ({FORMAT})")
