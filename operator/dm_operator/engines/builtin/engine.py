"""The built-in engine: reads from the mirror of etcd, and writes fenced by the leader's term."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from dm_operator.api.config import TaskConfig
from dm_operator.api.questions import Question, Reply
from dm_operator.api.source import Server
from dm_operator.engines.builtin import placement, questions, transactions
from dm_operator.engines.builtin.leadership import Term
from dm_operator.engines.builtin.merges import MergeStatusCache
from dm_operator.engines.builtin.servers import MysqlAdmin
from dm_operator.engines.builtin.snapshot import snapshot, unfenced
from dm_operator.engines.builtin.transactions import SOURCES_AT_ONCE, Transaction
from dm_operator.engines.interface import (
    Announce,
    Clear,
    Outdated,
    PrecheckResult,
    Snapshot,
    TaskRef,
    Write,
)
from dm_operator.engines.jobs import Jobs
from dm_operator.problem import Problem
from dm_operator.store.client import Etcd
from dm_operator.store.mirror import Mirror
from dm_operator.store.state import TaskState, revision_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Known:
    """What is worth keeping of a task between its changes."""

    ref: TaskRef
    config: TaskConfig
    digest: str


class BuiltinEngine:
    """Lives for one term. Call `task_changed` and `members_changed` as the mirror reports."""

    def __init__(
        self,
        *,
        etcd: Etcd,
        mirror: Mirror,
        term: Term,
        servers: MysqlAdmin,
        wake: Callable[[str], None],
        announce: Announce,
    ) -> None:
        self._etcd = etcd
        self._mirror = mirror
        self._term = term
        self._servers = servers
        self._wake = wake
        self._announce = announce
        self._known: dict[str, _Known] = {}
        self._by_name: dict[tuple[str, str], set[TaskRef]] = {}
        self._workers_of: dict[str, Counter[str]] = {}
        self._load: Counter[str] = Counter()
        self._placing = asyncio.Lock()  # so that each choice sees the load of the one before
        self._merges = MergeStatusCache()
        self._fences = Jobs[None](what="fencing a former worker", seconds=60)
        for uid in mirror.uids():
            self._index(uid)

    def close(self) -> None:
        self._fences.close()

    def task_changed(self, uid: str) -> None:
        self._index(uid)
        self._wake(uid)

    def members_changed(self) -> None:
        for uid in self._mirror.uids():
            self._wake(uid)

    def ref(self, uid: str) -> TaskRef | None:
        return self._known[uid].ref if uid in self._known else None

    def tasks(self, namespace: str | None = None, name: str | None = None) -> Collection[TaskRef]:
        """The tasks that it runs, or those of one name, whether or not their DMTasks exist."""
        if namespace is None or name is None:
            return [known.ref for known in self._known.values()]
        return sorted(self._by_name.get((namespace, name), ()))

    async def observe(self, task: TaskRef) -> Snapshot:
        """Also gives every subtask an owner, which is no concern of the update protocol."""
        while await self._tend(task):
            pass
        state, known = self._state(task.uid), self._known.get(task.uid)
        seen = snapshot(state, digest=known.digest if known else None, lease=self._term.lease.id)
        blocker = self._fence_former_owners(state, seen)
        return dataclasses.replace(seen, resume_blocker=blocker, merges=self._merges.of(state))

    async def write(self, task: TaskRef, seen: Snapshot, write: Write) -> None:
        assert isinstance(seen.version, TaskState)
        await self._write(seen.version, write)

    async def ask(self, task: TaskRef, asked: Mapping[str, Question]) -> Mapping[str, Reply]:
        while writes := questions.writes(state := self._state(task.uid), asked):
            await self._commit(transactions.ask(state, writes))
        return {nonce: questions.reply(state, nonce, q.kind) for nonce, q in asked.items()}

    async def check(self, new: TaskConfig, old: TaskConfig | None) -> PrecheckResult:
        return await self._servers.check(new, old)

    async def forget(
        self, task: TaskRef, target: Server, schema: str, *, checkpoints: bool
    ) -> None:
        await self._servers.forget(
            task, target, schema, checkpoints=checkpoints, leads=lambda: self._term.lease.holds
        )

    async def sweep(self, uids: Collection[str]) -> None:
        """Drop leftovers that belong to none of its `tasks`, and to none of these DMTasks."""
        for uid in self._mirror.uids() - self._known.keys() - {*uids}:
            state = self._state(uid)
            # With a latch, another operator is creating it; unreadable, it may be a newer one's.
            if not (state.config or state.latch or state.problem):
                await self._write(state, Clear())

    def _state(self, uid: str) -> TaskState:
        if self._mirror.problem:
            raise self._mirror.problem.with_traceback(None)
        return self._mirror.task(uid)

    async def _write(self, state: TaskState, write: Write) -> None:
        term = self._term
        await self._commit(
            transactions.for_write(state, write, holder=term.holder, lease=term.lease.id)
        )

    async def _commit(self, transaction: Transaction) -> None:
        outcome = await self._etcd.transact([self._term.fence, *transaction.when], transaction.then)
        await self._mirror.reach(outcome.revision)
        if not outcome.succeeded:
            raise Outdated

    async def _tend(self, task: TaskRef) -> bool:
        """Make one write, if any is due. Return whether there may be more to do."""
        state = self._state(task.uid)
        if state.problem:
            return False
        if gone := placement.retired(state)[:SOURCES_AT_ONCE]:
            await self._commit(transactions.retire(state, gone))
            return True
        if not placement.unassigned(state):
            return False
        async with self._placing:
            state = self._state(task.uid)
            sources = placement.unassigned(state)[:SOURCES_AT_ONCE]
            owners = placement.place(state, sources, self._load)
            if owners:
                await self._commit(transactions.assign(state, owners))
        for source, owner in owners.items():
            if (former := state.owners.get(source)) and former.value.worker != owner.worker:
                moved = f"worker {former.value.worker} is gone, so source {source} moves to"
                self._announce(task, "Reassigned", f"{moved} {owner.worker}.")
            elif not former:
                self._announce(task, "Assigned", f"source {source} is assigned to {owner.worker}.")
        return True

    def _fence_former_owners(self, state: TaskState, seen: Snapshot) -> Problem | None:
        config, sources = seen.config, unfenced(state, seen)
        if config is None or not sources:
            self._fences.drop(state.uid)
            return None
        job = self._fences.ensure(
            state.uid,
            (revision_of(state.config), *sources),
            lambda: self._servers.fence(config, sources, leads=lambda: self._term.lease.holds),
            lambda: self._wake(state.uid),
        )
        if job.done:
            return None
        doing = f"no source resumes until the former worker of {', '.join(sources)} is fenced off"
        if job.problem:
            return Problem(job.problem.reason, f"{doing}: {job.problem}", job.problem.transient)
        return Problem("Fencing", f"{doing} from the target.", transient=True)

    def _index(self, uid: str) -> None:
        state, known = self._mirror.task(uid), self._known.get(uid)
        self._load.subtract(self._workers_of.pop(uid, ()))
        if workers := Counter(owner.value.worker for owner in state.owners.values()):
            self._workers_of[uid] = workers
            self._load.update(workers)
        config = state.config.value if state.config else None
        if known and known.config is not config:
            del self._known[uid]
            self._merges.forget(uid)
            self._by_name[known.ref[:2]].discard(known.ref)
            if not self._by_name[known.ref[:2]]:
                del self._by_name[known.ref[:2]]
        if config and uid not in self._known:
            ref = TaskRef(config.namespace, config.name, uid)
            self._known[uid] = _Known(ref=ref, config=config, digest=config.digest())
            self._by_name.setdefault(ref[:2], set()).add(ref)
