"""A DMCutover: moving the application's writes from a task's sources to its target, and back."""

from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field

from dm_operator.api import times
from dm_operator.api.model import Model, ObjectName, rules
from dm_operator.api.status import Status

AccountName = Annotated[str, Field(min_length=1, max_length=300)]

_NEEDS_ACCOUNTS = "give accounts for the method LockAccounts, and for no other"


class CutoverState(StrEnum):
    PREPARED = "Prepared"
    SWITCHED = "Switched"
    ROLLED_BACK = "RolledBack"
    COMPLETED = "Completed"


class CutoverStep(StrEnum):
    """In order. Up to Opening, a switch or a rollback can still be undone, by Thawing."""

    CHECKING = "Checking"
    FREEZING = "Freezing"
    DRAINING = "Draining"
    STOPPING = "Stopping"
    FINISHING = "Finishing"
    OPENING = "Opening"
    REVERSING = "Reversing"
    THAWING = "Thawing"


class FreezeMethod(StrEnum):
    READ_ONLY = "ReadOnly"
    LOCK_ACCOUNTS = "LockAccounts"
    EXTERNAL = "External"


class ObjectKind(StrEnum):
    VIEWS = "Views"
    ROUTINES = "Routines"
    TRIGGERS = "Triggers"
    EVENTS = "Events"


class Freeze(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "(self.method == 'LockAccounts') == (has(self.accounts) && self.accounts != [])",
                _NEEDS_ACCOUNTS,
            )
        )
    )

    method: FreezeMethod
    """ReadOnly makes the whole server read-only. LockAccounts locks the listed accounts and ends
    their sessions. External means that you have stopped the writers."""
    accounts: tuple[AccountName, ...] = Field(default=(), max_length=100)
    """For LockAccounts: every account that writes the task's tables, as user@host."""
    timeout: str = Field(
        default="30s",
        max_length=32,
        pattern=times.DURATION,
        json_schema_extra=rules(("duration(self) > duration('0s')", "must be more than zero")),
    )
    """If the other side is not open by then, the freeze is undone and the cutover stalls."""

    @property
    def seconds(self) -> float:
        return times.seconds(self.timeout)


class ServiceRef(Model):
    name: str = Field(max_length=63, pattern=r"^[a-z]([-a-z0-9]*[a-z0-9])?$")
    """An ExternalName Service in the same namespace. It is created if it does not exist."""


class CutoverSpec(Model):
    """Which task's application to move, and where it should write."""

    task: ObjectName = Field(
        json_schema_extra=rules(("self == oldSelf", "task is immutable; create a new DMCutover"))
    )
    """A DMTask in the same namespace. Immutable."""
    state: CutoverState = CutoverState.PREPARED
    """Prepared changes nothing on a source. Switched moves the writes to the target, and
    RolledBack moves them back. Completed follows Switched, and gives up the way back."""
    freeze: Freeze
    """How to stop the application's writes on the side that it leaves."""
    objects: tuple[ObjectKind, ...] = Field(default=tuple(ObjectKind), max_length=4)
    """What to bring besides the tables. A name that the task's spec.exclude matches stays
    behind."""
    accounts: tuple[AccountName, ...] = Field(default=(), max_length=100)
    """Accounts to create on the target, as user@host, with their password hashes, grants and
    roles. Until the switch they can only read there."""
    reverse: bool = True
    """Keep the sources current after the switch, so that a rollback loses nothing. Where that is
    impossible, the cutover stalls until you set it to false."""
    allow_inconclusive: bool = False
    """Accept a verification that found no difference, but could not compare everything."""
    attempt: int | None = Field(default=None, ge=0)
    """A switch or a rollback that was undone is tried again after any edit. Raise this to make
    one."""
    service: ServiceRef | None = None
    """Pointed at the target's host by a switch, and back by a rollback."""


class CutoverStatus(Status):
    """Where the application's writes go."""

    state: CutoverState | None = None
    """The state reached."""
    step: CutoverStep | None = None
    """Present while it moves from one state to another."""
    downtime_seconds: float | None = None
    """Of the last switch or rollback, from the freeze until the other side could take writes."""
    reverse_lag_seconds: int | None = None
    """How far the old sources are behind the target. Absent when unknown."""
    record: str | None = None
    """The operator's own record of what it has done to the servers. Do not edit it."""


def reverse_name(task: str) -> str:
    """A reverse stream runs as a task under this name, which no DMTask can have."""
    return f"{task}/reverse"


def reverse_uid(cutover_uid: str, cutover: str, serial: int, source: str) -> str:
    return f"{cutover_uid}/{cutover}/{serial}/{source}"


def involved(name: str, uid: str) -> dict[str, str]:
    """The object that a task's Events belong to."""
    if "/" not in uid:
        return {"kind": "DMTask", "name": name, "uid": uid}
    cutover_uid, cutover, *_ = uid.split("/")
    return {"kind": "DMCutover", "name": cutover, "uid": cutover_uid}
