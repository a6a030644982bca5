"""Changes that give another result on the target. The numbers are those of
cases/silent-faults.md."""

import pytest

from dm_operator.api.status import Outcome
from dm_operator.ledger.tables import TARGET_TABLES
from dm_operator.mysql.inspect import counter
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.contract import Verify
from dm_operator.replication.verify import search
from dm_operator.replication.verify.verifier import verify
from tests.differential.compare import differences
from tests.servers import tidb
from tests.support.replication import advised, merge_rules
from tests.support.waiting import eventually


def verified(task, heard=None):
    heard = [] if heard is None else heard
    sources = {name: task.endpoints[name] for name in task.active}
    verify(
        Verify(config=task.config(), sources=sources, target=task.endpoints["target"]),
        heard.append,
        lambda: task.throttle,
    )
    return heard[-1].tally


def assert_identical(task):
    """The definitions too."""
    task.synced()
    assert differences(task.sources["one"], task.target, task.db) == []


@pytest.fixture
def merge(make_task, etcd_link, unique):
    task = make_task(etcd=etcd_link, tables=merge_rules(unique))
    task.create("t1", 2)
    task.create("t2", 2, first=11)
    return task


def merged_rows(task):
    return task.synced().rows("SELECT id, v FROM merged ORDER BY id")


def shard_rows(task):
    return task.on().rows("SELECT id, v FROM t1 UNION ALL SELECT id, v FROM t2 ORDER BY id")


@pytest.mark.full_after_first
@pytest.mark.parametrize("way", ["Ignore", "Replace", "removing the other row"])
def test_20_two_shards_with_one_key(merge, way):
    share = "INSERT INTO t2 VALUES (1, 'of t2')"
    if " " not in way:
        merge.sql(share)
        merge.restart(load={"onDuplicate": way})
    else:
        merge.start().synced().sql(share)
        assert "a new key on its source" in merge.failure().message
        merge.downstream("DELETE FROM merged WHERE id = 1")
        merge.restart()
    assert "`merged` differs" in merge.diverged()
    merge.sql("UPDATE t2 SET id = 21 WHERE id = 1")
    assert merged_rows(merge.reload("merged")) == shard_rows(merge)


def test_20_a_row_that_a_filter_left_out_does_not_hit_another_shards(merge):
    match = {"schema": merge.db, "table": "t2"}
    merge.restart(filters=[{"match": match, "ignoreEvents": ["Insert"]}]).synced()
    merge.sql("INSERT INTO t2 VALUES (1, 'of t2'), (2, 'of t2')")
    merge.sql("UPDATE t2 SET v = 'changed' WHERE id IN (1, 11)", "DELETE FROM t2 WHERE id = 2")
    assert merged_rows(merge) == [(1, "row 1"), (2, "row 2"), (11, "changed"), (12, "row 12")]


@pytest.mark.full_after_first
@pytest.mark.parametrize("remedy", ["reload", "filter", "filter beforehand"])
@pytest.mark.parametrize(
    ("statement", "kind"), [("TRUNCATE t2", "TruncateTable"), ("DROP TABLE t2", "DropTable")]
)
def test_21_a_shard_whose_rows_stay(merge, statement, kind, remedy):
    if remedy == "filter beforehand":
        merge.spec["filters"] = [{"match": {"schema": "*", "table": "t2"}, "ignoreEvents": [kind]}]
    merge.start().synced().sql(statement)
    if remedy != "filter beforehand":
        assert statement.split()[0] in merge.diverged()
    if remedy == "reload":
        merge.reload("merged")
    elif remedy == "filter":
        merge.restart(filters=[{"match": {"schema": merge.db}, "ignoreEvents": ["Delete"]}])
    assert len(merged_rows(merge)) == (2 if remedy == "reload" else 4)
    assert verified(merge).different_rows == 0


@pytest.mark.full
def test_21_a_shard_that_the_spec_takes_out_is_no_divergence(merge):
    merge.start().synced().restart(exclude=[{"schema": "*", "table": "t2"}]).synced()
    assert verified(merge).outcome is Outcome.FILTERED
    assert len(merged_rows(merge)) == 4


def online(task, clauses, table="t", *, copy="*", zone="+00:00"):
    """As pt-online-schema-change does it."""
    task.sql(
        f"CREATE TABLE _{table}_new LIKE {table}",
        f"ALTER TABLE _{table}_new {clauses}",
        f"SET time_zone = '{zone}'",
        f"INSERT IGNORE INTO _{table}_new SELECT {copy} FROM {table}",
        f"RENAME TABLE {table} TO _{table}_old, _{table}_new TO {table}",
        f"DROP TABLE _{table}_old",
    )


