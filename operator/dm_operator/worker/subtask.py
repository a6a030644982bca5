"""One subtask under one ownership: carries out the steps that `life` decides."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from dataclasses import dataclass, replace

from dm_operator.api.concerns import Concerns
from dm_operator.api.config import TaskConfig
from dm_operator.api.status import Unit
from dm_operator.kube.client import Kube
from dm_operator.kube.events import Events
from dm_operator.kube.secrets import with_ledger
from dm_operator.problem import Problem
from dm_operator.replication.contract import Progress, Verified
from dm_operator.replication.notices import Notice
from dm_operator.store import keys, records
from dm_operator.store.client import Etcd, at_revision
from dm_operator.store.group_commit import GroupCommit
from dm_operator.store.mirror import Mirror
from dm_operator.store.state import TaskState
from dm_operator.worker import pipe
from dm_operator.worker.child import internal_error
from dm_operator.worker.endpoints import Endpoints, SharedReads
from dm_operator.worker.life import (
    Life,
    Step,
    Verdict,
    has_retried,
    next_alarm,
    next_step,
    order_for,
    verdict,
)
from dm_operator.worker.membership import Membership
from dm_operator.worker.process import Child, Launcher
from dm_operator.worker.queries import Queries
from dm_operator.worker.replier import Replier
from dm_operator.worker.reporter import Reporter, Truth

SUSPEND_SECONDS = 0.5  # one that takes longer is in a large transaction, or waits for a server
STOP_SECONDS = 5.0
FENCE_SECONDS = 10.0
STALE_LAG_SECONDS = 10.0
_MESSAGE_LIMIT = 1900  # with room for a prefix in a condition

_NOTHING_TO_COPY = Progress(
    working=True,
    unit=Unit.LOAD,
    position="",
    loaded=True,
    load=None,
    lag_seconds=None,
    missing_rows=0,
    applied_rows=0,
)


@dataclass(frozen=True, kw_only=True)
class Services:
    """What all of a worker's subtasks share."""

    etcd: Etcd
    reports: GroupCommit
    mirror: Mirror
    kube: Kube
    secrets: SharedReads
    events: Events
    launcher: Launcher


