"""Finding the rules that match a table, without trying every one of thousands."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, TypeVar

from dm_operator.api.patterns import Area, NamePattern
from dm_operator.api.rules import TableMatch
from dm_operator.mysql.names import TableName

T = TypeVar("T")


class Matcher:
    """`field` is its place in the spec."""

    def __init__(self, match: TableMatch, field: str) -> None:
        def patterns(texts: list[str]) -> tuple[NamePattern, ...]:
            needed = [text for text in texts if text != "*"] or ["*"]
            return tuple(NamePattern(text, match.ignore_case) for text in needed)

        self.field = field
        self.area = Area(
            patterns([match.schema_, *(each.schema_ for each in match.also)]),
            patterns([match.table, *(each.table for each in match.also)]),
        )

    def schema(self, name: str) -> bool:
        return all(pattern.matches(name) for pattern in self.area.schema)

    def __call__(self, name: TableName) -> bool:
        if not name.table:  # a pattern for some tables must not catch the database by matching ""
            return self.area.table[0].text == "*" and self.schema(name.schema)
        return all(p.matches(name.table) for p in self.area.table) and self.schema(name.schema)


class RuleIndex(Generic[T]):
    """Rules in order. Most of a long list give names in full, so they are filed under those."""

    def __init__(self) -> None:
        self.entries: list[tuple[Matcher, T]] = []
        self._places: defaultdict[tuple[str, str], list[int]] = defaultdict(list)

    def add(self, matcher: Matcher, rule: T) -> None:
        schema, table = (
            next((pattern.text.lower() for pattern in part if pattern.literal), "")
            for part in (matcher.area.schema, matcher.area.table)
        )
        self._places[schema, table].append(len(self.entries))
        self.entries.append((matcher, rule))

    def matching(self, name: TableName) -> Iterator[tuple[Matcher, T]]:
        keys = {(s, t) for s in (name.schema.lower(), "") for t in (name.table.lower(), "")}
        places = sorted(place for key in keys for place in self._places.get(key, ()))
        return (self.entries[place] for place in places if self.entries[place][0](name))
