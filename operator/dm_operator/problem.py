"""The one error that users read: a cause and its fix, under a reason that tools can match."""

from collections.abc import Sequence


class Problem(Exception):
    """`reason` is a CamelCase condition reason; `message` gives the cause, then the fix.

    A `transient` problem can heal by itself (`Reconciling`); any other needs a person (`Stalled`).
    """

    at = ""
    """The source transaction that it is about, if any."""

    def __init__(self, reason: str, message: str, transient: bool = False) -> None:
        super().__init__(reason, message, transient)
        self.reason = reason
        self.message = message
        self.transient = transient

    def __str__(self) -> str:
        return self.message

    def plain(self) -> "Problem":
        """Without its class and its traceback, so that it is sure to pickle."""
        problem = Problem(self.reason, self.message, self.transient)
        problem.at = self.at
        return problem


def listed(items: Sequence[object], most: int = 10) -> str:
    """For a message that must stay short."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
