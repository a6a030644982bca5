"""Batches, keys, cascades, XA, and what a connection can spring on us."""

import pytest

from dm_operator.replication.stream import xa
from tests.support.waiting import eventually

FAMILY = (
    "CREATE TABLE parent (id INT PRIMARY KEY, v VARCHAR(40))",
    "CREATE TABLE child (id INT PRIMARY KEY, parent INT, "
    "FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE)",
)


def backlog(task, *statements):
    """Have these arrive in one batch."""
    task.start().synced().stop()
    task.sql(*statements)
    return task.start()


def test_unique_values_swapped_and_handed_on_in_one_batch(task):
    task.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, u VARCHAR(5) UNIQUE)",
        "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    )
    backlog(
        task,
        "UPDATE t SET u = 'x' WHERE id = 1",
        "UPDATE t SET u = 'a' WHERE id = 2",
        "UPDATE t SET u = 'b' WHERE id = 1",
        "UPDATE t SET u = 'z' WHERE id = 3",
        "INSERT INTO t VALUES (4, 'C')",
        "UPDATE t SET id = 9 WHERE id = 3",
        "UPDATE t SET id = 3 WHERE id = 4",
    ).assert_equal()


@pytest.mark.full
def test_keys_that_are_equal_under_their_collation(task):
    task.sql(
        "CREATE TABLE t (a VARCHAR(5), b INT, v INT, PRIMARY KEY (a, b))",
        "INSERT INTO t VALUES ('abc', 1, 1), ('x', 1, 1)",
    )
    backlog(
        task,
        "UPDATE t SET a = 'ABC' WHERE a = 'abc'",
        "DELETE FROM t WHERE a = 'abc'",
        "INSERT INTO t VALUES ('àbc', 1, 2)",
        "UPDATE t SET a = 'X' WHERE a = 'x'",
    ).assert_equal()


def test_a_cascade_is_repeated_and_an_update_spares_the_children(task):
    task.sql(*FAMILY)
    task.fill("parent", 3)
    task.fill("child", 9, values="n, n % 3 + 1")
    backlog(
        task,
        "UPDATE parent SET v = 'changed' WHERE id = 1",
        "DELETE FROM parent WHERE id = 2",
        "UPDATE parent SET id = 30 WHERE id = 3",
        "INSERT INTO parent VALUES (2, 'again')",
        "INSERT INTO child VALUES (20, 2)",
    ).assert_equal()
    assert task.rows("SELECT parent, COUNT(*) FROM child GROUP BY 1") == [(1, 3), (2, 1), (30, 3)]


@pytest.mark.full
def test_a_cascade_from_mysql_9(make_task, start_mysql):
    task = make_task({"one": start_mysql("9")})
    task.sql(*FAMILY)
    task.fill("parent", 3)
    task.fill("child", 9, values="n, n % 3 + 1")
    changes = ("DELETE FROM parent WHERE id = 2", "UPDATE parent SET id = 30 WHERE id = 3")
    backlog(task, *changes).assert_equal()


@pytest.mark.full
def test_a_delete_that_did_not_cascade_on_the_source_does_not_on_the_target(task):
    task.sql(*FAMILY, "INSERT INTO parent VALUES (1, '')", "INSERT INTO child VALUES (1, 1)")
    backlog(task, "SET foreign_key_checks = 0", "DELETE FROM parent").assert_equal()
    assert task.rows("SELECT id FROM child") == [(1,)]


def test_a_target_without_the_cascade_is_refused(task):
    task.sql(*FAMILY)
    task.downstream("CREATE TABLE child (id INT PRIMARY KEY, parent INT)")
    assert "ON DELETE CASCADE" in task.start().failure().message


@pytest.mark.full
def test_dropping_a_cascade_that_the_target_knows_by_another_name(task):
    task.sql(*FAMILY, "INSERT INTO parent VALUES (1, '')", "INSERT INTO child VALUES (1, 1)")
    task.downstream(FAMILY[0], FAMILY[1].replace("FOREIGN KEY", "CONSTRAINT mine FOREIGN KEY"))
    task.start().synced().sql(
        "ALTER TABLE child DROP FOREIGN KEY child_ibfk_1, ADD n INT", "DELETE FROM parent"
    )
    assert task.synced().rows("SELECT * FROM child") == [(1, 1, None)]
    assert "FOREIGN KEY" not in task.rows("SHOW CREATE TABLE child")[0][1]


