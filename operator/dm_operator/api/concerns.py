"""What keeps a running subtask from vouching for its tables. Workers say it; status shows it."""

from dm_operator.api.model import Model


class Cause(Model):
    reason: str
    message: str


class Concerns(Model):
    suspect_tables: int = 0
    diverged_tables: int = 0
    """Both are of the whole task."""
    divergence: str = ""
    """Which tables differ, and what to do."""
    mending: bool = False
    """The task is at work on every one of them."""
    behind: Cause | None = None
    """Why it has not caught up, however small its lag."""
    blocked: Cause | None = None
    """Why some tables cannot be copied, while the others sync."""
    throttled: str | None = None
    """Why spec.throttle is holding it back."""
    selects_nothing: bool = False
    unmatched: tuple[str, ...] | None = None
    """This source's rules that match none of its tables. None until it has looked."""
