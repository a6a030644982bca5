"""Which shard is in which state. However many shards there are, they are in few distinct states.

So a state is examined, changed and stored once, and all that a shard adds is its name and a number.
"""

import base64
import json
import zlib
from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, TypeVar

from dm_operator.mysql.names import Shard, TableName

S = TypeVar("S", bound=Hashable)


class Roster(Mapping[Shard, S]):
    """Immutable. `shards` are sorted, and each has at its place in `numbers` an index of `states`.

    States are distinct, in use, and in the order of their first shards: equal rosters look alike.
    """

    def __init__(
        self, shards: tuple[Shard, ...] = (), numbers: Sequence[int] = (), states: Sequence[S] = ()
    ) -> None:
        kept: dict[S, int] = {}
        renumbered = {n: kept.setdefault(states[n], len(kept)) for n in dict.fromkeys(numbers)}
        self.shards = shards
        self.numbers = tuple(map(renumbered.__getitem__, numbers))
        self.states = tuple(kept)

    @classmethod
    def of(cls, states: Mapping[Shard, S]) -> "Roster[S]":
        shards = tuple(sorted(states))
        return cls(shards, range(len(shards)), [states[shard] for shard in shards])

    def __getitem__(self, shard: Shard) -> S:
        at, end = self._place(shard)
        if at == end:
            raise KeyError(shard)
        return self.states[self.numbers[at]]

    def __iter__(self) -> Iterator[Shard]:
        return iter(self.shards)

    def __len__(self) -> int:
        return len(self.shards)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Roster) and vars(self) == vars(other)

    def having(self, states: Iterable[S]) -> tuple[Shard, ...]:
        """The shards in any of these states, sorted."""
        wanted = set(states)
        chosen = [state in wanted for state in self.states]
        return tuple(compress(self.shards, map(chosen.__getitem__, self.numbers)))

    def put(self, shard: Shard, state: S) -> "Roster[S]":
        at, end = self._place(shard)
        shards = self.shards if at < end else (*self.shards[:at], shard, *self.shards[at:])
        numbers = (*self.numbers[:at], len(self.states), *self.numbers[end:])
        return Roster(shards, numbers, (*self.states, state))

    def without(self, gone: Collection[Shard]) -> "Roster[S]":
        stays = [shard not in gone for shard in self.shards]
        shards, numbers = compress(self.shards, stays), compress(self.numbers, stays)
        return Roster(tuple(shards), tuple(numbers), self.states)

    def mapped(self, change: Callable[[S], S]) -> "Roster[S]":
        return Roster(self.shards, self.numbers, [*map(change, self.states)])

    def _place(self, shard: Shard) -> tuple[int, int]:
        """Its slice of `shards`, which is empty where it would go."""
        at = bisect_left(self.shards, shard)
        return at, at + (self.shards[at : at + 1] == (shard,))

    def to_json(self) -> dict[str, str]:
        """All but the states."""
        return {"shards": _pack_names(self.shards), "numbers": _pack(self.numbers)}

    @classmethod
    def from_json(cls, stored: Any, states: Sequence[S]) -> "Roster[S]":
        shards, numbers = _unpack_names(stored["shards"]), _unpack(stored["numbers"])
        if len(shards) != len(numbers):
            raise ValueError("not one state for each shard")
        return cls(shards, numbers, states)


def _pack(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _unpack(text: str) -> Any:
    try:
        return json.loads(zlib.decompress(base64.b64decode(text)))
    except zlib.error as error:
        raise ValueError(error) from None


# The names change only when a shard comes or goes.
@lru_cache(maxsize=64)
def _pack_names(shards: tuple[Shard, ...]) -> str:
    rows = [(shard.source, *shard.table) for shard in shards]
    return _pack([list(_shortened(column)) for column in zip(*rows, strict=True)])


@lru_cache(maxsize=64)
def _unpack_names(text: str) -> tuple[Shard, ...]:
    rows = zip(*map(_completed, _unpack(text)), strict=True)
    return tuple(Shard(source, TableName(schema, table)) for source, schema, table in rows)


def _shortened(names: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each as (letters shared with the one before, the rest): numbered names then repeat."""
    last = ""
    for name in names:
        shared = len(last)
        while not name.startswith(last[:shared]):
            shared -= 1
        yield shared, name[shared:]
        last = name


def _completed(shortened: Iterable[tuple[int, str]]) -> Iterator[str]:
    name = ""
    for shared, rest in shortened:
        name = name[:shared] + rest
        yield name
