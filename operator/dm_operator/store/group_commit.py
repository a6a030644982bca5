"""Sends the transactions that gather during one write to etcd as a single one.

A hundred subtasks answer an update at once. Each transaction costs etcd a flush, and wakes every
watcher.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from dm_operator.store.client import Compare, Etcd, Outcome, Put

# Well within what etcd allows in a transaction, which is 128 of each and 1.5 MiB.
_MOST_PARTS = 100
_MOST_BYTES = 1 << 18


class _Waiting(NamedTuple):
    when: Sequence[Compare]
    then: Sequence[Put]
    outcome: asyncio.Future[Outcome]


class GroupCommit:
    """Its callers write different keys, and none compares a key that another writes."""

    def __init__(self, etcd: Etcd) -> None:
        self._etcd = etcd
        self._waiting: deque[_Waiting] = deque()
        self._sending: asyncio.Task[None] | None = None

    async def transact(self, when: Sequence[Compare], then: Sequence[Put]) -> Outcome:
        """As `Etcd.transact`."""
        outcome = asyncio.Future[Outcome]()
        self._waiting.append(_Waiting(when, then, outcome))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        return await outcome

    async def _send_all(self) -> None:
        while group := self._next_group():
            await self._send(group)

    def _next_group(self) -> list[_Waiting]:
        group: list[_Waiting] = []
        parts = size = 0
        while self._waiting:
            when, then, outcome = self._waiting[0]
            parts += max(len(when), len(then))
            size += sum(len(put.value) for put in then)
            if group and (parts > _MOST_PARTS or size > _MOST_BYTES):
                break
            first = self._waiting.popleft()
            group += [] if outcome.cancelled() else [first]
        return group

    async def _send(self, group: list[_Waiting]) -> None:
        when = [*dict.fromkeys(compare for each in group for compare in each.when)]
        try:
            outcome = await self._etcd.transact(when, [put for each in group for put in each.then])
        except Exception as error:
            for each in _wanted(group):
                each.outcome.set_exception(error)
            return
        if outcome.succeeded or len(group) == 1:
            for each in _wanted(group):
                each.outcome.set_result(outcome)
        else:  # any one of them may be to blame
            await asyncio.gather(*(self._send([each]) for each in _wanted(group)))


def _wanted(group: list[_Waiting]) -> list[_Waiting]:
    return [each for each in group if not each.outcome.cancelled()]
