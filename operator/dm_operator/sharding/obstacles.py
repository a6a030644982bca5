"""Why a shard is parked. Always recomputed and never stored, so it clears when its cause does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.problem import listed

_some = partial(listed, most=3)

RELOAD = "copy the table again by naming it in spec.reload and raising reload.serial"
REDEFINE = f"give all shards the same definition and {RELOAD}"
BY_HAND = "alter the target yourself and skip this statement with a filters[].ignoreSQL rule"
MATCH = "alter the other shards to match"


def _subject(shards: Sequence[Shard], statement: str) -> str:
    if not shards:
        return "the shards agree on a new definition"
    return (
        f'{_some(shards)} ran "{statement}"'
        if statement
        else f"{_some(shards)} would write to this table"
    )


@dataclass(frozen=True, kw_only=True)
class Waiting:
    """`shards` ran `statement` ("" for none). `sources` are yet to register."""

    table: TableName
    shards: tuple[Shard, ...]
    statement: str
    waits_for: tuple[Shard, ...] = ()
    sources: tuple[str, ...] = ()

    @property
    def message(self) -> str:
        awaited = [_some(self.waits_for), *(f"source {name} to start" for name in self.sources)]
        whom = " and ".join(filter(None, awaited)) or "the target"
        return f"{self.table}: {_subject(self.shards, self.statement)}; waiting for {whom}."


@dataclass(frozen=True, kw_only=True)
class Clash:
    """`shards` are held up by `cause`, on the other side of which are `others`."""

    table: TableName
    shards: tuple[Shard, ...]
    statement: str
    cause: str
    remedies: tuple[str, ...]
    columns: tuple[str, ...] = ()
    others: tuple[Shard, ...] = ()

    @property
    def message(self) -> str:
        columns = ", ".join(map(quote, self.columns[:10]))
        where = f"{self.table}, column {columns}" if columns else self.table
        others = f" Other shards involved: {_some(self.others)}." if self.others else ""
        return (
            f"{where}: {_subject(self.shards, self.statement)}, but {self.cause}.{others} "
            f"To go on, {', or '.join(self.remedies)}."
        )
