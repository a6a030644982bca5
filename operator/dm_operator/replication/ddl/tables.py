"""CREATE, TRUNCATE and DROP TABLE. Each can safely run twice, so none needs the journal."""

from dataclasses import replace

from dm_operator.api.task import EventKind
from dm_operator.ledger.records import Ghost, Phase, TableRecord
from dm_operator.mysql.ddl.online import ghost_of
from dm_operator.mysql.ddl.statements import CreateTable
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.ddl import foreign_keys
from dm_operator.replication.ddl import scratch as oracle
from dm_operator.replication.ddl.step import Step
from dm_operator.replication.merge import shards
from dm_operator.replication.tables import selection, targets


def create(step: Step, statement: CreateTable) -> None:
    scope, name = step.scope, statement.table
    if real := scope.helper_for(name):
        _create_helper(step, statement, real)
    elif scope.tracked(name):
        # IF NOT EXISTS is logged even when it does nothing.
        if not statement.if_not_exists:
            scope.recopy(name, "another table has taken its name")
    elif scope.vacant(name):
        definition = _definition(step, statement)
        elsewhere = any(
            key.cascades and parent != name and not scope.in_step(parent)
            for key in statement.foreign_keys
            if step.attempt.router.route(parent := selection.parent_of(key, name))
        )
        if definition is None or elsewhere:
            scope.queue(name, "it was created from, or cascades from, a table that is not in step")
        else:
            _create(step, statement, definition)


def _definition(step: Step, statement: CreateTable) -> str | None:
    if statement.like is None:
        collation = step.collation(statement.table.schema)
        return step.oracle.created(step.statement, statement, collation)
    model = step.scope.tracked(statement.like)
    return oracle.copied(model.definition, statement.table) if model else None


def _create(step: Step, statement: CreateTable, definition: str) -> None:
    attempt, scope, name = step.attempt, step.scope, statement.table
    target, former = attempt.router.route(name), scope.record(name)
    assert target
    schema, keys = parse_create_table(definition), statement.foreign_keys
    together = [parent for parent in statement.parents if scope.in_step(parent)]
    selection.check_source_table(name, schema, keys, together)
    record = TableRecord(
        phase=Phase.LIVE,
        target=target,
        lane=scope.lane,
        definition=definition,
        keys_left_out=foreign_keys.left_out(step, name, keys),
        left=former.left if former else (),
    )

    def run() -> None:
        if step.ignored(name, EventKind.CREATE_TABLE):
            raise Problem(
                "TargetIncompatible",
                f"a filter leaves out the creation of {name}, and the target has no {target}. "
                "Create it there, or leave the table out with spec.exclude.",
            )
        if statement.like:
            targets.create_from(attempt, table, name, replace(schema, foreign_keys=()))
            return
        collation = step.collation(name.schema)
        sql = statement.render(target, parent=attempt.router.route, default_collation=collation)
        step.statement.run(step.session, sql)

    with targets.claimed(attempt, step.session, target) as table:
        targets.admit(attempt, table, name, record, run)
        targets.check_cascades(attempt, table, name, keys)
        targets.check_no_other_cascades(table, name, keys)
        shards.join(attempt, table, name, definition)
    scope.edits[name] = record.but(left=tuple(t for t in record.left if t != target))


def _create_helper(step: Step, statement: CreateTable, real: TableName) -> None:
    name, record = statement.table, step.scope.tracked(real)
    step.attempt.notice_helper(name)
    if record and ghost_of(name) and (definition := _definition(step, statement)):
        ghosts = {**record.ghosts, name.table: Ghost(definition=definition)}
        step.scope.edits[real] = record.but(ghosts=ghosts)


def forget_ghost(step: Step, name: TableName) -> None:
    real = step.scope.helper_for(name)
    if real and (record := step.scope.tracked(real)) and name.table in record.ghosts:
        ghosts = {other: ghost for other, ghost in record.ghosts.items() if other != name.table}
        step.scope.edits[real] = record.but(ghosts=ghosts)


def truncate(step: Step, name: TableName) -> None:
    record = step.scope.tracked(name)
    if record is None:
        return
    if not step.ignored(name, EventKind.TRUNCATE_TABLE):
        with targets.claimed(step.attempt, step.session, record.target) as table:
            if table.claim.merged:
                step.keep_merged(name, table.name)
            else:
                step.session.ddl(f"TRUNCATE TABLE {table.name.sql}")
    if record.copying:
        # Every row that it has from here on comes through the binlog.
        step.scope.edits[name] = record.but(copying=record.copying.but(todo=()))


def drop(step: Step, name: TableName, *, keep: bool = False) -> None:
    """With `keep`, the target's table stays."""
    forget_ghost(step, name)
    record = step.scope.tracked(name)
    if record is None:
        return
    keep = keep or step.ignored(name, EventKind.DROP_TABLE)
    with targets.claimed(step.attempt, step.session, record.target) as table:
        if table.claim.merged:
            shards.leave(step.attempt, table, name)
            if not keep:
                step.keep_merged(name, table.name)
        elif not keep and table.claim.origin:
            step.session.ddl(f"DROP TABLE IF EXISTS {table.name.sql}")
            table.save(None)
    step.scope.remove(name)
