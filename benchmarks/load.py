"""The initial load, beside mydumper and myloader, into one durable server with its binlog on.

The task's time runs from applying it until it reports `Finished`. The peer's time is that of a
dump and then of its load, with as many threads as were fastest in a trial before the runs.
"""

import itertools
import shutil
import subprocess
import time

from benchmarks import orders
from benchmarks.figures import Comparison, print_comparisons
from benchmarks.rig import DURABLE, PATIENCE, assert_same, peer, product, settle

TABLES, ROWS = [f"bench.orders_{n}" for n in range(4)], 2_000_000
THREADS = (2, 4, 8)
_names = (f"task-{n}" for n in itertools.count())


def by_task(migration, name=None):
    name = name or next(_names)
    migration.apply(migration.task(name, mode="Full"))
    # A watch, since polling would take CPU from this side alone.
    migration.kubectl(
        "wait", f"dmtask/{name}", "--for=condition=Finished", f"--timeout={PATIENCE}s"
    )


def by_dump(migration, threads):
    def run(program, server, *options):
        root = server.endpoint()
        login = (f"--host={root.host}", f"--port={root.port}", f"--password={root.password}")
        command = [peer(program, "mydumper"), *login, "--user=root", f"--threads={threads}"]
        subprocess.run([*command, *options], check=True, capture_output=True)

    dump = _dump(migration)
    run("mydumper", migration.sources["one"], "--database=bench", f"--outputdir={dump}")
    run("myloader", migration.target, "--enable-binlog", f"--directory={dump}")


def _dump(migration):
    return migration.target.directory.with_name("dump")


def rate(copy, migration, *settings):
    source, target = migration.sources["one"], migration.target
    settle(source, target)
    began = time.monotonic()
    copy(migration, *settings)
    seconds = time.monotonic() - began
    for table in TABLES:
        assert_same(source, target, table)
    if copy is by_task:
        migration.close()
    with target.connect() as connection:
        for schema in ("bench", "dm_operator"):
            connection.execute(f"DROP DATABASE IF EXISTS {schema}")
        connection.execute("RESET BINARY LOGS AND GTIDS")
    shutil.rmtree(_dump(migration), ignore_errors=True)
    return ROWS / seconds


def best_threads(migration):
    return max(THREADS, key=lambda threads: rate(by_dump, migration, threads))


def main():
    peer("mydumper", "mydumper")
    with product("one", target=DURABLE) as migration_named:
        migration = migration_named("bench")
        for table in TABLES:
            orders.create(migration.sources["one"], table, ROWS // len(TABLES))
        migration.apply(*migration.connections())
        best = best_threads(migration)

        def once():
            return rate(by_task, migration), rate(by_dump, migration, best)

        runs = Comparison.of("Initial load", "rows/s", once)
        print_comparisons(f"mydumper and myloader, {best} threads", [runs])


if __name__ == "__main__":
    main()
