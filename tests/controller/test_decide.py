"""A state machine over `decide`: edits, reports, crashes, stale reads and time, in any order.

The snapshot, the transactions and the status are the real ones. Only the keys are held in a dict.
"""

import dataclasses
import functools

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from dm_operator.api.status import ConditionType, MergeStatus, TaskStatus
from dm_operator.controller.task.decide import Checks, DesiredState, Requeue, decide
from dm_operator.controller.task.status import Observation, task_status
from dm_operator.engines.builtin import placement, transactions
from dm_operator.engines.builtin.snapshot import snapshot
from dm_operator.engines.interface import Subtask, WriteConfig
from dm_operator.store import keys, records
from dm_operator.store.client import Put
from dm_operator.store.state import Stored, TaskState, revision_of
from tests.api.specs import config

SOURCES = st.sampled_from("abc")
MODELS = {
    "config": type(config()),
    "expect": records.Expect,
    "latch": records.Latch,
    "owner": records.Owner,
    "report": records.Report,
}
CHECKS = {"passed": Checks(passed=True), "failed": Checks(), "running": Checks(running_since=0)}


@functools.cache
def wanted(sources, batch):
    new = config(sources=[{"name": name} for name in sources], sync={"batchSize": batch})
    return new, new.digest()


class Protocol(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.keys, self.revision, self.now = {}, 0, 1.0
        self.lease, self.incarnation, self.generation = 1, 0, 0
        self.past = [self.state()]
        self.writing = set()  # the truth, whatever has been reported
        self.passed = set()
        self.status = TaskStatus()

    def state(self):
        def of(kind):
            return {key.name: value for key, value in self.keys.values() if key.kind == kind}

        worker = records.Registration(name="w", incarnation=str(self.incarnation))
        return TaskState(
            uid="u",
            revision=self.revision,
            **{kind: of(kind).get("") for kind in ("config", "expect", "latch")},
            owners=of("owner"),
            reports=of("report"),
            workers={"w": worker},
        )

    def seen(self, state):
        digest = state.config.value.digest() if state.config else None
        return snapshot(state, digest=digest, lease=self.lease)

    def holds(self, compare):
        found = [
            stored
            for key, (_, stored) in self.keys.items()
            if key == compare.key or (compare.prefix and key.startswith(compare.key))
        ]
        values = [s.lease if compare.field == "lease" else s.revision for s in found] or [0]
        if compare.relation == "LESS":
            return max(values) < compare.value
        return values == [compare.value]

    def commit(self, when, then):
        if not all(map(self.holds, when)):
            return False
        self.revision += 1
        for write in then:
            self.keys.pop(write.key, None)
            if isinstance(write, Put):
                key = keys.parse(write.key)
                value = records.decode(MODELS[key.kind], write.key, write.value)
                stored = Stored(value=value, revision=self.revision, lease=write.lease)
                self.keys[write.key] = key, stored
        self.past.append(self.state())
        return True

    @initialize()
    def start_running(self):
        self.edit("ab", 1, "passed", paused=False, held="")
        self.settle()

    @rule(
        sources=st.sampled_from(["ab", "a", "bc", "abc"]),
        batch=st.integers(1, 2),
        checks=st.sampled_from(["passed", "passed", "failed", "running"]),
        paused=st.booleans(),
        held=st.sampled_from(["", "a", "c"]),
    )
    def edit(self, sources, batch, checks, paused, held):
        new, digest = wanted(sources, batch)
        self.generation += 1
        self.goal = DesiredState(
            generation=self.generation,
            pause_seconds=10,
            paused=paused,
            source_paused={name: name in held for name in sources},
            config=new,
            digest=digest,
        )
        self.checks = CHECKS[checks]
        if checks == "running":
            self.checks = Checks(running_since=self.now)

    @rule()
    def checks_pass(self):
        self.checks = CHECKS["passed"]

    @rule(steps=st.integers(1, 4), behind=st.sampled_from([0, 0, 0, 1, 2, 5]))
    def reconcile(self, steps, behind):
        for _ in range(steps):
            self.step(self.past[max(0, len(self.past) - 1 - behind)])

    def step(self, state):
        """Return whether anything was left to write."""
        if unassigned := placement.unassigned(state):
            self.commit(*transactions.assign(state, placement.place(state, unassigned, {})))
            return True
        if retired := placement.retired(state):
            self.commit(*transactions.retire(state, retired))
            return True
        if self.checks.passed:
            self.passed.add(self.goal.digest)
        step = decide(self.goal, self.checks, self.seen(state), self.now)
        if isinstance(step, Requeue):
            if state is self.past[-1]:
                self.check_status(state)
            return False
        before = self.state()
        written = self.commit(*transactions.for_write(state, step, holder="o", lease=self.lease))
        if written and isinstance(step, WriteConfig):
            assert self.goal.digest in self.passed, "the config was never checked"
            assert not self.writing, "a source was still writing"
            for source in before.expect.value.stages if before.expect else ():
                report = before.reports[source].value
                assert (report.stage, report.answers, report.ownership) == (
                    "Paused",
                    before.expect.revision,
                    before.owners[source].revision,
                ), "a source had not answered Paused"
        return True

    def check_status(self, state):
        seen = Observation(goal=self.goal, state=self.seen(state), before=self.status)
        self.status = task_status(seen, self.now)
        if self.status.holds(ConditionType.READY):
            held = self.goal.source_paused
            assert state.config.value.digest() == self.goal.digest
            assert self.writing == {s for s in held if not (held[s] or self.goal.paused)}
            assert {state.reports[s].value.config_revision for s in held} == {state.config.revision}
            assert self.status.applied_generation == self.generation

    @rule(source=SOURCES, slow=st.booleans())
    def worker_answers(self, source, slow):
        state = self.state()
        if not (owner := state.live_owner(source)):
            return
        if state.expect.value.stages.get(source) == "Running":
            stage = "Running"
            self.writing.add(source)
        elif slow and source in self.writing:
            stage = "Pausing"
        else:
            stage = "Paused"
            self.writing.discard(source)
        report = records.Report(
            stage=stage,
            answers=state.expect.revision,
            config_revision=revision_of(state.config),
            worker="w",
            ownership=owner.revision,
        )
        self.commit([], [Put(key=keys.report("u", source), value=records.encode(report))])

    @rule()
    def all_workers_answer(self):
        for source in "abc":
            self.worker_answers(source, slow=False)

    @rule()
    def worker_dies(self):
        """What it was writing goes on as a zombie, until its successor has answered."""
        self.incarnation += 1
        self.commit([], [])

    @rule()
    def operator_crashes(self):
        self.keys.pop(keys.latch("u"), None)
        self.commit([], [])
        self.lease += 1
        self.past = self.past[-1:]
        self.checks = Checks(running_since=self.now)

    @rule(seconds=st.sampled_from([3, 11, 700]))
    def time_passes(self, seconds):
        self.now += seconds

    def settle(self):
        for _ in range(30):
            if not self.step(self.past[-1]):
                if self.status.holds(ConditionType.READY):
                    return
                self.all_workers_answer()
                self.now += 700  # past any backoff
        raise AssertionError(f"it does not converge: {self.status}")

    def teardown(self):
        if self.generation:
            self.checks_pass()
            self.settle()
            assert self.state().latch is None
            assert self.state().owners.keys() == self.goal.source_paused.keys()


def explore(**options):
    run_state_machine_as_test(
        Protocol,
        settings=settings(
            max_examples=200,
            stateful_step_count=40,
            derandomize=True,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            **options,
        ),
    )


def test_config_is_written_only_when_all_have_answered_paused_and_the_task_converges():
    explore()


def test_the_machine_catches_an_old_paused_being_trusted(monkeypatch):
    monkeypatch.setattr(Subtask, "paused", property(lambda subtask: subtask.stage == "Paused"))
    with pytest.raises(AssertionError, match="had not answered Paused"):
        explore(phases=[Phase.generate])


def test_a_new_leader_lets_an_update_that_status_never_showed_mend_a_conflict():
    machine = Protocol()
    machine.start_running()
    before = machine.status
    machine.edit("ab", 2, "passed", paused=False, held="")
    machine.reconcile(steps=3, behind=0)
    machine.all_workers_answer()
    machine.reconcile(steps=3, behind=0)
    conflict = MergeStatus(table="t", conflicts=("they differ",))
    state = dataclasses.replace(machine.seen(machine.state()), merges=(conflict,))

    status = task_status(Observation(goal=machine.goal, state=state, before=before), machine.now)

    assert status.update.step == "Resuming"
    assert not status.holds(ConditionType.STALLED)


def test_status_is_held_back_only_while_it_claims_nothing_false():
    machine = Protocol()
    machine.start_running()
    ready = machine.status
    machine.worker_dies()
    machine.reconcile(steps=3, behind=0)
    state = machine.seen(machine.state())

    def can_wait(before):
        return Observation(goal=machine.goal, state=state, before=before).can_wait

    assert can_wait(machine.status)
    assert not can_wait(ready)
    loaded = ready.condition(ConditionType.LOADED).model_copy(update={"status": "True"})
    assert not can_wait(machine.status.model_copy(update={"conditions": (loaded,)}))


def test_a_newer_edit_keeps_the_sources_stopped_only_briefly_while_it_is_checked():
    machine = Protocol()
    machine.start_running()
    machine.edit("ab", 2, "passed", paused=False, held="")
    machine.reconcile(steps=3, behind=0)
    state = machine.seen(machine.state())
    newer = dataclasses.replace(machine.goal, generation=9, digest="newer")
    checks = Checks(running_since=100)

    assert decide(newer, checks, state, 101) == Requeue(until=105)
    assert decide(newer, checks, state, 105).stages == {"a": "Running", "b": "Running"}
