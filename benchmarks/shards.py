"""A schema change across 100 shards, and across 1,024."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import print_table
from benchmarks.rig import PATIENCE, cpu_seconds, family, product, until

SOURCES = ("one", "two")
SIZES = (100, 1024)
RUNS = 3
# Each with the column that it leaves.
CHANGES = {
    "`ADD COLUMN`": ("ADD c{run} INT", "c{run}"),
    "`RENAME COLUMN`, which parks every shard": ("RENAME COLUMN c{run} TO d{run}", "d{run}"),
}


class Group:
    def __init__(self, migration, size):
        self.migration = migration
        self.size = size
        self.value = self.largest_record = 0
        self.each("CREATE TABLE {t} (id INT PRIMARY KEY, v INT)", "INSERT INTO {t} VALUES ({n}, 0)")
        rule = migration.rule("t*", to={"table": "merged"})
        migration.apply(*migration.connections(), migration.task(sources=SOURCES, tables=[rule]))
        until(lambda: [migration.subtask(s).get("unit") for s in SOURCES] == ["Sync"] * 2)

    def each(self, *statements):
        def on(first, source):
            with self.migration.sources[source].connect() as up:
                for n in range(first, self.size, len(SOURCES)):
                    for statement in statements:
                        up.execute(statement.format(t=f"{self.migration.name}.t{n}", n=n))

        with ThreadPoolExecutor() as pool:
            list(pool.map(on, range(len(SOURCES)), SOURCES))

    def change(self, clause, column):
        """Seconds, the workers' CPU seconds, and MB written to etcd, for a backlog of it."""
        migration, etcd = self.migration, self.migration.cluster.etcd
        migration.edit(paused=True)
        migration.wait("Ready")
        self.value += 1
        update = f"UPDATE {{t}} SET v = {self.value}, {column} = {{n}} + {self.value}"
        self.each(f"ALTER TABLE {{t}} {clause}", update)

        revision, cpu, began = etcd.revision(), self._cpu(), time.monotonic()
        migration.edit(paused=False)
        self._await_updates()
        took, cpu = time.monotonic() - began, self._cpu() - cpu

        rows = migration.sql(migration.target, f"SELECT id, {column} FROM merged ORDER BY id")
        assert list(rows) == [(n, n + self.value) for n in range(self.size)], "the rows differ"
        sizes = [len(w.value) for w in etcd.history(migration.prefix() + "shard/", after=revision)]
        self.largest_record = max(self.largest_record, *sizes)
        return took, cpu, sum(sizes) / 1e6

    def _cpu(self):
        return cpu_seconds(set().union(*map(family, self.migration.cluster.workers.values())))

    def _await_updates(self):
        """More often than `until` would look, since a small group takes about a second."""
        arrived = f"SELECT COUNT(*) FROM {self.migration.name}.merged WHERE v = {self.value}"
        deadline = time.monotonic() + PATIENCE
        with self.migration.target.connect() as down:
            while down.value(arrived) < self.size:
                assert time.monotonic() < deadline, "the updates did not arrive"
                time.sleep(0.03)


def measure(migration, size):
    """The table's rows, as (label, unit, figure)."""
    group, rows = Group(migration, size), []
    for name, texts in CHANGES.items():
        runs = [group.change(*(text.format(run=run) for text in texts)) for run in range(RUNS)]
        took, cpu, written = map(statistics.median, zip(*runs, strict=True))
        rows += [
            (name, "s", took),
            ("The workers' CPU for it", "s", cpu),
            ("Records written to etcd for it", "MB", written),
        ]
    migration.close()
    return [
        *rows,
        ("The largest record (etcd allows 1,536 KiB)", "KiB", group.largest_record / 1024),
    ]


def main():
    with product(*SOURCES) as migration_named:
        columns = [measure(migration_named(f"bench{size}"), size) for size in SIZES]
    rows = [
        (label, f"{small:.2f} {unit}", f"{large:.2f} {unit}", f"{large / small:.1f}")
        for (label, unit, small), (_, _, large) in zip(*columns, strict=True)
    ]
    print_table(("Work", *(f"{size:,} shards" for size in SIZES), "Ratio"), rows)


if __name__ == "__main__":
    main()
