"""One part of a source statement, with what the servers had to say about it."""

from dataclasses import dataclass

from dm_operator.mysql.ddl.statements import AlterTable, ClauseKind, Statement
from dm_operator.mysql.dialects import TargetDialect
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import Column, TableSchema
from dm_operator.replication.stream.statement import SourceStatement


@dataclass(frozen=True, kw_only=True)
class Observed:
    source: SourceStatement
    parsed: Statement
    """The part of `source` that is at hand."""
    after_rows: bool = False
    """Its transaction has changed selected tables before it."""
    replaces: TableName | None = None
    """An online schema change ran it on a ghost, which now takes this table's place."""
    part: str = ""
    """Tells such an ALTER from the others of its cut-over."""

    definition: str | None = None
    """The table as the statement leaves it."""
    dialect: TargetDialect | None = None
    """The target's, if it cannot run the statement as it was typed."""
    refusal: str | None = None
    """What the server said instead of giving that definition."""
    collation: str | None = None
    """The default of the database that it defines, or that its table is in."""
    on_target: TableSchema | None = None
    """The target table that an ALTER is for."""
    resumed: bool = False
    """An earlier attempt began to run it on the target."""
    named_zone: bool = False
    misdated: bool = False
    """A new TIMESTAMP's default would be another instant on the target."""
    unnumbered: bool = False
    """A column becomes AUTO_INCREMENT, and a row may have had no number in it."""
    database_unused: bool = False
    """The target's database is empty, and no other writer can be about to use it."""


def column_pairs(
    statement: AlterTable, before: TableSchema, after: TableSchema
) -> list[tuple[Column | None, Column]]:
    """Each column that the ALTER leaves, after what it was before; None for a new one."""
    former = {new.lower(): old for old, new in statement.renamed_columns.items()}
    # A new column may take the name of one that goes.
    added = (c.name for c in statement.clauses if c.kind is ClauseKind.ADD_COLUMN and c.name)
    former |= dict.fromkeys(map(str.lower, added), "")
    return [(before.column(former.get(c.name.lower(), c.name)), c) for c in after.writable]
