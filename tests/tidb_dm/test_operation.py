"""Updates that go wrong, status, the plugin, the way to dm-master, and rival operators."""

import asyncio
import json
import ssl
from dataclasses import replace

import pytest
from aiohttp import web

from dm_operator.api.manifests import manifests_in
from dm_operator.api.model import API_VERSION
from dm_operator.client.client import Client
from dm_operator.client.plan import Impact, plan
from dm_operator.documents import read_files
from dm_operator.engines.tidb_dm.lease import NAME
from dm_operator.kube.client import KubeError
from dm_operator.problem import Problem
from tests.controller.cluster import condition, holds
from tests.store.test_client import self_signed
from tests.support.waiting import eventually_async
from tests.tidb_dm.conftest import on
from tests.tidb_dm.double import Double, refusal
from tests.tidb_dm.matching import ignores

EDIT = {"sync": {"batchSize": 7}}


def lease_url(dm):
    return f"/apis/coordination.k8s.io/v1/namespaces/{dm.namespace}/leases/{NAME}"


async def test_what_dm_cannot_honour_is_refused_by_name(dm):
    for field, value in (("exclude", [{"schema": "x"}]), ("reload", {"serial": 1})):
        with pytest.raises(KubeError, match=f"spec.{field} is not supported on TiDB DM"):
            await dm.add_task(**{field: value})

    await dm.add_task("a", tables=[{"from": {"schema": "shop"}, "where": "id > 0"}])

    assert "spec.tables[0]" in await dm.because("Stalled", "UnsupportedByEngine")
    assert (await dm.api("GET", f"sources/{dm.a}")).status == 404


async def test_a_config_that_dm_refuses_leaves_the_old_one_running(dm, double):
    double.precheck_error = "no REPLICATION SLAVE privilege"
    await dm.add_task("a")
    assert "REPLICATION SLAVE" in await dm.because("Stalled", "PrecheckFailed")
    double.precheck_error = None
    await dm.edit(update={"pauseTimeout": "1h"})  # any edit tries again at once
    await dm.ready()

    double.precheck_error = "table a has no primary key"
    await dm.edit(**EDIT)

    await dm.because("Stalled", "PrecheckFailed")
    await eventually_async(lambda: dm.subtask("a").starts > 1)
    assert await dm.batch() == 5000
    await dm.edit(sync=None)
    await dm.ready()


@pytest.mark.full
@on("master")
async def test_a_re_creation_that_dm_refuses_is_undone_and_keeps_the_checkpoint(dm, double):
    await dm.syncing("a")

    async def too_many(call, handle):
        wanted = '"import_threads": 64' in json.dumps(call.body)
        return refusal(26005, "too few connections") if wanted else None

    double.hooks.append(too_many)
    await dm.edit(load={"threads": 64})

    await dm.because("Stalled", "PrecheckFailed")
    await dm.reports("Running", unit="Sync")
    await dm.edit(load=None)
    await dm.ready()
    assert (dm.subtask("a").unit, dm.subtask("a").copies) == ("Sync", 0)


@pytest.mark.full
async def test_an_update_of_unknown_outcome_is_not_taken_for_undone(dm, double):
    """DM's answer to GET does not show which tables a filter is for."""

    def ignoring(table):
        return [{"match": {"schema": dm.namespace, "table": table}, "ignoreEvents": ["Delete"]}]

    both = [{"from": {"schema": dm.namespace, "table": table}} for table in "ab"]
    await dm.syncing("a", tables=both, filters=ignoring("a"))

    async def take_it_and_then_refuse(call, handle):
        if call.method != "PUT":
            return None
        if len(double.writes("PUT")) > 1:
            return refusal(26005, "no longer")
        handle()
        return web.Response(status=502)

    double.hooks.append(take_it_and_then_refuse)
    await dm.edit(filters=ignoring("b"))
    await dm.because("Stalled", "PrecheckFailed")
    await dm.edit(filters=ignoring("a"))
    double.hooks.clear()
    await dm.edit(update={"pauseTimeout": "1h"})

    await dm.ready()
    rules = dm.subtask("a").loaded["table_migrate_rule"]
    assert [ignores(rules, dm.namespace, table) for table in "ab"] == [{"delete"}, set()]


@pytest.mark.full
async def test_a_pause_that_never_comes_times_out_and_a_lost_stop_is_sent_again(dm, double):
    await dm.syncing(update={"pauseTimeout": "1s"})
    dm.subtask("b").ignore_stops = 10_000

    await dm.edit(**EDIT)

    assert "b" in (await dm.because("Stalled", "PauseTimeout")).split(" did not")[0]
    await dm.reports("Running", "Running")
    assert not double.writes("PUT")
    dm.subtask("b").ignore_stops = 1
    await dm.edit(update={"pauseTimeout": "5m"})
    await dm.ready()
    assert await dm.batch() == 7


