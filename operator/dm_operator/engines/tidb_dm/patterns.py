"""Name patterns in DM's dialect, and how two of them relate.

A DMTask takes the first rule that matches, while DM rejects a table that matches two routes, so
translating needs to know which patterns overlap. Where that can't be decided, as between two
regular expressions, `covers` says no and `overlaps` says yes.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from dm_operator.api.regex import Regex

_TOKEN = re.compile(r"\*+|\[!?+\]?+[^\]]*\]|.", re.S)
_LONGEST_RANGE = 4096


class _Chars(NamedTuple):
    """One character: any of these or, if `negated`, any other."""

    negated: bool
    chars: frozenset[str]

    def includes(self, other: "_Chars") -> bool:
        if other.negated:
            return self.negated and self.chars <= other.chars
        return not (self.chars & other.chars) if self.negated else other.chars <= self.chars

    def meets(self, other: "_Chars") -> bool:
        return not _Chars(not self.negated, self.chars).includes(other)


_Glob = tuple[_Chars | None, ...]  # None is *


@dataclass(frozen=True, order=True)
class Pattern:
    text: str  # as DM reads it
    glob: _Glob | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, text: str, *, ignore_case: bool = False) -> Self:
        """From a DMTask's pattern or DM's own. Raises ValueError if DM has no equal."""
        if text.startswith("~"):
            return cls(f"~(?i){text[1:]}" if ignore_case else text)
        tokens = _TOKEN.findall(text)
        glob = tuple(None if t[0] == "*" else _chars(t, ignore_case) for t in tokens)
        words = [_dm_token(token, chars) for token, chars in zip(tokens, glob, strict=True)]
        if None in glob[:-1] or None in words:  # DM allows * only at the end
            return cls(f"~^{''.join(map(_regex_token, glob))}$", glob)
        return cls("".join(filter(None, words)), glob)

    @property
    def is_regex(self) -> bool:
        return self.text.startswith("~")

    @cached_property
    def is_literal(self) -> bool:
        return not self.is_regex and not any(special in self.text for special in "*?[")

    def covers(self, other: "Pattern") -> bool:
        """Whether every name that `other` matches is sure to match this too."""
        if self.text in (other.text, "*"):
            return True
        if self.is_literal:
            return False
        if self.glob is not None and other.glob is not None:
            return _covers(self.glob, other.glob)
        return other.is_literal and Regex(self.text[1:]).search(other.text)

    def overlaps(self, other: "Pattern") -> bool:
        """Whether some name may match both."""
        if self.is_literal or other.is_literal:
            return self.covers(other) or other.covers(self)
        return self.glob is None or other.glob is None or _overlap(self.glob, other.glob)

    def meet(self, other: "Pattern") -> "Pattern | None":
        """What both match, if one pattern can say it."""
        return other if self.covers(other) else self if other.covers(self) else None


def _chars(token: str, ignore_case: bool) -> _Chars:
    if token == "?":
        return _Chars(True, frozenset())
    negated = token.startswith("[!")
    inside = token[1 + negated : -1] if len(token) > 1 else token
    chars: set[str] = set()
    for first, last in re.findall(r"(.)(?:-(.))?", inside, re.S):
        codes = range(ord(first), ord(last or first) + 1)
        if not 0 < len(codes) <= _LONGEST_RANGE:
            raise ValueError(f"the range {first}-{last} is empty or too wide")
        chars.update(map(chr, codes))
    if ignore_case:
        chars |= {other for char in chars if len(other := char.swapcase()) == 1}
    return _Chars(negated, frozenset(chars))


def _dm_token(token: str, chars: _Chars | None) -> str | None:
    """None if DM's globs, whose classes hold single bytes, can't say it."""
    if chars is None:
        return "*"
    if token == "?" or (token != "[" and chars == _Chars(False, frozenset(token))):
        return token
    inside = "".join(sorted(chars.chars))
    if not inside.isascii() or chars.chars & set("]!-"):
        return None
    plain = len(token) > 1 and chars == _chars(token, False)
    return token if plain else f"[{'!' * chars.negated}{inside}]"


def _regex_token(chars: _Chars | None) -> str:
    if chars is None:
        return ".*"
    inside = "".join(f"\\{c}" if c in r"\.+*?()|[]{}^$-" else c for c in sorted(chars.chars))
    if chars.negated:
        return f"[^{inside}]" if inside else "."
    return inside if len(chars.chars) == 1 else f"[{inside}]"


def _covers(wide: _Glob, narrow: _Glob) -> bool:
    ends = {0}  # how much of `narrow` the tokens so far can account for
    for token in wide:
        if token is None:
            ends = set(range(min(ends), len(narrow) + 1))
        else:
            ahead = ((end, narrow[end]) for end in ends if end < len(narrow))
            ends = {end + 1 for end, chars in ahead if chars and token.includes(chars)}
        if not ends:
            return False
    return len(narrow) in ends


def _overlap(one: _Glob, other: _Glob) -> bool:
    seen, frontier = set(), [(0, 0)]
    while frontier:
        i, j = at = frontier.pop()
        if at in seen:
            continue
        seen.add(at)
        a, b = one[i : i + 1], other[j : j + 1]
        if None in a + b:  # a * ends here, or takes the other's token
            frontier += [(i + len(a), j), (i, j + len(b))]
        elif a and b and a[0] and b[0] and a[0].meets(b[0]):
            frontier.append((i + 1, j + 1))
    return (len(one), len(other)) in seen
