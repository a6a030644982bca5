"""The JSON that etcd holds. A task's `config` is `api.config.TaskConfig`; the rest is here.

Unknown fields are ignored, so a release may add one freely. `version` rises only when an older
reader would misread the record, and such a reader then refuses it.
"""

import json
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from dm_operator.api.concerns import Concerns
from dm_operator.api.config import TaskConfig
from dm_operator.api.memo import Memo
from dm_operator.api.model import read_stored
from dm_operator.api.query import QueryKind, Request
from dm_operator.api.status import (
    CAUGHT_UP_SECONDS,
    AnswerState,
    ExpectedStage,
    LoadProgress,
    QuestionKind,
    Stage,
    Tally,
    Unit,
)
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem

VERSION = 1
CORRUPT = "CorruptRecord"

M = TypeVar("M", bound=BaseModel)


class EtcdRecord(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, populate_by_name=True)

    version: int = VERSION


class Leader(EtcdRecord):
    """`leader`: the operator that may write, under its lease.

    Each of its transactions compares that its lease still holds its first leader key.
    """

    identity: str


class Registration(EtcdRecord):
    """`workers/<name>`: a live worker, under its lease.

    `incarnation` is new with every lease. A restarted worker replaces its predecessor's record
    without waiting for it to expire, so the key may change without ever being deleted.
    """

    name: str
    incarnation: str


class Latch(EtcdRecord):
    """`latch`: an update is under way. Workers never read it."""

    holder: str


class Expect(EtcdRecord):
    """`expect`: the stage that the operator wants of each source.

    Every write is a new question, which each source answers with a report, even if its own stage
    is as before. An owned source that is not listed counts as Stopped.
    """

    stages: dict[str, ExpectedStage]
    memo: Memo = Memo()  # the operator's own, but for the throttle


class Owner(EtcdRecord):
    """`owner/<source>`: who runs a subtask. The operator writes it; its revision is the ownership.

    Only that incarnation of the worker obeys, so the operator must write it again when the
    registration goes or changes. After a restart it should keep the name: only that worker knows
    how long its predecessor could still write. Deleting the record ends the subtask unreported.
    """

    worker: str
    incarnation: str


class Report(EtcdRecord):
    """`report/<source>`: what is really so. Written only when it changes.

    The transaction that writes it compares the worker's lease, the ownership and the `expect` that
    it answers. It outlives all three: `TaskState.answer` gives it only while it counts.

    - Pending: starting, or retrying a transient problem (`reason` is then set).
    - Running: has written, or found nothing to write, under `config_revision`. The matching
      `progress` is already stored.
    - Pausing: told to stop, and slow to do so. A quick stop goes straight to Paused.
    - Paused: will write no more until `expect` changes. Only ever answers Stopped.
    - Failed: needs a person. It is retried slowly, and stays Failed until a retry works.
    - Finished: a Full task's copy is complete. The matching `progress` is already stored.

    `config_revision` is that of the config in use; for Paused, of the one it would resume with.
    `fenced` is False for a Paused that was given although the last writer could not be fenced.
    """

    stage: Stage
    answers: int
    config_revision: int
    worker: str
    ownership: int
    reason: str = ""
    message: str = ""
    transient: bool = False
    fenced: bool = True
    failed_at: str = ""


class Progress(EtcdRecord):
    """`progress/<source>`: how far the target has got, under `config_revision`.

    It is apart from the report, so that it never disturbs the config transaction. It is written
    on change, at most about once a second, but at once when `loaded`, `caught_up` or the
    concerns change. It stays when an attempt ends, with the lag unknown; a dead worker cannot
    clear its lag, which `TaskState.progress_of` does instead.
    """

    config_revision: int
    ownership: int
    unit: Unit
    position: str
    loaded: bool
    load: LoadProgress | None = None
    lag_seconds: float | None = None
    missing_rows: int = 0
    reload_serial: int = 0  # recorded at the target; a target that lacks it was wiped or swapped
    concerns: Concerns = Concerns()

    @property
    def caught_up(self) -> bool:
        near = self.lag_seconds is not None and self.lag_seconds <= CAUGHT_UP_SECONDS
        return near and not (self.concerns.behind or self.concerns.diverged_tables)


class Question(EtcdRecord):
    """`question/<nonce>`: the operator's. It goes, with its replies, once status has them."""

    kind: QuestionKind
    tables: tuple[TableName, ...] = ()


class Reply(EtcdRecord):
    """`reply/<nonce>/<source>`. It counts only under its config, but outlives its writer.

    A verification that is Pending goes on after the table `after`, or `partway`, whoever
    owns the subtask next.
    """

    config_revision: int
    state: AnswerState
    message: str = ""
    tally: Tally = Tally()
    after: TableName | None = None
    rows: int = 0  # compared in the next table, and not in the tally yet
    partway: str = ""


class Query(EtcdRecord):
    """`queries/<uid>`: a DMQuery that the operator has given to a worker, under its own lease."""

    worker: Registration
    namespace: str
    kind: QueryKind
    request: Request
    running: TaskConfig | None = None  # the config that a checked one would replace
    unusable: dict[str, str] = {}  # why the asker may not have these Secrets used
    public_key: str


class Result(EtcdRecord):
    """`results/<uid>`: the worker's answer, under the query's lease."""

    sealed: str = ""
    failure: str = ""


def encode(record: BaseModel) -> bytes:
    return record.model_dump_json(by_alias=True).encode()


def decode(model: type[M], key: str, value: bytes) -> M:
    """Raises a `Problem` for a record that is corrupt, or newer than this release."""
    try:
        fields = json.loads(value)
    except (ValueError, RecursionError):
        raise _corrupt(key, "it is not JSON") from None
    version = fields.get("version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise _corrupt(key, "it has no version")
    if version > (newest := model.model_fields["version"].default):
        raise Problem(
            "NewerFormat",
            f"etcd key {key} has format version {version}, and this release reads up to "
            f"{newest}. Upgrade the operator and the workers.",
        )
    try:
        return read_stored(model, value)
    except ValidationError as error:
        first = error.errors()[0]
        raise _corrupt(key, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _corrupt(key: str, why: str) -> Problem:
    return Problem(
        CORRUPT,
        f"etcd key {key} is unreadable ({why}). Restore it, or delete the task with "
        "deletionPolicy Retain and create it again: it resumes from the target's checkpoints.",
    )
