"""What a subtask tells people while it carries on. Each notice becomes an Event."""

from collections.abc import Callable
from dataclasses import dataclass

from dm_operator.mysql.names import TableName


@dataclass(frozen=True, kw_only=True)
class Notice:
    """Becomes a Kubernetes Event on the task."""

    reason: str
    message: str
    warning: bool = False


Notify = Callable[[Notice], None]

_REMEMBERED = 1000


def once_each(send: Notify) -> Notify:
    sent: set[Notice] = set()

    def notify(notice: Notice) -> None:
        if len(sent) > _REMEMBERED:
            sent.clear()
        if notice not in sent:
            sent.add(notice)
            send(notice)

    return notify


def helper_table(name: TableName) -> Notice:
    return Notice(
        reason="OnlineSchemaChange",
        message=f"{name} belongs to an online schema change, so its rows are not copied. The "
        "change reaches the target when the tool puts its new table in place.",
    )


def overridden(at: str) -> Notice:
    message = f"the transaction {at} was skipped or replaced, as an override asks."
    return Notice(reason="Overridden", message=message, warning=True)
