"""The clauses of ALTER TABLE and the definitions in CREATE TABLE, each with its kind."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import ForeignKey, read_reference
from dm_operator.mysql.tokens import MARIADB, Cursor, Token, text_of

# Earlier servers parse a column's own REFERENCES and ignore it.
_INLINE_REFERENCES_SINCE = 90000
_CONDITIONS = ("IF EXISTS", "IF NOT EXISTS")


class ClauseKind(StrEnum):
    ADD_COLUMN = auto()
    DROP_COLUMN = auto()
    MODIFY_COLUMN = auto()
    RENAME_COLUMN = auto()  # a CHANGE may redefine the column as well
    COLUMN_DEFAULT = auto()
    COLUMN_VISIBILITY = auto()
    ADD_INDEX = auto()
    DROP_INDEX = auto()
    RENAME_INDEX = auto()
    INDEX_VISIBILITY = auto()
    ADD_PRIMARY_KEY = auto()
    DROP_PRIMARY_KEY = auto()
    ADD_FOREIGN_KEY = auto()
    DROP_FOREIGN_KEY = auto()
    ADD_CHECK = auto()
    DROP_CHECK = auto()
    ALTER_CHECK = auto()
    DROP_CONSTRAINT = auto()  # a check, a foreign key or a unique key: only the table knows
    OPTION = auto()
    CONVERT_CHARSET = auto()
    PARTITION_LAYOUT = auto()
    PARTITION_DATA = auto()  # removes or replaces rows, with no row events
    MAINTENANCE = auto()  # changes neither rows nor definition
    HINT = auto()


@dataclass(frozen=True, kw_only=True)
class Link:
    """Another table that a clause names, between the SQL `before` and `after` it."""

    table: TableName
    before: str
    after: str


@dataclass(frozen=True, kw_only=True)
class Clause:
    """`indexed` lists the whole columns that lead the index which the clause defines, if any."""

    kind: ClauseKind
    sql: str
    name: str | None = None
    new_name: str | None = None
    indexed: tuple[str, ...] = ()
    link: Link | None = None
    foreign_key: ForeignKey | None = None
    conditional: bool = False
    """It had MariaDB's IF EXISTS or IF NOT EXISTS, which `sql` lacks."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """`resolve` qualifies a name with the session's schema; `home` is the table's own."""

    resolve: Callable[[str | None, str], TableName]
    home: str
    server_version: int


