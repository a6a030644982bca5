"""A cutover's durable state. Each change to a server is recorded before it is made."""

import contextlib
import json
from typing import Any, Self

from pydantic import Field

from dm_operator.api.cutover import CutoverSpec, CutoverState, CutoverStep
from dm_operator.api.memo import Hold
from dm_operator.api.model import Model, read_stored
from dm_operator.api.rules import Exclusion, TableRule
from dm_operator.api.source import Server
from dm_operator.mysql.accounts import Account
from dm_operator.mysql.names import CHECKPOINT_SCHEMA, TableName
from dm_operator.problem import Problem

VERSION = 1
TARGET = ""
"""Stands for the target where servers go by their DMSource's name."""

Positions = dict[str, dict[str, Any]]
"""By server, as `Position.to_json` gives them."""


class _Record(Model):
    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Closure(_Record):
    """What keeps the application off one server, and so what opening it has to restore."""

    read_only: tuple[bool, bool] | None = None
    """read_only and super_read_only as they were, if the freeze sets them."""
    accounts: tuple[Account, ...] = ()
    """Those that were not locked before."""
    events: tuple[TableName, ...] = ()
    """Those that were enabled."""
    exempt: Account | None = None
    """The task's account, which is granted the right to write under read_only."""


class Rules(_Record):
    tables: tuple[TableRule, ...]
    exclude: tuple[Exclusion, ...]


class Move(_Record):
    """A switch or a rollback under way. Edits made meanwhile do not change it."""

    step: CutoverStep
    back: bool
    spec: CutoverSpec
    generation: int
    deadline: float
    closing: dict[str, Closure] = Field(default_factory=dict)
    frozen_at: float = 0
    final: Positions = Field(default_factory=dict)
    """Where the side that is left has stopped."""
    start: Positions = Field(default_factory=dict)
    """Where the other side stood before it could take a write."""
    has_triggers: bool = False
    """The other side may have been given its triggers, so no stream may write there."""
    events: dict[str, tuple[TableName, ...]] = Field(default_factory=dict)
    """To enable on the other side."""
    reverse: dict[str, Rules] = Field(default_factory=dict)

    @property
    def hold(self) -> Hold:
        """For the streams that it drains."""
        if self.has_triggers or self.step is CutoverStep.STOPPING:
            return Hold.STOP
        return Hold.NONE if self.step is CutoverStep.THAWING else Hold.HURRY

    @property
    def can_be_undone(self) -> bool:
        return self.step not in (CutoverStep.OPENING, CutoverStep.REVERSING, CutoverStep.THAWING)


class Reverse(_Record):
    """The streams back to the sources."""

    start: dict[str, Any]
    rules: dict[str, Rules]
    since: float


class LateWrites(_Record):
    watched: Positions = Field(default_factory=dict)
    """How far the sources' binlogs have been searched."""
    tables: dict[str, tuple[TableName, ...]] = Field(default_factory=dict)
    gaps: tuple[str, ...] = ()
    """The sources that purged part of their binlog unsearched."""


class Failure(_Record):
    generation: int
    reason: str
    message: str


class CutoverRecord(_Record):
    version: int = VERSION
    state: CutoverState | None = None
    switches: int = 0
    servers: dict[str, Server] = Field(default_factory=dict)
    checkpoint_schema: str = CHECKPOINT_SCHEMA
    """Both are the task's, and are kept for when it or a DMSource is deleted."""
    verified: str = ""
    """The digest of the config under which a verification has matched, since any rollback."""
    move: Move | None = None
    failure: Failure | None = None
    closed: dict[str, Closure] = Field(default_factory=dict)
    """The side that the application has left."""
    reverse: Reverse | None = None
    late: LateWrites = LateWrites()
    service_was: str | None = None
    moved_at: float = 0
    downtime_seconds: float | None = None

    @classmethod
    def read(cls, text: str) -> Self:
        """Raises `Problem`."""
        with contextlib.suppress(ValueError, TypeError, KeyError):
            if json.loads(text)["version"] <= VERSION:
                return read_stored(cls, text)
            message = "a newer release wrote this cutover's record. Upgrade the operator."
            raise Problem("NewerFormat", message)
        raise Problem("CorruptRecord", "the cutover's status.record is unreadable. Restore it.")

    @property
    def text(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True)

    @property
    def switched(self) -> bool:
        """Whether the writes belong on the target."""
        return self.state in (CutoverState.SWITCHED, CutoverState.COMPLETED)

    def moving(self, step: CutoverStep, **changes: Any) -> Self:
        assert self.move
        return self.but(move=self.move.but(step=step, **changes))
