"""Every value arrives byte for byte, through the load and through the sync."""

import random

import pytest

from dm_operator.api.status import Outcome
from dm_operator.mysql.names import TableName
from tests.servers import tidb
from tests.support.edges import run_edges
from tests.support.random_tables import SESSION, RandomTable
from tests.support.replication import compare

ODD_SOURCE = {
    "gtid_mode": "OFF",
    "default_time_zone": "-07:00",
    "character_set_server": "latin1",
    "collation_server": "latin1_swedish_ci",
    "sql_mode": "ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL",
    "performance_schema": "ON",
}
ODD_TARGET = {
    "default_time_zone": "+09:30",
    "character_set_server": "gbk",
    "collation_server": "gbk_chinese_ci",
    "sql_mode": "ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL,PAD_CHAR_TO_FULL_LENGTH",
}


def edges_through_sync_then_load(task, *settings):
    task.start().synced()
    task.sql(*settings)
    run_edges(task.on(), task.db, without=tidb.EDGES_WITHOUT)
    task.assert_equal()
    assert not task.noticed("Backfilling")
    task.spec["reload"] = {"serial": 1}
    task.precheck()
    task.restart().assert_equal()
    assert task.noticed("Reloading")


@pytest.mark.full_after_first
@pytest.mark.parametrize(
    "setting",
    [
        "SET binlog_row_image = 'FULL'",
        "SET binlog_transaction_compression = ON, binlog_row_value_options = 'PARTIAL_JSON'",
        "SET binlog_row_image = 'MINIMAL', binlog_row_value_options = 'PARTIAL_JSON'",
    ],
)
def test_type_edges(task, setting):
    edges_through_sync_then_load(task, setting)


@pytest.mark.full
@pytest.mark.parametrize(("upstream", "downstream"), [("8.0", "9"), ("9", "8.0")])
def test_type_edges_between_versions(make_task, start_mysql, upstream, downstream):
    sources = {"one": start_mysql(upstream)}
    edges_through_sync_then_load(make_task(sources, start_mysql(downstream, role="target")))


@pytest.mark.full
def test_type_edges_whatever_the_servers_settings(make_task, start_mysql):
    target = start_mysql(options=ODD_TARGET, role="target")
    task = make_task({"one": start_mysql(options=ODD_SOURCE)}, target)
    task.sql("SET GLOBAL sql_safe_updates = 1, GLOBAL autocommit = 0", on="target")
    edges_through_sync_then_load(task)


@pytest.mark.full
def test_latin1_before_and_after_the_load(task):
    task.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(20), t TEXT) CHARSET latin1",
        "INSERT INTO t VALUES (1, 'Müller', 'Müller')",
    )
    task.start().synced().sql("INSERT INTO t VALUES (2, 'Müller', 'Müller')")
    task.assert_equal()
    assert task.rows("SELECT DISTINCT HEX(v), HEX(t) FROM t") == [("4DFC6C6C6572",) * 2]


def test_zero_dates_empty_sets_and_nulls_stay_distinct(task):
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, d DATE, ts TIMESTAMP NULL, s SET('a'))")
    task.start().synced().sql(
        "SET sql_mode = ''",
        "INSERT INTO t VALUES (1, '0000-00-00', 0, ''), (2, '2022-11-00', NULL, 'a'), "
        "(3, NULL, NULL, NULL)",
    )
    task.assert_equal()
    assert task.rows("SELECT CONCAT(d), CONCAT(ts), s FROM t ORDER BY id") == [
        ("0000-00-00", "0000-00-00 00:00:00", ""),
        ("2022-11-00", None, "a"),
        (None, None, None),
    ]


@pytest.mark.full
def test_binary_key_with_trailing_zeros(task):
    task.sql(
        "CREATE TABLE t (k BINARY(4) PRIMARY KEY, v INT)",
        "INSERT INTO t VALUES (0x61620000, 1), (0x61630000, 1)",
    )
    task.start().synced().sql("UPDATE t SET v = 2 WHERE k = 0x61620000")
    task.assert_equal()
    task.sql("DELETE FROM t WHERE k = 0x61620000")
    task.assert_equal()


