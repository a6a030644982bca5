"""The members of a record, grouped so that each distinct schema and change is examined once."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from dm_operator.mysql.names import Shard
from dm_operator.sharding.aspects import Aspects, aspects_of
from dm_operator.sharding.moves import Barrier, Move, move_of
from dm_operator.sharding.obstacles import Clash, Waiting
from dm_operator.sharding.record import Change, Record


@dataclass(eq=False)
class Group:
    """Shards that are accepted together: they make the same move, or stand at the same barrier."""

    record: Record
    barrier: Barrier | None = None
    moves: list[Move] = field(default_factory=list)
    shards: list[Shard] = field(default_factory=list)

    @property
    def statement(self) -> str:
        return self.moves[0].change.statement if self.moves else ""

    def waiting(self, waits_for: Iterable[Shard] = (), sources: Iterable[str] = ()) -> Waiting:
        return Waiting(
            table=self.record.table,
            shards=tuple(self.shards),
            statement=self.statement,
            waits_for=tuple(waits_for),
            sources=tuple(sorted(sources)),
        )

    def clash(
        self, cause: str, *remedies: str, columns: Iterable[str] = (), others: Iterable[Shard] = ()
    ) -> Clash:
        return Clash(
            table=self.record.table,
            shards=tuple(self.shards),
            statement=self.statement,
            cause=cause,
            remedies=remedies,
            columns=tuple(columns),
            others=tuple(others),
        )

    def outside(self) -> dict[str, list[Shard]]:
        """The other admitted members, by schema."""
        inside, found = set(self.shards), defaultdict(list)
        for shard, member in self.record.members.items():
            if member.schema and shard not in inside:
                found[member.schema].append(shard)
        return found

    def others(self, test: Callable[[Aspects], object]) -> list[Shard]:
        """Those of them whose schema passes `test`."""
        outside = self.outside()
        return sorted(
            shard for text in outside if test(aspects_of(text)) for shard in outside[text]
        )

    def holders(self, column: str) -> list[Shard]:
        return self.others(lambda schema: ("name", column.lower()) in schema)


def pending_groups(record: Record, *, pessimistic: bool) -> list[Group]:
    """Arrivals come first, so that no barrier passes without a shard that is already known."""
    examples: dict[tuple[str | None, Change], Move] = {}
    by_move: dict[Move, list[Shard]] = defaultdict(list)
    for shard, member in record.members.items():
        if member.pending:
            move = move_of(member.schema, member.pending)
            by_move[examples.setdefault(move.essence, move)].append(shard)
    groups: dict[Barrier | Move, Group] = {}
    for move in sorted(by_move, key=lambda move: move.start is not None):
        barrier = move.barrier(record.target_schema, everything=pessimistic)
        group = groups.setdefault(barrier or move, Group(record, barrier))
        group.moves.append(move)
        group.shards += by_move[move]
    return list(groups.values())
