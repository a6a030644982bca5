"""Whether a target table can take a source table's rows. Prechecks and workers ask the same."""

from dm_operator.ledger.records import TableRecord
from dm_operator.ledger.session import DEADLOCK
from dm_operator.ledger.tables import TARGET_TABLES
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.dialects import Dialect
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.tables import shaping
from dm_operator.replication.tables.mapping import TableMapping

_PROBES = 5
_TRIGGER_IN_WRONG_SCHEMA = 1435
_NOWHERE = "dm-operator looks for triggers and changes nothing"


def check_storable(name: TableName, record: TableRecord, dialect: Dialect) -> None:
    """Whatever table the target has for it."""
    known = dialect.target.charsets
    for column in shaping.shaped_schema(name, record).writable if known else ():
        if column.charset and column.charset not in (known or ()):
            raise Problem(
                "TargetIncompatible",
                f"{name}.{quote(column.name)} is in {column.charset}, whose text {dialect.product} "
                f"would not store as the source means it. Run on the source: ALTER TABLE {name} "
                "CONVERT TO CHARACTER SET utf8mb4. Or leave the column out with columns.exclude.",
            )


def check_creatable(
    name: TableName, schema: TableSchema, target: TableName, dialect: Dialect
) -> None:
    for feature in sorted(schema.features & dialect.target.lacks):
        raise Problem(
            "TargetIncompatible",
            f"{name} has {feature}, which {dialect.product} lacks. Create {target} on the target "
            "yourself, without that, or leave the table out with spec.exclude.",
        )
    if schema.lossy:
        raise Problem(
            "UnsupportedSchema",
            f'the source shows a "?" in the labels of {name}.{quote(schema.lossy)}, which may '
            f"stand for a character that it cannot print. Create {target} on the target "
            "yourself, with the true labels.",
        )


def check_keyed(name: TableName, record: TableRecord, existing: str) -> None:
    """For a copy into a table that has rows already."""
    if TableMapping.of(name, record, parse_create_table(existing)).key is None:
        raise Problem(
            "TargetNotEmpty",
            f"{record.target} already has rows on the target, and no key by which to tell them "
            f"from those of {name}, so a copy could bring each row twice. If nothing needs them, "
            f"run there: TRUNCATE TABLE {record.target}.",
        )


def check_spelling(target: Connection, name: TableName) -> None:
    """For a table that exists, but that nobody has claimed under this spelling."""
    others = target.rows(
        f"SELECT schema_name, table_name FROM {TARGET_TABLES.sql(target)} WHERE "
        "@@lower_case_table_names AND LOWER(schema_name) = LOWER(%s) "
        "AND LOWER(table_name) = LOWER(%s)",
        name,
    )
    for other in (TableName(*row) for row in others):
        if other != name and (claim := TARGET_TABLES.get(target, other)) and not claim.released:
            raise same_but_for_case(other, name)


def same_but_for_case(first: TableName, second: TableName) -> Problem:
    return Problem(
        "InvalidSpec",
        f"the target ignores case, so {first} and {second} would be one table. Route "
        "them to different names, or to the very same name to merge them.",
    )


def check_no_triggers(target: Connection, name: TableName) -> None:
    if has_triggers(target, name):
        raise Problem(*triggers_found(name))


def triggers_found(name: TableName) -> tuple[str, str]:
    return (
        "TargetHasTriggers",
        f"{name} has triggers on the target. They would fire on rows that already hold what the "
        "source's triggers did. Drop them there (SHOW TRIGGERS lists them), and create them "
        "again only once the task has stopped for good.",
    )


def lists_triggers(target: Connection, name: TableName) -> bool:
    query = (
        "SELECT 1 FROM information_schema.triggers "
        "WHERE event_object_schema = %s AND event_object_table = %s"
    )
    return bool(target.rows(query, name))


def has_triggers(target: Connection, name: TableName, elsewhere: str | None = None) -> bool:
    """Without the TRIGGER privilege, information_schema shows none.

    But a table with triggers cannot move to another schema, and the server says so before it
    finds that the column of this ALTER does not exist. Either way it fails, and waits for no row.
    """
    if not target.dialect.target.hides_triggers:
        return lists_triggers(target, name)
    moved = TableName(elsewhere or target.endpoint.checkpoint_schema, _NOWHERE)
    probe = f"DROP COLUMN {quote(_NOWHERE)}, RENAME TO {moved.sql}"
    for left in reversed(range(_PROBES)):
        try:
            target.execute(f"ALTER TABLE {name.sql} {probe}")
        except SqlError as error:
            if not error.transient:
                return error.code == _TRIGGER_IN_WRONG_SCHEMA
            # Its metadata locks can cross those of a writer of a related table.
            if not (error.code == DEADLOCK and left):
                raise
    raise AssertionError(name)
