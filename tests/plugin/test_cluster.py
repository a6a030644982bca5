"""The plugin against the whole product: a real operator, two workers and MySQL servers."""

import asyncio
import base64
import contextlib
import json

import pytest

from dm_operator.api.questions import PREFIX
from dm_operator.api.status import Outcome
from dm_operator.client.client import Client
from dm_operator.client.goals import Goal
from dm_operator.kube.client import KubeError
from tests.e2e.conftest import migration  # noqa: F401 - a fixture
from tests.plugin.board import nonces
from tests.plugin.test_waiters import Wait
from tests.store.admin import call
from tests.support.cluster import condition, running_cluster
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, eventually_async

# ruff: noqa: F811 - a fixture


@pytest.fixture(scope="module")
def cluster(scratch):
    with running_cluster(scratch / "plugin-cluster") as cluster:
        yield cluster


@pytest.fixture
def dm(run, cluster, migration):
    where = ("-n", migration.name, "--kubeconfig", cluster.apiserver.kubeconfig)
    return lambda line: run(*line.split(), *where, *["--timeout=2m"] * ("status" not in line))


@pytest.fixture
async def client(cluster, migration):
    login = cluster.apiserver.kubeconfig
    async with await Client.connect(kubeconfig=login, namespace=migration.name) as client:
        yield client


@contextlib.contextmanager
def locked(migration, table, kind):
    with migration.target.connect() as connection:
        connection.execute(f"LOCK TABLES {migration.name}.{table} {kind}")
        yield


def ask(migration, **questions):
    annotations = {PREFIX + nonce: text for nonce, text in questions.items()}
    path = f"/apis/dm-operator.dev/v1alpha1/namespaces/{migration.name}/dmtasks/task"
    migration.cluster.apiserver.request("PATCH", path, {"metadata": {"annotations": annotations}})


def answers(migration):
    return {answer["nonce"]: answer for answer in migration.get()["status"].get("answers", ())}


def states(migration):
    return {nonce: answer["state"] for nonce, answer in answers(migration).items()}


@pytest.mark.full
def test_a_cutover(migration, dm):
    both = ("one", "two")
    migration.create_table("orders", on=both)
    rule = migration.rule("orders", to={"table": "orders"})
    migration.apply(*migration.connections(), migration.task(sources=both, tables=[rule]))
    assert dm("wait task --for=loaded").code == 0
    with migration.writing("orders", both):
        assert dm("verify task").code == 0
        assert dm("pause task --source=two").out == "dmtask/task paused two\n"
        assert (migration.subtask("two")["stage"], migration.subtask()["stage"]) == (
            "Paused",
            "Running",
        )
        assert "kubectl dm resume task" in dm("status task").out
        assert dm("resume task --source=two").code == 0
        assert migration.subtask("two")["stage"] == "Running"
    assert dm("wait task --for=caught-up").out == "dmtask/task has caught up\n"
    sources = migration.rows("one", "orders") | migration.rows("two", "orders")
    assert migration.rows(migration.target, "orders") == sources

    migration.sql(migration.target, "INSERT INTO orders VALUES (-1, 0, 'stray')")
    result = dm("verify task")
    assert (result.code, "  id=-1: only in the target\n" in result.out) == (7, True), result
    kept = migration.get()["status"]["verification"]
    assert (kept["outcome"], kept["tally"]["rows"]) == ("Different", len(sources))
    assert "1 row different" in dm("status task").out
    assert dm("pause task").code == 0
    assert {entry["stage"] for entry in migration.get()["status"]["sources"]} == {"Paused"}
    eventually(lambda: (nonces(migration.get()), answers(migration)), equals=([], {}))
    left = migration.cluster.etcd.read(migration.prefix())
    assert not [key for key in left if "/question/" in key or "/reply/" in key]


async def test_caught_up_waits_for_the_last_commit_of_every_source(migration, client):
    migration.create_table("a")
    migration.create_table("b", on=("two",))
    migration.start(sources=("one", "two"))
    migration.wait("CaughtUp")
    with locked(migration, "b", "READ"):
        row = migration.insert("b", "two")
        first = Wait(client.wait, "task", Goal.CAUGHT_UP)
        await eventually_async(lambda: answers(migration))
        second = Wait(client.wait, "task", Goal.CAUGHT_UP)
        await eventually_async(
            lambda: [answer.get("waitingFor") for answer in answers(migration).values()],
            equals=[["two"], ["two"]],
        )
        assert (first.task.done(), second.task.done()) == (False, False)
    await first
    assert migration.has("b", row)
    await second


