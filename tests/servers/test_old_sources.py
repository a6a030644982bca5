"""MySQL 5.7 and MariaDB as sources of a MySQL 8.4 target."""

import pytest

from dm_operator.api.status import Outcome
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.inspect import list_tables
from dm_operator.precheck.assess import assess
from dm_operator.problem import Problem
from tests.differential.compare import differences
from tests.replication.test_values import refuses_a_damaged_label
from tests.support.edges import run_edges
from tests.support.replication import advised, compare, merge_rules, repaired
from tests.support.waiting import eventually

pytestmark = pytest.mark.full

_NEWER = [(r".*\b(functional|multivalued)\b.*", ""), (" SRID 4326", "")]
LACKING = {
    "5.7": [*_NEWER, (" INVISIBLE", ""), ("GEOMETRYCOLLECTION EMPTY", "GEOMETRYCOLLECTION()")],
    # Its JSON is text, so a document cannot hold bytes that are not text.
    "mariadb": [*_NEWER, (r".*JSON_OBJECT\('b',x.*", "")],
}


def findings(task):
    found = assess(
        task.config(),
        None,
        target=task.endpoints["target"],
        sources={name: task.endpoints[name] for name in task.active},
        task_exists=lambda *_: False,
    )
    return [f"{each.severity} {each.message}" for each in found.findings]


def assert_all_equal(task):
    task.assert_equal()
    assert differences(task.sources["one"], task.target, task.db) == []
    tally = compare(task)
    assert (tally.outcome, tally.findings) == (Outcome.MATCH, ())


def edges_through_sync_then_load(task, server):
    task.start().synced()
    run_edges(task.on(), task.db, without=LACKING[server.version])
    task.assert_equal()
    assert task.noticed("Backfilling") == []
    assert compare(task).outcome is Outcome.MATCH
    task.spec["reload"] = {"serial": 1}
    task.precheck()
    task.restart().assert_equal()
    assert compare(task).outcome is Outcome.MATCH


def test_type_edges(make_task, old):
    edges_through_sync_then_load(make_task({"one": old}), old)


@pytest.mark.parametrize(
    ("version", "options"),
    [
        ("5.7", {"gtid_mode": "OFF", "binlog_checksum": "NONE", "character_set_server": "latin1"}),
        (
            "mariadb",
            {"log_bin_compress": "ON", "log_bin_compress_min_len": 10, "binlog_checksum": "NONE"}
            | {"binlog_row_metadata": "FULL", "binlog_alter_two_phase": "ON", "gtid_domain_id": 7},
        ),
    ],
)
def test_type_edges_under_other_settings(make_task, start_mysql, version, options):
    server = start_mysql(version, options)
    task = make_task({"one": server})
    edges_through_sync_then_load(task, server)
    task.sql("ALTER TABLE ints ADD more INT DEFAULT 3, ALGORITHM = COPY", "UPDATE ints SET rev = 9")
    with pytest.raises(Problem):
        task.sql("ALTER TABLE ints ADD UNIQUE (rev), ADD never INT, ALGORITHM = COPY")
    task.assert_equal("ints")
    assert task.noticed("Backfilling") == []


def test_a_database_that_is_named_like_the_servers_own_is_listed(old):
    with old.connect() as server:
        server.execute("CREATE DATABASE `sýs`")
        server.execute("CREATE TABLE `sýs`.t (id INT)")
        schemas = {name.schema for name in list_tables(server)}
    assert schemas & {"sýs", "sys", "mysql"} == {"sýs"}


def test_the_types_in_a_document_survive_a_load_from_5_7(make_task, start_mysql):
    task = make_task({"one": start_mysql("5.7")})
    leaves = (
        "CAST('2024-02-29' AS DATE), 1.50, JSON_OBJECT('a', 12345678901234567890.12, 'b', x'00')"
    )
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, j JSON)")
    task.sql(f"INSERT t VALUES (1, JSON_ARRAY('2024-02-29', {leaves}, JSON_ARRAY(7, NOW())))")
    paths = ("[0]", "[1]", "[2]", "[3].a", "[3].b", "[4][0]", "[4][1]")
    query = "SELECT " + ", ".join(f"JSON_TYPE(j->'${path}')" for path in paths) + " FROM t"
    task.start().assert_equal()
    assert task.rows(query) == task.on().rows(query)

    task.stop()
    task.sql("UPDATE t SET j = JSON_MERGE(j, CONCAT('[', REPEAT('1,', 5000), '1]'))")
    task.start().assert_equal()
    assert advised(task.reload("t").failure().message, "with: ") == "SET doc = CAST(doc AS CHAR)"
    task.sql("UPDATE t SET j = CAST(j AS CHAR)")
    task.restart().assert_equal()


