"""What keeps a running subtask from vouching for its tables. Workers say it; status shows it."""

from dm_operator.api.model import Model
from dm_operator.api.status import NotCopied


class Cause(Model):
    reason: str
    message: str
    at: str = ""
    """The transaction that it is about, if any."""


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
    not_copied: NotCopied | None = None
    selects_nothing: bool = False
    unmatched: tuple[str, ...] | None = None
    """This source's rules that match none of its tables. None until it has looked."""
