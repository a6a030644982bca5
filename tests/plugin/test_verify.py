"""The verifier against real servers, beside a real replicator."""

import contextlib
import itertools
import math

import pytest

from dm_operator.api.status import Outcome
from dm_operator.ledger.records import Phase, TableRecord
from dm_operator.mysql.names import Shard, TableName, quote
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.values.select import RowReader
from dm_operator.replication.apply import applier
from dm_operator.replication.contract import Verified, Verify
from dm_operator.replication.verify import comparison, recheck, search, verifier
from dm_operator.replication.verify.checkpoints import Checkpoints
from dm_operator.replication.verify.reader import Reader
from dm_operator.replication.verify.servers import Servers
from tests.replication.conftest import etcd_link, make_task, task  # noqa: F401 - fixtures
from tests.support.edges import run_edges
from tests.support.replication import merge_rules

# ruff: noqa: F811 - fixtures


@pytest.fixture(autouse=True)
def prompt_checkpoints(monkeypatch):
    monkeypatch.setattr(applier, "CHECKPOINT_SECONDS", 0.2)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(search, "CHUNK_ROWS", 40)
    monkeypatch.setattr(search, "LEAF_ROWS", 6)
    monkeypatch.setattr(search, "SCAN_ROWS", 3)


def job_for(task, so_far=None):
    return Verify(
        config=task.config(),
        sources={name: task.endpoints[name] for name in task.active},
        target=task.endpoints["target"],
        so_far=so_far or Verified(),
    )


def reports(task, so_far=None):
    heard = []
    verifier.verify(job_for(task, so_far), heard.append)
    return heard


def verify(task):
    return reports(task)[-1].tally


def found(tally):
    """By table, each example's key and how it differs."""
    return {
        finding.table.split("`")[-2]: {
            row.key: row.difference + " by a filter" * row.filtered for row in finding.examples
        }
        for finding in tally.findings
    }


def before(monkeypatch, owner, method, action):
    original = getattr(owner, method)

    def hooked(*arguments, **settings):
        action()
        return original(*arguments, **settings)

    monkeypatch.setattr(owner, method, hooked)


@pytest.mark.full
def test_one_changed_byte_in_a_million_rows(make_task):
    task = make_task(mode="Incremental")
    for side in ("one", "target"):  # filled apart, since copying is not what is tested
        task.downstream()
        task.sql("SET sql_log_bin = 0", on=side)
        task.create("digits", 1000, first=0, on=side)
        task.create("big", on=side)
        fill = "SELECT a.id * 1000 + b.id, b.v FROM digits a STRAIGHT_JOIN digits b ORDER BY 1"
        task.sql(f"INSERT INTO big {fill}", "DROP TABLE digits", on=side)
    task.start_from["one"] = {"gtidSet": task.on().value("SELECT @@gtid_executed")}
    task.start().synced()
    task.downstream("UPDATE big SET v = 'Row 321' WHERE id = 654321 AND v = 'row 321'")
    tally = verify(task)
    assert (tally.rows, tally.different_rows, tally.outcome) == (10**6, 1, Outcome.DIFFERENT)
    assert found(tally) == {"big": {"id=654321": "Changed"}}
    for side in ("one", "target"):
        task.sql("DROP TABLE big", on=side)


def test_edge_values_of_every_type_match(task):
    with task.sources["one"].connect() as connection:
        run_edges(connection, task.db)
    task.start().synced()
    tally = verify(task)
    assert tally.outcome is Outcome.MATCH, tally.findings
    assert tally.tables == len(task.on().rows(f"SHOW TABLES IN {quote(task.db)}")) > 5

    # A row from the binlog must be recognised as the one in the table, whatever its types.
    servers = Servers(lambda source: task.endpoints[source or "target"])
    with contextlib.closing(servers), task.sources["one"].connect() as up:
        for name, record in Checkpoints(servers, task.config(), (), print).tables()["one"].items():
            shard, schema = Shard("one", name), parse_create_table(record.definition)
            how = comparison.Comparison.of(
                comparison.Side(source=None, table=record.target, schema=schema), {shard: record}
            )
            reader, (side,), rows = (
                Reader(servers, how),
                how.shards,
                RowReader(how.shards[0].schema),
            )
            images = list(rows.read(up, f"SELECT {rows.select_list} FROM {shard.table.sql}"))
            small = [image for image in images if sum(map(len, image)) < 10_000]
            identities, digests = reader.identities(side, small), reader.digests(side, small)
            stored = reader.rows_of(side, set(identities.values())) if small else {}
            assert all(digests[image] in stored.get(identities[image], ()) for image in small), (
                shard
            )