@pytest.mark.parametrize("loaded", [False, True])
def test_what_only_they_do_keeps_its_meaning(make_task, old, loaded):
    task = make_task({"one": old})
    if not loaded:
        task.start().synced()
    task.sql(
        "SET explicit_defaults_for_timestamp = 0, sql_mode = '', time_zone = '+03:00'",
        "CREATE TABLE lateral (id INT(4) PRIMARY KEY, rank TINYINT(3), groups INT(6) ZEROFILL, "
        "made TIMESTAMP, seen TIMESTAMP, a VARCHAR(9) CHARSET utf8 UNIQUE, b VARCHAR(9), "
        "twice INT AS (rank * 2)) CHARSET utf8mb4",
        "INSERT lateral (id, rank, a, b) VALUES (1, 2, 'ß', 'x')",
        "ALTER TABLE lateral ADD `system` TIMESTAMP DEFAULT '2020-01-01 03:00:00' AFTER id",
        # MySQL 8's own default collation takes these two for one.
        "ALTER TABLE lateral CHANGE b `row` VARCHAR(9) UNIQUE, ADD INDEX (rank)",
        "INSERT lateral (id, `row`) VALUES (2, 'ß'), (3, 'ss')",
        "CREATE TABLE p (id INT PRIMARY KEY) PARTITION BY RANGE (id) "
        "(PARTITION a VALUES LESS THAN (5), PARTITION b VALUES LESS THAN (10))",
        "INSERT p VALUES (1), (6)",
        "ALTER TABLE p ADD PARTITION (PARTITION c VALUES LESS THAN (20))",
        "ALTER TABLE p DROP PARTITION a",
        "ALTER TABLE p REORGANIZE PARTITION b INTO "
        "(PARTITION d VALUES LESS THAN (7), PARTITION e VALUES LESS THAN (10))",
        "CREATE TABLE q LIKE p",
        "INSERT q VALUES (15)",
    )
    if loaded:
        assert any("reserves `lateral`, `system`, `rank`" in each for each in findings(task))
        task.precheck()
        task.start()
    assert_all_equal(task)
    assert task.noticed("Backfilling") == []


def test_times_in_the_format_of_mysql_5_5(make_task, mariadb):
    task = make_task({"one": mariadb})
    task.sql("SET GLOBAL mysql56_temporal_format = 0", "SET sql_mode = ''")
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, a TIMESTAMP NULL, b DATETIME, c TIME)")
    task.sql("CREATE TABLE fine (a DATETIME(3))", "SET GLOBAL mysql56_temporal_format = 1")
    with pytest.raises(Problem, match="ALTER TABLE FORCE"):
        task.precheck()
    task.sql("ALTER TABLE fine FORCE")
    task.start().synced()
    task.sql(
        "INSERT t VALUES (1, '2038-01-18 01:02:03', '9999-12-31 23:59:59', '-838:59:59'), "
        "(2, 0, '0001-00-00', '-00:00:01'), (3, NULL, 0, '100:02:03')"
    )
    task.assert_equal()


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("CREATE SEQUENCE x", "sequence"),
        ("CREATE TABLE x (id INT PRIMARY KEY) WITH SYSTEM VERSIONING", "system versioning"),
        ("CREATE TABLE x (id UUID PRIMARY KEY)", "`id` of the type uuid"),
        ("CREATE TABLE x (ip INET6)", "`ip` of the type inet6"),
        ("CREATE TABLE x (t TEXT COMPRESSED)", "compressed column `t`"),
        ("CREATE TABLE x (t TEXT UNIQUE)", "hash of long values"),
        ("CREATE TABLE x (a DATE, b DATE, PERIOD FOR p (a, b))", "period"),
        ("CREATE TABLE x (t CHAR(3) COLLATE utf8mb4_uca1400_ai_ci)", "uca1400_ai_ci"),
        ("CREATE TABLE x (t CHAR(40) DEFAULT SYS_GUID())", "does not understand"),
    ],
)
def test_what_mysql_lacks_is_refused_by_name(make_task, mariadb, statement, named):
    task = make_task({"one": mariadb})
    task.create("t", 3)
    task.start().synced()
    task.sql(statement, "DO NEXTVAL(x)" if "SEQUENCE" in statement else "DO 0")
    assert "`x`" in task.failure().message
    task.sql("INSERT t VALUES (9, 'goes on')")
    eventually(lambda: len(task.rows("TABLE t")), equals=4)
    task.stop()
    assert any(each.startswith("Blocker") and named in each for each in findings(task))
    task.restart(exclude=[{"schema": task.db, "table": "x"}]).assert_equal("t")


