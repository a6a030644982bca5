"""Claiming, creating and emptying target tables."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from dm_operator.api.routing import Router
from dm_operator.api.shape import Shape
from dm_operator.api.task import ShardMode
from dm_operator.ledger import health
from dm_operator.ledger.catalog import Catalog
from dm_operator.ledger.locks import table_lock
from dm_operator.ledger.records import Doubt, TableRecord, TargetRecord
from dm_operator.ledger.session import Session
from dm_operator.ledger.tables import TARGET_TABLES
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import collations, counter, created_at, definition, has_rows
from dm_operator.mysql.names import Shard, TableName, modern_collation, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.problem import Problem
from dm_operator.replication.doubts import Compromised
from dm_operator.replication.notices import Notify
from dm_operator.replication.tables import admission, foreign_keys, selection, shaping
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.tables.policy import Policy, cannot_recopy, not_ours, policy_of
from dm_operator.replication.tables.survey import surveyed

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

    def save(self, claim: TargetRecord | None, doubt: Doubt | None = None) -> None:
        self.session.begin()
        if doubt:
            health.raise_doubts(self.session.target, self.session.key[:2], {self.name: doubt})
        TARGET_TABLES.write(self.session.target, {self.name: claim})
        self.session.commit()
        self.claim = claim or TargetRecord(namespace=self.claim.namespace, name=self.claim.name)

    def truncate(self) -> None:
        self.session.ddl(f"TRUNCATE TABLE {self.name.sql}")

    def delete_rows_of(self, name: TableName, shape: Shape | None) -> None:
        """Those that the shard's added columns name. It cascades nowhere."""
        own = shaping.constants(name, shape).items()
        if shape and own and self.definition():
            for shard, added in self.claim.kept:
                if added == shape.add and shard != Shard(self.session.key.source, name):
                    raise selection.kept_rows_alike(name, self.name, shard)
            where = b" AND ".join(b"%b=%b" % (quote(c.name).encode(), value) for c, value in own)
            self.session.ddl(b"DELETE FROM %b WHERE %b" % (self.name.sql.encode(), where))

    def drop(self) -> None:
        self.session.ddl(f"DROP TABLE IF EXISTS {self.name.sql}")
        self.save(None)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Around DDL of ours, so that it is not mistaken for a person's."""
        self.survey()
        self.save(self.claim.but(altering=True))
        try:
            yield
        except SqlError as error:
            if not error.transient:
                self.survey()
            raise
        self.survey()

    def survey(self) -> bool:
        """Take note of how the table has changed since it was last seen, and say if it has."""
        claim, (text, created) = self.claim, stamp(self.session.target, self.name)
        if text is None or claim.origin is None or is_as_seen(claim, text, created):
            return False
        self.save(*surveyed(claim, text, created))
        return True

    def raise_counter(self, least: int) -> None:
        """A copy leaves AUTO_INCREMENT at the highest row, but the source may be further."""
        if least > 1 and counter(self.session.target, self.name) < least:
            schema = parse_create_table(self.definition() or "")
            if any(column.auto_increment for column in schema.columns):
                with self.changing():
                    self.session.ddl(f"ALTER TABLE {self.name.sql} AUTO_INCREMENT = {least}")


def stamp(target: Connection, name: TableName) -> tuple[str | None, str]:
    return definition(target, name), f"{target.uuid} {created_at(target, name)}"


def is_as_seen(claim: TargetRecord, text: str | None, created: str) -> bool:
    return (claim.last, claim.last_created, claim.altering) == (text, created, False)


