"""DDL on tables that are not merged."""

import pytest

from dm_operator.ledger.tables import task_tables
from dm_operator.mysql.inspect import definition
from dm_operator.mysql.names import TableName
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.schema.generated_columns import session_dependent
from tests.servers import tidb
from tests.support.waiting import eventually


def same_definition(task, table, routed=None):
    for side in (task.on(), task.on("target")):
        side.execute("SET time_zone = '+00:00', sql_mode = '', NAMES utf8mb4")
    up = definition(task.on(), TableName(task.db, table))
    down = definition(task.on("target"), TableName(task.db, routed or table))
    return parse_create_table(up) == parse_create_table(down)


def test_a_backlog_of_ddl_decodes_each_row_with_its_own_schema(task):
    task.create("t", 2)
    task.start().synced().stop()
    task.sql(
        "ALTER TABLE t ADD COLUMN a INT UNSIGNED DEFAULT 7 FIRST, ADD CHECK (id > 0)",
        "INSERT INTO t VALUES (4000000000, 3, 'x')",
        "ALTER TABLE t CHANGE v w TEXT CHARACTER SET latin1, MODIFY a BIGINT AFTER w",
        "INSERT INTO t VALUES (4, 'é', -1)",
        "CREATE UNIQUE INDEX i ON t (id, a)",
        "ALTER TABLE t DROP CHECK t_chk_1",
        "DROP INDEX i ON t",
        "CREATE TABLE copy AS SELECT * FROM t",
        "CREATE TABLE IF NOT EXISTS copy (other INT)",
        "TRUNCATE t",
        "INSERT INTO t VALUES (5, 'after', 5)",
        "ALTER TABLE t DROP COLUMN a, RENAME TO u",
        "UPDATE u SET w = 'renamed'",
        "CREATE TABLE t LIKE u",
        "INSERT INTO t VALUES (6, 'new')",
        "RENAME TABLE t TO swap, u TO t, swap TO u",
        "INSERT INTO u VALUES (7, 'swapped')",
        "CREATE TABLE gone (id INT)",
        "DROP TABLE gone",
    )
    task.start().assert_equal()
    assert all(same_definition(task, table) for table in ("t", "u", "copy"))
    assert not task.noticed("Backfilling")


def test_ddl_runs_in_the_sources_own_session(task):
    task.create("t", 2)
    task.start().synced().stop()
    task.sql(
        "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES', time_zone = '+05:30'",
        "SET timestamp = 1600000000.25",
        'ALTER TABLE "t" ADD "at" DATETIME(2) DEFAULT CURRENT_TIMESTAMP(2), '
        "ADD ts TIMESTAMP NULL DEFAULT '2020-01-01 00:00:00', ADD s CHAR(5) DEFAULT 'a\\b', "
        "MODIFY v VARCHAR(2)",
        "SET NAMES latin1",
        "ALTER TABLE t ADD `né` CHAR(5) DEFAULT 'Müll'".encode("latin1"),
        "INSERT INTO t (id) VALUES (3)",
    )
    task.start().assert_equal()
    assert same_definition(task, "t")


@pytest.mark.full
def test_a_new_column_is_filled_in_the_sources_locale(task):
    task.create("t", 2)
    task.start().synced().stop()
    add = "ALTER TABLE t ADD {} CHAR(9) DEFAULT (MONTHNAME(MAKEDATE(2024, 70 + id)))"
    task.sql(
        "SET lc_time_names = de_DE", add.format("de"), "SET lc_time_names = en_US", add.format("en")
    )
    assert set(task.start().synced().rows("SELECT de, en FROM t")) == {("März", "March")}


