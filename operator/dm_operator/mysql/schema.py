"""A table's definition, read from SHOW CREATE TABLE (sql_mode='', sql_quote_show_create=1).

Spellings that differ between servers are normalised, so equal tables compare equal.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any

from dm_operator.mysql.ddl.placement import without_placement
from dm_operator.mysql.ddl.tokens import Cursor, Kind, literal, scan, string_value, text_of
from dm_operator.mysql.names import TableName, quote
from dm_operator.problem import Problem

INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
TEXT_TYPES = frozenset({"char", "varchar", "tinytext", "text", "mediumtext", "longtext"})
BINARY_TYPES = frozenset({"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"})
# SHOW CREATE TABLE is written in utf8mb3, so it prints these charsets' rarer characters as "?".
_BEYOND_UTF8MB3 = frozenset({"utf8mb4", "utf16", "utf16le", "utf32", "gb18030"})
# In an expression, it prints one "?" for each byte that is not utf8mb3.
_DAMAGED_STRING = re.compile(r"\?{4}|\b_(?!utf8)\w+'[^'?]*\?")
# The default collations that are not <charset>_general_ci.
_DEFAULT_COLLATIONS = {
    name.partition("_")[0]: name
    for name in (
        *("big5_chinese_ci", "binary", "cp932_japanese_ci", "dec8_swedish_ci", "euckr_korean_ci"),
        *("eucjpms_japanese_ci", "gb18030_chinese_ci", "gb2312_chinese_ci", "gbk_chinese_ci"),
        *("hp8_english_ci", "latin1_swedish_ci", "latin5_turkish_ci", "sjis_japanese_ci"),
        *("swe7_swedish_ci", "tis620_thai_ci", "ujis_japanese_ci", "utf8mb4_0900_ai_ci"),
    )
}


@dataclass(frozen=True, kw_only=True)
class Column:
    """`default` is None for both no default and DEFAULT NULL. `generated` is the expression."""

    name: str
    type: str
    args: tuple[int, ...] = ()
    members: tuple[str, ...] = ()
    unsigned: bool = False
    zerofill: bool = False
    charset: str | None = None
    collation: str | None = None
    nullable: bool = True
    default: str | None = None
    on_update: str | None = None
    auto_increment: bool = False
    generated: str | None = None
    stored: bool = False
    invisible: bool = False
    srid: int | None = None
    comment: str = ""
    # MySQL remembers, and prints, that a collation was spelled out even where it is the table's.
    spells_charset: bool = field(default=False, compare=False, repr=False)
    storage: str = field(default="", compare=False, repr=False)

    @property
    def type_sql(self) -> str:
        inside = ",".join([*map(str, self.args), *map(literal, self.members)])
        flags = " unsigned" * self.unsigned + " zerofill" * self.zerofill
        return f"{self.type}({inside}){flags}" if inside else self.type + flags

    @property
    def lossy(self) -> bool:
        """Whether a "?" in a label or an expression may stand for something unprintable."""
        if self.charset in _BEYOND_UTF8MB3 and any("?" in label for label in self.members):
            return True
        expression = self.generated or self.default or ""
        computed = self.generated or expression.startswith("(")
        return bool(computed and _DAMAGED_STRING.search(expression))

    @property
    def sql(self) -> str:
        """A definition that means the same in any table."""
        return self.sql_within(None)

    def sql_within(self, table_collation: str | None) -> str:
        spelled = self.charset and (self.spells_charset or self.collation != table_collation)
        kept = "STORED" if self.stored else "VIRTUAL"
        return _words(
            quote(self.name),
            self.type_sql,
            spelled and f"CHARACTER SET {self.charset} COLLATE {self.collation}",
            self.generated and f"GENERATED ALWAYS AS ({self.generated}) {kept}",
            "NULL" if self.nullable else "NOT NULL",
            self.srid is not None and f"SRID {self.srid}",
            self.default and f"DEFAULT {self.default}",
            self.on_update and f"ON UPDATE {self.on_update}",
            self.auto_increment and "AUTO_INCREMENT",
            self.invisible and "INVISIBLE",
            self.comment and f"COMMENT {literal(self.comment)}",
            self.storage,
        )


class IndexKind(StrEnum):
    PRIMARY = "PRIMARY KEY"
    UNIQUE = "UNIQUE KEY"
    PLAIN = "KEY"
    FULLTEXT = "FULLTEXT KEY"
    SPATIAL = "SPATIAL KEY"


@dataclass(frozen=True, kw_only=True)
class IndexPart:
    column: str | None = None
    expression: str | None = None
    prefix: int | None = None
    descending: bool = False

    @property
    def sql(self) -> str:
        subject = f"({self.expression})" if self.column is None else quote(self.column)
        return subject + (f"({self.prefix})" if self.prefix else "") + " DESC" * self.descending


@dataclass(frozen=True, kw_only=True)
class Index:
    """`options` is the SQL after the parts: USING, COMMENT, WITH PARSER, INVISIBLE."""

    name: str
    kind: IndexKind
    parts: tuple[IndexPart, ...]
    options: str = ""

    @property
    def unique(self) -> bool:
        return self.kind in (IndexKind.PRIMARY, IndexKind.UNIQUE)

    @property
    def sql(self) -> str:
        name = self.kind is not IndexKind.PRIMARY and quote(self.name)
        parts = ",".join(part.sql for part in self.parts)
        return _words(self.kind.value, name, f"({parts})", self.options)


@dataclass(frozen=True, kw_only=True)
class ForeignKey:
    """`parent_schema` is None where the parent is in the child's schema."""

    name: str | None
    columns: tuple[str, ...]
    parent_schema: str | None
    parent_table: str
    parent_columns: tuple[str, ...]
    on_delete: str = "NO ACTION"
    on_update: str = "NO ACTION"

    @property
    def cascades(self) -> bool:
        return bool({self.on_delete, self.on_update} & {"CASCADE", "SET NULL"})

    def sql_to(self, parent: TableName) -> str:
        """Without the constraint's name."""
        return _words(
            f"FOREIGN KEY ({', '.join(map(quote, self.columns))})",
            f"REFERENCES {parent.sql} ({', '.join(map(quote, self.parent_columns))})",
            self.on_delete != "NO ACTION" and f"ON DELETE {self.on_delete}",
            self.on_update != "NO ACTION" and f"ON UPDATE {self.on_update}",
        )


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    expression: str
    enforced: bool = True

    @property
    def sql(self) -> str:
        """Without the constraint's name."""
        return f"CHECK ({self.expression})" + " NOT ENFORCED" * (not self.enforced)


