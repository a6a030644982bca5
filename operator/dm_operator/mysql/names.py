"""Names and text as they appear in SQL, so that whatever a user typed stays a name or a string."""

from typing import NamedTuple

CHECKPOINT_SCHEMA = "dm_operator"


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class TableName(NamedTuple):
    schema: str
    table: str

    @property
    def sql(self) -> str:
        return f"{quote(self.schema)}.{quote(self.table)}"

    def __str__(self) -> str:
        return self.sql


class Shard(NamedTuple):
    """A table on one of a task's sources."""

    source: str
    table: TableName

    def __str__(self) -> str:
        return f"{self.source}:{self.table}"
