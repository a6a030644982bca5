"""What the operator says of a DMTask and a DMSource."""

from enum import StrEnum
from typing import Literal

from pydantic import ConfigDict, Field

from dm_operator.api.model import Model, keyed_by

CAUGHT_UP_SECONDS = 5  # the greatest lag at which the CaughtUp condition holds
# A task may merge thousands of shards, and its status must stay small.
MOST_LISTED = 5
TEXT_LIMIT = 1024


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
    DIVERGED = "Diverged"
    LATE_WRITES = "LateWrites"


class QuestionKind(StrEnum):
    CAUGHT_UP = "CaughtUp"
    VERIFY = "Verify"
    RETRY = "Retry"
    REPAIR = "Repair"

    @property
    def compares(self) -> bool:
        return self in (QuestionKind.VERIFY, QuestionKind.REPAIR)


class AnswerState(StrEnum):
    PENDING = "Pending"
    DONE = "Done"
    REFUSED = "Refused"
    FAILED = "Failed"


class Outcome(StrEnum):
    MATCH = "Match"
    FILTERED = "Filtered"
    DIFFERENT = "Different"
    INCONCLUSIVE = "Inconclusive"


class Difference(StrEnum):
    MISSING = "Missing"
    EXTRA = "Extra"
    CHANGED = "Changed"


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
    acknowledged: bool = False
    """Whether that report answers the latest request. If not, the stage may be out of date."""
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
    failed_at: str | None = None
    """The transaction that it cannot apply, for an entry of spec.sources[].overrides."""
    throttled: str | None = None
    """Why spec.throttle is holding it back. Absent when it is not."""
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


class DifferingRow(_StatusModel):
    key: str
    """The row's key or, in a table without one, a digest of the row."""
    id: str = ""
    """The same, as kubectl dm verify --values finds the row again."""
    difference: Difference
    """The target lacks the row, has one too many, or has other values in it."""
    sources: tuple[str, ...] = ()
    """The first few source tables that have the row."""
    filtered: bool = False
    """Whether one of the task's filters or overrides can cause such a difference."""


class Repairs(_StatusModel):
    inserted: int = 0
    """Rows that the target lacked."""
    updated: int = 0
    """Rows that had other values."""
    deleted: int = 0
    """Rows that no source has."""

    @property
    def total(self) -> int:
        return self.inserted + self.updated + self.deleted


class NotCopied(_StatusModel):
    views: int = 0
    """How many views."""
    routines: int = 0
    """How many functions and procedures."""
    triggers: int | None = None
    """How many triggers. Absent if none is seen and the account lacks the TRIGGER privilege."""
    events: int | None = None
    """How many events. Absent if none is seen and the account lacks the EVENT privilege."""


class TableFinding(_StatusModel):
    table: str
    """The target table."""
    different_rows: int = 0
    """Keys that differ, though no filter explains it."""
    filtered_rows: int = 0
    """Keys that differ in a way that a filter, or rows that the target had before, explain."""
    undecided_rows: int = 0
    """Keys that were written too often to be compared."""
    examples: tuple[DifferingRow, ...] = ()
    """Up to 10 of the rows that differ, those that no filter explains first."""
    unchecked: str = ""
    """What was not compared, and why."""
    repaired: Repairs | None = None
    """What a repair has changed. The other numbers are from after it."""
    note: str = ""
    """What else helps to read the numbers."""


class Tally(_StatusModel):
    tables: int = 0
    """Target tables gone through."""
    total_tables: int = 0
    """Target tables to go through."""
    rows: int = 0
    """Source rows compared."""
    different_rows: int = 0
    """Keys that differ, though no filter explains it."""
    filtered_rows: int = 0
    """Keys that differ in a way that a filter explains."""
    undecided_rows: int = 0
    """Keys that were written too often to be compared."""
    repaired_rows: int = 0
    """Rows that a repair has changed."""
    unchecked_tables: int = 0
    """Tables of which some or all could not be compared."""
    findings: tuple[TableFinding, ...] = ()
    """Up to 20 tables with something to say, the worst first."""

    @property
    def outcome(self) -> Outcome:
        if self.different_rows:
            return Outcome.DIFFERENT
        if self.undecided_rows or self.unchecked_tables or not self.tables:
            return Outcome.INCONCLUSIVE
        return Outcome.FILTERED if self.filtered_rows else Outcome.MATCH


