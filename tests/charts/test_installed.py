"""Both charts on a real API server, with the operator and a worker under the chart's accounts."""

import base64
import json
import re
import ssl
import urllib.error
import urllib.request
from dataclasses import dataclass

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dm_operator.sandbox.apiserver import ApiError
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.examples import copy_examples
from dm_operator.sandbox.ports import LOOPBACK, reserve_port
from dm_operator.sandbox.process import Process
from tests.charts.argo import health
from tests.charts.helm import IMAGE, HelmError, Release
from tests.charts.monitoring import alerts, dashboard_queries
from tests.charts.shop import Shop
from tests.store.admin import call
from tests.support.cluster import condition
from tests.support.waiting import eventually

SYSTEM = "dm-system"
QUIET_SAMPLES = 10  # of the lag; they span more than two of the operator's intervals for progress
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class System:
    release: Release
    etcd: Etcd
    operator: Process
    worker: Process


@pytest.fixture(scope="module")
def system(nodeless):
    release = nodeless.install(SYSTEM, log={"format": "json"})
    etcd = nodeless.run_etcd(SYSTEM)
    operator = nodeless.run(SYSTEM, "dm-operator", etcd=etcd)
    worker = nodeless.run(SYSTEM, "dm-operator-worker", etcd=etcd)
    for process in (operator, worker):
        eventually(lambda p=process: get(f"{p.http}/readyz"), ignoring=(OSError,))
    return System(release, etcd, operator, worker)


@pytest.fixture
def shop(nodeless, system, unique, source, target):
    shop = Shop(nodeless, unique, {"one": source}, target, host=LOOPBACK)
    for table in ("orders", "reviews"):
        shop.create_table(table)
    yield shop
    shop.close()
    assert refused(nodeless) == []


def get(url):
    with _DIRECT.open(url, timeout=60) as response:
        return response.read().decode()


def refused(nodeless):
    return [
        (each["user"]["username"], each["verb"], each["requestURI"])
        for each in nodeless.requests()
        if each.get("responseStatus", {}).get("code") == 403
    ]


def writes(nodeless):
    return sum(each["verb"] not in ("get", "list", "watch") for each in nodeless.requests())


def lag_samples(source):
    """How often the source has been asked for its position."""
    with source.connect() as connection:
        [(_, count)] = connection.rows("SHOW GLOBAL STATUS LIKE 'Com_show_binary_log_status'")
    return int(count)


def running_config(system, shop):
    return system.etcd.read(shop.prefix())[shop.prefix() + "config"].json


def test_helm_waits_until_each_change_is_in_force(system, shop):
    shop.release.apply(shop.values("orders"))
    assert shop.in_force() == 1

    shop.release.apply(shop.values("orders", "reviews", sync={"batchSize": 7}))
    assert shop.in_force() == 2
    assert running_config(system, shop)["sync"]["batchSize"] == 7
    shop.converges("reviews")

    # The task's own generation says nothing of this one. A frozen worker holds the update back.
    values = shop.values("orders", "reviews", sync={"batchSize": 7}, source={"host": "localhost"})
    system.worker.freeze()
    try:
        with pytest.raises(HelmError, match="DMSource"):
            shop.release.apply(values, "--timeout=3s")
    finally:
        system.worker.thaw()
    shop.release.apply(values)
    assert running_config(system, shop)["sources"][0]["server"]["host"] == "localhost"
    shop.wait("Ready")
    shop.flows("orders")

    shop.release.uninstall()
    assert shop.get() is None


def test_a_stalled_edit_fails_helm_with_its_message_and_rolls_back(system, shop):
    shop.release.apply(shop.values("orders"))
    shop.release.apply(shop.values("orders", sync={"batchSize": 7}))

    with pytest.raises(HelmError) as failure:
        shop.release.apply(shop.values("~("))
    stalled = condition(shop.get()["status"], "Stalled")
    assert stalled["status"] == "True"
    assert stalled["message"] in str(failure.value)
    assert health(shop.get()) == ("Degraded", stalled["message"])
    shop.flows("orders")

    shop.release.rollback(1)
    assert shop.in_force() == 4
    assert running_config(system, shop)["sync"]["batchSize"] != 7
    shop.flows("orders")


@pytest.mark.full
def test_a_stalled_source_fails_helm_and_rolls_back(shop):
    shop.release.apply(shop.values("orders"))
    shop.sql(
        "one", "CREATE USER %s IDENTIFIED BY %s", (shop.name, shop.sources["one"].passwords["dm"])
    )

    with pytest.raises(HelmError, match=f"DMSource.*the account {shop.name}@% lacks"):
        shop.release.apply(shop.values("orders", source={"user": shop.name}))
    shop.flows("orders")

    shop.release.rollback(1)
    assert shop.in_force() == 1


