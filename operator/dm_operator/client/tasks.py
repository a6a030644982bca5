"""A DMTask as a client sees it, and the ways in which waiting for one can end badly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from dm_operator.api.questions import PREFIX
from dm_operator.api.status import Condition, ConditionType, TaskStatus
from dm_operator.api.task import Mode
from dm_operator.problem import Problem


@dataclass(frozen=True, kw_only=True)
class Task:
    """Of the spec it reads only what every release has, so it can watch a newer operator's."""

    namespace: str
    name: str
    uid: str
    generation: int
    resource_version: str
    deleting: bool
    mode: Mode
    paused: bool
    source_paused: Mapping[str, bool]  # in the spec's order
    nonces: frozenset[str]  # of its questions
    status: TaskStatus

    @classmethod
    def of(cls, body: Mapping[str, Any]) -> Self:
        metadata, spec = body["metadata"], body["spec"]
        try:
            status = TaskStatus.parse(body.get("status", {}))
        except Problem:
            raise Problem(
                "UnreadableStatus",
                f"cannot read the status of DMTask {metadata['namespace']}/{metadata['name']}. "
                "Upgrade this client to the operator's release.",
            ) from None
        names = metadata.get("annotations") or ()
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            generation=metadata["generation"],
            resource_version=metadata["resourceVersion"],
            deleting=bool(metadata.get("deletionTimestamp")),
            mode=Mode(spec.get("mode", Mode.ALL)),
            paused=bool(spec.get("paused")),
            source_paused={s["name"]: bool(s.get("paused")) for s in spec["sources"]},
            nonces=frozenset(n.removeprefix(PREFIX) for n in names if n.startswith(PREFIX)),
            status=status,
        )

    def __str__(self) -> str:
        return f"DMTask {self.namespace}/{self.name}"

    def holding(self, kind: ConditionType, generation: int) -> Condition | None:
        """The condition, if it is true of that generation or a later one."""
        found = self.status.condition(kind)
        true = found and found.status == "True" and found.observed_generation >= generation
        return found if true else None

    def wants_paused(self, source: str) -> bool:
        return self.paused or self.source_paused.get(source, False)


@dataclass(frozen=True, kw_only=True)
class Event:
    time: str
    warning: bool
    reason: str
    message: str


class _WaitError(Problem):
    """Its reason is its class's name."""

    def __init__(self, message: str) -> None:
        super().__init__(type(self).__name__, message)
        self.args = (message,)


class TimedOut(_WaitError):
    """The task goes on, and may still get there."""


class Impossible(_WaitError):
    """The task can never do what was asked."""


class NoSuchTask(_WaitError):
    """It did not exist when the wait began."""


class Deleted(_WaitError):
    """It is gone or going, whether or not another has taken its name."""


class Stalled(_WaitError):
    """It needs a person."""


class Aborted(_WaitError):
    """The client was closed, or someone else undid what was being waited for."""


def no_such_task(namespace: str, name: str) -> NoSuchTask:
    return NoSuchTask(
        f"DMTask {namespace}/{name} does not exist. Check the name and the namespace."
    )
