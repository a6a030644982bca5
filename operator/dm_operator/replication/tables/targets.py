"""Claiming, creating and emptying target tables."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from dm_operator.ledger.locks import table_lock
from dm_operator.ledger.records import TableRecord, TargetRecord
from dm_operator.ledger.session import Session
from dm_operator.ledger.tables import TARGET_TABLES
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.inspect import definition, has_rows
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.schema import ForeignKey, TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.tables import selection

_CONSTRAINT_NAME_TAKEN = (1826, 3822)


@dataclass
class TargetTable:
    """A target table that this task has claimed, while its lock is held."""

    session: Session
    name: TableName
    claim: TargetRecord

    def definition(self) -> str | None:
        return definition(self.session.target, self.name)

    def save(self, claim: TargetRecord | None) -> None:
        self.session.begin()
        TARGET_TABLES.write(self.session.target, {self.name: claim})
        self.session.commit()
        self.claim = claim or TargetRecord(namespace=self.claim.namespace, name=self.claim.name)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Around DDL of ours, so that it is not mistaken for a person's."""
        ours = self.claim.definition == self.definition()
        yield
        if ours:
            self.save(self.claim.but(definition=self.definition()))


@contextlib.contextmanager
def claimed(attempt: Attempt, session: Session, name: TableName) -> Iterator[TargetTable]:
    with session.locked(table_lock(name)):
        yield TargetTable(session, name, read_claim(attempt, session, name))


def read_claim(attempt: Attempt, session: Session, name: TableName) -> TargetRecord:
    """This task's claim, or a new one if the table is free."""
    namespace, task, _ = attempt.key
    claim = TARGET_TABLES.get(session.target, name)
    if claim and claim.held_by(namespace, task):
        return claim
    if claim and not claim.released and attempt.host.task_exists(claim.namespace, claim.name):
        raise selection.target_taken(name, claim.namespace, claim.name)
    return TargetRecord(namespace=namespace, name=task)


def create_database(session: Session, schema: str, collation: str | None) -> None:
    known = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
    if not session.target.rows(known, [schema]):
        default = f" COLLATE {quote(collation)}" if collation else ""
        session.ddl(f"CREATE DATABASE IF NOT EXISTS {quote(schema)}{default}")


def admit(
    attempt: Attempt,
    table: TargetTable,
    name: TableName,
    record: TableRecord,
    create: Callable[[], None],
) -> None:
    """Make the target table ready for the rows of the source table `name`."""
    warn_of_zones(attempt, name, parse_create_table(record.definition))
    claim, session, shard = table.claim, table.session, Shard(attempt.key.source, name)
    merged = claim.merged or attempt.router.fans_in(name) or claim.origin not in (None, shard)
    if record.refill and merged:
        raise cannot_refill(name, table.name, "the binlog does not give them")
    existing = table.definition()
    unclaimed = claim.origin is None or claim.released
    empty = record.refill or claim.must_empty or (record.reloaded and unclaimed)
    # A new shard of an old name brings no row twice; a copy, or a table of its own, would.
    stale = table.name in record.left and (record.copying or not merged)
    if existing and empty:
        if existing == claim.definition and not _same(existing, record.definition):
            session.ddl(f"DROP TABLE {table.name.sql}")
            existing = None
        else:
            session.ddl(f"TRUNCATE TABLE {table.name.sql}")
    elif stale and has_rows(session.target, table.name):
        raise selection.stale_rows(name, table.name)
    if existing is None:
        collation = attempt.catalog.subtask.collations.get(name.schema)
        create_database(session, table.name.schema, collation)
        create()
        claim = claim.but(definition=table.definition())
    claim = claim.but(
        origin=claim.origin or shard,
        merged=merged,
        found=claim.found or existing,
        released=False,
        must_empty=False,
        merge_token=None if empty or existing is None else claim.merge_token,
    )
    if claim != table.claim:
        table.save(claim)


