"""A comparison's connections. They take no lock that a writer of users' tables would wait for."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from dm_operator.mysql.connection import Connection, Endpoint, SqlError
from dm_operator.mysql.dialects import Dialect
from dm_operator.mysql.names import Shard
from dm_operator.mysql.values.select import prepare_session
from dm_operator.problem import Problem
from dm_operator.replication.connections import READING, AttemptEnded, another_server
from dm_operator.replication.give_way import Lookout
from dm_operator.replication.verify.comparison import Side

T = TypeVar("T")

_THREADS = 4
_SETTINGS = READING | {"sql_mode": "'ALLOW_INVALID_DATES'", "character_set_results": "utf8mb4"}
# A value that was too large to compute, or cut short. Its row must not pass for equal.
_LOSSY = (1260, 1301)


class Servers:
    """By source name; None is the target."""

    def __init__(self, endpoint: Callable[[str | None], Endpoint]) -> None:
        self._endpoint = endpoint
        self._uuids: dict[str | None, str] = {}
        self._cut = False
        self._open: dict[str | None, Connection] = {}
        self._lookouts: dict[str, Lookout] = {}
        self._pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="verify")

    def __getitem__(self, source: str | None) -> Connection:
        if source not in self._open:
            connection = self._open[source] = self.connect(source)
            prepare_session(connection)
            connection.configure(_SETTINGS)
        return self._open[source]

    def dialects(self, shards: Iterable[Shard]) -> list[Dialect]:
        """Of the target, and of these shards' sources."""
        return [self[name].dialect for name in {None, *(shard.source for shard in shards)}]

    def connect(self, source: str | None) -> Connection:
        """One more, for the caller to close."""
        connection = Connection(self._endpoint(source), "source" if source else "target")
        with contextlib.ExitStack() as unless_right:
            unless_right.enter_context(connection)
            if self._cut:
                raise AttemptEnded
            if self._uuids.setdefault(source, connection.uuid) != connection.uuid:
                raise another_server(connection)
            unless_right.pop_all()
        return connection

    def cut(self) -> None:
        """From any thread: end the work in progress."""
        self._cut = True
        for connection in list(self._open.values()):
            connection.cut()

    def close(self) -> None:
        self._pool.shutdown()
        for lookout in self._lookouts.values():
            lookout.close()
        for connection in self._open.values():
            connection.close()

    def scan(self, side: Side, sql: bytes) -> list[tuple[Any, ...]]:
        """`rows`, for a query of the side's table. On a source it gives way to DDL, and repeats."""
        if side.source is None:
            return self.rows(None, sql)
        if side.source not in self._lookouts:
            self._lookouts[side.source] = Lookout(partial(self.connect, side.source))
        lookout = self._lookouts[side.source]
        while True:
            connection = self[side.source]
            lookout.begin(connection, side.table)
            try:
                return self.rows(side.source, sql)
            except SqlError:
                if connection not in lookout.ended_reads:
                    raise
            finally:
                lookout.end(connection)
                if connection in lookout.ended_reads:
                    self._open.pop(side.source).close()

    def rows(self, source: str | None, sql: bytes) -> list[tuple[Any, ...]]:
        connection = self[source]
        rows = connection.rows(sql)
        if connection.warning_count:
            for _, code, message in connection.rows("SHOW WARNINGS"):
                if code in _LOSSY:
                    raise Problem("ValueTooLarge", f"the {connection.role} said: {message}.")
        return rows

    def each(self, sides: Sequence[Side], read: Callable[[Side], T]) -> list[T]:
        """Different servers at the same time, which also keeps their reads close together."""
        results: dict[int, T] = {}

        def on_server(source: str | None) -> None:
            results.update((i, read(side)) for i, side in enumerate(sides) if side.source == source)

        jobs = [self._pool.submit(on_server, s) for s in dict.fromkeys(x.source for x in sides)]
        for error in [job.exception() for job in jobs]:
            if error:
                raise error
        return [results[i] for i in range(len(sides))]

    @contextlib.contextmanager
    def target_snapshot(self) -> Iterator[None]:
        self[None].execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        try:
            yield
        finally:
            self[None].execute("ROLLBACK")
