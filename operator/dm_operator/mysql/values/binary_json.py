"""MySQL's binary JSON, and the diffs that PARTIAL_JSON logs in its place."""

import struct
from functools import lru_cache
from itertools import groupby

from dm_operator.mysql.packets import packed_bytes, take
from dm_operator.mysql.values import documents, literals, packed

_LARGE_ARRAY, _CONSTANT, _UINT16, _UINT32, _DOUBLE, _STRING, _OPAQUE = 3, 4, 6, 8, 11, 12, 15
_INT16, _FEW_KEYS = 5, 64
_ENTRIES = {code: struct.Struct(f"<B{code}").iter_unpack for code in "HI"}
_CONSTANTS = (b"null", b"true", b"false")
_INTEGERS = {
    kind: (struct.Struct(f"<{code}").unpack_from, code.isupper())
    for kind, code in enumerate("hHiIqQ", 5)
}
_DECIMAL = 246
_TEMPORALS = {7: "TIMESTAMP", 10: "DATE", 11: "TIME", 12: "DATETIME"}
_REPLACE, _INSERT, _REMOVE = range(3)


def literal(data: bytes, start: int = 0, size: int | None = None) -> bytes:
    end = len(data) if size is None else start + size
    return documents.literal(_document(bytes(memoryview(data)[start:end])))


def patched(subject: bytes, diffs: bytes) -> bytes:
    """An expression that applies `diffs` to `subject`, a document's literal or a column's name."""
    steps = []
    at = 0
    while at < len(diffs):
        operation = diffs[at]
        path, at = packed_bytes(diffs, at + 1)
        arguments = literals.string(path)
        if operation != _REMOVE:
            value, at = packed_bytes(diffs, at)
            arguments += b"," + documents.as_json(_document(value))
        insert = b"JSON_ARRAY_INSERT" if path.endswith(b"]") else b"JSON_INSERT"
        function = {_REPLACE: b"JSON_REPLACE", _INSERT: insert, _REMOVE: b"JSON_REMOVE"}[operation]
        steps.append((function, arguments))
    # One call takes many paths, in order, which keeps the nesting shallow.
    runs = [(function, [*run]) for function, run in groupby(steps, key=lambda step: step[0])]
    calls = [function + b"(" for function, _ in reversed(runs)]
    ends = [b",%b)" % b",".join(step[1] for step in run) for _, run in runs]
    return b"".join([*calls, subject, *ends])


def _document(data: bytes) -> bytes:
    # A NOT NULL column that was given no value holds no bytes, and reads as JSON null.
    return _value(data, data[0], 1, len(data)) if data else b"null"


def _value(data: bytes, kind: int, at: int, limit: int) -> bytes:
    if kind == _STRING:
        return documents.string(_sized(data, at, limit))
    if kind <= _LARGE_ARRAY:
        return _container(data, kind, at, limit)
    if kind == _CONSTANT:
        return _CONSTANTS[data[at]]
    if kind == _DOUBLE:
        return documents.double(struct.unpack_from("<d", data, at)[0])
    if kind == _OPAQUE:
        return _opaque(data[at], _sized(data, at + 1, limit))
    unpack, unsigned = _INTEGERS[kind]
    return documents.integer(unpack(data, at)[0], unsigned=unsigned)


def _container(data: bytes, kind: int, start: int, limit: int) -> bytes:
    code, width, last_inlined = ("I", 4, _UINT32) if kind & 1 else ("H", 2, _UINT16)
    count, size = struct.unpack_from(f"<2{code}", data, start)
    keys_at = start + 2 * width
    entries_at = keys_at + (count * (width + 2) if kind < 2 else 0)
    values_at, end = entries_at + count * (width + 1), start + size
    if not values_at <= end <= limit:
        raise ValueError("a JSON container overruns its parent")
    items: list[bytes] = []
    add, entry = items.append, entries_at + 1
    for item, offset in _ENTRIES[code](data[entries_at:values_at]):
        at = start + offset
        if _CONSTANT <= item <= last_inlined:
            small = item == _INT16 and offset < 0x8000
            add(b"%d" % offset if small else _value(data, item, entry, end))
        elif not values_at <= at < end:
            raise ValueError("a JSON value lies outside its container")
        elif item == _STRING and (size := data[at]) < 128 and at + size < end:
            add(documents.string(data[at + 1 : at + 1 + size]))
        else:
            add(_value(data, item, at, end))
        entry += width + 1
    if kind >= 2:
        return documents.array(items)
    spans = struct.iter_unpack(f"<{code}H", data[keys_at:entries_at])
    if count > _FEW_KEYS or documents.Expression in map(type, items):
        return documents.members([take(data, start + at, size) for at, size in spans], items)
    # A large document is mostly small objects with the same keys, which follow the entries.
    last = max((start + at + size for at, size in spans), default=values_at)
    keys = take(data, values_at, last - values_at)
    return _template(code, data[keys_at:entries_at], keys, values_at - start) % tuple(items)


@lru_cache(maxsize=256)
def _template(code: str, entries: bytes, keys: bytes, first: int) -> bytes:
    spans = list(struct.iter_unpack(f"<{code}H", entries))
    if any(at < first for at, _ in spans):
        raise ValueError("a JSON key lies outside its container")
    names = [take(keys, at - first, size).replace(b"%", b"%%") for at, size in spans]
    return documents.members(names, [b"%b"] * len(names))


def _sized(data: bytes, at: int, limit: int) -> bytes:
    size = 0
    for shift in range(0, 35, 7):
        size |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            break
    if at + size > limit:
        raise ValueError("a JSON string overruns its container")
    return data[at : at + size]


def _opaque(field_type: int, data: bytes) -> bytes:
    if field_type == _DECIMAL:
        size, digits = packed.decimal_reader(data[0], data[1])
        return documents.decimal(digits(take(data, 2, size)))
    kind = _TEMPORALS.get(field_type)
    if kind is None:
        return documents.opaque(field_type, data)
    (value,) = struct.unpack("<q", data)
    if kind == "TIME":
        text = packed.duration(value, 6)
    elif kind == "DATE":
        text = packed.day(value >> 41)
    else:
        text = b"%b.%06d" % (packed.datetime(value >> 24), value & 0xFFFFFF)
    return documents.temporal(kind, text)
