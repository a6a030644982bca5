"""The messages between a supervisor and a subtask's process: pickles behind their length.

The pipe is a private socket pair, so both ends are trusted.
"""

import copyreg
import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from dm_operator.api.config import TaskConfig
from dm_operator.api.source import Server
from dm_operator.api.task import Throttle
from dm_operator.mysql.connection import Endpoint
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.contract import Job, Progress, Verified, Verify
from dm_operator.replication.notices import Notice
from dm_operator.worker.inquiry import Inquiry, Sealed

LENGTH = struct.Struct("!I")


@dataclass(frozen=True, kw_only=True)
class Fence:
    target: Endpoint
    namespace: str
    name: str
    source: str


@dataclass(frozen=True)
class Stop:
    pass


@dataclass(frozen=True)
class Suspend:
    """Stop for a minor edit. It is answered as `Stop` is, but the attempt may take the next job."""


@dataclass(frozen=True, kw_only=True)
class MinorEdit:
    """A request for the last job again, with these fields of its config changed."""

    changes: dict[str, object]


@dataclass(frozen=True, kw_only=True)
class Deadline:
    """Until when the lease surely holds, on the monotonic clock that all processes share."""

    at: float


@dataclass(frozen=True, kw_only=True)
class TaskExists:
    namespace: str
    name: str


@dataclass(frozen=True, kw_only=True)
class SourceEndpoint:
    namespace: str
    server: Server


@dataclass(frozen=True)
class RecordedSerial:
    pass


@dataclass(frozen=True, kw_only=True)
class ReadMerge:
    table: TableName


@dataclass(frozen=True, kw_only=True)
class SwapMerge:
    table: TableName
    revision: int
    record: bytes


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What the query's `Host` method returns, or the `Problem` that it raises."""

    value: object


@dataclass(frozen=True, kw_only=True)
class Log:
    logger: str
    level: int
    text: str


@dataclass(frozen=True, kw_only=True)
class Done:
    result: bool | Problem


Request = Job | Fence | Verify | Inquiry
Query = TaskExists | SourceEndpoint | RecordedSerial | ReadMerge | SwapMerge
Down = Request | MinorEdit | Stop | Suspend | Deadline | Throttle | Answer
Up = Progress | Verified | Sealed | Notice | Query | Log | Done


@lru_cache(maxsize=1)
def _as_json(config: TaskConfig) -> tuple[Callable[[str], TaskConfig], tuple[str]]:
    return TaskConfig.model_validate_json, (config.model_dump_json(by_alias=True),)


# Every subtask gets the config of all, whose many models are slow to pickle one by one.
copyreg.pickle(TaskConfig, _as_json)


def frame(message: Down | Up) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data
