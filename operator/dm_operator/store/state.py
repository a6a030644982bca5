"""All that etcd holds about one task at one revision: plain data for pure decisions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from dm_operator.api.config import TaskConfig
from dm_operator.api.memo import Hold, Hurry, Memo
from dm_operator.api.status import AnswerState, Stage
from dm_operator.api.task import Throttle
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.store.records import (
    Expect,
    Latch,
    Owner,
    Progress,
    Question,
    Registration,
    Reply,
    Report,
)

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, kw_only=True)
class Stored(Generic[T_co]):
    value: T_co
    revision: int  # the key's mod revision
    lease: int = 0


def revision_of(stored: Stored[object] | None) -> int:
    """0 for a missing key, as `at_revision` expects."""
    return stored.revision if stored else 0


@dataclass(frozen=True, kw_only=True)
class TaskState:
    """The mappings are by source, up to `progress`. `workers` has all the live ones.

    A record that can't be read is absent here, and its key is in `problems`.
    """

    uid: str
    revision: int = 0
    config: Stored[TaskConfig] | None = None
    expect: Stored[Expect] | None = None
    latch: Stored[Latch] | None = None
    owners: Mapping[str, Stored[Owner]] = field(default_factory=dict)
    reports: Mapping[str, Stored[Report]] = field(default_factory=dict)
    progress: Mapping[str, Stored[Progress]] = field(default_factory=dict)
    merges: Mapping[TableName, Stored[bytes]] = field(default_factory=dict)  # for `sharding`
    questions: Mapping[str, Stored[Question]] = field(default_factory=dict)  # by nonce
    replies: Mapping[tuple[str, str], Stored[Reply]] = field(default_factory=dict)  # and source
    workers: Mapping[str, Registration] = field(default_factory=dict)
    problems: Mapping[str, Problem] = field(default_factory=dict)

    @property
    def problem(self) -> Problem | None:
        return self.problems[min(self.problems)] if self.problems else None

    @cached_property
    def throttle(self) -> Throttle:
        memo = self.expect.value.memo if self.expect else Memo()
        watched = memo.hold is Hold.HURRY or self._verification_begins()
        return Hurry(**dict(memo.throttle)) if watched else memo.throttle

    def _verification_begins(self) -> bool:
        """It first waits for the checkpoints to pass what the sources have written."""
        if (nonce := self.next_verification()) is None:
            return False
        reply = self.reply(nonce, self.verifier or "")
        return reply is None or not (reply.rows or reply.after)

    @property
    def empty(self) -> bool:
        records = (self.config, self.expect, self.latch, self.owners, self.reports, self.progress)
        return not (any(records) or self.merges or self.questions or self.replies or self.problems)

    def live_owner(self, source: str) -> Stored[Owner] | None:
        """The owner, if that very incarnation is still registered."""
        owner = self.owners.get(source)
        worker = self.workers.get(owner.value.worker) if owner else None
        return owner if owner and worker and worker.incarnation == owner.value.incarnation else None

    def report(self, source: str) -> Report | None:
        """The live owner's latest report, which may answer an earlier `expect`."""
        owner, report = self.live_owner(source), self.reports.get(source)
        if owner and report and report.value.ownership == owner.revision:
            return report.value
        return None

    def answer(self, source: str) -> Report | None:
        """The live owner's answer to the present `expect`."""
        report = self.report(source)
        return report if report and self.expect and report.answers == self.expect.revision else None

    def progress_of(self, source: str) -> Progress | None:
        """The last progress, from any owner and config. Only the live owner's has a lag."""
        stored = self.progress.get(source)
        if stored is None:
            return None
        if stored.value.ownership == revision_of(self.live_owner(source)):
            return stored.value
        return stored.value.model_copy(update={"lag_seconds": None})

    def reply(self, nonce: str, source: str) -> Reply | None:
        """From any owner, but under the stored config."""
        stored = self.replies.get((nonce, source))
        current = stored and stored.value.config_revision == revision_of(self.config)
        return stored.value if stored and current else None

    def not_at_work(self) -> tuple[str, ...]:
        """The sources that are not known to be Running or Finished under the stored config."""
        return tuple(
            source
            for source in (self.config.value.source_names if self.config else ())
            if not (report := self.answer(source))
            or report.stage not in (Stage.RUNNING, Stage.FINISHED)
            or report.config_revision != revision_of(self.config)
        )

    @property
    def verifier(self) -> str | None:
        """The source whose owner runs the task's verifications."""
        return min(self.config.value.source_names) if self.config else None

    def next_verification(self) -> str | None:
        """The nonce of the oldest one that has not ended. They run one at a time."""
        waiting = [
            (question.revision, nonce)
            for nonce, question in self.questions.items()
            if question.value.kind.compares
            and (
                (r := self.reply(nonce, self.verifier or "")) is None
                or r.state is AnswerState.PENDING
            )
        ]
        return min(waiting)[1] if waiting else None
