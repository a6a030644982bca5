"""CREATE, TRUNCATE and DROP TABLE. Each can safely run twice, so none needs the journal."""

from dm_operator.api.rules import EventKind
from dm_operator.ledger.records import Phase, TableRecord
from dm_operator.mysql.ddl.statements import CreateTable, DropDatabase
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import generated_names, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.ddl.actions import Create, Drop, Leave, Run, Track
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.ddl.plan import helpers
from dm_operator.replication.ddl.plan.draft import Draft
from dm_operator.replication.tables import foreign_keys, selection


def create(draft: Draft, statement: Observed, parsed: CreateTable) -> None:
    tables, name, definition = draft.tables, parsed.table, statement.definition
    if parsed.like and (model := tables.tracked(parsed.like)):
        definition = generated_names.checks_copied(model.definition, name)
    keys = foreign_keys.added(name, parsed.foreign_keys)
    if not (parsed.if_not_exists and tables.helper_for(name)):
        helpers.forget(draft, name)
    tables = draft.tables
    if tables.helper_for(name) or helpers.adopt(draft, name, definition, keys):
        return
    if tables.tracked(name):
        # IF NOT EXISTS is logged even when it does nothing.
        if not parsed.if_not_exists:
            draft.recopy(name, "another table has taken its name")
    elif tables.vacant(name):
        parents = {key.parent for key in keys if key.cascades and tables.router.route(key.parent)}
        if definition is None:
            unknown = "it was created like a table whose definition is not known"
            draft.backfill(name, statement.refusal or unknown)
        elif not selection.transactional(parse_create_table(definition)):
            draft.backfill(name, "its storage engine has no transactions")
        elif not all(map(tables.in_step, parents)):
            draft.backfill(name, "a foreign key cascades to it from a table that is not in sync")
        else:
            _create(draft, statement, parsed, definition, keys)


def _create(
    draft: Draft, statement: Observed, parsed: CreateTable, definition: str, keys: foreign_keys.Keys
) -> None:
    tables, name = draft.tables, parsed.table
    target, former = tables.router.route(name), tables.records.get(name)
    assert target
    together = [parent for parent in parsed.parents if tables.in_step(parent)]
    selection.check_source_table(name, parse_create_table(definition), keys, together)
    if not statement.on_target and draft.filtered(statement, name, EventKind.CREATE_TABLE):
        raise Problem(
            "TargetIncompatible",
            f"a rule in spec.filters leaves out the creation of {name}, and the target has no "
            f"table {target} for its rows. Create that table on the target, or leave {name} out "
            "with spec.exclude.",
        )
    record = TableRecord(
        phase=Phase.LIVE,
        target=target,
        lane=tables.lane,
        definition=definition,
        translated=statement.dialect is not None,
        foreign_keys=keys,
        shape=tables.router.shape(name),
        confirmed=False,
        left=former.left if former else (),
    )
    route, collation = tables.router.route, statement.collation
    as_given = not (parsed.like or any(map(tables.router.shape, (name, *parsed.parents))))
    as_given = as_given and not statement.dialect
    sql = parsed.render(target, parent=route, default_collation=collation) if as_given else None
    draft.add(
        Create(name, record, sql),
        Track(name, record.but(left=tuple(other for other in record.left if other != target))),
    )


def truncate(draft: Draft, statement: Observed, name: TableName) -> None:
    record = draft.tables.tracked(name)
    if record is None:
        return
    filtered = draft.filtered(statement, name, EventKind.TRUNCATE_TABLE)
    if not draft.tables.policies[record.target].exclusive:
        draft.remove_rows(statement, name, kept=filtered)
    elif not filtered:
        draft.add(Run(f"TRUNCATE TABLE {record.target.sql}"))
    if record.copying:
        # Every row that it has from here on comes through the binlog.
        draft.add(Track(name, record.but(copying=record.copying.but(todo=()))))


def drop(draft: Draft, statement: Observed, name: TableName, *, keep: bool = False) -> None:
    """With `keep`, the target's table stays."""
    helpers.forget(draft, name)
    record = draft.tables.tracked(name)
    if record is None:
        return
    if isinstance(statement.source.parsed, DropDatabase):
        keep = draft.filtered(statement, TableName(name.schema, ""), EventKind.DROP_DATABASE)
    keep = keep or draft.filtered(statement, name, EventKind.DROP_TABLE)
    if not draft.tables.policies[record.target].exclusive:
        draft.add(Leave(name, record.target))
        draft.remove_rows(statement, name, kept=keep)
    elif not keep:
        draft.add(Drop(record.target))
    draft.remove(name)
