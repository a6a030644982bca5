"""Stops that leave tables in doubt, and what status says of the tables that are."""

from collections.abc import Collection, Mapping

from dm_operator.api.concerns import Cause, Concerns
from dm_operator.ledger.records import Doubt, Health, Tables
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem, listed

_TOLD_IN_FULL = 2


class Compromised(Problem):
    """Rows may be wrong already, so these target tables are compared once the task goes on.

    Without `targets`, all of the subtask's are.
    """

    def __init__(
        self, reason: str, message: str, cause: str, targets: Collection[TableName] = ()
    ) -> None:
        super().__init__(reason, message)
        self._doubt = Doubt(cause)
        self._targets = targets

    def doubts(self, tables: Tables) -> dict[TableName, Doubt]:
        written = {record.target for record in tables.values() if record.tracked}
        return dict.fromkeys(self._targets or written, self._doubt)


def concerns_of(troubles: Mapping[TableName, Health]) -> Concerns:
    diverged = {name: health for name, health in troubles.items() if health.difference}
    suspect = sorted(troubles.keys() - diverged.keys())
    return Concerns(
        suspect_tables=len(suspect),
        diverged_tables=len(diverged),
        divergence=_divergence(diverged) if diverged else "",
        mending=bool(diverged) and not any(health.stalled for health in diverged.values()),
        behind=_suspicion(suspect, troubles[suspect[0]]) if suspect else None,
    )


def _divergence(diverged: Mapping[TableName, Health]) -> str:
    names = sorted(diverged, key=lambda name: (not diverged[name].stalled, name))
    said = [
        f"{name} differs from its source: {diverged[name].difference}.{_because(diverged[name])}"
        for name in names[:_TOLD_IN_FULL]
    ]
    if others := names[_TOLD_IN_FULL:]:
        said.append(f"These tables differ too: {listed(others)}.")
    if not diverged[names[0]].stalled:
        return " ".join([*said, "The task is mending or comparing them again."])
    remedy = (
        "Run kubectl dm verify to see the rows, and kubectl dm repair to mend them. To copy a "
        "table again, raise reload.serial and name it in reload.tables. If the target is meant to "
        "keep rows that its sources no longer have, say so with a filter that ignores Delete."
    )
    return " ".join([*said, remedy])


def _suspicion(names: list[TableName], first: Health) -> Cause:
    message = f"the task is comparing {listed(names)} with the source.{_because(first)}"
    if first.obstacle:
        message += f" The last comparison had no result: {first.obstacle}"
    return Cause(reason="Comparing", message=message)


def _because(health: Health) -> str:
    return f" The cause for comparing it is that {health.doubt.cause}." if health.doubt else ""
