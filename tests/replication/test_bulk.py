"""Rows that pass unread are stored as their literals would be, and no refusal is hidden."""

import contextlib
import itertools
import random

import pytest

from dm_operator.api.task import Throttle
from dm_operator.mysql.names import TableName
from dm_operator.mysql.prepared import Prepared
from dm_operator.replication.apply.writer import Writer
from dm_operator.replication.copy import bulk, chunks
from tests.servers import tidb
from tests.support.edges import run_edges
from tests.support.random_tables import SESSION, RandomTable

pytestmark = pytest.mark.skipif(bool(tidb.CHOICE), reason="TiDB is sent text")

TEXTS = ["''", "'NULL'", r"'\\N'", r"'a\\'", "''''", "''',1'", r"'''\n'", r"'\0\r\Z'", "'é '"]
COLUMNS = {
    "VARCHAR(9)": [*TEXTS, "'😀'"],
    "TEXT CHARSET latin1": TEXTS,
    "VARCHAR(9) CHARSET gbk": ["_gbk x'955C27'", "_gbk x'955C'"],
    "CHAR(9) CHARSET utf16": [*TEXTS, "'尧'"],
    "BINARY(5)": [*TEXTS, "x'FF5C'"],
    "ENUM('2', '1', 'NULL')": ["1", "2", "3"],
    "SET('2', '1')": ["0", "1", "2", "3"],
    "YEAR": ["0", "2000"],
    "BIT(64)": ["0", "49", "~0"],
    "BIGINT UNSIGNED": ["0", "~0"],
    "FLOAT": ["-0e0", "1.2345678", "1.4e-45"],
    "DOUBLE": ["-0e0", "0.1e0", "1.7976931348623157e308", "5e-324"],
    "DATETIME(6)": ["0", "'2022-11-00 01:02:03.000004'"],
    "TIMESTAMP(3) NULL": ["0", "'1970-01-02 00:00:01.001'", "'2038-01-18 03:14:07.999'"],
    "DATE": ["0", "'2023-02-31'", "'0001-01-01'", "'0000-01-02'"],
    "TIME(2)": ["'-00:00:00.01'", "'-838:59:59'", "'24:00:00'"],
    "BIGINT": ["-9223372036854775808", "9223372036854775807", "9007199254740993"],
    "INT(5) ZEROFILL": ["7"],
    "DECIMAL(65, 30)": [f"'{sign}{'9' * 35}.{'9' * 30}'" for sign in "+-"],
    # Their lengths, or their bytes, look like the protocol's NULL.
    "MEDIUMBLOB": ["x'FB'", *(f"REPEAT(x'FB', {n})" for n in (250, 251, 0xFBFB, 0x10000))],
}


@pytest.fixture(autouse=True)
def passed(monkeypatch):
    """Small statements, so that small tables fill some. It has an entry for each that succeeds."""
    monkeypatch.setattr(bulk, "PARAMETERS", 1)
    done, execute = [], Prepared.execute
    monkeypatch.setattr(Prepared, "execute", lambda *given: done.append(execute(*given)))
    return done


@pytest.fixture
def no_text(monkeypatch):
    monkeypatch.setattr(Writer, "load", lambda *_: pytest.fail("it fell back to text"))


@pytest.fixture(params=["8.4", *(pytest.param(v, marks=pytest.mark.full) for v in ("8.0", "9"))])
def any_task(request, make_task, start_mysql):
    other = None if request.param == "8.4" else start_mysql(request.param, role="target")
    return make_task(target=other, mode="Full")


def test_awkward_values_need_no_text(any_task, no_text):
    any_task.sql("SET sql_mode = 'ALLOW_INVALID_DATES'")
    for number, (kind, values) in enumerate(COLUMNS.items()):
        rows = ", ".join(f"({value})" for value in (*values, "NULL"))
        any_task.sql(f"CREATE TABLE t{number} (v {kind})", f"INSERT t{number} VALUES {rows}")
    any_task.start().finished()
    any_task.assert_same()


