"""What a plan can ask for. These are plain values, which the executor carries out in order."""

from collections.abc import Mapping
from dataclasses import dataclass

from dm_operator.ledger.records import Doubt, TableRecord
from dm_operator.mysql.names import TableName
from dm_operator.replication.notices import Notice
from dm_operator.sharding.members import Proposal


@dataclass(frozen=True)
class Track:
    """The table's record from here on. None forgets it."""

    table: TableName
    record: TableRecord | None


@dataclass(frozen=True)
class Recopy:
    """The binlog does not give the table's rows, so `record` queues it for a copy."""

    table: TableName
    record: TableRecord
    why: str


@dataclass(frozen=True)
class Suspect:
    """The target table may no longer equal its sources, and is to be compared with them."""

    target: TableName
    doubt: Doubt


@dataclass(frozen=True)
class KeepRows:
    """A filter leaves rows in the target table that none of its sources has."""

    table: TableName
    record: TableRecord


@dataclass(frozen=True)
class DeleteRows:
    """Of one shard, from a merged table whose rows name their shards."""

    table: TableName
    record: TableRecord


@dataclass(frozen=True)
class TrackDatabases:
    collations: Mapping[str, str]


@dataclass(frozen=True)
class Run:
    """A statement for the target that can safely run twice."""

    sql: str


@dataclass(frozen=True)
class CreateDatabase:
    """Unless the target has it."""

    name: str
    collation: str | None


@dataclass(frozen=True)
class Create:
    """Give a new source table its target table. Without `sql`, the record says what to create."""

    table: TableName
    record: TableRecord
    sql: str | None


@dataclass(frozen=True)
class Alter:
    """An ALTER for the target that must run exactly once.

    With `clauses`, an error that says it is already done has each of those tried by itself.
    `comment` is given if the definition would not show that it ran; see `Journal.alter`.
    """

    target: TableName
    sql: str
    clauses: tuple[str, ...] | None = None
    comment: str | None = None
    canonical: bool = False
    """It is made from definitions, and not from the source's own text."""


@dataclass(frozen=True)
class Drop:
    target: TableName


@dataclass(frozen=True)
class Rename:
    """`targets` has the target table of each source table in `tables`, by both its names.

    `on_target` is what to rename there.
    """

    tables: Mapping[TableName, TableName]
    targets: Mapping[TableName, TableName]
    on_target: Mapping[TableName, TableName]


@dataclass(frozen=True)
class Propose:
    """Put a shard's change to its merged table."""

    table: TableName
    target: TableName
    change: Proposal


@dataclass(frozen=True)
class Leave:
    """A shard is no longer a member of its merged table."""

    table: TableName
    target: TableName


@dataclass(frozen=True)
class Stop:
    """Fail the subtask, with the checkpoint before the statement."""

    reason: str
    message: str


Action = (
    Track
    | Recopy
    | Suspect
    | KeepRows
    | DeleteRows
    | TrackDatabases
    | Run
    | CreateDatabase
    | Create
    | Alter
    | Drop
    | Rename
    | Propose
    | Leave
    | Notice
    | Stop
)
