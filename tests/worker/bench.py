"""Plays the operator's part by hand, on a real etcd, towards workers with a scripted data plane."""

import asyncio
import json
import sys
import urllib.request
from pathlib import Path

from dm_operator.api.config import TaskConfig
from dm_operator.sandbox.ports import LOOPBACK, reserve_port
from dm_operator.store import keys, records
from dm_operator.store.client import Delete, Etcd, Put
from dm_operator.store.options import EtcdOptions
from tests.support.waiting import eventually


class Worker:
    def __init__(self, processes, etcd, directory, name, *, url=None, lease=60, env=None):
        self.name, self.etcd, self.http = name, etcd, f"{LOOPBACK}:{reserve_port()}"
        arguments = [name, url or etcd.url, str(lease), self.http]
        root = Path(__file__).parents[2]
        modules = f"{root / 'operator'}:{root}"
        self.process = processes.run(
            name,
            [sys.executable, "-m", "tests.worker.scripted", *arguments],
            env={"SCRIPT_DIRECTORY": str(directory), "PYTHONPATH": modules, **(env or {})},
        )

    def registration(self):
        write = self.etcd.read(keys.WORKERS).get(keys.worker(self.name))
        return write and write.json["incarnation"]

    def incarnation(self, *, other_than=None):
        return eventually(self.registration, until=lambda found: found not in (None, other_than))

    def get(self, path):
        with urllib.request.urlopen(f"http://{self.http}{path}", timeout=60) as response:
            return response.read().decode()


class Task:
    def __init__(self, etcd, directory, name):
        self.etcd, self.directory, self.name = etcd, directory, name
        self.asked = self.configured = 0

    def write(self, *writes):
        async def transact():
            async with Etcd(EtcdOptions(urls=[self.etcd.url])) as client:
                return (await client.transact([], writes)).revision

        return asyncio.run(transact())

    def configure(self, generation=1, *, secret=None):
        server = {"host": LOOPBACK, "user": "dm"}
        server |= {"passwordSecretRef": {"name": secret}} if secret else {}
        config = TaskConfig.parse(
            {
                **dict.fromkeys(("namespace", "name", "uid"), self.name),
                "generation": generation,
                "sources": [{"name": name, "server": server} for name in "ab"],
                "target": server,
                "tables": [{"from": {"schema": "shop"}}],
            }
        )
        self.configured = self.write(Put(key=keys.config(self.name), value=records.encode(config)))

    def expect(self, **stages):
        record = records.Expect(stages=stages)
        self.asked = self.write(Put(key=keys.expect(self.name), value=records.encode(record)))

    def give(self, source, worker):
        record = records.Owner(worker=worker.name, incarnation=worker.incarnation())
        return self.write(Put(key=keys.owner(self.name, source), value=records.encode(record)))

    def run_on(self, worker, sources="a"):
        self.configure()
        self.expect(**dict.fromkeys(sources, "Running"))
        for source in sources:
            self.give(source, worker)

    def delete(self):
        self.write(Delete(key=keys.task(self.name), prefix=True))

    def script(self, source="a", **script):
        draft = self.directory / "draft"
        draft.write_text(json.dumps(script))
        draft.rename(self.directory / f"{self.name}.{source}.script")

    def journal(self, what, source="a"):
        path = self.directory / f"{self.name}.{source}.journal"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["what"] == what]

    def stored(self, key):
        write = self.etcd.read(key).get(key)
        return write.json if write else {}

    def progress(self, source="a"):
        return self.stored(keys.progress(self.name, source))

    def answer(self, stage, source="a", **fields):
        """Wait for this answer to the latest `expect`."""
        wanted = {"stage": stage, "answers": self.asked, **fields}
        return eventually(
            lambda: self.stored(keys.report(self.name, source)),
            until=lambda report: wanted.items() <= report.items(),
            what=f"the report {wanted}",
        )

    def stages(self, source="a", *, after=1):
        history = self.etcd.history(keys.report(self.name, source), after=after)
        return [write.json["stage"] for write in history]