@pytest.mark.full
def test_a_timestamp_default_from_the_other_side_of_daylight_saving(
    make_task, start_mysql, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        source = start_mysql()
    task = make_task({"one": source})
    task.create("t", 1)
    add = "ALTER TABLE t ADD {0} TIMESTAMP NOT NULL DEFAULT '2000-{1}-01 00:00:00'"
    in_july = "SET time_zone = SYSTEM, timestamp = 1720000000"
    task.start().synced().sql(in_july, add.format("summer", "08"))
    task.assert_equal()
    assert not task.noticed("Backfilling")
    task.sql(add.format("winter", "01"))
    task.assert_equal()
    assert task.rows("SELECT UNIX_TIMESTAMP(winter) FROM t") == [(946681200,)]


def test_which_stored_columns_may_depend_on_the_session(task):
    task.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP NULL, day DATE AS (DATE(ts)) STORED, "
        "live INT AS (ts IS NULL) STORED, seen INT AS (HOUR(ts)) VIRTUAL, d DATE, "
        "late INT AS (seen > 20) STORED, name TEXT AS (DAYNAME(d)) STORED, "
        "y INT AS (YEAR(d)) STORED)"
    )
    schema = parse_create_table(task.on().rows("SHOW CREATE TABLE t")[0][1])
    assert session_dependent(schema) == ("day", "late", "name")


@pytest.mark.full
@pytest.mark.parametrize(("ids", "copied"), [("(NULL), (0)", True), ("(1), (2)", False)])
def test_a_column_that_becomes_auto_increment(task, ids, copied):
    task.sql("CREATE TABLE t (id INT)", f"INSERT INTO t VALUES {ids}")
    task.start().synced().sql(
        "SET auto_increment_increment = 2",
        "ALTER TABLE t MODIFY id INT AUTO_INCREMENT PRIMARY KEY",
        "SET auto_increment_increment = 1",
    )
    task.assert_equal()
    assert bool(task.noticed("Backfilling")) == copied


@pytest.mark.full
def test_rows_that_are_numbered_anew_under_the_same_column_name(task):
    task.sql("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT)")
    task.sql("INSERT INTO t (v) VALUES (1), (2), (3)")
    task.start().synced().sql(
        "SET auto_increment_increment = 2",
        "ALTER TABLE t DROP PRIMARY KEY, DROP id, ADD id INT AUTO_INCREMENT PRIMARY KEY FIRST",
        "SET auto_increment_increment = 1",
    )
    task.assert_equal()


@pytest.mark.full
def test_an_interrupted_change_to_auto_increment_copies_nothing(task, target):
    task.create("t", 2)
    task.start().synced()
    with target.connect() as reader:
        reader.execute("BEGIN")
        reader.execute(f"SELECT * FROM {task.db}.t")
        task.sql("ALTER TABLE t MODIFY id INT AUTO_INCREMENT")
        waiting = "SELECT 1 FROM information_schema.processlist WHERE info LIKE %s"
        eventually(lambda: reader.rows(waiting, [f"%ALTER TABLE `{task.db}`.`t` MODIFY%"]))
        task.stop()
    task.start().assert_equal()
    assert not task.noticed("Backfilling")


@pytest.mark.full
def test_generated_names_of_checks_follow_a_rename_and_a_copy(task):
    task.sql(
        "CREATE TABLE a (id INT PRIMARY KEY CHECK (id > 0), n INT, CONSTRAINT z CHECK (n > 0))"
    )
    task.start().synced().sql(
        "RENAME TABLE a TO b",
        "CREATE TABLE c LIKE b",
        "ALTER TABLE b DROP CHECK b_chk_1",
        "ALTER TABLE c DROP CHECK c_chk_2",
        "INSERT INTO b VALUES (-1, 1)",
        "INSERT INTO c VALUES (1, -1)",
    )
    task.assert_equal()
    assert all(same_definition(task, table) for table in "bc")


@pytest.mark.full
def test_a_renamed_view_is_not_taken_for_a_table(task):
    task.create("t", 1)
    task.start().synced().sql(
        "CREATE VIEW v AS SELECT * FROM t", "RENAME TABLE v TO w", "INSERT INTO t VALUES (2, 'x')"
    )
    task.assert_equal("t")
    assert task.rows("SHOW TABLES") == [("t",)]


