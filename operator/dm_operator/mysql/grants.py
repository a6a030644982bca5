"""An account's privileges, from SHOW GRANTS, which includes those of its active roles."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from glob import escape
from typing import Self

from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName, quote
from dm_operator.problem import Problem

_NAME = r"\*|`(?:[^`]|``)*`|[^\s.`]+"
_GRANT = re.compile(rf"(GRANT|REVOKE) (.+?) ON ({_NAME})\.({_NAME}) (?:TO|FROM) ", re.DOTALL)
_WILDCARD = re.compile(r"\\(.)|(.)", re.DOTALL)


class Grants:
    """Privileges are asked for by their names in MySQL 8. `names` has those that differ here."""

    def __init__(self, lines: Iterable[str], names: Mapping[str, str] | None = None) -> None:
        self._names = names or {}
        self._lines = [
            (verb == "GRANT", {word.strip() for word in words.split(",")}, schema, table)
            for line in lines
            if (found := _GRANT.match(line))
            for verb, words, schema, table in [found.groups()]
        ]

    @classmethod
    def of(cls, connection: Connection, account: tuple[str, str] | None = None) -> Self:
        whose = " FOR {}@{}".format(*map(quote, account)) if account else ""
        lines = (line for (line,) in connection.rows(f"SHOW GRANTS{whose}"))
        return cls(lines, connection.dialect.privileges)

    def revoked(self, privilege: str) -> list[str]:
        """The databases that a partial revoke takes out of a global grant."""
        lines = (line for line in self._lines if not line[0] and privilege in line[1])
        return [_bare(schema) for _, _, schema, _ in lines]

    def covers_prefix(self, privilege: str, prefix: str) -> bool:
        """Whether it holds for every database whose name begins so."""
        # Only a grant's % matches both.
        return all(self._has(privilege, TableName(prefix + tail, "")) for tail in ("", "\0" * 65))

    def lacks(self, wanted: Iterable[str], on: TableName | None = None) -> list[str]:
        """Without a table, the privileges must be global."""
        return [privilege for privilege in wanted if not self._has(privilege, on)]

    def _has(self, privilege: str, on: TableName | None) -> bool:
        if (privilege := self._names.get(privilege, privilege)) == "USAGE":
            return True
        verdicts = {
            granted
            for granted, words, schema, table in self._lines
            if words & {privilege, "ALL PRIVILEGES"} and _covers(schema, table, on)
        }
        return verdicts == {True}


def missing_privileges(connection: Connection, lacking: Iterable[str], scope: str) -> Problem:
    account = connection.value("SELECT CURRENT_USER()")
    privileges = ", ".join(connection.dialect.privileges.get(name, name) for name in lacking)
    user, _, host = account.rpartition("@")
    return Problem(
        "MissingPrivileges",
        f"the account {account} lacks {privileges} on the {connection.role}. "
        f"Run there: GRANT {privileges} ON {scope} TO {quote(user)}@{quote(host)}.",
    )


def _covers(schema: str, table: str, name: TableName | None) -> bool:
    if schema == "*" or name is None:
        return schema == "*"
    if table != "*":
        return (_bare(schema), _bare(table)) == name
    return like(_bare(schema), name.schema)


def like(pattern: str, name: str) -> bool:
    """As a grant's pattern for schemas matches."""
    wild = {"%": "*", "_": "?"}
    glob = _WILDCARD.sub(lambda m: wild.get(m[2]) or escape(m[1] or m[2]), pattern)
    return fnmatchcase(name, glob)


def _bare(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name
