"""Operators that die, are deposed, or lose etcd."""

import asyncio
import itertools
import urllib.error
import urllib.request

import pytest

from dm_operator.sandbox.ports import reserve_port
from dm_operator.store import keys, records
from dm_operator.store.client import Delete, Put
from tests.controller.cluster import holds
from tests.support.audit import audit
from tests.support.proxy import Proxy
from tests.support.waiting import eventually_async

EDIT = {"sync": {"batchSize": 7}}


class Mortal:
    """Once armed with a number, lets that many writes through, and then nothing more."""

    def __init__(self):
        self.left = None

    def __call__(self, kube, etcd):
        kube.request = self._wrap(kube.request, lambda method, *_: method == "PATCH")
        etcd.transact = self._wrap(etcd.transact, lambda *_: True)

    def _wrap(self, call, is_write):
        async def wrapped(*arguments, **options):
            if self.left is None or not is_write(*arguments):
                return await call(*arguments, **options)
            if self.left > 0:
                result = await call(*arguments, **options)
                self.left = max(0, self.left - 1)
                if self.left > 0:
                    return result
            return await asyncio.Future()

        return wrapped


async def end_state(cluster, name):
    """All that matters of a task, less its name, times, revisions and placement."""
    status = await cluster.until(lambda status: holds(status, "Ready"), name)
    config = cluster.stored("config", name)
    prefix = keys.task(cluster.uids[name])
    return {
        "keys": {key.removeprefix(prefix) for key in cluster.server.read(prefix)},
        "config": [config[field] for field in ("generation", "sources", "sync")],
        "written": cluster.generations(name),
        "expect": cluster.stored("expect", name),
        "status": [status.get(field) for field in ("appliedGeneration", "phase", "update")],
        "conditions": [(c["type"], c["status"], c["reason"]) for c in status["conditions"]],
    }


@pytest.mark.full
async def test_an_operator_killed_after_any_write_leaves_the_same_end_state(bare):
    await bare.add_references()
    await bare.workers.start("w1")

    mortal = Mortal()
    bare.start_operator(meddle=mortal)

    async def update(name, *, writes):
        await bare.run_task("ab", name)
        mortal.left = writes
        sources = [{"name": "a"}, {"name": "c", "paused": True}]
        await bare.edit(name, **bare.copying("ac", name) | EDIT | {"sources": sources})

        async def dead_or_done():
            status = (await bare.get(name))["status"]
            return mortal.left == 0 or (status["observedGeneration"], holds(status, "Ready")) == (
                2,
                True,
            )

        await eventually_async(dead_or_done)
        if died := mortal.left == 0:
            await bare.stop_operators()
            mortal.left = None
            bare.start_operator(meddle=mortal)
        return died, await end_state(bare, name)

    _, undisturbed = await update("t0", writes=None)
    assert undisturbed["written"] == [1, 2]
    for writes in itertools.count(1):
        died, end = await update(f"t{writes}", writes=writes)
        assert end == undisturbed, f"killed after write {writes}"
        if not died:
            break
    assert writes > 8  # latch, stop, config, resume, retire, assign, release, and status


async def interfere_with_the_config_write(bare, interference):
    """Run `interference()` between the decision to write generation 2 and its transaction."""
    outcomes = []

    def meddle(_, etcd):
        transact = etcd.transact

        async def wrapped(when, then):
            if b'"batchSize":7' not in getattr(then[0], "value", b"") or outcomes:
                return await transact(when, then)

            async def late():
                await interference()
                outcomes.append(await bare.etcd.transact(when, then))
                return outcomes[0]

            return await asyncio.shield(late())

        etcd.transact = wrapped

    await bare.add_references()
    await bare.workers.start("w1")
    bare.start_operator(meddle=meddle)
    await bare.run_task()
    await bare.edit(**EDIT)
    return (await eventually_async(lambda: outcomes))[0]


@pytest.mark.full_after_first
@pytest.mark.parametrize("changed", ["leader", "latch", "expect", "owner/b", "report/b"])
async def test_the_config_write_fails_if_anything_it_rests_on_has_changed(bare, changed):
    async def interference():
        bare.workers.silent.update("ab")
        key = keys.task(bare.uids["t"]) + changed
        if changed == "leader":
            key = f"{keys.LEADER}/{bare.namespace}"
        # Rewritten as it was, but at a new revision and under no lease.
        entry = await bare.etcd.get(key)
        await bare.etcd.transact([], [Put(key=key, value=entry.value)])

    outcome = await interfere_with_the_config_write(bare, interference)

    assert not outcome.succeeded
    if changed != "report/b":  # which is still a proper answer, once the operator has seen it
        assert bare.generations() == [1]


@pytest.mark.full
async def test_a_standby_takes_over_after_sigkill_and_after_sigterm(bare, processes):
    async def leader():
        found = bare.server.read(keys.LEADER).values()
        return next((int(write.json["identity"].rpartition("-")[2]) for write in found), None)

    await bare.add_references()
    await bare.workers.start("w1")
    first = processes.operator(bare.server, namespace=bare.namespace)
    await bare.run_task()
    second = processes.operator(bare.server, namespace=bare.namespace)
    bare.workers.silent.add("b")
    await bare.edit(**EDIT)
    await bare.waiting_for("b")
    assert await leader() == first.pid

    first.kill()
    bare.workers.silent.clear()
    await bare.ready()
    assert await leader() == second.pid
    assert audit(bare.server, bare.uids["t"]) == 1

    assert await asyncio.to_thread(second.terminate) == 0
    assert await leader() is None  # given up, not left to expire
    assert "Traceback" not in first.log() + second.log()


