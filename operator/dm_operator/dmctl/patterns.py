"""DM's wildcards and Go's regular expressions, as patterns of the spec that match the same."""

import fnmatch
import re
import warnings

from dm_operator.api.patterns import NamePattern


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
    return NamePattern("~^" + "".join(_part(p, ignore_case) for p in parts) + r"\Z", ignore_case)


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
        return "(?s:.)" if negated else "(?!)"
    return f"[{'^' * negated}{re.escape(''.join(sorted(members)))}]"


def spelled(all_of: tuple[NamePattern, ...]) -> str:
    """One pattern for the names that match all of these."""
    if len(all_of) == 1:
        return all_of[0].text
    return "~^" + "".join(f"(?={_from_the_start(each.text)})" for each in all_of)


def _from_the_start(text: str) -> str:
    if not text.startswith("~"):
        return fnmatch.translate(text)
    return text[2:] if text.startswith("~^") and "|" not in text else f"(?s:.*)(?:{text[1:]})"


_FLAGS = re.compile(r"\(\?([ims]+)\)(.*)", re.DOTALL)
_GO_PART = re.compile(
    r"\\Q(?P<quoted>.*?)(?:\\E|\Z)"
    r"|\[(?P<negated>\^?)(?P<members>\]?(?:\[:\w+:\]|\\.|[^\]\\])*)\]"
    r"|\(\?P?<(?=\w)\w+>|\(\?(?:[=!#(>]|<[=!]|P=)|\{,|[*+?}]\+|\\.|.",
    re.DOTALL,
)
_MEMBER = re.compile(r"\[:\w+:\]|\\.|.", re.DOTALL)
# Go's classes hold only ASCII.
_CLASSES = {
    r"\d": "0-9",
    r"\w": "0-9A-Za-z_",
    "[:digit:]": "0-9",
    "[:alpha:]": "A-Za-z",
    "[:alnum:]": "0-9A-Za-z",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:word:]": "0-9A-Za-z_",
    "[:xdigit:]": "0-9A-Fa-f",
    "[:space:]": r"\t-\r ",
}
_SPELLINGS = {r"\z": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", "{,": r"\{,"}
_SAME_ESCAPES = frozenset("AafnrtvxsS")


def from_go(regex: str) -> str:
    """Python's spelling, fit to be a part of a larger expression."""
    flagged = _FLAGS.fullmatch(regex)
    try:
        body = "".join(map(_go_part, _GO_PART.finditer(flagged[2] if flagged else regex)))
        result = f"(?{flagged[1]}:{body})" if flagged else body
        with warnings.catch_warnings(action="error"):
            re.compile(body)
            re.compile(f"x(?:{result})")
    except (re.error, FutureWarning, OverflowError, RecursionError) as error:
        cause = error.msg if isinstance(error, re.error) else error
        raise BadPattern(
            f"cannot translate the regular expression '{regex}' ({cause}). Write it more plainly"
        ) from None
    return result


def _go_part(found: re.Match[str]) -> str:
    part = found[0]
    if found["quoted"] is not None:
        return re.escape(found["quoted"])
    if found["members"] is not None:
        return f"[{found['negated']}{''.join(map(_member, _MEMBER.findall(found['members'])))}]"
    if part.lower() in _CLASSES:
        return f"[{'^' * part.isupper()}{_CLASSES[part.lower()]}]"
    if part in _SPELLINGS:
        return _SPELLINGS[part]
    if part.startswith("(?") and part[-1] == ">" and part != "(?>":
        return "(?:"
    return _plain(part)


def _member(part: str) -> str:
    return _CLASSES.get(part) or (f"\\{part}" if part in "[&~|" else _plain(part))


def _plain(part: str) -> str:
    escape = len(part) == 2 and part[0] == "\\"
    if len(part) == 1 or (escape and (part[1] in _SAME_ESCAPES or not part[1].isalnum())):
        return part
    raise re.error(f"at {part}")