def admit_defined(
    attempt: Attempt,
    table: TargetTable,
    name: TableName,
    record: TableRecord,
    *,
    together: Collection[TableName],
) -> None:
    """`together` are the tables that will stand at one position with this one."""
    schema = parse_create_table(record.definition)
    selection.check_source_table(name, schema, schema.foreign_keys, together)
    admit(attempt, table, name, record, lambda: create_from(attempt, table, name, schema))
    check_cascades(attempt, table, name, schema.foreign_keys)
    check_no_other_cascades(table, name, schema.foreign_keys)


def create_from(attempt: Attempt, table: TargetTable, name: TableName, schema: TableSchema) -> None:
    if schema.lossy:
        raise Problem(
            "UnsupportedSchema",
            f'the source shows a "?" in the labels of {name}.{quote(schema.lossy)}, which may '
            f"stand for a character that it cannot print. Create {table.name} on the target "
            "yourself, with the true labels.",
        )

    def parent(key: ForeignKey) -> TableName | None:
        return attempt.router.route(selection.parent_of(key, name))

    try:
        table.session.ddl(schema.create_sql(table.name, parent=parent))
    except SqlError as error:
        # Such names are unique in a schema, and routes can bring two schemas together.
        if error.code not in _CONSTRAINT_NAME_TAKEN:
            raise
        table.session.ddl(schema.create_sql(table.name, parent=parent, constraint_names=False))


def check_cascades(
    attempt: Attempt, table: TargetTable, name: TableName, keys: Collection[ForeignKey]
) -> None:
    """A table that was there before us must repeat the source's cascades too."""
    cascading = [key for key in keys if key.cascades]
    if not cascading:
        return
    present = {
        (key.columns, selection.parent_of(key, table.name), key.on_delete, key.on_update)
        for key in parse_create_table(table.definition() or "").foreign_keys
    }
    for key in cascading:
        parent = attempt.router.route(selection.parent_of(key, name))
        if parent and (key.columns, parent, key.on_delete, key.on_update) not in present:
            raise Problem(
                "TargetIncompatible",
                f"a foreign key of {name} cascades, which the binlog does not show, and "
                f"{table.name} has none to repeat it. On the target, add: {key.sql_to(parent)}.",
            )


def check_no_other_cascades(
    table: TargetTable, name: TableName, keys: Collection[ForeignKey]
) -> None:
    """`keys` are all that the source table has."""
    actions = {(key.columns, key.on_delete, key.on_update) for key in keys}
    for key in parse_create_table(table.definition() or "").foreign_keys:
        if key.cascades and (key.columns, key.on_delete, key.on_update) not in actions:
            raise Problem(
                "TargetIncompatible",
                f"the foreign key {quote(key.name or '')} of {table.name} cascades, and {name} "
                "has none like it, so the target would change rows that the source keeps. Drop "
                "it on the target, once no shard has it.",
            )


def warn_of_zones(attempt: Attempt, name: TableName, schema: TableSchema) -> None:
    """Rows carry no time zone, and an expression may well not depend on one."""
    for column in selection.zoned_columns(schema):
        attempt.notice(
            "ComputedInUTC",
            f"{name}.{quote(column)} is generated from a TIMESTAMP, and the target computes it in "
            "UTC. If the source's writers use another time zone, its values may differ there, "
            "unnoticed by verify. Compare them, or make it VIRTUAL on the target.",
            warning=True,
        )


def cannot_refill(name: TableName, target: TableName, why: str) -> Problem:
    return Problem(
        "ReloadNeeded",
        f"the rows of {name} must be copied again, because {why}; but {target} does not "
        "record which rows are that shard's. Raise reload.serial with that table in reload.tables.",
    )


def _same(target: str, source: str) -> bool:
    first, second = (replace(parse_create_table(d), foreign_keys=()) for d in (target, source))
    return first == second
