"""Putting a question on a task, and taking it off again however the wait ends."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from dm_operator.api.questions import PREFIX, Question
from dm_operator.api.status import QuestionKind
from dm_operator.api.task import TargetTable
from dm_operator.client.tasks import Task
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem

# An asker that is killed leaves its annotation, which the operator removes this long after
# answering. One that is merely cut off for longer finds it gone, and asks anew.
KEEP_SECONDS = 600
_WITHDRAW_SECONDS = 3.0

Patch = Callable[[Task, object], Awaitable[object]]


@dataclass(kw_only=True)
class _Shared:
    nonce: str = field(default_factory=lambda: secrets.token_hex(8))
    askers: int = 0
    sent: asyncio.Task[None] | None = None


class Asker:
    """Those who ask the same before it is sent share a question: it is newer than all of them."""

    def __init__(self, patch: Patch) -> None:
        self._patch = patch
        self._unsent: dict[tuple[str, Question], _Shared] = {}

    @contextlib.asynccontextmanager
    async def asking(
        self, task: Task, kind: QuestionKind, tables: Sequence[TableName] = ()
    ) -> AsyncIterator[str]:
        """Gives the nonce, once the question is on the task."""
        named = tuple(TargetTable.parse(name._asdict()) for name in tables)
        question = Question(kind=kind, tables=named, keep_seconds=KEEP_SECONDS)
        key = task.uid, question
        shared = self._unsent.setdefault(key, _Shared())
        shared.askers += 1
        sent = shared.sent = shared.sent or asyncio.create_task(self._send(task, question, shared))
        try:
            await asyncio.shield(sent)
            yield shared.nonce
        finally:
            shared.askers -= 1
            if not shared.askers:
                if self._unsent.get(key) is shared:
                    del self._unsent[key]
                sent.cancel()
                await asyncio.gather(sent, return_exceptions=True)
                with contextlib.suppress(Problem, TimeoutError):
                    async with asyncio.timeout(_WITHDRAW_SECONDS):
                        await self._annotate(task, shared.nonce, None)

    async def _send(self, task: Task, question: Question, shared: _Shared) -> None:
        del self._unsent[task.uid, question]
        await self._annotate(task, shared.nonce, question.annotation())

    async def _annotate(self, task: Task, nonce: str, text: str | None) -> None:
        metadata = {"uid": task.uid, "annotations": {PREFIX + nonce: text}}
        await self._patch(task, {"metadata": metadata})
