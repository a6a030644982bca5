"""Copying tables from a snapshot in parallel. A chunk commits with the record that it is done."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from dm_operator.api.status import Unit
from dm_operator.ledger.catalog import Edit
from dm_operator.ledger.fence import FIRST_LOAD_SEAT
from dm_operator.ledger.records import Bound, Range, TableRecord
from dm_operator.ledger.session import DEADLOCK, Session
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.inspect import definition, table_size
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.values.literals import Row
from dm_operator.mysql.values.select import RowReader
from dm_operator.replication.apply.statements import STATEMENT_BYTES, Values
from dm_operator.replication.apply.table import bind
from dm_operator.replication.apply.writer import Writer
from dm_operator.replication.attempt import Attempt
from dm_operator.replication.copy.snapshot import Outdated, Snapshot
from dm_operator.replication.tables import ranges
from dm_operator.replication.tables.mapping import Binding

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

    def select(self, what: str, span: Range) -> bytes:
        head = f"SELECT {what} FROM {self.name.sql} WHERE "
        return head.encode() + ranges.within(self.key, span)

    def _cut(self, source: Connection, span: Range) -> Bound | None:
        if self._chunk_rows is None:
            row_bytes = max(1, table_size(source, self.name).row_bytes)
            self._chunk_rows = max(1, min(CHUNK_ROWS, _CHUNK_BYTES // row_bytes))
        # Qualified, or a name would mean the select list's expression.
        order = ", ".join(f"{self.name.sql}.{quote(column.name)}" for column in self.key)
        tail = f" ORDER BY {order} LIMIT 1 OFFSET {self._chunk_rows - 1}"
        sql = self.select(self._bounds.select_list, span) + tail.encode()
        return next(iter(list(self._bounds.read(source, sql))), None)


class _Load:
    def __init__(self, attempt: Attempt, tables: list[_Table], readers: list[Connection]) -> None:
        self._attempt = attempt
        self._tables = tables
        self._unproved = set(readers)
        self._outdated = False

    def run(self, seat: int, source: Connection) -> None:
        try:
            with self._attempt.session(seat) as session:
                self._copy_tables(source, session)
        except Outdated:
            self._outdated = True
            raise
        except BaseException as error:
            self._attempt.links.fail(error)
            raise
        self._prove(source)

    def _copy_tables(self, source: Connection, session: Session) -> None:
        writer = Writer(session, self._attempt.links.check)
        source.execute("SAVEPOINT start")
        for table in self._tables:
            if not table.free:
                continue
            binding = bind(session, table.name, table.record)
            try:
                while not self._outdated and (span := table.deal(source)):
                    self._copy_chunk(source, session, writer, table, binding, span)
                    self._prove(source)
                    # This frees the table, or DDL would wait for us and everyone for the DDL.
                    source.execute("ROLLBACK TO SAVEPOINT start")
            except SqlError as error:
                if error.reason == "SourceError" and error.code in _RESHAPED:
                    raise Outdated from error
                raise

    def _copy_chunk(
        self,
        source: Connection,
        session: Session,
        writer: Writer,
        table: _Table,
        binding: Binding,
        span: Range,
    ) -> None:
        def copy() -> None:
            count = 0
            rows = table.reader.read(source, table.select(table.reader.select_list, span))
            try:
                for number, some in enumerate(_statements(rows), 1):
                    writer.insert(Values.of(binding, some), self._attempt.config.load.on_duplicate)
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
                raise Outdated
            self._commit(session, table, span, count)

        session.retrying(copy)

    def _commit(self, session: Session, table: _Table, span: Range, rows: int) -> None:
        catalog = self._attempt.catalog
        with table.lock:
            record = catalog.tables[table.name]
            assert record.copying
            todo = ranges.without(table.spans, span)
            copying = record.copying.but(todo=todo, rows=record.copying.rows + rows)
            catalog.commit(session, Edit(tables={table.name: record.but(copying=copying)}))
            table.spans.remove(span)
        self._attempt.meter.applied(rows)

    def _prove(self, source: Connection) -> None:
        self._unproved.discard(source)
        if not self._unproved:
            self._attempt.meter.prove(Unit.LOAD)


def copy_tables(
    attempt: Attempt, snapshot: Snapshot, records: dict[TableName, TableRecord]
) -> None:
    """The records must stand at the snapshot's position."""
    tables = [_Table(name, record, snapshot.definitions[name]) for name, record in records.items()]
    load = _Load(attempt, tables, snapshot.readers)
    with ThreadPoolExecutor(len(snapshot.readers), thread_name_prefix="load") as threads:
        runs = [
            threads.submit(load.run, seat, source)
            for seat, source in enumerate(snapshot.readers, FIRST_LOAD_SEAT)
        ]
    for run in runs:
        run.result()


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
