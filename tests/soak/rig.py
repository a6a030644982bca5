"""The servers and processes under test, with a proxy on every connection that the product makes."""

import http.client
from concurrent.futures import ThreadPoolExecutor

from dm_operator.api.crds import manifests
from dm_operator.sandbox.apiserver import ApiError, ApiServer
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.mysql import MySQLServer
from dm_operator.store import keys
from tests.soak.pair import Pair
from tests.soak.tap import Tap
from tests.support import ballast
from tests.support.processes import Processes
from tests.support.proxy import Proxy

LEASE_SECONDS = 3
PAIRED = "two"
SOURCES = ("one", PAIRED)
# What asking etcd or the API server raises while it restarts.
DOWN = (OSError, http.client.HTTPException, ApiError, KeyError, ValueError)


class Rig:
    """`env` goes to the operators and the workers."""

    def __init__(self, directory, stack, env):
        storage = Etcd(directory / "kube-etcd")
        self.apiserver = ApiServer(directory / "kube", etcd=storage)
        self.etcd = Etcd(directory / "etcd")
        single, pair = MySQLServer(directory / "one", name="one"), Pair(directory, PAIRED)
        self.sources = {"one": single, PAIRED: pair}
        options = {"tls-version": "", **ballast.OPTIONS}
        self.target = MySQLServer(
            directory / "target", name="target", role="target", options=options
        )
        self.databases = {**self.sources, "target": self.target}
        servers = [storage, self.apiserver, self.etcd, self.target, single, *pair.servers]
        for server in servers:
            stack.callback(server.kill)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda server: server.start(), servers))
        pair.follow()
        self.apiserver.install_crds(manifests())

        self.tap = Tap(self.target)
        self.links = {"target": stack.enter_context(Proxy(self.target.port, tap=self.tap))}

        def link(name, server):
            self.links[name] = stack.enter_context(Proxy(server.port))
            return self.links[name]

        for name, source in self.sources.items():
            link(name, source)
        gateway = link("apiserver", self.apiserver)
        login = self.apiserver.write_kubeconfig(directory / "kubeconfig", port=gateway.port)
        env = {**env, "KUBECONFIG": str(login)}
        self.processes = stack.enter_context(Processes(directory / "logs", self.apiserver))
        self.operators = {
            name: self.processes.operator(link(name, self.etcd), name=name, env=env)
            for name in ("operator-0", "operator-1")
        }
        self.workers = {
            name: self.processes.worker(
                name, link(name, self.etcd), lease_seconds=LEASE_SECONDS, env=env
            )
            for name in ("worker-0", "worker-1")
        }
        self.programs = self.operators | self.workers

    def on_duty(self):
        """The leader and the workers that own a subtask, each with its leased key."""
        stored = self.etcd.read(keys.ROOT)
        owners = {write.json["incarnation"] for key, write in stored.items() if "/owner/" in key}
        duty = {
            name: member
            for name in self.workers
            if (member := stored.get(keys.worker(name))) and member.json["incarnation"] in owners
        }
        if leader := stored.get(keys.LEADER):
            parts = leader.json["identity"].split("-")
            duty |= {
                name: leader for name, each in self.operators.items() if str(each.pid) in parts
            }
        return duty
