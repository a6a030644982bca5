"""`kubectl dm repair`, overrides and resumed verifications, beside a real replicator."""

import re
from collections import Counter

import pytest
import yaml

from dm_operator.api.status import Outcome
from dm_operator.problem import Problem
from dm_operator.replication.verify import search, sweep, verifier
from tests.servers import tidb
from tests.support.replication import compare, merge_rules, repaired


def test_only_the_ranges_that_differ_are_rewritten_while_the_source_is_written(task, monkeypatch):
    monkeypatch.setattr(search, "LEAF_ROWS", 20)
    task.create("t", 5000)
    task.start().synced().restart().synced()
    task.downstream(
        "DELETE FROM t WHERE id = 7",
        "UPDATE t SET v = 'wrong' WHERE id = 2500",
        "INSERT INTO t VALUES (9999, 'extra')",
    )
    assert compare(task).different_rows == 3
    task.diverged()
    writes = []

    def write(db, n):
        writes.append(db.execute(f"UPDATE t SET v = '{n}' WHERE id = {2490 + n % 9}"))

    with task.writing(write):
        assert repaired(task) == {"t": (1, 1, 1)}
    task.assert_equal()
    assert task.run.last.applied_rows - len(writes) < 100
    assert not task.run.last.concerns.divergence


@pytest.mark.full
def test_a_parent_is_repaired_without_a_cascade_and_own_columns_stay(task):
    task.create("p", 30)
    task.sql(
        "CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) "
        "ON DELETE CASCADE)"
    )
    task.fill("c", 30, values="n, n")
    task.create("own", 30)
    task.start().synced()
    task.downstream(
        "UPDATE p SET v = 'wrong' WHERE id = 3",
        "DELETE FROM p WHERE id = 4",
        "ALTER TABLE own ADD mine INT",
        "UPDATE own SET mine = id, v = IF(id = 5, 'wrong', v)",
        "INSERT INTO own VALUES (77, 'extra', 77)",
    )
    assert repaired(task) == {"p": (1, 1, 0), "c": (1, 0, 0), "own": (0, 1, 1)}
    task.assert_equal("p", "c")
    assert task.rows("SELECT * FROM own") == task.on().rows("SELECT *, id FROM own")


def test_a_merged_table_keeps_the_rows_of_its_other_shards(make_merge):
    task = make_merge().task
    task.start().synced()
    wanted = task.rows("SELECT * FROM merged")
    task.downstream(
        "DELETE FROM merged WHERE id = 1",
        "UPDATE merged SET a = 0 WHERE id = 3",
        "INSERT INTO merged VALUES (4, 0, 0)",
    )
    assert repaired(task, "t2") == {"merged": (1, 1, 1)}
    assert task.rows("SELECT * FROM merged") == wanted


@pytest.mark.parametrize("merged", [False, True])
def test_rows_without_a_key_are_repaired_by_their_number(make_task, etcd_link, unique, merged):
    task = make_task(etcd=etcd_link, **({"tables": merge_rules(unique)} if merged else {}))
    name = "merged" if merged else "t"
    task.sql("CREATE TABLE t (a INT, b TEXT)")
    task.fill("t", 30, values="n % 10, 'é'")
    task.start().synced()
    task.downstream(
        f"DELETE FROM {name} WHERE a = 1 LIMIT 2", f"INSERT INTO {name} VALUES (2, 'é'), (77, NULL)"
    )
    assert repaired(task) == {name: (2, 0, 2)}
    assert Counter(task.rows(f"SELECT * FROM {name}")) == Counter(task.on().rows("TABLE t"))


@pytest.mark.full
def test_rows_that_hold_each_others_unique_values_are_repaired(make_task, etcd_link, unique):
    task = make_task(etcd=etcd_link, tables=merge_rules(unique))
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, u INT UNIQUE)")
    task.fill("t", 9, values="n, n")
    task.start().synced()
    task.downstream("DELETE FROM merged WHERE id < 3", "INSERT INTO merged VALUES (1, 2), (2, 1)")
    assert repaired(task) == {"merged": (0, 2, 0)}


def test_a_named_table_alone_is_compared_and_an_unknown_one_is_refused(task):
    task.create("t", 3)
    task.create("u", 5)
    task.start().synced().downstream("DELETE FROM t WHERE id = 2")
    tally = compare(task, "u")
    assert (tally.outcome, tally.tables, tally.rows) == (Outcome.MATCH, 1, 5)
    with pytest.raises(Problem, match=r"no table \w+\.typo"):
        compare(task, "typo")


