"""Reads the YAML that users hand in, however it was saved, and refuses what would never end.

Scalars stay as they were typed, since only the reader of a field knows whether `010` is a number
or a name. Errors give a line and never quote it: it may hold a password.
"""

import codecs
import math
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from dm_operator.problem import Problem

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 50
MAX_VALUES = 200_000  # with every alias expanded

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep. Check the brackets"
_SLIPS = {
    r"^```": "this line is a Markdown fence. Remove it",
    r"^ *\t[ \t]*[^\s#]": "this line is indented with a tab. Use spaces",
    r"^[- ]*([-\w]+:)?\xa0": "this line has a no-break space. Replace it with a plain one",
}
_TAG = "tag:yaml.org,2002:"
_TYPED = {"int", "float", "bool"}
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVER: Any = yaml.resolver.Resolver()
_MERGE, _NO_KEY = object(), object()


class Bare(str):
    """Unquoted text that YAML would take for a number or a boolean."""

    @property
    def value(self) -> object:
        """Still text, if it is no number that JSON has."""
        if len(self) > 64:
            return str(self)
        try:
            value = yaml.safe_load(str(self))
            return value if math.isfinite(value) else str(self)
        except (TypeError, ValueError, yaml.YAMLError):
            return str(self)


@dataclass(frozen=True, kw_only=True)
class Document:
    """`data` holds only dicts, lists, text and None. Aliases share their value."""

    origin: str
    data: dict[str, Any]


def read_files(names: Iterable[str]) -> list[Document]:
    """`-` is standard input."""
    documents = []
    for name in names:
        try:
            if name == "-":
                content = sys.stdin.buffer.read(MAX_BYTES + 1)
            else:
                with open(name, "rb") as file:
                    content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise _bad(name, f"{error.strerror}. Name a YAML file, or - for stdin") from None
        documents += read(content, "stdin" if name == "-" else name)
    return documents


def read(content: bytes, origin: str) -> list[Document]:
    """Every document that is not empty. Raises `Problem`."""
    if len(content) > MAX_BYTES:
        raise _bad(origin, f"the file is larger than {MAX_BYTES >> 20} MiB. Split it")
    text = _decode(content, origin)
    try:
        found = list(_Builder(origin).documents(yaml.parse(text, _Parser)))
    except Problem as problem:
        raise _slip(text, origin) or problem from None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        if "nesting" in (error.problem or ""):  # libyaml looks ahead, and may be first to notice
            raise _bad(f"{origin}{line}", _TOO_DEEP) from None
        what = f"not valid YAML: {error.problem}. Check the quotes and the indentation"
        raise _slip(text, origin) or _bad(f"{origin}{line}", what) from None
    except yaml.YAMLError:
        raise _bad(origin, "the file holds control characters. Save it as UTF-8 text") from None
    if not found:
        raise _bad(origin, "the file is empty. Name the one that you meant")
    return [
        Document(origin=origin if len(found) == 1 else f"{origin}:{line}", data=data)
        for line, data in found
    ]


def _decode(content: bytes, origin: str) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _bad(f"{origin}:{line}", "this is not UTF-8. Save the file as UTF-8") from None
    # Files joined with cat keep each one's mark, and old editors end a file with Ctrl-Z.
    return re.sub("(?m)^\ufeff", "", text).removesuffix("\x1a")


def _slip(text: str, origin: str) -> Problem | None:
    """What pasting leaves behind, and a parser's message does not show."""
    for pattern, what in _SLIPS.items():
        if found := re.search(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            return _bad(f"{origin}:{line}", what)
    return None


def _bad(where: str, what: str) -> Problem:
    return Problem("InvalidFile", f"{where}: {what}.")


@dataclass(kw_only=True)
class _Value:
    data: Any
    size: int = 1
    depth: int = 0


@dataclass(kw_only=True)
class _Open(_Value):
    """A list or a mapping that has yet to end."""

    anchor: str | None
    key: Any = _NO_KEY
    merged: dict[str, Any] = field(default_factory=dict)


class _Builder:
    """Works on the parser's events, so that it stops at the first sign of too much."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._line = 0
        self._total = 0
        self._open: list[_Open] = []
        self._anchors: dict[str, _Value] = {}

    def documents(self, events: Iterable[yaml.Event]) -> Iterator[tuple[int, dict[str, Any]]]:
        first = 0
        for event in events:
            self._line = event.start_mark.line + 1 if event.start_mark else 0
            first = first if self._open else self._line
            value = self._take(event)
            if value and self._open:
                self._add(self._open[-1], value)
            elif value and isinstance(value.data, dict):
                yield first, value.data
            elif value and value.data is not None:
                self._line = first
                raise self._bad("expected lines of `key: value`. Name the file that you meant")

    def _take(self, event: yaml.Event) -> _Value | None:
        """The value that the event completes."""
        if isinstance(event, yaml.AliasEvent):
            if (value := self._anchors.get(event.anchor or "")) is None:
                raise self._bad("an alias has no finished anchor. Quote text that begins with *")
            self._count(value.size, value.depth)
            return value
        if isinstance(event, yaml.CollectionStartEvent):
            self._count(1, 1)
            data: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(data=data, depth=1, anchor=event.anchor))
            return None
        if isinstance(event, yaml.ScalarEvent):
            self._count(1 + len(event.value) // 64, 0)
            value = _Value(data=self._scalar(event), size=1 + len(event.value) // 64)
            anchor = event.anchor
        elif isinstance(event, yaml.CollectionEndEvent):
            value = done = self._open.pop()
            value.data, anchor = done.merged | done.data if done.merged else done.data, done.anchor
        else:
            return None
        if anchor:
            self._anchors[anchor] = value
        return value

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        tag = event.tag or _RESOLVER.resolve(yaml.ScalarNode, event.value, event.implicit)
        kind = tag.removeprefix(_TAG)
        if event.tag and kind not in {*_TYPED, "str", "null"}:
            raise self._bad("a value has a YAML tag. Quote text that begins with !")
        if kind == "merge" and self._open and self._awaits_key(self._open[-1]):
            return _MERGE
        if kind == "null":
            return None
        return Bare(event.value) if kind in _TYPED else event.value

    @staticmethod
    def _awaits_key(parent: _Open) -> bool:
        return isinstance(parent.data, dict) and parent.key is _NO_KEY

    def _add(self, parent: _Open, value: _Value) -> None:
        parent.size += value.size
        parent.depth = max(parent.depth, value.depth + 1)
        data = value.data
        if self._awaits_key(parent):
            if data is not _MERGE and not isinstance(data, str):
                raise self._bad("a key is not text. Quote it, or fill in the template")
            if data in parent.data:
                raise self._bad(f"the key {data!r} appears twice. Keep one")
            parent.key = data if data is _MERGE else str(data)
            return
        key, parent.key = parent.key, _NO_KEY
        if key is _NO_KEY:
            parent.data.append(data)
        elif key is not _MERGE:
            parent.data[key] = data
        else:
            for mapping in data if isinstance(data, list) else [data]:
                if not isinstance(mapping, dict):
                    raise self._bad("<< can merge only mappings. Point it at one")
                parent.merged = mapping | parent.merged

    def _count(self, size: int, depth: int) -> None:
        self._total += size
        if len(self._open) + depth > MAX_DEPTH:
            raise self._bad(_TOO_DEEP)
        if self._total > MAX_VALUES:
            raise self._bad(f"more than {MAX_VALUES} values, counting aliases. Split the file")

    def _bad(self, what: str) -> Problem:
        return _bad(f"{self._origin}:{self._line}", what)
