"""Fencing, and what the target remembers of a task."""

import threading

import pytest

from dm_operator.ledger.fence import fence
from dm_operator.ledger.forget import forget_task
from dm_operator.ledger.tables import claims
from dm_operator.problem import Problem
from tests.replication.test_load import held_up
from tests.support.replication import Run
from tests.support.waiting import eventually


def epoch(task):
    return task.on("target").value(
        "SELECT epoch FROM dm_operator.epochs WHERE name = %s", [task.name]
    )


def test_an_owner_frozen_inside_its_commit_is_thrown_out(task):
    task.sql("CREATE TABLE t (id INT)")
    task.start().synced().stop()
    task.sql("INSERT INTO t VALUES (1)")
    frozen, thaw = threading.Event(), threading.Event()

    def freeze_with_rows_written():
        with task.target.connect() as peek:
            peek.execute("SET transaction_isolation = 'READ-UNCOMMITTED'")
            if not frozen.is_set() and peek.rows(f"SELECT 1 FROM {task.db}.t"):
                frozen.set()
                thaw.wait(120)
        return True

    task.on_commit = freeze_with_rows_written
    zombie = Run(task, task.job("one"), retry=False)
    eventually(frozen.is_set)
    task.start().assert_equal()
    thaw.set()
    assert eventually(lambda: zombie.result).transient
    assert task.rows("SELECT * FROM t") == [(1,)]


def test_an_old_epoch_cannot_commit(task):
    task.create("t")
    task.start().synced().stop()
    task.sql("INSERT INTO t VALUES (1, '')")
    with held_up(task, "t"):
        task.start().wait(lambda progress: progress.lag_seconds is not None)
        task.on("target").execute(
            "UPDATE dm_operator.epochs SET epoch = epoch + 1 WHERE name = %s", [task.name]
        )
    assert task.failure().reason == "Fenced"
    assert task.rows("SELECT * FROM t") == []


def test_a_fence_ends_the_running_owner(task, target):
    task.create("t")
    task.start().synced()
    fence(target.endpoint("dm"), namespace="test", name=task.name, source="one", owns=lambda: True)
    task.sql("INSERT INTO t VALUES (1, '')")
    assert task.failure().transient
    assert task.rows("SELECT * FROM t") == []


@pytest.mark.full
def test_a_stop_does_not_wait_for_a_blocked_write(task):
    task.create("t")
    task.start().synced()
    with held_up(task, "t"):
        task.sql("INSERT INTO t VALUES (1, '')")
        run = task.run
        task.wait(lambda progress: progress.lag_seconds >= 1)
        task.stop()
        assert run.result is False
    assert task.rows("SELECT * FROM t") == []
    task.start().assert_equal()


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_deleted_task_keeps_its_data_and_epochs(task, target, checkpoints):
    task.create("t", 2)
    task.start().synced().stop()
    before = epoch(task)
    forget_task(
        target.endpoint("dm"),
        namespace="test",
        name=task.name,
        checkpoints=checkpoints,
        owns=lambda: True,
    )
    assert epoch(task) > before
    task.assert_same()
    task.uid = "recreated"
    task.sql("INSERT INTO t VALUES (3, '')")
    if checkpoints:
        assert task.start().failure().reason == "DuplicateKey"
    else:
        task.start().assert_equal()
        assert not any(c.released for c in claims(task.on("target"), "test", task.name).values())


@pytest.mark.full
def test_a_task_recreated_in_another_mode_is_refused(task):
    task.start().synced().stop()
    task.spec["mode"] = "Full"
    with pytest.raises(Problem, match="has run in mode All"):
        task.precheck()
    assert task.start().failure().reason == "ChangeRefused"


@pytest.mark.full
def test_a_target_without_the_checkpoints_needs_a_reload(task, start_mysql):
    task.create("t", 2)
    task.start().synced().stop()
    old, task.recorded_serial = task.config(), 0
    task.close()
    task.target = start_mysql(role="target")
    task.endpoints["target"] = task.target.endpoint("dm")
    task.downstream("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)", "INSERT t VALUES (9, 'stale')")
    with pytest.raises(Problem, match=r"reload\.serial to 1"):
        task.precheck(old)
    assert task.start().failure().reason == "CheckpointsMissing"
    task.spec["reload"] = {"serial": 1}
    task.precheck(old)
    task.restart().assert_equal()

    task.sql("UPDATE dm_operator.format SET version = version + 1", on="target")
    assert task.restart().failure().reason == "NewerFormat"


def test_two_tasks_cannot_write_one_table(make_task):
    first, second = make_task(), make_task()
    second.name = "second" + second.name
    second.neighbours = {first.name}
    first.create("t", 1)
    first.start().synced()
    with pytest.raises(Problem, match=f"test/{first.name} already writes"):
        second.precheck()
    assert second.start().failure().reason == "TargetTableTaken"

    first.restart(exclude=[{"schema": "*", "table": "t"}]).synced()
    second.precheck()
    second.restart(load={"onDuplicate": "Replace"}).assert_equal()
