"""The initial load, beside `mysqldump | mysql`, into one durable server with its binlog on.

The task's time runs from applying it until it reports `Finished`.
"""

import itertools
import os
import subprocess
import time

from benchmarks import orders
from benchmarks.figures import Comparison, print_comparisons
from benchmarks.rig import DURABLE, PATIENCE, assert_same, product, settle

TABLES, ROWS = [f"bench.orders_{n}" for n in range(4)], 2_000_000


def by_task(migration, name):
    migration.apply(migration.task(name, mode="Full"))
    # A watch, since polling would take CPU from this side alone.
    migration.kubectl(
        "wait", f"dmtask/{name}", "--for=condition=Finished", f"--timeout={PATIENCE}s"
    )


def by_dump(source, target):
    options = ("--single-transaction", "--set-gtid-purged=OFF", "--databases", "bench")
    with _client(source, "mysqldump", *options, stdout=subprocess.PIPE) as dump:
        assert _client(target, "mysql", stdin=dump.stdout).wait() == 0
    assert dump.returncode == 0


def _client(server, program, *arguments, **pipes):
    root = server.endpoint()
    login = ("--no-defaults", f"--host={root.host}", f"--port={root.port}", "--user=root")
    environment = os.environ | {"MYSQL_PWD": root.password}
    return subprocess.Popen([server.program(program), *login, *arguments], env=environment, **pipes)


def main():
    with product("one", target=DURABLE) as migration_named:
        migration = migration_named("bench")
        source, target = migration.sources["one"], migration.target
        for table in TABLES:
            orders.create(source, table, ROWS // len(TABLES))
        migration.apply(*migration.connections())
        names = (f"task-{n}" for n in itertools.count())

        def rate(copy, *arguments):
            settle(source, target)
            began = time.monotonic()
            copy(*arguments)
            seconds = time.monotonic() - began
            for table in TABLES:
                assert_same(source, target, table)
            migration.close()
            for schema in ("bench", "dm_operator"):
                migration.sql(target, f"DROP DATABASE IF EXISTS {schema}", use=False)
            migration.sql(target, "RESET BINARY LOGS AND GTIDS", use=False)
            return ROWS / seconds

        def once():
            return rate(by_task, migration, next(names)), rate(by_dump, source, target)

        work = f"Initial load of {len(TABLES)} tables, {ROWS:,} rows"
        print_comparisons("`mysqldump \\| mysql`", [Comparison.of(work, "rows/s", once)])


if __name__ == "__main__":
    main()
