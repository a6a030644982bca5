"""What a subtask's supervisor and its replicator know of each other.

The supervisor owns etcd, Secrets and retries; the replicator owns MySQL. Everything here pickles,
because the two run in different processes.
"""

import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from dm_operator.api.concerns import Concerns
from dm_operator.api.config import TaskConfig
from dm_operator.api.source import Server
from dm_operator.api.status import LoadProgress, Tally, Unit
from dm_operator.api.task import Throttle
from dm_operator.mysql.connection import Endpoint
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.notices import Notice


@dataclass(frozen=True, kw_only=True)
class Job:
    """One attempt at a subtask, with its Secrets read.

    A finished subtask needs no source, so trouble with that Secret is raised only on connecting.
    """

    config: TaskConfig
    source_name: str
    source: Endpoint | Problem
    target: Endpoint


@dataclass(frozen=True, kw_only=True)
class Progress:
    """Only what the target has committed."""

    working: bool  # this attempt has written, or found nothing to write; until then, not Running
    unit: Unit
    position: str
    loaded: bool  # no selected table waits for its copy
    load: LoadProgress | None
    lag_seconds: float | None  # None when unknown
    missing_rows: int
    applied_rows: int  # by this attempt
    reload_serial: int = 0  # the last one recorded at the target
    # Every table has all that the source had committed at this time of the monotonic clock.
    caught_up_at: float | None = None
    concerns: Concerns = field(default_factory=Concerns)


@dataclass(frozen=True, kw_only=True)
class Verified:
    """How far a verification has come: `tally` covers the target tables up to `after`."""

    tally: Tally = field(default_factory=Tally)
    after: TableName | None = None
    rows: int = 0  # compared in the next table
    partway: str = ""  # where in that table to go on
    doing: str = ""  # what it waits for, if anything


@dataclass(frozen=True, kw_only=True)
class Verify:
    """One attempt at comparing all of a task's sources with its target."""

    config: TaskConfig
    sources: Mapping[str, Endpoint]
    target: Endpoint
    tables: tuple[TableName, ...] = ()  # empty for all
    repair: bool = False
    so_far: Verified = field(default_factory=Verified)


class Suspends(Protocol):
    """The attempt's side of a `Suspension`."""

    asked: bool
    bell: socket.socket

    def wait(self) -> Job | None: ...

    def stop(self) -> None: ...


class Host(Protocol):
    """The supervisor, as the replicator sees it. Any thread may call it."""

    @property
    def stop(self) -> threading.Event:
        """Set to end the attempt."""

    @property
    def suspension(self) -> Suspends: ...

    def throttle(self) -> Throttle:
        """As it is now. Asked very often."""

    def owns(self) -> bool:
        """Whether the worker's lease surely still holds. Asked before every commit."""

    def task_exists(self, namespace: str, name: str) -> bool: ...

    def endpoint(self, namespace: str, server: Server) -> Endpoint:
        """Another source with its Secrets read, to compare a merged table with its shards."""

    def recorded_serial(self) -> int | None:
        """The highest `Progress.reload_serial` of the task's sources; None if none has started."""

    def read_merge(self, table: TableName) -> tuple[bytes | None, int]:
        """A merged table's record in etcd, and its revision: 0 if there is none."""

    def swap_merge(self, table: TableName, revision: int, record: bytes) -> int | None:
        """The new revision; None if `revision` is not the current one, or the subtask not ours."""

    def progress(self, progress: Progress) -> None: ...

    def notice(self, notice: Notice) -> None: ...
