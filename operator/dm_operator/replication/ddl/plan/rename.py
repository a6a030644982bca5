"""RENAME TABLE, which is also how gh-ost and pt-online-schema-change put their work in place."""

from collections.abc import Iterable, Mapping
from functools import partial

from dm_operator.api.rules import EventKind
from dm_operator.ledger.records import Phase, TableRecord
from dm_operator.mysql.ddl.online import trash_of
from dm_operator.mysql.ddl.statements import RenameTables
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import generated_names, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.ddl.actions import CreateDatabase, Rename, Track
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.ddl.plan import helpers, shapes, table_life
from dm_operator.replication.ddl.plan.draft import Draft
from dm_operator.replication.notices import Notice
from dm_operator.replication.tables import foreign_keys, selection, shaping
from dm_operator.replication.tables.policy import MIRRORED, cannot_recopy, not_ours
from dm_operator.replication.tables.tracked import TrackedTables

Moves = dict[TableName, TableName]
"""From each table's old name to its new one."""

_REPLACED = "another table was renamed to take its place"


def cut_overs(parsed: RenameTables, tables: TrackedTables) -> Moves:
    """The ghosts that take their real tables' places. Their ALTERs are planned first."""
    moves = _net_moves(parsed.pairs)
    return {
        ghost: real
        for ghost, real in moves.items()
        if (record := tables.tracked(real)) and not record.loading
        if tables.helper_for(ghost) == real and ghost.table in record.ghosts
        if foreign_keys.all_alike(record.ghosts[ghost.table].foreign_keys, record.foreign_keys)
        if real not in moves or trash_of(moves[real]) == real
    }


def rename(draft: Draft, statement: Observed, parsed: RenameTables) -> None:
    moves = _without_online_changes(draft, parsed)
    tables = draft.tables
    for old, new in moves.items():
        shapes.check_excluded_there(old, new, tables)
    leaving = {old: record for old in moves if (record := tables.tracked(old))}
    arriving = {new for new in moves.values() if new in leaving or tables.vacant(new)}
    carried = {
        old: moves[old]
        for old in leaving
        if moves[old] in arriving and _can_carry(tables, old, moves[old])
    }
    replaced, lost = arriving - set(carried.values()), leaving.keys() - carried.keys()
    left = {new: _rows_left(tables, old) for old, new in moves.items()}
    for old in sorted(lost):
        if old in replaced:
            draft.recopy(old, _REPLACED)
        else:
            _leave(draft, statement, old, leaving, onto=old in arriving)
    if carried:
        _carry(draft, statement, carried, leaving)
    for new in sorted(replaced - lost):
        why = "it was renamed from a table whose rows the target does not have"
        draft.backfill(new, why, left=left[new])
    # Under whichever name such a table comes back, a copy would bring those rows twice.
    for old, new in moves.items():
        if old not in carried and left[new] and tables.router.route(new) is None:
            record = TableRecord(phase=Phase.RELEASED, target=left[new][0], left=left[new])
            draft.add(Track(new, record))
    for new in sorted(set(moves.values()) - arriving):
        draft.recopy(new, _REPLACED)
    draft.follow_keys(partial(foreign_keys.parents_renamed, moves=_net_moves(parsed.pairs)))


def _net_moves(pairs: Iterable[tuple[TableName, TableName]]) -> Moves:
    origin: dict[TableName, TableName] = {}
    for old, new in pairs:
        origin[new] = origin.pop(old, old)
    return {old: new for new, old in origin.items() if old != new}


def _rows_left(tables: TrackedTables, name: TableName) -> tuple[TableName, ...]:
    """The targets that keep this table's rows, whatever becomes of it."""
    record = tables.records.get(name)
    if record is None:
        return ()
    policy = tables.policies[record.target] if record.tracked else MIRRORED
    merged = not (policy.exclusive or policy.names_shards)
    return record.left + (record.target,) * merged


def _without_online_changes(draft: Draft, parsed: RenameTables) -> Moves:
    """Finish the cut-overs, and return the moves that are not a tool's."""
    moves, finished = _net_moves(parsed.pairs), cut_overs(parsed, draft.tables)
    rest = dict(moves)
    for old, new in moves.items():
        record = draft.tables.tracked(new)
        restored = trash_of(old) and draft.tables.helper_for(old) == new and new not in moves
        if old in finished:
            _cut_over(draft, old, new, moves.get(new))
            del rest[old]
            rest.pop(new, None)
        elif restored and record and record.ghosts and not record.loading:
            del rest[old]  # a cut-over in two steps is undone
    for old, new in list(rest.items()):
        record = draft.tables.tracked(old)
        if record and record.ghosts and trash_of(new) == old and old not in moves.values():
            del rest[old]  # the first of two steps
            draft.add(Track(old, helpers.with_helper(record, new)))
    for old in moves:
        helpers.forget(draft, old)
    return rest


