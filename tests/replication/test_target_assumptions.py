"""A target that is not what the task assumes. The numbers are those of cases/silent-faults.md."""

import subprocess

import pytest

from dm_operator.ledger.forget import forget_task
from dm_operator.problem import Problem
from tests.support.replication import advised
from tests.support.waiting import eventually

PLAIN = "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40))"
TRIGGER = "CREATE TRIGGER noting AFTER INSERT ON t FOR EACH ROW INSERT INTO log VALUES (NEW.id)"


def test_10_triggers_on_the_target_are_refused(task):
    task.create("t", 3)
    task.downstream(PLAIN, "CREATE TABLE log (id INT)", TRIGGER)
    assert task.start().failure().reason == "TargetHasTriggers"
    assert task.rows("SELECT * FROM log") == []
    with pytest.raises(Problem, match="has triggers"):
        task.precheck()
    task.downstream("DROP TRIGGER noting")
    task.restart().assert_equal("t")


def test_10_a_trigger_that_is_added_later_stops_the_task_and_its_rows_are_found(task):
    task.create("t", 3)
    task.sql("CREATE TABLE log (id INT)")
    task.start().synced().downstream(TRIGGER, "INSERT INTO t VALUES (8, '')", "DELETE FROM t")
    assert task.failure().reason == "TargetHasTriggers"
    task.downstream("DROP TRIGGER noting")
    task.restart().wait(lambda progress: progress.concerns.diverged_tables == 2)
    assert f"`{task.db}`.`log`" in task.diverged()
    task.reload("t", "log").assert_equal()


def client(server, program, *arguments, text=None):
    end = server.endpoint()
    login = [f"--host={end.host}", f"--port={end.port}", "--user=root", f"-p{end.password}"]
    command = [server.program(program), "--no-defaults", *login, *arguments]
    return subprocess.run(command, input=text, capture_output=True, check=True).stdout


