"""Loading a lane's tables, so that they end up exact at the lane's position.

A snapshot dies with its worker, and the next one is later. So each round first brings the rows
that are already copied up to the new snapshot through the binlog, and then copies the rest.
"""

import contextlib
from dataclasses import replace

from dm_operator.api.status import Unit
from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.records import MAIN, Copy, Lane, Phase, TableRecord, Wait
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.inspect import has_rows, list_tables, table_size
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import Position
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.copy.chunks import copy_tables
from dm_operator.replication.copy.snapshot import Outdated, Snapshot, take_snapshot
from dm_operator.replication.follower import Follower
from dm_operator.replication.merge import shards
from dm_operator.replication.start.tables import newcomers
from dm_operator.replication.tables import targets
from dm_operator.replication.tables.ranges import chunk_key

_LONGEST_PAUSE_SECONDS = 10


def load_lane(attempt: Attempt, session: Session, lane: int) -> None:
    """Return with no table of the lane left to copy; they are still marked as copying."""
    catalog, pause = attempt.catalog, 0.1
    while catalog.lanes[lane].position is None or _unfinished(attempt, lane):
        try:
            _round(attempt, session, lane)
        except Outdated:
            # Each round locks the source for a moment.
            attempt.links.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    attempt.meter.prove(Unit.LOAD)
    # A rename while we read may have given us another table's rows. The binlog will show it.
    with attempt.links.source() as source:
        end = current_position(source)
    advance(attempt, session, lane, end)


def mark_loaded(attempt: Attempt, session: Session, lane: int) -> None:
    copied = attempt.catalog.of_lane(lane, Phase.COPYING)
    live = {name: record.but(phase=Phase.LIVE, copying=None) for name, record in copied.items()}
    attempt.catalog.commit(session, Edit(tables=live))


def advance(attempt: Attempt, session: Session, lane: int, goal: Position) -> None:
    position = attempt.catalog.lanes[lane].position
    if position and not position.covers(goal):
        with Follower(attempt, session, lane) as follower:
            follower.reach(goal)


def _unfinished(attempt: Attempt, lane: int) -> dict[TableName, TableRecord]:
    records = attempt.catalog.of_lane(lane, Phase.WAITING, Phase.COPYING)
    return {name: r for name, r in records.items() if r.copying is None or r.copying.todo}


def _round(attempt: Attempt, session: Session, lane: int) -> None:
    catalog, names = attempt.catalog, _unfinished(attempt, lane)
    readers = attempt.config.load.threads if names else 0
    # Lock the finished tables too, so that none of their commits straddles the position.
    with take_snapshot(attempt.links, catalog.of_lane(lane).keys(), readers) as snapshot:
        if catalog.lanes[lane].position is None:
            _begin(attempt, session, lane, snapshot)
        else:
            _empty_early(attempt, session, lane)
            advance(attempt, session, lane, snapshot.position)
        _admit(attempt, session, lane, snapshot)
        records = _unfinished(attempt, lane)
        for name, record in records.items():
            _check_logged(name, record, snapshot)
        if records:
            if lane == MAIN:
                attempt.meter.prove(Unit.SYNC)
            copy_tables(attempt, snapshot, records)


def _empty_early(attempt: Attempt, session: Session, lane: int) -> None:
    """Until they go, stale rows could hold back a parent's change by their foreign keys."""
    for record in attempt.catalog.of_lane(lane, Phase.WAITING).values():
        with targets.claimed(attempt, session, record.target) as table:
            doomed = table.claim.must_empty or (record.refill and not table.claim.merged)
            if doomed and has_rows(session.target, table.name):
                session.ddl(f"TRUNCATE TABLE {table.name.sql}")


def _check_logged(name: TableName, record: TableRecord, snapshot: Snapshot) -> None:
    def columns(definition: str) -> list[tuple[str, str]]:
        return [(column.name, column.type) for column in parse_create_table(definition).writable]

    shown = snapshot.definitions.get(name)
    if shown is None or columns(shown) != columns(record.definition):
        raise Problem(
            "SchemaMismatch",
            f"{name} was dropped or altered during its load by a statement that is not in the "
            "binlog. Keep sql_log_bin on, and raise reload.serial to copy it anew.",
        )


def _begin(attempt: Attempt, session: Session, lane: int, snapshot: Snapshot) -> None:
    catalog, position = attempt.catalog, snapshot.position
    main = catalog.lanes[MAIN].position
    if main and main.gtids is None:
        position = replace(position, gtids=None)
    edit = Edit(lanes={lane: Lane(position=position, timestamp=snapshot.timestamp)})
    if lane == MAIN:
        # A table made since the listing has its first rows before this position.
        with attempt.links.source() as source:
            late = newcomers(attempt, list_tables(source))
        collations = {
            s: c for s, c in snapshot.collations.items() if attempt.router.route_schema(s)
        }
        edit = replace(edit, tables=late, subtask={"collations": collations})
    catalog.commit(session, edit)


def _admit(attempt: Attempt, session: Session, lane: int, snapshot: Snapshot) -> None:
    """Give the waiting tables their definitions and their target tables."""
    catalog = attempt.catalog
    together = catalog.of_lane(lane).keys()
    with attempt.links.source() as source:
        for name, waiting in sorted(catalog.of_lane(lane, Phase.WAITING).items()):
            attempt.links.check()
            text = snapshot.definitions.get(name)
            if text is None:
                catalog.commit(session, _vanished(attempt, session, lane, name, waiting))
                continue
            key = tuple(column.name for column in chunk_key(parse_create_table(text)))
            copying = Copy(key=key, estimate=table_size(source, name).rows)
            record = waiting.but(phase=Phase.COPYING, definition=text, copying=copying)
            try:
                with targets.claimed(attempt, session, record.target) as table:
                    targets.admit_defined(attempt, table, name, record, together=together)
                    shards.join(attempt, table, name, text)
                left = tuple(target for target in record.left if target != record.target)
                edit = Edit(tables={name: record.but(refill=False, reloaded=False, left=left)})
            except shards.Parked as parked:
                edit = _held_back(attempt, name, waiting, parked.wait)
            catalog.commit(session, edit)


def _vanished(
    attempt: Attempt, session: Session, lane: int, name: TableName, record: TableRecord
) -> Edit:
    """The table was dropped while it waited. A target table that was to be refilled goes too."""
    with targets.claimed(attempt, session, record.target) as table:
        if table.claim.merged:
            with contextlib.suppress(shards.Parked):
                shards.leave(attempt, table, name)
        elif record.refill or table.claim.must_empty:
            session.ddl(f"DROP TABLE IF EXISTS {table.name.sql}")
            table.save(None)
    return Edit(tables={name: record.gone(lane)})


def _held_back(attempt: Attempt, name: TableName, record: TableRecord, wait: Wait) -> Edit:
    lane = attempt.catalog.new_lane()
    return Edit(tables={name: record.but(lane=lane)}, lanes={lane: Lane(waits=wait)})