@pytest.mark.full
def test_edges_and_random_rows_arrive(any_task, passed):
    task, rng = any_task, random.Random(0)
    run_edges(task.on(), task.db)
    task.sql(SESSION)
    for number in range(60):
        table = RandomTable(rng, TableName(task.db, f"random{number}"), keyed=number % 3 > 0)
        task.sql(table.create_sql, *table.workload(10))
    task.start().finished()
    task.assert_same()
    assert len(passed) > 100


def test_each_null_keeps_its_place_among_many_rows(make_task, unique, no_text, monkeypatch):
    monkeypatch.setattr(bulk, "PARAMETERS", 4 * 5)
    rule = {"from": {"schema": unique, "table": "t"}, "columns": {"exclude": ["secret"]}}
    task = make_task(mode="Full", tables=[rule])
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, secret INT, b BLOB, c DATE)")
    some = (
        "IF(n % 2, n, NULL), -n, IF(n % 3, REPEAT(x'FB', n * 7), NULL), IF(n % 7, 20200101, NULL)"
    )
    task.fill("t", 100, values=f"n, {some}")
    task.start().finished()
    assert task.rows("TABLE t") == task.on().rows("SELECT id, a, b, c FROM t")


def test_rows_that_do_not_fill_a_statement_arrive_too(task, passed, monkeypatch):
    monkeypatch.setattr(bulk, "PARAMETERS", 2 * 7)
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 50)
    task.create("t", 110)
    task.start().assert_equal()
    assert len(passed) == 7 + 7 + 1


def test_a_throttled_load_has_smaller_statements(task, no_text, monkeypatch):
    monkeypatch.setattr(bulk, "PARAMETERS", 3000)
    task.throttle = Throttle(rows_per_second=800)  # a hundred rows at once for each thread
    task.create("t", 200)
    task.start().assert_equal()


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        (", CHECK (id <> 2))", "ApplyFailed"),
        (", UNIQUE (v(3)))", "DuplicateKey"),
        (", own INT NOT NULL)", "ApplyFailed"),
        (") PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (3))", "ApplyFailed"),
    ],
)
def test_a_row_that_the_target_refuses_stops_the_load(task, rest, reason):
    task.create("t", 3)
    task.downstream(f"CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40){rest}")
    assert task.start().failure().reason == reason
    assert task.rows("TABLE t") == []


@pytest.mark.full
def test_a_refusal_that_undoes_the_earlier_rows_too_is_not_passed_over(
    make_task, start_mysql, monkeypatch
):
    """InnoDB rolls the whole transaction back when locks have taken most of its buffer pool."""
    target = start_mysql(options={"innodb-buffer-pool-size": "16M"}, role="target")
    task = make_task(target=target, mode="Full")
    task.create("t", 6000)
    task.sql("CREATE DATABASE other", "USE other", on="target")
    task.sql("CREATE TABLE wide (id INT PRIMARY KEY, v VARBINARY(7000))", on="target")
    task.fill("wide", 3000, values="n, REPEAT('x', 7000)", on="target")
    stats = "information_schema.innodb_buffer_pool_stats"
    room = f"SELECT SUM(free_buffers + database_pages) / SUM(pool_size) FROM {stats}"
    calls, execute = itertools.count(1), Prepared.execute

    def crowded_out_once(*given):
        crowd = next(calls) == 3
        with contextlib.ExitStack() as others:
            while crowd and task.on("target").value(room) > 0.23:
                other = others.enter_context(target.connect())
                others.callback(other.execute, "ROLLBACK")
                other.execute("BEGIN")
                other.rows("SELECT SUM(id) FROM other.wide FOR SHARE")
            execute(*given)

    monkeypatch.setattr(bulk, "PARAMETERS", 3000)
    monkeypatch.setattr(Prepared, "execute", crowded_out_once)
    assert "(1206)" in task.start().failure().message
    task.restart().finished()
    task.assert_same()


def test_a_target_with_no_room_for_a_prepared_statement_is_loaded(task, passed):
    task.create("t", 3)
    task.downstream("SET GLOBAL max_prepared_stmt_count = 0")
    try:
        task.start().assert_equal()
    finally:
        task.downstream("SET GLOBAL max_prepared_stmt_count = DEFAULT")
    assert not passed