class Verification(_StatusModel):
    nonce: str
    """The question that asked for it."""
    outcome: Outcome
    """Only Match means that no row differs. Filtered means that rows differ, each in a way that a
    filter can cause. Inconclusive means that not everything could be compared."""
    generation: int
    """The generation of the spec that the task was running."""
    finished_at: str = Field(json_schema_extra={"format": "date-time"})
    """When it ended."""
    tables: tuple[str, ...] = ()
    """The tables that it was limited to. Empty if it covered them all."""
    tally: Tally
    """What was compared and found."""


class Answer(_StatusModel):
    nonce: str
    """From the name of the annotation that asks."""
    kind: QuestionKind | None = None
    """What was asked. Absent if the question can't be read."""
    state: AnswerState = AnswerState.PENDING
    """Any state but Pending is final."""
    message: str | None = None
    """What holds it up, or why it has no result."""
    waiting_for: tuple[str, ...] = ()
    """The first few sources that have yet to answer."""
    answered_at: str | None = Field(default=None, json_schema_extra={"format": "date-time"})
    """When the state became final."""
    generation: int | None = None
    """The generation of the spec that the task was running then."""
    tally: Tally | None = None
    """What a verification has compared and found; the same as in `verification`."""


class Status(_StatusModel):
    """Whether every task that uses this source runs its newest generation."""

    observed_generation: int = -1
    """The generation that this status describes; -1 until the operator has seen the object."""
    conditions: tuple[Condition, ...] = Field(default=(), json_schema_extra=keyed_by("type"))
    """Ready, and Reconciling or Stalled with the reason when it is not. A task also has Loaded,
    CaughtUp, Finished, SchemaConflict and Diverged."""

    def condition(self, kind: ConditionType) -> Condition | None:
        return next((c for c in self.conditions if c.type == kind), None)

    def holds(self, kind: ConditionType) -> bool:
        condition = self.condition(kind)
        return condition is not None and condition.status == "True"


class TaskStatus(Status):
    """What the task is doing, as its workers report it."""

    applied_generation: int | None = None
    """The newest generation whose config every subtask has."""
    config_digest: str | None = None
    """Identifies the config that the sources run."""
    running_config: str | None = None
    """The config that the sources run, as JSON. Present only while the spec asks for another."""
    phase: Phase | None = None
    """The task's state in one word. Scripts should use the conditions."""
    update: UpdateStatus | None = None
    """Present while an edit is being applied."""
    ready_sources: str | None = None
    """How many subtasks are where the spec wants them, out of how many."""
    lag_seconds: int | None = None
    """The greatest lag of any source. Absent unless every source's is known."""
    suspect_tables: int | None = None
    """Target tables that may differ from their sources, and are being compared with them."""
    diverged_tables: int | None = None
    """Target tables that are known to differ. The Diverged condition names them."""
    not_copied: NotCopied | None = None
    """What the selected schemas of the sources hold besides tables, until a cutover brings it."""
    unmatched_rules: tuple[str, ...] = ()
    """Up to 100 entries of tables, exclude and filters that match no table of any source."""
    sources: tuple[SubtaskStatus, ...] = Field(default=(), json_schema_extra=keyed_by("name"))
    """One entry for each subtask."""
    merges: tuple[MergeStatus, ...] = Field(default=(), json_schema_extra=keyed_by("table"))
    """Up to 20 merged tables whose schema is changing, those in conflict first."""
    answers: tuple[Answer, ...] = Field(default=(), json_schema_extra=keyed_by("nonce"))
    """One for each question annotation, for as long as that stays on the task."""
    verification: Verification | None = None
    """The last comparison of the sources with the target that ran to its end."""
    engine_state: str | None = None
    """The TiDB DM engine's own record of what it has asked of DM. Do not edit it."""