@pytest.mark.full
def test_dropping_a_key_that_was_left_out_spares_the_cascade_beside_it(make_task, unique):
    task = make_task(exclude=[{"schema": unique, "table": "other"}])
    task.sql(
        *FAMILY,
        "CREATE TABLE other (id INT PRIMARY KEY)",
        "ALTER TABLE child ADD o INT, ADD CONSTRAINT k FOREIGN KEY (o) REFERENCES other (id)",
        "INSERT INTO parent VALUES (1, '')",
        "INSERT INTO child VALUES (1, 1, NULL)",
    )
    drop = "ALTER TABLE child DROP FOREIGN KEY"
    backlog(
        task, f"{drop} k", "UPDATE parent SET id = 2", f"{drop} child_ibfk_1", "DELETE FROM parent"
    )
    assert task.synced().rows("SELECT parent FROM child") == [(2,)]


@pytest.mark.full
@pytest.mark.parametrize("number", [1, 2])
def test_a_generated_name_may_mean_another_key_on_the_target(make_task, unique, number):
    task = make_task(exclude=[{"schema": unique, "table": "other"}])
    task.sql(FAMILY[0], "CREATE TABLE other (id INT PRIMARY KEY)")
    backlog(
        task,
        FAMILY[1].replace("FOREIGN", "FOREIGN KEY (id) REFERENCES other (id), FOREIGN"),
        f"ALTER TABLE child DROP FOREIGN KEY child_ibfk_{number}",
    )
    task.sql("INSERT INTO other VALUES (1)", "INSERT INTO parent VALUES (1, '')")
    task.sql("INSERT INTO child VALUES (1, 1)", "DELETE FROM parent")
    task.assert_equal("parent", "child")
    assert ("ON DELETE CASCADE" in task.rows("SHOW CREATE TABLE child")[0][1]) == (number == 1)


@pytest.mark.full
@pytest.mark.parametrize("by_alter", [False, True])
def test_a_child_may_be_created_before_its_parent(task, by_alter):
    columns, _, key = FAMILY[1].partition(", FOREIGN")
    child = [f"{columns})", f"ALTER TABLE child ADD FOREIGN{key[:-1]}"] if by_alter else [FAMILY[1]]
    task.start().synced().sql("SET foreign_key_checks = 0", *child, "INSERT child VALUES (1, 1)")
    task.synced().sql(
        FAMILY[0],
        "INSERT INTO parent VALUES (1, ''), (2, '')",
        "SET foreign_key_checks = 1",
        "UPDATE parent SET id = 3 WHERE id = 1",
    )
    task.assert_equal()
    assert task.rows("SELECT parent FROM child") == [(3,)]


@pytest.mark.full
def test_a_parent_that_is_swapped_in_brings_its_children_along(task):
    """As pt-online-schema-change's drop_swap does it."""
    task.sql(*FAMILY, "INSERT parent VALUES (1, ''), (2, '')", "INSERT child VALUES (1, 1), (2, 2)")
    backlog(
        task,
        "CREATE TABLE _parent_new LIKE parent",
        "INSERT INTO _parent_new SELECT * FROM parent",
        "SET foreign_key_checks = 0",
        "DROP TABLE parent",
        "RENAME TABLE _parent_new TO parent",
        "SET foreign_key_checks = 1",
        "DELETE FROM parent WHERE id = 1",
    ).assert_equal()
    assert task.rows("SELECT id FROM child") == [(2,)]


@pytest.mark.full
def test_a_cascade_from_an_online_changes_copy_is_kept(task):
    task.sql(*FAMILY, "INSERT parent VALUES (1, '')", "INSERT child VALUES (1, 1)")
    backlog(
        task,
        "CREATE TABLE _parent_new LIKE parent",
        "INSERT _parent_new SELECT * FROM parent",
        "ALTER TABLE child DROP FOREIGN KEY child_ibfk_1, ADD CONSTRAINT _k "
        "FOREIGN KEY (parent) REFERENCES _parent_new (id) ON DELETE CASCADE",
        "RENAME TABLE parent TO _parent_old, _parent_new TO parent",
        "DROP TABLE _parent_old",
    ).synced().sql("DELETE FROM parent")
    task.assert_equal()


@pytest.mark.full
def test_a_child_that_comes_during_its_parents_backfill(make_task, unique):
    task = make_task(exclude=[{"schema": unique, "table": "staging"}])
    task.create("staging", 20000)
    changes = (FAMILY[1], "INSERT INTO child VALUES (1, 1), (2, 2)", "DELETE FROM parent LIMIT 1")
    backlog(task, "RENAME TABLE staging TO parent", *changes).assert_equal("parent", "child")