@dataclass(frozen=True, kw_only=True)
class TableSchema:
    """`options` holds the other table options as (name, SQL value); `partitioning` is SQL or ""."""

    columns: tuple[Column, ...]
    indexes: tuple[Index, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    checks: tuple[Check, ...] = ()
    engine: str = "InnoDB"
    charset: str = "utf8mb4"
    collation: str = "utf8mb4_0900_ai_ci"
    comment: str = ""
    options: tuple[tuple[str, str], ...] = ()
    partitioning: str = ""

    @cached_property
    def writable(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.generated is None)

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name.lower(): column for column in self.columns}

    def column(self, name: str) -> Column | None:
        return self._by_name.get(name.lower())

    @cached_property
    def key(self) -> tuple[Column, ...]:
        """The columns that identify a row; empty if none do."""
        for index in sorted(self.indexes, key=lambda index: index.kind is not IndexKind.PRIMARY):
            found = [self.column(part.column or "") for part in index.parts]
            columns = tuple(column for column in found if column)
            whole = len(columns) == len(found) and not any(part.prefix for part in index.parts)
            plain = not any(column.nullable or column.generated for column in columns)
            if index.kind is IndexKind.PRIMARY or (index.unique and whole and plain):
                return columns
        return ()

    @cached_property
    def lossy(self) -> str | None:
        """The name of a column whose definition the server may have printed wrongly."""
        return next((column.name for column in self.columns if column.lossy), None)

    def create_sql(
        self,
        name: TableName,
        *,
        parent: Callable[[ForeignKey], TableName | None] = lambda _: None,
        constraint_names: bool = True,
    ) -> str:
        """A foreign key is left out where `parent` gives None. Run it with backslash escapes on."""
        constraints = [(k.name, k.sql_to(to)) for k in self.foreign_keys if (to := parent(k))]
        constraints += [(check.name, check.sql) for check in self.checks]
        lines = [column.sql_within(self.collation) for column in self.columns]
        lines += [index.sql for index in self.indexes]
        lines += [
            _words(constraint_names and called and f"CONSTRAINT {quote(called)}", sql)
            for called, sql in constraints
        ]
        return _words(
            f"CREATE TABLE {name.sql} (\n  " + ",\n  ".join(lines) + "\n)",
            f"ENGINE={self.engine} DEFAULT CHARSET={self.charset} COLLATE={self.collation}",
            *(f"{option}={value}" for option, value in self.options),
            self.comment and f"COMMENT={literal(self.comment)}",
            self.partitioning,
        )


