"""Checking, for as long as a subtask runs, what no change in the stream would show to be wrong."""

import contextlib
import random
import threading
import time
from collections import deque
from collections.abc import Iterator

from dm_operator.api.task import Mode
from dm_operator.ledger import locks
from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.fence import PATROL_SLOT
from dm_operator.ledger.locks import table_lock
from dm_operator.ledger.records import MAIN, Doubt, Phase, TableRecord
from dm_operator.ledger.session import Session
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.canary import Canaries
from dm_operator.replication.checks import check_source
from dm_operator.replication.checks.scene import Scene
from dm_operator.replication.copy.chunks import columns_of
from dm_operator.replication.copy.loader import Loader
from dm_operator.replication.definitions import Definitions
from dm_operator.replication.tables import selection
from dm_operator.replication.tables.mapping import TableMapping
from dm_operator.replication.tables.targets import is_as_seen, stamp
from dm_operator.replication.throttle import breather

FIRST_SECONDS = 2.0
PAUSE_SECONDS = 10.0
_TABLE_SECONDS = 1.0  # of each round; the next goes on where it stopped
_MOST_UNMATCHED = 100
# The table is locked, is too slow to read, or DDL came between two queries.
_NOT_NOW = (1205, 1213, 3024, 1049, 1054, 1146, 1412)
_DROPPED = Doubt("it was dropped on the target", by_hand=True)
_EMPTIED = Doubt("the target lacks the first row of its source")


class Patrol:
    def __init__(self, session: Session, loader: Loader, definitions: Definitions) -> None:
        self._session = session
        self._catalog, self._connections = loader.catalog, loader.connections
        self._targets, self._progress = loader.targets, loader.progress
        self._definitions = definitions
        self._mode = loader.config.mode
        self._canaries = Canaries(copied=self._mode is Mode.ALL)
        self._next: deque[TableName] = deque()
        self._ghosts: set[TableName] = set()
        self._plan(time.monotonic() - self._connections.since, FIRST_SECONDS, PAUSE_SECONDS)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        ended = threading.Event()
        thread = threading.Thread(target=self._run, args=[ended], name="patrol", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _plan(self, took: float, least: float, most: float) -> None:
        """A suspension does not put a round off, or frequent edits would prevent them all."""
        # Spread out, since a task's subtasks all start together.
        pause = breather(took, least=least, most=most) * random.uniform(0.7, 1.3)
        self._due = time.monotonic() + pause

    def _run(self, ended: threading.Event) -> None:
        try:
            while not ended.wait(self._due - time.monotonic()):
                began = time.monotonic()
                with self._connections.source() as source, self._connections.target() as target:
                    session = self._session.another(target, PATROL_SLOT)
                    took = time.monotonic() - began
                    self._round(source, session, ended)
                self._plan(took, PAUSE_SECONDS, 3 * PAUSE_SECONDS)
        except BaseException as error:
            self._connections.fail(error)

    def _round(self, source: Connection, session: Session, ended: threading.Event) -> None:
        for connection in (source, session.target):
            connection.execute("SET lock_wait_timeout = 1")
        self._catalog.audit(session.target)
        scene = Scene(source, self._targets.router, session.target.uuid)
        check_source(scene)
        self._progress.unmatched = tuple(scene.router.unmatched(scene.tables)[:_MOST_UNMATCHED])
        self._progress.not_copied = scene.not_copied
        self._look_for_strays(scene)
        self._next = self._next or deque(self._catalog.tables)
        until = time.monotonic() + _TABLE_SECONDS
        while self._next and time.monotonic() < until and not ended.is_set():
            name = self._next.popleft()
            if (record := self._catalog.tables.get(name)) and record.tracked:
                try:
                    self._visit(source, session, name, record)
                except SqlError as error:
                    if error.code not in _NOT_NOW:
                        raise
                    session.rollback()

    def _look_for_strays(self, scene: Scene) -> None:
        """Selected tables that the binlog did not bring, or that were taken for a tool's."""
        tables = self._catalog.tables
        ghosts = {
            TableName(name.schema, table)
            for name, record in tables.items()
            for table, ghost in record.ghosts.items()
            if not ghost.signed
        }
        lingering, self._ghosts = ghosts & self._ghosts, ghosts
        unknown = selection.newcomers(scene.tables, scene.router, tables)
        self._definitions.question([*unknown, *filter(scene.router.route, lingering)])

    def _visit(
        self, source: Connection, session: Session, name: TableName, record: TableRecord
    ) -> None:
        target, catalog = session.target, self._catalog
        if locks.others(target, [table_lock(record.target)]):
            return  # the task itself is changing it
        text, created = stamp(target, record.target)
        if text is None:
            self._doubt(session, name, record, _DROPPED)
            return
        self._targets.check_triggers(target, record.target)
        claim = self._targets.claim(session, record.target)
        if claim.their_keys or not is_as_seen(claim, text, created):
            with self._targets.claimed(session, record.target) as table:
                catalog.rebinds += table.survey()
                self._targets.check_cascades(table, name, record)
        if self._mode is Mode.FULL or (record.phase, record.lane) != (Phase.LIVE, MAIN):
            return
        shown = definition(source, name)
        if shown is None or columns_of(shown) != columns_of(record.definition):
            self._definitions.question([name])
        elif not self._targets.router.skips_rows(name):
            mapping = TableMapping.of(name, record, parse_create_table(text))
            at = self._progress.reached_at
            if mapping.written and self._canaries.is_gone(source, target, mapping, caught_up_at=at):
                self._doubt(session, name, record, _EMPTIED)

    def _doubt(self, session: Session, name: TableName, record: TableRecord, doubt: Doubt) -> None:
        catalog = self._catalog
        known = doubt is _DROPPED and record.target in catalog.troubles
        if catalog.tables.get(name) is record and not known:
            catalog.commit(session, Edit(doubts={record.target: doubt}))
