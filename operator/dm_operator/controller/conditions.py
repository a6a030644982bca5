"""Ready, Reconciling and Stalled come from one value, so that they can never disagree."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from dm_operator.api import times
from dm_operator.api.status import Condition, ConditionType, Status
from dm_operator.problem import Problem

MESSAGE_LIMIT = 2048


class ConditionValue(NamedTuple):
    kind: ConditionType
    holds: bool
    reason: str
    message: str = ""


@dataclass(frozen=True)
class Readiness:
    kind: ConditionType  # the one of the three that holds
    reason: str
    message: str
    trouble: bool = False  # something is wrong, as opposed to under way

    @classmethod
    def of(cls, problem: Problem, prefix: str = "") -> Self:
        kind = ConditionType.RECONCILING if problem.transient else ConditionType.STALLED
        return cls(kind, problem.reason, prefix + problem.message, trouble=True)

    @classmethod
    def working(cls, reason: str, message: str) -> Self:
        return cls(ConditionType.RECONCILING, reason, message)

    def values(self) -> list[ConditionValue]:
        messages = dict.fromkeys((ConditionType.READY, self.kind), self.message)
        return [
            ConditionValue(kind, kind is self.kind, self.reason, messages.get(kind, ""))
            for kind in (ConditionType.READY, ConditionType.RECONCILING, ConditionType.STALLED)
        ]


def conditions(
    values: Iterable[ConditionValue], before: Status, *, generation: int, now: float
) -> tuple[Condition, ...]:
    stamp = times.stamp(now)

    def since(value: ConditionValue) -> str:
        old = before.condition(value.kind)
        return old.last_transition_time if old and old.status == str(value.holds) else stamp

    return tuple(
        Condition(
            type=value.kind.value,
            status="True" if value.holds else "False",
            reason=value.reason,
            message=value.message[:MESSAGE_LIMIT],
            observed_generation=generation,
            last_transition_time=since(value),
        )
        for value in values
    )
