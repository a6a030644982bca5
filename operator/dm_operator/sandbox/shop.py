"""The sample data behind examples/: its tables, a write load on them, and a row-by-row check."""

import random
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

from dm_operator.mysql.connection import Connection
from dm_operator.mysql.names import TableName, quote
from dm_operator.sandbox.mysql import MySQLServer

SEED_ROWS = 20_000
_PAUSE_SECONDS = 0.02
# The id of the row that ends each table's write load.
_LAST_ID = 10**9


@dataclass(frozen=True, kw_only=True)
class Table:
    """`columns` maps each name, after `id`, to its type and an SQL expression for a new value.

    Tables with the same `target` are shards: their ids start apart, and they are compared together.
    """

    source: str
    name: TableName
    target: TableName
    columns: Mapping[str, tuple[str, str]]
    offset: int = 0

    @property
    def insert_sql(self) -> str:
        return f"INSERT {self.name.sql} (id, {', '.join(map(quote, self.columns))})"

    @property
    def create_sql(self) -> str:
        columns = ", ".join(f"{quote(name)} {kind}" for name, (kind, _) in self.columns.items())
        return f"CREATE TABLE {self.name.sql} (id BIGINT AUTO_INCREMENT PRIMARY KEY, {columns})"

    @property
    def values_sql(self) -> str:
        return ", ".join(value for _, value in self.columns.values())

    @property
    def assignments_sql(self) -> str:
        return ", ".join(f"{quote(name)} = {value}" for name, (_, value) in self.columns.items())


def _one_of(*texts: str) -> str:
    return f"ELT(1 + FLOOR(RAND() * {len(texts)}), {', '.join(map(repr, texts))})"


def _table(source: str, name: str, **columns: tuple[str, str]) -> Table:
    table = TableName("shop", name)
    return Table(source=source, name=table, target=table, columns=columns)


_ANY_ID = ("BIGINT NOT NULL", f"1 + FLOOR(RAND() * {SEED_ROWS})")
_NOW = ("DATETIME(6) NOT NULL", "NOW(6)")

_ORDERS = _table(
    "shard-1",
    "orders",
    customer_id=_ANY_ID,
    total=("DECIMAL(10, 2) NOT NULL", "ROUND(RAND() * 500, 2)"),
    state=("ENUM('new', 'paid', 'sent') NOT NULL", _one_of("new", "paid", "sent")),
    changed_at=_NOW,
)
SHARDS = (_ORDERS, replace(_ORDERS, source="shard-2", offset=10**8))

TABLES = (
    *SHARDS,
    _table(
        "shard-2",
        "customers",
        email=("VARCHAR(80) NOT NULL UNIQUE", "CONCAT(UUID(), '@example.com')"),
        city=("VARCHAR(40)", _one_of("Zürich", "São Paulo", "東京", "Lagos")),
        settings=("JSON", "JSON_OBJECT('newsletter', RAND() < 0.5)"),
        changed_at=_NOW,
    ),
    _table(
        "shard-2",
        "reviews",
        order_id=_ANY_ID,
        stars=("TINYINT UNSIGNED NOT NULL", "1 + FLOOR(RAND() * 5)"),
        body=("TEXT", _one_of("Came early 👍", "It's fine", "Too small")),
        changed_at=_NOW,
    ),
)


def seed(sources: Mapping[str, MySQLServer]) -> None:
    numbers = f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {SEED_ROWS})"
    for table in TABLES:
        with sources[table.source].connect() as db:
            db.execute(f"SET cte_max_recursion_depth = {SEED_ROWS}")
            db.execute(f"CREATE DATABASE IF NOT EXISTS {quote(table.name.schema)}")
            db.execute(table.create_sql)
            db.execute(
                f"{table.insert_sql} {numbers} SELECT {table.offset} + i, {table.values_sql} FROM n"
            )


class WriteLoad:
    """Inserts, updates and deletes in every table, for as long as its block lasts.

    It then writes one last row to each. A source's changes arrive in order, so a target that has
    that row (`has_arrived`) has been sent everything.
    """

    def __init__(self, sources: Mapping[str, MySQLServer]) -> None:
        self._sources = sources
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(len(TABLES))
        self._writers: list[Future[int]] = []
        self.transactions = 0

    def __enter__(self) -> Self:
        self._writers = [self._pool.submit(self._write, table) for table in TABLES]
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self._stop.set()
        # After a failure, a writer may be stuck on a server that is about to be killed.
        self._pool.shutdown(wait=False)
        if failure is None:
            self.transactions = sum(writer.result() for writer in self._writers)

    def _write(self, table: Table) -> int:
        name, first, count = table.name.sql, table.offset + 1, 0
        with self._sources[table.source].connect() as db:
            while not self._stop.wait(_PAUSE_SECONDS):
                changed, deleted = random.sample(range(first, first + SEED_ROWS + count), 2)
                db.execute("BEGIN")
                db.execute(f"{table.insert_sql} VALUES (NULL, {table.values_sql})")
                db.execute(f"UPDATE {name} SET {table.assignments_sql} WHERE id = {changed}")
                db.execute(f"DELETE FROM {name} WHERE id = {deleted}")
                db.execute("COMMIT")
                count += 1
            db.execute(f"{table.insert_sql} VALUES ({_last_id(table)}, {table.values_sql})")
        return count + 1


def _last_id(table: Table) -> int:
    return _LAST_ID + TABLES.index(table)


def has_arrived(target: MySQLServer) -> bool:
    with target.connect() as db:
        return all(
            db.value(f"SELECT 1 FROM {table.target.sql} WHERE id = {_last_id(table)}")
            for table in TABLES
        )


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A changed row counts as both missing and unexpected."""

    table: TableName
    rows: int
    missing: int
    unexpected: int

    @property
    def equal(self) -> bool:
        return not (self.missing or self.unexpected)


def compare(sources: Mapping[str, MySQLServer], target: MySQLServer) -> Sequence[Comparison]:
    """Every value of every row, read with plain SELECTs."""
    wanted: dict[TableName, Counter[tuple[object, ...]]] = {}
    for table in TABLES:
        with sources[table.source].connect() as db:
            wanted.setdefault(table.target, Counter()).update(_rows(db, table.name))
    with target.connect() as db:
        found = {name: _rows(db, name) for name in wanted}
    return [
        Comparison(
            table=name,
            rows=rows.total(),
            missing=(rows - found[name]).total(),
            unexpected=(found[name] - rows).total(),
        )
        for name, rows in wanted.items()
    ]


def _rows(db: Connection, table: TableName) -> Counter[tuple[object, ...]]:
    return Counter(db.rows(f"SELECT * FROM {table.sql}"))