@pytest.mark.full
def test_rows_that_await_a_new_copy_do_not_hold_back_their_parent(task):
    task.sql(
        *FAMILY,
        "CREATE TABLE note (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES parent (id))",
        "INSERT INTO parent VALUES (1, '')",
        "INSERT INTO note VALUES (1, 1)",
    )
    again = "ALTER TABLE note ADD n INT AUTO_INCREMENT UNIQUE"
    backlog(task, again, "DELETE FROM note", "DELETE FROM parent").assert_equal()


def test_changes_that_find_no_row_are_counted(task):
    task.create("t", 3)
    task.start().synced().downstream("DELETE FROM t WHERE id < 3")
    task.sql("UPDATE t SET v = 'new' WHERE id = 1", "DELETE FROM t WHERE id = 2")
    task.synced().assert_same()
    assert task.run.last.missing_rows == 2
    matched = f"SELECT record ->> '$.matched_at' FROM dm_operator.health WHERE name = '{task.name}'"
    assert float(task.on("target").value(matched))
    assert task.restart().synced().run.last.missing_rows == 2


def test_a_collision_stops_right_before_its_transaction(task):
    task.create("t")
    task.start().synced().stop()
    task.downstream("INSERT INTO t VALUES (3, 'theirs')")
    task.sql(*(f"INSERT INTO t VALUES ({n}, 'ours')" for n in (1, 2)))
    before = task.on().value("SELECT @@gtid_executed")
    task.sql("BEGIN", "INSERT INTO t VALUES (9, 'ours')", "INSERT INTO t VALUES (3, 'ours')")
    task.sql("COMMIT", "INSERT INTO t VALUES (4, 'ours')")

    problem = task.start().failure()
    assert (problem.reason, problem.transient) == ("DuplicateKey", False)
    assert f"`{task.db}`.`t`" in problem.message
    assert str(task.checkpoint().gtids) == before
    assert before in problem.message
    assert task.rows("SELECT * FROM t") == [(1, "ours"), (2, "ours"), (3, "theirs")]

    task.restart().failure()
    assert not any(progress.working for progress in task.run.history)
    task.downstream("DELETE FROM t WHERE id = 3")
    task.restart().assert_equal()


def test_columns_that_only_the_target_has_keep_their_values(task):
    task.create("t", 1)
    task.downstream("CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT, note CHAR(4))")
    task.start().synced().downstream("UPDATE t SET note = 'mine'")
    task.sql("UPDATE t SET v = 'new'")
    assert task.synced().rows("SELECT * FROM t") == [(1, "new", "mine")]


@pytest.mark.full
def test_so_does_one_that_is_added_while_the_task_runs(task):
    task.create("t", 1)
    task.start().synced().sql("UPDATE t SET v = 'bound'")
    task.synced().downstream("ALTER TABLE t ADD note CHAR(4)", "UPDATE t SET note = 'mine'")
    task.sql("UPDATE t SET v = 'new'")
    assert task.synced().rows("SELECT * FROM t") == [(1, "new", "mine")]


@pytest.mark.full
def test_a_target_column_that_would_round_is_refused(task):
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(6))")
    task.downstream("CREATE TABLE t (id INT PRIMARY KEY, at DATETIME)")
    problem = task.start().failure()
    assert problem.reason == "TargetIncompatible"
    assert "`at`" in problem.message


def test_filters_and_routes(make_task, unique):
    task = make_task(
        tables=[
            {"from": {"schema": unique, "table": "orders"}, "to": {"table": "archive"}},
            {"from": {"schema": unique, "table": "*"}},
        ],
        exclude=[{"schema": "*", "table": "tmp_*"}],
        filters=[
            {"match": {"schema": "*", "table": "orders"}, "ignoreEvents": ["Delete", "DropTable"]}
        ],
    )
    for table in ("orders", "tmp_x", "plain"):
        task.create(table, 2)
    task.start().synced().sql("DELETE FROM orders", "DELETE FROM plain", "DROP TABLE orders")
    task.create("tmp_y", 1)
    assert task.synced().rows("SHOW TABLES") == [("archive",), ("plain",)]
    assert task.rows("SELECT id FROM archive") == [(1,), (2,)]
    task.assert_same("plain")


def prepare(connection, xid, statement):
    for sql in (f"XA START '{xid}'", statement, f"XA END '{xid}'", f"XA PREPARE '{xid}'"):
        connection.execute(sql)


def test_xa_rolled_back_leaves_no_row(task):
    task.create("t")
    task.start().synced()
    prepare(task.on(), task.db, "INSERT INTO t VALUES (1, 'xa')")
    assert task.synced().rows("SELECT * FROM t") == []
    task.sql(f"XA ROLLBACK '{task.db}'")
    assert task.synced().rows("SELECT * FROM t") == []