NEAR_MISSES = [
    ("FLOAT", "1.0000001", "1.0000002"),
    *(
        ("DOUBLE", f"{value:.17e}", f"{math.nextafter(value, 0):.17e}")
        for value in (
            -1.2345678901234567 * 10.0**power for power in (-300, -14, -5, -3, 0, 15, 300)
        )
    ),
    ("DOUBLE", "0e0", "-0e0"),
    ("DECIMAL(65,30)", "1", "1.000000000000000000000000000001"),
    ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551614"),
    ("BIT(64)", "18446744073709551615", "18446744073709551614"),
    ("VARCHAR(9)", "NULL", "''"),
    ("VARCHAR(9)", "NULL", "'N'"),
    ("VARCHAR(9)", "'a'", "'a '"),
    ("VARCHAR(9)", "'e'", "'é'"),
    ("VARCHAR(9)", "'😀'", "'😁'"),
    ("VARCHAR(9) CHARSET latin1", "_latin1 X'81'", "_latin1 X'8d'"),
    ("VARBINARY(9)", "X'00'", "X'0000'"),
    ("TEXT", "NULL", "''"),
    ("LONGBLOB", "REPEAT('a', 300000)", "CONCAT(REPEAT('a', 299999), 'b')"),
    ("JSON", "NULL", "'null'"),
    ("JSON", "'[1]'", "'[1.0]'"),
    ("JSON", "JSON_ARRAY(1.5)", "JSON_ARRAY(1.5e0)"),
    ("JSON", "JSON_OBJECT('a', DATE '2020-01-02')", "JSON_OBJECT('a', '2020-01-02')"),
    ("TIMESTAMP(6) NULL", "'2020-01-02 03:04:05.000001'", "'2020-01-02 03:04:05.000002'"),
    ("TIME(6)", "'-00:00:00.000001'", "'00:00:00.000001'"),
    ("SET('a','b')", "''", "NULL"),
    ("ENUM('a','b')", "'a'", "'b'"),
    ("GEOMETRY", "POINT(1, 1)", "ST_SRID(POINT(1, 1), 4326)"),
]


@pytest.mark.full
def test_the_smallest_change_to_any_type_is_found(task, monkeypatch):
    monkeypatch.setattr(verifier.findings, "MOST_EXAMPLES", 99)
    columns = ", ".join(f"c{i} {kind}" for i, (kind, *_) in enumerate(NEAR_MISSES))
    task.sql(f"CREATE TABLE t (id INT PRIMARY KEY, {columns}, x CHAR(3), y CHAR(3))")
    for i, (_, value, _) in enumerate(NEAR_MISSES):
        task.sql(f"INSERT INTO t (id, c{i}) VALUES ({i}, {value})")
    task.sql("INSERT INTO t (id, x, y) VALUES (98, 'a,', 'b'), (99, 'a', NULL)")
    task.start().synced()
    assert verify(task).outcome is Outcome.MATCH
    for i, (*_, other) in enumerate(NEAR_MISSES):
        # Not an UPDATE, which skips a JSON value that compares as equal.
        task.downstream(
            f"DELETE FROM t WHERE id = {i}", f"INSERT t (id, c{i}) VALUES ({i}, {other})"
        )
    task.downstream("UPDATE t SET x = 'a', y = ',b' WHERE id = 98")
    task.downstream("UPDATE t SET x = NULL, y = 'a' WHERE id = 99")
    changed = {f"id={i}": "Changed" for i in (*range(len(NEAR_MISSES)), 98, 99)}
    assert found(verify(task))["t"] == changed


ODD_KEYS = {
    "DATE": "'0000-00-00', '2020-00-00', '2020-02-30', '9999-12-31'",
    "DATETIME(2)": "'0000-00-00', '2020-00-01 01:02:03.45', '2020-02-31'",
    "TIMESTAMP(3)": "'0000-00-00', '1971-01-01 00:00:00.001', '2038-01-01'",
    "TIME(1)": "'-838:59:59', '-00:00:00.1', '00:00:00', '100:00:00'",
    "YEAR": "0, 1901, 2000, 2155",
    "DECIMAL(40,20) ZEROFILL": "0, 1.00000000000000000001, 1.00000000000000000002",
    "BIGINT UNSIGNED": "0, 18446744073709551614, 18446744073709551615",
    "BINARY(3)": "'', X'00ff', X'5c27', ' '",
    "CHAR(3) CHARSET utf16": "'', 'a', '😀', X'0027'",
    "VARCHAR(3) CHARSET ucs2": "'', 'a ', 'é'",
    "VARCHAR(3) CHARSET utf8mb3": "'', 'a ', 'é'",
    "VARCHAR(3) CHARSET sjis": "'', X'955c', X'5c', X'8740'",
    "VARCHAR(3) CHARSET ascii": "'', X'00', 'a'",
}


