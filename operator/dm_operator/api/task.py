"""The spec of a DMTask: what to copy, from where, to where."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from dm_operator.api import times
from dm_operator.api.model import Model, ObjectName, added, keyed_by, rules
from dm_operator.api.rules import MAX_SOURCES, Exclusion, Filter, Identifier, TableRule
from dm_operator.api.source import Server
from dm_operator.api.tidb_dm import ADMISSION_RULES, TidbDm
from dm_operator.mysql.names import CHECKPOINT_SCHEMA

MAX_RULES = 2000

MAX_THREADS = 64

Statement = Annotated[str, Field(min_length=1, max_length=65536)]

_ONE_POSITION = "give either gtidSet, or both binlogFile and binlogPosition"
_ONE_ACTION = "give either skip: true or replaceWith"
_ONLY_INCREMENTAL = "startFrom needs mode: Incremental; other modes start where their copy was made"


class Mode(StrEnum):
    ALL = "All"
    FULL = "Full"
    INCREMENTAL = "Incremental"


class ShardMode(StrEnum):
    OPTIMISTIC = "Optimistic"
    PESSIMISTIC = "Pessimistic"
    UNCOORDINATED = "Uncoordinated"


class OnDuplicate(StrEnum):
    ERROR = "Error"
    REPLACE = "Replace"
    IGNORE = "Ignore"


class DeletionPolicy(StrEnum):
    RETAIN = "Retain"
    DELETE = "Delete"


class StartFrom(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "has(self.gtidSet) != has(self.binlogFile)"
                " && has(self.binlogFile) == has(self.binlogPosition)",
                _ONE_POSITION,
            )
        )
    )

    gtid_set: str | None = Field(default=None, max_length=16384)
    """The transactions that the target already has."""
    binlog_file: str | None = Field(default=None, min_length=1, max_length=512)
    """The binlog file to start in."""
    binlog_position: int | None = Field(default=None, ge=4)
    """The offset in binlogFile of the first transaction to apply."""

    @model_validator(mode="after")
    def _one_position(self) -> Self:
        by_file = self.gtid_set is None
        if by_file != (self.binlog_file is not None) or by_file != bool(self.binlog_position):
            raise ValueError(_ONE_POSITION)
        return self


class Override(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("(has(self.skip) && self.skip) != has(self.replaceWith)", _ONE_ACTION)
        )
    )

    at: str = Field(min_length=1, max_length=640)
    """The transaction, as status.sources[].failedAt named it. It never stands for another."""
    skip: bool = False
    """Leave the whole transaction out."""
    replace_with: tuple[Statement, ...] | None = Field(default=None, min_length=1, max_length=16)
    """For DDL: statements to run in its place, which name the tables as the source does."""

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if self.skip == (self.replace_with is not None):
            raise ValueError(_ONE_ACTION)
        return self


class TaskSource(Model):
    name: ObjectName
    """A DMSource in the same namespace."""
    paused: bool = False
    """Stop this source alone, at a transaction boundary."""
    start_from: StartFrom | None = None
    """Where in the binlog this source first starts. Only for mode Incremental."""
    overrides: tuple[Override, ...] = Field(default=(), max_length=100)
    """What to do with single transactions that cannot be applied. They are safe to leave here."""


class Load(Model):
    threads: int = Field(default=4, ge=1, le=MAX_THREADS)
    """Parallel copies for each source."""
    on_duplicate: OnDuplicate = OnDuplicate.ERROR
    """What to do when a copied row's key is already in the target."""


class Sync(Model):
    batch_size: int = Field(default=5000, ge=1, le=1_000_000)
    """Row changes to gather into one target transaction. A source transaction is never split."""


class Throttle(Model):
    rows_per_second: int | None = Field(default=None, ge=1, le=10**9)
    """How many rows a second to copy, replay or compare, for each source."""
    max_threads_running: int | None = Field(default=None, ge=1, le=10**6)
    """Copying and comparing wait while a source's Threads_running is above this. The task's own
    binlog connections are not counted, and the sync goes on."""


class Update(Model):
    pause_timeout: str = Field(
        default="5m",
        max_length=32,
        pattern=times.DURATION,
        json_schema_extra=rules(("duration(self) > duration('0s')", "must be more than zero")),
    )
    """How long an update waits for every source to pause, such as 90s or 1h30m. After that the
    old config resumes, and the update is retried."""

    @property
    def pause_seconds(self) -> float:
        return times.seconds(self.pause_timeout)