@pytest.mark.full
def test_11_an_older_dump_restored_under_the_running_task(make_task, start_mysql):
    task = make_task(target=start_mysql(role="target"))
    task.sql("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    task.start(retry=True).synced()
    options = ["--single-transaction", "--set-gtid-purged=OFF", "--databases"]
    dump = client(task.target, "mysqldump", *options, "dm_operator", task.db)
    task.sql("INSERT INTO t VALUES (2)")
    task.synced()
    client(task.target, "mysql", text=dump)
    eventually(lambda: task.run.retried or task.run.result)
    task.sql("INSERT INTO t VALUES (3)")
    task.restart().assert_equal()


@pytest.mark.parametrize("busy", [False, True])
def test_11_a_checkpoint_that_is_put_back_is_resumed_from(task, busy):
    task.sql("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    task.start(retry=True).synced()
    mine = f"WHERE name = '{task.name}'"
    older = task.on("target").value(f"SELECT record FROM dm_operator.checkpoints {mine}")
    task.sql("INSERT INTO t VALUES (2)")
    task.synced().downstream("BEGIN", "DELETE FROM t WHERE id = 2")
    task.on("target").execute(f"UPDATE dm_operator.checkpoints SET record = %s {mine}", [older])
    task.sql(*["INSERT INTO t VALUES (3)"] * busy)
    task.downstream("COMMIT")
    assert eventually(lambda: task.run.retried)[0].reason == "CheckpointChanged"
    task.assert_equal()


@pytest.mark.full_after_first
@pytest.mark.parametrize("table", ["checkpoints", "source_tables"])
def test_11_records_that_are_deleted(task, table):
    task.create("t", 3)
    task.start(retry=True).synced()
    task.downstream(f"DELETE FROM dm_operator.{table} WHERE name = '{task.name}'")
    assert "reload.serial" in task.failure().message
    task.reload().assert_equal()


@pytest.mark.full_after_first
@pytest.mark.parametrize(
    "damage",
    [
        "TRUNCATE t",
        "TRUNCATE keyless",
        "ALTER TABLE t MODIFY v DECIMAL(10, 1)",
        "DROP TABLE t",
    ],
)
def test_12_a_table_that_is_changed_by_hand(task, damage):
    for name, key in (("t", "PRIMARY KEY"), ("keyless", "")):
        task.sql(f"CREATE TABLE {name} (id INT {key}, v DECIMAL(10, 3))")
        task.fill(name, 3, values="n, n / 7")
    task.start().synced().downstream(damage)
    name = "keyless" if "keyless" in damage else "t"
    assert f"`{name}` differs" in task.diverged()
    if "MODIFY" in damage:
        task.sql("INSERT INTO t VALUES (9, 1.234)")
        assert "Alter the target table" in task.failure().message
        task.downstream("ALTER TABLE t MODIFY v DECIMAL(10, 3)")
    task.reload(name).assert_equal()


@pytest.mark.full
def test_12_what_a_person_adds_to_a_table_is_no_divergence(task):
    task.create("t", 3)
    task.start().synced().downstream("ALTER TABLE t ADD INDEX (v), ADD mine INT, MODIFY id BIGINT")
    mine = f"SELECT record FROM dm_operator.target_tables WHERE name = '{task.name}'"
    eventually(lambda: '"their_columns":["mine"]' in task.on("target").value(mine))
    assert not any(progress.concerns.diverged_tables for progress in task.synced().run.history)
    assert task.rows("SELECT id, v FROM t") == task.on().rows("TABLE t")


def test_13_one_missing_row_leads_to_the_other(task):
    task.create("t", 5)
    task.create("other", 1)
    task.start().synced().downstream("DELETE FROM t WHERE id IN (2, 3)")
    task.sql("UPDATE t SET v = 'new' WHERE id = 2")
    said = task.diverged()
    assert "1 row is missing" in said
    assert "found no row" in said

    task.sql("INSERT INTO other VALUES (2, 'still syncing')")
    eventually(lambda: task.rows("SELECT 1 FROM other WHERE id = 2"))
    assert task.restart().diverged() == said
    assert not any(progress.caught_up_at for progress in task.run.history)
    task.reload("t").synced().assert_same()
    assert not task.run.last.concerns.divergence


@pytest.mark.full
def test_13_a_row_that_a_person_puts_back_clears_it_at_the_next_try(task):
    task.create("t", 5)
    task.start().synced().downstream("DELETE FROM t WHERE id IN (2, 3)")
    task.sql("DELETE FROM t WHERE id = 2")
    task.diverged()
    task.downstream("INSERT INTO t VALUES (3, 'row 3')")
    task.restart().synced().assert_same()


def test_verify_interval_finds_what_nothing_else_would(task):
    task.create("t", 5)
    task.restart(verify={"interval": "200ms"}).synced()
    task.downstream("UPDATE t SET v = 'by hand' WHERE id = 4")
    assert "1 row is" in task.diverged()
    assert task.rows("SELECT v FROM t WHERE id = 4") == [("by hand",)]


@pytest.mark.full_after_first
@pytest.mark.parametrize("recreated", [False, True])
def test_14_a_keyless_table_that_has_rows(task, recreated):
    task.sql("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1), (2)")
    if recreated:
        task.start().synced().stop()
        end = task.endpoints["target"]
        forget_task(end, namespace="test", name=task.name, checkpoints=True, owns=lambda: True)
    else:
        task.downstream("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1), (2)")
    with pytest.raises(Problem, match="each row twice"):
        task.precheck()
    problem = task.start().failure()
    assert task.rows("SELECT id FROM t") == [(1,), (2,)]
    task.downstream(advised(problem.message, "run there: "))
    task.restart().assert_equal()


@pytest.mark.full_after_first
@pytest.mark.parametrize("whose", ["table", "column"])
@pytest.mark.parametrize(
    "statements",
    [
        ["ALTER TABLE t ADD n INT AUTO_INCREMENT UNIQUE"],
        ["CREATE TABLE next LIKE t", "RENAME TABLE t TO gone, next TO t"],
        ["RENAME TABLE t TO gone"],
    ],
    ids=["recopy", "replaced", "renamed away"],
)
def test_15_what_the_user_made_is_not_emptied_or_dropped(task, whose, statements):
    task.create("t", 2)
    task.spec["tables"][0]["from"]["table"] = "t"
    if whose == "table":
        task.downstream(PLAIN)
    task.start().synced().downstream("ALTER TABLE t ADD mine INT", "UPDATE t SET mine = 7")
    task.sql(*statements)
    problem = task.failure()
    assert task.rows("SELECT id, mine FROM t") == [(1, 7), (2, 7)]
    if problem.reason == "ReloadNeeded":
        task.downstream(*["ALTER TABLE t ADD n INT"] * ("ADD n" in statements[0]))
        task.reload("t").synced()
        assert task.rows("SELECT id, v FROM t") == task.on().rows("SELECT id, v FROM t")
    else:
        assert "spec.exclude" in problem.message
        task.restart(exclude=[{"schema": task.db, "table": "t"}]).synced()
        assert task.rows("SELECT id, mine FROM t") == [(1, 7), (2, 7)]


@pytest.mark.full
def test_16_two_spellings_on_a_target_that_ignores_case(make_task, start_mysql):
    task = make_task(target=start_mysql(role="target", options={"lower_case_table_names": 1}))
    task.start().synced()
    task.create("Orders", 2)
    task.create("orders", 2, first=11)
    assert "ignores case" in task.failure().message
    apart = {"from": {"schema": task.db, "table": "orders"}, "to": {"table": "others"}}
    task.restart(tables=[apart, *task.spec["tables"]]).synced()
    assert task.rows("SELECT id FROM orders") == [(1,), (2,)]
    assert task.rows("SELECT id FROM others") == [(11,), (12,)]