@pytest.mark.full
def test_a_differing_row_is_found_again_by_a_key_of_any_type(task, monkeypatch):
    """One that no side gave back by its key would pass for equal."""
    monkeypatch.setattr(search, "CHUNK_ROWS", 1)
    task.sql("SET sql_mode = 'ALLOW_INVALID_DATES'")
    for i, (kind, keys) in enumerate(ODD_KEYS.items()):
        rows = ", ".join(f"({key}, 0)" for key in keys.split(", "))
        task.sql(f"CREATE TABLE t{i} (k {kind} KEY, v INT)", f"INSERT INTO t{i} VALUES {rows}")
    task.start().synced()
    task.downstream("SET sql_mode = 'ALLOW_INVALID_DATES'")
    task.downstream(*(f"UPDATE t{i} SET v = 1" for i in range(len(ODD_KEYS))))
    assert {table: list(rows.values()) for table, rows in found(verify(task)).items()} == {
        f"t{i}": ["Changed"] * len(keys.split(", ")) for i, keys in enumerate(ODD_KEYS.values())
    }


@pytest.mark.full
@pytest.mark.parametrize("charset", ["latin1", "utf8mb4"])
def test_a_wider_target_matches(task, small_chunks, charset):
    columns = (
        "k VARCHAR(9) CHARSET {}, d {}, i {}, f {}, n DECIMAL({}), t TIME({}), b {}, e ENUM({}), "
        "PRIMARY KEY (k, d)"
    )
    narrow = (charset, "DATE", "INT(5) ZEROFILL", "FLOAT", "5,1", 0, "BIT(9)", "'a'")
    wide = ("utf8mb4", "DATETIME(3)", "DECIMAL(20,2)", "DOUBLE", "9,3", 4, "INT", "'a','b'")
    task.sql(f"CREATE TABLE t ({columns.format(*narrow)})")
    task.downstream(f"CREATE TABLE t ({columns.format(*wide)}, own INT DEFAULT 7)")
    key = "CONCAT(ELT(n % 4 + 1, 'a', 'Z', 'å', '_'), n % 5), DATE '2020-01-01' + INTERVAL n DAY"
    task.fill("t", 200, values=f"{key}, n, n / 7, n / 2, '01:02:03', n, 'a'")
    task.start().synced()
    assert (verify(task).outcome, verify(task).rows) == (Outcome.MATCH, 200)
    task.downstream("UPDATE t SET n = n + 0.001 WHERE i = 2")
    assert found(verify(task)) == {"t": {"k='å2', d='2020-01-03 00:00:00.000000'": "Changed"}}


def test_duplicates_in_a_table_without_a_key_do_not_cancel_out(task, small_chunks):
    task.sql("CREATE TABLE t (a INT, b VARCHAR(9))", "CREATE TABLE u (k BLOB, PRIMARY KEY (k(4)))")
    task.fill("t", 60, values="n % 10, NULL")
    task.fill("u", 9, values="n")
    task.start().synced()
    assert verify(task).outcome is Outcome.MATCH
    task.downstream(
        "DELETE FROM t WHERE a = 1 LIMIT 2",
        "INSERT INTO t VALUES (2, NULL), (2, NULL), (77, 'x'), (77, 'x')",
        "DELETE FROM u WHERE k = '3'",
    )
    differences = found(verify(task))
    assert sorted(differences["t"].values()) == ["Extra", "Extra", "Missing"]
    assert all(key.startswith("a row with the digest") for key in differences["t"])
    assert differences["u"] == {"k=0x33": "Missing"}


@pytest.mark.full
def test_a_table_merged_from_two_sources(
    make_task, source, source2, etcd_link, unique, small_chunks
):
    task = make_task({"s1": source, "s2": source2}, etcd=etcd_link, tables=merge_rules(unique))
    for remainder, (on, table) in enumerate([("s1", "t1"), ("s2", "t1"), ("s2", "t2")]):
        task.create(table, on=on)
        task.fill(table, 100, values=f"3 * n + {remainder}, 'v'", on=on)
    task.start().synced()
    assert (verify(task).outcome, verify(task).rows) == (Outcome.MATCH, 300)
    task.downstream(
        "INSERT INTO merged VALUES (-5, 'v'), (9999, 'v')",
        "DELETE FROM merged WHERE id = 152",
        "UPDATE merged SET v = 'w' WHERE id = 30",
    )
    tally = verify(task)
    differences = {"id=-5": "Extra", "id=9999": "Extra", "id=152": "Missing", "id=30": "Changed"}
    assert found(tally) == {"merged": differences}
    holders = {row.key: row.sources for row in tally.findings[0].examples}
    assert holders["id=152"] == (f"s2: `{unique}`.`t2`",)

    task.sql("ALTER TABLE t1 ADD COLUMN only_here INT", on="s1")
    task.reload()
    assert verify(task.synced()).outcome is Outcome.MATCH
    task.downstream("UPDATE merged SET only_here = 1 WHERE id = 30")
    assert found(verify(task)) == {"merged": {"id=30": "Changed"}}


