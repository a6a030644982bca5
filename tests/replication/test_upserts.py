"""Many updates in one batch go as an upsert, which must end as deleting and inserting would."""

import pytest

from dm_operator.replication.apply import applier, statements
from tests.support.edges import run_edges, table_names


@pytest.fixture(autouse=True)
def _however_few(monkeypatch):
    monkeypatch.setattr(statements, "UPSERT_ROWS", 1)


def upserts(task):
    """How many the target has kept, and how many it has undone."""
    counts = dict(task.on("target").rows("SHOW GLOBAL STATUS LIKE 'Com\\_%savepoint'"))
    undone = int(counts["Com_rollback_to_savepoint"])
    return int(counts["Com_savepoint"]) - undone, undone


@pytest.mark.full
def test_every_type_overwrites_its_neighbour(task):
    run_edges(task.on(), task.db)
    task.start().assert_equal()
    kept, _ = upserts(task)
    for table in table_names(task.on(), task.db):
        if ("id",) in [row[:1] for row in task.on().rows(f"SHOW COLUMNS IN {table.sql}")]:
            task.sql(f"UPDATE {table.sql} SET id = id + 1 ORDER BY id DESC")
    task.assert_equal()
    assert upserts(task)[0] - kept >= 12


def test_only_the_rows_that_were_missing_are_counted(task):
    task.create("t", 5)
    task.start().synced()
    task.downstream("DELETE FROM t WHERE id < 3", "UPDATE t SET v = 'new' WHERE id = 3")
    kept, undone = upserts(task)
    task.sql("UPDATE t SET v = 'new'")
    task.synced().assert_same()
    assert task.run.last.missing_rows == 2
    assert upserts(task) == (kept, undone + 1)


@pytest.mark.parametrize("when", ["from the start", "while the task runs"])
def test_a_row_that_holds_another_unique_value_is_not_overwritten(task, when):
    task.create("t", 1)
    task.start().synced().sql("UPDATE t SET v = 'bound'")
    task.synced().downstream("ALTER TABLE t ADD UNIQUE (v)", "UPDATE t SET id = 7, v = 'taken'")
    if when == "from the start":
        task.restart()
    task.sql("UPDATE t SET v = 'taken'")
    assert task.failure().reason == "DuplicateKey"
    assert task.rows("SELECT * FROM t") == [(7, "taken")]


def test_nor_is_one_whose_key_only_begins_the_same(task):
    task.sql("CREATE TABLE t (k VARCHAR(9), v INT, PRIMARY KEY (k(2)))")
    task.sql("INSERT INTO t VALUES ('abc', 1)")
    task.start().synced().downstream("UPDATE t SET k = 'abd'")
    task.sql("UPDATE t SET v = 2")
    assert task.failure().reason == "DuplicateKey"
    assert task.rows("SELECT * FROM t") == [("abd", 1)]


def test_values_may_be_swapped_under_a_unique_key_that_is_new(task, monkeypatch):
    # A transaction that is sent in parts cannot be narrowed down and tried again.
    monkeypatch.setattr(applier, "BATCH_BYTES", 1)
    task.create("t", 2)
    task.start().synced().sql("UPDATE t SET v = id")
    task.synced().downstream("ALTER TABLE t ADD UNIQUE (v)")
    task.sql("BEGIN", "UPDATE t SET v = 3 - id", "INSERT INTO t VALUES (3, '3')", "COMMIT")
    task.assert_equal()
