"""Telling the tables of gh-ost and pt-online-schema-change from a user's tables of such names."""

from dm_operator.ledger.records import Ghost, TableRecord
from dm_operator.mysql.ddl.online import ghost_of
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.replication.ddl.actions import Track
from dm_operator.replication.ddl.plan.draft import Draft
from dm_operator.replication.notices import helper_table
from dm_operator.replication.tables.foreign_keys import Keys

# The first columns of gh-ost's log and of its checkpoints.
_LOGS = (("id", "last_update", "hint", "value"), ("gh_ost_chk_id", "gh_ost_chk_timestamp"))
_SENTRY = "ghost-cut-over-sentry"


def adopt(draft: Draft, name: TableName, definition: str | None, keys: Keys) -> bool:
    """Take a new table for a tool's if it is made as a tool makes it. Return whether it was."""
    tables = draft.tables
    real = tables.namesake(name)
    record = tables.tracked(real) if real else None
    if not (real and record and definition):
        return False
    schema = parse_create_table(definition)
    if ghost_of(name):
        alike = _columns(schema) == _columns(parse_create_table(record.definition))
        # Nothing is lost by a wrong guess about a table that the rules leave out.
        if not alike and tables.router.route(name):
            return False
        signed = f"_{real.table}_ghc" in record.helpers
        ghost = Ghost(definition=definition, foreign_keys=keys, signed=signed)
        record = record.but(ghosts={**record.ghosts, name.table: ghost})
    elif _is_log(schema) or schema.comment == _SENTRY:
        record = with_helper(record, name)
    else:
        return False
    draft.add(helper_table(name), Track(real, record))
    return True


def with_helper(record: TableRecord, name: TableName) -> TableRecord:
    return record.but(helpers=tuple(sorted({*record.helpers, name.table})))


def sign(draft: Draft, schema: str, trigger: str) -> None:
    """pt-online-schema-change's triggers name the copy that they fill."""
    for name, record in list(draft.tables.all_tracked()):
        for table, ghost in record.ghosts.items() if name.schema == schema else ():
            if table in trigger and not ghost.signed:
                ghosts = {**record.ghosts, table: ghost.but(signed=True)}
                draft.add(Track(name, record.but(ghosts=ghosts)))


def forget(draft: Draft, name: TableName) -> None:
    real = draft.tables.helper_for(name)
    if real and (record := draft.tables.tracked(real)):
        ghosts = {other: ghost for other, ghost in record.ghosts.items() if other != name.table}
        others = tuple(other for other in record.helpers if other != name.table)
        draft.add(Track(real, record.but(ghosts=ghosts, helpers=others)))


def _is_log(schema: TableSchema) -> bool:
    return any(_columns(schema)[: len(log)] == log for log in _LOGS)


def _columns(schema: TableSchema) -> tuple[str, ...]:
    return tuple(column.name for column in schema.columns)
