"""JSON read through SELECT, which shows only text, with its types restored.

Beside the text, the server lists the leaves whose type the text hides. JSON_TABLE has no column
for a leaf's path, so they are numbered in the order of `$**.*` (members) and `$**[*]` (cells):
container by container, parents first. Most documents list none, and are never parsed here.
"""

import base64
import json
import re
from collections.abc import Iterator
from itertools import accumulate, count
from typing import Any

from dm_operator.mysql.values import documents, literals
from dm_operator.problem import Problem

_EVIDENT = ("OBJECT", "ARRAY", "STRING", "BOOLEAN", "NULL", "DOUBLE")
_EVIDENT_ROOTS = frozenset(kind.encode() for kind in _EVIDENT)
# Finds every double that `documents.double` would not leave as text, and little else.
_LONG_DOUBLE = re.compile(rb"[0-9](?:[-0-9.]{14}|\.0000|e-?[0-9]+(?:[,\]}]|$))|-0(?:[,\]}]|$)")
MOST_NUMBERED = 4096
_TOO_MANY = "too many"
_TYPED = """'"(base64:type|[-0-9 :]+:[0-9]{2}[.]|[0-9]{4}-..-..")|[1-9][0-9.]{18}'"""
_KEPT_ZERO = "'[0-9][.][0-9]+0[],}]'"


class _Number(str):
    """Digits as the server printed them."""


def select_list(name: str, *, json_table: bool = True) -> list[str]:
    """The expressions whose results `literal` takes, for the column quoted as `name`."""
    listing = _by_table if json_table else _by_number
    return [name, f"JSON_TYPE({name})", *(listing(name, path) for path in ("$**.*", "$**[*]"))]


def _is_hidden(node: str) -> str:
    evident = ",".join(f"'{kind}'" for kind in _EVIDENT)
    large = f"{node} > {documents.LARGEST_PARSED_AS_SIGNED}"
    return (
        f"CASE JSON_TYPE({node}) WHEN 'INTEGER' THEN {large} WHEN 'UNSIGNED INTEGER' "
        f"THEN NOT {large} ELSE JSON_TYPE({node}) NOT IN ({evident}) END"
    )


def _by_table(name: str, path: str) -> str:
    return (
        f"(SELECT GROUP_CONCAT(dm_place,':',JSON_TYPE(dm_node)) FROM JSON_TABLE({name},'{path}' "
        "COLUMNS(dm_place FOR ORDINALITY, dm_node JSON PATH '$')) dm_nodes "
        f"WHERE {_is_hidden('dm_node')})"
    )


def _by_number(name: str, path: str) -> str:
    """Each leaf costs a walk of the document, so only where its text would change a value."""
    nodes, text = f"JSON_EXTRACT({name},'{path}')", f"CAST({name} AS CHAR)"
    count, changes = f"JSON_LENGTH({nodes})", f"NOT ({name} <=> CAST({text} AS JSON))"
    digits = " UNION ALL ".join(f"SELECT {digit} AS dm_n" for digit in range(16))
    places = list(accumulate(("dm_a.dm_n * 256", " + dm_b.dm_n * 16", " + dm_c.dm_n")))
    node = f"JSON_EXTRACT({nodes}, CONCAT('$[', {places[-1]}, ']'))"
    listing = (
        f"SELECT GROUP_CONCAT({places[-1]} + 1,':',JSON_TYPE({node})) FROM "
        + " STRAIGHT_JOIN ".join(f"({digits}) dm_{letter}" for letter in "abc")
        + f" WHERE {' AND '.join(f'{place} < {count}' for place in places)} AND {_is_hidden(node)}"
    )
    return (
        f"CASE WHEN {count} > {MOST_NUMBERED} THEN IF({changes} AND {text} REGEXP {_TYPED}, "
        f"'{_TOO_MANY}', NULL) WHEN {changes} OR {text} REGEXP {_KEPT_ZERO} THEN ({listing}) END"
    )


def literal(text: bytes, root: bytes, members: bytes | None, cells: bytes | None) -> bytes:
    if not members and not cells and root in _EVIDENT_ROOTS and not _LONG_DOUBLE.search(text):
        return literals.string(text)
    if _TOO_MANY.encode() in (members, cells):
        raise Problem(
            "UnsupportedValue",
            f"a JSON document has more than {MOST_NUMBERED:,} values, among them a date, a blob "
            "or a long decimal, whose type this source cannot show. Store it as its own text on "
            "the source, with: SET doc = CAST(doc AS CHAR).",
        )
    tree = json.loads(
        text.decode(errors="surrogateescape"), parse_int=_Number, parse_float=_Number, strict=False
    )
    return documents.literal(_node(tree, root.decode(), _kinds(members), _kinds(cells)))


def _kinds(listed: bytes | None) -> Iterator[str]:
    entries = listed.decode().split(",") if listed else []
    kinds = {int(place): kind for place, kind in (entry.split(":") for entry in entries)}
    return (kinds.get(place, "") for place in count(1))


def _node(value: Any, kind: str, members: Iterator[str], cells: Iterator[str]) -> bytes:
    if not isinstance(value, dict | list):
        return _leaf(value, kind)
    if kind not in ("", "OBJECT", "ARRAY"):
        raise ValueError(f"the server calls a JSON container {kind}")
    children, numbering = (value, cells) if isinstance(value, list) else (value.values(), members)
    # Siblings are numbered before any of their children.
    typed = [(child, next(numbering)) for child in children]
    items = [_node(child, kind, members, cells) for child, kind in typed]
    if isinstance(value, list):
        return documents.array(items)
    return documents.members([key.encode(errors="surrogateescape") for key in value], items)


def _leaf(value: Any, kind: str) -> bytes:
    if not isinstance(value, str):
        return json.dumps(value).encode()
    text = value.encode(errors="surrogateescape")
    if isinstance(value, _Number):
        return _number(text, kind)
    if kind in ("", "STRING"):
        return documents.string(text)
    if kind in ("DATE", "TIME", "DATETIME", "TIMESTAMP"):
        return documents.temporal(kind, text)
    field_type, encoded = text.removeprefix(b"base64:type").split(b":")
    return documents.opaque(int(field_type), base64.b64decode(encoded))


def _number(text: bytes, kind: str) -> bytes:
    if kind == "DECIMAL":
        return documents.decimal(text)
    if kind.endswith("INTEGER"):
        return documents.integer(int(text), unsigned=kind != "INTEGER")
    return text if text.lstrip(b"-").isdigit() and text != b"-0" else documents.double(float(text))
