"""What the ledger stores, one JSON record a row. Its format version is in `ledger.schema`."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import for_source
from dm_operator.api.rules import AddedColumn, Exclusion, TableRule
from dm_operator.api.shape import Shape
from dm_operator.api.task import Reload, StartFrom
from dm_operator.mysql.binlog.events import QueryContext
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.position import Position
from dm_operator.mysql.schema import ForeignKey, parse_create_table

K = TypeVar("K")
V = TypeVar("V")

MAIN = 0
"""The lane that has every table which no other lane has."""

Bound = tuple[bytes, ...]
"""A key's value, as SQL literals."""

Range = tuple[Bound | None, Bound | None]
"""The keys above the first bound, up to and including the second. None is no bound."""

WHOLE: tuple[Range, ...] = ((None, None),)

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
    """A minor edit is not recorded, so only its `groundwork` is sure to be current."""
    reload_serial: int
    reload: Reload | None = None
    """The last one that acted. A source that was paused meets it only when it next starts."""
    reload_sources: tuple[str, ...] = ()


class Selection(LedgerRecord):
    tables: tuple[TableRule, ...]
    exclude: tuple[Exclusion, ...]

    @classmethod
    def of(cls, rules: "TaskConfig | Selection", source: str) -> Self:
        """That source's own. Format 1 stored those of all."""
        tables, exclude = for_source(rules.tables, source), for_source(rules.exclude, source)
        return cls(tables=tables, exclude=exclude)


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
    loaded_rows: int = 0
    """Of the tables that are done, while others are still being copied."""
    rewound: str = ""
    """The UUID of a server whose binlog was replaced after the checkpoint had been read from it."""

    def has_listed(self, config: TaskConfig, source: str) -> bool:
        """Whether its tables were listed under the rules that this config has for it."""
        known = self.selection
        return known is not None and Selection.of(known, source) == Selection.of(config, source)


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
    """None until the lane's first copy begins."""
    timestamp: float | None = None
    """The source's time at that position."""
    journal: JournalRecord | None = None
    waits: Wait | None = None


class Phase(StrEnum):
    WAITING = "Waiting"  # for its copy to begin; the binlog is ignored until then
    COPYING = "Copying"
    LIVE = "Live"
    ABSENT = "Absent"  # no such table at the lane's position, but the name is the lane's
    RELEASED = "Released"  # no longer selected


class Mending(StrEnum):
    REPLACE = "Replace"  # each range is emptied first
    UPSERT = "Upsert"  # which spares the rows and columns of others


class Copy(LedgerRecord):
    key: tuple[str, ...]
    """The columns that the table is cut along. Without any it is copied in one piece."""
    todo: tuple[Range, ...] = WHOLE
    rows: int = 0
    estimate: int = 0
    mending: Mending | None = None
    """The target has the other rows already, so the binlog applies to all of them."""
    fixing: bool = False
    """The mend's statements are yet to run."""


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
    signed: bool = False
    """A tool has left its own sign: gh-ost's log table, or pt-online-schema-change's triggers."""

    @property
    def at_work(self) -> bool:
        """A tool alters its copy before it fills it."""
        return self.signed or bool(self.alters)


class Skipped(LedgerRecord):
    """The rows of a table that an override left out, each by the columns that identify it."""

    at: str
    rows: tuple[dict[str, bytes], ...] = ()


