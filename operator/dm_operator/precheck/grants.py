"""An account's privileges, from SHOW GRANTS, which includes those of its active roles."""

import re
from collections.abc import Iterable

from dm_operator.mysql.names import TableName

_NAME = r"\*|`(?:[^`]|``)*`|[^\s.`]+"
_GRANT = re.compile(rf"(GRANT|REVOKE) (.+?) ON ({_NAME})\.({_NAME}) (?:TO|FROM) ", re.DOTALL)
_WILDCARD = re.compile(r"\\(.)|(.)", re.DOTALL)


class Grants:
    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = [
            (verb == "GRANT", {word.strip() for word in words.split(",")}, schema, table)
            for line in lines
            if (found := _GRANT.match(line))
            for verb, words, schema, table in [found.groups()]
        ]

    def lacks(self, wanted: Iterable[str], on: TableName | None = None) -> list[str]:
        """Without a table, the privileges must be global."""
        return [privilege for privilege in wanted if not self._has(privilege, on)]

    def _has(self, privilege: str, on: TableName | None) -> bool:
        verdicts = {
            granted
            for granted, words, schema, table in self._lines
            if words & {privilege, "ALL PRIVILEGES"} and _covers(schema, table, on)
        }
        return verdicts == {True}


def _covers(schema: str, table: str, name: TableName | None) -> bool:
    if schema == "*" or name is None:
        return schema == "*"
    if table != "*":
        return (_bare(schema), _bare(table)) == name
    wild = {"%": ".*", "_": "."}
    pattern = _WILDCARD.sub(lambda m: wild.get(m[2]) or re.escape(m[1] or m[2]), _bare(schema))
    return re.fullmatch(pattern, name.schema, re.DOTALL) is not None


def _bare(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name
