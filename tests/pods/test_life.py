"""One installation's whole life, from the image that the Dockerfile builds."""

import base64
import http.client
import json
import os
import ssl
import urllib.request
from pathlib import Path

import pytest

from dm_operator.sandbox import programs
from dm_operator.sandbox.mysql import MySQLServer
from tests.charts.helm import IMAGE, OPERATOR, HelmError, Release
from tests.charts.shop import Shop
from tests.charts.tools import ROOT, run
from tests.pods.node import ADDRESS
from tests.support.waiting import eventually

SYSTEM = "dm-system"
SOURCES = ("one", "two")
# So long that only a handover, and never an expiry, can move a subtask in time.
LEASE_SECONDS = 900


class Installation(Release):
    def __init__(self, node):
        super().__init__(node.apiserver, OPERATOR, name="dm-operator", namespace=SYSTEM)
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": SYSTEM, "labels": labels}}
        node.apiserver.request("POST", "/api/v1/namespaces", namespace)

    def upgrade(self, *, members, revision, lease_seconds=LEASE_SECONDS):
        annotations = {"podAnnotations": {"revision": str(revision)}}
        etcd = {"members": members, "image": {"repository": "localhost/stand-in", "tag": "test"}}
        workers = {"leaseSeconds": lease_seconds, **annotations}
        settings = {"operator": annotations, "workers": workers, "log": {"format": "json"}}
        self.apply({**IMAGE, **settings, "etcd": etcd})

    def kubectl(self, *arguments):
        return self._apiserver.kubectl(f"--namespace={SYSTEM}", *arguments)

    def documented(self, page, beginning, **instead):
        """Run a page's command, with its example's words replaced."""
        text = (ROOT / "docs" / page).read_text().replace("\\\n", "")
        [command] = [line[2:] for line in text.splitlines() if line.startswith(f"$ {beginning}")]
        for example, word in instead.items():
            command = command.replace(example, word)
        path = f"{programs.kubectl().parent}:{os.environ['PATH']}"
        env = os.environ | self._apiserver.client_env | {"PATH": path}
        return run("bash", "-o", "pipefail", "-c", command, env=env)

    def pods(self, component=None):
        query = f"?labelSelector=app.kubernetes.io/component={component}" if component else ""
        found = self._apiserver.request("GET", f"/api/v1/namespaces/{SYSTEM}/pods{query}")
        return {pod["metadata"]["name"]: pod for pod in found["items"]}

    def uids(self, component):
        return {pod["metadata"]["uid"] for pod in self.pods(component).values()}

    def metrics(self, component):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        addresses = [pod["status"]["podIP"] for pod in self.pods(component).values()]
        return "".join(direct.open(f"http://{ip}:8080/metrics").read().decode() for ip in addresses)

    def ask_etcd(self, directory, *, with_certificate):
        secret = json.loads(self.kubectl("get", "secret", "dm-operator-etcd", "--output=json"))
        for name, content in secret["data"].items():
            (directory / name).write_bytes(base64.b64decode(content))
        context = ssl.create_default_context(cafile=directory / "ca.crt")
        context.check_hostname = False
        if with_certificate:
            context.load_cert_chain(directory / "tls.crt", directory / "tls.key")
        address = self.pods()["dm-operator-etcd-0"]["status"]["podIP"]
        connection = http.client.HTTPSConnection(address, 2379, context=context, timeout=60)
        connection.request("GET", "/version")
        return connection.getresponse().status


@pytest.fixture
def shop(node, scratch):
    # The last --bind-address wins. The node's is inside the private network.
    servers = {name: MySQLServer(scratch / name, name=name) for name in SOURCES}
    target = MySQLServer(scratch / "target", name="target", role="target")
    for server in (*servers.values(), target):
        server.command.append(f"--bind-address=127.0.0.1,{ADDRESS}")
    with servers["one"], servers["two"], target:
        yield Shop(node, "shop", servers, target, host=ADDRESS)


def step(what):
    print(f"=== {what}", flush=True)