class TableRecord(LedgerRecord):
    """A source table, as it stands at its lane's position."""

    phase: Phase
    target: TableName
    lane: int | None = None
    """None while it is queued for a backfill."""
    definition: str = ""
    translated: bool = False
    """The target is another kind of server, and may compute generated columns otherwise."""
    shape: Shape | None = None
    """As its rows are on the target."""
    followed: tuple[tuple[str, str], ...] = ()
    """Columns that the source has renamed, each with the name that columns.rename knows it by."""
    former_columns: tuple[str, ...] = ()
    """While it waits to be copied again, those that it had, if any were excluded."""
    changes: int = 0
    """How many statements have altered it. A merged table's record knows them by number."""
    copying: Copy | None = None
    copied_rows: int = 0
    """By its last load."""
    skipped: tuple[Skipped, ...] = ()
    omitted: tuple[str, ...] = ()
    """Columns that a filtered statement added: the target need not have them."""
    foreign_keys: tuple[ForeignKey, ...] = ()
    """As the source has them, whatever `definition` shows. A key's name is None if unknown."""
    ghosts: dict[str, Ghost] = {}
    helpers: tuple[str, ...] = ()
    """The other tables of its online schema changes: their logs, and the copies they replaced."""
    confirmed: bool = True
    """False from a DDL until `definition` has been compared with the source's."""
    mended: int = 0
    """The serial of the last mend that it has begun."""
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

    @property
    def loading(self) -> bool:
        """Whether it has rows that the target has never had."""
        return self.phase is Phase.WAITING or bool(self.copying and not self.copying.mending)

    @property
    def rows_copied(self) -> int:
        return self.copying.rows if self.copying and self.loading else self.copied_rows

    @property
    def last_columns(self) -> tuple[str, ...]:
        if self.definition and self.shape and self.shape.exclude:
            return tuple(column.name for column in parse_create_table(self.definition).columns)
        return self.former_columns

    def gone(self, lane: int) -> "TableRecord | None":
        """What must still be known of the name, once no table has it."""
        absent = TableRecord(phase=Phase.ABSENT, target=self.target, lane=lane, left=self.left)
        return absent if self.left or lane != MAIN else None

    def queued(self, *, refill: bool) -> "TableRecord":
        return TableRecord(
            phase=Phase.WAITING,
            target=self.target,
            left=self.left,
            refill=refill,
            followed=self.followed,
            former_columns=self.last_columns,
            helpers=(*self.helpers, *self.ghosts),
        )


Tables = Mapping[TableName, TableRecord]


class KeptRows(NamedTuple):
    """The added columns of rows that a shard has left in a merged table."""

    shard: Shard
    added: tuple[AddedColumn, ...]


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
    last: str | None = None
    last_created: str | None = None
    """Its definition and its time of creation when last seen, by which others' DDL shows."""
    creating: bool = False
    altering: bool = False
    """DDL of ours has begun, which explains any change since."""
    their_columns: tuple[str, ...] = ()
    """In lower case, those that the task did not make."""
    their_keys: bool = False
    """A person has changed its cascading foreign keys, which are yet to be checked."""
    their_rows: bool = False
    """It had rows before the task wrote any."""
    keeps_rows: bool = False
    """The spec has left rows in it that no selected table has."""
    kept: tuple[KeptRows, ...] = ()

    def keeping(self, shard: Shard, shape: Shape | None) -> Self:
        its = [KeptRows(shard, shape.add)] if shape and shape.add else []
        return self.but(keeps_rows=True, kept=tuple(dict.fromkeys([*self.kept, *its])))

    def without_merge(self) -> Self:
        """Its record in etcd no longer describes it, and is to be made afresh."""
        return self.but(merge_token=None)

    def held_by(self, namespace: str, name: str) -> bool:
        return (self.namespace, self.name) == (namespace, name)


class Doubt(NamedTuple):
    """Why a target table may differ from its sources. The task mends what is `ours`."""

    cause: str
    ours: bool = False
    by_hand: bool = False
    """A person has changed the table, so that it is no longer the task's to mend."""


class ShardRanges(LedgerRecord):
    shard: Shard
    changes: int
    """As in the shard's record. The ranges hold only for that definition."""
    todo: tuple[Range, ...]
    statements: tuple[bytes, ...] = ()
    """For rows that no range can mend: those of no shard, and those of a table without a key."""


class Mend(LedgerRecord):
    serial: int
    how: Mending
    ranges: tuple[ShardRanges, ...]
    asked_for: bool = False
    """By a person, so that whatever is in the way may go."""


class Health(LedgerRecord):
    """What is known of whether a target table equals its sources."""

    doubts: int = 0
    settled: int = 0
    """How many doubts had been raised when the last comparison began."""
    doubt: Doubt | None = None
    """The first since it last matched."""
    difference: str = ""
    """What the last comparison found."""
    obstacle: str = ""
    """Why the last comparison had no result."""
    recheck: bool = False
    """A subtask has started anew since then, perhaps with the remedy."""
    mend: Mend | None = None
    mends: int = 0
    failed_mends: int = 0
    compared_at: float = 0
    matched_at: float = 0
    seconds: float = 0
    """How long the last comparison took."""

    @property
    def troubled(self) -> bool:
        return self.doubts > self.settled or bool(self.difference)

    @property
    def stalled(self) -> bool:
        """Whether it differs, and waits for a person."""
        return bool(self.difference) and not (self.recheck or self.mend)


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
