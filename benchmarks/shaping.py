"""Draining a backlog with a where and an added column, beside the same task without them.

The condition keeps every row, and its column has few repeated values, which is the worst case.
"""

import time
from functools import partial

from benchmarks import orders
from benchmarks.figures import Comparison, print_comparisons
from benchmarks.rig import DURABLE, PATIENCE, product, settle

SHAPE = {
    "where": "total >= 0 AND code <> 'draft'",
    "columns": {"add": [{"name": "shard", "type": "VARCHAR(64)", "value": "{source}"}]},
}
ROWS = 400_000
BACKLOGS = {4: 60_000, 1000: 60_000}


def drain(migration, name, writer):
    settle(migration.target)
    began = time.monotonic()
    migration.edit(name, paused=False)
    with migration.target.connect() as reader:
        while reader.value(f"SELECT MAX(id) FROM {name}.orders") != writer.highest:
            time.sleep(0.02)
    seconds = time.monotonic() - began
    migration.edit(name, paused=True)
    migration.wait("Ready", name=name)
    return seconds


def main():
    with product("one", target=DURABLE) as make:
        migration, tasks = make("bench"), {"shaped": SHAPE, "plain": {}}
        orders.create(migration.sources["one"], "bench.orders", ROWS)
        migration.apply(*migration.connections())
        for name, shape in tasks.items():
            rule = migration.rule("*", to={"schema": name}, **shape)
            migration.apply(migration.task(name, tables=[rule]))
            migration.wait("Ready", "Loaded", name=name, timeout=PATIENCE)
            migration.edit(name, paused=True)
            migration.wait("Ready", name=name)
        writer = orders.Writer(migration.sources["one"], "bench.orders", ROWS)

        def measure(size, rows):
            for _ in range(rows // 1000):
                writer.commit(size, 1000 // size)
            return [rows / drain(migration, name, writer) for name in tasks]

        print_comparisons(
            "Without",
            (
                Comparison.of(f"{size:,}-row transactions", "rows/s", partial(measure, size, rows))
                for size, rows in BACKLOGS.items()
            ),
            ours="With",
        )
