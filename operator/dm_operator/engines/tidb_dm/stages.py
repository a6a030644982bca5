"""Keeps DM's expected stages as recorded, and judges whether a report answers them.

DM shows neither the expected stage nor which request a report answers. So a report counts at
once only if nothing else can be on its way to the worker; otherwise it must stand for a while.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass

from dm_operator.api.status import ExpectedStage, Stage
from dm_operator.api.task import Mode
from dm_operator.engines.interface import Subtask
from dm_operator.engines.tidb_dm.client import DmRefused
from dm_operator.engines.tidb_dm.link import TaskLink
from dm_operator.engines.tidb_dm.reports import DmReport, position_of, problem_of, stage_of
from dm_operator.engines.tidb_dm.state import EngineState
from dm_operator.engines.tidb_dm.survey import Survey
from dm_operator.problem import Problem

_VERBS = {ExpectedStage.STOPPED: "stop", ExpectedStage.RUNNING: "start"}


@dataclass(kw_only=True)
class _Request:
    stage: ExpectedStage
    at: float  # monotonic, from when DM answered
    alone: bool  # the request before it had been obeyed
    refusal: Problem | None = None
    obeyed: bool = False
    current: bool = True  # no stages have been recorded since


class Stages:
    """Only in memory: a successor makes its own requests, which DM takes any number of times."""

    def __init__(self) -> None:
        self._requests: dict[str, _Request] = {}
        self._since: dict[str, tuple[str, float]] = {}  # each source's reported stage

    def renew(self) -> None:
        for request in self._requests.values():
            request.current = False

    def watch(self, seen: Survey) -> bool:
        """Return whether any stage has changed."""
        before = self._since
        self._since = {
            source: before[source]
            if source in before and before[source][0] == report.stage
            else (report.stage, seen.at)
            for source, report in seen.reports.items()
        }
        return self._since != before

    async def enforce(self, link: TaskLink, seen: Survey, *, startable: Collection[str]) -> bool:
        """Return whether anything was asked of DM."""
        asked = False
        for stage, verb in _VERBS.items():
            due = [
                source
                for name, expected in link.record.stages.items()
                if expected is stage
                and (stage is ExpectedStage.STOPPED or name in startable)
                and (source := link.record.names[name]) in seen.reports
                and self._due(link, name, stage, seen)
            ]
            if due:
                asked = True
                await link.save(link.record.but(started=link.record.started or verb == "start"))
                await self._ask(link, stage, due)
        return asked

    def subtask(self, link: TaskLink, name: str, seen: Survey, *, has_config: bool) -> Subtask:
        expected, source = link.record.stages[name], link.record.names[name]
        stopping, full = expected is ExpectedStage.STOPPED, _full(link.record)
        report = seen.reports.get(source)
        if report is None:  # DM's own config has no such subtask, so none can run
            stage = Stage.PAUSED if stopping else Stage.PENDING
            return Subtask(expected=expected, stage=stage, answers=stopping)
        stage, request = stage_of(report, full=full, stopping=stopping), self._requests.get(source)
        answers = bool(request and self._answers(link, request, source, seen))
        if request and answers:
            request.obeyed |= report.halted(full=full) if stopping else report.at_work(full=full)
        return Subtask(
            expected=expected,
            worker=report.worker,
            stage=stage,
            answers=answers,
            has_config=has_config,
            problem=(request and request.refusal) or problem_of(report, stage),
            position=position_of(report, full=full, optimistic=seen.optimistic),
        )

    def _answers(self, link: TaskLink, request: _Request, source: str, seen: Survey) -> bool:
        if not request.current or seen.at < request.at:
            return False
        stopping = request.stage is ExpectedStage.STOPPED
        if request.refusal:
            return not stopping
        if request.alone and not seen.reports[source].error:
            return True
        # A failed subtask is Paused too, and resumes by itself until its worker has seen the stop.
        since = max(request.at, self._since[source][1]) if stopping else request.at
        return seen.at >= since + link.timing.settle

    def _due(self, link: TaskLink, name: str, stage: ExpectedStage, seen: Survey) -> bool:
        source = link.record.names[name]
        request, report = self._requests.get(source), seen.reports[source]
        if request is None or not request.current or request.stage is not stage:
            return True
        if seen.at < max(request.at, self._since[source][1]) + link.timing.settle:
            return False
        if not (request.refusal or _defies(report, stage)):
            return False
        if request.obeyed:
            was, now = (
                ("stopped", "starting") if report.stage != "Running" else ("started", "stopping")
            )
            message = (
                f"someone {was} source {name} in DM, so the operator is {now} it again. "
                "To pause or resume a task, set spec.paused."
            )
            link.announce(link.ref, "Drift", message, warning=True)
        return True

    async def _ask(self, link: TaskLink, stage: ExpectedStage, sources: list[str]) -> None:
        refusal, careful = None, bool(link.record.memo.barrier)
        before = {source: self._requests.get(source) for source in sources}
        for source in sources:  # if the call fails, it may still have been taken
            self._requests[source] = _Request(stage=stage, at=0, alone=False, current=False)
        try:
            await link.client.operate(link.task, _VERBS[stage], sources)
        except DmRefused as error:
            refusal = error.with_traceback(None)
        for source, last in before.items():
            self._requests[source] = _Request(
                stage=stage,
                at=time.monotonic(),
                alone=last.obeyed if last else not careful,
                refusal=refusal,
            )


def _defies(report: DmReport, expected: ExpectedStage) -> bool:
    """A subtask that has failed is left to DM, which knows what is worth retrying."""
    if expected is ExpectedStage.STOPPED:
        return report.stage == "Running"
    return report.stage == "Stopped" or (report.stage == "Paused" and not report.error)


def _full(record: EngineState) -> bool:
    return record.config is not None and record.config.mode is Mode.FULL
