"""ALTER TABLE, CREATE INDEX and DROP INDEX."""

from dataclasses import replace
from functools import partial

from dm_operator.api.rules import EventKind
from dm_operator.ledger.records import TableRecord
from dm_operator.mysql.ddl.statements import AlterTable, ClauseKind
from dm_operator.mysql.dialects import TargetDialect
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.ddl.actions import Alter, Propose, Stop, Track
from dm_operator.replication.ddl.observed import Observed
from dm_operator.replication.ddl.plan import helpers, recopy, shapes
from dm_operator.replication.ddl.plan.checks import with_target_checks
from dm_operator.replication.ddl.plan.draft import Draft
from dm_operator.replication.ddl.plan.foreign_keys import check_known, with_target_names
from dm_operator.replication.stream.statement import SourceStatement
from dm_operator.replication.tables import foreign_keys, selection, shaping
from dm_operator.replication.tables.policy import Alters
from dm_operator.replication.tables.tracked import TrackedTables
from dm_operator.sharding.members import Proposal

_KINDS = {
    "ALTER TABLE": EventKind.ALTER_TABLE,
    "CREATE INDEX": EventKind.CREATE_INDEX,
    "DROP INDEX": EventKind.DROP_INDEX,
}


def definition_before(statement: Observed, parsed: AlterTable, tables: TrackedTables) -> str | None:
    """The tracked definition that the ALTER changes, if there is one."""
    real = None if statement.replaces else tables.helper_for(parsed.table)
    record = tables.tracked(statement.replaces or real or parsed.table)
    if record and real:
        return ghost.definition if (ghost := record.ghosts.get(parsed.table.table)) else None
    return record.definition if record and parsed.clauses and not _moves_rows(parsed) else None


def alter(draft: Draft, statement: Observed, parsed: AlterTable) -> None:
    if parsed.renamed_columns:
        draft.follow_keys(partial(foreign_keys.parent_altered, statement=parsed))
    tables, name = draft.tables, statement.replaces or parsed.table
    if tables.router.route(name) or tables.helper_for(name):
        shapes.check_still_excluded(name, tables.router.shape(name), parsed)
    if definition_before(statement, parsed, tables) is None:
        for table in filter(None, (name, parsed.exchange_with)) if _moves_rows(parsed) else ():
            if tables.tracked(table) and not draft.filtered(statement, table, _KINDS[parsed.verb]):
                why = f"the binlog does not hold the rows of {statement.source.excerpt}"
                draft.recopy(table, why)
    elif real := tables.helper_for(name):
        _alter_ghost(draft, statement, name, real)
    else:
        _alter_tracked(draft, statement, parsed, name)
        if (override := statement.source.override) and not override.skip and parsed.touches_columns:
            draft.suspect(name, "an override replaced a statement that changes its columns")


def ddl_failed(source: SourceStatement, name: TableName | None, said: str) -> Problem:
    subject = f" for {name}" if name else ""
    return Problem(
        "DDLFailed",
        f"the statement {source.excerpt} cannot be applied{subject}: {said}. Correct the cause "
        "on the target, or raise reload.serial and name the table in reload.tables.",
    )


def _moves_rows(parsed: AlterTable) -> bool:
    imports = any(
        clause.kind is ClauseKind.PARTITION_DATA and clause.sql.upper().startswith("IMPORT")
        for clause in parsed.clauses
    )
    return imports or parsed.exchange_with is not None


def _alter_ghost(draft: Draft, statement: Observed, name: TableName, real: TableName) -> None:
    if statement.refusal and statement.dialect:
        helpers.forget(draft, name)  # so the table is copied again when this takes its place
        return
    if statement.refusal:
        raise ddl_failed(statement.source, name, statement.refusal)
    record = draft.tables.records[real]
    ghost = record.ghosts[name.table]
    ghost = ghost.but(
        definition=statement.definition, alters=(*ghost.alters, statement.source.logged())
    )
    draft.add(Track(real, record.but(ghosts={**record.ghosts, name.table: ghost})))


def _alter_tracked(draft: Draft, statement: Observed, parsed: AlterTable, name: TableName) -> None:
    tables = draft.tables
    record, route = tables.records[name], tables.router.route
    filtered = draft.filtered(statement, name, _KINDS[parsed.verb])
    # What the target's server refuses can be filtered out, unless rows depend on it.
    if statement.refusal and (not filtered or parsed.touches_columns):
        if not statement.dialect:
            raise ddl_failed(statement.source, name, statement.refusal)
        draft.recopy(name, statement.refusal)
        return
    altered = _altered(record, statement, parsed, filtered)
    before, after = parse_create_table(record.definition), parse_create_table(altered.definition)
    if not selection.transactional(after):
        draft.recopy(name, f"it has been converted to the {after.engine} engine")
        return
    if statement.dialect and not filtered and _may_outgrow(statement.dialect, before, after):
        draft.recopy(name, "it may now hold what the target cannot")  # and its copy tells what
        return
    renamed = shapes.followed(name, record, parsed, after)
    altered = altered.but(shape=renamed.shape, followed=renamed.followed)
    selection.check_source_table(name, after, parsed.foreign_keys, [*filter(route, parsed.parents)])

    policy = tables.policies[record.target]
    # Outside a load, a merged table's record calls the other reasons a conflict.
    leaves_to_record = policy.alters is Alters.PROPOSE and not record.copying
    why = recopy.NUMBERED if statement.unnumbered else None
    if not (why or leaves_to_record):
        why = recopy.needed(parsed, tables, record, before, after)
    mixed = policy.names_shards or shapes.partitioned_otherwise(record.shape, before)
    if mixed and any(c.kind is ClauseKind.PARTITION_DATA for c in parsed.clauses):
        why = "it has lost the rows of a partition"
    ran = _change_target(draft, statement, parsed, name, altered, filtered)
    draft.add(Track(name, altered))
    if why and (record.copying or not filtered):
        draft.recopy(name, why)
    elif not filtered and (cause := recopy.doubtful(statement, parsed, before, after)):
        draft.suspect(name, cause)
    elif shapes.moves_rows(record.shape, parsed, before, after):
        draft.suspect(name, "a column that its where uses has changed")
    if not ran:
        try:
            its = _keys_on_target(statement, record)
            new = shaping.shaped_keys(name, parsed.foreign_keys, _shapes(draft))
            foreign_keys.check_cascades_kept(name, new, record.target, its, route)
        except Problem as problem:
            # After the proposal, which may add the column that the key needs.
            draft.add(Stop(problem.reason, problem.message))


