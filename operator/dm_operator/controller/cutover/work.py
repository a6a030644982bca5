"""Doing a cutover's work in the background, one piece at a time, on sessions that it keeps."""

import asyncio
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from dm_operator.api.cutover import CutoverSpec
from dm_operator.api.cutover_record import CutoverRecord
from dm_operator.api.source import Server
from dm_operator.controller.cache import Name
from dm_operator.controller.cutover import service
from dm_operator.controller.cutover.decide import Work
from dm_operator.cutover.endings import complete, open_other_side, reverse_direction, thaw, watch
from dm_operator.cutover.preparation import prepare, read_ledger, task_legs
from dm_operator.cutover.servers import AdminSessions, Login, label
from dm_operator.cutover.steps import Steps
from dm_operator.engines.jobs import Job, Jobs, in_thread
from dm_operator.kube.client import Kube
from dm_operator.kube.secrets import resolve
from dm_operator.mysql.connection import Endpoint
from dm_operator.problem import Problem

T = TypeVar("T")

WATCH_SECONDS = 1.0
PREPARE_SECONDS = 300.0
"""How often the servers are prepared again, and how far the search for late writes is stored."""


class Background:
    """For one DMCutover. A piece of work is retried until it ends, or other work is asked for."""

    def __init__(
        self, kube: Kube, task: Name, leads: Callable[[], bool], wake: Callable[[], None]
    ) -> None:
        self._kube, self._task, self._leads, self._wake = kube, task, leads, wake
        self._jobs = Jobs[CutoverRecord](what="a step of the cutover", seconds=3600)
        self._steps: Steps | None = None
        self._purpose: Hashable = None
        self._known: dict[Server, Endpoint] = {}
        self.job: Job[CutoverRecord] | None = None

    @property
    def continuous(self) -> bool:
        return bool(self._steps and self._steps.prepared)

    @property
    def waiting_for(self) -> str:
        waits = dict(self._steps.sessions.waiting_for) if self._steps else {}
        return "; ".join(f"{label(name)}: {why}" for name, why in sorted(waits.items())[:3])

    def is_for(self, purpose: Hashable) -> bool:
        return self.job is not None and purpose == self._purpose

    def ensure(
        self, work: Work, spec: CutoverSpec, record: CutoverRecord, purpose: Hashable
    ) -> None:
        if self.job and not self.job.done and self.job.purpose != (work, purpose):
            self._forget_sessions()
        self._purpose = purpose
        self.job = self._jobs.ensure(
            None, (work, purpose), lambda: self._do(work, spec, record), self._wake
        )

    def stop(self) -> None:
        """The sessions stay, unless their work is cut short."""
        if self.job and not self.job.done:
            self._forget_sessions()
        self._jobs.close()
        self.job = None

    def close(self) -> None:
        self.stop()
        self._forget_sessions()

    async def _do(self, work: Work, spec: CutoverSpec, record: CutoverRecord) -> CutoverRecord:
        if work in (Work.RECALL, Work.PREPARE, Work.CHECK, Work.THAW, Work.COMPLETE, Work.WATCH):
            self._forget_sessions()
        if self._steps is None:
            if work in (Work.FREEZE, Work.DRAIN, Work.FINISH):
                raise Problem("Interrupted", "a session with a server was lost.", transient=True)
            logins = {name: await self._login(record, name) for name in record.servers}
            self._steps = Steps(AdminSessions(self._task, logins, self._leads))
        steps = self._steps
        try:
            if work is Work.WATCH:
                return await self._watch(steps.sessions, record)
            if work is Work.OPEN:
                opened = await self._run(
                    steps.sessions, lambda: open_other_side(steps.sessions, record)
                )
                return await service.repoint(self._kube, self._task[0], opened)
            result = await self._run(steps.sessions, lambda: _perform(work, steps, spec, record))
            if work in (Work.PREPARE, Work.CHECK):
                result = await service.prepare(self._kube, self._task[0], spec, result)
            return result
        except Problem:
            self._forget_sessions()
            raise

    async def _watch(self, sessions: AdminSessions, record: CutoverRecord) -> CutoverRecord:
        legs = await self._run(sessions, lambda: task_legs(sessions) if record.switched else [])
        seen, until = record, time.monotonic() + PREPARE_SECONDS
        while seen.late.tables == record.late.tables and time.monotonic() < until:
            began = time.monotonic()
            seen = await self._run(sessions, partial(watch, sessions, seen, legs))
            if self.job and self.job.problem:
                self.job.problem = None
                self._wake()
            if seen.late.tables == record.late.tables:
                # Reading a busy binlog must leave the operator time for all else.
                await asyncio.sleep(max(WATCH_SECONDS, 2 * (time.monotonic() - began)))
        return seen

    async def _run(self, sessions: AdminSessions, work: Callable[[], T]) -> T:
        def run() -> T:
            with sessions.in_use:
                sessions.check()
                return work()

        return await in_thread(run)

    async def _login(self, record: CutoverRecord, name: str) -> Login:
        async def endpoint(server: Server) -> Endpoint | Problem:
            try:
                found = await resolve(self._kube, self._task[0], server)
            except Problem as problem:
                # Deleting a release takes the Secrets too, and the servers must still be thawed.
                return self._known.get(server, problem)
            self._known[server] = replace(found, checkpoint_schema=record.checkpoint_schema)
            return self._known[server]

        server = record.servers[name]
        return Login(admin=await endpoint(server.as_admin()), task=await endpoint(server))

    def _forget_sessions(self) -> None:
        if self._steps:
            self._steps.sessions.close()
        self._steps = None


def _perform(work: Work, steps: Steps, spec: CutoverSpec, record: CutoverRecord) -> CutoverRecord:
    sessions = steps.sessions
    if work in (Work.RECALL, Work.PREPARE):
        ledger = read_ledger(sessions)
        if record.state is None and ledger.record:  # an earlier DMCutover has moved the writes
            return CutoverRecord.read(ledger.record).but(servers=record.servers, failure=None)
        if work is Work.PREPARE:
            prepare(sessions, spec, task_legs(sessions))
        return record
    step: dict[Work, Callable[[CutoverRecord], CutoverRecord]] = {
        Work.CHECK: steps.check,
        Work.FREEZE: steps.freeze,
        Work.DRAIN: steps.drain,
        Work.FINISH: steps.finish,
        Work.REVERSE: partial(reverse_direction, sessions),
        Work.THAW: partial(thaw, sessions),
        Work.COMPLETE: partial(complete, sessions),
    }
    return step[work](record)
