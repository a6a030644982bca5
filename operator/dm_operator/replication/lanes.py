"""Forming and merging lanes.

A lane is a set of tables at one binlog position. Most of the time there is only the main one. A
backfill, or a shard that waits for others, gets a lane of its own, and comes back when the two
stand at exactly the same position: so no change is applied twice, or not at all.
"""

from collections.abc import Iterable, Mapping
from functools import cmp_to_key

from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import MAIN, Lane, Phase, Tables
from dm_operator.mysql.names import TableName
from dm_operator.replication.tables.groups import Cascades


def loading(tables: Tables) -> set[int | None]:
    """The lanes that have a table to copy; None stands for the queue."""
    unfinished = (Phase.WAITING, Phase.COPYING)
    return {record.lane for record in tables.values() if record.phase in unfinished}


def earliest_first(ids: Iterable[int], lanes: Mapping[int, Lane]) -> list[int]:
    def compare(first: int, second: int) -> int:
        a, b = lanes[first].position, lanes[second].position
        assert a
        assert b
        return a.covers(b) - b.covers(a)

    return sorted(sorted(ids), key=cmp_to_key(compare))


def kin(catalog: Catalog, cascades: Cascades | None) -> set[TableName]:
    """The tables that cascades tie to the queued ones."""
    queued = catalog.of_lane(None, Phase.WAITING)
    return {member for name in queued for member in cascades.family(name)} if cascades else set()


def formed(catalog: Catalog, lane: int, cascades: Cascades | None) -> Edit:
    """The queued tables as a lane, with the main lane's tables that cascades tie to them."""
    queued = catalog.of_lane(None, Phase.WAITING)
    family = kin(catalog, cascades)
    tied = {name: r for name, r in catalog.of_lane(MAIN, Phase.LIVE).items() if name in family}
    tables = {name: record.but(lane=lane) for name, record in (queued | tied).items()}
    return Edit(tables=tables, lanes={lane: catalog.lanes[MAIN] if tied else Lane()})


def merged(catalog: Catalog, lane: int, *, into: int) -> Edit:
    """Names that the lane kept for tables that are gone fall to the main lane by themselves."""
    tables = {
        name: record.gone(into) if record.phase is Phase.ABSENT else record.but(lane=into)
        for name, record in catalog.of_lane(lane).items()
    }
    kept, gone = catalog.lanes[into], catalog.lanes[lane]
    joint = kept.but(journal=kept.journal or gone.journal, waits=None)
    return Edit(tables=tables, lanes={lane: None, into: joint})