def owners(shop):
    return {shop.subtask(source).get("worker") for source in SOURCES}


def flows(shop):
    for source in SOURCES:
        shop.flows("orders", source)


@pytest.mark.timeout(2400)
def test_install_replicate_upgrade_and_uninstall(node, shop, tmp_path):
    system = Installation(node)
    for table in ("orders", "reviews"):
        shop.create_table(table, rows=2000, on=SOURCES)

    step("install, under the restricted pod security level")
    node.add_volumes(3)
    system.upgrade(members=3, revision=1)
    assert len(system.pods()) == 7
    assert system.ask_etcd(tmp_path, with_certificate=True) == 200
    with pytest.raises((ssl.SSLError, ConnectionError)):
        system.ask_etcd(tmp_path, with_certificate=False)

    with shop.writing("orders", SOURCES):
        step("replicate")
        shop.release.apply(shop.values("orders"))
        assert shop.in_force() == 1
        flows(shop)
        assert owners(shop) == set(system.pods("worker"))
        assert 'task="task"' in system.metrics("worker")
        assert 'task="task"' in system.metrics("operator")

        step("read the logs and defragment etcd, as the manual says")
        assert '"source": "one"' in system.documented(
            "monitoring.md", "kubectl logs", orders="task"
        )
        assert "Finished defragmenting" in system.documented("runbook.md", "kubectl exec")

        step("upgrade the task")
        shop.release.apply(shop.values("orders", "reviews"))
        assert shop.in_force() == 2
        shop.converges("reviews", SOURCES)

        step("roll the operator and the workers")
        old, etcd = system.pods("worker"), system.uids("etcd")
        system.upgrade(members=3, revision=2)
        eventually(lambda: old.keys() & system.pods().keys(), equals=set())
        eventually(lambda: owners(shop), until=set(system.pods("worker")).issuperset)
        flows(shop)
        assert system.uids("etcd") == etcd

        step("replace every member of etcd in turn")
        system.kubectl("rollout", "restart", "statefulset/dm-operator-etcd")
        system.kubectl("rollout", "status", "statefulset/dm-operator-etcd", "--timeout=8m")
        flows(shop)
        for name, pod in system.pods().items():
            assert pod["status"]["containerStatuses"][0]["restartCount"] == 0, name

        step("rebuild etcd with one member, as the runbook says")
        with pytest.raises(HelmError, match=r"etcd\.members is fixed at 3"):
            system.upgrade(members=1, revision=2)
        everything = "app.kubernetes.io/instance=dm-operator,app.kubernetes.io/component=etcd"
        system.kubectl("delete", "statefulset,pvc", f"--selector={everything}")
        node.add_volumes(1)
        system.upgrade(members=1, revision=2, lease_seconds=10)
        eventually(lambda: len(system.pods()), equals=5)
        flows(shop)

        step("replace etcd's certificate, as the runbook says")
        system.kubectl("delete", "secret", "dm-operator-etcd")
        system.upgrade(members=1, revision=2, lease_seconds=10)
        system.kubectl("delete", "pods", "--selector=app.kubernetes.io/instance=dm-operator")
        flows(shop)
        shop.wait("Ready")
        assert system.ask_etcd(tmp_path, with_certificate=True) == 200

    shop.converges("orders", SOURCES)
    logs = Path("/var/log/pods").glob("*/worker/*.log")
    lines = [line.split(" ", 3)[3] for log in logs for line in log.read_text().splitlines()]
    records = map(json.loads, lines)
    assert {(each.get("task"), each.get("source")) for each in records} >= {
        ("shop/task", source) for source in SOURCES
    }

    step("uninstall")
    shop.release.uninstall()
    assert shop.get() is None
    system.uninstall()
    eventually(system.pods, equals={})
    assert "dmtasks.dm-operator.dev" in system.kubectl("get", "crds")
    assert "data-dm-operator-etcd-0" in system.kubectl("get", "pvc")
    for table in ("orders", "reviews"):
        shop.converges(table, SOURCES)
