"""Keeps looking for cascades while a task runs, since a source may gain one at any time."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from dm_operator.api.concerns import Cause, Concerns
from dm_operator.api.config import TaskConfig
from dm_operator.api.task import Mode
from dm_operator.engines.interface import Subtask
from dm_operator.engines.jobs import in_thread
from dm_operator.engines.tidb_dm.cascades import Cascade, loss, refusal, selected, unchecked_sources
from dm_operator.engines.tidb_dm.foreign_keys import read_cascades
from dm_operator.engines.tidb_dm.link import TaskLink
from dm_operator.problem import Problem

_AT_ONCE = 8
_REST = 20  # times as long as a look took, which is long on a source with very many tables
_MOST_RECORDED = 100  # status must stay small
_NOT_YET = Problem("Behind", "the operator has yet to read the source's foreign keys.", True)


@dataclass(frozen=True, kw_only=True)
class _Look:
    at: float = -math.inf  # monotonic, from before the source was asked
    due: float = -math.inf
    cascades: tuple[Cascade, ...] = ()
    problem: Problem | None = None


_NO_LOOK = _Look(problem=_NOT_YET)


async def refuse_cascades(link: TaskLink, new: TaskConfig, old: TaskConfig | None) -> None:
    for name in await in_thread(lambda: unchecked_sources(new, old)):
        try:
            found = await read_cascades(link, new, name)
        except Problem as problem:
            raise Problem(problem.reason, f"source {name}: {problem}", problem.transient) from None
        if found:
            raise refusal(found)


class CascadeWatch:
    """It looks in the background, so that a source that hangs does not hold up a pause."""

    def __init__(self, link: TaskLink, wake: Callable[[], None]) -> None:
        self._link = link
        self._wake = wake
        self._config: TaskConfig | None = None
        self._looks: dict[str, _Look] = {}
        self._looking: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    def close(self) -> None:
        while self._looking:
            self._looking.popitem()[1].cancel()

    async def tend(self, *, asked_at: float) -> None:
        """Records what was found, and looks again if that is due or older than a question."""
        record = self._link.record
        config = record.config
        if not config or config.mode is Mode.FULL or not record.started or record.intent:
            return
        edited = config != self._config
        if edited:
            self.close()
            found = self._found()
            await self._record(await in_thread(lambda: selected(config, found)))
            self._config, self._looks = config, {}
        for name in config.source_names:
            look = self._looks.get(name, _NO_LOOK)
            if name not in self._looking and (time.monotonic() >= look.due or look.at <= asked_at):
                self._looking[name] = asyncio.create_task(self._look(config, name))
        if edited:  # or CaughtUp would flicker at each edit, and each restart of the operator
            await asyncio.wait(self._looking.values(), timeout=self._link.timing.quick)
        await self._record(self._found())

    def clear_at(self, name: str) -> float:
        """When the source was last known to have lost no cascade."""
        return -math.inf if self.doubt(name) else self._looks[name].at

    def doubt(self, name: str) -> Problem | None:
        """Why the target can't be said to have this source's changes."""
        record, look = self._link.record, self._looks.get(name, _NO_LOOK)
        if lost := look.cascades or [each for each in record.cascades if each.source == name]:
            return loss(lost)
        return look.problem if record.config == self._config else _NOT_YET

    def qualified(self, name: str, subtask: Subtask) -> Subtask:
        config, position = self._link.record.config, subtask.position
        if not (position and config and config.mode is not Mode.FULL and self._link.record.started):
            return subtask
        if (doubt := self.doubt(name)) is None:
            return subtask
        cause = Cause(reason=doubt.reason, message=doubt.message)
        lost = doubt.reason == "CascadeNotReplicated"
        concerns = Concerns(behind=cause, blocked=cause if lost else None)
        return replace(subtask, position=replace(position, caught_up=False, concerns=concerns))

    def _found(self) -> tuple[Cascade, ...]:
        seen = (cascade for look in self._looks.values() for cascade in look.cascades)
        return tuple(dict.fromkeys((*self._link.record.cascades, *seen)))

    async def _record(self, cascades: tuple[Cascade, ...]) -> None:
        """Dropping the key does not bring back the changes, so a successor must know of it too."""
        record, kept = self._link.record, cascades[:_MOST_RECORDED]
        if kept != record.cascades:
            await self._link.save(record.but(cascades=kept))

    async def _look(self, config: TaskConfig, name: str) -> None:
        before = self._looks.get(name, _NO_LOOK)
        cascades, problem, at = before.cascades, None, time.monotonic()
        try:
            async with self._slots:
                at = time.monotonic()
                found = await read_cascades(self._link, config, name)
            cascades = tuple(dict.fromkeys((*cascades, *found)))
        except Problem as error:
            problem = error.plain()
        except Exception as error:  # an earlier look must not go on vouching
            problem = Problem("InternalError", f"reading foreign keys failed with {error!r}.")
        rest = max(self._link.timing.slow / 2, 0 if problem else _REST * (time.monotonic() - at))
        self._looks[name] = _Look(at=at, due=at + rest, cascades=cascades, problem=problem)
        del self._looking[name]
        if (cascades, str(problem)) != (before.cascades, str(before.problem)):
            self._wake()
