"""What the operator says of a DMTask and a DMSource."""

from enum import StrEnum
from typing import Literal

from pydantic import ConfigDict, Field

from dm_operator.api.model import Model, keyed_by


class ExpectedStage(StrEnum):
    RUNNING = "Running"
    STOPPED = "Stopped"


class Stage(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    PAUSING = "Pausing"
    PAUSED = "Paused"
    FAILED = "Failed"
    FINISHED = "Finished"


class Unit(StrEnum):
    LOAD = "Load"
    SYNC = "Sync"


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    UPDATING = "Updating"
    PAUSED = "Paused"
    FINISHED = "Finished"
    FAILED = "Failed"
    DELETING = "Deleting"


class UpdateStep(StrEnum):
    CHECKING = "Checking"
    WAITING_FOR_LATCH = "WaitingForLatch"
    WAITING_FOR_PAUSED = "WaitingForPaused"
    RESUMING = "Resuming"
    BACKING_OFF = "BackingOff"


class ConditionType(StrEnum):
    READY = "Ready"
    RECONCILING = "Reconciling"
    STALLED = "Stalled"
    LOADED = "Loaded"
    CAUGHT_UP = "CaughtUp"
    FINISHED = "Finished"
    SCHEMA_CONFLICT = "SchemaConflict"


class _StatusModel(Model):
    """A newer operator may have written fields that this one does not know."""

    model_config = ConfigDict(extra="ignore")


class Condition(_StatusModel):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one CamelCase word."""
    message: str = ""
    """The cause and, if something is wrong, the fix."""
    observed_generation: int
    """The generation that the condition describes."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When status last changed."""


class LoadProgress(_StatusModel):
    rows: int
    """Rows copied so far."""
    total_rows: int
    """Rows to copy, as the source estimates them."""
    percent: float
    """From 0 to 100."""
    eta_seconds: float | None = None
    """The time left, once it can be estimated."""


class SubtaskStatus(_StatusModel):
    name: str
    """The DMSource."""
    worker: str | None = None
    """The live worker that owns the subtask."""
    expected_stage: ExpectedStage | None = None
    """What the operator asks of it."""
    stage: Stage = Stage.PENDING
    """What its worker reports."""
    unit: Unit | None = None
    """Whether it copies tables or follows the binlog."""
    position: str | None = None
    """The source position that the target has committed."""
    lag_seconds: int | None = None
    """How far the target is behind this source. Absent when unknown."""
    missing_rows: int | None = None
    """Updates and deletes that found no row in the target."""
    load: LoadProgress | None = None
    """How far the copy has come."""
    message: str | None = None
    """What is wrong, if anything."""


class UpdateStatus(_StatusModel):
    step: UpdateStep
    """Where the update stands."""
    waiting_for: tuple[str, ...] = ()
    """The sources that the step waits for."""


class PendingChange(_StatusModel):
    statement: str
    """The DDL. It is empty for a shard that is joining."""
    shards: tuple[str, ...]
    """The first few shards that have run it, and wait."""
    waiting_for: tuple[str, ...] = ()
    """The first few shards that have yet to run it, or sources that have yet to start."""


class DroppedColumn(_StatusModel):
    column: str
    """A column that the target keeps until every shard has dropped it."""
    shards: tuple[str, ...]
    """The first few shards that have dropped it."""


class MergeStatus(_StatusModel):
    table: str
    """The target table."""
    conflicts: tuple[str, ...] = ()
    """Where its shards disagree, and what to do."""
    pending: tuple[PendingChange, ...] = ()
    """Schema changes that wait for other shards."""
    partly_dropped: tuple[DroppedColumn, ...] = ()
    """Columns that only some shards have dropped."""
    altering: str | None = None
    """The ALTER TABLE clauses that are running on the target."""


class Status(_StatusModel):
    """Whether every task that uses this source runs its newest generation."""

    observed_generation: int = -1
    """The generation that this status describes; -1 until the operator has seen the object."""
    conditions: tuple[Condition, ...] = Field(default=(), json_schema_extra=keyed_by("type"))
    """Ready, and Reconciling or Stalled with the reason when it is not. A task also has Loaded,
    CaughtUp, Finished and SchemaConflict."""

    def condition(self, kind: ConditionType) -> Condition | None:
        return next((c for c in self.conditions if c.type == kind), None)

    def holds(self, kind: ConditionType) -> bool:
        condition = self.condition(kind)
        return condition is not None and condition.status == "True"


class TaskStatus(Status):
    """What the task is doing, as its workers report it."""

    applied_generation: int | None = None
    """The newest generation whose config every subtask has."""
    phase: Phase | None = None
    """The task's state in one word. Scripts should use the conditions."""
    update: UpdateStatus | None = None
    """Present while an edit is being applied."""
    ready_sources: str | None = None
    """How many subtasks are where the spec wants them, out of how many."""
    lag_seconds: int | None = None
    """The greatest lag of any source. Absent unless every source's is known."""
    sources: tuple[SubtaskStatus, ...] = Field(default=(), json_schema_extra=keyed_by("name"))
    """One entry for each subtask."""
    merges: tuple[MergeStatus, ...] = Field(default=(), json_schema_extra=keyed_by("table"))
    """Up to 20 merged tables whose schema is changing, those in conflict first."""
