"""Records what this checkout stores, for the upgrade test. Run it once, on a release's commit:

    .venv/bin/python -m tests.upgrade.record v2

It brings four tasks into four states, kills the operator and the workers, and saves what is left.
A recording is never edited or made again.

Every table has rows whose note says "untouched". No statement here or in the test may change one,
since the test takes a second write of such a row for a reload. They are the rows with odd numbers.
"""

import argparse
import contextlib

from dm_operator.mysql.connection import SqlError
from dm_operator.sandbox.janitor import scratch_directory
from tests.support.waiting import eventually
from tests.upgrade import recording
from tests.upgrade.installation import installed

PLAIN = "id INT PRIMARY KEY, n INT, note VARCHAR(60)"
KEYLESS = "id INT, n INT, note VARCHAR(60)"
CHUNK_ROWS = 4


def child_of(parent):
    key = f"FOREIGN KEY (n) REFERENCES {parent} (id) ON DELETE CASCADE ON UPDATE CASCADE"
    return f"{PLAIN}, CONSTRAINT to_{parent} {key}"


class Script:
    """Runs one task's statements on its sources, and adds them to `histories`."""

    def __init__(self, task, histories):
        self.task, self.histories = task, histories
        for source in task.sources:
            self.histories[source].append(f"CREATE DATABASE {task.name}")
            task.sql(source, self.histories[source][-1], use=False)

    def run(self, *statements, on="one"):
        history, use = self.histories[on], f"USE {self.task.name}"
        if use != next((line for line in reversed(history) if line.startswith("USE ")), None):
            history.append(use)
        for statement in statements:
            self.task.sql(on, statement)
            history.append(statement)

    def table(self, name, columns=PLAIN, *, ids=range(1, 9), on="one"):
        rows = ", ".join(f"({i}, {i}, '{self.note(name, i)}')" for i in ids)
        self.run(
            f"CREATE TABLE {name} ({columns})",
            f"INSERT INTO {name} (id, n, note) VALUES {rows}",
            on=on,
        )

    def note(self, table, number):
        return f"untouched {self.task.name}.{table} #{number}." if number % 2 else "plain"

    def arrives(self, query):
        target = self.task.target
        eventually(lambda: self.task.sql(target, query), ignoring=(SqlError,), what=query)

    def stored(self, key):
        return self.task.cluster.etcd.read(self.task.prefix())[self.task.prefix() + key].json


def sync(script):
    """Plain sync, after DDL of several kinds, with an online schema change under way."""
    for parent, child in (("authors", "books"), ("teams", "players")):
        script.table(parent)
        script.table(child, child_of(parent))
    script.table("visits", KEYLESS)
    script.table("products")
    script.table("customers")
    script.task.start()
    script.table("carts")
    script.table("cart_items", child_of("carts"))
    script.run(
        "ALTER TABLE players ADD COLUMN shirt INT DEFAULT 7",
        "ALTER TABLE cart_items ADD COLUMN amount INT DEFAULT 1",
        "ALTER TABLE customers ADD COLUMN email VARCHAR(40), RENAME COLUMN n TO points",
        "CREATE TABLE _products_gho LIKE products",
        "ALTER TABLE _products_gho ADD COLUMN price INT NOT NULL DEFAULT 5",
        "INSERT INTO _products_gho (id, n, note) SELECT * FROM products WHERE id <= 4",
        "DELETE FROM carts WHERE id = 8",
    )
    script.arrives("SELECT 1 FROM cart_items HAVING MAX(id) = 7 AND MAX(amount) = 1")
    script.task.wait("Ready", "CaughtUp")
    yield
    script.run(
        *(f"DELETE FROM {parent} WHERE id = 2" for parent in ("authors", "teams", "carts")),
        # Applied twice, these would show.
        "INSERT INTO visits VALUES (2, 2, 'plain'), (2, 2, 'plain')",
        "DELETE FROM visits WHERE id = 2 LIMIT 1",
        "UPDATE customers SET email = 'zoë@example.com' WHERE id = 2",
        "ALTER TABLE customers ADD COLUMN tier INT DEFAULT 1 AFTER id",
        "UPDATE customers SET tier = 2, points = points + 1 WHERE id = 4",
        "UPDATE products SET n = 60 WHERE id = 6",
    )


def shard_ddl(script):
    """One shard of `orders` is parked at a rename. One of `payments` is ahead of the others."""
    task = script.task
    for table in ("orders", "payments"):
        for number, source in enumerate(("one", "one", "two"), 1):
            ids = range(number * 10 + 1, number * 10 + 5)
            script.table(f"{table}_{number}", ids=ids, on=source)
    rules = [task.rule(f"{table}_*", to={"table": table}) for table in ("orders", "payments")]
    task.start(sources=("one", "two"), tables=rules)
    script.run(
        "ALTER TABLE orders_1 RENAME COLUMN n TO total",
        "UPDATE orders_1 SET total = 100 WHERE id = 12",
        "UPDATE orders_2 SET n = 200 WHERE id = 22",
        "ALTER TABLE payments_1 ADD COLUMN fee INT DEFAULT 3",
        "ALTER TABLE payments_1 DROP COLUMN n",
        "UPDATE payments_1 SET fee = 4 WHERE id = 12",
    )
    script.arrives("SELECT 1 FROM payments WHERE fee = 4")
    eventually(lambda: len(task.get()["status"].get("merges", ())), equals=2)
    yield
    script.run(
        "INSERT INTO orders_1 VALUES (16, 16, 'parked')", "DELETE FROM orders_2 WHERE id = 24"
    )
    script.run("UPDATE payments_3 SET n = 300 WHERE id = 32", on="two")