def _words(*words: str | bool | None) -> str:
    return " ".join(word for word in words if word and isinstance(word, str))


@lru_cache(maxsize=4096)
def parse_create_table(sql: str) -> TableSchema:
    try:
        return _table(Cursor(scan(sql, server_version=999999)))
    except (Problem, ValueError):
        raise Problem(
            "UnsupportedSchema",
            f"cannot read the table definition that starts {sql[:80]!r}. "
            "Leave the table out with spec.exclude.",
        ) from None


def _table(cursor: Cursor) -> TableSchema:
    cursor.expect("CREATE TABLE", "CREATE TEMPORARY TABLE")
    cursor.qualified_name()
    items = cursor.items()
    options = _options(Cursor(without_placement(cursor.until("PARTITION BY"))))
    options.pop("AUTO_INCREMENT", None)
    charset, collation = _encoding(options.pop("CHARSET", "utf8mb4"), options.pop("COLLATE", None))
    comment = options.pop("COMMENT", "''")
    columns, indexes, foreign_keys, checks = [], [], [], []
    for item in items:
        if item.peek().kind is Kind.NAME:
            columns.append(_column(item, charset, collation))
        elif not item.take("CONSTRAINT"):
            indexes.append(_index(item))
        else:
            name = item.name()
            if item.expect("CHECK", "FOREIGN KEY") == "CHECK":
                expression = text_of(item.group())
                checks.append(Check(name=name, expression=expression, enforced=not item.at("NOT")))
            else:
                foreign_keys.append(read_reference(item, name, item.names()))
    return TableSchema(
        columns=tuple(columns),
        indexes=tuple(indexes),
        foreign_keys=tuple(foreign_keys),
        checks=tuple(checks),
        engine=options.pop("ENGINE", "InnoDB"),
        charset=charset,
        collation=collation,
        comment=string_value(next(scan(comment))),
        options=tuple(options.items()),
        partitioning=text_of(without_placement(cursor.until())),
    )


def _options(cursor: Cursor) -> dict[str, str]:
    options = {}
    while not cursor.done:
        cursor.take("DEFAULT")
        name = cursor.next().key
        cursor.take("=")
        options[name] = text_of(cursor.unit())
    return options


def _encoding(charset: str | None, collation: str | None) -> tuple[str, str]:
    collation = collation or _DEFAULT_COLLATIONS.get(charset or "", f"{charset}_general_ci")
    collation = collation.replace("utf8_", "utf8mb3_")
    return collation.partition("_")[0], collation


def _column(cursor: Cursor, table_charset: str, table_collation: str) -> Column:
    name, base = cursor.name(), cursor.name().lower()
    inside = cursor.items() if cursor.at("(") else []
    labelled = base in ("enum", "set")
    found = _attributes(cursor)
    charset, collation = found.pop("charset", None), found.pop("collation", None)
    if labelled or base in TEXT_TYPES:
        inherited = (table_charset, table_collation)
        resolved = _encoding(charset, collation) if charset or collation else inherited
        found |= {"charset": resolved[0], "collation": resolved[1], "spells_charset": bool(charset)}
    args = () if labelled else tuple(int(item.next().text) for item in inside)
    boolean = base == "tinyint" and args == (1,) and "unsigned" not in found
    if base == "year" or (base in INTEGER_BITS and not boolean and "zerofill" not in found):
        args = ()
    members = tuple(map(_label, inside)) if labelled else ()
    return Column(name=name, type=base, args=args, members=members, **found)


