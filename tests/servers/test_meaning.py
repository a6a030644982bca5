"""Definitions whose words mean something else to MySQL 8, or that an old server prints wrongly."""

import pytest

from tests.differential.statements import ZONE, define_zone
from tests.support.replication import advised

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
def test_columns_may_be_named_like_keywords(make_task, old, loaded):
    task = make_task({"one": old})
    arrived(
        task,
        loaded,
        "CREATE TABLE t (id INT PRIMARY KEY, rank INT, end DATETIME, `1` INT, `interval` INT, "
        "date DATE AS (CAST(end AS DATE)), day DATETIME AS (end + INTERVAL rank DAY), "
        "year INT AS (EXTRACT(YEAR FROM end) + 1), "
        "hour INT AS (CASE WHEN rank THEN TIMESTAMPDIFF(HOUR, date, end) END))",
        "INSERT t (id, rank, end, `1`) VALUES (1, 2, '2020-01-02 03:04:05', 7)",
        "CREATE TABLE p (hash INT PRIMARY KEY, engine INT) PARTITION BY RANGE (hash) "
        "(PARTITION groups VALUES LESS THAN (5) ENGINE = InnoDB)",
    )
    assert_alike(task, "SELECT * FROM t")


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


def test_a_partitions_bound_is_in_the_sources_time_zone(make_task, old):
    def part(name, day):
        return f"PARTITION {name} VALUES LESS THAN (UNIX_TIMESTAMP('2020-01-{day}'))"

    task = make_task({"one": old})
    layout = (
        f"PARTITION BY RANGE (UNIX_TIMESTAMP(at)) ({part('a', '02 00:00:00')}, {part('b', 11)})"
    )
    columns = "(at TIMESTAMP NOT NULL DEFAULT NOW() PRIMARY KEY)"
    rows = "VALUES ('2020-01-01 23:00'), ('2020-01-02 01:00'), ('2020-01-11 01:00')"
    arrived(
        task,
        False,
        "SET time_zone = '+03:00'",
        f"CREATE TABLE t {columns} {layout}",
        f"CREATE TABLE u {columns}",
        f"ALTER TABLE u {layout}",
        *(f"ALTER TABLE {table} ADD PARTITION ({part('c', 21)})" for table in "tu"),
        "CREATE TABLE v LIKE t",
        *(f"INSERT {table} {rows}" for table in "tuv"),
        *(f"ALTER TABLE {table} DROP PARTITION b" for table in "tuv"),
    )
    assert len(task.rows("TABLE t")) == 2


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


@either_way
def test_mariadbs_json_value_gives_the_same_values(make_task, mariadb, loaded):
    task = make_task({"one": mariadb})
    values = ("true", "false", "null", '"true"', '"é"', "-7", "1.5", "[1]", '{"b": 1}')
    arrived(
        task,
        loaded,
        "CREATE TABLE t (id SERIAL, j JSON, a VARCHAR(40) AS (JSON_VALUE(j, '$.a')) STORED, "
        "n INT AS (JSON_VALUE(j, '$.n')), KEY (n)) CHARSET utf8mb4",
        *(f"""INSERT t (j) VALUES ('{{"a": {value}, "n": true}}')""" for value in values),
        "INSERT t (j) VALUES ('{}'), (NULL)",
    )
    task.sql("ALTER TABLE t RENAME COLUMN j TO doc")
    assert_alike(task, "SELECT a, n FROM t ORDER BY id")


@pytest.mark.parametrize("server", ["source", "mariadb"])
def test_an_added_partitions_bound_follows_daylight_saving(make_task, request, server):
    task = make_task({"one": request.getfixturevalue(server)})
    define_zone(task.on())
    arrived(
        task,
        False,
        f"SET time_zone = '{ZONE}'",
        "CREATE TABLE t (at TIMESTAMP NOT NULL DEFAULT NOW() PRIMARY KEY) "
        "PARTITION BY RANGE (UNIX_TIMESTAMP(at)) (PARTITION a VALUES LESS THAN (1000))",
        "ALTER TABLE t ADD PARTITION (PARTITION b VALUES LESS THAN "
        "(UNIX_TIMESTAMP('2021-07-01 00:00:00')), PARTITION c VALUES LESS THAN MAXVALUE)",
        "INSERT t VALUES ('2021-06-30 23:30'), ('2021-07-01 00:30')",
        "ALTER TABLE t DROP PARTITION b",
    )


@either_way
@pytest.mark.parametrize("kind", ["VIRTUAL", "STORED"])
def test_a_value_that_the_target_computes_otherwise_is_not_green(make_task, old, loaded, kind):
    task = make_task({"one": old})
    is_mariadb = task.on().dialect.product == "MariaDB"
    value = "JSON_EXTRACT(at, '$')" if is_mariadb else r"at REGEXP '\\d'"
    if not loaded:
        task.start().synced()
    task.sql(
        f"CREATE TABLE t (id INT PRIMARY KEY, at VARCHAR(20), g VARCHAR(9) AS ({value}) {kind})",
        "INSERT t (id, at) VALUES (1, '1.50')",
    )
    if loaded:
        task.start()
    task.downstream(advised(task.diverged(), "values: "))
    task.restart(reload={"serial": 1}).synced()
    task.sql("INSERT t (id, at) VALUES (2, '2.50')", "UPDATE t SET at = '3.50' LIMIT 1")
    assert_alike(task, "SELECT * FROM t ORDER BY id")
