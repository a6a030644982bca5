"""Passing a DMQuery to a worker through etcd, and its result back."""

import random
from collections.abc import Collection
from typing import Any

from dm_operator.api.config import TaskConfig
from dm_operator.engines.builtin.leadership import Term
from dm_operator.engines.interface import Outdated
from dm_operator.problem import Problem
from dm_operator.store import keys, records
from dm_operator.store.client import Delete, Etcd, Put
from dm_operator.store.mirror import Mirror


class Relay:
    """Its keys are under the leader's lease, so none outlasts the term."""

    def __init__(self, etcd: Etcd, mirror: Mirror, term: Term) -> None:
        self._etcd = etcd
        self._mirror = mirror
        self._term = term

    def config(self, task_uid: str) -> TaskConfig | None:
        stored = self._mirror.task(task_uid).config
        return stored.value if stored else None

    def result(self, uid: str) -> records.Result | None:
        stored = self._mirror.results.get(uid)
        return stored.value if stored else None

    def is_under_way(self, uid: str) -> bool:
        stored = self._mirror.queries.get(uid)
        return stored is not None and stored.value.worker in self._mirror.workers.values()

    async def give(self, uid: str, **query: Any) -> None:
        if not self._mirror.workers:
            raise Problem("NoWorker", "no worker is alive. Start one, or check its log.", True)
        record = records.Query(worker=random.choice([*self._mirror.workers.values()]), **query)
        put = Put(key=keys.query(uid), value=records.encode(record), lease=self._term.lease.id)
        await self._write([put])

    async def keep_only(self, uids: Collection[str]) -> None:
        for uid in {*self._mirror.queries, *self._mirror.results}.difference(uids):
            await self._write([Delete(key=keys.query(uid)), Delete(key=keys.result(uid))])

    async def _write(self, writes: list[Put | Delete]) -> None:
        outcome = await self._etcd.transact([self._term.fence], writes)
        await self._mirror.reach(outcome.revision)
        if not outcome.succeeded:
            raise Outdated
