"""Names and text as they appear in SQL, so that whatever a user typed stays a name or a string."""

import re
from typing import NamedTuple

CHECKPOINT_SCHEMA = "dm_operator"
_BARE = re.compile(r"[-\w$]+")
_TYPED = re.compile(r"\.".join([r"(`(?:[^`]|``)+`|[^.`]+)"] * 2))


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class TableName(NamedTuple):
    schema: str
    table: str

    @property
    def sql(self) -> str:
        return f"{quote(self.schema)}.{quote(self.table)}"

    @property
    def plain(self) -> str:
        """As a person would type it: quoted only where it must be."""
        return ".".join(part if _BARE.fullmatch(part) else quote(part) for part in self)

    @classmethod
    def parse(cls, text: str) -> "TableName | None":
        """The inverse of `plain`."""
        found = _TYPED.fullmatch(text.strip())
        if found is None:
            return None
        return cls(*(p[1:-1].replace("``", "`") if p[0] == "`" else p for p in found.groups()))

    def __str__(self) -> str:
        return self.sql


class Shard(NamedTuple):
    """A table on one of a task's sources."""

    source: str
    table: TableName

    def __str__(self) -> str:
        return f"{self.source}:{self.table}"


def modern_collation(name: str) -> str:
    """As MySQL 8 spells it."""
    return name.replace("utf8_", "utf8mb3_")