def test_databases_come_and_go_with_their_defaults(make_task, unique):
    task = make_task(tables=[{"from": {"schema": f"{unique}*", "table": "*"}}])
    other = f"{unique}_b"
    task.start().synced().stop()
    task.sql(
        f"CREATE DATABASE {other} CHARACTER SET latin1",
        f"CREATE TABLE {other}.t (v CHAR(3))",
        f"INSERT INTO {other}.t VALUES ('é')",
        f"ALTER DATABASE {other} CHARACTER SET gbk",
        f"CREATE TABLE {other}.u (v CHAR(3))",
        f"INSERT INTO {other}.u VALUES ('中')",
    )
    query = f"SELECT HEX(t.v), HEX(u.v) FROM {other}.t, {other}.u"
    assert task.start().synced().rows(query) == [("E9", "D6D0")]
    task.sql(f"DROP DATABASE {other}")
    assert task.synced().rows(f"SHOW DATABASES LIKE '{other}'") == []


@pytest.mark.full
def test_dropping_a_database_spares_the_targets_other_tables(task):
    task.create("t", 1)
    task.start().synced().downstream("CREATE TABLE mine (id INT)")
    task.sql(f"DROP DATABASE {task.db}")
    assert task.synced().rows("SHOW TABLES") == [("mine",)]


def test_ddl_follows_the_route(make_task, unique):
    task = make_task(tables=[{"from": {"schema": unique, "table": "t"}, "to": {"table": "u"}}])
    task.create("t", 1)
    task.start().synced().sql("ALTER TABLE t ADD x INT DEFAULT 4, COMMENT 't'")
    assert task.synced().rows("SELECT x FROM u") == [(4,)]
    assert same_definition(task, "t", "u")


@tidb.stops_at_refused_ddl
@pytest.mark.full_after_first
@pytest.mark.parametrize("clause", ["ADD INDEX i (v)", "ADD COLUMN i INT"])
def test_a_failed_alter_is_filtered_and_the_rows_behind_it_arrive(task, clause):
    task.create("t")
    task.start().synced().downstream(f"ALTER TABLE t {clause}")
    task.sql(f"ALTER TABLE t {clause}", "INSERT INTO t (id) VALUES (1), (2)")
    problem = task.failure()
    assert problem.reason == "DDLFailed"
    assert clause in problem.message
    assert task.restart().failure().reason == "DDLFailed"
    rule = {"match": {"schema": "*", "table": "t"}, "ignoreSQL": ["^ALTER TABLE t ADD"]}
    task.restart(filters=[rule]).assert_equal()


@pytest.mark.full
def test_a_column_whose_addition_is_filtered_is_left_out(task):
    task.spec["filters"] = [{"match": {"schema": "*", "table": "t"}, "ignoreSQL": ["ADD extra"]}]
    task.create("t")
    task.start().synced().sql("ALTER TABLE t ADD extra INT FIRST", "INSERT t VALUES (9, 1, 'a')")
    assert task.synced().rows("SELECT * FROM t") == [(1, "a")]
    assert task.noticed("StatementFiltered")


# Each can be run over and over.
HARD_TO_REPEAT = {
    "add": ["ALTER TABLE t ADD c{n} INT DEFAULT 3"],
    "swap columns": ["ALTER TABLE t CHANGE a b INT AFTER id, CHANGE b a INT AFTER id"],
    "swap tables": ["RENAME TABLE t TO x, u TO t, x TO u"],
    "alter and rename": ["ALTER TABLE t ADD c{n} INT, RENAME TO w", "RENAME TABLE w TO t"],
    "recreate": ["DROP TABLE t", "CREATE TABLE t LIKE u", "TRUNCATE u"],
}


@pytest.mark.full_after_first
@pytest.mark.parametrize("statements", HARD_TO_REPEAT.values(), ids=HARD_TO_REPEAT)
def test_a_crash_at_any_point_neither_repeats_nor_loses_ddl(task, statements):
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT)", "CREATE TABLE u LIKE t")
    task.sql("INSERT INTO t VALUES (0, 10, 20)")
    task.start(retry=True).synced()
    for n in task.dying_at_each_step():
        task.sql(*(statement.format(n=n) for statement in statements))
        task.sql(f"INSERT INTO t (id, a, b) VALUES ({n}, 1, 2)")
        task.assert_equal()
        assert same_definition(task, "t")
    assert len(task.run.retried) > 4


