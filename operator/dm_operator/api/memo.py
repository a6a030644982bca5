"""What the operator notes beside the expected stages, so that any successor can carry on."""

from enum import StrEnum

from pydantic import ConfigDict

from dm_operator.api.model import Model, added
from dm_operator.api.task import Throttle


class UpdateAttempt(Model):
    """An update that passed its checks. Times are Unix seconds."""

    model_config = ConfigDict(extra="ignore")

    goal: str  # the digest of the config to write
    generation: int
    base: str | None  # the digest of the config under which the sources last ran
    stopping_since: float | None  # None while backing off
    timeouts: int = 0
    retry_at: float = 0
    late: tuple[str, ...] = ()  # the sources that missed the last timeout
    minor: bool = added(False)  # workers read it: see `TaskConfig.groundwork`


class Hold(StrEnum):
    """What a cutover asks of a task. Under any but the first, an edit has to wait."""

    NONE = "None"
    HURRY = "Hurry"
    STOP = "Stop"
    SWITCHED = "Switched"  # as STOP, but it outlasts the DMCutover

    @property
    def stops(self) -> bool:
        return self in (Hold.STOP, Hold.SWITCHED)


class Hurry(Throttle):
    """The same limits, while a cutover or a verification waits for the checkpoint to move."""


class Memo(Model):
    model_config = ConfigDict(extra="ignore")

    # Paused one by one. An edit that drops a source from the spec must not resume it meanwhile.
    held: tuple[str, ...] = ()
    attempt: UpdateAttempt | None = None
    deleting_since: float | None = None
    # Here rather than in the config, so that a change stops nothing. Workers read it.
    throttle: Throttle = added(Throttle())
    hold: Hold = added(Hold.NONE)

    @property
    def barrier(self) -> UpdateAttempt | None:
        """The attempt, while it keeps every source stopped."""
        attempt = self.attempt
        return attempt if attempt and attempt.stopping_since is not None else None