def definition(cursor: Cursor, context: Context, verb: str = "") -> list[Clause]:
    """A column, index or constraint. A column's own foreign key becomes a clause of its own."""
    sql = verb + text_of(cursor.until())
    cursor.position = 0
    constraints = ("PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "CHECK")
    name = cursor.name() if cursor.take("CONSTRAINT") and not cursor.at(*constraints) else None
    what = cursor.take(*constraints, "FULLTEXT", "SPATIAL", "INDEX", "KEY")
    if not what:
        return _column(cursor, context, verb)
    if what == "CHECK":
        return [Clause(kind=ClauseKind.ADD_CHECK, sql=sql, name=name)]
    cursor.take("INDEX", "KEY")
    index_name = None if cursor.at("(", "USING") else cursor.name()
    cursor.until("(")
    if what == "FOREIGN KEY":
        columns = cursor.names()
        head = verb + text_of(cursor.tokens[: cursor.position])
        if context.server_version >= MARIADB:  # which calls the key by its index's name
            name = name or index_name
        return [replace(_foreign_key(cursor, context, head, name, columns), new_name=index_name)]
    indexed = () if what in ("FULLTEXT", "SPATIAL") else _leading_columns(cursor)
    if what == "PRIMARY KEY":
        return [Clause(kind=ClauseKind.ADD_PRIMARY_KEY, sql=sql, name="PRIMARY", indexed=indexed)]
    return [Clause(kind=ClauseKind.ADD_INDEX, sql=sql, name=index_name or name, indexed=indexed)]


def _leading_columns(cursor: Cursor) -> tuple[str, ...]:
    columns = []
    for part in cursor.items():
        if part.at("(") or part.peek(1).key == "(":
            break
        columns.append(part.name())
    return tuple(columns)


def _column(cursor: Cursor, context: Context, verb: str) -> list[Clause]:
    name = cursor.name()
    indexed = (name,) if _has_own_index(cursor.until("REFERENCES")) else ()
    own, foreign_keys = cursor.tokens[: cursor.position], []
    if cursor.at("REFERENCES"):
        head = f"{verb}FOREIGN KEY ({quote(name)})"
        foreign_keys = [_foreign_key(cursor, context, head, None, (name,))]
    sql = f"{verb and 'ADD COLUMN '}{text_of(own)} {text_of(cursor.until())}".rstrip(" ")
    column = Clause(kind=ClauseKind.ADD_COLUMN, sql=sql, name=name, indexed=indexed)
    honoured = context.server_version >= _INLINE_REFERENCES_SINCE
    return [column, *foreign_keys] if honoured else [column]


def _has_own_index(attributes: list[Token]) -> bool:
    return any(token.key in ("KEY", "UNIQUE", "SERIAL") for token in attributes)


def _foreign_key(
    cursor: Cursor, context: Context, head: str, name: str | None, columns: tuple[str, ...]
) -> Clause:
    start = cursor.position
    key = read_reference(cursor, name, columns)
    reference = Cursor(cursor.tokens[start + 1 : cursor.position])
    reference.qualified_name()
    parent = context.resolve(key.parent_schema or context.home, key.parent_table)
    return Clause(
        kind=ClauseKind.ADD_FOREIGN_KEY,
        sql=f"{head} {text_of(cursor.tokens[start : cursor.position])}",
        name=name,
        link=Link(table=parent, before=f"{head} REFERENCES", after=text_of(reference.until())),
        foreign_key=replace(key, parent_schema=parent.schema, parent_table=parent.table),
    )


def _phrases(kind: ClauseKind, *phrases: str) -> dict[str, ClauseKind]:
    return dict.fromkeys(phrases, kind)


# These run to the end of the statement, commas included.
FINAL_CLAUSES = (
    _phrases(ClauseKind.PARTITION_DATA, "DROP PARTITION", "TRUNCATE PARTITION")
    | _phrases(ClauseKind.PARTITION_DATA, "EXCHANGE PARTITION", "DISCARD", "IMPORT")
    | _phrases(ClauseKind.PARTITION_DATA, "CONVERT PARTITION", "CONVERT TABLE")
    | _phrases(ClauseKind.PARTITION_LAYOUT, "ADD PARTITION", "COALESCE", "REORGANIZE")
    | _phrases(ClauseKind.PARTITION_LAYOUT, "PARTITION BY", "REMOVE PARTITIONING")
    | _phrases(ClauseKind.MAINTENANCE, "ANALYZE", "CHECK", "OPTIMIZE", "REBUILD", "REPAIR")
    | _phrases(ClauseKind.MAINTENANCE, "SECONDARY_LOAD", "SECONDARY_UNLOAD")
)
_NAMELESS = (
    FINAL_CLAUSES
    | _phrases(ClauseKind.HINT, "ALGORITHM", "LOCK", "WITH VALIDATION", "WITHOUT VALIDATION")
    | _phrases(ClauseKind.MAINTENANCE, "FORCE", "ORDER BY", "ENABLE KEYS", "DISABLE KEYS")
    | _phrases(ClauseKind.CONVERT_CHARSET, "CONVERT TO")
    | _phrases(ClauseKind.DROP_PRIMARY_KEY, "DROP PRIMARY KEY")
)
# Longer phrases come before their prefixes.
_NAMING = (
    _phrases(ClauseKind.DROP_FOREIGN_KEY, "DROP FOREIGN KEY")
    | _phrases(ClauseKind.DROP_INDEX, "DROP INDEX", "DROP KEY")
    | _phrases(ClauseKind.DROP_CHECK, "DROP CHECK")
    | _phrases(ClauseKind.DROP_CONSTRAINT, "DROP CONSTRAINT")
    | _phrases(ClauseKind.DROP_COLUMN, "DROP COLUMN", "DROP")
    | _phrases(ClauseKind.MODIFY_COLUMN, "MODIFY COLUMN", "MODIFY")
    | _phrases(ClauseKind.RENAME_COLUMN, "CHANGE COLUMN", "CHANGE", "RENAME COLUMN")
    | _phrases(ClauseKind.RENAME_INDEX, "RENAME INDEX", "RENAME KEY")
    | _phrases(ClauseKind.INDEX_VISIBILITY, "ALTER INDEX")
    | _phrases(ClauseKind.ALTER_CHECK, "ALTER CHECK", "ALTER CONSTRAINT")
    | _phrases(ClauseKind.COLUMN_DEFAULT, "ALTER COLUMN", "ALTER")
)


def alteration(tokens: list[Token], context: Context) -> list[Clause]:
    """One clause of ALTER TABLE, other than RENAME TO. `ADD (a INT, b INT)` becomes two."""
    cursor = Cursor(tokens)
    head = cursor.until(*_CONDITIONS)
    if cursor.take(*_CONDITIONS):
        return [replace(c, conditional=True) for c in alteration(head + cursor.until(), context)]
    cursor, sql = Cursor(tokens), text_of(tokens)
    if phrase := cursor.take(*_NAMELESS):
        moves = phrase in ("EXCHANGE PARTITION", "CONVERT PARTITION", "CONVERT TABLE")
        link = _exchange(Cursor(tokens), context) if moves else None
        return [Clause(kind=_NAMELESS[phrase], sql=sql, link=link)]
    if cursor.take("ADD COLUMN", "ADD"):
        items = cursor.items() if cursor.at("(") else [Cursor(cursor.until())]
        return [clause for item in items for clause in definition(item, context, "ADD ")]
    if phrase := cursor.take(*_NAMING):
        return [_named(cursor, _NAMING[phrase], sql)]
    return [Clause(kind=ClauseKind.OPTION, sql=sql)]


def _named(cursor: Cursor, kind: ClauseKind, sql: str) -> Clause:
    name, new_name = cursor.name(), None
    if kind in (ClauseKind.RENAME_COLUMN, ClauseKind.RENAME_INDEX):
        cursor.take("TO")
        new_name = cursor.name()
    if kind is ClauseKind.RENAME_COLUMN and new_name and new_name.lower() == name.lower():
        kind = ClauseKind.MODIFY_COLUMN
    elif kind is ClauseKind.COLUMN_DEFAULT and cursor.at("SET VISIBLE", "SET INVISIBLE"):
        kind = ClauseKind.COLUMN_VISIBILITY
    elif kind is ClauseKind.DROP_INDEX and name.upper() == "PRIMARY":
        kind = ClauseKind.DROP_PRIMARY_KEY
    indexed = (new_name or name,) if _has_own_index(cursor.until()) else ()
    return Clause(kind=kind, sql=sql, name=name, new_name=new_name, indexed=indexed)


def _exchange(cursor: Cursor, context: Context) -> Link:
    cursor.until("WITH TABLE", "TO TABLE", "CONVERT TABLE")
    cursor.expect("WITH TABLE", "TO TABLE", "CONVERT TABLE")
    before = text_of(cursor.tokens[: cursor.position])
    table = context.resolve(*cursor.qualified_name())
    return Link(table=table, before=before, after=text_of(cursor.until()))