def test_a_verification_goes_on_from_the_middle_of_a_table(task, monkeypatch):
    monkeypatch.setattr(search, "CHUNK_ROWS", 100)
    monkeypatch.setattr(sweep, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(verifier, "_REPORT_SECONDS", 0)
    task.create("t", 1000)
    task.start().synced()
    last = []

    def die_halfway(said):
        last[:] = [said]
        if said.rows >= 500:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        compare(task, report=die_halfway)
    task.downstream("UPDATE t SET v = 'wrong' WHERE id IN (50, 950)")
    tally = compare(task, so_far=last[0])
    assert (tally.rows, [row.key for row in tally.findings[0].examples]) == (1000, ["id=950"])


def overridden(task, **action):
    """Paste what the failure offers."""
    failure = task.failure()
    offered = yaml.safe_load(re.search(r"overrides: \[.*?\]", failure.message)[0])["overrides"]
    assert offered == [{"at": failure.at, "skip": True}]
    task.overrides += [{"at": failure.at, **action}] if action else offered
    return task.restart()


@pytest.mark.full
@pytest.mark.parametrize("gtid_mode", ["ON", "OFF"])
def test_an_override_skips_one_transaction_and_never_another(make_task, start_mysql, gtid_mode):
    task = make_task(
        {"one": start_mysql(options={"gtid_mode": "OFF"})} if gtid_mode == "OFF" else None
    )
    task.create("t", 1)
    task.start().synced().stop()
    task.downstream("INSERT INTO t VALUES (3, 'in the way')")
    task.sql(
        *(f"INSERT INTO t VALUES {rows}" for rows in ("(2, '')", "(3, ''), (4, '')", "(5, '')"))
    )
    overridden(task.start()).synced()
    assert task.rows("SELECT id FROM t") == [(1,), (2,), (3,), (5,)]
    assert compare(task).outcome is Outcome.FILTERED
    assert repaired(task) == {"t": (1, 1, 0)}

    task.sql("DELETE FROM t WHERE id = 4", "INSERT INTO t VALUES (4, 'again')")
    task.restart().assert_equal()
    task.reload().assert_equal()


@tidb.stops_at_refused_ddl
def test_an_override_replaces_one_ddl(task):
    task.create("t", 2)
    task.start().synced()
    task.downstream("ALTER TABLE t ADD INDEX taken (v)")
    task.sql(
        "INSERT INTO t VALUES (3, 'before')",
        "ALTER TABLE t ADD n INT DEFAULT 4, ADD INDEX taken (n)",
        "INSERT INTO t VALUES (4, 'after', 5)",
        "ALTER TABLE t ADD later INT",
    )
    overridden(task, replaceWith=[f"ALTER TABLE {task.db}.t ADD n INT DEFAULT 4"]).synced()
    assert task.rows("TABLE t") == task.on().rows("TABLE t")
    assert compare(task).outcome is Outcome.MATCH


@pytest.mark.full
@tidb.stops_at_refused_ddl
def test_a_skipped_ddl_is_still_tracked_and_a_statement_can_be_skipped(task):
    task.create("t", 2)
    task.start().synced()
    task.downstream("ALTER TABLE t ADD n INT FIRST")
    task.sql("ALTER TABLE t ADD n INT", "INSERT INTO t VALUES (3, 'after', 5)")
    overridden(task).synced()
    task.sql("SET binlog_format = 'STATEMENT'", "DELETE FROM t WHERE id = 9")
    task.sql("SET binlog_format = 'ROW'", "UPDATE t SET n = 1 WHERE id = 1")
    overridden(task).synced()
    assert task.rows("SELECT id, v, n FROM t") == task.on().rows("TABLE t")


@pytest.mark.full
@tidb.stops_at_refused_ddl
def test_a_replacement_that_fills_a_column_differently_is_mended(task):
    task.create("t", 2)
    task.start().synced()
    task.downstream("CREATE TABLE other (n INT, CONSTRAINT taken CHECK (n > 0))")
    task.sql("ALTER TABLE t ADD n INT DEFAULT 4, ADD CONSTRAINT taken CHECK (n > 0)")
    overridden(task, replaceWith=[f"ALTER TABLE {task.db}.t ADD n INT"]).synced()
    assert task.rows("TABLE t") == task.on().rows("TABLE t")


def of_one_tenant(make_task, etcd_link, db, value, **spec):
    columns = {"add": [{"name": "tenant", "type": "CHAR(64)", "value": value, "inKey": True}]}
    rule = {"from": {"schema": db}, "to": {"table": "merged"}, "columns": columns}
    task = make_task(etcd=etcd_link, tables=[rule], **spec)
    task.create("t1", 2)
    task.create("t2", 2, first=3)
    return task.start().synced()


@pytest.mark.full
def test_a_repair_of_one_shards_own_column_deletes_no_row_of_another(make_task, etcd_link, unique):
    task = of_one_tenant(make_task, etcd_link, unique, "{schema}")
    task.sql("ALTER TABLE t1 ADD n INT")
    task.synced().downstream("UPDATE merged SET n = 9 WHERE id = 1")
    assert repaired(task) == {"merged": (0, 1, 0)}
    assert task.rows("SELECT id FROM merged ORDER BY 1") == [(1,), (2,), (3,), (4,)]


@pytest.mark.full
def test_a_repair_leaves_the_rows_that_a_former_filter_has_kept(make_task, etcd_link, unique):
    keep = {"match": {"schema": unique}, "ignoreEvents": ["TruncateTable"]}
    task = of_one_tenant(make_task, etcd_link, unique, "{table}", filters=[keep])
    task.sql("TRUNCATE t1", "INSERT t1 VALUES (7, 'new')")
    task.synced().restart(filters=[]).synced().downstream("DELETE FROM merged WHERE id = 7")
    compare(task, repair=True)
    assert task.rows("SELECT id FROM merged ORDER BY 1") == [(1,), (2,), (3,), (4,), (7,)]


@pytest.mark.full
@pytest.mark.parametrize("by_filter", [True, False])
def test_a_truncate_spares_the_kept_rows_of_a_like_shard(make_task, etcd_link, unique, by_filter):
    filters = [{"match": {"schema": unique}, "ignoreEvents": ["DropTable"]}] * by_filter
    task = of_one_tenant(make_task, etcd_link, unique, "{schema}", filters=filters)
    if by_filter:
        task.sql("DROP TABLE t1")
    else:
        task.restart(exclude=[{"schema": unique, "table": "t1"}])
    task.synced().sql("TRUNCATE t2")
    assert "name `" in (problem := task.failure()).message
    assert (problem.reason, len(task.rows("TABLE merged"))) == ("ReloadNeeded", 4)
    task.restart(reload={"serial": 1}).synced().sql("INSERT t2 VALUES (9, 'x')", "TRUNCATE t2")
    assert task.synced().rows("TABLE merged") == []
