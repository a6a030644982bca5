"""One test's namespace, with an operator that has no etcd, and a DM: the double or a real one."""

import asyncio
import contextlib
import json
from collections import namedtuple

import aiohttp

from dm_operator.controller.manager import Manager
from dm_operator.engines.tidb_dm import names
from dm_operator.engines.tidb_dm.engine import DmOptions
from dm_operator.kube.client import Kube
from tests.controller.cluster import Cluster
from tests.support.waiting import eventually_async

Login = namedtuple("Login", "port passwords")
Answer = namedtuple("Answer", "status body")


class Bench(Cluster):
    """Sources `a` and `b` each have a table of their name. `double` is None on a real DM."""

    def __init__(self, *, namespace, kube, mysql, url, double, timing, session):
        super().__init__(
            namespace=namespace,
            kube=kube,
            mysql=mysql,
            server=None,
            etcd=None,
            mirror=None,
            workers=None,
        )
        self.dm_url, self.double, self.timing, self.session = url, double, timing, session
        self.task = names.task_name(namespace, "t")
        self.a, self.b = (names.source_name(namespace, name) for name in "ab")

    def start_operator(self, *, allowed=(), meddle=None):
        async def run():
            async with await Kube.connect() as kube:
                if meddle:
                    meddle(kube)
                options = DmOptions(allowed_urls=allowed, timing=self.timing)
                await Manager(
                    kube=kube, etcd=None, namespaces=[self.namespace], identity="op", dm=options
                ).run()

        self.operators.append(asyncio.create_task(run()))

    @contextlib.asynccontextmanager
    async def unattended(self):
        await self.stop_operators()
        yield
        self.start_operator()

    async def add_references(self):
        for name in self.mysql:
            await self.add_secret(name)
        for name in "ab":
            await self.add_source(name)

    async def add_task(self, of="ab", name="t", dm=None, **spec):
        engine = {"tidbDM": {"url": self.dm_url, **(dm or {})}}
        await super().add_task(of, name, engine=engine, **spec)

    async def adopt(self, **what):
        await self.edit(engine={"tidbDM": {"adopt": what}})

    async def rotate(self, secret, password):
        patch = {"stringData": {"password": password}}
        await self.kube.request("PATCH", self.url("secrets", secret), patch)

    async def remove(self, name="t"):
        await self.delete(name)
        await eventually_async(lambda: self.get(name), equals=None)

    async def api(self, method, path, body=None):
        """A call behind the operator's back."""
        async with self.session.request(method, f"{self.dm_url}/api/v1/{path}", json=body) as r:
            text = await r.text()
            return Answer(r.status, json.loads(text) if text else None)

    async def in_dm(self, task=None):
        answer = await self.api("GET", f"tasks/{task or self.task}")
        return answer.body if answer.status == 200 else None

    async def batch(self):
        return (await self.in_dm())["source_config"]["incr_migrate_conf"]["repl_batch"]

    async def reports(self, *stages, task=None, unit=None):
        """Wait until DM reports these stages for `a` and `b`."""

        async def probe():
            answer = await self.api("GET", f"tasks/{task or self.task}/status")
            found = sorted(answer.body.get("data", ()), key=lambda entry: entry["source_name"])
            assert unit is None or {entry["unit"] for entry in found} == {unit}
            return tuple(entry["stage"] for entry in found)

        await eventually_async(probe, equals=stages, ignoring=(aiohttp.ClientError,))

    async def syncing(self, of="ab", name="t", **spec):
        await self.add_task(of, name, **spec)
        task = names.task_name(self.namespace, name)
        await self.reports(*["Running"] * len(of), task=task, unit="Sync")
        await self.until(lambda s: all(x.get("unit") == "Sync" for x in s["sources"]), name)
        return await self.ready(name)

    async def by_hand(self, task, source, **fields):
        """Create a task and its source as a user of DM would. Returns the task as it was sent."""
        server, target = self.mysql["a"], self.mysql["target"]
        login = {"host": "127.0.0.1", "user": "dm"}
        named = {"source_name": source, "enable": True, "enable_gtid": True}
        body = named | login | {"port": server.port, "password": server.passwords["dm"]}
        await self.api("POST", "sources", {"source": body})
        rule = {"source_name": source, "schema": self.namespace, "table": "a"}
        sent = {
            "name": task,
            "task_mode": "all",
            "meta_schema": "their_meta",
            "enhance_online_schema_change": True,
            "on_duplicate": "replace",
            "target_config": login | {"port": target.port, "password": target.passwords["dm"]},
            "table_migrate_rule": [
                {"source": rule, "target": {"schema": f"{self.namespace}_t"}},
            ],
            "source_config": {"source_conf": [{"source_name": source}]},
            **fields,
        }
        answer = await self.api("POST", "tasks", {"task": sent})
        assert answer.status == 201, answer
        return sent

    def subtask(self, source):
        return self.double.tasks[self.task][names.source_name(self.namespace, source)]

    async def polls(self, count=4):
        """Let the operator look at DM this many more times, so as to see that it does nothing."""

        def made():
            return sum(call.path == f"tasks/{self.task}/status" for call in self.double.calls)

        enough = made() + count
        await eventually_async(made, until=lambda now: now >= enough)
