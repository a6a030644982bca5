"""Holds a worker's lease, and runs exactly the subtasks that etcd gives to that incarnation."""

import asyncio
import logging
from collections.abc import Iterator

from dm_operator.store.state import TaskState
from dm_operator.worker.answerer import Answerer
from dm_operator.worker.membership import Membership, register
from dm_operator.worker.subtask import Services, Subtask

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, services: Services, *, name: str, lease_seconds: int) -> None:
        self._services = services
        self._mirror = services.mirror
        self._name = name
        self._lease_seconds = lease_seconds
        self._membership: Membership | None = None  # None while it takes no subtasks
        self._subtasks: dict[str, dict[str, Subtask]] = {}  # by uid and source
        self._running: set[asyncio.Task[None]] = set()
        self._listed = False  # the mirror has shown this incarnation
        Answerer(services, lambda: self._membership.incarnation if self._membership else None)
        self._mirror.on_task(self._task_changed)
        self._mirror.on_members(self._members_changed)

    @property
    def registered(self) -> bool:
        return self._membership is not None and self._membership.lease.holds

    def subtasks(self) -> Iterator[Subtask]:
        for sources in self._subtasks.values():
            yield from sources.values()

    async def run(self) -> None:
        """Until cancelled; then it stops its subtasks, and frees them for other workers."""
        while True:
            membership = await register(self._services.etcd, self._name, self._lease_seconds)
            log.info("registered as %s", self._name)
            await self._serve(membership)
            log.warning("lost the lease: stopped every subtask, and registering again")

    async def _serve(self, membership: Membership) -> None:
        self._membership, self._listed = membership, False
        keeping = asyncio.create_task(membership.lease.keep(self._lease_renewed))
        try:
            self._members_changed()
            for uid in self._mirror.uids():
                self._task_changed(uid)
            await asyncio.wait([keeping])
        finally:
            self._membership = None
            await asyncio.shield(self._leave(membership, keeping))
        keeping.result()

    async def _leave(self, membership: Membership, keeping: asyncio.Task[None]) -> None:
        """The lease goes last, so that no successor starts while an attempt still writes."""
        for subtask in self.subtasks():
            subtask.end(owned=not keeping.done())
        if self._running:
            await asyncio.wait(self._running)
        keeping.cancel()
        await membership.lease.revoke()

    def _lease_renewed(self) -> None:
        for subtask in self.subtasks():
            subtask.lease_changed()

    def _members_changed(self) -> None:
        if self._membership is None:
            return
        registration = self._mirror.workers.get(self._name)
        if registration and registration.incarnation == self._membership.incarnation:
            self._listed = True
        elif self._listed:  # displaced or deleted
            self._membership.lease.deadline = 0.0
            self._lease_renewed()

    def _task_changed(self, uid: str) -> None:
        membership = self._membership
        if membership is None:
            return
        state = self._mirror.task(uid)
        owned = {
            source: owner.revision
            for source, owner in state.owners.items()
            if owner.value.incarnation == membership.incarnation
        }
        present = self._subtasks.get(uid, {})
        for source, subtask in present.items():
            if owned.get(source) == subtask.ownership:
                subtask.observe(state)
            else:
                subtask.end(owned=False)
        # A subtask that was taken and given back starts only once its former self has ended.
        for source in owned.keys() - present.keys():
            self._start(membership, state, source)

    def _start(self, membership: Membership, state: TaskState, source: str) -> None:
        subtask = Subtask(self._services, membership, state, source)
        self._subtasks.setdefault(state.uid, {})[source] = subtask
        running = asyncio.create_task(self._run(state.uid, subtask))
        self._running.add(running)
        running.add_done_callback(self._running.discard)

    async def _run(self, uid: str, subtask: Subtask) -> None:
        try:
            await subtask.run()
        except Exception:
            log.exception("the supervision of %s failed, and starts again", subtask.source)
            await asyncio.sleep(1)
        del self._subtasks[uid][subtask.source]
        if not self._subtasks[uid]:
            del self._subtasks[uid]
        self._task_changed(uid)