@pytest.mark.full
async def test_losing_etcd_shows_in_status_and_probes_and_heals(bare, processes):
    port = reserve_port()

    def probe(name):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/{name}") as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code

    await bare.add_references()
    await bare.workers.start("w1")
    with Proxy(bare.server.port) as proxy:
        url = f"http://127.0.0.1:{proxy.port}"
        processes.operator(url, "--http", f"127.0.0.1:{port}", namespace=bare.namespace)
        await bare.run_task()
        assert [probe(name) for name in ("healthz", "readyz", "metrics")] == [200, 200, 200]

        proxy.refuse()
        await bare.because("Reconciling", "EtcdUnavailable")
        assert [probe("healthz"), probe("readyz")] == [200, 503]

        proxy.heal()
        await bare.ready()
        assert probe("readyz") == 200


@pytest.mark.full
async def test_metrics_follow_a_task_and_go_with_it(bare, processes):
    port = reserve_port()

    def scrape():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            return response.read().decode()

    await bare.add_references()
    await bare.workers.start("w1")
    bare.workers.progress["b"] = {"lag_seconds": 40}
    processes.operator(bare.server, "--http", f"127.0.0.1:{port}", namespace=bare.namespace)
    await bare.run_task()
    await bare.edit(**EDIT)
    await bare.ready()

    where = f'namespace="{bare.namespace}"'
    lines = {
        "dm_operator_leader 1.0",
        "dm_operator_update_duration_seconds_count 1.0",
        "dm_operator_pause_wait_seconds_count 1.0",
        f'dm_operator_source_lag_seconds{{{where},source="b",task="t"}} 40.0',
        f'dm_operator_source_stage{{{where},source="a",stage="Running",task="t"}} 1.0',
        f'dm_operator_task_condition{{{where},reason="Running",task="t",type="Ready"}} 1.0',
    }
    await eventually_async(lambda: lines - set(scrape().splitlines()), equals=set())
    await bare.delete()
    await eventually_async(lambda: where not in scrape())


@pytest.mark.full
async def test_an_etcd_that_refuses_writes_shows_in_status(bare, start_etcd, monkeypatch):
    monkeypatch.setattr("dm_operator.controller.task.reconciler.FAILING_SECONDS", 0.1)
    bare.server = start_etcd(flags=["--max-request-bytes=4096"])
    await bare.add_references()
    bare.start_operator()

    await bare.add_task(exclude=[{"schema": f"old_{i}"} for i in range(300)])

    assert "too large" in await bare.because("Reconciling", "EtcdRefused")
    await bare.stop_operators()


@pytest.mark.full
async def test_changes_made_while_the_api_server_was_out_of_reach_are_applied(
    bare, apiserver, tmp_path, monkeypatch
):
    await bare.add_references()
    await bare.workers.start("w1")
    with Proxy(apiserver.port) as proxy:
        apiserver.write_kubeconfig(tmp_path / "config", port=proxy.port)
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        bare.start_operator()
        await bare.run_task()

        proxy.refuse()
        await bare.edit(**EDIT)
        proxy.heal()

        assert (await bare.ready())["appliedGeneration"] == 2


@pytest.mark.full
async def test_a_deaf_watch_is_noticed_and_listings_stand_in_for_it(cluster, monkeypatch, caplog):
    await cluster.stop_operators()
    monkeypatch.setattr("dm_operator.controller.watch.RELIST_SECONDS", 0.5)
    with monkeypatch.context() as deaf:
        deaf.setattr("dm_operator.controller.watch.VERSION", "v0")
        cluster.start_operator()
        await cluster.run_task()
        await cluster.delete("a", "dmsources")
        await cluster.because("Reconciling", "SourceNotFound")
        await cluster.add_source("a")
        await eventually_async(lambda: "a watch missed a change" in caplog.text)
    await cluster.ready()


async def test_a_wiped_etcd_is_filled_again(cluster):
    await cluster.run_task(sources=[{"name": "a"}, {"name": "b", "paused": True}])

    await cluster.etcd.transact([], [Delete(key=keys.ROOT, prefix=True)])
    await cluster.because("Reconciling", "NoWorker")
    await cluster.workers.start("w3")
    await cluster.ready()

    assert cluster.stored("expect")["stages"] == {"a": "Running", "b": "Stopped"}


async def test_a_record_from_a_newer_release_stalls_the_task_and_is_left_alone(cluster):
    await cluster.run_task()
    newer = {"version": records.VERSION + 1}
    put = Put(key=keys.expect(cluster.uids["t"]), value=b'{"version": %d}' % newer["version"])

    await cluster.etcd.transact([], [put])
    await cluster.edit(**EDIT)

    assert "Upgrade" in await cluster.because("Stalled", "NewerFormat")
    assert cluster.stored("expect") == newer
    await cluster.delete()
    await cluster.gone()
