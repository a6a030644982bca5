"""The load, the backfill and the reload: each must join the stream exactly."""

import contextlib
import dataclasses
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.replication.test_apply import FAMILY
from tests.support.waiting import eventually


def only(task, *tables):
    return [{"from": {"schema": task.db, "table": table}} for table in tables]


def interrupt(task, table, *, after):
    """Start, and lose the lease once the target has that many rows of the table."""
    with task.target.connect() as target:

        def copied():
            exists = target.rows(f"SHOW TABLES IN `{task.db}` LIKE '{table}'")
            return target.value(f"SELECT COUNT(*) FROM `{task.db}`.{table}") if exists else 0

        task.downstream()
        task.spec["load"] = {"threads": 1}
        task.on_commit = lambda: copied() < after
        assert task.start().failure().reason == "LeaseLost"
        assert not task.run.last.loaded
        task.stop()
    task.on_commit = lambda: True
    task.spec["load"] = {"threads": 3}


@contextlib.contextmanager
def held_up(task, table):
    """Block writes to a table of the target."""
    with task.target.connect() as blocker:
        blocker.execute(f"LOCK TABLES `{task.db}`.{table} READ")
        yield


@pytest.mark.full
def test_a_large_load_that_is_stopped_many_times(task):
    task.create("t", 200_000)
    stops = 0
    while not task.start().wait(lambda p: p.loaded or p.applied_rows).loaded and stops < 8:
        progress = task.run.last.load
        task.stop()
        stops += 1
        assert progress is None or 0 < progress.rows <= progress.total_rows
    task.restart().wait(lambda progress: progress.loaded)
    task.assert_same()
    assert stops


KEYS = {
    "integer": ("k INT", "k", "n"),
    "collated": ("k VARCHAR(20)", "k", "CONCAT(ELT(n % 4 + 1, 'a', 'B', 'é', 'Z'), n)"),
    "composite": (
        "j DATE, k BINARY(3)",
        "j, k",
        "'2020-01-01' + INTERVAL n % 7 DAY, UNHEX(HEX(n))",
    ),
}


@pytest.mark.full_after_first
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(("columns", "key", "values"), KEYS.values(), ids=KEYS)
def test_a_resumed_load_takes_in_what_changed_meanwhile(task, columns, key, values):
    task.sql(f"CREATE TABLE t ({columns}, n INT, PRIMARY KEY ({key}))")
    task.sql("CREATE TABLE z (n INT)", "INSERT INTO z VALUES (1), (1)")
    task.fill("t", 250, values=f"{values}, n")
    interrupt(task, "t", after=100)
    moved = values.replace("HEX(n)", "HEX(n * 256 + 1)") if "HEX" in values else values
    task.sql(
        "DELETE FROM t WHERE n % 5 = 0",
        "UPDATE t SET n = n + 1000 WHERE n % 5 = 1",
        "INSERT INTO z VALUES (2)",
        "ALTER TABLE t ADD extra INT DEFAULT 4",
    )
    task.fill("t", 60, first=300, values=f"{moved}, n, n")
    # Keys cross from the copied part to the rest, and back.

    first, last = (
        task.on().rows(f"SELECT {key} FROM t ORDER BY {key}")[0],
        task.on().rows(f"SELECT {key} FROM t ORDER BY {key}")[-1],
    )
    where = " AND ".join(f"{column} = %s" for column in key.split(", "))
    task.on().execute(f"DELETE FROM t WHERE {where}", last)
    task.on().execute(f"UPDATE t SET {where.replace(' AND', ',')} WHERE {where}", last + first)
    second = task.on().rows(f"SELECT {key} FROM t ORDER BY {key}")[-2]
    task.on().execute(f"UPDATE t SET {where.replace(' AND', ',')} WHERE {where}", first + second)
    task.start().assert_equal()
    assert not task.noticed("Backfilling")


@pytest.mark.full_after_first
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("gtid_mode", ["ON", "OFF"])
def test_a_load_under_writes_and_crashes(make_task, source, start_mysql, gtid_mode):
    server = source if gtid_mode == "ON" else start_mysql(options={"gtid_mode": "OFF"})
    task, rng = make_task({"one": server}), random.Random(1)
    task.create("t", 3000)
    task.create("u", 500)

    def write(connection, number):
        table, key = rng.choice("tu"), rng.randrange(3000)
        connection.execute(
            rng.choice(
                [
                    f"REPLACE INTO {table} VALUES ({key}, 'write {number}')",
                    f"DELETE FROM {table} WHERE id = {key}",
                    f"UPDATE IGNORE {table} SET id = {rng.randrange(3000)} WHERE id = {key}",
                    "FLUSH BINARY LOGS" if number % 20 == 0 else "DO 0",
                ]
            )
        )

    commits = itertools.count(1)
    task.on_commit = lambda: next(commits) % 37 != 0
    with task.writing(write):
        task.start(retry=True).wait(lambda progress: progress.loaded)
    task.on_commit = lambda: True
    task.assert_equal()
    assert len(task.run.retried) > 1


