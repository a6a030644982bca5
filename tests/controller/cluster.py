"""One test's namespace, with an operator in the test's own process and scripted workers."""

import asyncio
import contextlib

from dm_operator.api.model import API_VERSION
from dm_operator.controller.manager import Manager
from dm_operator.kube.client import Kube, path
from dm_operator.store import keys
from dm_operator.store.client import Etcd
from dm_operator.store.options import EtcdOptions
from tests.support.waiting import eventually_async


def condition(status, kind):
    return next((c for c in status.get("conditions", ()) if c["type"] == kind), {})


def holds(status, kind):
    return condition(status, kind).get("status") == "True"


class Cluster:
    """Sources `a` and `c` are on one server, and `b` on another. Each has a table of its name."""

    def __init__(self, *, namespace, kube, server, etcd, mirror, workers, mysql):
        self.namespace, self.kube, self.server = namespace, kube, server
        self.etcd, self.mirror, self.workers, self.mysql = etcd, mirror, workers, mysql
        self.operators = []
        self.uids = {}

    def start_operator(self, *, etcd=True, meddle=None):
        """`meddle(kube, etcd)` may wrap the operator's own clients."""

        async def run():
            async with await Kube.connect() as kube, Etcd(EtcdOptions(urls=[self.server.url])) as e:
                if meddle:
                    meddle(kube, e)
                await Manager(
                    kube=kube, etcd=e if etcd else None, namespaces=[self.namespace], identity="op"
                ).run()

        self.operators.append(asyncio.create_task(run()))

    async def stop_operators(self):
        while self.operators:
            operator = self.operators.pop()
            operator.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await operator

    def url(self, plural, name=None):
        return path(plural, self.namespace, name)

    def connection(self, name):
        reference = {"name": name, "key": "password"}
        port = self.mysql[name].port
        return {"host": "127.0.0.1", "port": port, "user": "dm", "passwordSecretRef": reference}

    async def add_secret(self, name):
        data = {"password": self.mysql[name].passwords["dm"]}
        body = {"metadata": {"name": name}, "stringData": data}
        await self.kube.request("POST", self.url("secrets"), body)

    async def add_source(self, name):
        await self.create("DMSource", name, self.connection(name))

    async def add_references(self):
        for name in self.mysql:
            await self.add_secret(name)
        for name in "abc":
            await self.add_source(name)

    def copying(self, sources, name="t"):
        """The part of a spec that names these sources."""
        to = {"schema": f"{self.namespace}_{name}"}
        rules = [{"from": {"schema": self.namespace, "table": s}, "to": to} for s in sources]
        return {
            "sources": [{"name": source} for source in sources],
            "tables": [rule | {"sources": [s]} for rule, s in zip(rules, sources, strict=True)],
        }

    async def add_task(self, of="ab", name="t", **spec):
        spec = {**self.copying(of, name), "target": self.connection("target"), **spec}
        self.uids[name] = (await self.create("DMTask", name, spec))["metadata"]["uid"]

    async def run_task(self, of="ab", name="t", **spec):
        await self.add_task(of, name, **spec)
        return await self.ready(name)

    async def edit(self, name="t", plural="dmtasks", **spec):
        await self.kube.request("PATCH", self.url(plural, name), {"spec": spec})

    async def delete(self, name="t", plural="dmtasks"):
        await self.kube.request("DELETE", self.url(plural, name))

    async def gone(self, name="t"):
        await eventually_async(lambda: self.get(name), equals=None)
        assert self.server.read(keys.task(self.uids[name])) == {}

    async def get(self, name="t", plural="dmtasks"):
        return await self.kube.get(self.url(plural, name))

    async def until(self, accepts, name="t", plural="dmtasks"):
        """The first status of the newest generation that `accepts`."""

        async def probe():
            for operator in self.operators:
                if operator.done():
                    raise RuntimeError("the operator ended") from operator.exception()
            found = await self.get(name, plural)
            status, generation = found["status"], found["metadata"]["generation"]
            assert status["observedGeneration"] == generation, status
            assert {c["observedGeneration"] for c in status["conditions"]} == {generation}
            assert sum(holds(status, kind) for kind in ("Ready", "Reconciling", "Stalled")) == 1
            return status

        return await eventually_async(probe, until=accepts)

    async def ready(self, name="t", plural="dmtasks"):
        return await self.until(lambda status: holds(status, "Ready"), name, plural)

    async def because(self, kind, reason, name="t", plural="dmtasks"):
        """The condition's message, once it holds for this reason."""
        status = await self.until(
            lambda s: holds(s, kind) and condition(s, kind)["reason"] == reason, name, plural
        )
        return condition(status, kind)["message"]

    async def waiting_for(self, *sources, **stages):
        """The operator writes this status only after it has decided to wait."""
        update = {"step": "WaitingForPaused", "waitingFor": list(sources)}
        return await self.until(
            lambda status: (
                status.get("update") == update
                and stages.items() <= {s["name"]: s["stage"] for s in status["sources"]}.items()
            )
        )

    async def event(self, reason):
        async def probe():
            events = (await self.kube.get(self.url("events")))["items"]
            return next((event for event in events if event["reason"] == reason), None)

        return await eventually_async(probe)

    def stored(self, key, name="t"):
        key = keys.task(self.uids[name]) + key
        write = self.server.read(key).get(key)
        return write and write.json

    def history(self, key, name="t"):
        writes = self.server.history(keys.task(self.uids[name]) + key)
        return [write.json for write in writes if write.value]

    def generations(self, name="t"):
        """Of every config ever written."""
        return [config["generation"] for config in self.history("config", name)]

    async def create(self, kind, name, spec):
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        return await self.kube.request("POST", self.url(f"{kind.lower()}s"), body)