def load(script):
    """Three tables are copied, `stock` has two gaps, and `visits` is not begun."""
    task = script.task
    script.table("accounts")
    script.table("authors")
    script.table("books", child_of("authors"))
    # The collation's order is not that of the bytes.
    shelf = "shelf VARCHAR(8) CHARACTER SET latin1 COLLATE latin1_german1_ci NOT NULL"
    shelves = ("a", "Ä2", "B", "é", "Z")
    rows = ", ".join(
        f"('{name}', {i}, {i}, '{script.note('stock', 10 * place + i)}')"
        for place, name in enumerate(shelves)
        for i in range(1, CHUNK_ROWS + 1)
    )
    script.run(
        f"CREATE TABLE stock ({shelf}, {KEYLESS}, PRIMARY KEY (shelf, id)) STATS_AUTO_RECALC = 0",
        f"INSERT INTO stock VALUES {rows}",
        "ALTER TABLE accounts STATS_AUTO_RECALC = 0",
    )
    script.table("visits", KEYLESS)
    for table in ("accounts", "stock"):
        _shrink_chunks(task, table)

    with task.target.connect() as gate, task.target.connect() as gaps:
        # Both threads wait at a table of the user's making, until `stock` exists to be locked.
        gate.execute(f"CREATE DATABASE {task.name}")
        gate.execute(f"CREATE TABLE {task.name}.accounts ({PLAIN})")
        gate.execute("BEGIN")
        gate.execute(f"SELECT * FROM {task.name}.accounts FOR UPDATE")
        task.apply(*task.connections(), task.task(load={"threads": 2}))
        _wait_until_both_insert(gate, "accounts")
        gaps.execute("BEGIN")
        gaps.execute(f"INSERT INTO {task.name}.stock (shelf, id) VALUES ('Ä2', 1), ('é', 1)")
        gate.execute("ROLLBACK")
        script.arrives(f"SELECT 1 FROM stock HAVING COUNT(*) = {2 * CHUNK_ROWS}")
        _wait_until_both_insert(gate, "stock")
        eventually(lambda: task.subtask().get("load"))
        yield
    script.run(
        "UPDATE stock SET n = n + 100 WHERE id = 2",
        "UPDATE stock SET shelf = 'É', id = 6 WHERE shelf = 'a' AND id = 4",  # into a gap
        "UPDATE stock SET shelf = 'b', id = 0 WHERE shelf = 'Z' AND id = 4",  # and out of one
        "DELETE FROM stock WHERE shelf IN ('Ä2', 'B') AND id = 4",
        "INSERT INTO books VALUES (10, 4, 'new')",
        "INSERT INTO visits VALUES (2, 2, 'plain')",
    )


def _shrink_chunks(task, table):
    """A chunk is up to 16 MiB by the source's statistics, so these claim that rows are huge."""
    with task.sources["one"].connect() as source:
        source.execute("SET sql_log_bin = 0")
        source.execute(
            "UPDATE mysql.innodb_table_stats SET n_rows = 20, clustered_index_size = 20 * %s "
            "WHERE database_name = %s AND table_name = %s",
            [1024 // CHUNK_ROWS, task.name, table],
        )
        source.execute(f"FLUSH LOCAL TABLE {task.name}.{table}")


def _wait_until_both_insert(target, table):
    inserts = "SELECT COUNT(*) FROM information_schema.processlist WHERE info RLIKE %s"
    writing = f"^INSERT .*`loading`.`{table}`"
    eventually(lambda: target.value(inserts, [writing]), equals=2)


def update(script):
    """An edit adds a table. Both sources are marked Stopped, and one has yet to answer."""
    task = script.task
    script.table("orders")
    script.table("reviews")
    script.table("invoices", on="two")
    rules = [task.rule("orders"), task.rule("invoices")]
    # The timeout runs from the day of the recording.
    task.start(sources=("one", "two"), tables=rules, update={"pauseTimeout": "876000h"})
    quick, slow = (script.stored(f"owner/{source}")["worker"] for source in ("one", "two"))
    assert quick != slow
    task.cluster.workers[slow].freeze()
    task.edit(tables=[*rules, task.rule("reviews")], sync={"batchSize": 7})
    eventually(lambda: task.subtask("one").get("stage"), equals="Paused")
    assert script.stored("expect")["stages"] == {"one": "Stopped", "two": "Stopped"}
    assert script.stored("config")["generation"] == 1
    yield
    script.run("UPDATE orders SET n = 20 WHERE id = 2", "DELETE FROM reviews WHERE id = 2")
    script.run("INSERT INTO invoices VALUES (10, 10, 'new')", on="two")


# Each runs up to its `yield` under the release, and writes its backlog after the kill. The update
# comes last, since it freezes a worker.
SCENES = {"syncing": sync, "sharding": shard_ddl, "loading": load, "updating": update}


def record(name):
    with scratch_directory() as scratch, installed(scratch) as installation:
        histories = {source: [] for source in installation.sources}
        installation.run()
        with contextlib.ExitStack() as backlogs:
            for state, scene in SCENES.items():
                script = Script(installation.tasks[state], histories)
                backlogs.enter_context(contextlib.contextmanager(scene)(script))
            for process in installation.processes.started:
                process.kill()
        recording.save(installation, histories, recording.HERE / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Record what this checkout stores.")
    parser.add_argument("name", help="a new directory in tests/upgrade, such as v2")
    name = parser.parse_args().name
    if (recording.HERE / name).exists():
        parser.error(f"tests/upgrade/{name} exists, and must stay as it is. Give the next number.")
    record(name)
