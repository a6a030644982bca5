"""A number at the end of a table's comment, by which an ALTER shows that it has run.

DDL cannot commit together with the record that it is done, and a definition alone does not always
tell: two columns that swap their names may leave it as it was.
"""

import re

_MARK = re.compile(r" ?\[dm-operator ([0-9]+)\]\Z")
COMMENT_ROOM = 2048 - len(" [dm-operator 9999999999]")


def marked(comment: str, number: int) -> str:
    return comment[:COMMENT_ROOM] + " " * bool(comment) + f"[dm-operator {number}]"


def unmarked(comment: str) -> str:
    return _MARK.sub("", comment)


def mark_of(comment: str) -> int | None:
    found = _MARK.search(comment)
    return int(found[1]) if found else None
