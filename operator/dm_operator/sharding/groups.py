"""The members of a record, grouped so that each distinct schema and change is examined once."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from dm_operator.mysql.names import Shard
from dm_operator.sharding.aspects import Aspects, aspects_of
from dm_operator.sharding.moves import Barrier, Move, move_of
from dm_operator.sharding.obstacles import Clash, Waiting
from dm_operator.sharding.record import Change, Member, MergeRecord


@dataclass(eq=False)
class Group:
    """Shards that are accepted together: they make the same move, or stand at the same barrier."""

    record: MergeRecord
    barrier: Barrier | None = None
    moves: list[Move] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    """The states of its shards. No other shard is in one of them."""

    @property
    def shards(self) -> tuple[Shard, ...]:
        return self.record.members.having(self.members)

    @property
    def statement(self) -> str:
        return self.moves[0].change.statement if self.moves else ""

    def waiting(self, waits_for: Iterable[Member] = (), sources: Iterable[str] = ()) -> Waiting:
        return Waiting(
            table=self.record.table,
            shards=self.shards,
            statement=self.statement,
            waits_for=self.record.members.having(waits_for),
            sources=tuple(sorted(sources)),
        )

    def clash(
        self, cause: str, *remedies: str, columns: Iterable[str] = (), others: Iterable[Member] = ()
    ) -> Clash:
        return Clash(
            table=self.record.table,
            shards=self.shards,
            statement=self.statement,
            cause=cause,
            remedies=remedies,
            columns=tuple(columns),
            others=self.record.members.having(others),
        )

    def outside(self) -> dict[str, list[Member]]:
        """The other admitted members, by schema."""
        inside, found = set(self.members), defaultdict(list)
        for member in self.record.members.states:
            if member.schema and member not in inside:
                found[member.schema].append(member)
        return found

    def others(self, test: Callable[[Aspects], object]) -> list[Member]:
        """Those of them whose schema passes `test`."""
        outside = self.outside()
        return [member for text in outside if test(aspects_of(text)) for member in outside[text]]

    def holders(self, column: str) -> list[Member]:
        return self.others(lambda schema: ("name", column.lower()) in schema)


def pending_groups(record: MergeRecord, *, pessimistic: bool) -> list[Group]:
    """Arrivals come first, so that no barrier passes without a shard that is already known."""
    examples: dict[tuple[str | None, Change], Move] = {}
    by_move: dict[Move, list[Member]] = defaultdict(list)
    for member in record.members.states:
        if member.pending:
            move = move_of(member.schema, member.pending)
            by_move[examples.setdefault(move.essence, move)].append(member)
    groups: dict[Barrier | Move, Group] = {}
    for move in sorted(by_move, key=lambda move: move.start is not None):
        barrier = move.barrier(record.target_schema, everything=pessimistic)
        group = groups.setdefault(barrier or move, Group(record, barrier))
        group.moves.append(move)
        group.members += by_move[move]
    return list(groups.values())
