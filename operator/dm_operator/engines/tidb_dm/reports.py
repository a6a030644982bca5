"""Reads DM's status entries. This is where a report is judged to mean "has stopped", or not."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from dm_operator.api.concerns import Cause, Concerns
from dm_operator.api.status import (
    CAUGHT_UP_SECONDS,
    MOST_LISTED,
    TEXT_LIMIT,
    LoadProgress,
    MergeStatus,
    PendingChange,
    Stage,
    Unit,
)
from dm_operator.engines.interface import SubtaskProgress
from dm_operator.mysql.errors import without_values
from dm_operator.problem import Problem

_BINLOG = re.compile(r"\(.*\.(\d+), (\d+)\)")
# Lost connections, which DM retries by itself.
_HEALS = re.compile(
    r"code=1000[23]\b|connection (refused|reset|was bad)|(bad|invalid) connection|i/o timeout"
)
# DM quotes the statement that failed with its arguments, and then the server's own error.
_SERVER_ERROR = re.compile(r"Error (\d+)(?: \(\w+\))?: (.*?)(?=, Workaround: |$)")
_ROWS = re.compile(
    r"(?:(?<=failed: )|(?<=statement: ))\W*(?:INSERT|REPLACE|UPDATE|DELETE)\b.*?(?=, RawCause: |$)"
    r"|\b(?:args|values?|rows?|data)(?::| =|=) ?\[.*?(?=, RawCause: |$)",
    re.IGNORECASE,
)

NEEDS_NEWER_DM = "MySQL 8.4 and later need DM 8.5.6 or later"
_NO_SOURCE_POSITION = Cause(
    reason="Behind",
    message="DM cannot read the source's binlog position, so it does not know how far behind it "
    f"is. Look for the cause in the dm-worker's log. {NEEDS_NEWER_DM}.",
)
_MAY_BE_IN_CONFLICT = Cause(
    reason="Behind",
    message="DM's checkpoint is behind the source, and DM does not show whether an optimistic "
    "shard conflict holds it there. Run kubectl dm wait --for=caught-up. If that does not end, "
    "look for the conflict with dmctl shard-ddl-lock.",
)

Coordinates = tuple[int, int]  # a binlog file's number, and an offset in it


@dataclass(frozen=True, kw_only=True)
class DmReport:
    """The default is for a source that DM says nothing of: unknown, and so not stopped."""

    stage: str = ""
    unit: str = ""
    worker: str | None = None
    error: str | None = None
    lock: str | None = None
    detail: Mapping[str, Any] = field(default_factory=dict)  # the unit's own status

    @classmethod
    def read(cls, entry: Mapping[str, Any]) -> Self:
        unit = entry.get("unit") or ""
        return cls(
            stage=entry.get("stage") or "",
            unit=unit,
            worker=entry.get("worker_name") or None,
            error=_without_values(" ".join((entry.get("error_msg") or "").split())) or None,
            lock=entry.get("unresolved_ddl_lock_id") or None,
            detail=entry.get(f"{unit.lower()}_status") or {},
        )

    def finished(self, *, full: bool) -> bool:
        """Finished also shows for a moment between two units, when the next is about to run."""
        return full and (self.stage, self.unit) == ("Finished", "Load")

    def halted(self, *, full: bool) -> bool:
        return self.stage in ("Paused", "Stopped") or self.finished(full=full)

    def at_work(self, *, full: bool) -> bool:
        return self.stage == "Running" or self.finished(full=full)

    @property
    def known(self) -> bool:
        return self.stage not in ("", "InvalidStage", "New")

    @property
    def has_checkpoint(self) -> bool:
        """A subtask that DM builds without a checkpoint begins with Dump."""
        return self.unit in ("Load", "Sync")

    @property
    def in_shard_ddl(self) -> bool:
        return bool(
            self.lock or self.detail.get("unresolved_groups") or self.detail.get("blocking_ddls")
        )

    @property
    def source_at(self) -> Coordinates | None:
        return _coordinates(self.detail.get("master_binlog"))

    @property
    def target_at(self) -> Coordinates | None:
        """The last checkpoint that DM has flushed."""
        return _coordinates(self.detail.get("syncer_binlog"))


def stage_of(report: DmReport, *, full: bool, stopping: bool) -> Stage:
    if stopping and report.halted(full=full):
        return Stage.PAUSED
    if report.finished(full=full):
        return Stage.FINISHED
    if report.error:
        failed = report.stage == "Paused" and not _HEALS.search(report.error)
        return Stage.FAILED if failed else Stage.PENDING
    if report.stage in ("Paused", "Stopped"):
        return Stage.PAUSED
    if report.stage in ("Pausing", "Stopping"):
        return Stage.PAUSING
    return Stage.RUNNING if report.stage == "Running" else Stage.PENDING


def problem_of(report: DmReport, stage: Stage) -> Problem | None:
    if not report.error:
        return None
    said = f"DM reports: {report.error[:TEXT_LIMIT]}"
    if stage is Stage.FAILED:
        return Problem("SubtaskFailed", f"{said} Once that is fixed, pause and resume the task.")
    return Problem("SubtaskInterrupted", said, transient=True)


def position_of(report: DmReport, *, full: bool, optimistic: bool) -> SubtaskProgress | None:
    detail = report.detail
    if report.unit == "Sync":
        return _sync_position(report, optimistic=optimistic)
    if report.unit == "Dump":
        rows, total = (int(detail.get(k) or 0) for k in ("finished_rows", "estimate_total_rows"))
        load = LoadProgress(rows=0, total_rows=total, percent=0)
        text = f"Dump: {rows} of about {total} rows"
        return SubtaskProgress(unit=Unit.LOAD, text=text, loaded=False, caught_up=False, load=load)
    if report.unit == "Load":
        done, size, speed = (detail.get(k) or 0 for k in ("finished_bytes", "total_bytes", "bps"))
        loaded = report.finished(full=full)
        load = LoadProgress(
            rows=0,
            total_rows=0,
            percent=100 if loaded else round(min(100, 100 * done / max(1, size)), 1),
            eta_seconds=round(max(0, size - done) / speed) if speed and not loaded else None,
        )
        text = f"Load: {done} of {size} bytes"
        return SubtaskProgress(unit=Unit.LOAD, text=text, loaded=loaded, caught_up=False, load=load)
    return None


def _sync_position(report: DmReport, *, optimistic: bool) -> SubtaskProgress:
    """DM's lag is that of the rows in flight, so it leaves out whatever waits for other shards."""
    detail, source, target = report.detail, report.source_at, report.target_at
    lag = detail.get("seconds_behind_master") if report.stage == "Running" else None
    near = bool(detail.get("synced") or (source and target and source[0] <= target[0] + 1))
    lag = lag if lag or (near and not report.in_shard_ddl) else None
    doubt = None
    if report.stage == "Running" and not (detail.get("synced") or (lag or 0) > CAUGHT_UP_SECONDS):
        # Other tables flow past one that is in conflict, so only the checkpoint tells.
        doubt = _MAY_BE_IN_CONFLICT if optimistic else None
        doubt = doubt if detail.get("master_binlog") else _NO_SOURCE_POSITION
    lag = None if doubt else lag
    return SubtaskProgress(
        unit=Unit.SYNC,
        text=detail.get("syncer_binlog_gtid") or detail.get("syncer_binlog") or "",
        loaded=True,
        caught_up=lag is not None and lag <= CAUGHT_UP_SECONDS and not report.in_shard_ddl,
        lag_seconds=lag,
        concerns=Concerns(behind=doubt),
    )