@pytest.mark.full_after_first
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(
    "statements",
    [
        ["ALTER TABLE t ADD c INT DEFAULT 5, ALGORITHM = INSTANT"],
        ["ALTER TABLE t MODIFY id BIGINT"],
        ["TRUNCATE t", "INSERT INTO t VALUES (400, 'new')"],
        ["RENAME TABLE t TO x, u TO t, x TO u"],
        ["DROP TABLE t"],
    ],
    ids=lambda statements: statements[0],
)
def test_ddl_during_the_load_is_not_blocked_and_not_missed(task, statements):
    task.create("t", 300)
    task.create("u", 300, first=1001)
    task.spec["load"] = {"threads": 1}
    task.downstream()
    task.sql("SET lock_wait_timeout = 30")
    pending, one_at_a_time = list(statements), threading.Lock()

    def between_two_chunks():
        with one_at_a_time:  # several of the task's threads commit, and `task.rows` has one session
            due = bool(
                pending and task.rows("SHOW TABLES LIKE 'u'") and task.rows("TABLE t LIMIT 1")
            )
            if due:
                run = pool.submit(task.sql, *pending)
                pending.clear()
        if due:
            ran.append(run)
            waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%metadata%'"
            with task.sources["one"].connect() as watcher:
                eventually(lambda: run.done() or watcher.rows(waiting))
        return True

    ran = []
    with ThreadPoolExecutor(1) as pool:
        task.on_commit = between_two_chunks
        task.start()
        eventually(lambda: ran)[0].result()
    task.assert_equal()


@pytest.mark.full
@pytest.mark.usefixtures("small_chunks")
def test_a_cascade_while_the_load_is_interrupted(task):
    task.sql(*FAMILY)
    task.fill("parent", 200)
    task.fill("child", 200, values="n, 201 - n")
    interrupt(task, "child", after=100)
    task.sql("DELETE FROM parent WHERE id > 150")
    task.start().assert_equal()


@pytest.mark.parametrize(
    ("choice", "kept"), [("Replace", "row 2"), ("Ignore", "theirs"), ("Error", None)]
)
def test_on_duplicate(task, choice, kept):
    task.create("t", 3)
    task.downstream("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40))")
    task.downstream("INSERT INTO t VALUES (2, 'theirs')")
    task.restart(load={"onDuplicate": choice})
    if kept is None:
        assert "load.onDuplicate" in task.failure().message
        assert task.rows("SELECT v FROM t") == [("theirs",)]
    else:
        assert task.synced().rows("SELECT v FROM t") == [("row 1",), (kept,), ("row 3",)]


def test_a_busy_table_is_backfilled_while_the_others_keep_syncing(task):
    task.create("t", 5)
    task.create("added", 2000)
    task.restart(tables=only(task, "t")).synced()
    task.downstream("CREATE TABLE added (id INT PRIMARY KEY, v VARCHAR(40))")

    def write(connection, number):
        connection.execute(f"REPLACE INTO added VALUES ({number * 7 % 3000}, 'write {number}')")

    with task.writing(write):
        with held_up(task, "added"):
            task.restart(tables=only(task, "t", "added"))
            task.wait(lambda progress: progress.load and progress.load.total_rows)
            task.sql("INSERT INTO t VALUES (99, 'during the backfill')")
            eventually(lambda: task.rows("SELECT 1 FROM t WHERE id = 99"))
            assert not any(progress.loaded for progress in task.run.history)
        task.wait(lambda progress: progress.loaded)
        task.synced()
    task.assert_equal()


@pytest.mark.full
def test_a_backfilled_child_sees_its_parents_cascades(task):
    task.sql(*FAMILY)
    task.fill("parent", 300)
    task.fill("child", 300, values="n, n")
    task.restart(tables=only(task, "parent")).synced()
    with task.writing(
        lambda connection, n: connection.execute(f"DELETE FROM parent WHERE id = {n}")
    ):
        task.restart(tables=only(task, "parent", "child")).synced()
    task.assert_equal()


