"""A soak: rounds of faults under writes, DDL and edits, each followed by rest and the checks."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.soak import bank, sabotage
from tests.soak.faults import KINDS
from tests.soak.green import Green
from tests.soak.history import History
from tests.soak.repairs import Repairs
from tests.soak.rig import Rig
from tests.soak.storm import Storm
from tests.soak.task import Task
from tests.soak.usage import Usage
from tests.soak.writers import Writers

_RELOADS = {0: "notes", 2: "orders"}


@dataclass(frozen=True, kw_only=True)
class Plan:
    faults: int
    seed: int
    deck: tuple = tuple(kind for kind in KINDS for _ in range(kind.weight))
    shuffle: bool = True
    # Never killed, so that a leak in them has the whole run to show.
    spared: frozenset = frozenset({"operator-0", "worker-0"})
    round_faults: int = 50
    at_once: int = 4
    gap_seconds: float = 1.0
    sabotage: str | None = None


class Soak:
    """`run` raises an `AssertionError` for the first check that fails."""

    def __init__(self, plan, rig, directory):
        self.plan, self.rig = plan, rig
        self.task = Task(rig, plan.seed)
        self.tellers = [bank.Teller(each, name, plan.seed) for name, each in rig.sources.items()]
        self.reader = bank.Reader(rig.target)
        self.history = History(rig.etcd)
        self.writers = Writers(rig.target, rig.tap)
        self.usage = Usage(rig)
        self.storm = Storm(
            rig, self.history, plan, self.task.is_loading, lambda: self.green.answers
        )
        self.green = Green(rig, self.task)
        self.repairs = Repairs(rig, self.task, plan.seed)
        self.rounds = self.updates = 0
        self.rests = []
        self._diary = directory / "faults.log"

    def run(self, after_round=lambda: None):
        self.task.start()
        with _meanwhile(self._read):
            while left := self.plan.faults - self.storm.struck.total():
                self._round(min(left, self.plan.round_faults))
                self.rounds += 1
                after_round()
        self.usage.check()
        assert self.updates, "no config was replaced, so the barrier was not tried"
        assert self.writers.rows, "the target's binlog showed no rows"
        assert self.reader.states > 1, "the reader saw no change"
        assert self.green.answers, "no answer was checked"
        assert self.storm.in_load.total(), "no fault met a load"

    def _read(self, stop):
        # The first load may split a transfer.
        while not (self.task.is_loaded() or stop.wait(0.5)):
            pass
        self.reader.work(stop)

    def _round(self, faults):
        """They take turns: a load, a repair, a reload of `orders`, and nothing more."""
        turn = self.rounds % 4
        # A reload would mend a wrong row, so it comes only right after a comparison.
        if self.rounds and turn in _RELOADS:
            self.task.reload(_RELOADS[turn])
        self.task.may_be_damaged = turn == 1
        seconds = faults * self.plan.gap_seconds * 1.5

        def writing(teller):
            alterations = bank.alterations(self.rounds, parking=turn not in _RELOADS)
            return lambda stop: teller.work(alterations, seconds, stop)

        jobs = [self.task.keep_editing, self.green.work, *map(writing, self.tellers)]
        jobs += [self.repairs.work] * self.task.may_be_damaged
        with _meanwhile(*jobs) as stop:
            self.storm.blow(faults, self._note, stop)
            began = time.monotonic()
        # First too, since what these find can keep the task from ever settling.
        self._audit()
        self.task.hurry()
        self.green.finish()
        self.task.settle()
        self.rests.append(time.monotonic() - began)
        self._audit()
        self.usage.sample()

    def _audit(self):
        self.updates = self.history.audit()
        self.writers.audit()
        assert not self.reader.torn, f"a reader saw half a transfer: {self.reader.torn[:3]}"
        assert not (failures := self.history.failures()), f"subtasks failed: {failures}"
        for process in self.rig.programs.values():
            process.check()
            _, found, rest = process.log().partition("Traceback")
            assert not found, f"{process.name} logged a traceback{rest[:3000]}"

    def _note(self, text):
        with self._diary.open("a") as diary:
            print(time.strftime("%T"), text, file=diary)


@contextlib.contextmanager
def soak(plan, directory):
    env = sabotage.environment(plan.sabotage, directory) if plan.sabotage else {}
    with contextlib.ExitStack() as stack:
        yield Soak(plan, Rig(directory, stack, env), directory)


@contextlib.contextmanager
def _meanwhile(*jobs):
    """Run each `job(stop)` during the block. One that fails sets `stop`."""
    stop = threading.Event()
    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(job, stop) for job in jobs]
        for job in running:
            job.add_done_callback(lambda _: stop.set())
        try:
            yield stop
        finally:
            stop.set()
    for job in running:
        job.result()
