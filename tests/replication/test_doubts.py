"""A doubt must outlast whatever happens to its table, and be settled on every column."""

import pytest

from dm_operator.ledger import health
from dm_operator.ledger.records import Doubt
from dm_operator.mysql.names import TableName
from dm_operator.replication.copy.loader import Load
from dm_operator.replication.verify import auditor, table
from tests.replication.test_divergence import online
from tests.support.replication import advised, compare, merge_rules, repaired
from tests.support.waiting import eventually

pytestmark = pytest.mark.full
BY_SESSION = "ADD c VARCHAR(64) DEFAULT (CONNECTION_ID())"


@pytest.fixture
def family(task):
    task.create("p", 3)
    task.sql(
        "CREATE TABLE c (id INT PRIMARY KEY, p INT, "
        "CONSTRAINT f FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)",
        "INSERT INTO c VALUES (1, 1), (2, 2), (3, 3)",
    )
    return task.start().synced()


@pytest.fixture
def merge(make_task, etcd_link, unique):
    task = make_task(etcd=etcd_link, tables=merge_rules(unique))
    task.create("t1", 2)
    task.create("t2", 2, first=11)
    return task.start().synced()


def test_a_full_task_settles_its_doubts_on_an_idle_source(make_task):
    task = make_task(mode="Full")
    task.sql(
        "SET time_zone = '+00:00'",
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP, day DATE AS (DATE(at)) STORED)",
        "INSERT INTO t (id, at) VALUES (1, '2020-01-01 12:00:00')",
    )
    task.start().finished()
    task.assert_same()


def test_a_full_task_does_not_wait_for_a_finished_source_to_mend(
    make_task, source, source2, etcd_link, unique
):
    sources = {"one": source, "two": source2}
    task = make_task(sources, etcd=etcd_link, tables=merge_rules(unique), mode="Full")
    task.create("t1", 2, on="one")
    task.create("t2", 2, first=11, on="two")
    task.start("one").finished()
    task.stop()
    task.sql("UPDATE t1 SET v = 'later'", on="one")
    doubts = {TableName(unique, "merged"): Doubt("of the test", ours=True)}
    health.raise_doubts(task.on("target"), ("test", task.name), doubts)
    task.start("two").finished()


def test_a_doubt_follows_a_rename_in_the_same_statement(task):
    task.create("t", 2)
    task.start().synced()
    task.sql("SET pseudo_thread_id = 987654", f"ALTER TABLE t {BY_SESSION}, RENAME TO u")
    task.assert_equal()


def test_a_cascade_dropped_on_the_target_stops_the_task_until_it_is_back(family):
    family.downstream("ALTER TABLE c DROP FOREIGN KEY f")
    problem = family.failure()
    assert family.restart().failure().message == problem.message
    family.sql("DELETE FROM p WHERE id = 2")
    family.downstream(advised(problem.message, "Run there: "))
    family.restart().assert_equal()


def test_a_missing_parent_casts_doubt_on_its_children(family):
    family.downstream("SET foreign_key_checks = 0", "DELETE FROM p WHERE id = 2")
    family.sql("DELETE FROM p WHERE id = 2")
    assert "`c` differs" in family.diverged()


def test_a_column_dropped_on_the_target_is_a_difference(task):
    task.create("t", 2)
    task.start().synced().downstream("ALTER TABLE t DROP v")
    assert "lacks the column `v`" in task.diverged()


def test_a_restore_from_before_the_last_ddl_is_noticed(task):
    task.create("t", 2)
    task.start().synced().sql("ALTER TABLE t ADD INDEX (v)", "UPDATE t SET v = 'new' WHERE id = 2")
    task.synced().stop()
    now = "SELECT NOW()"
    stopped = task.rows(now)
    eventually(lambda: task.rows(now) > stopped)
    task.downstream(
        "DROP TABLE t",
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40))",
        "INSERT INTO t VALUES (1, 'row 1'), (2, 'row 2')",
    )
    assert "restored or rebuilt" in task.start().diverged()


def test_rows_that_a_load_ignored_do_not_excuse_the_tasks_own_mistake(task):
    task.create("t", 3)
    task.downstream(
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40))", "INSERT INTO t VALUES (1, 'mine')"
    )
    task.restart(load={"onDuplicate": "Ignore"}).synced()
    task.sql("SET pseudo_thread_id = 987654", f"ALTER TABLE t {BY_SESSION}")
    assert "3 rows" in task.diverged()
    assert task.rows("SELECT v FROM t WHERE id = 1") == [("mine",)]


def test_a_column_of_one_shard_is_compared_and_mended(merge):
    online(merge, "ADD c INT", "t1", copy="*, id * 7")
    found = merge.synced().rows("SELECT id, c FROM merged ORDER BY id")
    assert found == [(1, 7), (2, 14), (11, None), (12, None)]


def test_one_shard_cuts_over_while_another_is_mended(merge, monkeypatch):
    step, pending = Load.step, ["t2"]

    def interrupted(self, follower):
        while pending:
            online(merge, "ADD INDEX (v)", pending[0])
            pending.clear()
        step(self, follower)

    monkeypatch.setattr(Load, "step", interrupted)
    online(merge, "ADD INDEX (v)", "t1", copy="id, 'x'")
    eventually(lambda: not pending)
    found = merge.synced().rows("SELECT v FROM merged ORDER BY id")
    assert found == [("x",), ("x",), ("row 11",), ("row 12",)]


def test_a_source_that_leaves_and_returns_is_still_diverged(
    make_task, source, source2, monkeypatch
):
    monkeypatch.setattr(auditor, "AGAIN_SECONDS", 0.5)
    monkeypatch.setattr(auditor, "_AGAIN_FACTOR", 1)
    task = make_task({"one": source, "two": source2})
    task.create("a", 2, on="one")
    task.create("b", 3, on="two")
    task.start().synced().downstream("DELETE FROM b WHERE id > 1")
    task.sql("DELETE FROM b WHERE id = 2", on="two")
    task.diverged("two")
    task.active = ["one"]
    task.restart().synced()
    task.active = ["one", "two"]
    assert "`b` differs" in task.restart().diverged("two")


@pytest.mark.parametrize("repairing", [False, True])
def test_the_rows_of_a_shard_that_joins_during_a_comparison_are_not_extra(
    make_task, etcd_link, unique, monkeypatch, repairing
):
    task = make_task(etcd=etcd_link, tables=merge_rules(unique))
    task.create("t1", 2)
    task.start().synced()
    verify = table.TableVerifier.verify

    def join_first(*arguments):
        monkeypatch.undo()
        task.create("t2", 2, first=11)
        task.synced()
        return verify(*arguments)

    monkeypatch.setattr(table.TableVerifier, "verify", join_first)
    assert not (repaired(task) if repairing else compare(task).different_rows)
    assert task.synced().rows("SELECT id FROM merged ORDER BY id") == [(1,), (2,), (11,), (12,)]
