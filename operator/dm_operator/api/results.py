"""What a worker answers to a DMQuery, and `kubectl dm` prints as JSON."""

from enum import StrEnum

from pydantic import ConfigDict

from dm_operator.api.model import Model


class _Result(Model):
    model_config = ConfigDict(extra="ignore")


class Severity(StrEnum):
    BLOCKER = "Blocker"
    WARNING = "Warning"
    NOTE = "Note"


class Finding(_Result):
    severity: Severity
    object: str
    reason: str
    message: str


class PlannedTable(_Result):
    task: str
    source: str
    table: str
    target: str
    rows: int
    bytes: int
    """Both are the source's estimates."""


class Assessment(_Result):
    findings: tuple[Finding, ...] = ()
    tables: tuple[PlannedTable, ...] = ()

    @property
    def blocked(self) -> bool:
        return any(finding.severity is Severity.BLOCKER for finding in self.findings)


class TableState(StrEnum):
    """From the gravest to the mildest."""

    DIVERGED = "Diverged"
    MENDING = "Mending"
    WAITING_FOR_SHARDS = "WaitingForShards"
    LOADING = "Loading"
    QUEUED = "Queued"
    SUSPECT = "Suspect"
    SYNCING = "Syncing"
    COPIED = "Copied"


class SourceTable(_Result):
    source: str
    table: str
    state: TableState
    rows_copied: int


class TableReport(_Result):
    table: str
    """The target table."""
    state: TableState
    rows_copied: int
    last_matched: str | None = None
    message: str | None = None
    sources: tuple[SourceTable, ...] = ()


class TableList(_Result):
    tables: tuple[TableReport, ...] = ()


class RowValues(_Result):
    """A row as each side has it now. None stands for NULL."""

    table: str
    id: str
    columns: tuple[str, ...]
    source: tuple[str | None, ...] | None = None
    target: tuple[str | None, ...] | None = None
    differing: tuple[str, ...] = ()


class RowList(_Result):
    rows: tuple[RowValues, ...] = ()
