"""Holding the tracked definitions against the source's own.

A tracked definition is what the target's server or the translator made of the source's DDL, and
the source may not agree. Only the source knows, and it shows only the present: so the answer counts
for a table that the binlog has no DDL for between the lane's position and the asking.
"""

import time
from collections.abc import Iterable

from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.records import MAIN, Phase, TableRecord, Tables
from dm_operator.ledger.session import Session
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.ddl import interpret
from dm_operator.mysql.inspect import takes_as_typed
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.replication.copy.admit import definitions
from dm_operator.replication.copy.chunks import columns_of
from dm_operator.replication.copy.loader import Loader, unlogged
from dm_operator.replication.follower import Follower
from dm_operator.replication.tables.policy import policy_of
from dm_operator.replication.tables.tracked import TrackedTables

_NEAR_SECONDS = 2  # a lane that is further behind has better things to do
_PAUSE_SECONDS = 0.2
_LOCK_WAIT = 1205


class Definitions:
    """For the main lane, on its thread. Only `question` is for others."""

    def __init__(self, session: Session, loader: Loader) -> None:
        self._session = session
        self._loader = loader
        self._catalog, self._targets = loader.catalog, loader.targets
        self._questioned: set[TableName] = set()
        self._scanned: Tables | None = None
        self._unconfirmed: set[TableName] = set()
        self._not_before = 0.0
        self._alike = True

    def question(self, names: Iterable[TableName]) -> None:
        self._questioned = self._questioned.union(names)

    def due(self) -> bool:
        if self._scanned is not self._catalog.tables:
            self._scanned = self._catalog.tables
            live = self._catalog.of_lane(MAIN, Phase.LIVE)
            self._unconfirmed = {name for name, record in live.items() if not record.confirmed}
        if not (self._unconfirmed or self._questioned):
            return False
        return (
            self._not_before < time.monotonic() < self._loader.progress.reached_at + _NEAR_SECONDS
        )

    def confirm(self, follower: Follower) -> None:
        catalog, names = self._catalog, self._unconfirmed | self._questioned
        before, self._questioned = catalog.tables, set()
        try:
            with self._loader.connections.source() as source:
                source.execute("SET lock_wait_timeout = 1")
                self._alike = takes_as_typed(source, self._session.target)
                shown, goal = definitions(source, names), current_position(source)
        except SqlError as error:
            if error.code != _LOCK_WAIT:
                raise
            self._not_before = time.monotonic() + 25 * _PAUSE_SECONDS
            return
        follower.reach(goal)
        for name in sorted(n for n in names if catalog.tables.get(n) is before.get(n)):
            if why := self._must_copy(name, shown.get(name)):
                follower.copy_again(name, why)
        same = {n: r for n in names if (r := catalog.tables.get(n)) and r is before.get(n)}
        edits = {name: r.but(confirmed=True) for name, r in same.items() if not r.confirmed}
        if edits:
            catalog.commit(self._session, Edit(tables=edits))
        self._not_before = time.monotonic() + _PAUSE_SECONDS * (len(same) < len(names))

    def _must_copy(self, name: TableName, shown: str | None) -> str | None:
        tables = TrackedTables(records=self._catalog.tables, router=self._targets.router)
        if record := tables.tracked(name):
            if shown is None:
                raise unlogged(name)
            differs = columns_of(shown) != columns_of(record.definition) or (
                not record.confirmed and self._differs_in_detail(name, record, shown)
            )
            return "the source defines it otherwise than its DDL did on the target" * differs
        if shown and tables.vacant(name):
            return "the binlog did not bring it"
        real = tables.helper_for(name)
        owner = tables.tracked(real) if real and shown else None
        ghost = owner.ghosts.get(name.table) if owner else None
        if owner and ghost and not ghost.signed and (not ghost.alters or self._is_ours(owner)):
            return "no tool has been seen at work on it"
        return None

    def _differs_in_detail(self, name: TableName, record: TableRecord, shown: str) -> bool:
        read = parse_create_table if self._alike else interpret.essence
        tracked, true = (_essence(read(text)) for text in (record.definition, shown))
        return (
            tracked != true
            and self._is_ours(record)
            and not self._targets.router.may_keep_rows(name)
        )

    def _is_ours(self, record: TableRecord) -> bool:
        claim = self._targets.claim(self._session, record.target)
        return policy_of(claim, self._targets.shard_mode).disposable


def _essence(schema: TableSchema) -> object:
    """What decides the rows. A DBA may well add a plain index behind the binlog's back."""
    unique = {index.parts for index in schema.indexes if index.unique}
    encrypted = "ENCRYPTION" in dict(schema.options)
    return schema.columns, schema.collation, unique, set(schema.checks), encrypted, schema.engine
