"""The servers that a recording is made on, and later restored to.

They are the same servers each time, as in a real upgrade. A stored config has their addresses, and
other records have its digest, so the ports are fixed. So are the UUIDs, for the checkpoints' sake.
"""

import contextlib
import socket

from dm_operator.api.crds import manifests
from dm_operator.sandbox.apiserver import ApiServer
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.mysql import MySQLServer
from dm_operator.sandbox.ports import LOOPBACK
from dm_operator.sandbox.process import Process
from tests.support.cluster import Migration
from tests.support.processes import Processes
from tests.support.waiting import eventually

STATES = ("loading", "updating", "sharding", "syncing")
"""Each is the namespace of one task, and that task's schema on every server."""

_FIRST_PORT = 14300  # below those that sandboxes choose from


class _WithUuid(Process):
    """Comes after `MySQLServer.launch` has made the data directory, and before mysqld runs."""

    def launch(self):
        (self.data / "auto.cnf").write_text(f"[auto]\nserver-uuid={self.uuid}\n")
        return super().launch()


class _FixedServer(MySQLServer, _WithUuid):
    def __init__(self, directory, name, role, number):
        options = {"server-id": number, "innodb-lock-wait-timeout": 600}
        super().__init__(directory / name, name=name, role=role, options=options)
        self.uuid = f"00000000-0000-0000-0000-{number:012}"
        self.port = _FIRST_PORT + number
        self.command.append(f"--port={self.port}")


class Task(Migration):
    """A `Migration` that leaves the sources as they are, since their history is recorded."""

    def __init__(self, installation, state):
        super().__init__(installation, state, {}, installation.target)
        self.sources = installation.sources
        self.apply(*map(self.secret, [*self.sources, "target"]))


class Installation:
    """`storage` is the API server's etcd. The operator and the workers start only on `run`."""

    def __init__(self, directory, stack):
        self.storage = stack.enter_context(Etcd(directory / "kube-etcd"))
        self.etcd = Etcd(directory / "etcd")
        self.apiserver = ApiServer(directory / "kube", etcd=self.storage)
        self.sources = {
            name: _FixedServer(directory, name, "source", number)
            for number, name in enumerate(("one", "two"), 1)
        }
        self.target = _FixedServer(directory, "target", "target", 3)
        databases = [*self.sources.values(), self.target]
        for server in databases:
            stack.enter_context(_claim(server.port))
        servers = [self.apiserver, self.etcd, *databases]
        for server in servers:
            stack.callback(server.launch().kill)
        for server in servers:
            server.start()
        self.apiserver.install_crds(manifests())
        self.tasks = {state: Task(self, state) for state in STATES}
        self.processes = stack.enter_context(Processes(directory / "logs", self.apiserver))

    def run(self):
        self.operator = self.processes.operator(self.etcd)
        self.workers = {
            name: self.processes.worker(name, self.etcd, lease_seconds=60)
            for name in ("worker-0", "worker-1")
        }


@contextlib.contextmanager
def installed(directory):
    with contextlib.ExitStack() as stack:
        yield Installation(directory, stack)


@contextlib.contextmanager
def _claim(port):
    """Holds the UDP port, as sandboxes do, so that two runs on one machine take turns."""

    def bind(claim):
        socket.create_server((LOOPBACK, port)).close()
        claim.bind((LOOPBACK, port))
        return True

    with socket.socket(type=socket.SOCK_DGRAM) as claim:
        eventually(lambda: bind(claim), ignoring=(OSError,), timeout=300, what=f"port {port}")
        yield
