"""A one-node Kubernetes: control plane, scheduler, kubelet, containerd, a bridge and CoreDNS.

There is no kube-proxy. The chart's only Service is headless, and the node itself holds the API
server's Service address. No route leads anywhere else.
"""

import json
import subprocess
from pathlib import Path

from dm_operator.sandbox.apiserver import ApiServer
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.process import Process
from dm_operator.sandbox.programs import KUBERNETES
from tests.charts.tools import NODE
from tests.pods import images
from tests.support.waiting import eventually

NAME, ADDRESS = "node", "10.88.0.1"
_SOCKET = "/run/containerd/containerd.sock"
_NETWORK = f"""
link set lo up
link add pods type bridge
link set pods address 02:00:00:00:00:01 up
address add {ADDRESS}/24 dev pods
address add 10.0.0.1/32 dev pods
"""
_CNI = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "pods",
    "ipam": {
        "type": "host-local",
        "subnet": "10.88.0.0/24",
        "gateway": ADDRESS,
        "routes": [{"dst": "10.0.0.1/32", "gw": ADDRESS}],
    },
}
_CONTAINERD = """
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{directory}/cni"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    # For `kubectl logs` and `exec`. Nothing outside the private network can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "100Mi"},
    "failSwapOn": False,
    "featureGates": {"KubeletInUserNamespace": True},
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
}
_COREFILE = """
. {{
    bind {address}
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig} sandbox
        ttl 1
    }}
}}
"""


class Node:
    def __init__(self, directory, stack):
        self._directory, self._stack, self._volumes = directory, stack, 0
        subprocess.run(["ip", "-batch", "-"], input=_NETWORK.lstrip(), text=True, check=True)
        self._start_runtime()
        self.etcd = stack.enter_context(Etcd(directory / "etcd"))
        flags = [
            "--bind-address=0.0.0.0",
            "--secure-port=443",
            "--kubelet-preferred-address-types=InternalIP",
        ]
        self.apiserver = ApiServer(directory / "kube", etcd=self.etcd, flags=flags)
        self.apiserver.port = 443
        kubeconfig = self.apiserver.write_kubeconfig(self.apiserver.kubeconfig)
        stack.enter_context(self.apiserver)
        alone = [f"--kubeconfig={kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        self._start(
            KUBERNETES.program("kube-controller-manager"),
            *alone,
            f"--root-ca-file={self.apiserver.certificate}",
            f"--flex-volume-plugin-dir={_KUBELET['volumePluginDir']}",
            "--node-monitor-grace-period=10m",
        )
        self._start(KUBERNETES.program("kube-scheduler"), *alone)
        corefile = _COREFILE.format(address=ADDRESS, kubeconfig=kubeconfig)
        self._start(NODE.program("coredns"), f"-conf={self._write('Corefile', corefile)}")
        kubelet = self._start(
            NODE.program("kubelet"),
            f"--config={self._write('kubelet.json', json.dumps(_KUBELET))}",
            f"--kubeconfig={kubeconfig}",
            f"--hostname-override={NAME}",
            f"--node-ip={ADDRESS}",
        )
        kubelet.wait_until(self._schedulable, "make the node ready")

    def add_volumes(self, count):
        """Empty PersistentVolumes, as a provisioner would make them."""
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}
        for _ in range(count):
            self._volumes += 1
            path = Path(f"/var/lib/volume-{self._volumes}")
            path.mkdir()
            spec = {
                "capacity": {"storage": "4Gi"},
                "accessModes": ["ReadWriteOnce"],
                "local": {"path": str(path)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            }
            volume = {"metadata": {"name": path.name}, "spec": spec}
            self.apiserver.request("POST", "/api/v1/persistentvolumes", volume)

    def _start_runtime(self):
        self._write("cni/pods.conf", json.dumps(_CNI))
        config = _CONTAINERD.format(pause=images.STAND_IN, directory=self._directory)
        self._start("containerd", f"--config={self._write('containerd.toml', config)}")
        eventually(Path(_SOCKET).exists)
        for archive in images.ARCHIVES.values():
            subprocess.run(["ctr", "--namespace=k8s.io", "images", "import", archive], check=True)

    def _schedulable(self):
        nodes = self.apiserver.request("GET", "/api/v1/nodes")["items"]
        return bool(nodes) and not nodes[0]["spec"].get("taints")

    def _start(self, program, *arguments):
        process = Process(Path(program).name, [program, *arguments], directory=self._directory)
        return self._stack.enter_context(process)

    def _write(self, name, text):
        path = self._directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path
