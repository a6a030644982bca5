"""A full target is waited for. It is never taken for a refusal of the row or the statement."""

import random

import pytest

from tests.support import ballast


@pytest.fixture(scope="module")
def small(start_module_mysql):
    return start_module_mysql(role="target", options=ballast.OPTIONS)


@pytest.mark.full
@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO t VALUES (2, REPEAT('x', 4000000))",
        "ALTER TABLE t ADD INDEX (body(10))",
        "CREATE TABLE u (id INT PRIMARY KEY)",
    ],
)
def test_the_task_carries_on_once_there_is_room(make_task, small, statement):
    task = make_task(target=small)
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, body LONGTEXT)", "INSERT INTO t VALUES (1, '')")
    task.start().synced()
    with ballast.filled(small):
        task.sql(statement)
        problem = task.failure()
    assert (problem.reason, problem.transient) == ("TargetFull", True)
    assert "skip" not in problem.message
    task.restart().synced().assert_equal("t")


@pytest.mark.full
def test_it_carries_on_after_an_instant_alter_had_no_room(make_task, start_mysql):
    """A tablespace keeps a compressed copy of each definition, and these outgrow their page."""
    task = make_task(target=start_mysql(role="target", options=ballast.OPTIONS))
    tables = [f"t{n}" for n in range(20)]
    comments = (random.Random(n).randbytes(500).hex() for n in range(6))
    columns = ", ".join(f"ADD c{n} INT COMMENT '{text}'" for n, text in enumerate(comments))
    for table in tables:
        task.create(table, 1)
    task.start().synced()
    with ballast.filled(task.target, reserve=True):
        task.sql(*(f"ALTER TABLE {table} {columns}" for table in tables))
        problem = task.failure()
    assert (problem.reason, problem.transient) == ("TargetFull", True)
    assert "(3664)" in problem.message
    task.restart().assert_equal()