@pytest.mark.full_after_first
@pytest.mark.parametrize(
    ("clauses", "copy"),
    [
        ("MODIFY at DATETIME", "*"),
        ("MODIFY day TIMESTAMP NULL", "*"),
        ("ADD UNIQUE (v)", "*"),
        ("MODIFY v VARCHAR(2)", "*"),
        ("MODIFY gap INT NOT NULL", "*"),
        ("ADD CHECK (id < 3)", "*"),
        ("ADD c INT", "*, id * 2"),
    ],
)
def test_22_an_online_schema_change_ends_equal(task, clauses, copy):
    task.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9), at TIMESTAMP, day DATETIME, gap INT)"
    )
    task.fill("t", 4, values="n, CONCAT('row', n % 2), '2020-01-01', '2021-01-01', NULL")
    task.spec["tables"][0]["from"]["table"] = "t"
    task.start().synced()
    online(task, clauses, copy=copy, zone="+05:30")
    assert_identical(task)


def test_22_only_the_ranges_that_differ_are_mended_and_the_table_is_never_empty(task, monkeypatch):
    monkeypatch.setattr(search, "LEAF_ROWS", 20)
    task.create("t", 3000)
    task.start().synced().downstream(
        "ALTER TABLE t ADD mine INT DEFAULT 1", "UPDATE t SET mine = 7"
    )
    # A difference that follows a person's ALTER at once would be left to that person.
    eventually(lambda: TARGET_TABLES.get(task.on("target"), (task.db, "t")).their_columns)
    task.restart().synced()
    online(task, "ENGINE = InnoDB", copy="id, IF(id IN (5, 2500), 'other', v)")
    assert task.synced().rows("SELECT id, v FROM t") == task.on().rows("SELECT * FROM t")
    assert task.rows("SELECT DISTINCT mine FROM t") == [(7,)]
    assert 2 <= task.run.last.applied_rows <= 60
    assert all(progress.loaded for progress in task.run.history)


@pytest.mark.full
def test_22_a_shards_online_change_is_mended_beside_the_other_shards_rows(merge):
    merge.start().synced()
    online(merge, "ADD INDEX (v)", "t1", copy="id, UPPER(v)")
    assert merged_rows(merge) == shard_rows(merge)


def test_plain_ddl_costs_no_comparison(task):
    task.create("t", 3)
    task.start().synced().sql("ALTER TABLE t ADD c INT DEFAULT 3", "ALTER TABLE t ADD INDEX (c)")
    assert_identical(task)
    assert not task.rows(f"SELECT * FROM dm_operator.health WHERE name = '{task.name}'")
    assert not task.noticed("Backfilling")


@tidb.converts_to_latin1
def test_23_convert_to_the_default_character_set(task):
    task.sql(f"ALTER DATABASE {task.db} COLLATE latin1_german1_ci")
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9)) CHARSET utf8mb4")
    task.downstream()
    task.start().synced().sql("INSERT INTO t VALUES (1, 'é')")
    task.sql("ALTER TABLE t CONVERT TO CHARACTER SET DEFAULT", "INSERT INTO t VALUES (2, 'ü')")
    assert_identical(task)
    assert not task.noticed("Backfilling")


@pytest.mark.full_after_first
@pytest.mark.parametrize("first", ["m", "zz"])
def test_24_checks_of_a_table_made_like_another(task, first):
    task.start().synced().sql(
        f"CREATE TABLE a (x INT, y INT, z INT, CONSTRAINT {first} CHECK (x > 0), CHECK (y > 1), "
        "CONSTRAINT B CHECK (z > 2))",
        "CREATE TABLE b LIKE a",
        "ALTER TABLE b DROP CHECK b_chk_1",
    )
    assert_identical(task)
    assert not task.noticed("Backfilling")


@pytest.mark.full
def test_25_a_generated_key_that_the_source_hides(make_task, start_mysql):
    options = {"show_gipk_in_create_table_and_information_schema": "OFF"}
    task = make_task({"one": start_mysql(options=options)})
    task.sql("SET sql_generate_invisible_primary_key = ON")
    task.sql("CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1), (1)")
    task.start().synced().sql("CREATE TABLE u (n INT)", "INSERT INTO u VALUES (1), (1)")
    task.sql("DELETE FROM t LIMIT 1")
    assert_identical(task)
    assert task.rows("SELECT my_row_id FROM t") == [(2,)]


