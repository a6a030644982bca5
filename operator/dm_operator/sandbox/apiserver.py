"""A real kube-apiserver on loopback, with no nodes, and the ways to talk to it as its admin."""

import contextlib
import functools
import http.client
import json
import os
import secrets
import ssl
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dm_operator.problem import Problem
from dm_operator.sandbox import programs
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.ports import LOOPBACK, reserve_port
from dm_operator.sandbox.process import Process

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class ApiError(Problem):
    """What the API server answered; `status` is the HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__("ApiError", message)
        self.status = status


class ApiServer(Process):
    def __init__(self, directory: Path, *, etcd: Etcd, flags: Sequence[str] = ()) -> None:
        self.port = reserve_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.token = secrets.token_hex(16)
        self.certificate = directory / "certs" / "apiserver.crt"
        command = [
            str(programs.KUBERNETES.program("kube-apiserver")),
            f"--etcd-servers={etcd.url}",
            f"--bind-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--advertise-address={LOOPBACK}",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certs",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            *flags,
        ]
        super().__init__("kube-apiserver", command, directory=directory)
        (directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (directory / "sa.key").write_bytes(_signing_key())
        self.kubeconfig = self.write_kubeconfig(directory / "kubeconfig")

    @property
    def client_env(self) -> dict[str, str]:
        """What points kubectl, Helm, the operator or a worker at this server."""
        return {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.directory / "cache")}

    def write_kubeconfig(
        self, path: Path, *, token: str | None = None, port: int | None = None
    ) -> Path:
        """The admin's, unless `token` is another's. `port` is that of a proxy in between."""
        cluster = {
            "server": f"https://{LOOPBACK}:{port or self.port}",
            "certificate-authority": str(self.certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token or self.token}}],
        }
        path.touch(0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def ready(self) -> bool:
        try:
            self.request("GET", "/readyz")
            self.request("GET", "/api/v1/namespaces/default")
        except (OSError, http.client.HTTPException, ApiError):
            return False
        return True

    def stop(self) -> None:
        # It keeps no data, and after SIGTERM it would wait a minute for open watches.
        self.kill()

    def request(self, method: str, path: str, body: object = None) -> Any:
        """One call to the API, much cheaper than kubectl. A PATCH is a merge patch."""
        connection = http.client.HTTPSConnection(LOOPBACK, self.port, timeout=60, context=self._tls)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        with contextlib.closing(connection):
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        answer = json.loads(text) if text.startswith("{") else text
        if response.status >= 400:
            raise ApiError(response.status, answer["message"] if isinstance(answer, dict) else text)
        return answer

    def kubectl(self, *arguments: str | Path, stdin: str = "", cwd: Path | None = None) -> str:
        """Run the real kubectl and return its output; raise what it printed if it fails."""
        result = subprocess.run(
            [programs.kubectl(), *arguments],
            input=stdin,
            cwd=cwd,
            capture_output=True,
            text=True,
            env={**os.environ, **self.client_env},
        )
        if result.returncode:
            raise Problem("KubectlFailed", f"kubectl failed: {result.stderr.strip()}")
        return result.stdout

    def apply(self, *manifests: Mapping[str, Any], namespace: str | None = None) -> str:
        """`kubectl apply`."""
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        scope = [f"--namespace={namespace}"] if namespace else []
        return self.kubectl("apply", *scope, "-f", "-", stdin=items)

    def install_crds(self, crds: Sequence[Mapping[str, Any]]) -> None:
        """Create them, and wait until they are served."""
        for crd in crds:
            self.request("POST", _CRDS, crd)
        self.wait_until(lambda: all(map(self._serves, crds)), "serve the CRDs")

    def controller_manager(self) -> Process:
        """Not started. Without it, namespaces never finish deleting and no garbage is collected."""
        command = [
            str(programs.KUBERNETES.program("kube-controller-manager")),
            f"--kubeconfig={self.kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=garbage-collector-controller,namespace-controller,"
            "serviceaccount-controller",
        ]
        return Process("kube-controller-manager", command, directory=self.directory)

    def _serves(self, crd: Mapping[str, Any]) -> bool:
        spec = crd["spec"]
        group, plural = (
            f"/apis/{spec['group']}/{spec['versions'][0]['name']}",
            spec["names"]["plural"],
        )
        try:
            self.request("GET", f"{group}/{plural}")
            discovered = self.request("GET", group)["resources"]
        except ApiError:
            return False
        return any(resource["name"] == plural for resource in discovered)

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        # The server writes its key last; until then the certificate may be incomplete.
        self.certificate.with_suffix(".key").stat()
        return ssl.create_default_context(cafile=self.certificate)


def _signing_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
