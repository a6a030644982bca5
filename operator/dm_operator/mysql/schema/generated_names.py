"""The names that MySQL gives to constraints, such as `orders_chk_1`. They follow their table's."""

import re
from collections.abc import Iterable

from dm_operator.mysql.names import TableName, quote

CHECK, FOREIGN_KEY = "{}_chk_", "{}_ibfk_"
_CHECK_NAME = re.compile(r"(?<=^  CONSTRAINT )`(?:[^`]|``)*`(?= CHECK )", re.M)


def checks_renamed(definition: str, old: TableName, new: TableName) -> str:
    """The definition as it is once the table has been renamed."""
    before, after = (quote(CHECK.format(name.table))[:-1] for name in (old, new))
    return definition.replace(f"CONSTRAINT {before}", f"CONSTRAINT {after}")


def checks_copied(definition: str, new: TableName) -> str:
    """The definition as CREATE TABLE ... LIKE repeats it, with new names for all its checks."""
    # They are numbered in the order of their old names, which a scratch copy may not show.
    old = sorted(_CHECK_NAME.findall(definition), key=lambda name: name[1:-1].lower())
    names = {name: quote(f"{CHECK.format(new.table)}{n}") for n, name in enumerate(old, 1)}
    return _CHECK_NAME.sub(lambda found: names[found[0]], definition)


def foreign_key_renamed(name: str, old: TableName, new: TableName) -> str:
    before, after = (FOREIGN_KEY.format(each.table) for each in (old, new))
    return after + name.removeprefix(before) if name.startswith(before) else name


def last_foreign_key_number(table: TableName, names: Iterable[str]) -> int:
    prefix = FOREIGN_KEY.format(table.table)
    tails = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return max((int(tail) for tail in tails if re.fullmatch("[1-9][0-9]*", tail)), default=0)
