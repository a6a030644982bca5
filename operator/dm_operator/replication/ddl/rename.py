"""RENAME TABLE, which is also how gh-ost and pt-online-schema-change put their work in place."""

import contextlib
from collections.abc import Iterable, Mapping

from dm_operator.api.task import EventKind
from dm_operator.ledger.locks import lock_name
from dm_operator.ledger.records import Phase, TableRecord
from dm_operator.ledger.schema import SCHEMA
from dm_operator.mysql.ddl.online import trash_of
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.ddl import scratch as oracle
from dm_operator.replication.ddl import tables
from dm_operator.replication.ddl.alter import alter_tracked
from dm_operator.replication.ddl.step import Step
from dm_operator.replication.merge import shards
from dm_operator.replication.stream.statement import SourceStatement
from dm_operator.replication.tables import selection, targets

Moves = dict[TableName, TableName]
"""From each table's old name to its new one."""


def net_moves(pairs: Iterable[tuple[TableName, TableName]]) -> Moves:
    origin: dict[TableName, TableName] = {}
    for old, new in pairs:
        origin[new] = origin.pop(old, old)
    return {old: new for new, old in origin.items() if old != new}


def rename_tables(step: Step, pairs: Iterable[tuple[TableName, TableName]]) -> None:
    scope = step.scope
    moves = _without_cutovers(step, net_moves(pairs))
    leaving = {old: record for old in moves if (record := scope.tracked(old))}
    arriving = {
        new
        for new in moves.values()
        if new in leaving or (scope.vacant(new) and not scope.helper_for(new))
    }
    carried = {
        old: moves[old]
        for old, record in leaving.items()
        if moves[old] in arriving and _can_carry(step, record, old, moves[old])
    }
    replaced = arriving - set(carried.values())
    left = {new: _rows_left(step, old) for old, new in moves.items()}
    for old in leaving.keys() - carried.keys():
        if old in replaced:
            scope.recopy(old, "another table was renamed to take its place")
        else:
            _leave(step, old, leaving, onto=old in arriving)
    _carry(step, carried, leaving)
    for new in replaced - (leaving.keys() - carried.keys()):
        scope.queue(
            new, "it was renamed from a table whose rows the target does not have", left=left[new]
        )
    _remember_rows(step, {old: new for old, new in moves.items() if old not in carried}, left)
    for new in set(moves.values()) - arriving:
        scope.recopy(new, "another table was renamed to take its place")


def _rows_left(step: Step, name: TableName) -> tuple[TableName, ...]:
    """The targets that keep this table's rows, whatever becomes of it."""
    record = step.scope.record(name)
    if record is None:
        return ()
    return record.left + (record.target,) * (record.tracked and step.scope.merged(record.target))


def _remember_rows(step: Step, moves: Moves, left: dict[TableName, tuple[TableName, ...]]) -> None:
    """Under whichever name the table comes back, a copy would bring those rows twice."""
    for new in moves.values():
        if left[new] and step.attempt.router.route(new) is None:
            record = TableRecord(phase=Phase.RELEASED, target=left[new][0], left=left[new])
            step.scope.edits[new] = record


def _without_cutovers(step: Step, moves: Moves) -> Moves:
    """Apply the ghosts that take their real tables' places, and return the other moves."""
    scope, rest = step.scope, dict(moves)
    for old, new in moves.items():
        record = scope.tracked(new)
        if record and not record.copying and scope.helper_for(old) == new:
            if old.table in record.ghosts and _kept_aside(new, moves):
                _cut_over(step, new, record, old)
                del rest[old]
                rest.pop(new, None)
            elif trash_of(old) and new not in moves and record.ghosts:
                del rest[old]  # a cut-over in two steps is undone
    for old, new in list(rest.items()):
        record = scope.tracked(old)
        if record and record.ghosts and trash_of(new) == old and old not in moves.values():
            del rest[old]  # the first of two steps
        tables.forget_ghost(step, old)
    return rest


def _kept_aside(real: TableName, moves: Moves) -> bool:
    return real not in moves or trash_of(moves[real]) == real


def _cut_over(step: Step, name: TableName, record: TableRecord, ghost_name: TableName) -> None:
    ghost = record.ghosts[ghost_name.table]
    for number, logged in enumerate(ghost.alters):
        statement = SourceStatement.restore(logged, step.statement.dialect)
        nested = step.nested(statement, number)
        with nested.explaining(name):
            alter_tracked(nested, name, online=True)
    tables.forget_ghost(step, ghost_name)
    if altered := step.scope.tracked(name):
        step.scope.edits[name] = altered.but(changes=record.changes + 1)
        expected = parse_create_table(ghost.definition).columns
        if parse_create_table(altered.definition).columns != expected:
            step.scope.recopy(name, "a table of another shape was renamed to take its place")


