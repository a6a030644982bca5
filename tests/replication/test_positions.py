"""Checkpoints, start positions, failover and lag."""

import itertools

import pytest

from dm_operator.mysql.binlog.parser import Parser
from dm_operator.mysql.binlog.stream import current_position
from dm_operator.problem import Problem
from dm_operator.replication.apply import applier
from tests.replication.test_load import held_up
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@pytest.mark.full
def test_a_commit_that_the_source_has_slept_through_arrives(task, monkeypatch):
    """MySQL 5.7 does that about once in 2,000 commits, if heartbeats are a millisecond apart."""
    asleep, feed = {}, Parser.feed

    def dozing(parser, data, more=False):
        is_heartbeat = data[4] == 27
        if is_heartbeat and not asleep:
            asleep[parser] = data
        if parser in asleep:
            return feed(parser, asleep[parser]) if is_heartbeat else ()
        return feed(parser, data, more)

    task.create("t", 1)
    task.start().synced().stop()
    monkeypatch.setattr(Parser, "feed", dozing)
    task.start()
    eventually(lambda: asleep)
    task.fill("t", 1, first=2)
    task.assert_equal()


def test_a_binlog_connection_cut_inside_a_large_transaction(task, source):
    task.sql("CREATE TABLE t (id INT, v VARCHAR(200))")
    task.start().synced().stop()
    task.fill("t", 50_000, values="n, REPEAT('x', 150)")
    with Proxy(source.port) as proxy:
        task.through(proxy)
        proxy.cut_after(6_000_000)
        task.start(retry=True).synced()
        assert proxy.cuts == 1
        assert task.run.retried
        assert task.rows("SELECT COUNT(*), COUNT(DISTINCT id) FROM t") == [(50_000, 50_000)]


@pytest.mark.full
def test_restart_inside_a_transaction_then_ddl_then_another_restart(task, monkeypatch):
    monkeypatch.setattr(applier, "BATCH_BYTES", 10_000)
    task.sql("CREATE TABLE t (id INT, v VARCHAR(40))")
    task.start().synced().stop()
    task.fill("t", 5000)
    with task.target.connect() as peek:
        peek.execute("SET transaction_isolation = 'READ-UNCOMMITTED'")
        task.on_commit = lambda: not peek.rows(f"SELECT 1 FROM {task.db}.t LIMIT 1")
        assert task.start().failure().reason == "LeaseLost"
    task.on_commit = lambda: True
    assert task.rows("SELECT * FROM t") == []
    task.restart().sql("ALTER TABLE t ADD c INT DEFAULT 1")
    task.synced().restart()
    task.sql(*(f"INSERT INTO t VALUES ({n}, 'later', 2)" for n in range(10)))
    task.assert_equal()


def test_a_commit_whose_reply_is_lost_is_not_repeated(task, target):
    task.sql("CREATE TABLE t (id INT)")
    with Proxy(target.port) as proxy:
        task.through(proxy, "target")
        task.start(retry=True).synced()
        armed = itertools.count()

        def lose_the_next_reply():
            if next(armed) % 5 == 0:
                proxy.cut_after(0)
            return True

        task.on_commit = lose_the_next_reply
        with task.writing(lambda connection, n: connection.execute(f"INSERT t VALUES ({n})")):
            eventually(lambda: task.run.check() or proxy.cuts >= 5)
        task.on_commit = lambda: True
        task.assert_equal()


@pytest.mark.full
def test_the_checkpoint_advances_when_only_other_tables_are_written(task, monkeypatch):
    assert applier.CHECKPOINT_SECONDS < 30
    monkeypatch.setattr(applier, "CHECKPOINT_SECONDS", 0.5)
    task.spec["exclude"] = [{"schema": "*", "table": "other"}]
    task.create("other")
    task.start().synced().sql("INSERT INTO other VALUES (1, '')")
    written = current_position(task.on())
    eventually(lambda: task.checkpoint().covers(written))


def test_a_purged_binlog_stalls_until_a_reload(make_task, start_mysql):
    task = make_task({"one": start_mysql()})
    task.create("t", 3)
    task.start().synced().stop()
    task.sql("ALTER TABLE t ADD c INT", "DELETE FROM t WHERE id = 1", "FLUSH BINARY LOGS")

    def purge():
        task.sql(f"PURGE BINARY LOGS TO '{current_position(task.on()).file}'")
        return len(task.on().rows("SHOW BINARY LOGS"))

    eventually(purge, equals=1)
    with pytest.raises(Problem, match=r"reload\.serial"):
        task.precheck()
    problem = task.start().failure()
    assert (problem.reason, problem.transient) == ("BinlogPurged", False)
    assert "reload.serial" in problem.message
    assert not any(progress.working for progress in task.run.history)
    task.spec["reload"] = {"serial": 1}
    task.precheck()
    task.restart().assert_equal()


