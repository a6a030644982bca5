"""A cluster with no kubelet, where a workload of the chart runs as a local process.

The process gets the pod's own arguments, mounted Secrets and service account. Only its addresses
differ. The API server keeps an audit log of what service accounts ask.
"""

import base64
import json
import re
import ssl

from dm_operator.sandbox.apiserver import ApiServer
from dm_operator.sandbox.components import component
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.ports import LOOPBACK, reserve_port
from tests.charts.helm import IMAGE, OPERATOR, Release
from tests.support.processes import Processes

_AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class Nodeless:
    def __init__(self, directory, stack):
        self.directory, self._stack = directory, stack
        self.etcd = stack.enter_context(Etcd(directory / "kube-etcd"))
        (directory / "audit.json").write_text(json.dumps(_AUDIT))
        flags = [
            f"--audit-policy-file={directory}/audit.json",
            f"--audit-log-path={directory}/audit.log",
        ]
        self.apiserver = ApiServer(directory / "kube", etcd=self.etcd, flags=flags)
        stack.enter_context(self.apiserver)
        self.processes = stack.enter_context(Processes(directory / "logs", self.apiserver))

    def install(self, namespace, **values):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apiserver.request(
            "POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}}
        )
        release = Release(
            self.apiserver, OPERATOR, name="dm-operator", namespace=namespace, wait=False
        )
        release.apply(IMAGE | values)
        return release

    def template(self, namespace, workload):
        """`workload` is such as "deployments/dm-operator"."""
        found = self.apiserver.request("GET", f"/apis/apps/v1/namespaces/{namespace}/{workload}")
        return found["spec"]["template"]

    def run_etcd(self, namespace):
        pod = self.template(namespace, "statefulsets/dm-operator-etcd")["spec"]
        arguments, files = self._arguments(namespace, pod, "dm-operator-etcd-0")
        tls = ssl.create_default_context(cafile=files / "ca.crt")
        tls.load_cert_chain(files / "tls.crt", files / "tls.key")
        etcd = Etcd(files, tls=tls)
        ports = {"2379": etcd.port, "2380": reserve_port(), "2381": reserve_port()}
        etcd.command[1:] = [
            re.sub(r"//[^:/]+:(\d+)", lambda at: f"//{LOOPBACK}:{ports[at[1]]}", argument).replace(
                "/var/lib/etcd", str(files)
            )
            for argument in arguments
        ]
        return self._stack.enter_context(etcd)

    def run(self, namespace, deployment, *, etcd=None):
        """The started process. Its `http` is where it serves probes and metrics."""
        pod = self.template(namespace, f"deployments/{deployment}")["spec"]
        arguments, files = self._arguments(namespace, pod, f"{deployment}-0")
        http = f"{LOOPBACK}:{reserve_port()}"
        local = {"--http": http, "--etcd": etcd and etcd.url}
        pairs = (argument.partition("=") for argument in arguments)
        arguments = [flag + sign + local.get(flag, value) for flag, sign, value in pairs]
        account = f"/api/v1/namespaces/{namespace}/serviceaccounts/{pod['serviceAccountName']}"
        token = self.apiserver.request("POST", f"{account}/token", {"spec": {}})["status"]["token"]
        login = self.apiserver.write_kubeconfig(files / "kubeconfig", token=token)
        process = component(
            deployment,
            arguments,
            directory=files,
            apiserver=self.apiserver,
            env={"KUBECONFIG": str(login)},
        )
        process.http = f"http://{http}"
        self.processes.started.append(process)
        return process.start()

    def requests(self):
        """The audit log's complete lines."""
        return list(map(json.loads, (self.directory / "audit.log").read_text().split("\n")[:-1]))

    def _arguments(self, namespace, pod, name):
        files = self.directory / namespace / name
        files.mkdir(parents=True)
        for volume in pod["volumes"]:
            for source in volume.get("projected", {}).get("sources", [volume]):
                if secret := source.get("secret"):
                    self._mount(namespace, secret, files)
        arguments = pod["containers"][0]["args"]
        return [
            each.replace("$(POD_NAME)", name).replace("/etc/etcd", str(files)) for each in arguments
        ], files

    def _mount(self, namespace, secret, files):
        name = secret.get("name") or secret["secretName"]
        data = self.apiserver.request("GET", f"/api/v1/namespaces/{namespace}/secrets/{name}")[
            "data"
        ]
        for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
            (files / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
