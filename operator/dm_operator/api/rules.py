"""The rules of a DMTask: which tables go where, in what shape, and less which events."""

from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field

from dm_operator.api.model import Model, ObjectName, added, rules

MAX_SOURCES = 512

Pattern = Annotated[str, Field(min_length=1, max_length=1024)]
Identifier = Annotated[str, Field(min_length=1, max_length=64)]
SourceNames = Annotated[tuple[ObjectName, ...], Field(min_length=1, max_length=MAX_SOURCES)]
COLUMN_TYPE = (
    r"^(?i:(var)?(char|binary) ?\([1-9][0-9]{0,3}\)|(tiny|small|medium|big)?int( unsigned)?)$"
)


class EventKind(StrEnum):
    INSERT = "Insert"
    UPDATE = "Update"
    DELETE = "Delete"
    CREATE_DATABASE = "CreateDatabase"
    ALTER_DATABASE = "AlterDatabase"
    DROP_DATABASE = "DropDatabase"
    CREATE_TABLE = "CreateTable"
    ALTER_TABLE = "AlterTable"
    RENAME_TABLE = "RenameTable"
    TRUNCATE_TABLE = "TruncateTable"
    DROP_TABLE = "DropTable"
    CREATE_INDEX = "CreateIndex"
    DROP_INDEX = "DropIndex"


class Names(Model):
    schema_: Pattern = Field(default="*", alias="schema")
    """A further pattern for the schema name."""
    table: Pattern = "*"
    """A further pattern for the table name."""


class TableMatch(Model):
    schema_: Pattern = Field(alias="schema")
    """A case-sensitive glob for the whole schema name, or ~ and an RE2 regular expression to
    search for in it."""
    table: Pattern = "*"
    """The same, for the table name."""
    ignore_case: bool = False
    """Match both names without regard to case. The target keeps the source's spelling."""
    also: tuple[Names, ...] = added((), max_length=8)
    """Patterns that the names must match as well."""


class Exclusion(TableMatch):
    sources: SourceNames | None = None
    """The sources whose tables to leave out. Omit it for all of them."""


class Destination(Model):
    schema_: Identifier | None = Field(default=None, alias="schema")
    """The target schema. Omit it to keep the source's."""
    table: Identifier | None = None
    """The target table. Omit it to keep the source's."""


class AddedColumn(Model):
    name: Identifier
    """Its name in the target."""
    type: str = Field(max_length=64, pattern=COLUMN_TYPE)
    """CHAR(n), VARCHAR(n), BINARY(n), VARBINARY(n) or an integer type."""
    value: str = Field(max_length=1024)
    """The same for all of a source table's rows. {source}, {schema} and {table} are replaced by
    that table's names."""
    in_key: bool = False
    """Put it first in every index, and in the foreign keys between tables that both have it, so
    that tables whose keys collide can be merged."""


class Columns(Model):
    exclude: tuple[Identifier, ...] = Field(default=(), max_length=256)
    """Source columns that are never read. Indexes and checks on them are left out too."""
    rename: dict[str, Identifier] = Field(default_factory=dict, max_length=256)
    """From a column's name in the source to its name in the target."""
    add: tuple[AddedColumn, ...] = Field(default=(), max_length=8)
    """Columns that only the target has."""

    def __hash__(self) -> int:
        return hash((self.exclude, frozenset(self.rename.items()), self.add))


class TableRule(Model):
    from_: TableMatch = Field(alias="from")
    """The source tables to copy."""
    to: Destination = Destination()
    """Where they go. Tables with the same destination are merged."""
    sources: SourceNames | None = None
    """The sources that this rule is for. Omit it for all of them."""
    where: str | None = added(None, min_length=1, max_length=8192)
    """A SQL condition on the source's row. Only the rows that meet it are in the target."""
    columns: Columns | None = added(None)
    """Columns to leave out, rename or add. An edit of this or of where copies the tables again."""


class Filter(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "has(self.ignoreEvents) || has(self.ignoreSQL) || has(self.keepSQL)",
                "give ignoreEvents or ignoreSQL, or keepSQL",
            )
        )
    )

    match: TableMatch
    """The source tables that this filter is for. With table "*" it also covers statements on
    the database itself."""
    ignore_events: tuple[EventKind, ...] = Field(default=(), max_length=32)
    """Kinds of change to leave out."""
    ignore_sql: tuple[Pattern, ...] = Field(default=(), alias="ignoreSQL", max_length=100)
    """RE2 regular expressions, searched for without regard to case. DDL that matches is left
    out."""
    keep_sql: tuple[Pattern, ...] = added((), alias="keepSQL", max_length=100)
    """The same, but DDL that matches none of them is left out."""
    sources: SourceNames | None = None
    """The sources that this filter is for. Omit it for all of them."""
