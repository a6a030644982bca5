"""A source that is not what the task assumes. The numbers are those of cases/silent-faults.md."""

import dataclasses
import itertools
import struct
import time
import zlib

import pytest

from dm_operator.mysql.binlog.stream import current_position
from dm_operator.problem import Problem
from dm_operator.sandbox.mysql import MySQLServer
from tests.support.proxy import Proxy
from tests.support.replication import advised, follow
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def own_source(start_module_mysql):
    """For the tests that reset it or change its settings, and put them back."""
    return start_module_mysql()


def refusal(task, old=None):
    with pytest.raises(Problem) as raised:
        task.precheck(old)
    return raised.value


def insert_singly(task, ids):
    task.sql(*(f"INSERT INTO t VALUES ({n}, 'later')" for n in ids))


@pytest.mark.full_after_first
@pytest.mark.parametrize("moment", ["paused", "paused right after the load", "running"])
def test_1_a_reset_binlog_stops_the_task_for_good(make_task, own_source, moment):
    task = make_task({"one": own_source})
    task.sql("RESET BINARY LOGS AND GTIDS")
    task.create("t", 3)
    task.start().synced()
    if moment != "paused right after the load":
        insert_singly(task, [4])
        task.synced()
    if moment != "running":
        task.stop()
    # A file's time is in seconds, and with no transaction read it is all that the task has.
    began = task.on().value("SELECT UNIX_TIMESTAMP()")
    eventually(lambda: task.on().value("SELECT UNIX_TIMESTAMP()") > began)
    task.sql("RESET BINARY LOGS AND GTIDS")
    insert_singly(task, range(10, 40))
    if moment == "running":
        task.failure()
    assert task.restart().failure().reason == "SourceChanged"

    task.sql("FLUSH BINARY LOGS", "PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY")
    assert "reload.serial" in task.restart().failure().message
    assert refusal(task).reason == "SourceChanged"
    task.reload().assert_equal()


@pytest.mark.full_after_first
@pytest.mark.parametrize("runs", ["afterwards", "throughout", "while it is off"])
def test_2_transactions_without_gtids_arrive(make_task, own_source, runs):
    """A server sends only one kind of transaction when gtid_mode is ON or OFF."""
    task = make_task({"one": own_source})
    task.create("t", 3)
    task.create("u", 3)
    task.start(retry=True).synced().sql("DELETE FROM u WHERE id = 1")
    task.synced()
    if runs != "throughout":
        task.stop()
    steps = ["ON_PERMISSIVE", "OFF_PERMISSIVE", "OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"]
    for number, mode in enumerate(steps, 10):
        task.sql(f"SET GLOBAL gtid_mode = {mode}")
        insert_singly(task, [number])
        if mode == "OFF":
            task.sql("DELETE FROM t WHERE id = 2", "ALTER TABLE u ADD c INT DEFAULT 4")
            task.create("new", 2)
            if runs == "while it is off":
                task.start().assert_equal()
                task.stop()
    task.restart().assert_equal()


@pytest.mark.full
@pytest.mark.parametrize("option", ["binlog-ignore-db", "binlog-do-db"])
def test_3_a_binlog_that_hides_a_selected_database(make_task, start_mysql, unique, option):
    hidden = unique if "ignore" in option else "another"
    task = make_task({"one": start_mysql(options={option: hidden})})
    task.create("t", 3)
    assert f"--{option}" in refusal(task).message
    assert f"--{option}" in task.start().failure().message


@pytest.mark.full
def test_3_changes_hidden_for_a_while_are_found_afterwards(make_task, scratch, unique):
    with MySQLServer(scratch / unique) as server:
        task = make_task({"one": server})
        task.create("t", 3)
        task.start().synced().close()
        server.stop()
        server.command.append(f"--binlog-ignore-db={unique}")
        server.start()
        task.sql(f"INSERT INTO {unique}.t VALUES (9, 'hidden')")
        assert task.start().failure().reason == "SourceMisconfigured"
        task.close()
        server.stop()
        server.command.pop()
        server.start()
        assert "left changes out" in task.start().diverged()
        task.reload("t").assert_equal()
        task.close()


def test_4_one_address_for_two_servers(task, source, source2):
    task.create("t", 3)
    with source2.connect() as other, Proxy(source.port) as proxy:
        other.execute(f"CREATE DATABASE {task.db}")
        other.execute(f"CREATE TABLE {task.db}.t (id INT PRIMARY KEY, v VARCHAR(40))")
        for root in (task.on(), other):
            root.execute(f"CREATE USER {task.db} IDENTIFIED BY 'same'")
            root.execute(f"GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {task.db}")
        login = {"port": proxy.port, "user": task.db, "password": "same"}
        task.endpoints["one"] = dataclasses.replace(task.endpoints["one"], **login)
        ports = itertools.chain([source.port] * 3, itertools.repeat(source2.port))
        proxy.route = lambda: next(ports)
        assert task.start().failure().reason == "SourceNotOneServer"
        proxy.route = lambda: source.port
        task.restart().assert_equal()