GH_OST = (
    "CREATE TABLE _t_ghc (id SERIAL, last_update TIMESTAMP, hint CHAR(64), value TEXT)",
    "CREATE TABLE _t_gho LIKE t",
    "ALTER TABLE _t_gho ADD c INT DEFAULT 3",
    "ALTER TABLE _t_gho AUTO_INCREMENT = 100",
    "INSERT INTO t VALUES (9, 'meanwhile')",
    "INSERT INTO _t_gho (id, v) SELECT * FROM t",
)
CUT_OVERS = {
    "gh-ost": (
        *GH_OST,
        *("CREATE TABLE _t_del (id INT) COMMENT 'ghost-cut-over-sentry'", "DROP TABLE _t_del"),
        *("RENAME TABLE t TO _t_del, _t_gho TO t", "DROP TABLE _t_ghc, _t_del"),
    ),
    "gh-ost in two steps": (
        *GH_OST,
        *("ALTER TABLE t RENAME _t_del", "ALTER TABLE _t_gho RENAME t"),
        "DROP TABLE _t_ghc, _t_del",
    ),
    "pt-osc": (
        "CREATE TABLE _t_new (id INT NOT NULL, v VARCHAR(40), PRIMARY KEY (id))",
        "ALTER TABLE _t_new ADD c INT DEFAULT 3",
        "CREATE TRIGGER i AFTER INSERT ON t FOR EACH ROW "
        "REPLACE _t_new (id, v) VALUES (NEW.id, NEW.v)",
        "INSERT INTO t VALUES (9, 'meanwhile')",
        "INSERT IGNORE INTO _t_new (id, v) SELECT * FROM t",
        *("RENAME TABLE t TO _t_old, _t_new TO t", "DROP TABLE _t_old"),
    ),
}


@pytest.mark.full_after_first
@pytest.mark.parametrize("statements", CUT_OVERS.values(), ids=CUT_OVERS)
def test_an_online_schema_change_arrives_as_its_alter(task, statements):
    task.create("t", 3)
    task.start().synced().sql(*statements[:4])
    assert task.synced().rows("SHOW TABLES") == [("t",)]
    task.restart().sql(*statements[4:], "INSERT INTO t VALUES (10, 'after', 4)")
    task.assert_equal()
    assert not task.noticed("Backfilling")


@pytest.mark.full
def test_a_ghost_that_is_renamed_away_changes_nothing(task):
    task.create("t", 3)
    task.start().synced().sql(*GH_OST, "RENAME TABLE _t_gho TO _t_del")
    task.sql("INSERT INTO t VALUES (10, 'after')")
    task.assert_equal("t", "_t_del")
    assert same_definition(task, "t")


@pytest.mark.full
def test_a_cut_over_that_began_before_the_task_is_copied_again(task):
    task.create("t", 3)
    task.sql(*GH_OST)
    task.start().synced().sql("RENAME TABLE t TO _t_del, _t_gho TO t", "DROP TABLE _t_del, _t_ghc")
    task.assert_equal()
    assert same_definition(task, "t")


def test_tables_renamed_into_and_out_of_the_selection(task):
    task.spec["exclude"] = [{"schema": "*", "table": "staging*"}]
    task.create("staging", 5)
    task.create("old", 2)
    task.start().synced().sql("RENAME TABLE staging TO t, old TO staging_old")
    task.assert_equal("t")
    assert task.rows("SHOW TABLES") == [("t",)]


@pytest.mark.full_after_first
@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE k ADD n INT AUTO_INCREMENT PRIMARY KEY",
        "ALTER TABLE p EXCHANGE PARTITION low WITH TABLE t",
        "ALTER TABLE p DROP PARTITION low",
    ],
)
def test_ddl_that_makes_or_moves_rows(task, statement):
    task.create("t", 3)
    task.sql(
        "CREATE TABLE k (v INT)",
        "INSERT INTO k VALUES (1), (2), (1)",
        "CREATE TABLE p (id INT PRIMARY KEY, v VARCHAR(40)) PARTITION BY RANGE (id) "
        "(PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)",
        "INSERT INTO p VALUES (5, 'low'), (50, 'high')",
    )
    task.start().synced().sql(statement, "UPDATE p SET v = 'later'")
    task.assert_equal()


