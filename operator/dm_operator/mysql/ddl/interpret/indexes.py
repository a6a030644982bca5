"""An index's definition, and what the server does to a table's indexes unasked."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dm_operator.mysql.ddl.interpret.reading import Reading, unportable, with_names
from dm_operator.mysql.names import quote
from dm_operator.mysql.schema import Column, Index, IndexKind, IndexPart
from dm_operator.mysql.tokens import Cursor, literal, text_of

_KINDS = {
    "PRIMARY KEY": IndexKind.PRIMARY,
    "UNIQUE": IndexKind.UNIQUE,
    "FULLTEXT": IndexKind.FULLTEXT,
    "SPATIAL": IndexKind.SPATIAL,
}
_SHORT = ("char", "varchar", "binary", "varbinary")


def read_index(cursor: Cursor, name: str | None, reading: Reading) -> Index:
    """Its name is "" if the server is to choose one."""
    cursor.until(*_KINDS, "INDEX", "KEY")
    kind = _KINDS.get(cursor.take(*_KINDS), IndexKind.PLAIN)
    words = [token.key for token in cursor.until("(")]
    parts, options = tuple(_part(item, reading) for item in cursor.items()), []
    while not cursor.done:
        if cursor.take("COMMENT"):
            options.append(f"COMMENT {literal(reading.string(cursor))}")
        elif cursor.take("WITH PARSER"):
            options.append(f"WITH PARSER {quote(cursor.name())}")
        elif cursor.take("NOT IGNORED", "INVISIBLE", "IGNORED") in ("INVISIBLE", "IGNORED"):
            options.append("INVISIBLE")
        elif not cursor.done:
            words.append(cursor.next().key)
    if "HASH" in words and kind is IndexKind.UNIQUE and reading.dialect.hashes_keys:
        raise _hashed(name)
    return Index(name=name or "", kind=kind, parts=parts, options=" ".join(options))


def _part(cursor: Cursor, reading: Reading) -> IndexPart:
    if cursor.at("("):
        part = IndexPart(expression=reading.expression(cursor.group()))
    else:
        part = IndexPart(column=cursor.name())
        part = replace(part, prefix=int(text_of(cursor.group())) if cursor.at("(") else None)
    if cursor.at("WITHOUT OVERLAPS"):
        raise unportable("an application-time period, which MySQL lacks")
    return replace(part, descending=bool(cursor.at("DESC")) and reading.dialect.descending)


def settled(indexes: Sequence[Index], columns: Iterable[Column]) -> tuple[Index, ...]:
    """Named, fitted to their columns, and in the server's order."""
    by_name = {column.name.lower(): column for column in columns}
    taken, found = {"primary", *(index.name.lower() for index in indexes)}, []
    for index in indexes:
        parts = tuple(_fitted(part, index, by_name) for part in index.parts)
        first = parts[0].column or "functional_index"
        free = itertools.chain([first], (f"{first}_{n}" for n in itertools.count(2)))
        name = index.name or next(name for name in free if name.lower() not in taken)
        taken.add(name.lower())
        found.append(replace(index, name=name, parts=parts))

    def rank(index: Index) -> tuple[bool, ...]:
        nullable = any(by_name[name].nullable for name in index.names if name)
        prefixed = any(part.prefix for part in index.parts)
        if index.unique:
            return False, index.kind is not IndexKind.PRIMARY, nullable, prefixed
        return True, index.kind is IndexKind.FULLTEXT

    return tuple(sorted(found, key=rank))


def _fitted(part: IndexPart, index: Index, columns: Mapping[str, Column]) -> IndexPart:
    if part.column is None:
        names = {lower: column.name for lower, column in columns.items()}
        return replace(part, expression=with_names(part.expression or "", names))
    column = columns[part.column.lower()]
    large = column.type.endswith(("text", "blob"))
    if large and index.unique and not part.prefix:
        raise _hashed(index.name or column.name)
    partial = large or (column.type in _SHORT and (part.prefix or 0) < column.args[0])
    keeps = partial and index.kind not in (IndexKind.FULLTEXT, IndexKind.SPATIAL)
    return replace(part, column=column.name, prefix=part.prefix if keeps else None)


def _hashed(name: str | None) -> Exception:
    return unportable(
        f"the unique key {quote(name or '')} on a hash of long values, which MySQL lacks. Index a "
        "prefix, or a generated column that holds a hash"
    )
