"""The load and verify at the size of their benchmarks, and at ten times that, in one run each.

The larger tables do not fit the servers' buffer pools. Memory is the peak proportional set size of
both workers with all their processes, sampled every second.
"""

import time
from concurrent.futures import ThreadPoolExecutor, wait

from benchmarks import orders
from benchmarks.figures import Comparison, print_comparisons
from benchmarks.load import ROWS, TABLES, by_task
from benchmarks.rig import DURABLE, family, megabytes, product, settle
from benchmarks.verify import verify


def measured(migration, work):
    """Seconds, and megabytes."""
    settle(migration.sources["one"], migration.target)
    workers, peak = migration.cluster.workers.values(), 0
    with ThreadPoolExecutor() as pool:
        began, running = time.monotonic(), pool.submit(work)
        while not wait([running], timeout=1).done:
            peak = max(peak, megabytes(set().union(*map(family, workers))))
        running.result()
    return time.monotonic() - began, peak


def run(rows):
    with product("one", target=DURABLE) as migration_named:
        migration = migration_named("bench")
        for table in TABLES:
            orders.create(migration.sources["one"], table, rows // len(TABLES))
        migration.apply(*migration.connections())
        load = measured(migration, lambda: by_task(migration, "task"))
        return *load, *measured(migration, lambda: verify(migration, rows))


def main():
    figures = (("time", "s"), ("memory", "MB"))
    labels = [(f"{work}: {what}", unit) for work in ("Load", "Verify") for what, unit in figures]
    runs = Comparison.several(labels, [(run(10 * ROWS), run(ROWS))])
    print_comparisons(f"{ROWS:,} rows", runs, ours=f"{10 * ROWS:,} rows")
