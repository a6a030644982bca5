"""Users' regular expressions. RE2 runs them in linear time, so that none can hang a process."""

import re

import re2

_MOST_BYTES = 2 << 20  # for one program, and the states that it caches
_ADVICE = {
    r"invalid perl operator: \(\?<?[=!]|invalid named capture group: \(\?<[=!]": "RE2 has no "
    "lookahead or lookbehind. Use spec.exclude, `also` or keepSQL instead",
    r"invalid escape sequence: \\[1-9]": "RE2 has no backreferences. Write the names out",
    r"invalid escape sequence: \\Z": r"RE2 spells that \z",
    "pattern too large": "Use fewer or smaller repeats",
}


class BadRegex(ValueError):
    """The message gives the cause and the fix."""


class Regex:
    def __init__(self, text: str, *, ignore_case: bool = False) -> None:
        options = re2.Options()
        options.case_sensitive = not ignore_case
        options.never_capture, options.log_errors, options.max_mem = True, False, _MOST_BYTES
        try:
            self._program = re2.compile(_encoded(text), options)
        except re2.error as error:
            said = error.args[0].decode(errors="replace")
            advice = next((fix for sign, fix in _ADVICE.items() if re.match(sign, said)), None)
            raise BadRegex(
                f"{text!r} is not a valid regular expression ({said}). {advice or 'Correct it'}"
            ) from None

    @property
    def size(self) -> int:
        """In instructions, a measure of its cost in time and memory."""
        return int(self._program.programsize)

    def search(self, text: str) -> bool:
        return self._program.search(_encoded(text)) is not None


def _encoded(text: str) -> bytes:
    """A statement may hold bytes that are not of its character set."""
    return text.encode(errors="replace")
