"""What a subtask's process needs to know of etcd and Kubernetes, which it never reaches itself."""

from collections.abc import Sequence

from dm_operator.api.model import TASKS
from dm_operator.kube.client import Kube, path
from dm_operator.kube.secrets import resolve
from dm_operator.problem import Problem
from dm_operator.store import keys, records
from dm_operator.store.client import Compare, Etcd, Put, at_revision
from dm_operator.worker import pipe


class Queries:
    """Reads are from the servers, never from the mirror. Writes compare `owning`."""

    def __init__(self, etcd: Etcd, kube: Kube, *, uid: str, owning: Sequence[Compare]) -> None:
        self._etcd = etcd
        self._kube = kube
        self._uid = uid
        self._owning = owning

    async def answer(self, query: pipe.Query) -> object:
        if isinstance(query, pipe.TaskExists):
            return await self._kube.get(path(TASKS, query.namespace, query.name)) is not None
        if isinstance(query, pipe.SourceEndpoint):
            return await resolve(self._kube, query.namespace, query.server)
        if isinstance(query, pipe.RecordedSerial):
            return await self._recorded_serial()
        key = keys.merge(self._uid, query.table)
        if isinstance(query, pipe.ReadMerge):
            entry = await self._etcd.get(key)
            return (entry.value, entry.revision) if entry else (None, 0)
        outcome = await self._etcd.transact(
            [*self._owning, at_revision(key, query.revision)], [Put(key=key, value=query.record)]
        )
        return outcome.revision if outcome.succeeded else None

    async def _recorded_serial(self) -> int | None:
        """The highest reload serial in any of the task's progress records."""
        serials = []
        for entry in (await self._etcd.list(keys.progress(self._uid))).entries:
            try:
                progress = records.decode(records.Progress, entry.key, entry.value or b"")
            except Problem as problem:
                # Only an attempt can overwrite a corrupt record, so it must not prevent one.
                if problem.reason != records.CORRUPT:
                    raise
            else:
                serials.append(progress.reload_serial)
        return max(serials, default=None)
