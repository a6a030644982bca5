"""The groups into which foreign keys tie a source's tables.

The binlog leaves out what a cascade changed, so the target must repeat the cascade. It gets the
same result only if a group's tables stand at one position and change in the source's order.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Self

from dm_operator.ledger.records import Tables
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import ForeignKey


class Groups:
    def __init__(self, keys: Mapping[TableName, Iterable[ForeignKey]]) -> None:
        self._neighbours: dict[TableName, set[TableName]] = defaultdict(set)
        self._children: dict[TableName, set[TableName]] = defaultdict(set)
        self._parents: dict[TableName, set[TableName]] = defaultdict(set)
        self._columns: dict[TableName, set[str]] = defaultdict(set)
        for child, its_keys in keys.items():
            for key in its_keys:
                if key.cascades or key.parent in keys:
                    self._neighbours[child].add(key.parent)
                    self._neighbours[key.parent].add(child)
                if key.cascades:
                    self._children[key.parent].add(child)
                    self._parents[child].add(key.parent)
                    self._columns[key.parent].update(map(str.lower, key.parent_columns))

    @classmethod
    def among(cls, tables: Tables) -> Self:
        return cls({name: record.foreign_keys for name, record in tables.items()})

    def of(self, table: TableName) -> set[TableName]:
        """All that foreign keys link to the table, itself included; empty if none cascades."""
        linked = _reach(table, self._neighbours)
        return linked if any(member in self._children for member in linked) else set()

    def descendants(self, table: TableName) -> set[TableName]:
        """The table, and all that a change of it can reach."""
        return _reach(table, self._children)

    def children(self, table: TableName) -> set[TableName]:
        return self._children.get(table, set())

    def ancestors(self, table: TableName) -> set[TableName]:
        """All whose changes can reach the table. It is one of them only in a cycle."""
        parents = self._parents.get(table, ())
        return {found for parent in parents for found in _reach(parent, self._parents)}

    def cascading_columns(self, table: TableName) -> frozenset[str]:
        """The columns, in lower case, whose change or deletion cascades."""
        return frozenset(self._columns.get(table, ()))


def _reach(start: TableName, edges: dict[TableName, set[TableName]]) -> set[TableName]:
    found, frontier = {start}, [start]
    while frontier:
        new = edges.get(frontier.pop(), set()) - found
        found |= new
        frontier += new
    return found
