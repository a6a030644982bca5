"""A column's definition, with the keys and checks that it brings."""

from dataclasses import dataclass, field, replace
from typing import Any

from dm_operator.mysql.ddl.interpret import types
from dm_operator.mysql.ddl.interpret.defaults import default_of, take_default
from dm_operator.mysql.ddl.interpret.reading import CHARSET, Reading, unportable
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import TEXT_TYPES, Check, Column, IndexKind
from dm_operator.mysql.tokens import Cursor, Token, scan

_FLAGS: dict[str, dict[str, Any]] = {
    "SIGNED": {},
    "UNSIGNED": {"unsigned": True},
    "ZEROFILL": {"unsigned": True, "zerofill": True},
    "NOT NULL": {"nullable": False},
    "NULL": {"nullable": True},
    "AUTO_INCREMENT": {"auto_increment": True, "nullable": False},
    "SERIAL DEFAULT VALUE": {"auto_increment": True, "nullable": False},
    "VIRTUAL": {"stored": False},
    **{word: {"stored": True} for word in ("STORED", "PERSISTENT")},
    "VISIBLE": {"invisible": False},
    "INVISIBLE": {"invisible": True},
    "ASCII": {"charset": "latin1"},
    "UNICODE": {"charset": "ucs2"},
    "BYTE": {"charset": "binary"},
}
_KEYS = dict.fromkeys(("PRIMARY KEY", "KEY"), IndexKind.PRIMARY)
_KEYS |= dict.fromkeys(("UNIQUE KEY", "UNIQUE"), IndexKind.UNIQUE)
OLD_FRACTIONS = "OLD_FRACTIONS"
_UNPORTABLE = {
    "COMPRESSED": "the compressed column {}. Take COMPRESSED off it",
    OLD_FRACTIONS: "the column {}, whose fractions of a second are stored as in MariaDB 5.3, which "
    "the binlog does not describe. Rebuild the table with ALTER TABLE FORCE",
    "ROW": "system versioning, which MySQL lacks",
}


@dataclass
class Defined:
    column: Column
    keys: list[IndexKind] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    place: str | None = None
    """The column that it comes after, or "" for the first place."""


def read_column(cursor: Cursor, table_collation: str, reading: Reading) -> Defined:
    """From its name on."""
    name = cursor.name()
    serial = bool(cursor.at("SERIAL"))
    defined = Defined(types.read_type(cursor, name, reading), [IndexKind.UNIQUE] * serial)
    found: dict[str, Any] = {"auto_increment": True, "nullable": False} if serial else {}
    while not cursor.done:
        found |= _attribute(cursor, defined, reading)
    values: dict[str, Any] = {key: found.pop(key, None) for key in ("default", "on_update")}
    by_bytes, column = found.pop("by_bytes", False), defined.column
    if column.type == "json" and reading.dialect.json_is_text:
        column = replace(column, type="longtext", charset="utf8mb4", collation="utf8mb4_bin")
        defined.checks = defined.checks or [
            Check(name=name, expression=f"json_valid({quote(name)})")
        ]
    if column.type == "timestamp" and reading.implicit_timestamps and "generated" not in found:
        found.setdefault("nullable", False)
    column = _encoded(replace(column, **found), table_collation, by_bytes, reading)
    column = types.normal(column)
    values = {key: v and default_of(column, v, reading) for key, v in values.items()}
    defined.column = replace(column, **values)
    return defined


def _attribute(cursor: Cursor, defined: Defined, reading: Reading) -> dict[str, Any]:
    name = defined.column.name
    if phrase := cursor.take(*_FLAGS):
        defined.keys += [IndexKind.UNIQUE] * phrase.startswith("SERIAL")
        return _FLAGS[phrase]
    if phrase := cursor.take(*CHARSET, "COLLATE"):
        return {"collation" if phrase == "COLLATE" else "charset": reading.word(cursor)}
    if phrase := cursor.take("DEFAULT", "ON UPDATE"):
        return {phrase.lower().replace(" ", "_"): take_default(cursor)}
    if cursor.take("GENERATED ALWAYS AS", "AS") and cursor.at("("):
        return {"generated": reading.expression(cursor.group())}
    if cursor.take("COMMENT"):
        return {"comment": reading.string(cursor)}
    if cursor.take("SRID"):
        return {"srid": int(cursor.next().text)}
    if cursor.take("BINARY"):
        return {"by_bytes": True}
    if phrase := cursor.take(*_KEYS):
        defined.keys.append(_KEYS[phrase])
    elif cursor.at("CHECK", "CONSTRAINT"):
        defined.checks += read_check(cursor, name * reading.dialect.column_checks, reading)
    elif phrase := cursor.take("FIRST", "AFTER"):
        defined.place = cursor.name() if phrase == "AFTER" else ""
    elif cursor.take("COLUMN_FORMAT", "STORAGE"):
        cursor.next()
    else:
        word = cursor.next().key
        what = _UNPORTABLE.get(word, f"the column {{}} with the attribute {word or 'in quotes'}")
        raise unportable(what.format(quote(name)))
    return {}


def read_check(cursor: Cursor, name: str, reading: Reading) -> list[Check]:
    """Its name is "" if the server is to choose one."""
    if cursor.take("CONSTRAINT") and not cursor.at("CHECK"):
        name = cursor.name()
    cursor.expect("CHECK")
    expression = reading.expression(_bare(cursor.group()))
    enforced = cursor.take("NOT ENFORCED", "ENFORCED") != "NOT ENFORCED"
    return [Check(name=name, expression=expression, enforced=enforced)] * reading.dialect.checks


def _bare(tokens: list[Token]) -> list[Token]:
    while tokens[0].key == "(" and Cursor(tokens).unit() == tokens:
        tokens = tokens[1:-1]
    return tokens


def _encoded(column: Column, table_collation: str, by_bytes: bool, reading: Reading) -> Column:
    if not (column.type in TEXT_TYPES or column.members):
        return replace(column, charset=None, collation=None)
    collation = table_collation
    if column.charset or column.collation:
        collation = reading.collation(column.charset, column.collation)
    charset = collation.partition("_")[0]
    collation = f"{charset}_bin" if by_bytes and charset != "binary" else collation
    return replace(column, charset=charset, collation=collation)


def with_implicit_defaults(
    columns: list[Column], fresh: set[str], reading: Reading
) -> list[Column]:
    """Without explicit_defaults_for_timestamp, the first TIMESTAMP keeps the time by itself."""
    stamps = [column for column in columns if column.type == "timestamp"]
    given: dict[str, Column] = {}
    for column in stamps if reading.implicit_timestamps else ():
        if column.nullable or column.default or column.generated or column.name not in fresh:
            continue
        first = column is stamps[0] and not column.on_update
        value = default_of(column, [*scan("NOW()" if first else "0")], reading)
        given[column.name] = replace(
            column, default=value, on_update=value if first else column.on_update
        )
    return [given.get(column.name, column) for column in columns]
