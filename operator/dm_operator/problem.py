"""The one error that users read: a cause and its fix, under a reason that tools can match."""


class Problem(Exception):
    """`reason` is a CamelCase condition reason; `message` gives the cause, then the fix.

    A `transient` problem can heal by itself (`Reconciling`); any other needs a person (`Stalled`).
    """

    def __init__(self, reason: str, message: str, transient: bool = False) -> None:
        super().__init__(reason, message, transient)
        self.reason = reason
        self.message = message
        self.transient = transient

    def __str__(self) -> str:
        return self.message
