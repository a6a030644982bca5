"""A worker's peak memory through a 10-million-row load and a 1 GB transaction."""

from benchmarks.rig import assert_same, count_up, family, megabytes, product, until
from tests.support.cluster import condition

TABLE_ROWS = 10_000_000
TRANSACTION_ROWS, ROW_BYTES = 1_000_000, 1074


def peak_until(migration, done):
    worker = migration.cluster.workers[until(lambda: migration.subtask().get("worker"))]
    samples = []
    until(lambda: samples.append(megabytes(family(worker))) or done())
    return max(samples)


def main():
    with product("one") as migration_named:
        migration = migration_named("bench")
        source, target = migration.sources["one"], migration.target
        with source.connect() as up:
            up.execute("CREATE TABLE bench.many (id INT PRIMARY KEY, v VARCHAR(20))")
            up.execute("CREATE TABLE bench.wide (id INT PRIMARY KEY, v TEXT)")
            for first in range(0, TABLE_ROWS, 1_000_000):
                count_up(up, "bench.many", 1_000_000, "n, CONCAT('row ', n)", first=first)

            migration.apply(*migration.connections(), migration.task())
            peak = peak_until(
                migration,
                lambda: condition(migration.get()["status"], "Loaded").get("status") == "True",
            )
            assert_same(source, target, "bench.many")
            print(f"load of {TABLE_ROWS:,} rows: worker peak {peak:.0f} MB", flush=True)

            count_up(up, "bench.wide", TRANSACTION_ROWS, f"n, RPAD(n, {ROW_BYTES}, MD5(n))")
            peak = peak_until(migration, lambda: migration.has("wide", 1))
            assert_same(source, target, "bench.wide")
            size = TRANSACTION_ROWS * ROW_BYTES / 2**30
            print(f"transaction of {size:.2f} GiB: worker peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
