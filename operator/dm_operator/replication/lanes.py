"""Forming and merging lanes.

A lane is a set of tables at one binlog position. Most of the time there is only the main one. A
backfill, or a shard that waits for others, gets a lane of its own, and comes back when the two
stand at exactly the same position: so no change is applied twice, or not at all.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import cmp_to_key

from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import MAIN, Lane, Phase, TableRecord, Tables
from dm_operator.mysql.names import TableName
from dm_operator.replication.tables.tracked import TrackedTables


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


def formed(catalog: Catalog, lane: int, group: Collection[TableName] = ()) -> Edit:
    """The queued tables as a lane, with those of the main lane that are in their `group`."""
    queued = catalog.of_lane(None, Phase.WAITING)
    tied = {name: r for name, r in catalog.of_lane(MAIN, Phase.LIVE).items() if name in group}
    tables = {name: record.but(lane=lane) for name, record in (queued | tied).items()}
    return Edit(tables=tables, lanes={lane: catalog.lanes[MAIN] if tied else Lane()})


def parked(tables: TrackedTables, number: int, lane: Lane) -> Edit:
    """The shard that the lane waits for, with its group, as that lane."""
    assert lane.waits
    name = lane.waits.table
    members = {
        name: tables.records.get(name) or TableRecord(phase=Phase.ABSENT, target=lane.waits.target)
    }
    members |= {n: record for n in tables.groups.of(name) if (record := tables.tracked(n))}
    return Edit(tables={n: r.but(lane=number) for n, r in members.items()}, lanes={number: lane})


def merged(catalog: Catalog, lane: int, *, into: int) -> Edit:
    """Names that the lane kept for tables that are gone fall to the main lane by themselves."""
    tables = {
        name: record.gone(into) if record.phase is Phase.ABSENT else record.but(lane=into)
        for name, record in catalog.of_lane(lane).items()
    }
    kept, gone = catalog.lanes[into], catalog.lanes[lane]
    joint = kept.but(journal=kept.journal or gone.journal, waits=None)
    return Edit(tables=tables, lanes={lane: None, into: joint})
