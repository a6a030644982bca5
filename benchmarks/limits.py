"""What extreme input costs: large rows, a large JSON document, a keyless table, 2,000 rules."""

import json
import time

from benchmarks.memory import peak_until
from benchmarks.rig import assert_same, count_up, cpu_seconds, family, product, until
from tests.support.cluster import condition

ROW_MEGABYTES = 40


def caught_up(migration):
    assert migration.dm("wait", "task", "--for=caught-up").returncode == 0


def large_rows(migration, up):
    up.execute("CREATE TABLE bench.large (id INT PRIMARY KEY, v LONGBLOB)")
    count_up(up, "bench.large", 8, f"n, REPEAT(RANDOM_BYTES(1024), {ROW_MEGABYTES << 10})")
    migration.apply(*migration.connections(), migration.task())
    load = peak_until(
        migration, lambda: condition(migration.get()["status"], "Loaded").get("status") == "True"
    )
    up.execute("UPDATE bench.large SET id = id + 100, v = REVERSE(v)")
    sync = peak_until(migration, lambda: migration.has("large", 108))
    assert_same(migration.sources["one"], migration.target, "bench.large")
    print(f"8 rows of {ROW_MEGABYTES} MB: {load:.0f} MB in the load, {sync:.0f} MB in the sync")


def workers_cpu(migration, work):
    def used():
        return sum(cpu_seconds(family(worker)) for worker in migration.cluster.workers.values())

    before, began = used(), time.monotonic()
    work()
    return used() - before, time.monotonic() - began


def documents(migration, up):
    up.execute("CREATE TABLE bench.docs (id INT PRIMARY KEY, v JSON)")
    for number, count in enumerate((75_000, 300_000)):
        items = [{"id": n, "name": f"user{n}", "tags": ["a", "b"], "x": 1.5} for n in range(count)]
        up.execute("INSERT INTO bench.docs VALUES (%s, %s)", [number, json.dumps(items)])
        size = up.value(f"SELECT JSON_STORAGE_SIZE(v) FROM bench.docs WHERE id = {number}")
        caught_up(migration)
        up.execute(
            f"UPDATE bench.docs SET id = id + 10, v = JSON_SET(v, '$[0].x', 2) WHERE id = {number}"
        )
        cpu, _ = workers_cpu(
            migration, lambda n=number: until(lambda: migration.has("docs", n + 10))
        )
        print(f"update of a JSON document of {size >> 20} MB: {cpu:.1f} s of the workers' CPU")


def keyless(migration, up):
    up.execute("CREATE TABLE bench.log (id INT, v VARCHAR(20))")
    count_up(up, "bench.log", 30_000, "n, CONCAT('row ', n)")
    caught_up(migration)
    up.execute("UPDATE bench.log SET id = id + 100000 WHERE id % 300 = 299")
    _, seconds = workers_cpu(migration, lambda: until(lambda: migration.has("log", 129_999)))
    print(f"100 updates of a keyless table of 30,000 rows: {seconds:.2f} s")


def rules(migration):
    operator = migration.cluster.operator
    for count in (500, 2000):
        tables = [migration.rule(f"t{n}" if n % 2 else f"~^u{n}_\\d+$") for n in range(count - 1)]
        migration.edit(tables=[*tables, migration.rule("*")])
        migration.wait("Ready")
        before = cpu_seconds(family(operator))
        for size in range(5):
            migration.edit(tables=[*tables[size + 1 :], migration.rule("*")])
            migration.wait("Ready")
        cpu = (cpu_seconds(family(operator)) - before) / 5
        print(f"edit of {count:,} rules, half of them RE2: {cpu:.2f} s of the operator's CPU")


def main():
    with product("one") as migration_named:
        migration = migration_named("bench")
        with migration.sources["one"].connect() as up:
            large_rows(migration, up)
            documents(migration, up)
            keyless(migration, up)
        rules(migration)


if __name__ == "__main__":
    main()
