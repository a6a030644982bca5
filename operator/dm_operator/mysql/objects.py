"""What a server holds besides tables, as far as the account may see it."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from dm_operator.mysql.connection import Connection
from dm_operator.mysql.grants import Grants
from dm_operator.mysql.inspect import of_users
from dm_operator.mysql.names import TableName


class Kind(StrEnum):
    """In the order in which they can be created."""

    FUNCTION = "FUNCTION"
    PROCEDURE = "PROCEDURE"
    VIEW = "VIEW"
    TRIGGER = "TRIGGER"
    EVENT = "EVENT"


class Named(NamedTuple):
    kind: Kind
    name: TableName

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.name}"


_LISTING = tuple(
    f"SELECT {kind}, {prefix}_schema, {prefix}_name FROM information_schema.{view} "
    f"WHERE {of_users(f'{prefix}_schema')}"
    for kind, prefix, view in (
        ("routine_type", "routine", "routines"),
        ("'VIEW'", "table", "views"),
        ("'TRIGGER'", "trigger", "triggers"),
        ("'EVENT'", "event", "events"),
    )
)


def list_objects(server: Connection, wanted: Callable[[str], object]) -> list[Named]:
    """Of the schemas that are `wanted`."""
    rows = (row for query in _LISTING for row in server.rows(query))
    return sorted(
        Named(Kind(kind), TableName(schema, name))
        for kind, schema, name in rows
        if kind in Kind.__members__ and wanted(schema)
    )


def unseen_kinds(server: Connection, schemas: list[str]) -> list[Kind]:
    """A server lists triggers and events only to an account that could create them."""
    grants = Grants.of(server)
    return [
        kind
        for kind in (Kind.TRIGGER, Kind.EVENT)
        if any(grants.lacks([kind], TableName(schema, "")) for schema in schemas)
    ]