def _can_carry(step: Step, record: TableRecord, old: TableName, new: TableName) -> bool:
    """Whether the target's rows of `old` can simply become those of `new`."""
    if record.copying:
        # A snapshot finds tables by name, so it may have read the wrong one.
        return False
    scope, target = step.scope, step.attempt.router.route(new)
    assert target
    merges = scope.merged(record.target) or scope.merged(target) or step.attempt.router.fans_in(new)
    return target == record.target or not merges


def _leave(
    step: Step, old: TableName, leaving: Mapping[TableName, TableRecord], *, onto: bool
) -> None:
    """With `onto`, a carried table takes this one's place."""
    record = leaving[old]
    if record.copying and step.scope.merged(record.target):
        raise targets.cannot_refill(old, record.target, "it was renamed during its load")
    step.scope.edits[old] = record.but(left=_rows_left(step, old))
    if step.steps.began("rename"):
        step.scope.remove(old)
        return
    if not onto:
        reached = step.scope.cascades.descendants(record.target) - {record.target}
        for child, its in step.scope.all_tracked():
            if its.target in reached and child not in leaving:
                raise selection.parent_missing(child, old)
    keep = not onto and step.ignored(old, EventKind.RENAME_TABLE)
    step.attempt.notice(
        "TableRenamedAway", f"{old} is treated as dropped: {step.statement.excerpt}"
    )
    tables.drop(step, old, keep=keep)


def _carry(step: Step, carried: Moves, records: dict[TableName, TableRecord]) -> None:
    attempt, scope = step.attempt, step.scope
    routes = {new: attempt.router.route(new) or new for new in carried.values()}
    moved = {records[old].target: routes[new] for old, new in carried.items()}
    renames = {
        records[old].target: routes[new]
        for old, new in carried.items()
        if records[old].target != routes[new] and not step.ignored(old, EventKind.RENAME_TABLE)
    }
    with contextlib.ExitStack() as locks:
        held = {
            name: locks.enter_context(targets.claimed(attempt, step.session, name))
            for name in sorted({*moved, *moved.values()})
        }
        ours = {old: held[old].claim.definition == held[old].definition() for old in moved}
        if renames:
            _rename_on_target(step, renames)
        for old, new in carried.items():
            table = held[routes[new]]
            if not table.claim.merged:
                definition = table.definition() if ours[records[old].target] else None
                origin = Shard(attempt.key.source, new)
                table.save(table.claim.but(origin=origin, released=False, definition=definition))
        for table in held.values():
            if members := {old: new for old, new in carried.items() if routes[new] == table.name}:
                shards.rename(step, table, members)
        for vacated in renames.keys() - renames.values():
            held[vacated].save(None)
    for old in carried:
        scope.remove(old)
    for old, new in carried.items():
        text = oracle.renamed(records[old].definition, old, new)
        scope.edits[new] = records[old].but(target=routes[new], definition=text, ghosts={})


def _rename_on_target(step: Step, renames: Moves) -> None:
    """A swap of like tables leaves no trace, so a marker is renamed in the same statement."""
    session = step.session
    prefix = lock_name("rename", *session.key, step.scope.lane).replace(":", "_")
    marker, renamed = TableName(SCHEMA, prefix), TableName(SCHEMA, f"{prefix}_done")
    for old, new in renames.items():
        targets.create_database(session, new.schema, step.collation(old.schema))
    if not step.steps.began("rename"):
        session.ddl(f"DROP TABLE IF EXISTS {renamed.sql}")
        session.ddl(f"CREATE TABLE IF NOT EXISTS {marker.sql} (id INT PRIMARY KEY)")
    pairs = [*_in_order(renames, prefix), (marker, renamed)]
    sql = "RENAME TABLE " + ", ".join(f"{old.sql} TO {new.sql}" for old, new in pairs)
    step.steps.once("rename", marker, lambda: session.ddl(sql))
    session.ddl(f"DROP TABLE IF EXISTS {renamed.sql}")


def _in_order(renames: Moves, prefix: str) -> list[tuple[TableName, TableName]]:
    """Through spare names where one table takes the name of another."""
    if renames.keys().isdisjoint(renames.values()):
        return list(renames.items())
    spare = {old: TableName(old.schema, f"{prefix}_{n}") for n, old in enumerate(renames)}
    return [*spare.items(), *((spare[old], new) for old, new in renames.items())]
