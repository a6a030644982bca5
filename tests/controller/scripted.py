"""Workers that move no rows and say what a test tells them to, through the real store."""

import asyncio
import contextlib
import secrets

from dm_operator.store import keys, records
from dm_operator.store.client import EtcdError, Put, at_revision, held_by
from dm_operator.store.group_commit import GroupCommit
from dm_operator.store.state import revision_of

REACTION_SECONDS = 0.02  # the simulated latency with which a worker follows etcd and its script


class ScriptedWorkers:
    """Each subtask obeys at once, unless its source is in `silent` or has a line in `script`."""

    def __init__(self, etcd, mirror):
        self.etcd, self.mirror = etcd, mirror
        self.reports = GroupCommit(etcd)
        self.leases = {}
        self.silent = set()
        self.script = {}  # source: fields of its report
        self.finishing = set()  # sources that say Finished where they would say Running
        self.progress = {}  # source: fields of its progress

    async def start(self, name, seconds=600):
        self.leases[name], _ = await self.etcd.grant(seconds)
        record = records.Registration(name=name, incarnation=secrets.token_hex(4))
        put = Put(key=keys.worker(name), value=records.encode(record), lease=self.leases[name])
        await self.mirror.reach((await self.etcd.transact([], [put])).revision)

    async def kill(self, name):
        await self.etcd.revoke(self.leases.pop(name))

    async def close(self):
        for name in list(self.leases):
            await self.kill(name)

    async def run(self):
        while True:
            for uid in self.mirror.uids():
                for source in self.mirror.task(uid).owners.keys() - self.silent:
                    with contextlib.suppress(EtcdError):
                        await self.obey(self.mirror.task(uid), source)
            await asyncio.sleep(REACTION_SECONDS)

    async def obey(self, state, source):
        owner = state.live_owner(source)
        if not (owner and state.expect and owner.value.worker in self.leases):
            return
        running = state.expect.value.stages.get(source) == "Running"
        under = {"config_revision": revision_of(state.config), "ownership": owner.revision}
        busy = "Finished" if source in self.finishing else "Running"
        said = {"stage": busy if running else "Paused", "answers": state.expect.revision}
        report = records.Report(
            worker=owner.value.worker, **under | said | self.script.get(source, {})
        )
        wanted = {keys.report(state.uid, source): (report, state.reports.get(source))}
        if running:
            at = {"unit": "Sync", "position": "1", "loaded": True, "lag_seconds": 0}
            progress = records.Progress(**under | at | self.progress.get(source, {}))
            wanted[keys.progress(state.uid, source)] = progress, state.progress.get(source)
        writes = [
            Put(key=key, value=records.encode(new))
            for key, (new, old) in wanted.items()
            if not old or old.value != new
        ]
        if writes:
            when = [
                held_by(keys.worker(owner.value.worker), self.leases[owner.value.worker]),
                at_revision(keys.owner(state.uid, source), owner.revision),
                at_revision(keys.expect(state.uid), state.expect.revision),
            ]
            await self.mirror.reach((await self.reports.transact(when, writes)).revision)
