"""Workers and the operator die, freeze and come back, under a write load."""

import json
import shutil
import urllib.request

import pytest

from tests.support.waiting import eventually


def owner(migration):
    name = migration.subtask()["worker"]
    [heir] = migration.cluster.workers.keys() - {name}
    return migration.cluster.workers[name], heir


def runs_on(migration, worker):
    eventually(
        migration.subtask, until=lambda s: (s.get("worker"), s["stage"]) == (worker, "Running")
    )


@pytest.mark.full
def test_a_subtask_outlives_a_terminated_worker_and_a_killed_one(migration):
    migration.create_table("orders")
    migration.start()
    with migration.writing("orders"):
        first, heir = owner(migration)
        assert first.terminate(group=False) == 0
        first.start()
        runs_on(migration, heir)
        migration.flows("orders")

        migration.cluster.workers[heir].kill()
        runs_on(migration, first.name)
        migration.flows("orders")
    migration.converges("orders")
    assert migration.subtask().get("missingRows", 0) == 0


def test_an_edit_passes_a_frozen_worker_which_then_wakes_past_its_lease(migration):
    migration.create_table("orders")
    migration.start()
    zombie, heir = owner(migration)
    with migration.writing("orders"):
        migration.flows("orders")
        zombie.freeze()
        generation = migration.edit(sync={"batchSize": 100})
        assert migration.wait("Ready")["appliedGeneration"] == generation
        migration.flows("orders")
        woken = migration.cluster.etcd.revision()
        migration.cluster.heal()
        migration.flows("orders")
    migration.converges("orders")

    reports = migration.history("report/")
    assert {write.json["worker"] for write in reports if write.json["stage"] == "Paused"} == {heir}
    # Had the zombie written or fenced, the heir would have failed, and said so.
    assert [write for write in reports if write.revision > woken] == []


@pytest.mark.full
def test_a_task_resumes_after_etcd_is_wiped(migration):
    etcd = migration.cluster.etcd
    migration.create_table("orders")
    migration.start()
    with migration.writing("orders"):
        etcd.kill()
        shutil.rmtree(etcd.directory / "data")
        etcd.start()
        migration.began = 1
        eventually(lambda: "Running" in [w.json["stage"] for w in migration.history("report/")])
        migration.wait("Ready")
        migration.flows("orders")
    migration.converges("orders")


@pytest.mark.full
def test_ready_ends_when_etcd_and_the_operator_go_down_together(migration):
    cluster = migration.cluster
    migration.create_table("orders")
    migration.start()
    cluster.operator.kill()
    cluster.etcd.kill()
    try:
        cluster.operator.start()
        migration.wait("Reconciling", reason="EtcdUnavailable")
    finally:
        cluster.etcd.start()
    migration.wait("Ready")
    migration.flows("orders")


@pytest.mark.full
def test_ready_ends_when_etcd_is_full(migration):
    etcd = migration.cluster.etcd
    migration.create_table("orders")
    migration.start()

    def alarm(action):
        body = json.dumps({"action": action, "alarm": "NOSPACE", "memberID": 1}).encode()
        urllib.request.urlopen(f"{etcd.url}/v3/maintenance/alarm", body).close()

    alarm("ACTIVATE")
    try:
        migration.insert("orders")
        migration.wait("Reconciling")
    finally:
        alarm("DEACTIVATE")
    migration.wait("Ready")
    migration.converges("orders")
