"""Everything that a migration needs, on loopback: Kubernetes, etcd, MySQL and dm-operator."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path

from dm_operator.api.crds import manifests
from dm_operator.sandbox import programs
from dm_operator.sandbox.apiserver import ApiServer
from dm_operator.sandbox.components import component
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.examples import copy_examples
from dm_operator.sandbox.janitor import scratch_directory
from dm_operator.sandbox.mysql import MySQLServer
from dm_operator.sandbox.ports import LOOPBACK
from dm_operator.sandbox.process import Process

WORKERS = ("worker-0", "worker-1")
_LONGEST_SOCKET_DIRECTORY = 70


def install() -> None:
    """Apart from starting, so that the downloads have the terminal to themselves."""
    for bundle in (programs.ETCD, programs.KUBERNETES, programs.MYSQL["8.4"]):
        bundle.install()


@contextlib.contextmanager
def running_sandbox() -> Iterator["Sandbox"]:
    """Nothing of it is left after the block."""
    with scratch_directory() as directory, contextlib.ExitStack() as stack:
        sandbox = Sandbox(directory)
        for process in sandbox.processes:
            stack.callback(process.kill)
        sandbox.start()
        yield sandbox


class Sandbox:
    """`sources` are keyed by their DMSource's name. A server's own name is its host in examples/,
    and the name of its Secret.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.examples = directory / "examples"
        self.env_file = directory / "env"
        self._storage = Etcd(directory / "kube-etcd", name="kube-etcd")
        self.apiserver = ApiServer(directory / "kube", etcd=self._storage)
        self.etcd = Etcd(directory / "etcd")
        self.sources = {
            f"shard-{n}": MySQLServer(directory / f"mysql-{n}", name=f"mysql-{n}") for n in (1, 2)
        }
        self.target = MySQLServer(directory / "warehouse", name="warehouse", role="target")
        self.databases = [*self.sources.values(), self.target]
        self.components = [
            self._component("operator", "run"),
            *(self._component(name, "worker", f"--name={name}") for name in WORKERS),
        ]
        self._servers: list[Process] = [self._storage, self.etcd, self.apiserver, *self.databases]
        self.processes = [*self._servers, *self.components]

    def start(self) -> None:
        self._storage.start()
        for server in self._servers:
            server.launch()
        for server in self._servers:
            server.start()
        self.apiserver.install_crds(manifests())
        for process in self.components:
            process.launch()
        for database in self.databases:
            secret = {
                "metadata": {"name": database.name},
                "stringData": {
                    "password": database.passwords["dm"],
                    "admin": database.passwords["root"],
                    "ca.crt": database.authority,
                },
            }
            self.apiserver.request("POST", "/api/v1/namespaces/default/secrets", secret)
        copy_examples(self.examples, {server.name: server.port for server in self.databases})
        self._write_shell_files()

    def check(self) -> None:
        """Raise, with the end of its log, if any process has exited."""
        for process in self.processes:
            process.check()

    def _component(self, name: str, *arguments: str) -> Process:
        # A killed worker leaves a socket's directory behind, so keep that among our files.
        fits = len(str(self.directory)) <= _LONGEST_SOCKET_DIRECTORY
        return component(
            name,
            [*arguments, f"--etcd={self.etcd.url}"],
            directory=self.directory / "logs",
            apiserver=self.apiserver,
            env={"TMPDIR": str(self.directory)} if fits else None,
        )

    def _write_shell_files(self) -> None:
        """`env` puts kubectl, etcdctl and a client named after each database on a shell's PATH."""
        commands = self.directory / "bin"
        commands.mkdir()
        (commands / "kubectl").symlink_to(programs.kubectl())
        (commands / "etcdctl").symlink_to(programs.ETCD.program("etcdctl"))
        for database in self.databases:
            login = database.directory / "client.cnf"
            login.write_text(
                f"[client]\nhost={LOOPBACK}\nport={database.port}\n"
                f"user=root\npassword={database.passwords['root']}\n"
            )
            client = shlex.join([str(database.program("mysql")), f"--defaults-file={login}"])
            script = commands / database.name
            script.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
            script.chmod(0o700)
        variables = {
            **self.apiserver.client_env,
            "ETCDCTL_ENDPOINTS": self.etcd.url,
            "SANDBOX": str(self.directory),
        }
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        lines.append(f'export PATH={shlex.quote(str(commands))}:"$PATH"')
        self.env_file.write_text("".join(f"{line}\n" for line in lines))