def _label(cursor: Cursor) -> str:
    if cursor.take("X"):
        return bytes.fromhex(string_value(cursor.next())).decode(errors="surrogateescape")
    return string_value(cursor.next())


def _value(cursor: Cursor) -> str | None:
    """Everything up to the next space: `b'01'`, `-1.5`, `(a + 1)`, `CURRENT_TIMESTAMP(3)`."""
    tokens = cursor.unit()
    while not cursor.done and not cursor.peek().spaced:
        tokens += cursor.unit()
    text = text_of(tokens)
    if text.lstrip("-").replace(".", "", 1).isdigit():
        return literal(text)
    return None if text == "NULL" else text


_ATTRIBUTES: dict[str, tuple[str, Callable[[Cursor], object]]] = {
    "UNSIGNED": ("unsigned", lambda _: True),
    "ZEROFILL": ("zerofill", lambda _: True),
    "CHARACTER SET": ("charset", Cursor.name),
    "COLLATE": ("collation", Cursor.name),
    "GENERATED ALWAYS AS": ("generated", lambda cursor: text_of(cursor.group())),
    "VIRTUAL": ("stored", lambda _: False),
    "STORED": ("stored", lambda _: True),
    "NOT NULL": ("nullable", lambda _: False),
    "NULL": ("nullable", lambda _: True),
    "SRID": ("srid", lambda cursor: int(cursor.next().text)),
    "DEFAULT": ("default", _value),
    "ON UPDATE": ("on_update", _value),
    "AUTO_INCREMENT": ("auto_increment", lambda _: True),
    "INVISIBLE": ("invisible", lambda _: True),
    "COMMENT": ("comment", lambda cursor: string_value(cursor.next())),
}


def _attributes(cursor: Cursor) -> dict[str, Any]:
    found: dict[str, Any] = {}
    storage = []
    while not cursor.done:
        if keyword := cursor.take(*_ATTRIBUTES):
            attribute, read = _ATTRIBUTES[keyword]
            found[attribute] = read(cursor)
        else:
            storage += cursor.unit()
    return found | {"storage": text_of(storage)}


def _index(cursor: Cursor) -> Index:
    kind = IndexKind(cursor.expect(*IndexKind))
    name = "PRIMARY" if kind is IndexKind.PRIMARY else cursor.name()
    parts = tuple(map(_part, cursor.items()))
    return Index(name=name, kind=kind, parts=parts, options=text_of(cursor.until()))


def _part(cursor: Cursor) -> IndexPart:
    if cursor.at("("):
        return IndexPart(expression=text_of(cursor.group()), descending=bool(cursor.at("DESC")))
    column = cursor.name()
    prefix = int(text_of(cursor.group())) if cursor.at("(") else None
    return IndexPart(column=column, prefix=prefix, descending=bool(cursor.at("DESC")))


def read_reference(cursor: Cursor, name: str | None, columns: tuple[str, ...]) -> ForeignKey:
    """Read from REFERENCES to the last action."""
    cursor.expect("REFERENCES")
    schema, table = cursor.qualified_name()
    parent_columns = cursor.names() if cursor.at("(") else ()
    cursor.take("MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE")
    actions = {}
    while event := cursor.take("ON DELETE", "ON UPDATE"):
        actions[event] = cursor.expect(
            "CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT", "NO ACTION"
        )
    return ForeignKey(
        name=name,
        columns=columns,
        parent_schema=schema,
        parent_table=table,
        parent_columns=parent_columns,
        on_delete=actions.get("ON DELETE", "NO ACTION"),
        on_update=actions.get("ON UPDATE", "NO ACTION"),
    )
