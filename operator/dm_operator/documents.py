"""Reads the YAML files that users hand in.

Scalars stay as they were typed, since only the reader of a field knows whether `010` is a number
or a name. Errors give a line and never quote it: it may hold a password.
"""

import math
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from dm_operator.problem import Problem

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 50
MAX_VALUES = 200_000  # with every alias expanded

_TOO_DEEP = f"the file is nested more than {MAX_DEPTH} levels deep. Check the brackets"
_TAG = "tag:yaml.org,2002:"
_TYPED = {f"{_TAG}int", f"{_TAG}float", f"{_TAG}bool"}
# What pasting leaves behind, and the parser's own message does not name.
_HINTS = {
    rb"^```": "this line is a Markdown fence. Remove it",
    rb"^ *\t[ \t]*[^\s#]": "this line is indented with a tab. Use spaces",
    rb"^[- ]*([-\w]+:)?\xc2\xa0": "this line has a no-break space. Replace it with a plain one",
    rb"(?<=\n)\xef\xbb\xbf": "this line has a byte-order mark. Name each file, and don't join them",
}


class Bare(str):
    """Unquoted text that YAML would take for a number or a boolean."""

    @property
    def value(self) -> object:
        """Still text, if it is no number that JSON has."""
        try:
            value = yaml.safe_load(str(self)) if len(self) <= 64 else None
            return value if value is not None and math.isfinite(value) else str(self)
        except (TypeError, ValueError, yaml.YAMLError):
            return str(self)


@dataclass(frozen=True, kw_only=True)
class Document:
    """`data` holds only dicts, lists, text and None."""

    origin: str
    data: dict[str, Any]


def read_files(names: Iterable[str]) -> list[Document]:
    """`-` is standard input."""
    documents = []
    for name in names:
        try:
            if name == "-":
                documents += read(sys.stdin.buffer.read(MAX_BYTES + 1), "stdin")
            else:
                with open(name, "rb") as file:
                    documents += read(file.read(MAX_BYTES + 1), name)
        except OSError as error:
            raise invalid_file(
                name, f"{error.strerror}. Name a YAML file, or - for stdin"
            ) from None
    return documents


def read(content: bytes, origin: str) -> list[Document]:
    """Every document that is not empty. Raises `Problem`."""
    if len(content) > MAX_BYTES:
        raise invalid_file(origin, f"the file is larger than {MAX_BYTES >> 20} MiB. Split it")

    def line_at(offset: int) -> str:
        return ":".join((origin, str(content.count(b"\n", 0, offset) + 1)))

    try:
        found = list(_Loader(content).documents())
    except yaml.reader.ReaderError as error:
        cause = f"this is not UTF-8 text, nor UTF-16 with a byte-order mark ({error.reason})"
        raise invalid_file(line_at(error.position), f"{cause}. Save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        for pattern, hint in _HINTS.items():
            if match := re.search(pattern, content, re.MULTILINE):
                raise invalid_file(line_at(match.start()), hint) from None
        what = f"this is not valid YAML: {error.problem}. Check the quotes and the indentation"
        what = _TOO_DEEP if "nesting" in what else error.note or what  # libyaml may notice first
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise invalid_file(origin + line, what) from None
    if not found:
        raise invalid_file(origin, "the file is empty. Name the one that you meant")
    return [
        Document(origin=origin if len(found) == 1 else f"{origin}:{line}", data=data)
        for line, data in found
    ]


def invalid_file(where: str, what: str) -> Problem:
    return Problem("InvalidFile", f"{where}: {what}.")


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml's parser under PyYAML's composer, since libyaml's own can't be overridden."""

    def __init__(self, content: bytes) -> None:
        yaml.CSafeLoader.__init__(self, content)
        self.anchors = {}
        self._depth = self._values = 0

    def documents(self) -> Iterator[tuple[int, dict[str, Any]]]:
        while self.check_node():
            node: Any = self.get_node()
            if isinstance(data := self._data(node, 0), dict):
                yield node.start_mark.line + 1, data
            elif data is not None:
                raise _error(node, "expected lines of `key: value`. Name the file that you meant")

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again
        elif event.anchor not in self.anchors or self.anchors[event.anchor].end_mark is None:
            raise _error(event, "an alias has no finished anchor. Quote text that begins with *")
        plain = (None, f"{_TAG}str", f"{_TAG}null", *_TYPED)
        if isinstance(event, yaml.ScalarEvent) and event.tag not in plain:
            raise _error(event, "a value has a YAML tag. Quote text that begins with !")
        if self._depth > MAX_DEPTH:
            raise _error(event, _TOO_DEEP)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _data(self, node: yaml.Node, depth: int) -> Any:
        """Expands every alias, so the limits stop a small file that stands for a huge one."""
        scalar = isinstance(node, yaml.ScalarNode)
        self._values += 1 + (len(node.value) // 64 if scalar else 0)
        if self._values > MAX_VALUES:
            what = f"the file has more than {MAX_VALUES} values, counting aliases. Split it"
            raise _error(node, what)
        if scalar:
            text = Bare(node.value) if node.tag in _TYPED else node.value
            return None if node.tag == f"{_TAG}null" else text
        if depth >= MAX_DEPTH:
            raise _error(node, _TOO_DEEP)
        if isinstance(node, yaml.SequenceNode):
            return [self._data(item, depth + 1) for item in node.value]
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value = self._data(key_node, depth + 1), self._data(value_node, depth + 1)
            if key_node.tag == f"{_TAG}merge":
                for mapping in value if isinstance(value, list) else [value]:
                    if not isinstance(mapping, dict):
                        raise _error(key_node, "<< can merge only mappings. Point it at one")
                    merged = mapping | merged
            elif not isinstance(key, str):
                raise _error(key_node, "a key is not text. Quote it, or fill in the template")
            elif key in own:
                raise _error(key_node, f"the key {key!r} appears twice. Keep one")
            else:
                own[str(key)] = value
        return merged | own


def _error(at: Any, what: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem_mark=at.start_mark, note=what)