@pytest.mark.full
def test_a_changed_route_is_backfilled_and_the_way_back_needs_a_reload(task):
    task.create("t", 3)
    straight = only(task, "t")
    task.restart(tables=straight).synced()
    old = task.config()
    task.spec["tables"] = [{**straight[0], "to": {"table": "u"}}]
    assert task.precheck(old).backfill == (f"one: `{task.db}`.`t` to `{task.db}`.`u`",)
    task.restart().synced().sql("DELETE FROM t WHERE id = 1")
    assert task.synced().rows("SELECT id FROM u") == [(2,), (3,)]

    old, task.spec["tables"] = task.config(), straight
    with pytest.raises(Exception, match=r"reload\.serial"):
        task.precheck(old)
    assert task.restart(load={"onDuplicate": "Replace"}).failure().reason == "ChangeRefused"
    task.spec["reload"] = {"serial": 1, "tables": [{"schema": task.db, "table": "t"}]}
    task.precheck(old)
    task.restart().assert_equal("t")


def test_reload_acts_once_and_only_on_its_tables(task):
    task.create("t", 3)
    task.create("u", 3)
    named = [{"schema": task.db, "table": "t"}]
    task.restart(reload={"serial": 4}).synced()
    assert not task.noticed("Reloading")

    def stray():
        task.downstream("REPLACE INTO t VALUES (77, '')", "REPLACE INTO u VALUES (77, '')")

    def strays():
        return task.rows("SELECT 't' FROM t WHERE id = 77 UNION SELECT 'u' FROM u WHERE id = 77")

    stray()
    task.restart(reload={"serial": 5, "tables": named}).synced()
    assert strays() == [("u",)]
    stray()
    for serial in (5, 4, 5):
        task.restart(reload={"serial": serial, "tables": named}).synced()
    assert len(strays()) == 2
    task.restart(reload={"serial": 6}).assert_equal()


@pytest.mark.full
def test_reload_keeps_what_a_person_added_to_the_table(task):
    task.create("t", 3)
    task.start().synced().downstream("ALTER TABLE t ADD INDEX mine (v)")
    task.restart(reload={"serial": 1}).assert_equal()
    assert task.rows("SHOW INDEX IN t WHERE key_name = 'mine'")


def test_full_finishes_stays_put_and_copies_an_added_table(task):
    task.create("t", 3)
    task.create("u", 3)
    task.restart(mode="Full", tables=only(task, "t")).finished()
    assert task.run.last.loaded
    task.sql("DELETE FROM t")
    task.restart(tables=only(task, "t", "u")).finished()
    task.assert_same("u")
    assert len(task.rows("SELECT * FROM t")) == 3

    task.endpoints["one"] = dataclasses.replace(task.endpoints["one"], password="retired")
    task.restart().finished()
    assert task.run.last.loaded


@pytest.mark.full
def test_the_snapshot_does_not_make_a_writer_deadlock(task):
    task.create("a")
    task.create("b")
    task.sql("BEGIN", "INSERT INTO b VALUES (1, '')")
    task.start().wait(lambda progress: progress.loaded)
    task.sql("INSERT INTO a VALUES (1, '')", "COMMIT")
    task.assert_equal()


@pytest.mark.full
def test_a_table_without_snapshots_is_refused(task):
    task.sql("CREATE TABLE t (id INT) ENGINE = MyISAM")
    assert "InnoDB" in task.start().failure().message


@pytest.mark.full
def test_old_rows_are_remembered_while_no_table_has_the_name(task):
    task.create("t", 2)
    task.start().synced().restart(exclude=[{"schema": "*", "table": "t"}]).synced()
    task.sql("DROP TABLE t")
    task.restart(exclude=[]).synced().create("t")
    assert task.failure().reason == "ChangeRefused"


@pytest.mark.full
def test_a_reload_does_not_reach_tables_that_come_later_or_have_left(task):
    task.spec["exclude"] = [{"schema": "*", "table": "staging"}]
    task.create("staging", 1)
    task.create("cut_over", 1)
    task.start().synced()
    task.restart(exclude=[*task.spec["exclude"], {"schema": "*", "table": "cut_over"}]).synced()
    task.restart(reload={"serial": 1}).synced()
    task.downstream("CREATE TABLE t LIKE cut_over", "INSERT INTO t VALUES (9, 'theirs')")
    task.sql("RENAME TABLE staging TO t")
    assert task.synced().rows("SELECT id FROM t") == [(1,), (9,)]
    assert task.restart(exclude=[]).failure().reason == "ChangeRefused"
    assert task.rows("SELECT id FROM cut_over") == [(1,)]


@pytest.mark.full
@pytest.mark.usefixtures("small_chunks")
def test_a_table_dropped_behind_the_binlogs_back_stops_its_load(task):
    task.create("t", 200)
    interrupt(task, "t", after=50)
    task.sql("SET sql_log_bin = 0", "DROP TABLE t")
    assert "sql_log_bin" in task.start().failure().message
