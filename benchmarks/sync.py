"""Following a binlog, beside MySQL's own replica: draining a backlog, and lag.

Both follow one source over TLS into a durable server with its binlog on, one at a time.
A backlog's time runs from the command to resume until a reader sees its last row. Lag is read
from the binlogs afterwards, since a reader that polled would take a core from the followers.
"""

import bisect
import contextlib
import itertools
import statistics
import time

from benchmarks import orders
from benchmarks.figures import RUNS, Comparison, print_comparisons
from benchmarks.rig import (
    DURABLE,
    ROOMY,
    assert_same,
    cpu_seconds,
    family,
    product,
    settle,
    thread_seconds,
    until,
)
from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import Begin, Rows, RowsKind
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.replication.stream.scan import scan
from dm_operator.sandbox.mysql import MySQLServer
from tests.support.cluster import condition

TABLE, ROWS = "bench.orders", 1_000_000
BACKLOGS = {4: 200_000, 1000: 300_000}
"""Rows in the backlog, by rows in a transaction."""
LAG_SECONDS = 10
_POLL_SECONDS = 0.02


class Task:
    def __init__(self, migration):
        self.target = migration.target
        self._migration = migration
        migration.apply(*migration.connections(), migration.task())

    def resume(self):
        self._migration.edit(paused=False)

    def pause(self):
        self._migration.edit(paused=True)
        until(lambda: self._migration.subtask().get("stage") == "Paused")

    def pids(self):
        return set().union(*map(family, self._migration.cluster.workers.values()))


class Replica:
    def __init__(self, source, target):
        self.target = target
        dm = source.endpoint("dm")
        self._sql("SET GLOBAL replica_parallel_workers = 4")
        self._sql(
            f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{dm.host}', SOURCE_PORT = {dm.port}, "
            f"SOURCE_USER = 'dm', SOURCE_PASSWORD = '{dm.password}', SOURCE_SSL = 1, "
            "SOURCE_AUTO_POSITION = 1, GTID_ONLY = 1, REQUIRE_ROW_FORMAT = 1"
        )
        self.resume()

    def resume(self):
        self._sql("START REPLICA")

    def pause(self):
        self._sql("STOP REPLICA")

    def pids(self):
        return ()

    def _sql(self, statement):
        with self.target.connect() as connection:
            connection.execute(statement)


@contextlib.contextmanager
def durable_beside(source, name):
    directory = source.directory.with_name(name)
    with MySQLServer(directory, options=ROOMY | DURABLE) as server:
        yield server


def highest(connection):
    return connection.value(f"SELECT MAX(id) FROM {TABLE}")


def catch_up(follower, writer):
    with follower.target.connect() as reader:
        while highest(reader) != writer.highest:
            time.sleep(_POLL_SECONDS)


def drain(follower, writer):
    """The seconds that a paused follower takes to catch up, and the CPU seconds that it uses.

    Those are of the target's busiest thread, of the whole target, and of it and the workers.
    """
    threads, others = thread_seconds(follower.target.pid), cpu_seconds(follower.pids())
    began = time.monotonic()
    follower.resume()
    catch_up(follower, writer)
    seconds = time.monotonic() - began
    threads = thread_seconds(follower.target.pid) - threads
    others = cpu_seconds(follower.pids()) - others
    follower.pause()
    settle(follower.target)
    return seconds, max(threads.values()), threads.total(), threads.total() + others


def backlog(followers, writer, size):
    rows = BACKLOGS[size]

    def once():
        for _ in range(rows // 1000):
            writer.commit(size, 1000 // size)
        settle(writer.server)
        return [figures(rows, drain(follower, writer)) for follower in followers]

    return Comparison.several(labels(size), (once() for _ in range(RUNS)))


def figures(rows, drained):
    took, *cpus = drained
    return rows / took, *(1e6 * cpu / rows for cpu in cpus)


def labels(size):
    parts = ("the target's busiest thread", "the target", "the target and the workers")
    backlog = (f"Backlog of {size:,}-row transactions", "rows/s")
    return [backlog, *((f"CPU of {part}", "µs/row") for part in parts)]


def position(server):
    with server.connect() as connection:
        return current_position(connection)


def commits(server, start):
    """Each new highest key in its binlog, and when the server committed it."""
    found = [(0, 0)]
    with server.connect() as connection:
        schema = parse_create_table(definition(connection, TableName(*TABLE.split("."))))
        end = current_position(connection)
    for event, _ in scan(server.connect, start, end):
        match event:
            case Begin(timestamp=committed):
                pass
            case Rows(kind=RowsKind.INSERT) as rows if rows.table.name.schema == "bench":
                pairs = RowDecoder(rows.table, schema).decode(rows)
                if (key := max(int(row[0]) for _, row in pairs)) > found[-1][0]:
                    found.append((key, committed))
    return found[1:]


def lag(follower, writer, rate):
    """The 99th percentile, in ms, from the source's commit to the target's, at `rate` rows/s."""
    follower.resume()
    catch_up(follower, writer)
    settle(follower.target)
    starts = {server: position(server) for server in (writer.server, follower.target)}
    count, began = int(LAG_SECONDS * rate / 4), time.monotonic()
    written = 0
    while written < count:
        time.sleep(max(0, began + 4 * written / rate - time.monotonic()))
        # One session keeps the rate only if it sends all that are due at once.
        due = min(count, int((time.monotonic() - began) * rate / 4) + 1) - written
        writer.commit(4, max(due, 1))
        written += max(due, 1)
    assert time.monotonic() - began < 1.05 * LAG_SECONDS, "the source did not keep the rate"
    catch_up(follower, writer)
    follower.pause()
    sent, arrived = itertools.starmap(commits, starts.items())
    assert len(sent) == count
    lags = [arrived[bisect.bisect_left(arrived, (key,))][1] - at for key, at in sent]
    return 1000 * statistics.quantiles(lags, n=100)[-1]


def comparisons(followers, writer):
    yield from (small := backlog(followers, writer, 4))
    yield from backlog(followers, writer, 1000)
    rate = small[0].peer / 4  # the writer shares the cores, and cannot keep up much more
    title = f"Lag at {rate:,.0f} rows/s, p99"
    yield Comparison.of(title, "ms", lambda: [lag(each, writer, rate) for each in followers])


def main():
    with product("one", target=DURABLE) as migration_named, contextlib.ExitStack() as stack:
        migration = migration_named("bench")
        source = migration.sources["one"]
        replica = stack.enter_context(durable_beside(source, "replica"))
        orders.create(source, TABLE, ROWS)
        followers = Task(migration), Replica(source, replica)
        until(lambda: condition(migration.get()["status"], "Loaded").get("status") == "True")
        until(lambda: is_copied(replica))
        for follower in followers:
            follower.pause()
            settle(follower.target)
        writer = orders.Writer(source, TABLE, ROWS)
        print_comparisons("MySQL's replica", comparisons(followers, writer))
        for follower in followers:
            drain(follower, writer)
            assert_same(source, follower.target, TABLE)


def is_copied(server):
    with server.connect() as connection, contextlib.suppress(SqlError):
        return highest(connection) == ROWS - 1


if __name__ == "__main__":
    main()