@pytest.mark.full
@on("master")
async def test_a_successor_carries_on_from_every_call(dm, double):
    """The operator dies at each call that changes DM, after DM has acted but before it answers."""
    await dm.syncing("a")
    done, dying = set(), asyncio.Queue()

    async def die_once_for_each(call, handle):
        if call.method == "GET" or (call.method, call.path) in done:
            return None
        done.add((call.method, call.path))
        record = json.loads((await dm.get())["status"]["engineState"])
        if not ("intent" in record or call.path.endswith(("/stop", "/start"))):
            double.breaches.append(f"{call.method} {call.path} came before its record")
        response = handle()
        await dm.stop_operators()
        dying.put_nowait(call)
        return response

    double.hooks.append(die_once_for_each)
    await dm.edit(**dm.copying("ab"), load={"threads": 2})
    for _ in ("stop", "register b", "delete", "create", "start"):
        await asyncio.wait_for(dying.get(), 90)
        dm.start_operator()

    await dm.reports("Running", "Running", unit="Sync")
    await dm.ready()
    assert [dm.subtask(name).copies for name in "ab"] == [0, 1]


@pytest.mark.full
async def test_only_the_holder_of_the_lease_acts(bare, double):
    bare.timing = replace(bare.timing, lease=3)
    rival = {"holderIdentity": "rival", "leaseDurationSeconds": 3600}
    body = {"metadata": {"name": NAME}, "spec": rival}
    await bare.kube.request("POST", lease_url(bare).removesuffix(f"/{NAME}"), body)
    asked = []

    def count_looks(kube):
        get = kube.get
        kube.get = lambda url: (asked.append(url), get(url))[1]

    bare.start_operator(meddle=count_looks)
    await bare.add_task("a")
    await eventually_async(lambda: asked.count(lease_url(bare)) >= 2)
    assert (double.calls, (await bare.get())["status"]) == ([], {"observedGeneration": -1})

    await bare.kube.request("PATCH", lease_url(bare), {"spec": {"leaseDurationSeconds": 1}})
    await bare.ready()
    await bare.stop_operators()
    assert not (await bare.kube.get(lease_url(bare)))["spec"].get("holderIdentity")


@pytest.mark.full
async def test_losing_the_lease_object_disowns_nothing(dm, double):
    await dm.syncing("a", deletionPolicy="Delete")

    async with dm.unattended():
        await dm.kube.request("DELETE", lease_url(dm))
    await dm.edit(**EDIT)

    await dm.ready()
    await dm.remove()
    assert (double.tasks, double.sources) == ({}, {})


@pytest.mark.full
async def test_status_shows_units_progress_lag_errors_and_waiting_ddl(dm, double):
    double.loads_at_once = False
    await dm.run_task()
    a, b = dm.subtask("a"), dm.subtask("b")
    b.unit = "Load"
    status = await dm.until(lambda s: s["sources"][1]["position"].startswith("Load"))
    assert status["sources"][0]["position"] == "Dump: 10 of about 40 rows"
    assert status["sources"][1]["load"].items() >= {"percent": 25, "etaSeconds": 15}.items()
    assert (holds(status, "Ready"), holds(status, "Loaded")) == (True, False)

    a.finish_load(), b.finish_load()
    await dm.until(lambda s: holds(s, "Loaded") and holds(s, "CaughtUp"))
    b.sync = {"seconds_behind_master": 90, "synced": False}
    await dm.until(lambda s: s.get("lagSeconds") == 90 and not holds(s, "CaughtUp"))

    group = {"target": "`shop`.`orders`", "ddl_list": ["ALTER TABLE orders ADD c INT"]}
    b.sync = {"unresolved_groups": [group | {"synced": ["s.o_1"], "unsynced": ["s.o_2"]}]}
    status = await dm.until(lambda s: s.get("merges"))
    pending = {"statement": group["ddl_list"][0], "shards": ["s.o_1"], "waitingFor": ["s.o_2"]}
    assert (status["merges"][0]["table"], status["merges"][0]["pending"]) == (
        "shop.orders",
        [pending],
    )
    assert not holds(status, "CaughtUp")
    await dm.edit(**EDIT)
    await dm.because("Reconciling", "WaitingForShardDDL")

    b.sync = {}
    await dm.edit(sync=None)
    a.fail("[code=10006] Unknown column 'c'")
    assert "source a: DM reports" in await dm.because("Stalled", "SubtaskFailed")


@pytest.mark.full
async def test_a_full_task_finishes_and_is_then_fixed(dm):
    await dm.add_task("a", mode="Full", deletionPolicy="Delete")
    status = await dm.until(lambda s: holds(s, "Finished"))
    assert (status["phase"], condition(status, "Ready")["status"]) == ("Finished", "True")

    await dm.edit(**EDIT)

    assert "Full task" in await dm.because("Stalled", "ChangeRefused")
    await dm.remove()
    assert await dm.in_dm() is None