def _cut_over(
    draft: Draft, ghost_name: TableName, name: TableName, trash: TableName | None
) -> None:
    ghost = draft.tables.records[name].ghosts[ghost_name.table]
    helpers.forget(draft, ghost_name)
    record = draft.tables.records[name]
    record = helpers.with_helper(record, trash) if trash else record
    keys = foreign_keys.child_renamed(ghost.foreign_keys, ghost_name, name)
    draft.add(
        Track(name, record.but(changes=record.changes + 1, foreign_keys=keys, confirmed=False))
    )
    if (
        parse_create_table(record.definition).columns
        != parse_create_table(ghost.definition).columns
    ):
        draft.recopy(name, "a table of another shape was renamed to take its place")
    draft.suspect(name, "an online schema change copied its rows on the source")


def _can_carry(tables: TrackedTables, old: TableName, new: TableName) -> bool:
    """Whether the target's rows of the table can simply become those of `new`."""
    record = tables.records[old]
    if trash_of(new) == old and not tables.policies[record.target].disposable:
        return False  # the tool is about to drop it
    if record.loading:
        # A snapshot finds tables by name, so it may have read the wrong one.
        return False
    target = tables.router.route(new)
    assert target
    if shaping.wanted(new, record, tables.router) != record.shape:
        return False
    exclusive = tables.policies[record.target].exclusive and tables.policies[target].exclusive
    return target == record.target or (exclusive and not tables.router.fans_in(new))


def _leave(
    draft: Draft,
    statement: Observed,
    old: TableName,
    leaving: Mapping[TableName, TableRecord],
    *,
    onto: bool,
) -> None:
    """With `onto`, a carried table takes this one's place."""
    tables, record = draft.tables, leaving[old]
    policy = tables.policies[record.target]
    if record.loading and not (policy.exclusive or policy.names_shards):
        raise cannot_recopy(old, record.target, "it was renamed during its load")
    draft.add(Track(old, record.but(left=_rows_left(tables, old))))
    if statement.resumed:  # it has been dropped, and its name may be another table's by now
        draft.remove(old)
        return
    for child in sorted(tables.groups.descendants(old) - leaving.keys()):
        if tables.tracked(child) and not onto:
            raise selection.parent_missing(child, old)
    keep = not onto and draft.filtered(statement, old, EventKind.RENAME_TABLE)
    if policy.exclusive and not (keep or policy.disposable):
        if onto:
            raise not_ours(old, record.target, _REPLACED)
        raise Problem(
            "TargetIncompatible",
            f"the source ran {statement.source.excerpt}, so {record.target} no longer has a "
            "source table. The task did not create it, or all of its columns, and will not drop "
            f"it. To keep it, leave {old} out with spec.exclude. Otherwise drop it on the target.",
        )
    message = f"{old} is treated as dropped, because the source ran {statement.source.excerpt}"
    draft.add(Notice(reason="TableRenamedAway", message=message))
    table_life.drop(draft, statement, old, keep=keep)


def _carry(
    draft: Draft, statement: Observed, carried: Moves, records: Mapping[TableName, TableRecord]
) -> None:
    routes = {new: draft.tables.router.route(new) or new for new in carried.values()}
    renames = {}
    for old, new in carried.items():
        moved = records[old].target != routes[new]
        if moved and not draft.filtered(statement, old, EventKind.RENAME_TABLE):
            renames[records[old].target] = routes[new]
            draft.add(CreateDatabase(routes[new].schema, draft.tables.collations.get(new.schema)))
    targets = {**{old: records[old].target for old in carried}, **routes}
    draft.add(Rename(carried, targets, renames))
    for old in carried:
        draft.remove(old)
    for old, new in carried.items():
        record = records[old].but(
            # A mend is given up. Its doubt goes along, and brings another.
            phase=Phase.LIVE,
            copying=None,
            mended=records[old].mended if routes[new] == records[old].target else 0,
            target=routes[new],
            definition=generated_names.checks_renamed(records[old].definition, old, new),
            foreign_keys=foreign_keys.child_renamed(records[old].foreign_keys, old, new),
            ghosts={},
            helpers=(),
        )
        draft.add(Track(new, record))