def test_mariadbs_own_statements(make_task, mariadb):
    task = make_task({"one": mariadb}).start().synced()
    task.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, j JSON, n INT CHECK (n > 0), CHECK (id > 0))",
        """INSERT t VALUES (1, '{"b":  1.0, "a": 2}', 5), (2, NULL, 5)""",
        "ALTER TABLE t ADD COLUMN IF NOT EXISTS n INT, ADD IF NOT EXISTS note TEXT DEFAULT 'x'",
        "ALTER TABLE t MODIFY n BIGINT, DROP CONSTRAINT CONSTRAINT_1, RENAME COLUMN j TO doc",
        "INSERT t VALUES (-1, '[]', -1, DEFAULT)",
        "CREATE TABLE u SELECT * FROM t",
    )
    assert_all_equal(task)
    assert task.noticed("Backfilling") == []
    task.sql("ALTER IGNORE TABLE t ADD UNIQUE (n)", "CREATE OR REPLACE TABLE u SELECT 1 a")
    task.synced().sql("RENAME TABLE IF EXISTS nothing TO something, u NOWAIT TO v")
    assert_all_equal(task)


def test_a_load_under_writes_then_a_repair(make_task, old, small_chunks):
    task = make_task({"one": old})
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40), f DOUBLE, j JSON)")
    task.fill("t", 1500, values="n, n, n / 7e0, JSON_OBJECT('n', n / 4e0)")
    task.sql("CREATE TABLE k (id INT, f DOUBLE, j JSON)", "INSERT k SELECT id, f, j FROM t LIMIT 9")
    with task.writing(lambda db, n: db.execute(f"UPDATE t SET v = {n} WHERE id % 97 = {n % 97}")):
        task.start().synced()
        assert compare(task).different_rows == 0
    task.assert_equal()
    task.downstream(
        "UPDATE t SET f = f * (1 + 2.3e-16) WHERE id = 700",
        "UPDATE t SET j = '{}' WHERE id = 8",
        "DELETE FROM k WHERE id = 3",
    )
    assert repaired(task) == {"t": (0, 2, 0), "k": (1, 0, 0)}
    task.assert_equal()


def test_shards_merge_through_their_ddl(make_task, old, etcd_link, unique):
    task = make_task({"one": old}, etcd=etcd_link, tables=merge_rules(unique))
    columns = "id INT PRIMARY KEY, j JSON, d DECIMAL(5, 2) DEFAULT 1"
    task.sql(f"CREATE TABLE t1 ({columns})", "INSERT t1 (id) VALUES (1)")
    task.start().synced().sql(f"CREATE TABLE t2 ({columns})", "INSERT t2 (id) VALUES (2)")
    for change in ("ADD at TIMESTAMP NULL, ADD n INT DEFAULT 4", "CHANGE n rank BIGINT"):
        task.sql(*(f"ALTER TABLE {table} {change}" for table in ("t1", "t2")))
    task.sql("UPDATE t2 SET rank = 5, j = '[1]'")
    assert task.synced().rows("SELECT id, `rank`, j FROM merged") == [(1, 4, None), (2, 5, "[1]")]
    assert compare(task).outcome is Outcome.MATCH


def test_a_where_is_refused_by_name(make_task, old, unique):
    task = make_task({"one": old}, tables=[{"from": {"schema": unique}, "where": "id > 1"}])
    task.create("t", 3)
    with pytest.raises(Problem, match=r"needs MySQL 8\.0 or later"):
        task.precheck()


def replica_of(primary, replica):
    root, up = replica.connect(), primary.endpoint()
    by_gtid = (
        "MASTER_AUTO_POSITION = 1" if replica.version == "5.7" else "MASTER_USE_GTID = slave_pos"
    )
    root.execute(
        f"CHANGE MASTER TO MASTER_HOST = %s, MASTER_PORT = %s, MASTER_USER = %s, "
        f"MASTER_PASSWORD = %s, {by_gtid}",
        [up.host, up.port, up.user, up.password],
    )
    root.execute("START SLAVE")
    return root


