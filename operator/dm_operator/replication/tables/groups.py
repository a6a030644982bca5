"""Which tables a foreign key's cascade ties together.

The binlog leaves out what a cascade changed, so the target must repeat the cascade. It gets the
same result only if parents and children stand at one position and change in the source's order.
"""

from collections import defaultdict
from collections.abc import Iterable

from dm_operator.mysql.inspect import Reference
from dm_operator.mysql.names import TableName


class Cascades:
    def __init__(self, references: Iterable[Reference]) -> None:
        self._neighbours: dict[TableName, set[TableName]] = defaultdict(set)
        self._children: dict[TableName, set[TableName]] = defaultdict(set)
        self._columns: dict[TableName, set[str]] = defaultdict(set)
        for child, parent, column, cascades in references:
            self._neighbours[child].add(parent)
            self._neighbours[parent].add(child)
            if cascades:
                self._children[parent].add(child)
                self._columns[parent].add(column.lower())

    def family(self, table: TableName) -> set[TableName]:
        """All that foreign keys link to the table, itself included; empty if none cascades."""
        linked = _reach(table, self._neighbours)
        return linked if any(member in self._children for member in linked) else set()

    def descendants(self, table: TableName) -> set[TableName]:
        """The table, and all that a change of it can reach."""
        return _reach(table, self._children)

    def triggers(self, table: TableName) -> frozenset[str]:
        """The columns, in lower case, whose change or deletion cascades."""
        return frozenset(self._columns.get(table, ()))


def _reach(start: TableName, edges: dict[TableName, set[TableName]]) -> set[TableName]:
    found, frontier = {start}, [start]
    while frontier:
        new = edges.get(frontier.pop(), set()) - found
        found |= new
        frontier += new
    return found
