"""A table's definition as values, and the SQL that would create it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.tokens import literal, scan, string_value

INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
TEXT_TYPES = frozenset({"char", "varchar", "tinytext", "text", "mediumtext", "longtext"})
BINARY_TYPES = frozenset({"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"})
GEOMETRY_TYPES = frozenset(
    {"geometry", "point", "linestring", "polygon", "geomcollection", "geometrycollection"}
    | {"multipoint", "multilinestring", "multipolygon"}
)
# SHOW CREATE TABLE is written in utf8mb3, so it prints these charsets' rarer characters as "?".
ALL_OF_UNICODE = frozenset({"utf8mb4", "utf16", "utf16le", "utf32", "gb18030"})
UNPORTABLE = "UNPORTABLE"
# In an expression, it prints one "?" for each byte that is not utf8mb3.
_DAMAGED_STRING = re.compile(r"\?{4}|\b_(?!utf8)\w+'[^'?]*\?")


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
        if self.charset in ALL_OF_UNICODE and any("?" in label for label in self.members):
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
    def names(self) -> tuple[str, ...]:
        """Of its columns, in lower case; "" for an expression."""
        return tuple((part.column or "").lower() for part in self.parts)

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

    @property
    def parent(self) -> TableName:
        """Only for a key whose `parent_schema` is filled in."""
        assert self.parent_schema is not None
        return TableName(self.parent_schema, self.parent_table)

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

    def row_key(self, among: Iterable[Column]) -> Index | None:
        """The index that finds one row by these columns: the primary key, or else a unique one."""
        names = {column.name.lower() for column in among if not column.nullable}
        unique = (index for index in self.indexes if index.unique and set(index.names) <= names)
        return min(unique, key=lambda index: index.kind is not IndexKind.PRIMARY, default=None)

    def ordered_by(self, names: Sequence[str]) -> bool:
        """Whether an index gives the rows in the order of these columns."""
        wanted = tuple(name.lower() for name in names)
        return bool(wanted) and any(
            index.names[: len(wanted)] == wanted
            and not any(part.prefix for part in index.parts)
            and len({part.descending for part in index.parts}) == 1
            for index in self.indexes
        )

    @cached_property
    def key(self) -> tuple[Column, ...]:
        """The columns that identify a row; empty if none do."""
        index = self.row_key(self.columns)
        if not (index and index.kind is IndexKind.PRIMARY):
            index = self.row_key(self.writable)
            if index is None or any(part.prefix for part in index.parts):
                return ()
        return tuple(self._by_name[name] for name in index.names)

    @cached_property
    def lossy(self) -> str | None:
        """The name of a column whose definition the server may have printed wrongly."""
        return next((column.name for column in self.columns if column.lossy), None)

    @property
    def features(self) -> set[str]:
        """Those that not every server has."""
        kinds = {index.kind for index in self.indexes}
        used = {
            "a spatial column": any(column.type in GEOMETRY_TYPES for column in self.columns),
            "a full-text index": IndexKind.FULLTEXT in kinds,
            "an invisible column": any(column.invisible for column in self.columns),
        }
        return {feature for feature, is_used in used.items() if is_used}

    @property
    def expressions(self) -> list[str]:
        found = [check.expression for check in self.checks]
        found += [part.expression or "" for index in self.indexes for part in index.parts]
        for column in self.columns:
            computed = (column.default or "").startswith("(")
            found.append(column.generated or (column.default or "") * computed)
        return [expression for expression in found if expression]

    @property
    def unportable(self) -> str | None:
        """Why MySQL cannot hold the table of another dialect that this stands for."""
        why = dict(self.options).get(UNPORTABLE)
        return why and string_value(next(scan(why)))

    def foreign_keys_in(self, schema: str) -> tuple[ForeignKey, ...]:
        """Its foreign keys with `parent_schema` filled in, for a table of that schema."""
        return tuple(replace(k, parent_schema=k.parent_schema or schema) for k in self.foreign_keys)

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