class Verify(Model):
    interval: str = Field(
        max_length=32,
        pattern=times.DURATION,
        json_schema_extra=rules(("duration(self) > duration('0s')", "must be more than zero")),
    )
    """How long after a table's last comparison the next begins, such as 24h. A difference sets
    the Diverged condition."""

    @property
    def seconds(self) -> float:
        return times.seconds(self.interval)


class TargetTable(Model):
    schema_: Identifier = Field(alias="schema")
    """The schema's name in the target."""
    table: Identifier
    """The table's name in the target."""


class ShardName(Model):
    source: ObjectName | None = None
    """A DMSource. Omit it for all of them."""
    schema_: Identifier = Field(alias="schema")
    """The schema's name in the source."""
    table: Identifier | None = None
    """The table's name in the source. Omit it for all of the schema's."""


class Reload(Model):
    serial: int = Field(ge=0)
    """Raise it to reload. A task's first start only records it."""
    tables: tuple[TargetTable, ...] = Field(default=(), max_length=MAX_RULES)
    """The target tables to reload. Omit both this and shards for all of the task's."""
    shards: tuple[ShardName, ...] = added((), max_length=MAX_RULES)
    """Source tables whose rows alone to reload, where an added column tells them apart."""


class EngineChoice(Model):
    tidb_dm: TidbDm | None = Field(default=None, alias="tidbDM")
    """Run the task on an existing TiDB DM cluster."""


class TaskSpec(Model):
    """What to copy, from where, and to where."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.mode == 'Incremental' || self.sources.all(s, !has(s.startFrom))",
                _ONLY_INCREMENTAL,
            ),
            (
                "(has(self.engine) && has(self.engine.tidbDM))"
                " == (has(oldSelf.engine) && has(oldSelf.engine.tidbDM))",
                "the choice of engine is immutable; create a new task",
            ),
            *ADMISSION_RULES,
        )
    )

    mode: Mode = Field(
        default=Mode.ALL,
        json_schema_extra=rules(("self == oldSelf", "mode is immutable; create a new task")),
    )
    """All copies the tables and then follows the binlog. Full only copies. Incremental only
    follows. Immutable."""
    shard_mode: ShardMode = ShardMode.OPTIMISTIC
    """How schema changes reach a merged table. Optimistic keeps a schema that fits every shard,
    Pessimistic waits for all shards, and Uncoordinated applies each shard's DDL as it comes."""
    paused: bool = False
    """Stop every source at a transaction boundary."""
    sources: tuple[TaskSource, ...] = Field(
        min_length=1, max_length=MAX_SOURCES, json_schema_extra=keyed_by("name")
    )
    """The servers to copy from. Each runs as one subtask."""
    target: Server
    """The MySQL or TiDB server to copy to."""
    tables: tuple[TableRule, ...] = Field(min_length=1, max_length=MAX_RULES)
    """What to copy, and where. The first rule that matches a table wins. System schemas are
    never copied."""
    exclude: tuple[Exclusion, ...] = Field(default=(), max_length=MAX_RULES)
    """Source tables to leave out, whatever rule matches them."""
    filters: tuple[Filter, ...] = Field(default=(), max_length=MAX_RULES)
    """Binlog events to leave out. Every filter that matches applies."""
    load: Load = Load()
    """Settings for the initial copy."""
    sync: Sync = Sync()
    """Settings for following the binlog."""
    verify: Verify | None = None
    """Compare every table with its sources at intervals. A Full task does not."""
    throttle: Throttle | None = None
    """Limits on the work that the sources are given. Changing them stops nothing."""
    checkpoint_schema: str = Field(
        default=CHECKPOINT_SCHEMA,
        pattern=r"^[a-z_][a-z0-9_]*$",
        max_length=64,
        json_schema_extra=rules(
            ("self == oldSelf", "checkpointSchema is immutable; create a new task")
        ),
    )
    """The schema of the target that holds the task's checkpoints, and nothing else. Tasks can
    share one. Immutable."""
    update: Update = Update()
    """Settings for applying an edit to a running task."""
    reload: Reload | None = None
    """Empty target tables and copy them again from every source."""
    deletion_policy: DeletionPolicy = DeletionPolicy.RETAIN
    """Whether deleting the task keeps its checkpoints in the target, so that a task of the same
    name resumes. The copied data always stays."""
    engine: EngineChoice | None = None
    """What moves the rows. Omit it for the built-in workers. The choice is immutable."""

    @model_validator(mode="after")
    def _as_the_api_server_would(self) -> Self:
        if len({source.name for source in self.sources}) < len(self.sources):
            raise ValueError("a source is listed twice")
        if self.mode is not Mode.INCREMENTAL and any(s.start_from for s in self.sources):
            raise ValueError(_ONLY_INCREMENTAL)
        return self