@pytest.mark.full
def test_rows_that_a_filter_makes_differ_are_called_out(make_task, unique):
    filters = [
        {"match": {"schema": unique, "table": table}, "ignoreEvents": [table.capitalize()]}
        for table in ("insert", "update", "delete")
    ]
    task = make_task(filters=filters)
    for table in ("`insert`", "`update`", "`delete`"):
        task.create(table, 5)
    task.start().synced()
    task.sql("INSERT INTO `insert` VALUES (6, '')", "UPDATE `update` SET v = '' WHERE id = 1")
    task.sql("DELETE FROM `delete` WHERE id = 2")
    tally = verify(task)
    assert (tally.outcome, tally.filtered_rows) == (Outcome.FILTERED, 3)
    task.downstream("DELETE FROM `delete` WHERE id = 3")
    tally = verify(task)
    assert (tally.outcome, tally.different_rows) == (Outcome.DIFFERENT, 1)
    assert found(tally) == {
        "insert": {"id=6": "Missing by a filter"},
        "update": {"id=1": "Changed by a filter"},
        "delete": {"id=2": "Extra by a filter", "id=3": "Missing"},
    }


def test_live_writes_raise_no_alarm_and_hide_no_difference(task, small_chunks):
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT, f FLOAT, j JSON, s VARCHAR(9))")
    task.sql("CREATE TABLE heap (n INT, j JSON)", "INSERT INTO heap VALUES (0, '[0]')")
    task.fill("t", 100, values="n, 0, 0, NULL, ''")
    task.start().synced()

    def write(connection, n):
        values = f"n = {n}, f = {n} / 7, j = JSON_ARRAY({n}.5, NOW()), s = 'é{n % 2}'"
        connection.execute(f"UPDATE t SET {values} WHERE id IN (1, {2 + n % 50})")
        connection.execute(f"UPDATE heap SET n = {n}")
        come, go = "INSERT INTO t (id) VALUES (500)", "DELETE FROM t WHERE id = 500"
        connection.execute(come if n % 2 else go)

    with task.writing(write):
        for _ in range(2):
            tally = verify(task)
            assert tally.outcome is Outcome.MATCH, tally.findings
        task.downstream("UPDATE t SET n = 1 WHERE id = 77")
        assert found(verify(task)) == {"t": {"id=77": "Changed"}}


@pytest.mark.full
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_row_that_comes_and_goes_between_the_reads_is_no_difference(task, monkeypatch, key):
    """The source never has the row when it is read, and the target always has."""
    task.sql(f"CREATE TABLE t (id INT {key})", "INSERT INTO t VALUES (1)")
    task.start().synced()

    def come():
        task.sql("INSERT INTO t VALUES (2)")
        task.synced().stop()
        task.sql("DELETE FROM t WHERE id = 2")

    before(monkeypatch, search.Search, "stretches", come)
    before(monkeypatch, recheck.Rechecker, "_round", task.start)
    before(monkeypatch, Servers, "target_snapshot", come)
    before(monkeypatch, verifier.findings, "with_rows", task.start)
    monkeypatch.setattr(recheck, "ROUNDS", 1)
    tally = verify(task)
    assert tally.different_rows == 0
    # With a key the binlog tells what the row was. Without, it only tells that it was written.
    assert (tally.outcome, tally.undecided_rows) == (("Match", 0) if key else ("Inconclusive", 1))


@pytest.mark.full
def test_a_cascade_that_the_target_has_yet_to_make_is_no_difference(task, monkeypatch):
    """The binlog shows nothing of the child table."""
    task.create("z", 3)
    task.sql(
        "CREATE TABLE child (id INT KEY, FOREIGN KEY (id) REFERENCES z (id) ON DELETE CASCADE)"
    )
    task.fill("child", 3, values="n")
    task.start().synced().stop()
    monkeypatch.setattr(Checkpoints, "catch_up", once_skipped(Checkpoints.catch_up))
    task.sql("DELETE FROM z WHERE id = 2")
    before(monkeypatch, recheck.Rechecker, "_round", task.start)
    tally = verify(task)
    assert (tally.outcome, tally.rows, list(task.runs)) == (Outcome.MATCH, 4, ["one"])