@pytest.mark.full
async def test_a_task_that_never_ran_takes_any_edit(dm):
    await dm.run_task("a", paused=True)

    await dm.edit(tables=[{"from": {"schema": dm.namespace}}], load={"threads": 2})

    await dm.ready()
    assert "*" in {rule["source"]["table"] for rule in (await dm.in_dm())["table_migrate_rule"]}
    await dm.remove()
    assert await dm.in_dm() is None


@pytest.mark.full
async def test_the_plugin_waits_pauses_and_plans(dm, double, tmp_path):
    await dm.syncing("a")

    def at(source, target):
        positions = {"master_binlog": source, "syncer_binlog": target}
        shown = {key: f"(mysql-bin.000002, {offset})" for key, offset in positions.items()}
        dm.subtask("a").sync = shown | {"synced": False}

    async def planned(**edit):
        spec = (await dm.get())["spec"] | edit
        body = {
            "apiVersion": API_VERSION,
            "kind": "DMTask",
            "metadata": {"name": "t"},
            "spec": spec,
        }
        (tmp_path / "t.yaml").write_text(json.dumps(body))
        manifests = manifests_in(read_files([str(tmp_path / "t.yaml")]), namespace=dm.namespace)
        return (await plan(client, manifests)).objects[0]

    async with await Client.connect(namespace=dm.namespace) as client:
        at(source=900, target=100)
        waiting = asyncio.create_task(client.wait("t", "caught-up"))
        await dm.until(lambda s: [a.get("waitingFor") for a in s.get("answers", ())] == [["a"]])
        await dm.polls()
        at(source=2000, target=899)
        await dm.polls()
        assert (await dm.get())["status"]["answers"][0]["state"] == "Pending"
        at(source=3000, target=900)
        await asyncio.wait_for(waiting, 90)

        await client.pause("t")
        assert dm.subtask("a").stage == "Paused"
        await client.resume("t")
        assert dm.subtask("a").stage == "Running"
        with pytest.raises(Problem, match="built-in engine"):
            await client.verify("t")

        assert "in place" in " ".join((await planned(**EDIT)).notes)
        wider = await planned(tables=[{"from": {"schema": "*"}}])
        assert (wider.impact, wider.refusal.reason) == (Impact.REFUSED, "ChangeRefused")
        assert "keep_meta" in (await planned(load={"threads": 2})).refusal.message


@pytest.mark.full
async def test_without_a_leader_ready_is_withdrawn_and_deletion_waits(dm, double):
    await dm.syncing("a")

    async def no_leader(call, handle):
        return web.Response(status=400)

    double.hooks.append(no_leader)
    await dm.because("Reconciling", "DMHasNoLeader")
    await dm.delete()
    await dm.until(lambda status: status["phase"] == "Deleting")

    double.hooks.clear()
    await eventually_async(dm.get, equals=None)
    assert dm.subtask("a").stage == "Paused"


@pytest.mark.full
async def test_only_allowed_urls_are_called_and_a_task_keeps_to_its_cluster(bare, double):
    other, forbidden = await Double().start(), await Double().start()
    try:
        bare.start_operator(allowed=[double.url, other.url])
        await bare.add_task("a", name="u", dm={"url": forbidden.url})
        await bare.syncing("a")
        await bare.edit(engine={"tidbDM": {"url": other.url}})

        assert "--allow-dm-url" in await bare.because("Stalled", "URLNotAllowed", "u")
        assert "another DM cluster" in await bare.because("Stalled", "ChangeRefused")
        await bare.remove("u")
        assert (forbidden.calls, other.writes()) == ([], [])
    finally:
        await other.close()
        await forbidden.close()


@pytest.mark.full
async def test_mutual_tls(dm, double, tmp_path):
    crt, key = self_signed(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=crt)
    context.load_cert_chain(crt, key)
    context.verify_mode = ssl.CERT_REQUIRED
    secure = await Double().start(context)
    try:
        secret = {"metadata": {"name": "tls"}, "stringData": {"ca.crt": crt.read_text()}}
        await dm.kube.request("POST", dm.url("secrets"), secret)
        await dm.add_task("a", dm={"url": secure.url, "tlsSecretName": "tls"})
        await dm.because("Reconciling", "DMUnreachable")
        assert not secure.calls

        pair = {"tls.crt": crt.read_text(), "tls.key": key.read_text()}
        await dm.kube.request("PATCH", dm.url("secrets", "tls"), {"stringData": pair})
        await dm.edit(**EDIT)
        await dm.ready()

        await dm.delete("tls", "secrets")  # as when the namespace goes
        await dm.remove()
    finally:
        await secure.close()
