"""Asking the servers what a plan needs to know of a statement. It changes none of their tables."""

import re
from dataclasses import dataclass, replace

from dm_operator.api.shape import Shape
from dm_operator.ledger.journal import Journal
from dm_operator.ledger.records import TableRecord
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.ddl import statements as sql
from dm_operator.mysql.ddl.interpret import unconditional
from dm_operator.mysql.dialects import TargetDialect
from dm_operator.mysql.inspect import database_collations, definition
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import Column, TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.ddl.observed import Observed, column_pairs
from dm_operator.replication.ddl.plan.alter import definition_before
from dm_operator.replication.ddl.scratch import ScratchTable
from dm_operator.replication.ddl.translator import Translator
from dm_operator.replication.stream.source_session import SourceSession
from dm_operator.replication.tables.tracked import TrackedTables

_DEFAULT_CHARSET = re.compile(
    r"(CONVERT TO |DEFAULT )?(?:CHAR\w* SET|CHARSET) ?=? ?DEFAULT( .+)?", re.I | re.S
)


@dataclass(frozen=True)
class Observer:
    target: Connection
    source: SourceSession
    scratch: ScratchTable | Translator
    sole_source: bool

    @property
    def dialect(self) -> TargetDialect | None:
        return self.scratch.dialect if isinstance(self.scratch, Translator) else None

    def observe(self, statement: Observed, tables: TrackedTables, journal: Journal) -> Observed:
        statement = self._observed(replace(statement, dialect=self.dialect), tables, journal)
        if isinstance(self.scratch, Translator):
            return replace(statement, source=self.scratch.for_target(statement.source))
        return statement

    def _observed(self, statement: Observed, tables: TrackedTables, journal: Journal) -> Observed:
        match parsed := statement.parsed:
            case sql.CreateDatabase() | sql.AlterDatabase():
                return replace(statement, collation=self._collation(statement, parsed))
            case sql.DropDatabase():
                return replace(statement, database_unused=self._unused(parsed.schema, tables))
            case sql.CreateTable():
                return self._create(statement, parsed, tables)
            case sql.AlterTable():
                resumed = journal.began_alter(statement.part)
                return self._alter(replace(statement, resumed=resumed), parsed, tables)
        return replace(statement, resumed=journal.began_rename())

    def _collation(
        self, statement: Observed, parsed: sql.CreateDatabase | sql.AlterDatabase
    ) -> str | None:
        source, context = self.source, statement.source.context
        if parsed.collation:
            return parsed.collation
        if (parsed.charset or "").lower() == "utf8mb4" and context.default_collation_for_utf8mb4:
            return source.collation(context.default_collation_for_utf8mb4)
        if parsed.charset:
            return source.default_collation(parsed.charset)
        creates = isinstance(parsed, sql.CreateDatabase)
        return source.collation(context.server_collation) if creates else None

    def _unused(self, schema: str, tables: TrackedTables) -> bool:
        database = tables.router.route_schema(schema)
        lanes = {record.lane for record in tables.records.values()} - {None, tables.lane}
        if lanes or not self.sole_source or database not in database_collations(self.target):
            return False
        objects = (
            "SELECT 1 FROM information_schema.tables WHERE table_schema = %s UNION ALL "
            "SELECT 1 FROM information_schema.routines WHERE routine_schema = %s LIMIT 1"
        )
        return not self.target.rows(objects, [database] * 2)

    def _create(
        self, statement: Observed, parsed: sql.CreateTable, tables: TrackedTables
    ) -> Observed:
        name, real = parsed.table, tables.namesake(parsed.table)
        if tables.vacant(name):
            statement = replace(statement, on_target=self._schema(tables.router.route(name)))
        elif not (real and tables.tracked(real)):
            return statement
        if parsed.like:
            return statement
        collation = tables.collations.get(name.schema) or self.source.database_collation(
            name.schema
        )
        try:
            created = self.scratch.created(statement.source, parsed, collation)
        except Problem as problem:
            if isinstance(problem, SqlError) or problem.transient:
                raise
            return replace(statement, refusal=problem.message)
        return replace(statement, collation=collation, definition=created)

    def _alter(
        self, statement: Observed, parsed: sql.AlterTable, tables: TrackedTables
    ) -> Observed:
        name, context = statement.replaces or parsed.table, statement.source.context
        before = definition_before(statement, parsed, tables)
        if before is None:
            return statement
        parsed = self._with_charset_named(statement, parsed, tables)
        if any(clause.conditional for clause in parsed.clauses):
            keys = tables.records[name].foreign_keys if name in tables.records else ()
            parsed = unconditional(parsed, parse_create_table(before), (k.name or "" for k in keys))
        statement = replace(statement, parsed=parsed)
        try:
            after = self.scratch.altered(statement.source, parsed, name, before)
        except Problem as error:
            if error.transient:
                raise
            statement, after = replace(statement, refusal=error.message), before
        if not (record := tables.tracked(name)):  # a ghost
            return replace(statement, definition=after)
        statement = replace(statement, definition=after, on_target=self._schema(record.target))
        pairs = column_pairs(parsed, parse_create_table(before), parse_create_table(after))
        added = () if self.dialect else (new for old, new in pairs if old is None)
        return replace(
            statement,
            named_zone=self.source.named_zone(context),
            misdated=any(self.source.misdates(context, new) for new in added),
            unnumbered=any(
                self._unnumbered(statement, record, old)
                for old, new in pairs
                if old and new.auto_increment > old.auto_increment
            ),
        )

    def _with_charset_named(
        self, statement: Observed, parsed: sql.AlterTable, tables: TrackedTables
    ) -> sql.AlterTable:
        """CHARACTER SET DEFAULT is that of the session's database, which the target's is not."""
        source, clauses = statement.source, []
        for clause in parsed.clauses:
            if found := _DEFAULT_CHARSET.fullmatch(clause.sql):
                collation = (
                    tables.collations.get(source.database)
                    or self.source.database_collation(source.database)
                    or self.source.collation(source.context.server_collation)
                )
                tail = found[2] or f" COLLATE {collation}"
                text = f"{found[1] or ''}CHARACTER SET {collation.partition('_')[0]}{tail}"
                clause = replace(clause, sql=text)
            clauses.append(clause)
        return replace(parsed, clauses=tuple(clauses))

    def _unnumbered(self, statement: Observed, record: TableRecord, column: Column) -> bool:
        """Some dumps make every key AUTO_INCREMENT at the end, which numbers no row."""
        there = (record.shape or Shape()).name_of(column.name) or ""
        found = statement.on_target.column(there) if statement.on_target else None
        # If the target has numbered them already, that hides whether any needed it.
        if record.copying or (statement.resumed and (not found or found.auto_increment)):
            return True
        name = quote(there)
        query = f"SELECT 1 FROM {record.target.sql} WHERE {name} IS NULL OR {name} = 0 LIMIT 1"
        return bool(found and self.target.rows(query))

    def _schema(self, name: TableName | None) -> TableSchema | None:
        text = name and definition(self.target, name)
        return parse_create_table(text) if text else None
