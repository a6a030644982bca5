"""One subtask's replies to its task's questions. It runs beside the subtask, and never holds it up.

Every subtask says when it has caught up. A verification needs all sources at once, to find rows
that only a merged table has, so one subtask runs it for the task, in a process of its own.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence

from dm_operator.api.config import TaskConfig
from dm_operator.api.status import AnswerState, ExpectedStage, QuestionKind
from dm_operator.kube.client import Kube
from dm_operator.kube.secrets import resolve, resolve_target
from dm_operator.problem import Problem
from dm_operator.replication.contract import Verified, Verify
from dm_operator.store import keys, records
from dm_operator.store.client import Compare, Etcd, EtcdError, Put, at_revision
from dm_operator.store.mirror import Mirror
from dm_operator.store.state import TaskState, revision_of
from dm_operator.worker.process import Child

log = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
_POLL_SECONDS = 0.05
_TRIES = 3  # at a verification that fails in a way that is not known to heal


class Replier:
    """`child` is for verifying. Pass on what it says to `verified`."""

    def __init__(
        self,
        *,
        etcd: Etcd,
        mirror: Mirror,
        kube: Kube,
        state: TaskState,
        source: str,
        owning: Sequence[Compare],
        child: Child,
        retry: Callable[[], None],
        has_retried: Callable[[], bool],
    ) -> None:
        self._retry = retry
        self._has_retried = has_retried
        self._etcd = etcd
        self._mirror = mirror
        self._kube = kube
        self._state = state
        self._source = source
        self._owning = owning
        self._child = child
        self._changed = asyncio.Event()
        self._first_seen: dict[tuple[str, int], float] = {}  # by nonce and revision
        self._caught_up = (0, 0.0)  # under which config, and as of when
        self._verifying: tuple[tuple[str, int, int], asyncio.Task[None]] | None = None
        self._verified = Verified()
        self._ending = (AnswerState.PENDING, "")

    def observe(self, state: TaskState) -> None:
        self._state, known = state, self._first_seen
        if not (state.questions or known):  # each report of every other source comes by here
            return
        now = time.monotonic()
        asked = [(nonce, question.revision) for nonce, question in state.questions.items()]
        self._first_seen = {key: known.get(key, now) for key in asked}
        self._child.limit(state.throttle)
        if any(key not in known for key in self._unanswered_retries()):
            self._retry()
        self._changed.set()

    def caught_up(self, at: float, *, config_revision: int) -> None:
        """The target has all that the source had committed at this monotonic time."""
        self._caught_up = config_revision, at
        if self._first_seen:
            self._changed.set()

    def verified(self, verified: Verified) -> None:
        self._verified, self._ending = verified, (AnswerState.PENDING, verified.doing)
        self._changed.set()

    async def run(self) -> None:
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(
                        _POLL_SECONDS if self._unanswered_retries() else None
                    ):
                        await self._changed.wait()
                self._changed.clear()
                await self._steer()
                try:
                    await self._publish()
                except EtcdError as error:
                    log.warning("cannot reply for %s: %s", self._source, error)
                    await asyncio.sleep(RETRY_SECONDS)
                    self._changed.set()
        finally:
            await self._stop()

    def _unanswered_retries(self) -> list[tuple[str, int]]:
        state = self._state
        return [
            (nonce, question.revision)
            for nonce, question in state.questions.items()
            if question.value.kind is QuestionKind.RETRY and not state.reply(nonce, self._source)
        ]

    async def _steer(self) -> None:
        """Run the verification that is due, and no other. A pause ends it at once."""
        state, due = self._state, None
        nonce = state.next_verification() if state.verifier == self._source else None
        stages = state.expect.value.stages.values() if state.expect else ()
        if nonce and ExpectedStage.STOPPED not in stages:
            due = nonce, state.questions[nonce].revision, revision_of(state.config)
        if self._verifying and self._verifying[0] != due:
            await self._stop()
        if due and state.config and not self._verifying and not state.not_at_work():
            said = state.reply(due[0], self._source)
            self._verified = Verified()
            if said:
                self._verified = Verified(tally=said.tally, after=said.after, partway=said.partway)
            self._ending = AnswerState.PENDING, ""
            work = self._verify(state.config.value, state.questions[due[0]].value)
            self._verifying = due, asyncio.create_task(work)

    async def _stop(self) -> None:
        if self._verifying:
            (_, running), self._verifying = self._verifying, None
            running.cancel()
            await asyncio.wait([running])

    async def _verify(self, config: TaskConfig, question: records.Question) -> None:
        failures = 0
        while self._ending[0] is AnswerState.PENDING:
            try:
                await self._child.call(await self._job(config, question))
                self._ending = AnswerState.DONE, ""
            except Problem as problem:
                failures += _TRIES if problem.reason == "InvalidQuestion" else not problem.transient
                state = AnswerState.FAILED if failures >= _TRIES else AnswerState.PENDING
                self._ending = state, problem.message
            finally:
                await self._child.close()
            self._changed.set()
            await asyncio.sleep(RETRY_SECONDS)

    async def _job(self, config: TaskConfig, question: records.Question) -> Verify:
        kube, namespace = self._kube, config.namespace
        return Verify(
            config=config,
            sources={s.name: await resolve(kube, namespace, s.server) for s in config.sources},
            target=await resolve_target(kube, config),
            tables=question.tables,
            repair=question.kind is QuestionKind.REPAIR,
            so_far=self._verified,
        )

    async def _publish(self) -> None:
        uid = self._state.uid
        for (nonce, revision), reply in self._replies().items():
            if reply != self._state.reply(nonce, self._source):
                outcome = await self._etcd.transact(
                    [*self._owning, at_revision(keys.question(uid, nonce), revision)],
                    [Put(key=keys.reply(uid, nonce, self._source), value=records.encode(reply))],
                )
                await self._mirror.reach(outcome.revision)

    def _replies(self) -> dict[tuple[str, int], records.Reply]:
        config_revision, at = self._caught_up
        done = records.Reply(config_revision=config_revision, state=AnswerState.DONE)
        replies = {
            key: done
            for key, seen in self._first_seen.items()
            if self._state.questions[key[0]].value.kind is QuestionKind.CAUGHT_UP
            and at > seen
            and config_revision == revision_of(self._state.config)
        }
        if (retries := self._unanswered_retries()) and self._has_retried():
            current = done.model_copy(update={"config_revision": revision_of(self._state.config)})
            replies |= dict.fromkeys(retries, current)
        if self._verifying:
            nonce, revision, config_revision = self._verifying[0]
            state, message = self._ending
            replies[nonce, revision] = records.Reply(
                config_revision=config_revision,
                state=state,
                message=message.encode(errors="backslashreplace").decode(),
                tally=self._verified.tally,
                after=self._verified.after,
                rows=self._verified.rows,
                partway=self._verified.partway,
            )
        return replies
