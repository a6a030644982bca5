"""What a subtask tells people while it carries on. Each notice becomes an Event."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import TableSchema
from dm_operator.mysql.tokens import END, scan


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
        message=f"{name} is named like a helper table of gh-ost or pt-online-schema-change, so "
        "its rows are not copied. If it is a table in its own right, rename it.",
    )


def computed_in_utc(name: TableName, schema: TableSchema) -> list[Notice]:
    """For the stored generated columns that may depend on the writing session's time zone."""
    zoned = {quote(column.name).lower() for column in schema.columns if column.type == "timestamp"}
    found = []
    for column in schema.columns:
        tokens = pairwise([*scan(column.generated or ""), END])
        if any(token.text.lower() in zoned and then.key != "IS" for token, then in tokens):
            zoned.add(quote(column.name).lower())
            found += [column.name] * (column.stored and column.type != "timestamp")
    return [
        Notice(
            reason="ComputedInUTC",
            message=f"{name}.{quote(column)} is generated from a TIMESTAMP, and the target "
            "computes it in UTC. If the source's writers use another time zone, its values may "
            "differ on the target, and verify will not notice. Compare them yourself, or make the "
            "column VIRTUAL on the target.",
            warning=True,
        )
        for column in found
    ]
