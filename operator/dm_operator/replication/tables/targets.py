"""Claiming, creating and emptying target tables."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from dm_operator.api.routing import Router
from dm_operator.api.task import ShardMode
from dm_operator.ledger.catalog import Catalog
from dm_operator.ledger.locks import table_lock
from dm_operator.ledger.records import TableRecord, TargetRecord
from dm_operator.ledger.session import Session
from dm_operator.ledger.tables import TARGET_TABLES
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import definition, has_rows
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.notices import Notify, computed_in_utc
from dm_operator.replication.tables import foreign_keys, selection
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.tables.policy import Policy, cannot_recopy, policy_of

_CONSTRAINT_NAME_TAKEN = (1826, 3822)


@dataclass
class TargetTable:
    """A target table that this task has claimed, while its lock is held."""

    session: Session
    name: TableName
    claim: TargetRecord
    shard_mode: ShardMode

    @property
    def policy(self) -> Policy:
        return policy_of(self.claim, self.shard_mode)

    def definition(self) -> str | None:
        return definition(self.session.target, self.name)

    def save(self, claim: TargetRecord | None) -> None:
        self.session.begin()
        TARGET_TABLES.write(self.session.target, {self.name: claim})
        self.session.commit()
        self.claim = claim or TargetRecord(namespace=self.claim.namespace, name=self.claim.name)

    def truncate(self) -> None:
        self.session.ddl(f"TRUNCATE TABLE {self.name.sql}")

    def drop(self) -> None:
        self.session.ddl(f"DROP TABLE IF EXISTS {self.name.sql}")
        self.save(None)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Around DDL of ours, so that it is not mistaken for a person's."""
        ours = self.claim.definition == self.definition()
        yield
        if ours:
            self.save(self.claim.but(definition=self.definition()))


@dataclass(frozen=True, kw_only=True)
class Targets:
    """The target tables of one subtask."""

    catalog: Catalog
    router: Router
    shard_mode: ShardMode
    task_exists: Callable[[str, str], bool]
    notify: Notify

    @contextlib.contextmanager
    def claimed(self, session: Session, name: TableName) -> Iterator[TargetTable]:
        with session.locked(table_lock(name)):
            yield TargetTable(session, name, self.claim(session, name), self.shard_mode)

    def claim(self, session: Session, name: TableName) -> TargetRecord:
        """This task's claim, or a new one if the table is free."""
        namespace, task, _ = session.key
        claim = TARGET_TABLES.get(session.target, name)
        if claim and claim.held_by(namespace, task):
            return claim
        if claim and not claim.released and self.task_exists(claim.namespace, claim.name):
            raise selection.target_taken(name, claim.namespace, claim.name)
        return TargetRecord(namespace=namespace, name=task)

    def admit(
        self,
        table: TargetTable,
        name: TableName,
        record: TableRecord,
        create: Callable[[], None] | None = None,
    ) -> None:
        """Make the target table ready for the rows of the source table `name`.

        A missing one is made by `create`, or else from the record's definition.
        """
        schema = parse_create_table(record.definition)
        for notice in computed_in_utc(name, schema):
            self.notify(notice)
        claim, shard = table.claim, Shard(table.session.key.source, name)
        merged = claim.merged or self.router.fans_in(name) or claim.origin not in (None, shard)
        if record.refill and merged:
            raise cannot_recopy(name, table.name, "the binlog does not hold its rows")
        existing = table.definition()
        unclaimed = claim.origin is None or claim.released
        empty = record.refill or claim.must_empty or (record.reloaded and unclaimed)
        # A new shard of an old name brings no row twice; a copy, or a table of its own, would.
        stale = table.name in record.left and (record.copying or not merged)
        if existing and empty:
            ours = policy_of(claim, self.shard_mode, existing).recreatable
            if ours and not _same(parse_create_table(existing), schema):
                table.session.ddl(f"DROP TABLE {table.name.sql}")
                existing = None
            else:
                table.truncate()
        elif stale and has_rows(table.session.target, table.name):
            raise selection.stale_rows(name, table.name)
        if existing is None:
            collation = self.catalog.subtask.collations.get(name.schema)
            create_database(table.session, table.name.schema, collation)
            (create or partial(self._create, table, name, record))()
            claim = claim.but(definition=table.definition())
        claim = claim.but(
            origin=claim.origin or shard,
            merged=merged,
            found=claim.found or existing,
            released=False,
            must_empty=False,
        )
        if empty or existing is None:
            claim = claim.without_merge()
        if claim != table.claim:
            table.save(claim)
        keys, its = record.foreign_keys, keys_on_target(table.session.target, table.name)
        foreign_keys.check_cascades_kept(name, keys, table.name, its, self.router.route)
        foreign_keys.check_no_other_cascades(name, keys, table.name, its)

    def _create(self, table: TargetTable, name: TableName, record: TableRecord) -> None:
        schema = replace(parse_create_table(record.definition), foreign_keys=record.foreign_keys)
        if schema.lossy:
            raise Problem(
                "UnsupportedSchema",
                f'the source shows a "?" in the labels of {name}.{quote(schema.lossy)}, which may '
                f"stand for a character that it cannot print. Create {table.name} on the target "
                "yourself, with the true labels.",
            )
        create_sql = partial(schema.create_sql, parent=lambda key: self.router.route(key.parent))
        try:
            table.session.ddl(create_sql(table.name))
        except SqlError as error:
            # Such names are unique in a schema, and routes can bring two schemas together.
            if error.code not in _CONSTRAINT_NAME_TAKEN:
                raise
            table.session.ddl(create_sql(table.name, constraint_names=False))


def create_database(session: Session, schema: str, collation: str | None) -> None:
    known = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
    if not session.target.rows(known, [schema]):
        default = f" COLLATE {quote(collation)}" if collation else ""
        session.ddl(f"CREATE DATABASE IF NOT EXISTS {quote(schema)}{default}")


def keys_on_target(target: Connection, name: TableName) -> foreign_keys.Keys:
    text = definition(target, name)
    return parse_create_table(text).foreign_keys_in(name.schema) if text else ()


def read_mapping(target: Connection, name: TableName, record: TableRecord) -> TableMapping:
    existing = definition(target, record.target)
    if existing is None:
        raise Problem(
            "TargetIncompatible",
            f"the target has no table {record.target} for the rows of {name}. Restore the table, "
            "or raise reload.serial to have it created and copied again.",
        )
    return TableMapping.of(name, record, parse_create_table(existing))


def _same(first: TableSchema, second: TableSchema) -> bool:
    return replace(first, foreign_keys=()) == replace(second, foreign_keys=())