@pytest.mark.full
def test_a_question_is_acted_on_once_and_a_forgotten_one_is_removed(migration):
    migration.create_table("a")
    migration.start()
    verify = json.dumps({"kind": "Verify"})
    ask(migration, v=verify, bad="{", newer='{"version": 2, "kind": "Verify"}')
    final = {"v": "Done", "bad": "Refused", "newer": "Refused"}
    eventually(lambda: states(migration), equals=final)
    first = answers(migration)["v"]
    migration.sql(migration.target, "DELETE FROM a WHERE id = 1")

    migration.cluster.operator.terminate()
    migration.cluster.operator.start()
    ask(migration, v=None)
    eventually(lambda: "v" not in answers(migration))
    ask(migration, v=verify, forgotten='{"kind": "CaughtUp", "keepSeconds": 0}')
    eventually(lambda: "forgotten" not in nonces(migration.get()))
    eventually(lambda: states(migration), equals=final)
    assert answers(migration)["v"] == first
    for nonce in ("v", "forgotten"):
        assert len([w for w in migration.history(f"question/{nonce}") if w.value]) == 1


@pytest.mark.full
async def test_a_verification_survives_a_pause_and_its_workers_death(migration, client):
    for table in "ab":
        migration.create_table(table)
    migration.start()
    migration.sql(migration.target, "DELETE FROM a WHERE id = 1")

    def readers():
        sql = "SELECT id FROM information_schema.processlist WHERE state LIKE %s AND info LIKE %s"
        return set(migration.sql(migration.target, sql, ("%lock", f"%{migration.name}`.`b`%")))

    with locked(migration, "b", "WRITE"):
        verifying = Wait(client.verify, "task")
        stuck = await eventually_async(readers)
        await client.pause("task", timeout=90)
        await client.resume("task", timeout=90)
        stuck |= await eventually_async(lambda: readers() - stuck)
        migration.cluster.workers[migration.subtask()["worker"]].kill()
        await eventually_async(lambda: readers() - stuck)
    result = await verifying
    assert (result.outcome, result.tally.rows, result.tally.different_rows) == (
        Outcome.DIFFERENT,
        40,
        1,
    )


@pytest.mark.full
async def test_a_crash_between_the_last_row_and_the_status_write(migration, client, cluster):
    migration.create_table("a")
    migration.sql(migration.target, f"CREATE DATABASE {migration.name}", use=False)
    migration.sql(migration.target, migration.sql("one", "SHOW CREATE TABLE a")[0][1])
    with locked(migration, "a", "READ"):
        migration.apply(*migration.connections(), migration.task(mode="Full"))
        wait = await Wait(client.wait, "task", Goal.FINISHED).pending_at()
        eventually(lambda: migration.subtask().get("worker") and migration.history("expect"))
        cluster.operator.kill()
    eventually(lambda: [w for w in migration.history("report/") if w.json["stage"] == "Finished"])
    for worker in cluster.workers.values():
        worker.kill()
    for key in ("report/one", "progress/one"):  # as if the worker had died a moment sooner
        encoded = base64.b64encode((migration.prefix() + key).encode()).decode()
        assert call(cluster.etcd, "kv/deleterange", key=encoded)["deleted"] == "1"
    assert condition(migration.get()["status"], "Finished")["status"] == "False"
    migration.sql(migration.target, "DELETE FROM a WHERE id = 1")  # a second copy would mend this
    await wait.pending_at()
    cluster.heal()
    await wait
    assert len(migration.rows(migration.target, "a")) == 19


@pytest.mark.full
async def test_a_wait_rides_out_restarts_and_a_410(migration, cluster, tmp_path):
    migration.create_table("a")
    migration.apply(*migration.connections(), migration.task(paused=True))
    migration.wait("Ready")
    with Proxy(cluster.apiserver.port) as proxy:
        login = cluster.apiserver.write_kubeconfig(tmp_path / "config", port=proxy.port)
        async with await Client.connect(kubeconfig=login, namespace=migration.name) as client:
            watch, errors = client.kube.watch, []

            async def noting(*arguments):
                try:
                    async for event in watch(*arguments):
                        yield event
                except KubeError as error:
                    errors.append(error.status)
                    raise

            client.kube.watch = noting
            waits = [Wait(client.wait, "task", goal) for goal in (Goal.LOADED, Goal.CAUGHT_UP)]
            await eventually_async(lambda: answers(migration) and len(client.waiters) == 2)
            proxy.refuse()
            await eventually_async(lambda: 0 in errors)
            cluster.operator.terminate()
            migration.edit(paused=False)
            # A new server knows no history from before its start.
            cluster.apiserver.stop()
            await asyncio.to_thread(cluster.apiserver.start)
            eventually(migration.get, ignoring=(Exception,))
            proxy.heal()
            await eventually_async(lambda: 410 in errors)
            cluster.operator.start()
            for wait in waits:
                await wait
    assert len(migration.rows(migration.target, "a")) == 20
