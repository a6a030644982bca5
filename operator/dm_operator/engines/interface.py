"""What the controller knows of an engine: a snapshot to decide on, and the writes to act with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from dm_operator.api.concerns import Concerns
from dm_operator.api.config import TaskConfig
from dm_operator.api.memo import Memo
from dm_operator.api.questions import Question, Reply
from dm_operator.api.source import Server
from dm_operator.api.status import ExpectedStage, LoadProgress, MergeStatus, Stage, Unit
from dm_operator.problem import Problem


class TaskRef(NamedTuple):
    namespace: str
    name: str
    uid: str


class LatchState(Enum):
    FREE = auto()
    OURS = auto()
    BUSY = auto()


@dataclass(frozen=True, kw_only=True)
class SubtaskProgress:
    """How far the target has got."""

    unit: Unit
    text: str
    loaded: bool  # vouched for under the stored config
    caught_up: bool
    lag_seconds: float | None = None
    load: LoadProgress | None = None
    missing_rows: int = 0
    concerns: Concerns = field(default_factory=Concerns)
    live: bool = True  # given by the running attempt, rather than left by an earlier one


@dataclass(frozen=True, kw_only=True)
class Subtask:
    expected: ExpectedStage | None = None
    worker: str | None = None  # the live owner
    stage: Stage = Stage.PENDING  # as that owner last reported
    answers: bool = False  # the report answers the latest write of the expected stages
    has_config: bool = False  # the report was made under the stored config
    problem: Problem | None = None
    position: SubtaskProgress | None = None

    @property
    def paused(self) -> bool:
        """Whether it has stopped, as opposed to having been asked to, or having stopped once."""
        return (
            self.expected is ExpectedStage.STOPPED and self.answers and self.stage is Stage.PAUSED
        )


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One task at one moment. It may be stale: a write made from it then does nothing."""

    config: TaskConfig | None = None
    digest: str | None = None
    memo: Memo = field(default_factory=Memo)
    latch: LatchState = LatchState.FREE
    # Of every source that the config or the expected stages name.
    subtasks: Mapping[str, Subtask] = field(default_factory=dict)
    merges: tuple[MergeStatus, ...] = ()  # those in conflict first
    # Why no source may resume yet under a newly written config.
    resume_blocker: Problem | None = None
    # Why the stored state can't be trusted. Only deletion goes on.
    problem: Problem | None = None
    version: object = None  # the engine's own


@dataclass(frozen=True)
class TakeLatch:
    pass


@dataclass(frozen=True)
class ReleaseLatch:
    pass


@dataclass(frozen=True, kw_only=True)
class SetStages:
    """Every source answers anew, even one whose stage stays the same."""

    stages: Mapping[str, ExpectedStage]
    memo: Memo


@dataclass(frozen=True, kw_only=True)
class WriteConfig:
    config: TaskConfig


@dataclass(frozen=True)
class Clear:
    pass


Write = TakeLatch | ReleaseLatch | SetStages | WriteConfig | Clear


@dataclass(frozen=True, kw_only=True)
class PrecheckResult:
    """From checks that passed."""

    backfill: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Outdated(Problem):
    """A write found that its snapshot no longer holds, and did nothing."""

    def __init__(self) -> None:
        super().__init__("Outdated", "the state changed before it could be written.", True)


class Standby(Problem):
    """Another operator has this task, and its status too. Ask again in `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__("Standby", "another operator drives this task.", True)
        self.seconds = seconds


class Announce(Protocol):
    """Logs, and posts a Kubernetes Event."""

    def __call__(
        self, task: TaskRef, reason: str, message: str, *, warning: bool = False
    ) -> None: ...


class Engine(Protocol):
    """Any call may raise `Problem`. Only `check` and `forget` may be slow, in the built-in one."""

    async def observe(self, task: TaskRef) -> Snapshot: ...

    async def write(self, task: TaskRef, seen: Snapshot, write: Write) -> None:
        """Do it if `seen` still holds and this operator still leads; otherwise raise `Outdated`.

        Either way, the next `observe` shows a state at least as new as this call found.
        """

    async def ask(self, task: TaskRef, asked: Mapping[str, Question]) -> Mapping[str, Reply]:
        """Work on these questions, by nonce, and on no others. Wake the task when a reply changes.

        CaughtUp is Done once the target has all that the sources had committed when the engine
        first saw that nonce. Retry is Done once each stalled subtask has tried again, and has
        said how that went. A kind that the engine cannot answer is Refused.
        """

    async def check(self, new: TaskConfig, old: TaskConfig | None) -> PrecheckResult:
        """Whether the servers allow this edit. Changes nothing."""

    async def forget(
        self, task: TaskRef, target: Server, schema: str, *, checkpoints: bool
    ) -> None:
        """Release what a stopped task holds in its target, whose ledger is in `schema`."""