def test_views_triggers_routines_and_grants_are_only_announced(task):
    task.create("t")
    task.start().synced().sql(
        "CREATE VIEW w AS SELECT * FROM t",
        "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.v = CONCAT(NEW.v, '!')",
        "CREATE PROCEDURE p() SELECT 1",
        f"CREATE USER {task.db} IDENTIFIED BY 'hunter2'",
        "INSERT INTO t VALUES (1, 'once')",
    )
    assert task.synced().rows("SELECT v FROM t") == [("once!",)]
    assert task.rows("SHOW TABLES") == [("t",)]
    said = " ".join(task.noticed("NotReplicated"))
    assert all(kind in said for kind in ("VIEW", "TRIGGER", "PROCEDURE", "USER"))
    assert "hunter2" not in said


@pytest.mark.full
@pytest.mark.parametrize(
    "ignored",
    [
        {"match": {"schema": "*", "table": "t"}, "ignoreEvents": ["Delete"]},
        {"match": {"schema": "*"}, "ignoreEvents": ["DropDatabase"]},
        {"match": {"schema": "*"}, "ignoreSQL": ["DROP PARTITION"]},
        {"match": {"schema": "*", "table": "t"}, "ignoreEvents": ["AlterTable"]},
    ],
)
def test_rows_that_a_filter_keeps_are_not_emptied_unasked(task, ignored):
    task.spec["filters"] = [ignored]
    task.spec["exclude"] = [{"schema": "*", "table": "other*"}]
    task.create("t", 3)
    task.create("other")
    task.start().synced().sql("RENAME TABLE t TO other2, other TO t")
    assert task.failure().reason == "ReloadNeeded"
    assert len(task.rows("SELECT * FROM t")) == 3


@pytest.mark.full
def test_the_tracked_foreign_keys_stay_the_sources(task):
    task.sql("CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE)")
    task.start().synced()
    key = "FOREIGN KEY ({}) REFERENCES {} ON DELETE CASCADE".format
    for statement in (
        f"CREATE TABLE c (a INT, b INT, {key('a', 'p (id)')}, {key('b', 'p (id)')})",
        f"ALTER TABLE c DROP FOREIGN KEY c_ibfk_2, ADD {key('b', 'p (u)')}",
        f"ALTER TABLE c ADD d INT, ADD CONSTRAINT named {key('d', 'p (u)')}",
        "ALTER TABLE c RENAME COLUMN a TO e",
        "ALTER TABLE p RENAME COLUMN u TO w",
        "RENAME TABLE c TO child, p TO parent",
        "ALTER TABLE child DROP FOREIGN KEY child_ibfk_1",
        f"ALTER TABLE child ADD {key('e', 'parent (w)')}",
        "ALTER TABLE child DROP CONSTRAINT named",
    ):
        task.sql(statement)
        records = task_tables(task.synced().on("target"), "test", task.name)["one"]
        for name, record in records.items():
            keys = parse_create_table(definition(task.on(), name)).foreign_keys_in(task.db)
            assert set(record.foreign_keys) == set(keys), statement
    task.sql("INSERT INTO parent VALUES (1, 1)", "INSERT INTO child VALUES (1, 1, 1)")
    task.sql("DELETE FROM parent")
    task.assert_equal()


def test_a_create_select_keeps_its_defaults_without_backslash_escapes(task):
    task.sql(r"CREATE TABLE t (id INT PRIMARY KEY, b BINARY(2) DEFAULT '', v CHAR(3) DEFAULT '\\')")
    task.start().synced()
    task.sql("SET sql_mode = 'NO_BACKSLASH_ESCAPES'", "CREATE TABLE u SELECT * FROM t")
    task.synced().downstream("INSERT u (id) VALUES (1)")
    assert task.rows("TABLE u") == [(1, b"\0\0", "\\")]
    assert task.noticed("Backfilling") == []