def once_skipped(method):
    calls = itertools.count()
    return lambda *arguments: next(calls) and method(*arguments)


@pytest.mark.full
def test_a_table_that_is_altered_meanwhile_is_compared_again(task, monkeypatch):
    task.create("t", 5)
    task.start().synced()
    statements = ["ALTER TABLE t DROP COLUMN v"]
    before(
        monkeypatch, search.Search, "stretches", lambda: statements and task.sql(statements.pop())
    )
    tally = verify(task)
    assert (tally.outcome, tally.rows, statements) == (Outcome.MATCH, 5, [])


@pytest.mark.full_after_first
@pytest.mark.parametrize("ignored", ["CreateIndex", "CreateTable"])
def test_what_cannot_be_compared_is_never_a_match(make_task, unique, ignored):
    task = make_task(filters=[{"match": {"schema": unique}, "ignoreEvents": [ignored]}])
    task.create("lost", 1)
    task.start().synced()
    task.downstream("DROP TABLE lost")
    task.sql("SET sql_log_bin = 0", "CREATE TABLE unlogged (id INT)")
    tally = verify(task)
    assert (tally.outcome, tally.unchecked_tables) == (Outcome.INCONCLUSIVE, 2)
    lost, unlogged = (finding.unchecked for finding in tally.findings)
    assert "the target has no such table" in lost
    assert "has not copied one:" in unlogged


@pytest.mark.full
def test_a_column_that_the_task_never_saw_is_never_a_match(make_task):
    task = make_task(mode="Full")
    task.create("t", 2)
    task.start().finished()
    task.sql("ALTER TABLE t ADD late INT DEFAULT 7, ADD derived INT AS (id + 1)")
    tally = verify(task)
    assert (tally.outcome, tally.rows) == (Outcome.INCONCLUSIVE, 2)
    assert tally.findings[0].unchecked == "the columns `late`, which the task has not copied"


@pytest.mark.full
def test_a_filtered_column_is_named_with_the_reason():
    name = TableName("db", "t")
    narrow, wide = (
        f"CREATE TABLE `t` (\n  `id` int NOT NULL{more}\n) ENGINE=InnoDB DEFAULT CHARSET=latin1"
        for more in ("", ",\n  `c` int DEFAULT NULL")
    )
    record = TableRecord(phase=Phase.LIVE, target=name, definition=narrow)
    shards = {
        Shard("one", name): record.but(definition=wide, omitted=("c",)),
        Shard("two", name): record,
    }
    for target, unchecked in [
        (narrow, "`c`, which a filter has kept from the target"),
        (wide, ""),
    ]:
        side = comparison.Side(source=None, table=name, schema=parse_create_table(target))
        assert comparison.Comparison.of(side, shards).unchecked == unchecked


@pytest.mark.full
def test_an_emptied_table_ends_its_search_early(task, monkeypatch, small_chunks):
    monkeypatch.setattr("dm_operator.replication.verify.sweep.SUSPECTS_AT_ONCE", 20)
    monkeypatch.setattr("dm_operator.replication.verify.sweep.ENOUGH_DIFFERENCES", 40)
    task.create("t", 500)
    task.start().synced()
    task.downstream("TRUNCATE t")
    (finding,) = verify(task).findings
    assert (finding.different_rows, len(finding.examples)) == (40, 10)
    assert "more rows may differ" in finding.note


@pytest.mark.full
def test_it_carries_on_after_the_last_table_that_was_reported(make_task, monkeypatch):
    monkeypatch.setattr(verifier, "_REPORT_SECONDS", 0)
    task = make_task(mode="Full")
    for table in "abc":
        task.create(table, 5)
    task.start().finished()
    task.downstream("DELETE FROM a WHERE id = 1", "DELETE FROM c WHERE id = 3")
    heard = reports(task)
    halfway = next(report for report in heard if report.tally.tables == 2)
    planned = []
    before(monkeypatch, comparison.Comparison, "of", lambda: planned.append(1))
    before(monkeypatch, Checkpoints, "of", pytest.fail)  # a Full task has no position to read
    assert (reports(task, halfway)[-1], len(planned)) == (heard[-1], 1)
    assert found(heard[-1].tally) == {"a": {"id=1": "Missing"}, "c": {"id=3": "Missing"}}
    assert "since it finished" in heard[-1].tally.findings[0].note