@dataclass(frozen=True, kw_only=True)
class Targets:
    """The target tables of one subtask."""

    catalog: Catalog
    router: Router
    shard_mode: ShardMode
    task_exists: Callable[[str, str], bool]
    notify: Notify
    connect: Callable[[], contextlib.AbstractContextManager[Connection]]
    _without_triggers: set[TableName] = field(default_factory=set)

    def mapping(self, session: Session, name: TableName, record: TableRecord) -> TableMapping:
        """For writing the table's rows."""
        mapping = read_mapping(session.target, name, record)
        if record.target not in self._without_triggers:
            # The check is DDL, which would commit an open transaction.
            with self.connect() if session.open else contextlib.nullcontext() as other:
                self.check_triggers(other or session.target, record.target)
        return mapping

    def keys(self, name: TableName, record: TableRecord) -> foreign_keys.Keys:
        """Its foreign keys, over the target's columns."""
        shapes = shaping.shapes_in({**self.catalog.tables, name: record}, self.router)
        return shaping.shaped_keys(name, record.foreign_keys, shapes)

    def check_triggers(self, target: Connection, name: TableName) -> None:
        if admission.has_triggers(target, name):
            cause = f"a trigger on {name} may have fired on the target"
            raise Compromised(*admission.triggers_found(name), cause)
        self._without_triggers.add(name)

    def check_triggers_again(self) -> None:
        """Before the next write to each table."""
        self._without_triggers.clear()

    def check_cascades(self, table: TargetTable, name: TableName, record: TableRecord) -> None:
        """Raise if a person has left the table with other cascades than its source's."""
        if not table.claim.their_keys:
            return
        keys, its = self.keys(name, record), keys_on_target(table.session.target, table.name)
        try:
            foreign_keys.check_cascades_kept(name, keys, table.name, its, self.router.route)
            foreign_keys.check_no_other_cascades(name, keys, table.name, its)
        except Problem as problem:
            cause = "its foreign keys were changed on the target"
            raise Compromised(problem.reason, problem.message, cause, [table.name]) from None
        table.save(table.claim.but(their_keys=False))

    @contextlib.contextmanager
    def claimed(self, session: Session, name: TableName) -> Iterator[TargetTable]:
        with session.locked(table_lock(name)):
            session.await_ddl(name)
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
        admission.check_storable(name, record, table.session.target.dialect)
        table.survey()
        claim, shard = table.claim, Shard(table.session.key.source, name)
        merged = claim.merged or self.router.fans_in(name) or claim.origin not in (None, shard)
        if record.refill and merged:
            if not (record.shape and record.shape.add):
                raise cannot_recopy(name, table.name, "the binlog does not hold its rows")
            table.delete_rows_of(name, record.shape)
            record = record.but(refill=False, left=())
        spared = record.refill and not (claim.must_empty or table.policy.disposable)
        if spared and has_rows(table.session.target, table.name):
            raise not_ours(name, table.name, "the binlog does not hold its rows")
        unclaimed = claim.origin is None or claim.released
        empty = record.refill or claim.must_empty or (record.reloaded and unclaimed)
        existing = table.definition()
        if existing:
            existing = self._take_over(table, name, record, existing, empty=empty, merged=merged)
            claim = table.claim
        if existing is None:
            # Said first, so that a crash does not leave it looking like a user's table.
            table.save(table.claim.but(creating=True))
            collation = self.catalog.subtask.collations.get(name.schema)
            create_database(table.session, table.name.schema, collation)
            self._create(table, name, record, create)
        text, created = stamp(table.session.target, table.name)
        if existing is None or claim.creating:
            claim = claim.but(definition=text, their_columns=())
        claim = claim.but(
            last=text,
            last_created=created,
            creating=False,
            origin=claim.origin or shard,
            merged=merged,
            found=claim.found or existing,
            released=False,
            must_empty=False,
        )
        if empty or existing is None:
            claim = claim.without_merge().but(their_rows=False, keeps_rows=False, kept=())
        if claim != table.claim:
            table.save(claim)
        keys, its = self.keys(name, record), keys_on_target(table.session.target, table.name)
        foreign_keys.check_cascades_kept(name, keys, table.name, its, self.router.route)
        foreign_keys.check_no_other_cascades(name, keys, table.name, its)

    def _take_over(
        self,
        table: TargetTable,
        name: TableName,
        record: TableRecord,
        existing: str,
        *,
        empty: bool,
        merged: bool,
    ) -> str | None:
        """Return the definition of the table, or None if it has gone, to be created anew."""
        target, copies = table.session.target, bool(record.copying and not merged)
        if table.claim.origin is None:
            admission.check_spelling(target, table.name)
        admission.check_no_triggers(target, table.name)
        filled = has_rows(target, table.name)
        if filled and not empty:
            table.claim = _with_rows(table, name, record, existing, merged=merged)
        # An interrupted attempt may have created it too, as the source had it then.
        elif (empty or copies) and self._is_outdated(table, existing, name, record):
            if not (wanted := shaping.shaped_schema(name, record)).lossy:
                admission.check_creatable(name, wanted, table.name, target.dialect)
            table.session.ddl(f"DROP TABLE {table.name.sql}")
            return None
        if copies:
            TableMapping.of(name, record, parse_create_table(existing)).check()
        if filled and empty:
            table.truncate()
        return existing

    def _is_outdated(
        self, table: TargetTable, existing: str, name: TableName, record: TableRecord
    ) -> bool:
        """Whether it is wholly ours, and not as we would create it now."""
        its, wanted = parse_create_table(existing), shaping.shaped_schema(name, record)
        keys = tuple(key for key in self.keys(name, record) if self.router.route(key.parent))
        same = foreign_keys.all_alike(its.foreign_keys, keys) and (
            replace(its, foreign_keys=()) == replace(wanted, foreign_keys=())
        )
        ours = table.claim.creating or policy_of(table.claim, self.shard_mode, existing).recreatable
        return ours and not same

    def _create(
        self,
        table: TargetTable,
        name: TableName,
        record: TableRecord,
        create: Callable[[], None] | None,
    ) -> None:
        schema = replace(shaping.shaped_schema(name, record), foreign_keys=self.keys(name, record))
        create_sql = partial(schema.create_sql, parent=lambda key: self.router.route(key.parent))
        try:
            if create:
                create()
            else:
                admission.check_creatable(name, schema, table.name, table.session.target.dialect)
                table.session.ddl(create_sql(table.name))
        except SqlError as error:
            # Such names are unique in a schema, and routes can bring two schemas together.
            if error.code not in _CONSTRAINT_NAME_TAKEN:
                if error.transient or not record.copying:
                    raise
                raise Problem(
                    "TargetIncompatible",
                    f"{table.name} cannot be created as {name} is defined: {error}. Correct that, "
                    "or create the table on the target yourself.",
                ) from None
            admission.check_creatable(name, schema, table.name, table.session.target.dialect)
            table.session.ddl(create_sql(table.name, constraint_names=False))


def _with_rows(
    table: TargetTable, name: TableName, record: TableRecord, existing: str, *, merged: bool
) -> TargetRecord:
    """The claim on a table that has rows already, if they can stay."""
    # A new shard of an old name brings no row twice; a copy, or a table of its own, would.
    if table.name in record.left and (record.copying or not merged):
        raise selection.stale_rows(name, table.name)
    if table.claim.origin:
        return table.claim
    if record.copying:
        admission.check_keyed(name, record, existing)
    return table.claim.but(their_rows=True)


def create_database(session: Session, schema: str, collation: str | None) -> None:
    known = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
    if not session.target.rows(known, [schema]):
        # It is only the default for tables that name none, and ours all do.
        default = f" COLLATE {quote(collation)}" if collation and _has(session, collation) else ""
        session.ddl(f"CREATE DATABASE IF NOT EXISTS {quote(schema)}{default}")


def _has(session: Session, collation: str) -> bool:
    return modern_collation(collation) in collations(session.target)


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