@pytest.mark.full_after_first
@pytest.mark.parametrize("expression", ["DATABASE()", "CONNECTION_ID()"])
def test_26_a_default_that_the_target_would_compute_otherwise(task, expression):
    task.create("t", 3)
    task.start().synced().sql(f"ALTER TABLE t ADD c VARCHAR(64) DEFAULT ({expression})")
    assert_identical(task)


def test_26_a_float_default_keeps_all_its_digits(task):
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, f FLOAT NOT NULL DEFAULT 1.2345678)")
    task.start().synced().sql("CREATE TABLE u LIKE t")
    assert_identical(task)
    for side in ("one", "target"):
        task.downstream()
        task.sql(
            "SET sql_log_bin = 0", "INSERT t (id) VALUES (1)", "INSERT u (id) VALUES (1)", on=side
        )
    task.assert_same()


@pytest.mark.full_after_first
@pytest.mark.parametrize("written", ["before", "during"])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_27_a_column_generated_in_another_time_zone(task, key, written):
    task.sql(f"CREATE TABLE t (id INT {key}, at TIMESTAMP, day DATE AS (DATE(at)) STORED)")
    task.sql("INSERT INTO t (id, at) VALUES (1, '2020-01-01 12:00')", "SET time_zone = '+09:00'")
    if written == "during":
        task.start().synced().sql("INSERT INTO t (id, at) VALUES (2, '2020-01-01 12:00')")
        task.assert_equal()
    task.sql("INSERT INTO t (id, at) VALUES (3, '2020-01-01 01:00')")
    said = task.restart().diverged()
    assert verified(task).different_rows
    task.downstream(advised(said, "the source's values: "))
    task.reload("t").synced().sql("INSERT INTO t (id, at) VALUES (4, '2020-01-01 02:00')")
    task.assert_equal()


def test_28_verify_names_a_column_that_a_filter_kept_away(task):
    task.create("t", 2)
    task.restart(filters=[{"match": {"schema": task.db}, "ignoreSQL": ["ADD c"]}]).synced()
    task.sql("ALTER TABLE t ADD c INT", "UPDATE t SET c = 5")
    tally = verified(task.synced())
    assert tally.outcome is Outcome.INCONCLUSIVE
    assert "`c`, which a filter" in tally.findings[0].unchecked
    assert not task.synced().run.last.concerns.divergence


@pytest.mark.full
@pytest.mark.parametrize("made", ["before", "during", "by the database's default"])
def test_29_an_encrypted_table_is_encrypted_or_refused(make_task, keyring_mysql, target, made):
    up, down = keyring_mysql("source"), keyring_mysql("target")
    safe, unsafe = make_task({"one": up}, down), make_task({"one": up}, target)
    if made != "before":
        safe.start().synced()
        unsafe.start().synced()
    if "default" in made:
        safe.sql(f"ALTER DATABASE {safe.db} ENCRYPTION 'Y'", "CREATE TABLE t (id INT)")
    else:
        safe.sql("CREATE TABLE t (id INT) ENCRYPTION = 'Y'")
    safe.sql("INSERT INTO t VALUES (1)")
    safe.restart().assert_equal()
    assert "ENCRYPTION='Y'" in safe.rows("SHOW CREATE TABLE t")[0][1]
    assert "keyring" in unsafe.restart().failure().message
    assert unsafe.rows("SHOW TABLES") == []


def test_30_the_target_hands_out_no_id_twice(task):
    numbered = "(id INT AUTO_INCREMENT PRIMARY KEY, v VARCHAR(40))"
    task.sql(f"CREATE TABLE t {numbered}", f"CREATE TABLE unused {numbered} AUTO_INCREMENT = 5000")
    task.fill("t", 100)
    task.sql("DELETE FROM t WHERE id > 90")

    def counters():
        task.assert_equal()
        return [counter(task.on("target"), TableName(task.db, n)) for n in ("t", "unused")]

    task.start()
    assert counters() == [101, 5000]
    task.sql("BEGIN", "INSERT INTO t VALUES (200, ''), (150, '')", "DELETE FROM t WHERE id = 200")
    task.sql("INSERT INTO unused VALUES (7000, '')", "UPDATE unused SET id = 1", "COMMIT")
    assert counters() == [201, 7001]


