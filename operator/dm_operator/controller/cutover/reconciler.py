"""Reconciles the DMCutovers of one task, with their reverse streams."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from dm_operator.api.config import TaskConfig
from dm_operator.api.cutover import (
    CutoverSpec,
    CutoverState,
    CutoverStep,
    reverse_name,
    reverse_uid,
)
from dm_operator.api.cutover_record import TARGET, CutoverRecord, Move
from dm_operator.api.memo import Hold
from dm_operator.api.questions import Question
from dm_operator.api.source import Server
from dm_operator.api.status import ConditionType, QuestionKind
from dm_operator.api.task import TaskSpec
from dm_operator.controller.cache import Cache, Name
from dm_operator.controller.cutover.decide import Facts, Idle, Work, decide
from dm_operator.controller.cutover.status import Seen, cutover_status, held_status, readiness
from dm_operator.controller.cutover.streams import ReverseStreams, taken_up
from dm_operator.controller.cutover.task import (
    NONCE,
    applied_config,
    has_matched,
    should_ask,
    unready,
    unusable,
    verification,
)
from dm_operator.controller.cutover.work import PREPARE_SECONDS, Background
from dm_operator.controller.objects import CUTOVER_FINALIZER, CachedCutover, CachedTask
from dm_operator.controller.task.status import Observation
from dm_operator.controller.writer import KubeWriter
from dm_operator.cutover.legs import reverse_config
from dm_operator.engines.builtin.engine import BuiltinEngine
from dm_operator.engines.interface import Snapshot, TaskRef
from dm_operator.kube.client import Kube
from dm_operator.problem import Problem

_NO_ENGINE = Problem("EngineUnavailable", "a cutover needs the built-in engine, and so --etcd.")
_KEEP_SECONDS = 30  # for the answer to its question


@dataclass
class _Memory:
    """None of it is needed after a restart."""

    uid: str
    background: Background
    prepared: tuple[Hashable, float] = (None, 0)


class CutoverReconciler:
    """Lives for one term. `reconcile` takes a task's name."""

    def __init__(
        self,
        *,
        kube: Kube,
        cache: Cache,
        writer: KubeWriter,
        engine: BuiltinEngine | None,
        wake: Callable[[TaskRef], None],
    ) -> None:
        self._kube = kube
        self._cache = cache
        self._writer = writer
        self._engine = engine
        self._wake = wake
        self._streams = ReverseStreams(engine, writer.announce, wake) if engine else None
        self._memory: dict[Name, _Memory] = {}

    def close(self) -> None:
        for memory in self._memory.values():
            memory.background.close()
        if self._streams:
            self._streams.close()

    async def reconcile(self, name: Name) -> float | None:
        cutovers = self._cache.cutovers_of(name)
        first = cutovers[0] if cutovers else None
        memory = self._memory.get(name)
        if memory and (first is None or memory.uid != first.uid):
            self._memory.pop(name).background.close()
        if first is None:
            ending = self._streams and (await self._streams.run(name, {}, Hold.NONE))[1]
            return 1 if ending else None
        for other in cutovers[1:]:
            message = f"DMCutover {first.name} already moves this task. Delete one of the two."
            await self._hold(other, Problem("AnotherCutover", message))
        faults = (first.spec, first.record, None if self._engine else _NO_ENGINE)
        if fault := next((each for each in faults if isinstance(each, Problem)), None):
            await self._hold(first, fault)
        elif CUTOVER_FINALIZER in first.finalizers:
            return await self._drive(name, first)
        elif not first.deleting:
            await self._writer.finalizer(first, present=True)
        return None

    async def _hold(self, cutover: CachedCutover, problem: Problem) -> None:
        if cutover.deleting and CUTOVER_FINALIZER in cutover.finalizers and not cutover.is_moving:
            await self._writer.finalizer(cutover, present=False)
        elif (status := held_status(cutover, problem, time.time())) != cutover.status:
            await self._writer.status(cutover, status)

    async def _drive(self, name: Name, cutover: CachedCutover) -> float | None:
        spec, record = cutover.spec, cutover.record
        assert isinstance(spec, CutoverSpec)
        assert isinstance(record, CutoverRecord)
        if name not in self._memory:
            wake = partial(self._wake, TaskRef(name[0], reverse_name(name[1]), ""))
            background = Background(self._kube, name, self._writer.leads, wake)
            self._memory[name] = _Memory(cutover.uid, background)
        memory, task = self._memory[name], self._cache.tasks.objects.get(name)
        background, now = memory.background, time.time()
        seen = await self._observe(name, cutover, spec, record, memory)
        facts, purpose = seen.facts, self._purpose(cutover, seen.facts, record)
        step = decide(facts, record, now)
        job = background.job if background.is_for(purpose) else None
        if not record.move and (located := self._located(record, task)) != record:
            step = located
        elif isinstance(step, Idle) and job and job.result and job.purpose == (step.work, purpose):
            if step.work in (Work.RECALL, Work.PREPARE) and job.result == record:
                if not facts.prepared:
                    memory.prepared = (cutover.generation, facts.config), now
                    return 0
            else:
                step = job.result
        if isinstance(step, CutoverRecord):
            calm = replace(facts, problem=None, waiting_for="")
            await self._publish(cutover, replace(seen, facts=calm, record=step), stored=True)
            background.stop()
            return 0
        if cutover.deleting and not (record.move or facts.reversing):
            await self._writer.finalizer(cutover, present=False)
            return None
        if (
            step.work is Work.PREPARE
            and facts.prepared
            and now > memory.prepared[1] + PREPARE_SECONDS
        ):
            memory.prepared = memory.prepared[0], now
            background.stop()
        if step.work:
            background.ensure(step.work, spec, record, purpose)
        else:
            background.stop()
        if task and step.work is Work.PREPARE and record.verified != facts.config:
            await self._ask(task, seen, now)
        await self._publish(cutover, replace(seen, idle=step))
        if record.move and record.move.can_be_undone:
            return max(0.01, min(1.0, record.move.deadline - now))
        return 1.0 if cutover.deleting or record.move else PREPARE_SECONDS

    def _purpose(self, cutover: CachedCutover, facts: Facts, record: CutoverRecord) -> Hashable:
        """Work begins again when this changes."""
        return (record.text, *(() if record.move else (cutover.generation, facts.config)))

    async def _observe(
        self,
        name: Name,
        cutover: CachedCutover,
        spec: CutoverSpec,
        record: CutoverRecord,
        memory: _Memory,
    ) -> Seen:
        assert self._engine
        assert self._streams
        task, move = self._cache.tasks.objects.get(name), record.move
        problem = unusable(task, name[1])
        forward = await self._engine.observe(task.ref) if task and not problem else Snapshot()
        hold = move.hold if move and move.back else Hold.NONE
        reverse, ending = await self._streams.run(
            name, _reverse_configs(cutover, spec, record), hold
        )
        draining = [its.state for its in reverse.values()] if record.switched else [forward]
        config, last = applied_config(task), None
        if task and forward.config:
            last = verification(task, forward.config.generation, record.moved_at)
        facts = Facts(
            spec=spec,
            generation=cutover.generation,
            deleting=cutover.deleting,
            task=problem,
            config=config,
            verified=bool(task and has_matched(last, spec) and not unready(task)),
            prepared=memory.prepared[0] == (cutover.generation, config),
            continuous=memory.background.continuous,
            streams=taken_up(draining),
            reversing=ending or bool(reverse),
            waiting_for=memory.background.waiting_for or _unsettled(move, task, reverse),
        )
        background = memory.background
        if background.job and background.is_for(self._purpose(cutover, facts, record)):
            facts = replace(facts, problem=background.job.problem)
        return Seen(facts=facts, record=record, task=task, verification=last, reverse=reverse)

    def _located(self, record: CutoverRecord, task: CachedTask | None) -> CutoverRecord:
        """With the servers as the resources name them now. A switch fixes which sources count."""
        if task is None or not isinstance(task.spec, TaskSpec):
            return record
        servers = {TARGET: task.spec.target}
        for name in record.servers.keys() - {TARGET} if record.switched else task.source_paused:
            found = self._cache.sources.objects.get((task.namespace, name))
            if server := found.spec if found else record.servers.get(name):
                servers |= {name: server} if isinstance(server, Server) else {}
        return record.but(servers=servers, checkpoint_schema=task.spec.checkpoint_schema)

    async def _ask(self, task: CachedTask, seen: Seen, now: float) -> None:
        if seen.facts.prepared and should_ask(task, seen.verification):
            question = Question(kind=QuestionKind.VERIFY, keep_seconds=_KEEP_SECONDS)
            await self._writer.ask(task, f"{NONCE}{int(now * 1000)}", question)

    async def _publish(self, cutover: CachedCutover, seen: Seen, *, stored: bool = False) -> None:
        status = cutover_status(seen, cutover.status, time.time())
        if status == cutover.status or (seen.record.move and not stored and _is_brief(seen)):
            return
        await self._writer.status(cutover, status)
        ready, was = readiness(seen), cutover.status.condition(ConditionType.READY)
        ref = TaskRef(cutover.namespace, cutover.task, f"{cutover.uid}/{cutover.name}")
        if status.step and status.step != cutover.status.step:
            self._writer.announce(ref, status.step, f"the cutover is at the step {status.step}.")
        notable = ready.trouble or ready.kind is ConditionType.READY
        if notable and (was is None or was.message != ready.message):
            self._writer.announce(ref, ready.reason, ready.message, warning=ready.trouble)
        late = status.condition(ConditionType.LATE_WRITES)
        if late and late.status == "True":
            self._writer.announce(ref, late.reason, late.message, warning=True)


def _is_brief(seen: Seen) -> bool:
    """While the application is frozen, a write that only reports progress would hold it up."""
    move = seen.record.move
    return bool(
        move and move.frozen_at and time.time() < move.frozen_at + 2 and not seen.facts.problem
    )


def _reverse_configs(
    cutover: CachedCutover, spec: CutoverSpec, record: CutoverRecord
) -> dict[str, TaskConfig]:
    move = record.move
    if not (record.reverse and record.switched) or (move and not move.back):
        return {}
    if not move and (cutover.deleting or not spec.reverse or spec.state is CutoverState.COMPLETED):
        return {}
    uid = partial(reverse_uid, cutover.uid, cutover.name, record.switches)
    task = cutover.namespace, cutover.task
    return {name: reverse_config(task, record, name, uid(name)) for name in record.reverse.rules}


def _unsettled(
    move: Move | None, task: CachedTask | None, reverse: Mapping[str, Observation]
) -> str:
    if move is None or move.step not in (CutoverStep.CHECKING, CutoverStep.STOPPING):
        return ""
    if move.back:
        troubled = (its.readiness for its in reverse.values() if its.unsettled)
        return next((f"the reverse stream: {ready.message}" for ready in troubled), "")
    return str(unready(task) or "") if task else ""
