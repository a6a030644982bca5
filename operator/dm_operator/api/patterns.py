"""The spec's patterns for names: what one matches, and how two relate.

`covers` and `avoids` answer True only when it is certain, whatever names exist.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from dm_operator.api.regex import Regex

_WILDCARD = re.compile(r"[*?\[]")
_ANCHORED_WORD = re.compile(r"~\^(\w*)(?![?*{])")


@dataclass(frozen=True)
class NamePattern:
    """A glob for the whole name, or ~ and a regular expression to search for."""

    text: str
    ignore_case: bool = False

    @cached_property
    def literal(self) -> bool:
        return not (self.text.startswith("~") or _WILDCARD.search(self.text))

    @cached_property
    def matches(self) -> Callable[[str], object]:
        """Raises `BadRegex`."""
        if self.text.startswith("~"):
            return Regex(self.text[1:], ignore_case=self.ignore_case).search
        if self.text == "*":
            return lambda _: True
        if self.literal:
            lower = self.text.lower()
            return (lambda name: name.lower() == lower) if self.ignore_case else self.text.__eq__
        # The translation of a glob never backtracks.
        return re.compile(fnmatch.translate(self.text), re.IGNORECASE * self.ignore_case).match

    def covers(self, other: "NamePattern") -> bool:
        """Whether this matches every name that `other` does."""
        if self.text == "*" or self == other:
            return True
        if other.ignore_case and not self._blind_to_case:
            return False
        if other.literal:
            return bool(self.matches(other.text))
        open_ended = self.text == f"{self.prefix}*" and not self.text.startswith("~")
        return open_ended and bool(self.matches(other.prefix))

    def avoids(self, other: "NamePattern") -> bool:
        """Whether no name matches both."""
        for one, two in ((self, other), (other, self)):
            if one.literal and (two._blind_to_case or not one.ignore_case):
                return not two.matches(one.text)
        mine, theirs = self.prefix, other.prefix
        if self.ignore_case or other.ignore_case:
            mine, theirs = mine.casefold(), theirs.casefold()
        return not (mine.startswith(theirs) or theirs.startswith(mine))

    @property
    def _blind_to_case(self) -> bool:
        return self.ignore_case and "-i" not in self.text.partition("(?")[2]

    @cached_property
    def prefix(self) -> str:
        """What every matching name begins with."""
        if not self.text.startswith("~"):
            return _WILDCARD.split(self.text, maxsplit=1)[0]
        word = None if "|" in self.text else _ANCHORED_WORD.match(self.text)
        return word[1] if word else ""


@dataclass(frozen=True)
class Area:
    """The tables whose schema and name match all of these patterns."""

    schema: tuple[NamePattern, ...]
    table: tuple[NamePattern, ...]

    def meet(self, other: "Area") -> "Area | None":
        """The tables in both. None if there can be none."""
        schema = _narrowest((*self.schema, *other.schema))
        table = schema and _narrowest((*self.table, *other.table))
        return Area(schema, table) if table else None

    def covers(self, other: "Area") -> bool:
        return all(
            any(wide.covers(narrow) for narrow in theirs)
            for mine, theirs in ((self.table, other.table), (self.schema, other.schema))
            for wide in mine
        )

    def near(self, others: Iterable["Area"]) -> list["Area"]:
        """A quick first sieve, since a list may name thousands of tables one by one."""
        name = self._table_name
        return [other for other in others if not name or other._table_name in ("", name)]

    @cached_property
    def _table_name(self) -> str:
        return next((p.text.lower() for p in self.table if p.literal and p.text.isascii()), "")


def _narrowest(patterns: Iterable[NamePattern]) -> tuple[NamePattern, ...]:
    """Without those that add nothing. Empty if no name can match them all."""
    needed: list[NamePattern] = []
    for new in patterns:
        if any(new.avoids(old) for old in needed):
            return ()
        if not any(new.covers(old) for old in needed):
            needed = [old for old in needed if not old.covers(new)] + [new]
    return tuple(needed)