@pytest.mark.full
def test_json_keeps_its_type_when_another_column_changes(task):
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, j JSON, v INT)")
    task.start().synced().sql("INSERT INTO t VALUES (1, JSON_OBJECT('x', 1.0), 0)")
    task.synced().sql("UPDATE t SET v = 1")
    task.assert_equal()
    assert task.rows("SELECT j, JSON_TYPE(j->'$.x') FROM t") == [('{"x": 1.0}', "DECIMAL")]


@pytest.mark.full
def test_rows_over_16_megabytes(task):
    task.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB)",
        "INSERT INTO t VALUES (1, REPEAT(x'61FF6227', 4500000))",
    )
    task.start().synced().sql("INSERT INTO t VALUES (2, REPEAT('z', 17000000))")
    task.assert_equal()
    task.sql("DROP TABLE t")


@pytest.mark.full
def test_a_row_too_large_for_the_target_names_the_setting(make_task, start_mysql):
    task = make_task(target=start_mysql(options={"max_allowed_packet": "1M"}, role="target"))
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB)")
    task.start().synced().sql("INSERT INTO t VALUES (1, REPEAT('z', 2000000))")
    assert "max_allowed_packet" in task.failure().message


def test_names_stay_names(make_task, unique):
    task = make_task(db=f"{unique} a`b'c.é%s")
    odd = "`t``'\" .é%s\\`"
    task.sql(f"CREATE TABLE {odd} (`i``d%s` INT PRIMARY KEY, `ü.'v` INT)")
    task.sql(f"INSERT INTO {odd} VALUES (1, 1), (2, 2)")
    task.start().synced().sql(
        f"UPDATE {odd} SET `ü.'v` = 5",
        f'ALTER TABLE {odd} ADD COLUMN `n"ew; --` INT DEFAULT 3',
        f"RENAME TABLE {odd} TO `日本 ``x`",
        "DELETE FROM `日本 ``x` WHERE `i``d%s` = 1",
        "CREATE TABLE `a.b` LIKE `日本 ``x`",
        "INSERT INTO `a.b` VALUES (1, 2, 3)",
    )
    task.assert_equal()


@pytest.mark.full_after_first
@pytest.mark.parametrize("seed", range(4))
def test_random_tables_and_rows(task, seed):
    rng = random.Random(seed)
    tables = [RandomTable(rng, TableName(task.db, f"t{n}"), keyed=n % 3 > 0) for n in range(6)]
    task.sql(SESSION)
    for table in tables[:4]:
        task.sql(table.create_sql, *table.workload(15))
    task.start().assert_equal()
    task.sql(*(table.create_sql for table in tables[4:]))
    for _ in range(3):
        for table in tables:
            task.sql("BEGIN", *table.workload(8), "COMMIT")
        task.restart(sync={"batchSize": rng.choice([1, 7, 5000])})
    task.assert_equal()


def refuses_a_damaged_label(task, kind, charset):
    task.sql(
        f"CREATE TABLE t (id INT PRIMARY KEY, c {kind}('rot', 'grün')) CHARSET latin1",
        f"ALTER TABLE t CONVERT TO CHARACTER SET {charset}",
        "INSERT INTO t VALUES (1, 2), (2, 1), (3, NULL)",
    )
    assert "label whose bytes are not valid" in task.start().failure().message
    assert task.rows("TABLE t") == []
    task.sql("UPDATE t SET c = 'rot' WHERE id = 1")
    task.restart().synced()
    assert task.rows("SELECT c FROM t ORDER BY id") == [("rot",), ("rot",), (None,)]
    assert compare(task).outcome is Outcome.MATCH
    if not tidb.CHOICE:
        task.sql("UPDATE t SET c = 2 WHERE id = 2")
        assert compare(task).outcome is Outcome.DIFFERENT


@pytest.mark.parametrize("kind", ["ENUM", "SET"])
def test_a_label_that_a_conversion_has_damaged_is_not_copied(task, kind):
    """The source prints 'grün' as 'gr'."""
    refuses_a_damaged_label(task, kind, "utf8mb4")