class Subtask:
    def __init__(
        self, services: Services, membership: Membership, state: TaskState, source: str
    ) -> None:
        self._services = services
        self._membership = membership
        self.source = source
        self.ownership = state.owners[source].revision
        self.config: TaskConfig | None = None  # the latest readable one; it names the task
        self.applied_rows = 0
        self.errors: Counter[str] = Counter()
        self._order = order_for(state, source)
        self._orders: object = None  # the records that `_order` was last read from
        self._life = Life(predecessor_until=membership.predecessor_until)
        self._heard: tuple[Progress, int, float] | None = None  # its config revision, and when
        self._attempt_rows = 0
        self._attempt_began = 0.0
        self._owned = True
        self._ending = False
        self._changed = asyncio.Event()
        self._endpoints = Endpoints(services.secrets)
        owning = [membership.holds, at_revision(keys.owner(state.uid, source), self.ownership)]
        self._queries = Queries(services.etcd, services.kube, uid=state.uid, owning=owning)
        self._child = Child(
            services.launcher,
            deadline=lambda: membership.lease.deadline if self._owned else 0.0,
            listener=self._hear,
            answer=self._queries.answer,
        )
        self._reporter = Reporter(
            services.reports,
            services.mirror,
            uid=state.uid,
            source=source,
            owning=owning,
            truth=self._truth,
            resign=membership.lease.revoke,
        )
        self._replier = Replier(
            etcd=services.etcd,
            mirror=services.mirror,
            kube=services.kube,
            state=state,
            source=source,
            owning=owning,
            child=Child(
                services.launcher,
                deadline=lambda: 0.0,  # it writes nothing
                listener=self._hear,
                answer=self._queries.answer,
            ),
            retry=self._retry,
            has_retried=lambda: has_retried(self._order, self._life) and self._reporter.up_to_date,
        )
        self.observe(state)

    def observe(self, state: TaskState) -> None:
        stored = state.reports.get(self.source)
        self._reporter.observe(stored.value if stored else None)
        self._replier.observe(state)
        self._child.limit(state.throttle)
        # Each report of every other source comes by here too.
        if self._orders == (state.expect, state.config) and not self._order.fault:
            return
        self._orders, order = (state.expect, state.config), order_for(state, self.source)
        self.config = state.config.value if state.config else self.config
        old, self._order = self._order, order
        if (order.answers, order.config_revision) != (old.answers, old.config_revision) or (
            order.fault or old.fault
        ):
            self._become(self._life if order.run else self._life.forgiven())

    def _retry(self) -> None:
        concerns = self._heard[0].concerns if self._heard else Concerns()
        stalls = concerns.blocked or concerns.selects_nothing or concerns.divergence
        if self._life.problem or (stalls and self._life.attempting and not concerns.mending):
            self._become(replace(self._life, restart=True))

    def lease_changed(self) -> None:
        self._child.send_deadline()

    def end(self, *, owned: bool) -> None:
        """Make `run` return. Unless still `owned`, the attempt may not even commit what it has."""
        self._ending, self._owned = True, self._owned and owned
        self._child.send_deadline()
        self._changed.set()

    @property
    def verdict(self) -> Verdict:
        return verdict(self._order, self._life, time.monotonic())

    @property
    def progress(self) -> Progress | None:
        """The last one heard, with a lag only while the attempt that gave it runs and talks."""
        if self._heard is None:
            return None
        progress, _, when = self._heard
        fresh = when >= max(self._attempt_began, time.monotonic() - STALE_LAG_SECONDS)
        return progress if fresh and self._life.attempting else replace(progress, lag_seconds=None)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                reporting = group.create_task(self._reporter.run())
                replying = group.create_task(self._replier.run())
                await self._drive()
                reporting.cancel()
                replying.cancel()
        finally:
            await self._child.close()

    async def _drive(self) -> None:
        while not self._ending:
            now, config = time.monotonic(), self._order.config
            step = next_step(self._order, self._life, now)
            if step is Step.START and config:
                await self._attempt(config)
            elif step is Step.FENCE and config:
                await self._fence(config)
            else:
                if not (self._order.run or self._order.brief):
                    self._child.stop()  # a suspended attempt must not outlast a pause
                await self._wait(next_alarm(self._life, now))
                self._reporter.wake()

    async def _wait(self, seconds: float | None = None) -> None:
        self._changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def _become(self, life: Life) -> None:
        self._life = life
        self._changed.set()
        self._reporter.wake()

    async def _attempt(self, config: TaskConfig) -> None:
        self._become(self._life.started(self._order))
        self._attempt_rows, self._attempt_began = 0, time.monotonic()
        attempt = asyncio.create_task(self._replicate(config))
        attempt.add_done_callback(lambda _: self._changed.set())
        try:
            while not (attempt.done() or self._must_stop()):
                await self._wait()
            if not attempt.done():
                await self._stop(attempt)
        finally:
            attempt.cancel()
            await asyncio.wait([attempt])
        self._conclude(None if attempt.cancelled() else attempt.result())
        if self._life.finished:
            await self._child.close()

    def _must_stop(self) -> bool:
        return self._ending or next_step(self._order, self._life, time.monotonic()) is Step.STOP

    async def _stop(self, attempt: asyncio.Task[bool | Problem]) -> None:
        self._become(replace(self._life, stopping=True))
        progress = self.progress
        syncs = self._life.working_since is not None and progress and progress.loaded
        if self._order.brief and syncs and not (self._ending or self._life.restart):
            self._child.suspend()
            await asyncio.wait([attempt], timeout=SUSPEND_SECONDS)
        if self._child.busy:  # else it has answered, or still reads Secrets and can be dropped
            self._child.stop()
            await asyncio.wait([attempt], timeout=STOP_SECONDS)
            if not attempt.done():
                self._log(logging.WARNING, f"not stopped after {STOP_SECONDS:g} s; killing it")
                self._life = self._life.broke()

    async def _replicate(self, config: TaskConfig) -> bool | Problem:
        try:
            job = await self._endpoints.job(config, self.source)
            try:
                return await self._child.call(job)
            except Exception:
                self._life = self._life.broke()
                raise
        except Problem as problem:
            return problem
        except Exception as error:
            logging.getLogger(__name__).exception("cannot run %s", self.source)
            return internal_error(error)

    def _conclude(self, result: bool | Problem | None) -> None:
        """None is an attempt that was dropped or killed."""
        life, now = self._life, time.monotonic()
        if result is True:
            last = self._heard[0] if self._heard else _NOTHING_TO_COPY
            self._heard = (replace(last, loaded=True), life.config_revision, now)
            self._log(logging.INFO, "finished")
            self._become(life.returned(finished=True))
        elif life.stopping or not self._order.run:
            self._log(logging.INFO, f"stopped: {result}" if result else "stopped")
            self._become(life.returned(finished=False) if result is False else life.ended())
        else:
            problem = result or Problem("Interrupted", "the attempt ended unasked. Retrying.", True)
            self.errors[problem.reason] += 1
            level = logging.WARNING if problem.transient else logging.ERROR
            self._log(level, f"{problem.reason}: {problem}")
            self._become(life.failed(problem, answers=self._order.answers, now=now))

    async def _fence(self, config: TaskConfig) -> None:
        """A fence that fails must not block the answer: the edit may be the target's repair."""
        answers, namespace = self._order.answers, config.namespace
        fence = asyncio.create_task(self._set_fence(config))
        fence.add_done_callback(lambda _: self._changed.set())
        try:
            while not (fence.done() or self._ending or self._order.run):
                await self._wait()
        finally:
            fence.cancel()
            await asyncio.wait([fence])
        if fence.cancelled():
            return
        if why := fence.result():
            message = f"paused without fencing the last writer of {namespace}/{config.name}: {why}"
            self._hear(Notice(reason="FenceDeferred", message=message, warning=True))
            self._become(replace(self._life, fence_tried=answers))
        else:
            self._become(replace(self._life, quiet=True))

    async def _set_fence(self, config: TaskConfig) -> str | None:
        """Why it could not be set, if so."""
        namespace = config.namespace
        try:
            async with asyncio.timeout(FENCE_SECONDS):
                target = await self._endpoints.read(
                    "target", namespace, config.target, last_resort=True
                )
                await self._child.call(
                    pipe.Fence(
                        target=with_ledger(target, config),
                        namespace=namespace,
                        name=config.name,
                        source=self.source,
                    )
                )
        except TimeoutError:
            return f"no answer within {FENCE_SECONDS:g} s."
        except Problem as problem:
            return problem.message
        return None

    def _hear(self, message: Progress | Verified | Notice | pipe.Log) -> None:
        if isinstance(message, Progress):
            now = time.monotonic()
            self._heard = (message, self._life.config_revision, now)
            self.applied_rows += max(message.applied_rows - self._attempt_rows, 0)
            self._attempt_rows = message.applied_rows
            if message.working and self._life.working_since is None:
                self._log(logging.INFO, "running")
            self._life = self._life.working(now) if message.working else self._life
            self._reporter.wake()
            if at := message.caught_up_at:
                self._replier.caught_up(at, config_revision=self._life.config_revision)
        elif isinstance(message, Verified):
            self._replier.verified(message)
        elif isinstance(message, pipe.Log):
            self._log(message.level, message.text, logger=message.logger)
        elif self.config:
            level = logging.WARNING if message.warning else logging.INFO
            self._log(level, f"{message.reason}: {message.message}")
            self._services.events.post(
                namespace=self.config.namespace,
                name=self.config.name,
                uid=self.config.uid,
                reason=message.reason,
                message=_text(f"{self.source}: {message.message}"),
                warning=message.warning,
            )

    def _truth(self) -> Truth:
        order, said, progress = self._order, self.verdict, self.progress
        if self._ending or not order.answers:
            return None, None
        report = records.Report(
            stage=said.stage,
            answers=order.answers,
            config_revision=order.config_revision,
            worker=self._membership.name,
            ownership=self.ownership,
            reason=said.reason,
            message=_text(said.message),
            transient=said.transient,
            fenced=said.fenced,
            failed_at=said.failed_at,
        )
        if progress is None or self._heard is None:
            return report, None
        return report, records.Progress(
            config_revision=self._heard[1],
            ownership=self.ownership,
            unit=progress.unit,
            position=progress.position,
            loaded=progress.loaded,
            load=progress.load,
            # In whole seconds, so that jitter alone causes no write.
            lag_seconds=None if progress.lag_seconds is None else round(progress.lag_seconds),
            missing_rows=progress.missing_rows,
            reload_serial=progress.reload_serial,
            concerns=progress.concerns,
        )

    def _log(self, level: int, text: str, *, logger: str = __name__) -> None:
        task = f"{self.config.namespace}/{self.config.name}" if self.config else "?"
        extra = {"task": task, "source": self.source}
        logging.getLogger(logger).log(level, "%s", text, extra=extra)


def _text(message: str) -> str:
    """Short and valid Unicode, though it may quote any bytes. A long one keeps its closing fix."""
    text, half = message.encode(errors="backslashreplace").decode(), _MESSAGE_LIMIT // 2
    return text if len(text) <= _MESSAGE_LIMIT else f"{text[:half]} … {text[-half:]}"
