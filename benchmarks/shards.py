"""A schema change across 100 shards, and across 1,024."""

import json
import statistics
import time

from benchmarks.rig import cpu_seconds, family, product, until

SOURCES = ("one", "two")
SIZES = (100, 1024)
RUNS = 3
CHANGES = {
    "ADD COLUMN": lambda run: f"ADD c{run} INT",
    "RENAME COLUMN, which parks every shard": lambda run: f"RENAME COLUMN c{run} TO d{run}",
}


class Group:
    def __init__(self, migration, size):
        self.migration = migration
        self.size = size
        self.each("CREATE TABLE {t} (id INT PRIMARY KEY, v INT)", "INSERT INTO {t} VALUES ({n}, 0)")
        rule = migration.rule("t*", to={"table": "merged"})
        migration.apply(*migration.connections(), migration.task(sources=SOURCES, tables=[rule]))
        until(lambda: [migration.subtask(s).get("unit") for s in SOURCES] == ["Sync"] * 2)
        self.value = self.largest_record = 0

    def each(self, *statements):
        for first, source in enumerate(SOURCES):
            with self.migration.sources[source].connect() as up:
                for n in range(first, self.size, len(SOURCES)):
                    for statement in statements:
                        up.execute(statement.format(t=f"{self.migration.name}.t{n}", n=n))

    def change(self, clause):
        """Seconds, and the workers' CPU seconds, to get through a backlog of it."""
        migration = self.migration
        migration.edit(paused=True)
        migration.wait("Ready")
        self.value += 1
        self.each(f"ALTER TABLE {{t}} {clause}", f"UPDATE {{t}} SET v = {self.value}")
        pids = set().union(*map(family, migration.cluster.workers.values()))
        began, cpu = time.monotonic(), cpu_seconds(pids)
        migration.edit(paused=False)
        arrived = f"SELECT COUNT(*) FROM merged WHERE v = {self.value}"

        def count():
            records = migration.cluster.etcd.read(migration.prefix() + "shard/").values()
            sizes = (len(json.dumps(record.json, separators=(",", ":"))) for record in records)
            self.largest_record = max(self.largest_record, *sizes)
            return migration.sql(migration.target, arrived)

        until(count, equals=[(self.size,)])
        return time.monotonic() - began, cpu_seconds(pids) - cpu


def main():
    medians = {}
    with product(*SOURCES) as migration_named:
        for size in SIZES:
            group = Group(migration_named(f"bench{size}"), size)
            for name, clause in CHANGES.items():
                runs = [group.change(clause(run)) for run in range(RUNS)]
                wall, cpu = medians[name, size] = [*map(statistics.median, zip(*runs, strict=True))]
                print(f"{size} shards, {name}: {wall:.1f} s, {cpu:.1f} CPU s", flush=True)
            print(f"{size} shards: largest record seen {group.largest_record / 1024:.0f} KiB")
            group.migration.close()
    for name in CHANGES:
        small, large = (medians[name, size] for size in SIZES)
        print(f"{name}: time x{large[0] / small[0]:.1f}, CPU x{large[1] / small[1]:.1f}")


if __name__ == "__main__":
    main()
