"""Finding what a statement makes of a table, where the target would not do as the source did."""

from dataclasses import replace

from dm_operator.mysql.ddl import interpret
from dm_operator.mysql.ddl.statements import AlterTable, CreateTable
from dm_operator.mysql.dialects import TargetDialect
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.stream.source_session import SourceSession
from dm_operator.replication.stream.statement import SourceStatement

_NO_ZERO_DATES = 3 << 23


class Translator:
    """As `ScratchTable`, by the source's rules alone. It raises `Problem` for what it cannot
    tell."""

    def __init__(self, source: SourceSession, dialect: TargetDialect) -> None:
        self._source = source
        self.dialect = dialect

    def created(
        self, statement: SourceStatement, create: CreateTable, collation: str | None
    ) -> str:
        reading = self._source.reading(statement.context, collation)
        return interpret.created(create, reading).create_sql(create.table)

    def altered(
        self, statement: SourceStatement, alter: AlterTable, name: TableName, before: str
    ) -> str:
        reading = self._source.reading(statement.context, None)
        after = interpret.altered(parse_create_table(before), name.table, alter, reading)
        return after.create_sql(name)

    def for_target(self, statement: SourceStatement) -> SourceStatement:
        """With the settings under which to run SQL that is made from definitions."""
        context = statement.context
        context = replace(
            context,
            sql_mode=context.sql_mode & ~_NO_ZERO_DATES,
            explicit_defaults_for_timestamp=True,
            default_collation_for_utf8mb4=None,
            time_zone=context.time_zone if self.dialect.zone_offsets else "+00:00",
        )
        return replace(statement, context=context)
