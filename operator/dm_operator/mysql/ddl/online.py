"""The helper tables of gh-ost and pt-online-schema-change, known by their names."""

import re

from dm_operator.mysql.names import TableName

# pt-online-schema-change adds underscores until it finds a name that is free.
_GHOST = re.compile(r"_(.+)_gho|_+(.+)_new", re.DOTALL)
_TRASH = re.compile(r"_(.+)_gh[ck]|_(.+?)(?:_[0-9]{14})?_del|_+(.+)_old", re.DOTALL)


def ghost_of(name: TableName) -> TableName | None:
    """The real table, if `name` is the altered copy that will replace it."""
    return _real(_GHOST, name)


def trash_of(name: TableName) -> TableName | None:
    """The real table, if `name` is a tool's log or the old copy that it leaves behind."""
    return _real(_TRASH, name)


def _real(pattern: re.Pattern[str], name: TableName) -> TableName | None:
    found = pattern.fullmatch(name.table)
    return TableName(name.schema, found[found.lastindex or 0]) if found else None