@pytest.mark.full
def test_a_promoted_replica_takes_over_from_a_dead_primary(make_task, start_mysql):
    primary, replica = start_mysql(), start_mysql()
    task = make_task({"one": primary})
    up = primary.endpoint("dm")
    with replica.connect() as root:
        root.execute("FLUSH BINARY LOGS")
        root.execute(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = %s, SOURCE_PORT = %s, SOURCE_USER = %s, "
            "SOURCE_PASSWORD = %s, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1",
            [up.host, up.port, up.user, up.password],
        )
        task.sql("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
        task.start().synced().sql("INSERT INTO t VALUES (2)")
        task.synced().stop()
        task.sql("INSERT INTO t VALUES (3)")
        old, end = task.config(), current_position(task.on())

        task.sources["one"], task.endpoints["one"] = replica, replica.endpoint("dm")
        with pytest.raises(Problem, match="let it catch up"):
            task.precheck(old)
        assert task.start().failure().reason == "SourceChanged"

        root.execute("START REPLICA")
        eventually(lambda: current_position(root).covers(end))
        primary.kill()
        root.execute("STOP REPLICA")
        root.execute(f"INSERT INTO {task.db}.t VALUES (4)")
    task.precheck(old)
    assert task.restart().synced().rows("SELECT id FROM t") == [(1,), (2,), (3,), (4,)]


@pytest.mark.full
def test_lag_grows_while_the_target_is_blocked(task):
    task.create("t")
    assert task.start().synced().run.last.lag_seconds <= 1
    with held_up(task, "t"):
        task.sql(*(f"INSERT INTO t VALUES ({n}, '')" for n in range(300)))
        caught_up_at = task.wait(lambda progress: progress.lag_seconds >= 2).caught_up_at
        assert task.wait(lambda progress: progress.lag_seconds >= 4).caught_up_at == caught_up_at
    task.assert_equal()
    task.wait(lambda progress: progress.lag_seconds == 0)


def test_an_old_backlog_is_never_shown_as_caught_up_early(task):
    task.create("t")
    task.start().synced().stop()
    task.sql("SET timestamp = UNIX_TIMESTAMP() - 3600")
    task.sql(*(f"INSERT INTO t VALUES ({n}, '')" for n in range(500)))
    with held_up(task, "t"):
        task.restart(sync={"batchSize": 10}).wait(lambda progress: (progress.lag_seconds or 0) >= 2)
    task.assert_equal()
    assert {p.applied_rows for p in task.run.history if p.caught_up_at} == {500}


@pytest.mark.full_after_first
@pytest.mark.parametrize("by", ["gtid", "file"])
def test_incremental_starts_at_its_position_with_the_schema_of_that_time(task, by):
    task.create("t", 2)
    task.create("same")
    start = current_position(task.on())
    task.downstream("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40))")
    task.fill("t", 2, on="target")
    task.sql(
        "UPDATE t SET v = 'old schema'",
        "ALTER TABLE t ADD c INT DEFAULT 2 FIRST",
        "INSERT INTO t VALUES (7, 3, 'new schema')",
        "INSERT INTO same VALUES (1, 'unchanged table')",
        "CREATE TABLE later (id INT)",
        "INSERT INTO later VALUES (1)",
    )
    by_file = {"binlogFile": start.file, "binlogPosition": start.offset}
    task.start_from["one"] = {"gtidSet": str(start.gtids)} if by == "gtid" else by_file
    task.spec["mode"] = "Incremental"
    task.precheck()
    task.start().assert_equal()


@pytest.mark.full
def test_incremental_does_not_guess_a_schema(task):
    task.create("t")
    task.start_from["one"] = {"gtidSet": str(current_position(task.on()).gtids)}
    task.sql("ALTER TABLE t ADD c INT")
    assert task.restart(mode="Incremental").failure().reason == "SchemaUnknown"


@pytest.mark.full
def test_incremental_without_a_position_starts_now(task):
    task.create("t", 2)
    task.restart(mode="Incremental").synced().sql("INSERT INTO t VALUES (3, 'new')")
    assert task.synced().rows("SELECT id FROM t") == [(3,)]

    old, task.start_from["one"] = task.config(), {"gtidSet": str(task.checkpoint().gtids)}
    with pytest.raises(Problem, match="would have no effect"):
        task.precheck(old)
    assert task.restart().failure().reason == "ChangeRefused"


@pytest.mark.full
def test_incremental_over_a_database_that_was_dropped_and_made_again(task):
    task.create("t")
    task.create("gone")
    task.downstream(
        *(f"CREATE TABLE {t} (id INT PRIMARY KEY, v VARCHAR(40))" for t in ("t", "gone"))
    )
    task.fill("t", 2, first=8, on="target")
    task.start_from["one"] = {"gtidSet": str(current_position(task.on()).gtids)}
    task.sql(f"DROP DATABASE {task.db}", f"CREATE DATABASE {task.db}", f"USE {task.db}")
    task.create("t", 1)
    task.restart(mode="Incremental").assert_equal()
