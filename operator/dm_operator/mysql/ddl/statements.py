"""What a statement in the binlog is, as far as replication cares."""

from dataclasses import dataclass, replace
from typing import Literal

from dm_operator.mysql.ddl.clauses import Clause, ClauseKind
from dm_operator.mysql.ddl.render import (
    Parent,
    aimed,
    applicable,
    names_encoding,
    required,
    unplaced,
)
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import ForeignKey, TableSchema

__all__ = [
    "AlterDatabase",
    "AlterTable",
    "Clause",
    "ClauseKind",
    "CreateDatabase",
    "CreateTable",
    "Dml",
    "DropDatabase",
    "DropTables",
    "Harmless",
    "RenameTables",
    "RollbackTo",
    "Statement",
    "TruncateTable",
    "Unknown",
    "Unreplicated",
]


@dataclass(frozen=True)
class _DatabaseDefinition:
    """`charset` and `collation` are None unless the statement names them."""

    schema: str
    charset: str | None = None
    collation: str | None = None

    @property
    def options(self) -> str:
        named = {"CHARACTER SET": self.charset, "COLLATE": self.collation}
        return " ".join(f"{option} {quote(value)}" for option, value in named.items() if value)


class CreateDatabase(_DatabaseDefinition):
    pass


class AlterDatabase(_DatabaseDefinition):
    pass


@dataclass(frozen=True)
class DropDatabase:
    schema: str


@dataclass(frozen=True, kw_only=True)
class _TableDefinition:
    table: TableName
    clauses: tuple[Clause, ...] = ()
    sql_mode: int = 0

    @property
    def foreign_keys(self) -> tuple[ForeignKey, ...]:
        """Those that it adds, with `parent_schema` filled in."""
        return tuple(clause.foreign_key for clause in self.clauses if clause.foreign_key)

    @property
    def parents(self) -> tuple[TableName, ...]:
        return tuple(dict.fromkeys(c.link.table for c in self.clauses if c.link and c.foreign_key))


@dataclass(frozen=True, kw_only=True)
class CreateTable(_TableDefinition):
    """`options` is the SQL after the definitions."""

    like: TableName | None = None
    if_not_exists: bool = False
    options: str = ""

    def render(
        self,
        table: TableName,
        *,
        parent: Parent,
        scratch: bool = False,
        default_collation: str | None = None,
    ) -> str:
        """The statement for `table`. With `scratch`, without foreign keys or storage placement.

        `default_collation` is the source database's, for a table that names none of its own.
        """
        head = f"CREATE TABLE {'IF NOT EXISTS ' * self.if_not_exists}{table.sql}"
        if self.like:
            return f"{head} LIKE {required(parent, self.like).sql}"
        clauses = aimed(self.clauses, parent, scratch=scratch, before=TableSchema(columns=()))
        options = unplaced(self.options, self.sql_mode) if scratch else self.options
        if default_collation and not names_encoding(options, self.sql_mode):
            options = f"COLLATE={quote(default_collation)} {options}"
        return f"{head} ({', '.join(clause.sql for clause in clauses)}) {options}".rstrip(" ")


_COLUMN_KINDS = frozenset(
    {ClauseKind.ADD_COLUMN, ClauseKind.DROP_COLUMN, ClauseKind.MODIFY_COLUMN}
    | {ClauseKind.RENAME_COLUMN, ClauseKind.COLUMN_DEFAULT, ClauseKind.COLUMN_VISIBILITY}
    | {ClauseKind.CONVERT_CHARSET}
)


@dataclass(frozen=True, kw_only=True)
class AlterTable(_TableDefinition):
    """RENAME TO is not among the clauses."""

    rename_to: TableName | None = None
    verb: Literal["ALTER TABLE", "CREATE INDEX", "DROP INDEX"] = "ALTER TABLE"

    @property
    def exchange_with(self) -> TableName | None:
        return next((c.link.table for c in self.clauses if c.link and not c.foreign_key), None)

    @property
    def renamed_columns(self) -> dict[str, str]:
        """From old name to new."""
        renames = [clause for clause in self.clauses if clause.kind is ClauseKind.RENAME_COLUMN]
        return {c.name: c.new_name for c in renames if c.name and c.new_name}

    @property
    def dropped_columns(self) -> tuple[str, ...]:
        return self._names(ClauseKind.DROP_COLUMN)

    @property
    def dropped_foreign_keys(self) -> tuple[str, ...]:
        return self._names(ClauseKind.DROP_FOREIGN_KEY)

    @property
    def dropped_constraints(self) -> tuple[str, ...]:
        """The names after DROP CONSTRAINT, any of which may be a foreign key's."""
        return self._names(ClauseKind.DROP_CONSTRAINT)

    @property
    def touches_columns(self) -> bool:
        return any(clause.kind in _COLUMN_KINDS for clause in self.clauses)

    def _names(self, kind: ClauseKind) -> tuple[str, ...]:
        return tuple(clause.name for clause in self.clauses if clause.kind is kind and clause.name)

    def render(
        self,
        table: TableName,
        *,
        parent: Parent,
        scratch: bool = False,
        before: TableSchema | None = None,
    ) -> str:
        """The statement for `table`, or "" if nothing is left. `scratch` is for an empty copy.

        Given `before`, the definition of `table`, a foreign key that is left out keeps the index
        it would have made, and dropping a key that `table` lacks is left out too.
        """
        clauses = [c for c in self.clauses if applicable(c, scratch=scratch, before=before)]
        clauses = aimed(clauses, parent, scratch=scratch, before=before)
        if scratch:
            placed = (ClauseKind.OPTION, ClauseKind.PARTITION_LAYOUT)
            clauses = [
                replace(c, sql=unplaced(c.sql, self.sql_mode)) if c.kind in placed else c
                for c in clauses
            ]
        clauses = [clause for clause in clauses if clause.sql]
        if all(clause.kind is ClauseKind.HINT for clause in clauses):
            return ""
        sql = clauses[0].sql
        for clause in clauses[1:]:
            repartitions = clause.sql.upper().startswith(("PARTITION", "REMOVE"))
            sql += f" {clause.sql}" if repartitions else f", {clause.sql}"
        return f"ALTER TABLE {table.sql} {sql}"


@dataclass(frozen=True)
class RenameTables:
    """(old, new) pairs, which take effect one after another."""

    pairs: tuple[tuple[TableName, TableName], ...]


@dataclass(frozen=True)
class TruncateTable:
    table: TableName


@dataclass(frozen=True)
class DropTables:
    tables: tuple[TableName, ...]


@dataclass(frozen=True)
class Unreplicated:
    """`what` is a verb and a kind of object, never the statement's text: that may be a password."""

    what: str
    schema: str | None


@dataclass(frozen=True)
class Harmless:
    """Changes no rows and no lasting definition."""


@dataclass(frozen=True)
class RollbackTo:
    """ROLLBACK, to a savepoint or altogether."""


@dataclass(frozen=True)
class Dml:
    """A write logged as a statement. `tables` is what it plainly writes; empty if unsure."""

    tables: tuple[TableName, ...]


@dataclass(frozen=True)
class Unknown:
    pass


Statement = (
    CreateDatabase
    | AlterDatabase
    | DropDatabase
    | CreateTable
    | AlterTable
    | RenameTables
    | TruncateTable
    | DropTables
    | Unreplicated
    | Harmless
    | RollbackTo
    | Dml
    | Unknown
)