@pytest.mark.full_after_first
@pytest.mark.parametrize(
    ("obstacle", "removal", "foreseen"),
    [
        ("CREATE TABLE u (id INT PRIMARY KEY, v CHAR(2))", "DROP TABLE u", True),
        ("CREATE TABLE u (id INT, v TEXT) SELECT 1 id, '' v", "TRUNCATE u", True),
        ("CREATE TABLE u (id INT PRIMARY KEY, v TEXT) SELECT 1 id, '' v", "DELETE FROM u", False),
    ],
)
def test_31_a_table_that_cannot_be_copied_stops_no_other(task, obstacle, removal, foreseen):
    task.create("t", 1)
    task.create("u", 2)
    old = task.restart(exclude=[{"schema": "*", "table": "u"}]).synced().config()
    task.downstream(obstacle)
    task.spec["exclude"] = []
    if foreseen:
        with pytest.raises(Problem, match="`u`"):
            task.precheck(old)
    assert "`u`" in task.restart().failure().message
    task.sql("INSERT INTO t VALUES (2, 'still syncing')")
    eventually(lambda: task.rows("SELECT 1 FROM t WHERE id = 2"))
    task.downstream(removal)
    task.assert_equal()
    assert task.run.last.concerns.blocked is None


CHECKSUM = (
    "REPLACE INTO `{db}_percona`.`checksums` (db, tbl, chunk, chunk_index, this_cnt) "
    "SELECT 'db', 't', '1', NULL, COUNT(*) FROM `{db}`.`t`"
)


def test_32_statements_that_write_no_selected_table(task):
    task.create("t", 3)
    task.start().synced().sql(
        f"CREATE DATABASE {task.db}_percona",
        f"CREATE TABLE {task.db}_percona.checksums "
        "(db CHAR(9), tbl CHAR(9), chunk INT, chunk_index INT, this_cnt INT)",
        "SET binlog_format = STATEMENT",
        CHECKSUM.format(db=task.db),
        f"UPDATE {task.db}_percona.checksums SET this_cnt = 0",
    )
    task.assert_equal()
    assert not task.rows(f"SELECT * FROM dm_operator.health WHERE name = '{task.name}'")

    task.sql(
        f"CREATE TRIGGER {task.db}_percona.also AFTER DELETE ON {task.db}_percona.checksums "
        f"FOR EACH ROW DELETE FROM {task.db}.t WHERE id = 2",
        f"DELETE FROM {task.db}_percona.checksums",
    )
    task.assert_equal()
    assert len(task.rows("SELECT * FROM t")) == 2


@pytest.mark.full_after_first
@pytest.mark.parametrize("remedy", ["convert", "exclude"])
@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE u (id INT) ENGINE = MyISAM",
        "CREATE TABLE u (id INT) ENGINE = MEMORY",
        "ALTER TABLE u ENGINE = MyISAM",
    ],
)
def test_33_a_table_of_another_engine(task, statement, remedy):
    task.create("t", 1)
    task.sql(*["CREATE TABLE u (id INT)"] * ("ALTER" in statement))
    task.start().synced().sql(statement, "INSERT INTO u VALUES (1)")
    assert "Convert it to InnoDB, or leave it out" in task.failure().message
    if remedy == "convert":
        task.sql("ALTER TABLE u ENGINE = InnoDB")
        task.assert_equal()
    else:
        task.restart(exclude=[{"schema": "*", "table": "u"}]).assert_equal("t")


def test_33_a_generated_value_that_does_not_fit(task):
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, g TINYINT AS (id * 100) STORED)")
    task.sql("SET sql_mode = ''", "INSERT INTO t (id) VALUES (5)")
    task.start().synced().sql("INSERT INTO t (id) VALUES (6)")
    task.assert_equal()


@pytest.mark.full
@tidb.stops_at_refused_ddl
def test_33_the_name_of_a_check_is_taken_on_the_target(task):
    task.downstream(
        "CREATE TABLE theirs (n INT, CONSTRAINT a CHECK (n>0), CONSTRAINT b CHECK (n>0))"
    )
    task.start().synced().sql("CREATE TABLE t (n INT, CONSTRAINT a CHECK (n > 0))")
    task.sql("ALTER TABLE t DROP CHECK a", "INSERT INTO t VALUES (0)")
    task.assert_equal("t")
    task.sql("ALTER TABLE t ADD c INT, ADD CONSTRAINT b CHECK (n < 9)", "INSERT t VALUES (1, 1)")
    problem = task.failure()
    assert (problem.reason, "reload.tables" in problem.message) == ("DDLFailed", True)
    task.reload("t").assert_equal("t")
