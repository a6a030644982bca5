"""The ways in which the product treats a TiDB target differently, tried on MySQL."""

import threading

import pytest

from dm_operator.api.status import Outcome
from dm_operator.ledger import fence, locks, schema
from dm_operator.problem import Problem
from tests.servers.tidb import taken_for_tidb
from tests.support.replication import compare
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def tidb(start_module_mysql):
    with taken_for_tidb(start_module_mysql(role="target")) as server:
        yield server


def test_a_lock_is_a_row_that_counts_while_its_session_lives(tidb, unique):
    with tidb.connect("dm") as first, tidb.connect("dm") as second:
        schema.ensure(first)
        assert locks.take(first, unique, 0)
        assert first.value("SELECT IS_USED_LOCK(%s)", [unique]) is None
        assert not locks.take(second, unique, 0.05)
        assert (locks.others(second, [unique]), locks.others(first, [unique])) == (
            {first.id},
            set(),
        )
        locks.release(second, unique)
        assert not locks.take(second, unique, 0)
        first.cut()
        eventually(lambda: locks.take(second, unique, 0))

        # Another client that has been given a dead holder's id holds nothing.
        second.execute("UPDATE dm_operator.locks SET client = 'elsewhere:1'")
        with tidb.connect("dm") as third:
            assert locks.others(third, [unique]) == set()


def test_a_frozen_owner_is_evicted_and_nobody_else(make_task, tidb):
    task, frozen, thaw = make_task(target=tidb), threading.Event(), threading.Event()
    task.create("t", 3)
    task.start().synced()
    task.on_commit = lambda: (frozen.set(), thaw.wait(60), True)[2]
    task.sql("UPDATE t SET v = 'new'")
    assert frozen.wait(60)
    with tidb.connect("dm") as bystander:
        end = task.endpoints["target"]
        fence.fence(end, namespace="test", name=task.name, source="one", owns=lambda: True)
        assert bystander.value("SELECT 1")
    thaw.set()
    assert task.failure().transient
    assert ("new",) not in task.rows("SELECT v FROM t")
    task.restart().assert_equal()


def test_ddl_is_made_from_definitions_and_a_refused_one_is_a_new_copy(make_task, tidb):
    task = make_task(target=tidb).start().synced()
    task.sql(
        "SET lc_time_names = 'de_DE', sql_mode = 'ANSI,TIME_TRUNCATE_FRACTIONAL'",
        'CREATE TABLE "t" (id INT PRIMARY KEY, f FLOAT, j JSON)',
        "INSERT t VALUES (1, 0.1, '[1]')",
        "ALTER TABLE t ADD a INT DEFAULT 3 FIRST, RENAME COLUMN f TO g",
    )
    task.assert_equal()
    assert task.noticed("Backfilling") == []
    tally = compare(task)
    assert (tally.outcome, tally.different_rows) == (Outcome.INCONCLUSIVE, 0)
    assert [each.unchecked for each in tally.findings] == [
        "the columns `j`, which the target prints differently"
    ]

    task.stop()
    task.downstream("INSERT t (id, a) VALUES (2, 3)")
    task.sql("ALTER TABLE t ADD UNIQUE (a)")
    task.start().assert_equal()
    assert "Duplicate entry" in task.noticed("Backfilling")[0]


@pytest.mark.parametrize(
    ("column", "named"),
    [
        ("c CHAR(3) CHARSET latin1 COLLATE latin1_bin", "`c` is in latin1"),
        ("c POINT", "a spatial column"),
        ("c TEXT, FULLTEXT (c)", "a full-text index"),
        ("c INT INVISIBLE", "an invisible column"),
    ],
)
def test_what_it_would_not_keep_is_refused_by_name(make_task, tidb, column, named):
    task = make_task(target=tidb)
    task.create("t", 2)
    task.start().synced()
    task.sql(f"ALTER TABLE t ADD {column.replace(', ', ', ADD ')}")
    assert named in task.failure().message
    assert len(task.rows("TABLE t")) == 2
    with pytest.raises(Problem, match=named):
        make_task(
            target=tidb, db=task.db, tables=[{"from": {"schema": task.db}, "to": {"table": "u"}}]
        ).precheck()


def test_a_conversion_to_latin1_is_refused_by_name(make_task, tidb):
    task = make_task(target=tidb)
    task.create("t", 2)
    task.start().synced().sql("ALTER TABLE t CONVERT TO CHARACTER SET latin1")
    assert "is in latin1" in task.failure().message
    assert len(task.rows("TABLE t")) == 2
