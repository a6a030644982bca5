"""Four busy subtasks on one worker: the cores that it uses, its lease, and how soon it pauses.

The backlog rewrites the same rows over and over. That folds to little work for the target, so the
worker's decoding is the limit. A pause is timed from the edit until the task's phase is `Paused`.
"""

import statistics
import time

from benchmarks import orders
from benchmarks.figures import Comparison, print_comparisons
from benchmarks.rig import assert_same, cpu_seconds, family, product, until
from dm_operator.store import keys

SOURCES = [f"s{n}" for n in range(4)]
ROWS, REWRITES = 500, 1500
BUSY_SECONDS = 3


def pause(migration):
    began, generation = time.monotonic(), migration.edit(paused=True)
    while True:
        status = migration.get()["status"]
        if (status["observedGeneration"], status["phase"]) == (generation, "Paused"):
            return 1000 * (time.monotonic() - began)
        time.sleep(0.01)


def resume(migration):
    migration.edit(paused=False)
    migration.wait("Ready")


def behind(migration, source):
    query = f"SELECT SUM(total) FROM {source}"
    return migration.sql(source, query) != migration.sql(migration.target, query)


def main():
    with product(*SOURCES) as migration_named:
        migration = migration_named("bench")
        cluster = migration.cluster
        worker, spare = cluster.workers.values()
        spare.stop()
        for name, server in migration.sources.items():
            orders.create(server, f"bench.{name}", ROWS)
        migration.start(sources=SOURCES, sync={"batchSize": 50_000})
        began, cores = cluster.etcd.revision(), []

        def once():
            idle = pause(migration)
            for name, server in migration.sources.items():
                with server.connect() as connection:
                    for _ in range(REWRITES):
                        connection.execute(f"UPDATE bench.{name} SET total = total + 1")
            resume(migration)
            pids = family(worker)
            spent = cpu_seconds(pids)
            time.sleep(BUSY_SECONDS)
            cores.append((cpu_seconds(pids) - spent) / BUSY_SECONDS)
            busy = pause(migration)
            assert all(behind(migration, name) for name in SOURCES), "the backlog was too short"
            resume(migration)
            until(lambda: not any(behind(migration, name) for name in SOURCES))
            return busy, idle

        pauses = Comparison.of(f"Pausing {len(SOURCES)} subtasks", "ms", once)
        for name, server in migration.sources.items():
            assert_same(server, migration.target, f"bench.{name}")
        assert not cluster.etcd.history(keys.worker(worker.name), after=began), "its lease ended"
        print_comparisons("Idle", [pauses], ours="Busy")
        print(f"\nThe busy worker used {statistics.median(cores):.2f} cores, and kept its lease.")


if __name__ == "__main__":
    main()