@pytest.mark.full
def test_5_a_replica_that_has_stopped_is_not_caught_up(make_task, start_mysql, unique):
    primary, replica = start_mysql(), start_mysql()
    with follow(replica, primary) as root, primary.connect() as writer:
        task = make_task({"one": replica})
        writer.execute(f"CREATE DATABASE IF NOT EXISTS {unique}")
        writer.execute(f"CREATE TABLE {unique}.t (id INT PRIMARY KEY)")
        task.start().synced()
        root.execute("STOP REPLICA SQL_THREAD")
        asked = time.monotonic()
        writer.execute(f"INSERT INTO {unique}.t VALUES (1)")
        cause = task.wait(lambda progress: progress.concerns.behind).concerns.behind
        assert (cause.reason, task.run.last.caught_up_at < asked) == ("SourceNotReplicating", True)
        root.execute(advised(cause.message, "Run ").removesuffix(" there"))
        eventually(lambda: root.rows(f"SELECT * FROM {unique}.t"))
        task.assert_equal()


@pytest.mark.parametrize("pattern", ["table", "schema"])
def test_6_an_account_that_sees_only_some_tables(task, pattern):
    task.create("seen", 1)
    task.create("unseen", 1)
    if pattern == "schema":
        task.spec["tables"][0]["from"]["schema"] += "*"
    account = task.endpoints["one"] = dataclasses.replace(task.endpoints["one"], user=task.db)
    task.on().execute(f"CREATE USER {task.db} IDENTIFIED BY %s", [account.password])
    task.sql(
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {task.db}",
        f"GRANT SELECT ON {task.db}.{'seen' if pattern == 'table' else '*'} TO {task.db}",
    )
    assert refusal(task).reason == "MissingPrivileges"
    task.sql(advised(task.start().failure().message, "Run there: "))
    task.restart().assert_equal()


HELPERS = ["_t_old", "_t_gho", "_t_ghc", "_t_new", "_t_del", "__t_new"]


@pytest.mark.full
@pytest.mark.parametrize("made", ["before", "during", "during and empty", "during and altered"])
def test_7_real_tables_with_the_names_of_helpers(task, made):
    task.create("t", 2)
    if made != "before":
        task.start().synced()
    for name in HELPERS:
        task.sql(f"CREATE TABLE {name} LIKE t")
        task.sql(*[f"ALTER TABLE {name} ADD INDEX (v)"] * ("altered" in made))
        task.sql(*[f"INSERT INTO {name} VALUES (7, '{name}')"] * ("empty" not in made))
    if made == "before":
        task.start()
    elif "and" in made:  # only time tells these from a tool's
        task.downstream()
        eventually(lambda: len(task.rows("SHOW TABLES")), equals=1 + len(HELPERS))
    task.assert_equal()


@pytest.mark.full
def test_7_a_leftover_is_not_merged_unless_a_rule_names_it(make_task, etcd_link, unique):
    rule = {"from": {"schema": unique}, "to": {"table": "merged"}}
    task = make_task(etcd=etcd_link, tables=[rule])
    task.create("tb_1", 2)
    task.create("_tb_1_gho", 2, first=11)
    assert "names it in full" in refusal(task).message
    assert "names it in full" in task.start().failure().message
    task.restart(tables=[rule | {"from": {"schema": unique, "table": "_tb_1_gho"}}, rule])
    assert task.synced().rows("SELECT id FROM merged") == [(1,), (2,), (11,), (12,)]


def test_8_rules_that_match_nothing_are_named(task):
    task.spec["tables"].append({"from": {"schema": task.db, "table": "odrers"}})
    task.spec["exclude"] = [{"schema": task.db, "table": "tpm_*"}]
    task.spec["filters"] = [{"match": {"schema": task.db}, "ignoreEvents": ["Delete"]}]
    assert task.start().synced().run.last.concerns.selects_nothing
    task.create("orders")
    wanted = ("spec.tables[1]", "spec.exclude[0]")
    last = task.wait(lambda progress: progress.concerns.unmatched == wanted)
    assert not task.synced().run.last.concerns.selects_nothing, last


def test_a_table_that_the_binlog_did_not_bring_is_copied(task):
    task.create("t", 1)
    task.start().synced().sql("SET sql_log_bin = 0")
    task.create("unlogged", 3)
    eventually(lambda: task.noticed("Backfilling"))
    task.assert_equal()


@pytest.mark.full
def test_a_column_that_the_binlog_did_not_bring_is_copied(task):
    task.create("t", 3)
    task.start().synced().sql("SET sql_log_bin = 0", "ALTER TABLE t ADD c INT DEFAULT 7")
    eventually(lambda: task.noticed("Backfilling"))
    task.assert_equal()


@pytest.mark.full
def test_9_a_statement_that_failed_part_way(make_task, own_source):
    """MySQL 8 logs few such, so the binlog of one that did nothing is given an error code."""
    task = make_task({"one": own_source})
    task.create("t", 3)
    task.start().synced().stop()
    task.sql("TRUNCATE t", "SET sql_log_bin = 0")
    task.fill("t", 2)
    file = own_source.data / current_position(task.on()).file
    *_, (_, start, _, _, end, _) = task.on().rows(f"SHOW BINLOG EVENTS IN '{file.name}'")
    event = bytearray(file.read_bytes()[start : end - 4])
    event[28:30] = struct.pack("<H", 1317)
    with file.open("r+b") as binlog:
        binlog.seek(start)
        binlog.write(event + struct.pack("<I", zlib.crc32(event)))
    task.start().assert_equal()
