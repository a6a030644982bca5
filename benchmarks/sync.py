"""Following a binlog, beside MySQL's own replica: draining a backlog, and lag.

Both follow one source over TLS into a durable server with its binlog on, one at a time.
A backlog's time runs from the command to resume until a reader sees its last row.
"""

import bisect
import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import orders
from benchmarks.figures import Comparison, print_comparisons
from benchmarks.rig import DURABLE, ROOMY, assert_same, product, settle, until
from dm_operator.mysql.connection import SqlError
from dm_operator.sandbox.mysql import MySQLServer
from tests.support.cluster import condition

TABLE, ROWS = "bench.orders", 1_000_000
BACKLOGS = {4: 100_000, 1000: 300_000}
"""Rows in the backlog, by rows in a transaction."""
LAG_SECONDS = 10
_POLL_SECONDS = 0.001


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

    def _sql(self, statement):
        with self.target.connect() as connection:
            connection.execute(statement)


def watch(target, arrived, *, every=_POLL_SECONDS):
    """When a reader saw each highest key, until `arrived` holds for one."""
    seen = []
    with target.connect() as reader:
        while not (seen and arrived(seen[-1][0])):
            time.sleep(every)
            seen.append((reader.value(f"SELECT MAX(id) FROM {TABLE}"), time.monotonic()))
    return seen


def drain(follower, writer):
    """The seconds that a paused follower takes to catch up."""
    began = time.monotonic()
    follower.resume()
    _, ended = watch(follower.target, lambda key: key == writer.highest, every=0.01)[-1]
    follower.pause()
    settle(follower.target)
    return ended - began


def backlog(followers, writer, size, rows):
    def once():
        for _ in range(rows // size):
            writer.commit(size)
        settle(writer.server)
        return [rows / drain(follower, writer) for follower in followers]

    return Comparison.of(f"Backlog of {size:,}-row transactions", "rows/s", once)


def lag(follower, writer, rate):
    """The 99th percentile, in ms, from a commit until a reader sees it, at `rate` rows/s."""
    follower.resume()
    watch(follower.target, lambda key: key == writer.highest, every=0.01)
    settle(follower.target)
    count = int(LAG_SECONDS * rate / 4)
    last, committed = writer.highest + count, []
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch, follower.target, lambda key: key == last)
        began = time.monotonic()
        for n in range(count):
            time.sleep(max(0, began + 4 * n / rate - time.monotonic()))
            writer.commit(4)
            committed.append((writer.highest, time.monotonic()))
    assert committed[-1][1] - began < 1.05 * LAG_SECONDS, "the source did not keep the rate"
    follower.pause()
    seen = watching.result()
    lags = [seen[bisect.bisect_left(seen, (key,))][1] - at for key, at in committed]
    return 1000 * statistics.quantiles(lags, n=100)[-1]


def main():
    with product("one", target=DURABLE) as migration_named, contextlib.ExitStack() as stack:
        migration = migration_named("bench")
        source = migration.sources["one"]
        directory = source.data.parent.with_name("replica")
        replica = stack.enter_context(MySQLServer(directory, options=ROOMY | DURABLE))
        orders.create(source, TABLE, ROWS)
        followers = Task(migration), Replica(source, replica)
        until(lambda: condition(migration.get()["status"], "Loaded").get("status") == "True")
        until(lambda: _count(replica) == ROWS)
        for follower in followers:
            follower.pause()
            settle(follower.target)
        writer = orders.Writer(source, TABLE, ROWS)

        small, large = (backlog(followers, writer, *each) for each in BACKLOGS.items())
        rate = small.peer / 2
        title = f"Lag at {rate:,.0f} rows/s, p99"
        lags = Comparison.of(title, "ms", lambda: [lag(f, writer, rate) for f in followers])

        for follower in followers:
            drain(follower, writer)
            assert_same(source, follower.target, TABLE)
        print_comparisons("MySQL's replica", [small, large, lags])


def _count(server):
    with server.connect() as connection, contextlib.suppress(SqlError):
        return connection.value(f"SELECT MAX(id) + 1 FROM {TABLE}")


if __name__ == "__main__":
    main()
