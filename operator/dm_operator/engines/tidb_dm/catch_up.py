"""Whether the target has all that the sources had committed when a question was first seen."""

import contextlib
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from dm_operator.api.questions import Question, Reply
from dm_operator.api.status import AnswerState, QuestionKind
from dm_operator.engines.tidb_dm.cascade_watch import CascadeWatch
from dm_operator.engines.tidb_dm.reports import DmReport
from dm_operator.engines.tidb_dm.survey import Survey
from dm_operator.mysql.position import GtidSet
from dm_operator.problem import Problem

_NO_VERIFY = Reply(
    state=AnswerState.REFUSED,
    message="verify and repair need the built-in engine. On TiDB DM, use sync-diff-inspector.",
)


@dataclass(kw_only=True)
class _Asked:
    at: float
    goals: dict[str, DmReport] = field(default_factory=dict)  # each source's first report since


class CatchUp:
    """A successor starts afresh, from a later position, which is only stricter."""

    def __init__(self) -> None:
        self.open: dict[str, _Asked] = {}

    @property
    def asked_at(self) -> float:
        return max((asked.at for asked in self.open.values()), default=-math.inf)

    def reply(
        self,
        questions: Mapping[str, Question],
        names: Mapping[str, str],
        seen: Survey | None,
        cascades: CascadeWatch,
    ) -> dict[str, Reply]:
        self.open = {
            nonce: self.open.get(nonce) or _Asked(at=time.monotonic())
            for nonce, question in questions.items()
            if question.kind is QuestionKind.CAUGHT_UP
        }
        replies = dict.fromkeys(questions, _NO_VERIFY)
        for nonce, asked in self.open.items():
            reports = seen.reports if seen and seen.at > asked.at else {}
            behind = tuple(
                name
                for name, source in names.items()
                if not _passed(asked, source, reports.get(source))
                or cascades.clear_at(name) <= asked.at
            )
            doubts = (f"source {n}: {doubt}" for n in behind if (doubt := cascades.doubt(n)))
            state = AnswerState.PENDING if behind or not names else AnswerState.DONE
            replies[nonce] = Reply(state=state, waiting_for=behind, message=next(doubts, ""))
        return replies


def _passed(asked: _Asked, source: str, report: DmReport | None) -> bool:
    if report is None or report.source_at is None:
        return False
    goal = asked.goals.setdefault(source, report)
    if report.in_shard_ddl or not (report.target_at and goal.source_at):
        return False
    return bool(report.detail.get("synced")) or (
        report.target_at >= goal.source_at and _has_gtids(report, goal)
    )


def _has_gtids(report: DmReport, goal: DmReport) -> bool:
    """After a failover, files and offsets no longer compare."""
    has, needs = report.detail.get("syncer_binlog_gtid"), goal.detail.get("master_binlog_gtid")
    if has and needs:
        with contextlib.suppress(Problem, ValueError):  # MariaDB's
            return GtidSet.parse(has) >= GtidSet.parse(needs)
    return True
