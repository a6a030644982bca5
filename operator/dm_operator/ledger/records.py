"""What the ledger stores, one JSON record a row. Its format version is in `ledger.schema`."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from dm_operator.api.config import TaskConfig
from dm_operator.api.task import Exclusion, Reload, StartFrom, TableRule
from dm_operator.mysql.binlog.events import QueryContext
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.position import Position
from dm_operator.mysql.schema import ForeignKey

K = TypeVar("K")
V = TypeVar("V")

MAIN = 0
"""The lane that has every table which no other lane has."""

Bound = tuple[bytes, ...]
"""A key's value, as SQL literals."""

Range = tuple[Bound | None, Bound | None]
"""The keys above the first bound, up to and including the second. None is no bound."""

StoredPosition = Annotated[
    Position,
    PlainValidator(lambda v: v if isinstance(v, Position) else Position.from_json(v)),
    PlainSerializer(lambda position: position.to_json()),
]


class SubtaskKey(NamedTuple):
    """By name, not UID, so that a task re-created from Git finds its checkpoints."""

    namespace: str
    name: str
    source: str


class LedgerRecord(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class TaskRecord(LedgerRecord):
    config: TaskConfig
    reload_serial: int
    reload: Reload | None = None
    """The last one that acted. A source that was paused meets it only when it next starts."""
    reload_sources: tuple[str, ...] = ()


class Selection(LedgerRecord):
    tables: tuple[TableRule, ...]
    exclude: tuple[Exclusion, ...]

    @classmethod
    def of(cls, config: TaskConfig) -> Self:
        return cls(tables=config.tables, exclude=config.exclude)


class SubtaskRecord(LedgerRecord):
    server_uuid: str = ""
    start_from: StartFrom | None = None
    """As it was at the first start, the only time that it counts."""
    selection: Selection | None = None
    """The rules under which the source's tables were last listed."""
    collations: dict[str, str] = {}
    """Each source database's default. A CREATE TABLE in the binlog does not repeat it."""
    missing_rows: int = 0
    reload_serial: int = 0
    """Of the last reload that it has met."""


class JournalRecord(LedgerRecord):
    """How far the target got with the DDL after a checkpoint, since DDL commits on its own."""

    change: str
    done: tuple[str, ...] = ()
    running: str | None = None
    witness: str | None = None
    """What the running step will change, as it was before."""
    renaming: tuple[TableName, ...] = ()
    """Shards, by their old names and their new, whose merged table may know them by either."""


class Wait(LedgerRecord):
    """The shard that a parked lane waits for."""

    table: TableName
    target: TableName


class Lane(LedgerRecord):
    """Tables that stand at one binlog position. A lane's record is its checkpoint."""

    position: StoredPosition | None = None
    """None until the lane's first snapshot."""
    timestamp: float | None = None
    """The source's time at that position."""
    journal: JournalRecord | None = None
    waits: Wait | None = None


class Phase(StrEnum):
    WAITING = "Waiting"  # for a snapshot; the binlog is ignored until then
    COPYING = "Copying"
    LIVE = "Live"
    ABSENT = "Absent"  # no such table at the lane's position, but the name is the lane's
    RELEASED = "Released"  # no longer selected


class Copy(LedgerRecord):
    key: tuple[str, ...]
    """The columns that the table is cut along. Without any it is copied in one piece."""
    todo: tuple[Range, ...] = ((None, None),)
    rows: int = 0
    estimate: int = 0


class Logged(LedgerRecord):
    """A statement from the binlog, kept to be run later."""

    sql: bytes
    database: str
    context: QueryContext


class Ghost(LedgerRecord):
    """An online schema change's working copy of a table."""

    definition: str
    foreign_keys: tuple[ForeignKey, ...] = ()
    """Those that it was created with."""
    alters: tuple[Logged, ...] = ()


class TableRecord(LedgerRecord):
    """A source table, as it stands at its lane's position."""

    phase: Phase
    target: TableName
    lane: int | None = None
    """None while it is queued for a backfill."""
    definition: str = ""
    changes: int = 0
    """How many statements have altered it. A merged table's record knows them by number."""
    copying: Copy | None = None
    omitted: tuple[str, ...] = ()
    """Columns that a filtered statement added: the target need not have them."""
    foreign_keys: tuple[ForeignKey, ...] = ()
    """As the source has them, whatever `definition` shows. A key's name is None if unknown."""
    ghosts: dict[str, Ghost] = {}
    refill: bool = False
    """Its target holds rows that the coming copy replaces."""
    reloaded: bool = False
    """A reload covers its target, which the task had not claimed by then."""
    left: tuple[TableName, ...] = ()
    """Targets that hold rows of this table which are no longer kept up to date."""

    @property
    def tracked(self) -> bool:
        """Whether the target has rows of it for the binlog to change."""
        return self.phase in (Phase.COPYING, Phase.LIVE)

    def gone(self, lane: int) -> "TableRecord | None":
        """What must still be known of the name, once no table has it."""
        absent = TableRecord(phase=Phase.ABSENT, target=self.target, lane=lane, left=self.left)
        return absent if self.left or lane != MAIN else None

    def queued(self, *, refill: bool) -> "TableRecord":
        return TableRecord(phase=Phase.WAITING, target=self.target, left=self.left, refill=refill)


Tables = Mapping[TableName, TableRecord]


class TargetRecord(LedgerRecord):
    """A task's claim on a target table."""

    namespace: str
    name: str
    released: bool = False
    origin: Shard | None = None
    """The first source table to write it. A second one makes it merged, for good."""
    merged: bool = False
    must_empty: bool = False
    merge_token: str | None = None
    """Names its record in etcd. None until it has one, and again once it is emptied."""
    merge_at_rest: str | None = None
    """A digest of its shards, unless a schema change among them is unfinished."""
    definition: str | None = None
    """As we last left a table of our own making. If it differs, a person has a hand in it."""

    found: str | None = None
    """As it was before the task first changed it."""

    def without_merge(self) -> Self:
        """Its record in etcd no longer describes it, and is to be made afresh."""
        return self.but(merge_token=None)

    def held_by(self, namespace: str, name: str) -> bool:
        return (self.namespace, self.name) == (namespace, name)


def edited(old: Mapping[K, V], changes: Mapping[K, V | None]) -> Mapping[K, V]:
    """None deletes."""
    if not changes:
        return old
    new = dict(old)
    for key, value in changes.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = value
    return new
