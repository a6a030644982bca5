"""Switching, rolling back and switching again, under an application that keeps writing."""

import contextlib
import os
import subprocess
from collections import Counter
from functools import partial

import pytest

from dm_operator.mysql.connection import SqlError
from dm_operator.sandbox.programs import kubectl
from tests.support.cluster import condition
from tests.support.moving import Application
from tests.support.waiting import eventually


def audit_trigger(moving):
    moving.run(
        "one",
        "CREATE TABLE audit (token CHAR(16), KEY (token))",
        "CREATE TRIGGER audited AFTER INSERT ON writes FOR EACH ROW INSERT audit VALUE (NEW.token)",
    )


def tokens(moving, server, table):
    return Counter(moving.sql(server, f"SELECT token FROM {table}"))


def triggers(moving, server):
    return [row[0] for row in moving.sql(server, "SHOW TRIGGERS")]


def events(moving, server):
    return [(row[1], row[10]) for row in moving.sql(server, "SHOW EVENTS")]


@pytest.mark.full_after_first
@pytest.mark.parametrize("method", ["ReadOnly", "LockAccounts"])
def test_no_write_is_lost_there_and_back_and_there_again(moving, method):
    audit_trigger(moving)
    moving.run(
        "one", "CREATE EVENT tick ON SCHEDULE EVERY 1 DAY DO DELETE FROM writes WHERE id < 0"
    )
    moving.start()
    source, target = moving.sources["one"], moving.target
    with Application(moving) as app:
        moving.prepare(method, service={"name": "mysql"})
        assert not moving.accepts_writes(target)
        for state, side in (("Switched", 1), ("RolledBack", 0), ("Switched", 1)):
            status = moving.move(state)
            app.writes_to(side)
            active, passive = (target, source) if side else (source, target)
            assert (status["state"], status["downtimeSeconds"] > 0) == (state, True)
            assert not moving.accepts_writes(passive)
            assert (triggers(moving, active), triggers(moving, passive)) == (["audited"], [])
            assert (events(moving, active), events(moving, passive)) == (
                [("tick", "ENABLED")],
                [("tick", "DISABLED")],
            )
            # DDL on the side that has the application reaches the other.
            table = f"t{len(app.writes)}"
            moving.run(
                active,
                f"CREATE TABLE {table} (id INT PRIMARY KEY)",
                f"ALTER TABLE audit ADD {table} INT INVISIBLE",
            )
            moving.run(active, f"INSERT {table} VALUES (1)")
            eventually(partial(moving.rows, passive, table), equals={(1,)}, ignoring=(SqlError,))
    app.check(target, moves=3)
    assert tokens(moving, target, "audit") == tokens(moving, target, "writes")
    eventually(partial(tokens, moving, source, "audit"), equals=tokens(moving, target, "audit"))
    app.check(source, moves=3)
    assert "Loading" not in {event["reason"] for event in moving.events()}
    assert condition(moving.cutover_status(), "LateWrites")["status"] == "False"
    assert moving.cutover_status()["reverseLagSeconds"] <= 5

    moving.move("Completed")
    assert triggers(moving, source) == ["audited"]
    assert not moving.accepts_writes(source)
    assert moving.wait("Ready")["phase"] == "Paused"


@pytest.mark.full
@pytest.mark.parametrize("victim", ["operator", "workers"])
@pytest.mark.parametrize(
    "step", ["Checking", "Freezing", "Draining", "Stopping", "Finishing", "Opening", "Reversing"]
)
def test_a_crash_at_any_step_resumes_or_thaws(moving, step, victim):
    audit_trigger(moving)
    moving.start()
    cluster = moving.cluster
    victims = [cluster.operator] if victim == "operator" else [*cluster.workers.values()]
    with Application(moving) as app:
        moving.prepare("ReadOnly" if len(step) % 2 == (victim == "operator") else "LockAccounts")
        for state, side in (("Switched", 1), ("RolledBack", 0)):
            with watching(moving) as steps:
                moving.ask_for(state)
                assert step in steps
            for process in victims:
                process.kill()
            cluster.heal()
            moving.reaches("Ready", state)
            app.writes_to(side)
    app.check("one", moves=2)
    assert tokens(moving, "one", "audit") == tokens(moving, "one", "writes")
    moving.converges("writes")
    assert moving.dm("verify", "task").returncode == 0


@contextlib.contextmanager
def watching(moving):
    """The cutover's steps, as they are stored."""
    command = [kubectl(), "get", "dmc", "cutover", "-n", moving.name, "--watch"]
    command.append('--output=jsonpath={.status.step}{"\\n"}')
    env = os.environ | moving.cluster.apiserver.client_env
    with subprocess.Popen(
        [*command, "--request-timeout=90s"], env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            process.stdout.readline()
            yield map(str.strip, process.stdout)
        finally:
            process.kill()


@pytest.mark.full
def test_a_late_write_is_shown_and_is_a_difference_after_a_rollback(moving):
    moving.run("one", "CREATE TABLE late (id INT PRIMARY KEY)")
    moving.start()
    ended = moving.dm("cutover", "task", "--lock", moving.app, "--account", moving.app)
    assert "is Switched; writes were stopped for" in ended.stdout, ended.stderr
    moving.run("one", "INSERT late VALUES (1)")
    assert "`late`" in moving.reaches("LateWrites", name="task")
    assert moving.dm("rollback", "task").returncode in (0, 5)
    moving.wait("Diverged")
    assert moving.dm("repair", "task").returncode == 0
    moving.converges("late")


@pytest.mark.full
def test_a_switched_task_stays_stopped_whatever_is_deleted_and_can_still_be_rolled_back(moving):
    moving.start()
    moving.prepare("LockAccounts")
    moving.apply(moving.cutover(name="second", state="Switched"))
    moving.reaches("Stalled", "AnotherCutover", name="second")
    moving.kubectl("delete", "dmcutover", "second")
    moving.move("Switched")
    moving.edit(sync={"batchSize": 7})
    moving.wait("Stalled", reason="SwitchedOver")
    moving.edit(sync={"batchSize": 5000})
    moving.ask_for("Prepared")
    moving.reaches("Stalled", "InvalidState")

    moving.kubectl("delete", "dmcutover", "cutover")
    assert moving.wait("Ready")["phase"] == "Paused"
    assert (moving.accepts_writes("one"), moving.accepts_writes(moving.target)) == (False, True)
    moving.run(moving.target, "INSERT writes (token) VALUES ('since')")
    moving.kubectl("delete", "dmtask", "task")
    moving.apply(moving.task())
    moving.wait("Stalled", reason="SwitchedOver")

    moving.apply(moving.cutover("LockAccounts", state="RolledBack"))
    eventually(lambda: moving.cutover_status().get("state"), equals="RolledBack")
    moving.wait("Ready", "CaughtUp")
    assert tokens(moving, "one", "writes") == {("since",): 1}
    assert (moving.accepts_writes("one"), moving.accepts_writes(moving.target)) == (True, False)
