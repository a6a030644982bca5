"""Read SHOW CREATE TABLE (sql_mode='', sql_quote_show_create=1) into the model.

Spellings that differ between servers are normalised, so equal tables compare equal.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from dm_operator.mysql.names import modern_collation
from dm_operator.mysql.schema.model import (
    INTEGER_BITS,
    TEXT_TYPES,
    Check,
    Column,
    ForeignKey,
    Index,
    IndexKind,
    IndexPart,
    TableSchema,
)
from dm_operator.mysql.schema.placement import without_placement
from dm_operator.mysql.tokens import Cursor, Kind, literal, scan, string_value, text_of
from dm_operator.problem import Problem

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


@lru_cache(maxsize=4096)
def parse_create_table(sql: str) -> TableSchema:
    try:
        return _table(Cursor(scan(sql, server_version=999999)))
    except (Problem, ValueError):
        raise Problem(
            "UnsupportedSchema",
            f"cannot read the table definition that starts with {sql[:80]!r}. "
            "Leave the table out with spec.exclude.",
        ) from None


def _table(cursor: Cursor) -> TableSchema:
    cursor.expect("CREATE TABLE", "CREATE TEMPORARY TABLE")
    cursor.qualified_name()
    items = cursor.items()
    options = _options(Cursor(without_placement(cursor.until("PARTITION BY"))))
    options.pop("AUTO_INCREMENT", None)
    if options.get("ENCRYPTION", "").upper() == "'N'":  # shown only where the database has 'Y'
        del options["ENCRYPTION"]
    charset, collation = encoding(options.pop("CHARSET", "utf8mb4"), options.pop("COLLATE", None))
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


def encoding(charset: str | None, collation: str | None) -> tuple[str, str]:
    collation = collation or _DEFAULT_COLLATIONS.get(charset or "", f"{charset}_general_ci")
    collation = modern_collation(collation)
    return collation.partition("_")[0], collation


def _column(cursor: Cursor, table_charset: str, table_collation: str) -> Column:
    name, base = cursor.name(), cursor.name().lower()
    inside = cursor.items() if cursor.at("(") else []
    labelled = base in ("enum", "set")
    found = _attributes(cursor)
    charset, collation = found.pop("charset", None), found.pop("collation", None)
    if labelled or base in TEXT_TYPES:
        inherited = (table_charset, table_collation)
        resolved = encoding(charset, collation) if charset or collation else inherited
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
