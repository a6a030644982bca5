"""Classify a statement that a source has already accepted, and find the names in it."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise, takewhile

from dm_operator.mysql.ddl.clauses import (
    FINAL_CLAUSES,
    Clause,
    ClauseKind,
    Context,
    alteration,
    definition,
)
from dm_operator.mysql.ddl.statements import (
    AlterDatabase,
    AlterTable,
    CreateDatabase,
    CreateTable,
    Dml,
    DropDatabase,
    DropTables,
    Harmless,
    RenameTables,
    RollbackTo,
    Statement,
    TruncateTable,
    Unknown,
    Unreplicated,
)
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.tokens import Cursor, Kind, Token, scan, text_of, unreadable

_HARMLESS = (
    *("ANALYZE", "OPTIMIZE", "REPAIR", "CHECK", "CHECKSUM", "FLUSH", "CACHE INDEX", "LOAD INDEX"),
    *("BEGIN", "START TRANSACTION", "COMMIT", "SAVEPOINT", "RELEASE SAVEPOINT"),
    *("CREATE TEMPORARY", "CREATE OR REPLACE TEMPORARY", "DROP TEMPORARY"),
)
_SERVER_STATEMENTS = (
    *("GRANT", "REVOKE", "RENAME USER", "SET PASSWORD", "SET DEFAULT ROLE"),
    *("INSTALL PLUGIN", "UNINSTALL PLUGIN", "INSTALL COMPONENT", "UNINSTALL COMPONENT"),
)
_SERVER_OBJECTS = (
    *("USER", "ROLE", "TABLESPACE", "UNDO TABLESPACE", "LOGFILE GROUP", "SERVER", "INSTANCE"),
    *("RESOURCE GROUP", "SPATIAL REFERENCE SYSTEM", "MASKING POLICY"),
)
_SCHEMA_OBJECTS = ("VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "EVENT", "LIBRARY")
_MARIADB_OBJECTS = ("SEQUENCE", "PACKAGE BODY", "PACKAGE")  # MariaDB's
_OBJECT_PREFIXES = (
    *("OR REPLACE", "SQL SECURITY DEFINER", "SQL SECURITY INVOKER", "AGGREGATE"),
    *("JSON RELATIONAL DUALITY", "JSON DUALITY"),
    *("ALGORITHM = UNDEFINED", "ALGORITHM = MERGE", "ALGORITHM = TEMPTABLE"),
)
_CHARSET = ("CHARACTER SET", "CHAR SET", "CHARSET")
_DATABASE_OPTIONS = (
    "DEFAULT",
    "CHARACTER",
    "CHAR",
    "CHARSET",
    "COLLATE",
    "ENCRYPTION",
    "READ",
    "COMMENT",
)


def parse(
    sql: str,
    *,
    schema: str,
    sql_mode: int = 0,
    server_version: int = 99999,
    lower_case_names: bool = False,
) -> Statement:
    """`schema` and `sql_mode` are the session's. Raises only `Problem`."""
    tokens = scan(sql, sql_mode=sql_mode, server_version=server_version)
    cursor = Cursor(takewhile(lambda token: token.key != ";", tokens))
    if cursor.take("SET STATEMENT"):
        cursor.until("FOR")
        cursor.next()
        cursor = Cursor(cursor.until())
    return _Parser(cursor, schema, sql_mode, server_version, lower_case_names).statement()


