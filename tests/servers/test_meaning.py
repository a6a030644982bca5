"""Definitions whose words mean something else to MySQL 8, or that an old server prints wrongly."""

import pytest

pytestmark = pytest.mark.full

either_way = pytest.mark.parametrize("loaded", [False, True])


def arrived(task, loaded, *statements):
    """By the load, or by the binlog."""
    if not loaded:
        task.start().synced()
    task.sql(*statements)
    if loaded:
        task.precheck()
        task.start()
    task.assert_equal()
    assert task.noticed("Backfilling") == []


def assert_alike(task, query):
    assert task.synced().rows(query) == task.on().rows(query)


@either_way
def test_a_default_that_is_shown_with_a_question_mark(make_task, old, loaded):
    task = make_task({"one": old})
    arrived(
        task,
        loaded,
        "CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9) NOT NULL DEFAULT 'it''s 😀\\\\', "
        "b VARBINARY(4) DEFAULT x'ff00e9', c CHAR(2) CHARSET utf16 DEFAULT '😀', "
        "d VARCHAR(4) CHARSET latin1 DEFAULT 'é?', e BINARY(5) NOT NULL DEFAULT '😀') "
        "CHARSET utf8mb4",
    )
    task.sql("ALTER TABLE t ADD f INT", "INSERT t (id) VALUES (1)")
    task.synced().restart().synced().downstream("INSERT t (id) VALUES (2)")
    first, second = task.rows("SELECT a, b, c, d, e FROM t")
    assert first == second
    assert task.noticed("Backfilling") == []


@pytest.mark.parametrize(
    "change",
    [
        "DROP FOREIGN KEY IF EXISTS up",
        "DROP FOREIGN KEY up",
        "ADD CONSTRAINT other FOREIGN KEY IF NOT EXISTS up (q) REFERENCES p (id) ON DELETE CASCADE",
    ],
)
def test_mariadb_calls_a_foreign_key_by_its_index(make_task, mariadb, change):
    task = make_task({"one": mariadb})
    arrived(
        task,
        False,
        "CREATE TABLE p (id INT PRIMARY KEY)",
        "CREATE TABLE t (id INT PRIMARY KEY, p INT, q INT, "
        "FOREIGN KEY up (p) REFERENCES p (id) ON DELETE CASCADE)",
        "INSERT p VALUES (1)",
        "INSERT t VALUES (1, 1, NULL), (2, NULL, 1)",
        f"ALTER TABLE t {change}",
        "DELETE FROM p",
    )
    keys = "information_schema.referential_constraints WHERE constraint_schema = DATABASE()"
    assert_alike(task, f"SELECT constraint_name FROM {keys}")
