"""The range copy takes no lock, and is exact all the same."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from dm_operator.mysql.binlog.stream import current_position
from dm_operator.replication.copy import copier, loader
from tests.replication.test_apply import FAMILY
from tests.support.replication import advised
from tests.support.waiting import eventually


@pytest.fixture
def short_rounds(monkeypatch, small_chunks):
    monkeypatch.setattr(copier, "ROUND_SECONDS", 0.01)


def around_each_snapshot(monkeypatch, before, after):
    take = copier.Copier.take_snapshots

    def hooked(self):
        before()
        take(self)
        after()

    monkeypatch.setattr(copier.Copier, "take_snapshots", hooked)


def never_in_doubt(task):
    return not task.rows(f"SELECT * FROM dm_operator.health WHERE name = '{task.name}'")


KEYS = {
    "integer": ("k INT", "k", "{n}"),
    "collated": ("k VARCHAR(20)", "k", "CONCAT(ELT({n} % 4 + 1, 'a', 'B', 'é', 'Z'), {n})"),
    "composite": ("j DATETIME(3), k BINARY(4)", "j, k", "FROM_UNIXTIME({n} % 7 + 0.5), {n}"),
    "numbers": ("j DECIMAL(6, 2), k FLOAT", "j, k", "{n} % 9 - 4.5, {n} / 3"),
    "labels": ("j YEAR, k ENUM('z', 'a'), l BIT(12)", "j, k, l", "2000, {n} % 2 + 1, {n}"),
}


@pytest.mark.full_after_first
@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize(("columns", "key", "values"), KEYS.values(), ids=KEYS)
def test_changes_on_both_sides_of_every_snapshot(task, monkeypatch, columns, key, values):
    """Keys move in and out of the copied ranges, and unique values from row to row."""
    task.sql(f"CREATE TABLE t ({columns}, u INT UNIQUE, PRIMARY KEY ({key}))")
    task.fill("t", 600, values=f"{values.format(n='n')}, n")
    rng, fresh, writer = random.Random(1), itertools.count(1000), task.sources["one"].connect()

    def write():
        for _ in range(10):
            row, other, new = rng.randrange(600), rng.randrange(600), rng.randrange(2000)
            writer.execute(f"DELETE FROM {task.db}.t WHERE u = {other}")
            writer.execute(f"UPDATE {task.db}.t SET u = {other} WHERE u = {row}")
            writer.execute(f"REPLACE {task.db}.t VALUES ({values.format(n=new)}, {next(fresh)})")
            writer.execute(f"UPDATE IGNORE {task.db}.t SET k = {new % 2 + 1} WHERE u = {new}")

    around_each_snapshot(monkeypatch, write, write)
    with writer:
        task.restart(load={"threads": 2}).assert_equal()
    assert next(fresh) > 1060
    assert never_in_doubt(task)


@pytest.mark.full
@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize("gtid_mode", ["ON", "OFF"])
def test_a_transaction_that_is_logged_long_before_it_is_visible(
    make_task, start_mysql, monkeypatch, gtid_mode
):
    options = {"gtid_mode": gtid_mode, "plugin_load_add": "semisync_source.so"}
    task = make_task({"one": start_mysql(options=options)})
    task.create("t", 300)
    task.sql("SET GLOBAL rpl_semi_sync_source_timeout = 3600000")
    rounds, started = itertools.count(1), []

    def write():
        with task.sources["one"].connect() as writer:
            writer.execute(f"UPDATE {task.db}.t SET v = 'late'")

    def before():
        # With no replica to acknowledge it, it waits between the binlog and its commit.
        if (number := next(rounds)) == 2:
            task.sql("SET GLOBAL rpl_semi_sync_source_enabled = ON")
            logged = current_position(task.on())
            started.append(pool.submit(write))
            eventually(lambda: not logged.reaches(current_position(task.on())))
        elif number == 20:
            task.sql("SET GLOBAL rpl_semi_sync_source_enabled = OFF")

    around_each_snapshot(monkeypatch, before, lambda: None)
    with ThreadPoolExecutor(1) as pool:
        task.restart(load={"threads": 1}).wait(lambda progress: progress.loaded)
        task.sql("SET GLOBAL rpl_semi_sync_source_enabled = OFF")
        started[0].result()
    task.assert_equal()
    assert never_in_doubt(task)


@pytest.mark.full_after_first
@pytest.mark.usefixtures("short_rounds")
@pytest.mark.parametrize("pauses", [True, False])
@pytest.mark.parametrize("shape", ["chain", "tree in one table", "key that moves"])
def test_cascades_during_the_load(task, monkeypatch, shape, pauses):
    monkeypatch.setattr(loader, "PATIENCE", 2)
    cascade = "ON DELETE CASCADE ON UPDATE CASCADE"
    if shape == "tree in one table":
        task.sql(
            "CREATE TABLE parent (id INT PRIMARY KEY, up INT, "
            "FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE)",
            "SET foreign_key_checks = 0",
        )
        task.fill("parent", 400, values="n, IF(n <= 200, n + 200, NULL)")
    else:
        key = "id" if shape == "chain" else "parent, id"
        task.sql(
            FAMILY[0],
            f"CREATE TABLE child (id INT, parent INT, PRIMARY KEY ({key}), "
            f"FOREIGN KEY (parent) REFERENCES parent (id) {cascade})",
        )
        task.fill("parent", 400)
        task.fill("child", 400, values="n, 401 - n")
    rounds, writer = itertools.count(1), task.sources["one"].connect()

    def write():
        if (n := next(rounds)) < 40 and not (pauses and n % 2):
            writer.execute(f"DELETE FROM {task.db}.parent WHERE id IN ({n}, {400 - n})")
            writer.execute(f"UPDATE IGNORE {task.db}.parent SET id = -id WHERE id = {300 - n}")
            writer.execute(f"UPDATE IGNORE {task.db}.parent SET id = id + 500 WHERE id = {40 + n}")

    around_each_snapshot(monkeypatch, lambda: None, write)
    with writer:
        task.restart(load={"threads": 1}).synced().assert_same()


@pytest.mark.full
def test_a_keyless_table_that_is_never_quiet_needs_a_lock(make_task, start_mysql, monkeypatch):
    monkeypatch.setattr(loader, "PATIENCE", 2)
    task = make_task({"one": start_mysql()})
    task.sql("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1)")

    def write():
        if not task.on().rows(f"SHOW OPEN TABLES IN {task.db} WHERE In_use"):
            task.sql("INSERT INTO t VALUES (1)")

    around_each_snapshot(monkeypatch, write, write)
    problem = task.start().failure()
    assert problem.reason == "MissingPrivileges"
    task.sql(advised(problem.message, "Run there: "))
    task.restart().assert_equal()


@pytest.mark.full
@pytest.mark.usefixtures("short_rounds")
def test_a_load_outlasts_the_binlog_and_each_table_syncs_once_copied(make_task, start_mysql):
    task = make_task({"one": start_mysql()})
    task.create("a", 10)
    task.create("b", 6000)
    first, synced = current_position(task.on()).file, []

    def write(connection, number):
        connection.execute(f"UPDATE a SET v = '{number}'")
        connection.execute(f"UPDATE b SET v = '{number}' WHERE id % 1000 = 1")
        connection.execute("FLUSH BINARY LOGS")
        connection.execute("PURGE BINARY LOGS BEFORE NOW() - INTERVAL 1 SECOND")

    task.restart(load={"threads": 1}).wait(lambda progress: progress.load and progress.load.rows)
    with task.writing(write):
        while not task.wait(bool).loaded:
            synced.append(eventually(lambda: task.rows("SELECT v FROM a LIMIT 1"))[0])
    task.assert_equal()
    assert len(set(synced)) > 3
    assert first not in [file for file, *_ in task.on().rows("SHOW BINARY LOGS")]


@pytest.mark.full
@pytest.mark.usefixtures("short_rounds")
def test_a_crash_at_any_point_of_a_mend(task):
    task.create("t", 120)
    task.start(retry=True).synced()
    for step in task.dying_at_each_step():
        task.sql(f"ALTER TABLE t ADD c{step} BIGINT DEFAULT (CONNECTION_ID() + {10**9})")
        task.assert_equal()
    assert step > 8


@pytest.mark.full
def test_ddl_after_a_crash_at_any_point_of_a_tables_admission(task):
    for step in task.dying_at_each_step():
        task.create(f"t{step}", 2)
        task.restart(tables=[{"from": {"schema": task.db, "table": f"t{step}"}}])
        eventually(lambda: task.run.result or (task.run.last and task.run.last.caught_up_at))
        task.stop()
        task.on_commit = lambda: True
        task.sql(f"ALTER TABLE t{step} ADD c INT DEFAULT 1")
        task.start().assert_equal(f"t{step}")
    assert step > 8