class _Parser:
    def __init__(
        self, cursor: Cursor, schema: str, sql_mode: int, server_version: int, lower: bool
    ) -> None:
        self.cursor = cursor
        self.fold: Callable[[str], str] = str.lower if lower else str
        self.schema = self.fold(schema)
        self.sql_mode = sql_mode
        self.server_version = server_version

    def statement(self) -> Statement:
        cursor = self.cursor
        readers: dict[tuple[str, ...], Callable[[], Statement]] = {
            _HARMLESS: Harmless,
            ("ROLLBACK",): RollbackTo,
            ("CREATE TABLE", "CREATE OR REPLACE TABLE"): self.create_table,
            ("ALTER TABLE", "ALTER ONLINE", "ALTER IGNORE"): self.alter_table,
            ("DROP TABLE", "DROP TABLES"): self.drop_tables,
            ("RENAME TABLE", "RENAME TABLES"): self.rename_tables,
            ("TRUNCATE TABLE", "TRUNCATE"): lambda: TruncateTable(self.table()),
            ("CREATE INDEX", "CREATE UNIQUE INDEX"): self.create_index,
            ("CREATE FULLTEXT INDEX", "CREATE SPATIAL INDEX"): self.create_index,
            ("CREATE OR REPLACE INDEX", "CREATE OR REPLACE UNIQUE INDEX"): self.replace_index,
            ("CREATE OR REPLACE FULLTEXT", "CREATE OR REPLACE SPATIAL"): self.replace_index,
            ("DROP INDEX",): self.drop_index,
            ("CREATE DATABASE", "CREATE SCHEMA"): self.create_database,
            ("ALTER DATABASE", "ALTER SCHEMA"): self.alter_database,
            ("DROP DATABASE", "DROP SCHEMA"): self.drop_database,
            ("CREATE OR REPLACE DATABASE", "CREATE OR REPLACE SCHEMA"): self.drop_database,
            ("CREATE", "ALTER", "DROP"): self.other_object,
            ("INSERT", "REPLACE"): self.insert,
            ("UPDATE", "DELETE"): self.update_or_delete,
            ("LOAD DATA", "LOAD XML"): self.load,
            ("SELECT", "DO", "WITH", "CALL", "("): lambda: Dml(()),
        }
        if what := cursor.take(*_SERVER_STATEMENTS):
            return Unreplicated(what, None)
        for phrases, read in readers.items():
            if cursor.take(*phrases):
                return read()
        return Unknown() if cursor.tokens else Harmless()

    def resolve(self, schema: str | None, table: str) -> TableName:
        return TableName(self.fold(schema or self.schema), self.fold(table))

    def table(self) -> TableName:
        return self.resolve(*self.cursor.qualified_name())

    def awaited_table(self) -> TableName:
        """MariaDB lets a statement say how long to wait for it."""
        table = self.table()
        if self.cursor.take("WAIT", "NOWAIT") == "WAIT":
            self.cursor.next()
        return table

    def context(self, table: TableName) -> Context:
        return Context(resolve=self.resolve, home=table.schema, server_version=self.server_version)

    def create_table(self) -> Statement:
        cursor = self.cursor
        if_not_exists = bool(cursor.take("IF NOT EXISTS"))
        table = self.table()
        created = CreateTable(table=table, if_not_exists=if_not_exists, sql_mode=self.sql_mode)
        if cursor.take("LIKE", "( LIKE"):
            return replace(created, like=self.table())
        rest = cursor.until("START TRANSACTION")
        if any(
            one.key in ("SELECT", "TABLE") or (one.key, two.key) == ("VALUES", "ROW")
            for one, two in pairwise(rest)
        ):
            return Dml((table,))
        body, context = Cursor(rest), self.context(table)
        clauses = tuple(clause for item in body.items() for clause in definition(item, context))
        return replace(created, clauses=clauses, options=text_of(body.until()))

    def alter_table(self) -> Statement:
        if self.cursor.tokens[1].key != "TABLE":
            self.cursor.until("TABLE")
            self.cursor.next()
        self.cursor.take("IF EXISTS")
        table, rename_to = self.awaited_table(), None
        clauses: list[Clause] = []
        for tokens in _split_clauses(self.cursor.until()):
            clause = Cursor(tokens)
            if clause.take("RENAME") and not clause.at("COLUMN", "INDEX", "KEY"):
                clause.take("TO", "AS", "=")
                rename_to = self.resolve(*clause.qualified_name())
            else:
                clauses += alteration(tokens, self.context(rename_to or table))
        return AlterTable(
            table=table,
            clauses=tuple(clauses),
            rename_to=None if rename_to == table else rename_to,
            sql_mode=self.sql_mode,
        )

    def replace_index(self) -> Statement:
        added = self.create_index(skipped=3)
        name = added.clauses[0].name or ""
        sql = f"DROP INDEX {quote(name)}"
        gone = Clause(kind=ClauseKind.DROP_INDEX, sql=sql, name=name, conditional=True)
        return replace(added, clauses=(gone, *added.clauses))

    def create_index(self, skipped: int = 1) -> AlterTable:
        cursor = self.cursor
        cursor.until("ON")
        head = [Token(Kind.WORD, "ADD", "ADD"), *cursor.tokens[skipped : cursor.position]]
        cursor.expect("ON")
        table = self.table()
        head += cursor.until("WAIT", "NOWAIT", "ALGORITHM", "LOCK")
        if cursor.take("WAIT", "NOWAIT") == "WAIT":
            cursor.next()
        clauses = self.hinted(head + cursor.until("ALGORITHM", "LOCK"), table)
        return AlterTable(table=table, clauses=clauses, verb="CREATE INDEX", sql_mode=self.sql_mode)

    def drop_index(self) -> Statement:
        self.cursor.take("IF EXISTS")
        self.cursor.name()
        head = self.cursor.tokens[: self.cursor.position]
        self.cursor.expect("ON")
        table = self.awaited_table()
        clauses = self.hinted(head, table)
        return AlterTable(table=table, clauses=clauses, verb="DROP INDEX", sql_mode=self.sql_mode)

    def hinted(self, clause: list[Token], table: TableName) -> tuple[Clause, ...]:
        """The clause, then the ALGORITHM and LOCK that follow it with no comma."""
        parts = [clause]
        while not self.cursor.done:
            parts.append([self.cursor.next(), *self.cursor.until("ALGORITHM", "LOCK")])
        return tuple(found for part in parts for found in alteration(part, self.context(table)))

    def drop_tables(self) -> Statement:
        self.cursor.take("IF EXISTS")
        tables = [self.table()]
        while self.cursor.take(","):
            tables.append(self.table())
        return DropTables(tuple(tables))

    def rename_tables(self) -> Statement:
        pairs: list[tuple[TableName, TableName]] = []
        self.cursor.take("IF EXISTS")
        while not pairs or self.cursor.take(","):
            old = self.awaited_table()
            self.cursor.expect("TO")
            pairs.append((old, self.table()))
        return RenameTables(tuple(pairs))

    def create_database(self) -> Statement:
        self.cursor.take("IF NOT EXISTS")
        return CreateDatabase(self.fold(self.cursor.name()), *self.database_encoding())

    def alter_database(self) -> Statement:
        cursor = self.cursor
        named_like_option = (
            cursor.at("CHARSET", "ENCRYPTION", "COMMENT")
            and cursor.peek(1).key in _DATABASE_OPTIONS
        )
        unnamed = cursor.at(*_DATABASE_OPTIONS) and not named_like_option
        schema = self.schema if unnamed else self.fold(cursor.name())
        if any(encoding := self.database_encoding()):
            return AlterDatabase(schema, *encoding)
        return Unreplicated("ALTER DATABASE", schema)

    def database_encoding(self) -> tuple[str | None, str | None]:
        """ENCRYPTION and READ ONLY stay behind: freezing a source must not freeze its target."""
        cursor, charset, collation = self.cursor, None, None
        while not cursor.done:
            cursor.take("DEFAULT")
            option = cursor.expect(*_CHARSET, "COLLATE", "ENCRYPTION", "READ ONLY", "COMMENT")
            cursor.take("=")
            value = cursor.next().text.strip("`'\"").lower()
            if option in _CHARSET:
                charset = value
            elif option == "COLLATE":
                collation = value
        return charset, collation

    def drop_database(self) -> Statement:
        self.cursor.take("IF EXISTS")
        return DropDatabase(self.fold(self.cursor.name()))

    def other_object(self) -> Statement:
        cursor = self.cursor
        verb = cursor.tokens[0].key
        while cursor.take(*_OBJECT_PREFIXES) or self.definer():
            pass
        if kind := cursor.take(*_SERVER_OBJECTS):
            return Unreplicated(f"{verb} {kind}", None)
        if kind := cursor.take(*_SCHEMA_OBJECTS, *_MARIADB_OBJECTS):
            cursor.take("IF NOT EXISTS", "IF EXISTS")
            return Unreplicated(f"{verb} {kind}", self.table().schema or None)
        return Unknown()

    def definer(self) -> bool:
        cursor = self.cursor
        if not cursor.take("DEFINER ="):
            return False
        cursor.next()
        cursor.take("( )")
        while cursor.take("@", "."):
            cursor.next()
        return True

    def insert(self) -> Statement:
        while self.cursor.take("LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO"):
            pass
        return Dml((self.table(),))

    def update_or_delete(self) -> Statement:
        cursor = self.cursor
        while cursor.take("LOW_PRIORITY", "QUICK", "IGNORE"):
            pass
        deletes = cursor.tokens[0].key == "DELETE"
        if (deletes and not cursor.take("FROM")) or cursor.at("(", "{"):
            return Dml(())
        table = self.table()
        ends = ("SET", "WHERE", "ORDER BY", "LIMIT")
        if not cursor.done and not cursor.at(*ends):  # an alias, or the start of a join
            cursor.take("AS")
            cursor.next()
        return Dml((table,) if cursor.done or cursor.at(*ends) else ())

    def load(self) -> Statement:
        self.cursor.until("INTO TABLE")
        return Dml((self.table(),) if self.cursor.take("INTO TABLE") else ())


def _split_clauses(tokens: list[Token]) -> list[list[Token]]:
    """Commas separate clauses, except that partitioning needs none and may contain some."""
    if [token.key for token in tokens[-2:]] == ["REMOVE", "PARTITIONING"]:
        tokens, last = tokens[:-2], [tokens[-2:]]
    else:
        last = []
    cursor, clauses = Cursor(tokens), []
    while not cursor.done:
        if cursor.at(*FINAL_CLAUSES):
            clause = cursor.until()
        elif cursor.at("ORDER BY"):
            clause = cursor.until("PARTITION BY")
        else:
            clause = cursor.until(",", "PARTITION BY")
        if not clause:
            raise unreadable("a clause is empty")
        clauses.append(clause)
        cursor.take(",")
    return clauses + last
