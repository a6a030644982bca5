"""ALTER TABLE, CREATE INDEX and DROP INDEX."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from dm_operator.api.task import EventKind
from dm_operator.ledger.records import Ghost, TableRecord
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.ddl.statements import AlterTable, ClauseKind
from dm_operator.mysql.ddl.tokens import literal
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.ddl import foreign_keys, recopy
from dm_operator.replication.ddl.step import Step
from dm_operator.replication.merge import shards
from dm_operator.replication.tables import selection, targets
from dm_operator.replication.tables.targets import TargetTable

_KINDS = {
    "ALTER TABLE": EventKind.ALTER_TABLE,
    "CREATE INDEX": EventKind.CREATE_INDEX,
    "DROP INDEX": EventKind.DROP_INDEX,
}
# A duplicate column, key or constraint, or a missing one: another shard was first.
_ALREADY_DONE = (1054, 1060, 1061, 1068, 1091, 1176, 1826, 3821, 3822, 3940)
_MARK = "dm-operator: swapping columns"


def alter_table(step: Step, statement: AlterTable) -> None:
    scope, name = step.scope, statement.table
    if real := scope.helper_for(name):
        _alter_ghost(step, name, real)
    elif _moves_rows(statement):
        for table in filter(None, (name, statement.exchange_with)):
            if scope.tracked(table) and not step.ignored(table, EventKind.ALTER_TABLE):
                scope.recopy(
                    table, f"the binlog does not give the rows of {step.statement.excerpt}"
                )
    else:
        alter_tracked(step, name)


def _moves_rows(statement: AlterTable) -> bool:
    imports = any(
        clause.kind is ClauseKind.PARTITION_DATA and clause.sql.upper().startswith("IMPORT")
        for clause in statement.clauses
    )
    return imports or statement.exchange_with is not None


def _alter_ghost(step: Step, name: TableName, real: TableName) -> None:
    record = step.scope.tracked(real)
    if record and (ghost := record.ghosts.get(name.table)):
        altered = Ghost(
            definition=step.oracle.altered(step.statement, name, ghost.definition),
            alters=(*ghost.alters, step.statement.logged()),
        )
        step.scope.edits[real] = record.but(ghosts={**record.ghosts, name.table: altered})


def alter_tracked(step: Step, name: TableName, *, online: bool = False) -> None:
    """Apply the step's ALTER to `name`. It is `online` if a tool ran it on a copy."""
    statement, record = step.statement.parsed, step.scope.tracked(name)
    assert isinstance(statement, AlterTable)
    if record is None or not statement.clauses:
        return
    ignored = step.ignored(name, _KINDS[statement.verb])
    altered = _follow(step, statement, name, record, ignored)
    before, after = parse_create_table(record.definition), parse_create_table(altered.definition)
    parents = [parent for parent in statement.parents if step.attempt.router.route(parent)]
    selection.check_source_table(name, after, statement.foreign_keys, parents)
    filled = recopy.filled_otherwise(step, statement, record, before, after)
    why = filled or recopy.needed(step, statement, record, before, after, online)
    why = None if ignored and not record.copying else why

    with targets.claimed(step.attempt, step.session, record.target) as table:
        if not ignored:
            foreign_keys.check_drops(step, statement, table, name, before, altered.keys_left_out)
        if table.claim.merged and any(
            c.kind is ClauseKind.PARTITION_DATA for c in statement.clauses
        ):
            if not ignored:
                step.keep_merged(name, table.name)
            if before != after and shards.coordinated(step.attempt, table):
                shards.alter(step, table, name, before=before, after=after, skipped=True)
        elif shards.coordinated(step.attempt, table):
            # Without a load under way, any other such change is the record's to call a conflict.
            why = why if record.copying or ignored else filled
            if why is None:
                shards.alter(step, table, name, before=before, after=after, skipped=ignored)
        elif not ignored and not (why and table.claim.merged):
            with table.changing():
                _run(step, statement, table, idle=before == after)
        targets.check_cascades(step.attempt, table, name, statement.foreign_keys)
    if selection.zoned_columns(after) != selection.zoned_columns(before):
        targets.warn_of_zones(step.attempt, name, after)
    # A cut-over is one change, however many statements ran on the copy.
    step.scope.edits[name] = altered if online else altered.but(changes=record.changes + 1)
    if why:
        step.scope.forget_cascades()
        step.scope.recopy(name, why)


def _follow(
    step: Step, statement: AlterTable, name: TableName, record: TableRecord, ignored: bool
) -> TableRecord:
    """The record with the table's new definition."""
    try:
        after = step.oracle.altered(step.statement, name, record.definition)
    except SqlError as error:
        # What the target's server refuses can be filtered out, unless rows depend on it.
        if error.transient or not ignored or statement.touches_columns:
            raise
        after = record.definition
    old, new = (_column_names(text) for text in (record.definition, after))
    renamed = {a.lower(): b.lower() for a, b in statement.renamed_columns.items()}
    omitted = {renamed.get(column, column) for column in record.omitted}
    if ignored:
        added = {
            c.name.lower() for c in statement.clauses if c.kind is ClauseKind.ADD_COLUMN and c.name
        }
        omitted |= (new - old - set(renamed.values())) | added
    keys = (*parse_create_table(record.definition).foreign_keys, *statement.foreign_keys)
    return record.but(
        definition=after,
        omitted=tuple(sorted(omitted & new)),
        keys_left_out=record.keys_left_out | foreign_keys.left_out(step, name, keys),
    )


def _column_names(text: str) -> set[str]:
    return {column.name.lower() for column in parse_create_table(text).columns}


def _run(step: Step, statement: AlterTable, table: TargetTable, *, idle: bool) -> None:
    """`idle` says that the statement leaves the definition as it was."""
    existing = table.definition()
    before = parse_create_table(existing) if existing else None
    # Swapped columns would be swapped back by a second run, and leave the journal no witness.
    marked = idle and bool(statement.renamed_columns)

    def alter(part: AlterTable) -> None:
        if sql := part.render(table.name, parent=step.attempt.router.route, before=before):
            step.statement.run(step.session, sql + f", COMMENT '{_MARK}'" * marked)

    def alter_unless_done() -> None:
        try:
            alter(statement)
        except SqlError as error:
            if not (table.claim.merged and error.code in _ALREADY_DONE):
                raise
            for clause in statement.clauses if len(statement.clauses) > 1 else ():
                with _unless_done():
                    alter(replace(statement, clauses=(clause,)))

    step.steps.once(step.altering, table.name, alter_unless_done)
    if marked:
        record = step.scope.record(statement.table)
        comment = parse_create_table(record.definition).comment if record else ""
        step.session.ddl(f"ALTER TABLE {table.name.sql} COMMENT {literal(comment)}")


@contextlib.contextmanager
def _unless_done() -> Iterator[None]:
    try:
        yield
    except SqlError as error:
        if error.code not in _ALREADY_DONE:
            raise