def test_argo_reads_the_statuses_that_the_operator_writes(system, shop):
    system.operator.freeze()
    try:
        shop.apply(shop.task())
        assert health(shop.get())[0] == "Progressing"
    finally:
        system.operator.thaw()
    missing = condition(shop.wait("Reconciling", reason="SourceNotFound"), "Ready")["message"]
    assert health(shop.get()) == ("Progressing", missing)

    shop.apply(shop.source("one"))
    shop.wait("Ready")
    shop.wait("Ready", name="one", plural="dmsources")
    assert health(shop.get())[0] == health(shop.get("one", plural="dmsources"))[0] == "Healthy"

    # The answer to an edit is the new spec beside the old status.
    edited = json.loads(
        shop.kubectl(
            "patch", "dmtask/task", "--type=merge", '-p={"spec":{"paused":true}}', "-ojson"
        )
    )
    assert condition(edited["status"], "Ready")["status"] == "True"
    assert health(edited)[0] == "Progressing"
    shop.wait("Ready")
    assert health(shop.get())[0] == "Suspended"

    system.operator.freeze()
    try:
        shop.kubectl("delete", "dmtask/task", "--wait=false")
        assert health(shop.get())[0] == "Progressing"
    finally:
        system.operator.thaw()


@pytest.mark.full
def test_the_gitops_example_applies_again_without_drift_and_is_pruned(
    nodeless, system, source, target, tmp_path
):
    shop = Shop(nodeless, "shop", {"mysql-1": source}, target, host=LOOPBACK)
    try:
        login = shop.secret("target")
        shop.apply(login | {"metadata": {"name": "warehouse"}})
        for table in ("orders", "reviews"):
            shop.create_table(table, on=["mysql-1"])
        ports = {"mysql-1": source.port, "mysql-2": source.port, "warehouse": target.port}
        copy_examples(tmp_path, ports)
        overlay = tmp_path / "gitops" / "overlays" / "production"

        def sync():
            flags = ["--server-side", "--field-manager=git", "--prune", "--applyset=git"]
            nodeless.apiserver.kubectl("apply", "--namespace=shop", *flags, "-k", overlay)

        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("KUBECTL_APPLYSET", "true")
            sync()
            shop.wait("Ready", "CaughtUp", name="orders")
            shop.converges("reviews", ["mysql-1"])
            before, revision = shop.get("orders"), system.etcd.revision()

            def quiet():
                count = writes(nodeless)
                sync()
                enough = lag_samples(source) + QUIET_SAMPLES
                eventually(lambda: lag_samples(source) > enough)
                return writes(nodeless) == count

            eventually(quiet, what="an idle task to cause no API writes")
            after = shop.get("orders")
            assert (after["metadata"]["generation"], after["spec"]) == (1, before["spec"])
            specs = [m for m in after["metadata"]["managedFields"] if "f:spec" in m["fieldsV1"]]
            assert [each["manager"] for each in specs] == ["git"]
            changed = {write.key for write in system.etcd.history(after=revision)}
            assert not [key for key in changed if key.endswith(("/config", "/expect"))]

            base = tmp_path / "gitops" / "base" / "kustomization.yaml"
            base.write_text(base.read_text().replace("  - task.yaml\n", ""))
            sync()
        eventually(lambda: shop.get("orders"), equals=None)
        assert system.etcd.read(f"/dm/v1/tasks/{before['metadata']['uid']}") == {}
        shop.converges("orders", ["mysql-1"])
    finally:
        shop.close()
        for server in (source, target):
            shop.sql(server, "DROP DATABASE IF EXISTS shop", use=False)


def test_every_query_names_a_real_metric_and_a_deleted_task_leaves_no_series(system, shop):
    shop.start()
    etcd = re.search(r"--listen-metrics-urls=(\S+)", " ".join(system.etcd.command))[1]

    def scrape():
        return "".join(get(f"{url}/metrics") for url in (system.operator.http, system.worker.http))

    eventually(scrape, until=lambda text: f'_lag_seconds{{namespace="{shop.name}"' in text)
    text = scrape()
    served = {"up"}
    for family in text_string_to_metric_families(text + get(f"{etcd}/metrics")):
        # A family with labels has no samples until something has happened.
        served |= {sample.name for sample in family.samples}
        served.add(family.name + ("_total" if family.type == "counter" else ""))
    for query in [*dashboard_queries(), *(rule["expr"] for rule in alerts())]:
        named = set(re.findall(r"\b(?:dm_|etcd_|up\b)\w*", query))
        assert named, query
        assert named <= served, query

    records = [json.loads(line) for line in system.worker.log().splitlines()]
    assert (f"{shop.name}/task", "one") in {(r.get("task"), r.get("source")) for r in records}

    shop.close()
    eventually(lambda: shop.name not in scrape())


def test_etcd_admits_nobody_without_the_certificate(system):
    trusting = ssl.create_default_context(cafile=system.etcd.directory / "ca.crt")
    stranger = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusting)
    )
    assert system.etcd.ready()
    with pytest.raises((ssl.SSLError, urllib.error.URLError, ConnectionError)):
        stranger.open(f"{system.etcd.url}/version", timeout=60)