def merges_of(reports: Mapping[str, DmReport]) -> tuple[MergeStatus, ...]:
    """Shard DDL that waits, within a source or for other sources."""
    tables: dict[str, list[PendingChange]] = {}
    for source, report in reports.items():
        groups = report.detail.get("unresolved_groups") or ()
        for group in groups:
            change = _change(group["ddl_list"], group["synced"], group["unsynced"])
            tables.setdefault(group["target"], []).append(change)
        if report.in_shard_ddl and not groups:
            # A lock's id is the task's name, a hyphen and the quoted table.
            _, quote, table = (report.lock or "").partition("`")
            free = [name for name, other in reports.items() if not other.in_shard_ddl]
            change = _change(report.detail.get("blocking_ddls"), [source], free)
            tables.setdefault(quote + table or "(unknown)", []).append(change)
    return tuple(
        MergeStatus(table=table.replace("`", ""), pending=tuple(changes[:MOST_LISTED]))
        for table, changes in sorted(tables.items())
    )


def _change(*lists: Iterable[str] | None) -> PendingChange:
    ddls, shards, awaited = (tuple(items or ())[:MOST_LISTED] for items in lists)
    return PendingChange(statement="; ".join(ddls)[:TEXT_LIMIT], shards=shards, waiting_for=awaited)


def _coordinates(text: str | None) -> Coordinates | None:
    found = _BINLOG.fullmatch(text or "")
    return (int(found[1]), int(found[2])) if found else None


def _without_values(error: str) -> str:
    error = _SERVER_ERROR.sub(lambda m: f"Error {m[1]}: {without_values(int(m[1]), m[2])}", error)
    return _ROWS.sub("[values withheld]", error)