def _may_outgrow(dialect: TargetDialect, before: TableSchema, after: TableSchema) -> bool:
    charsets = {c.charset for c in after.writable if c.charset and c not in before.columns}
    unknown = charsets - dialect.charsets if dialect.charsets else None
    return bool(unknown or (after.features - before.features) & dialect.lacks)


def _altered(
    record: TableRecord, statement: Observed, parsed: AlterTable, filtered: bool
) -> TableRecord:
    definition = statement.definition or record.definition
    old, new = (_column_names(text) for text in (record.definition, definition))
    renamed = {a.lower(): b.lower() for a, b in parsed.renamed_columns.items()}
    omitted = {renamed.get(column, column) for column in record.omitted}
    if filtered:
        added = (c.name or "" for c in parsed.clauses if c.kind is ClauseKind.ADD_COLUMN)
        omitted |= (new - old - set(renamed.values())) | set(map(str.lower, added))
    keys = foreign_keys.altered(_keys_before(record, statement, parsed), parsed)
    record = record.but(
        definition=definition, omitted=tuple(sorted(omitted & new)), confirmed=False
    )
    if statement.replaces:
        ghost = record.ghosts[parsed.table.table].but(foreign_keys=keys)
        return record.but(ghosts={**record.ghosts, parsed.table.table: ghost})
    # A cut-over counts as one change, however many statements ran on the ghost.
    return record.but(foreign_keys=keys, changes=record.changes + 1)


def _change_target(
    draft: Draft,
    statement: Observed,
    parsed: AlterTable,
    name: TableName,
    altered: TableRecord,
    filtered: bool,
) -> bool:
    """Return whether the target runs the statement itself."""
    record = draft.tables.records[name]
    policy, its = draft.tables.policies[record.target], _keys_on_target(statement, record)
    keys = _keys_before(record, statement, parsed)
    if not (filtered or statement.resumed):
        check_known(parsed, parse_create_table(record.definition), keys, record.target, its)
    before, after = shaping.shaped_schema(name, record), shaping.shaped_schema(name, altered)
    reached = map(_shapes(draft), (name, *parsed.parents))
    if canonical := bool(statement.dialect) or any(s and s.changes_columns for s in reached):
        shape_of = shaping.shapes_in({**draft.tables.records, name: altered}, draft.tables.router)
        old, dialect = record.but(foreign_keys=keys), statement.dialect or TargetDialect()
        parsed = shapes.shaped_alter(name, parsed, old, altered, shape_of, dialect)
    keys = shaping.shaped_keys(name, keys, _shapes(draft))
    if not (filtered or statement.resumed):
        remaining = foreign_keys.remaining(keys, parsed)
        if not policy.exclusive and remaining != keys:
            foreign_keys.check_no_other_cascades(name, remaining, record.target, its)

    removes_rows = any(clause.kind is ClauseKind.PARTITION_DATA for clause in parsed.clauses)
    keeps_rows = removes_rows and not policy.exclusive
    if keeps_rows and (filtered or not policy.names_shards):
        draft.keep_rows(statement, name, declared=filtered)
    if policy.alters is Alters.PROPOSE and (before != after or not keeps_rows):
        proposal = Proposal(
            # Not by its place in the binlog, which would give each shard a state of its own.
            id=f"{record.changes + 1}{statement.part}",
            before=before,
            after=after,
            clauses=parsed.clauses,
            strict=statement.source.strict,
            skipped=filtered or keeps_rows,
        )
        draft.add(Propose(name, record.target, proposal))
    if policy.alters is Alters.PROPOSE or filtered or keeps_rows:
        return False
    route = draft.tables.router.route
    routed = with_target_names(parsed, keys, its, route)
    routed = with_target_checks(routed, before, statement.on_target, statement.dialect)
    render = partial(
        AlterTable.render, table=record.target, parent=route, before=statement.on_target
    )
    singly = tuple(filter(None, (render(replace(routed, clauses=(c,))) for c in routed.clauses)))
    # Swapped columns would be swapped back by a second run.
    hidden = before == after and bool(parsed.renamed_columns)
    if sql := render(routed):
        clauses = singly if policy.alters is Alters.RUN_UNLESS_DONE else None
        draft.add(Alter(record.target, sql, clauses, after.comment if hidden else None, canonical))
    return True


def _shapes(draft: Draft) -> shaping.ShapeOf:
    return shaping.shapes_in(draft.tables.records, draft.tables.router)


def _keys_before(record: TableRecord, statement: Observed, parsed: AlterTable) -> foreign_keys.Keys:
    """A ghost's statements call the keys by the ghost's names."""
    return (record.ghosts[parsed.table.table] if statement.replaces else record).foreign_keys


def _keys_on_target(statement: Observed, record: TableRecord) -> foreign_keys.Keys:
    return statement.on_target.foreign_keys_in(record.target.schema) if statement.on_target else ()


def _column_names(text: str) -> set[str]:
    return {column.name.lower() for column in parse_create_table(text).columns}