@pytest.mark.parametrize(
    "workload",
    ["deployments/dm-operator", "deployments/dm-operator-worker", "statefulsets/dm-operator-etcd"],
)
def test_pods_are_admitted_at_the_restricted_level(nodeless, system, workload):
    def create(spec):
        pod = {"metadata": {"name": "trial"}, "spec": spec}
        nodeless.apiserver.request("POST", f"/api/v1/namespaces/{SYSTEM}/pods?dryRun=All", pod)

    # What other controllers would add.
    spec = {"serviceAccountName": "dm-operator"} | nodeless.template(SYSTEM, workload)["spec"]
    spec["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    create(spec)
    with pytest.raises(ApiError, match="violates PodSecurity"):
        create(spec | {"securityContext": {}})


@pytest.mark.full
def test_a_release_for_one_namespace_needs_no_rights_elsewhere(nodeless, system, shop):
    # The other release's operator must not be the one that answers.
    system.operator.terminate()
    values = {"namespaces": [shop.name], "workers": {"enabled": False}, "crds": {"install": False}}
    url = f"http://{LOOPBACK}:{reserve_port()}"  # of a dm-master that is down
    nodeless.install("dm-team", tidbDM={"allowedURLs": [url]}, **values)
    operator = nodeless.run("dm-team", "dm-operator")
    try:
        shop.apply(*shop.connections(), shop.task(engine={"tidbDM": {"url": url}}))
        eventually(
            lambda: condition(shop.get()["status"], "Ready").get("message", ""),
            until=lambda message: url in message,
        )
        assert "dm-operator-tidb-dm" in shop.kubectl("get", "leases")

        def may(namespace, verb):
            asked = {"namespace": namespace, "verb": verb, "resource": "secrets"}
            user = "system:serviceaccount:dm-team:dm-operator"
            review = {"spec": {"user": user, "resourceAttributes": asked}}
            path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            return nodeless.apiserver.request("POST", path, review)["status"]["allowed"]

        assert may(shop.name, "get")
        assert not any([may(shop.name, "list"), may("default", "get"), may("dm-team", "get")])
    finally:
        operator.terminate()
        if shop.get():
            shop.kubectl(
                "patch", "dmtask/task", "--type=merge", '-p={"metadata":{"finalizers":[]}}'
            )
        system.operator.start()


@pytest.mark.full
def test_an_external_etcd_needs_only_the_documented_prefix(nodeless, system, start_etcd):
    etcd = start_etcd()
    span = {"key": "/dm/", "range_end": "/dm0"}
    grant = {key: base64.b64encode(value.encode()).decode() for key, value in span.items()}
    for name in ("root", "dm"):
        call(etcd, "auth/role/add", name=name)
        call(etcd, "auth/user/add", name=name, password=f"word of {name}")
        call(etcd, "auth/user/grant", user=name, role=name)
    call(etcd, "auth/role/grant", name="dm", perm={"permType": "READWRITE", **grant})
    call(etcd, "auth/enable")

    external = {"urls": [etcd.url], "user": "dm", "passwordSecretRef": {"name": "login"}}
    nodeless.install(
        "dm-own", externalEtcd=external, namespaces=["dm-own"], crds={"install": False}
    )
    login = {"metadata": {"name": "login"}, "stringData": {"password": "word of dm"}}
    nodeless.apiserver.request("POST", "/api/v1/namespaces/dm-own/secrets", login)
    with (
        nodeless.run("dm-own", "dm-operator", etcd=etcd) as operator,
        nodeless.run("dm-own", "dm-operator-worker", etcd=etcd) as worker,
    ):
        eventually(
            lambda: "\ndm_operator_leader 1" in get(f"{operator.http}/metrics"), ignoring=(OSError,)
        )
        eventually(lambda: get(f"{worker.http}/readyz"), ignoring=(OSError,))


@pytest.mark.full
def test_crds_follow_upgrades_and_outlive_the_release(nodeless, system):
    api, values = nodeless.apiserver, IMAGE | {"log": {"format": "json"}}
    crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/dmtasks.dm-operator.dev"
    secret = f"/api/v1/namespaces/{SYSTEM}/secrets/dm-operator-etcd"
    certificate = api.request("GET", secret)["data"]
    api.request("PATCH", crd, {"spec": {"names": {"shortNames": None}}})  # as an older CRD

    system.release.apply(values)
    assert api.request("GET", crd)["spec"]["names"]["shortNames"] == ["dmt"]
    assert api.request("GET", secret)["data"] == certificate
    with pytest.raises(HelmError, match="Rebuilding etcd"):
        system.release.apply(values | {"etcd": {"members": 3}})
    egress = [{"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]

    system.release.uninstall()
    assert "deletionTimestamp" not in api.request("GET", crd)["metadata"]
    system.release.apply(values | {"networkPolicies": {"egress": egress}})
