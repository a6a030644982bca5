"""DM's wildcards and Go's regular expressions, as patterns of the spec that match the same."""

import re

from dm_operator.api.patterns import NamePattern
from dm_operator.api.regex import BadRegex, Regex


class BadPattern(ValueError):
    """The message gives the cause and the fix."""


def name(text: str, *, ignore_case: bool) -> NamePattern:
    """As block-allow lists and routes read it."""
    if not text.startswith("~"):
        return wildcard(text, ignore_case=ignore_case)
    if ignore_case and re.search(r"\(\?\w*-", text):
        raise BadPattern(f"DM lowers every name before {text} sees it. Take out the flags")
    # DM lowers the whole expression, and so turns \D into \d.
    return NamePattern("~" + from_go(text[1:].lower() if ignore_case else text[1:]), ignore_case)


_WILDCARD_PART = re.compile(r"\[[^\]]*\]|.", re.DOTALL)
_RANGE = re.compile(r"(.)(?:-(.))?", re.DOTALL)
_PLAIN_CLASS = re.compile(r"\[!?(?:[0-9]-[0-9]|[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9a-zA-Z_])+\]")


def wildcard(text: str, *, ignore_case: bool) -> NamePattern:
    """As filters read it, where ~ is only a character."""
    if not text or has_inner_star(text):
        raise BadPattern(f"DM takes no pattern {text!r}: it needs text, with * only at its end")
    parts = _WILDCARD_PART.findall(text.lower() if ignore_case else text)
    if parts[0] != "~" and all(_plain_class(part) for part in parts if part[0] == "["):
        return NamePattern("".join(parts), ignore_case)
    return NamePattern("~^" + "".join(_part(p, ignore_case) for p in parts) + r"\z", ignore_case)


def has_inner_star(text: str) -> bool:
    return "*" in _WILDCARD_PART.findall(text)[:-1]


def _plain_class(part: str) -> bool:
    """Whether a glob of the spec reads it the same way."""
    ascending = all(first <= last for first, last in _RANGE.findall(part[1:-1]) if last)
    return ascending and bool(_PLAIN_CLASS.fullmatch(part))


def _part(part: str, ignore_case: bool) -> str:
    if len(part) == 1:
        return {"*": "(?s:.*)", "?": "(?s:.)"}.get(part) or re.escape(part)
    negated = part[1] == "!" and part != "[!]"
    if _plain_class(part):
        return f"[^{part[2:]}" if negated else part
    if not part.isascii():
        raise BadPattern(f"DM compares {part} byte by byte. Use a regular expression, after ~")
    members = {
        chr(code)
        for first, last in _RANGE.findall(part[1 + negated : -1])
        for code in range(ord(first), ord(last or first) + 1)
        if not (ignore_case and chr(code).isupper())
    }
    if not members:
        return "(?s:.)" if negated else r"[^\s\S]"
    return f"[{'^' * negated}{re.escape(''.join(sorted(members)))}]"


def from_go(regex: str) -> str:
    """Both are RE2, so it only has to be valid."""
    try:
        Regex(regex)
    except BadRegex as error:
        raise BadPattern(str(error)) from None
    return regex
