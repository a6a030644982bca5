"""Copying tables from a snapshot in parallel. A chunk commits with the record that it is done."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from dm_operator.api.status import Unit
from dm_operator.api.task import OnDuplicate
from dm_operator.ledger.catalog import Catalog, Edit
from dm_operator.ledger.fence import FIRST_LOAD_SLOT
from dm_operator.ledger.records import Bound, Range, TableRecord
from dm_operator.ledger.session import DEADLOCK, Session
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import definition, table_size
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.values.literals import Row
from dm_operator.mysql.values.select import RowReader
from dm_operator.replication.apply.dml import TableDml
from dm_operator.replication.apply.statements import STATEMENT_BYTES, Values
from dm_operator.replication.apply.writer import Writer
from dm_operator.replication.connections import Connections
from dm_operator.replication.copy.snapshot import Snapshot, SnapshotOutdated
from dm_operator.replication.progress import ProgressTracker
from dm_operator.replication.tables import ranges
from dm_operator.replication.tables.targets import read_mapping

CHUNK_ROWS = 10_000
_CHUNK_BYTES = 16 << 20
_ROWS_A_STATEMENT = 2500
# A table in one piece may take hours, so this many statements pass for proof of health.
_PROOF_STATEMENTS = 8
# Unknown database, column or table, and "definition has changed".
_RESHAPED = (1049, 1054, 1146, 1412)


class _Table:
    """Deals out a table's uncopied ranges in chunks."""

    def __init__(self, name: TableName, record: TableRecord, shown: str) -> None:
        assert record.copying
        schema = parse_create_table(record.definition)
        self.name = name
        self.record = record
        self.shown = shown
        self.reader = RowReader(schema)
        self.key = [column for key in record.copying.key if (column := schema.column(key))]
        self._bounds = RowReader(replace(schema, columns=tuple(self.key)))
        self.spans = list(record.copying.todo)
        """What is not committed, in order, cut where chunks were dealt."""
        self.free = list(self.spans)
        self.lock = threading.Lock()
        self._chunk_rows: int | None = None

    def deal(self, source: Connection) -> Range | None:
        with self.lock:
            if not self.free:
                return None
            span = low, high = self.free[0]
            cut = self._cut(source, span) if self.key else None
            if cut is None or cut == high:
                return self.free.pop(0)
            at = self.spans.index(span)
            self.spans[at : at + 1] = [(low, cut), (cut, high)]
            self.free[0] = (cut, high)
            return low, cut

    def select(self, reader: RowReader, where: bytes) -> bytes:
        return f"SELECT {reader.select_list} FROM {self.name.sql} WHERE ".encode() + where

    def _cut(self, source: Connection, span: Range) -> Bound | None:
        if self._chunk_rows is None:
            row_bytes = max(1, table_size(source, self.name).row_bytes)
            self._chunk_rows = max(1, min(CHUNK_ROWS, _CHUNK_BYTES // row_bytes))

        def select(where: bytes) -> list[Row]:
            return list(self._bounds.read(source, self.select(self._bounds, where)))

        return ranges.cut(select, self.name, self.key, span, self._chunk_rows)


@dataclass(kw_only=True)
class Copier:
    """The copy from one snapshot. Each reader has a thread, and a session like `session`."""

    session: Session
    catalog: Catalog
    connections: Connections
    progress: ProgressTracker
    on_duplicate: OnDuplicate

    def copy(self, snapshot: Snapshot, records: Mapping[TableName, TableRecord]) -> None:
        """The records must stand at the snapshot's position."""
        self._tables = [_Table(n, record, snapshot.definitions[n]) for n, record in records.items()]
        self._unproved = set(snapshot.readers)
        self._outdated = False
        with ThreadPoolExecutor(len(snapshot.readers), thread_name_prefix="load") as threads:
            runs = [
                threads.submit(self._run, slot, source)
                for slot, source in enumerate(snapshot.readers, FIRST_LOAD_SLOT)
            ]
        for run in runs:
            run.result()

    def _run(self, slot: int, source: Connection) -> None:
        try:
            with self.connections.target() as target:
                self._copy_tables(source, self.session.another(target, slot))
        except SnapshotOutdated:
            self._outdated = True
            raise
        except BaseException as error:
            self.connections.fail(error)
            raise
        self._prove(source)

    def _copy_tables(self, source: Connection, session: Session) -> None:
        writer = Writer(session, self.connections.check)
        source.execute("SAVEPOINT start")
        for table in self._tables:
            if not table.free:
                continue
            dml = TableDml(read_mapping(session.target, table.name, table.record))
            try:
                while not self._outdated and (span := table.deal(source)):
                    self._copy_chunk(source, session, writer, table, dml, span)
                    self._prove(source)
                    # This frees the table, or DDL would wait for us and everyone for the DDL.
                    source.execute("ROLLBACK TO SAVEPOINT start")
            except SqlError as error:
                if error.reason == "SourceError" and error.code in _RESHAPED:
                    raise SnapshotOutdated from error
                raise

    def _copy_chunk(
        self,
        source: Connection,
        session: Session,
        writer: Writer,
        table: _Table,
        dml: TableDml,
        span: Range,
    ) -> None:
        def copy() -> None:
            count = 0
            rows = table.reader.read(
                source, table.select(table.reader, ranges.within(table.key, span))
            )
            try:
                for number, some in enumerate(_statements(rows), 1):
                    writer.insert(Values.of(dml, some), self.on_duplicate)
                    count += len(some)
                    if number == _PROOF_STATEMENTS:
                        self._prove(source)
            except SqlError as error:
                if error.code == DEADLOCK:
                    # Leaving a result unread would end the session, and the snapshot with it.
                    deque(rows, maxlen=0)
                raise
            # Instant DDL does not disturb a snapshot. We still hold the table.
            if definition(source, table.name) != table.shown:
                raise SnapshotOutdated
            self._commit(session, table, span, count)

        session.retrying(copy)

    def _commit(self, session: Session, table: _Table, span: Range, rows: int) -> None:
        catalog = self.catalog
        with table.lock:
            record = catalog.tables[table.name]
            assert record.copying
            todo = ranges.without(table.spans, span)
            copying = record.copying.but(todo=todo, rows=record.copying.rows + rows)
            catalog.commit(session, Edit(tables={table.name: record.but(copying=copying)}))
            table.spans.remove(span)
        self.progress.applied(rows)

    def _prove(self, source: Connection) -> None:
        self._unproved.discard(source)
        if not self._unproved:
            self.progress.prove(Unit.LOAD)


def _statements(rows: Iterator[Row]) -> Iterator[list[Row]]:
    some: list[Row] = []
    size = 0
    for row in rows:
        some.append(row)
        size += sum(map(len, row))
        if size > STATEMENT_BYTES // 2 or len(some) == _ROWS_A_STATEMENT:
            yield some
            some, size = [], 0
    if some:
        yield some
