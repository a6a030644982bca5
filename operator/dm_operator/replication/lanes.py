"""Forming and merging lanes.

A lane is a set of tables at one binlog position. Most of the time there is only the main one. A
backfill, or a shard that waits for others, gets a lane of its own, and comes back when the two
stand at exactly the same position: so no change is applied twice, or not at all.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import cmp_to_key

from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.records import (
    MAIN,
    WHOLE,
    Copy,
    Lane,
    Phase,
    TableRecord,
    Tables,
)
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.tables.ranges import chunk_key
from dm_operator.replication.tables.tracked import TrackedTables


def loading(tables: Tables) -> set[int | None]:
    """The lanes that have a table to copy; None stands for the queue."""
    unfinished = (Phase.WAITING, Phase.COPYING)
    return {record.lane for record in tables.values() if record.phase in unfinished}


def in_doubt(catalog: Catalog) -> set[int | None]:
    """The lanes that have a table which is still to be compared or mended."""
    pending = {target for target, health in catalog.troubles.items() if not health.stalled}
    tables = catalog.tables.values() if pending else ()
    return {record.lane for record in tables if record.tracked and record.target in pending}


def earliest_first(ids: Iterable[int], lanes: Mapping[int, Lane]) -> list[int]:
    def compare(first: int, second: int) -> int:
        a, b = lanes[first].position, lanes[second].position
        assert a
        assert b
        return a.covers(b) - b.covers(a)

    return sorted(sorted(ids), key=cmp_to_key(compare))


def formed(catalog: Catalog, lane: int, work: Tables, group: Collection[TableName] = ()) -> Edit:
    """Queued and mending tables as a lane, with those of the main lane in their `group`."""
    tied = {name: r for name, r in catalog.of_lane(MAIN, Phase.LIVE).items() if name in group}
    tables = {name: record.but(lane=lane) for name, record in {**tied, **work}.items()}
    if lane in catalog.lanes:
        return Edit(tables=tables)
    has_rows = any(record.tracked for record in tables.values())
    return Edit(tables=tables, lanes={lane: catalog.lanes[MAIN] if has_rows else Lane()})


def mends(catalog: Catalog, source: str, lane: int) -> dict[TableName, TableRecord]:
    """The lane's tables that have a mend to begin, as they are once it has."""
    found = {}
    for target, health in catalog.troubles.items():
        for part in health.mend.ranges if health.mend else ():
            record = catalog.tables.get(part.shard.table) if part.shard.source == source else None
            if not (record and health.mend and record.mended < health.mend.serial):
                continue
            if (record.phase, record.lane, record.target) == (Phase.LIVE, lane, target):
                key = tuple(c.name for c in chunk_key(parse_create_table(record.definition)))
                same = part.changes == record.changes
                todo = part.todo if (key and same) or not part.todo else WHOLE
                fixing = same and bool(part.statements)
                copy = Copy(key=key, todo=todo, mending=health.mend.how, fixing=fixing)
                mending = record.but(phase=Phase.COPYING, copying=copy, mended=health.mend.serial)
                found[part.shard.table] = mending
    return found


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