def promote(task, root, replica):
    goal = current_position(task.on()).gtids
    eventually(lambda: current_position(root).gtids >= goal)
    for statement in ("STOP SLAVE", "RESET SLAVE ALL", f"USE {task.db}"):
        root.execute(statement)
    task.sources["one"], task.endpoints["one"] = replica, replica.endpoint("dm")


@pytest.mark.parametrize("version", ["5.7", "mariadb"])
def test_a_failover_loses_and_repeats_nothing(make_task, start_mysql, version):
    primary, replica = start_mysql(version), start_mysql(version)
    task = make_task({"one": primary})
    task.sql("CREATE TABLE k (n INT)", "INSERT k VALUES (1)")
    with replica_of(primary, replica) as root:
        task.start().synced()
        eventually(lambda: root.rows(f"SELECT n FROM {task.db}.k"), ignoring=(Problem,))
        # The replica's own write is older than the checkpoint, and must not be passed over.
        root.execute(f"INSERT {task.db}.k VALUES (2)")
        task.sql(*(f"INSERT k VALUES ({n})" for n in (3, 4, 5)))
        task.synced().stop()
        task.sql("INSERT k VALUES (6)")
        promote(task, root, replica)
        root.execute("FLUSH BINARY LOGS")
        root.execute("INSERT k VALUES (7)")
        task.precheck()
        task.start().assert_equal()
        root.execute("INSERT k VALUES (8)")
        task.restart().assert_equal()
    assert len(task.rows("TABLE k")) == 8


def test_a_replica_that_never_logged_what_we_lack_is_refused(make_task, start_mysql):
    primary, replica = start_mysql("mariadb"), start_mysql("mariadb")
    task = make_task({"one": primary})
    task.create("t", 1)
    task.start().synced().stop()
    task.sql("INSERT t VALUES (2, 'only in the backup')")
    with replica.connect() as root:
        root.execute("SET sql_log_bin = 0")
        root.execute(f"CREATE DATABASE {task.db}")
        root.execute(f"CREATE TABLE {task.db}.t (id INT PRIMARY KEY, v VARCHAR(40))")
        root.execute(
            "SET GLOBAL gtid_slave_pos = %s", [task.on().value("SELECT @@gtid_binlog_pos")]
        )
    task.sql("INSERT t VALUES (3, 'later')")
    with replica_of(primary, replica) as root:
        promote(task, root, replica)
    assert task.start().failure().reason == "BinlogPurged"


def test_an_incremental_task_starts_at_mariadbs_position(make_task, mariadb):
    task = make_task({"one": mariadb}, mode="Incremental")
    task.sql("CREATE TABLE k (n INT)", "SET server_id = 9", "INSERT k VALUES (1)")
    task.sql(f"SET server_id = {mariadb.port}", "INSERT k VALUES (2)")
    task.start_from["one"] = {"gtidSet": task.on().value("SELECT @@gtid_binlog_pos")}
    task.sql("INSERT k VALUES (3)")
    task.precheck()
    assert task.start().synced().rows("TABLE k") == [(3,)]


def test_a_target_that_adds_keys_still_gets_the_same_rows(make_task, source, start_mysql):
    target = start_mysql(options={"sql_generate_invisible_primary_key": "ON"}, role="target")
    task = make_task({"one": source}, target)
    task.sql("CREATE TABLE k (a INT, b INT)", "INSERT k VALUES (1, 1), (1, 1), (2, 2)")
    assert any("an invisible primary key" in each for each in findings(task))
    task.precheck()
    task.start().synced()
    task.sql("CREATE TABLE n (a INT)", "INSERT n VALUES (5)", "ALTER TABLE k ADD c INT DEFAULT 3")
    task.sql("UPDATE k SET b = 7 WHERE a = 1 LIMIT 1", "DELETE FROM k WHERE a = 2")
    assert sorted(task.synced().rows("TABLE k")) == [(1, 1, 3), (1, 7, 3)]
    assert task.noticed("Backfilling") == []
    task.sql("ALTER TABLE n ADD PRIMARY KEY (a)", "INSERT n VALUES (6)")
    task.assert_equal("n")
    assert compare(task).outcome is Outcome.MATCH


@pytest.mark.parametrize("charset", ["utf8", "ascii"])
def test_a_label_that_a_conversion_has_damaged_is_not_copied(make_task, old, charset):
    refuses_a_damaged_label(make_task({"one": old}), "ENUM", charset)