@pytest.mark.full_after_first
@pytest.mark.parametrize("lost_by", ["restart", "size"])
def test_xa_rows_that_were_not_held_are_read_again(task, monkeypatch, lost_by):
    task.create("t")
    task.start().synced()
    if lost_by == "size":
        monkeypatch.setattr(xa, "_HELD_BYTES", 0)
    prepare(task.on(), task.db, "INSERT INTO t VALUES (1, 'first use of the id')")
    task.sql(f"XA ROLLBACK '{task.db}'")
    prepare(task.on(), task.db, "INSERT INTO t VALUES (2, 'xa')")
    task.sql("FLUSH BINARY LOGS", "BEGIN", "INSERT INTO t VALUES (3, 'plain')", "COMMIT")
    task.synced()
    if lost_by == "restart":
        task.restart()
    task.sql(f"XA COMMIT '{task.db}'")
    task.assert_equal()
    assert task.rows("SELECT id FROM t") == [(2,), (3,)]


@pytest.mark.full
def test_xa_in_one_phase(task):
    task.create("t")
    xid, write = f"'{task.db}'", "INSERT INTO t VALUES (1, 'xa')"
    backlog(task, f"XA START {xid}", write, f"XA END {xid}", f"XA COMMIT {xid} ONE PHASE")
    task.assert_equal()
    assert task.rows("SELECT id FROM t") == [(1,)]


def test_xa_prepared_before_the_snapshot(task):
    task.create("t", 1)
    prepare(task.on(), task.db, "INSERT INTO t VALUES (2, 'xa')")
    task.start().wait(lambda progress: progress.loaded)
    task.sql(f"XA COMMIT '{task.db}'")
    task.assert_equal()


def test_savepoints(task):
    task.create("t")
    backlog(
        task,
        *("BEGIN", "INSERT INTO t VALUES (1, '')", "SAVEPOINT s", "INSERT INTO t VALUES (2, '')"),
        *("ROLLBACK TO s", "INSERT INTO t VALUES (3, '')", "COMMIT"),
    ).assert_equal()


@pytest.mark.full
def test_a_partial_row_image_does_not_stamp_the_row(task):
    task.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, b BLOB, "
        "at DATETIME(6) ON UPDATE CURRENT_TIMESTAMP(6))",
        "INSERT INTO t VALUES (1, 1, 'blob', '2020-01-01'), (2, 2, 'blob', NULL)",
    )
    backlog(
        task,
        "SET binlog_row_image = 'MINIMAL'",
        "UPDATE t SET v = 5, at = at WHERE id = 1",
        "INSERT INTO t (id) VALUES (3)",
        "SET binlog_row_image = 'NOBLOB'",
        "UPDATE t SET id = 7 WHERE id = 2",
    ).assert_equal()


def test_a_write_logged_as_a_statement_stops_until_it_is_filtered(task):
    task.create("t")
    backlog(
        task,
        "INSERT INTO t VALUES (1, 'row')",
        "SET binlog_format = 'STATEMENT'",
        "UPDATE t SET v = 'secret' WHERE id = 99",
        "SET binlog_format = 'ROW'",
        "INSERT INTO t VALUES (2, 'row')",
    )
    problem = task.failure()
    assert problem.reason == "UnsupportedStatement"
    assert "binlog_format=ROW" in problem.message
    assert "secret" not in problem.message
    assert task.rows("SELECT id FROM t") == [(1,)]
    rule = {"match": {"schema": "*", "table": "t"}, "ignoreSQL": ["^update t"]}
    task.restart(filters=[rule]).assert_equal()


def test_a_reader_never_sees_half_a_transaction(task):
    task.sql("CREATE TABLE a (id INT PRIMARY KEY, n INT)", "CREATE TABLE b LIKE a")
    task.sql("INSERT INTO a VALUES (1, 1000000)", "INSERT INTO b VALUES (1, 0)")
    task.spec["sync"] = {"batchSize": 1}
    task.start().synced()

    def transfer(connection, _):
        for sql in ("BEGIN", "UPDATE a SET n = n - 1", "UPDATE b SET n = n + 1", "COMMIT"):
            connection.execute(sql)

    seen = set()
    with task.writing(transfer):
        while len(seen) < 60:
            task.run.check()
            seen.update(task.rows("SELECT a.n, b.n FROM a, b"))
    assert {a + b for a, b in seen} == {1000000}
    eventually(lambda: task.run.last.applied_rows > 100)
