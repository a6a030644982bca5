"""What DM has of one task at one moment, and how that differs from what we last wrote."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from dm_operator.api.config import TaskConfig
from dm_operator.engines.tidb_dm import sources
from dm_operator.engines.tidb_dm.layout import Layout
from dm_operator.engines.tidb_dm.link import TaskLink, mark
from dm_operator.engines.tidb_dm.reports import DmReport
from dm_operator.engines.tidb_dm.state import EngineState
from dm_operator.problem import Problem


class Drift(StrEnum):
    DELETED = "deleted"  # by someone else
    EDITED = "edited"
    REMOVED = "removed"  # by us, and DM then refused to create it again
    UNKNOWN = "unknown"  # adopted, or updated with no word of the outcome


@dataclass(frozen=True, kw_only=True)
class Survey:
    at: float  # monotonic, from before DM was asked
    task: Layout | None
    reports: Mapping[str, DmReport]  # for each subtask that DM has, by its name for the source

    @property
    def optimistic(self) -> bool:
        return self.task is not None and self.task.settings.shard_mode == "optimistic"

    def drift(self, record: EngineState) -> Drift | None:
        if record.config is None or record.intent:
            return None
        if record.fingerprint is None:
            return Drift.UNKNOWN if self.task else Drift.REMOVED
        if self.task is None:
            return Drift.DELETED
        return Drift.EDITED if self.task.fingerprint != record.fingerprint else None

    def by_source(self, record: EngineState) -> dict[str, DmReport]:
        """The reports, by the DMSources' names."""
        return {n: self.reports[s] for n, s in record.names.items() if s in self.reports}

    def shows_a_run(self) -> bool:
        """Whoever started it. A subtask that has only been built is Stopped, or has no unit."""
        return self.task is not None and any(
            (report.has_checkpoint and self.task.settings.mode != "incremental")
            or (report.known and report.stage != "Stopped" and report.unit in ("Dump", "Sync"))
            for report in self.reports.values()
        )


async def survey(link: TaskLink) -> Survey:
    at = time.monotonic()
    task = await link.client.task(link.task)
    reports = await link.client.reports(link.task) if task else {}
    parts = task.parts if task else ()
    return Survey(at=at, task=task, reports={s: reports.get(s, DmReport()) for s in parts})


async def login_mark(link: TaskLink, config: TaskConfig) -> str:
    return mark(await link.endpoint(config.target), link.task)


async def stale_logins(link: TaskLink, config: TaskConfig) -> tuple[str, ...]:
    """DM holds copies of the Secrets. These are the servers whose copy is out of date."""
    stale = []
    try:
        now = await login_mark(link, config)
        if link.noted("target", link.task) is None:
            await link.note("target", link.task, value=now)
        stale += ["the target"] if link.noted("target", link.task) != now else []
    except Problem as problem:
        _unless_secret(problem)
    for source in config.sources:
        try:
            diff = await sources.inspect(link, source)
        except Problem as problem:
            if problem.transient:
                _unless_secret(problem)
                continue
        else:
            if diff.need is sources.Need.NOTHING:
                if diff.endpoint and link.noted("source", diff.name) is None:
                    await link.note("source", diff.name, value=diff.mark)
                continue
        stale.append(f"source {source.name}")
    return tuple(stale)


def _unless_secret(problem: Problem) -> None:
    """A missing Secret is no fault of a task that runs on DM's copy."""
    if "Secret" not in problem.reason:
        raise problem
