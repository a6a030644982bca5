"""Damages the target, has the task find the damage, and has it repaired."""

import itertools
import random
from collections import Counter

from dm_operator.api.status import Outcome, Tally
from tests.soak import bank, notes

_TRIES_AT_REST = 2


class Repairs:
    """`outcomes` counts the answers by kind, outcome and when they came."""

    def __init__(self, rig, task, seed):
        self.outcomes = Counter()
        self._rig, self._task = rig, task
        self._dice = random.Random(f"{seed} damage")
        self._verifies = itertools.cycle([False, True])

    def work(self, stop):
        """At least once. The last repair may end after `stop`."""
        while True:
            # Out of the binlog, where it would be taken for a second writer.
            bank.persist(self._rig.target, "SET sql_log_bin = 0", *notes.damage(self._dice))
            if next(self._verifies):
                found = self._conclude("Verify", stop)
                assert found is Outcome.DIFFERENT, f"false green: damage was verified as {found}"
            self._conclude("Repair", stop)
            self._expect_mended()
            if stop.wait(self._dice.uniform(5, 15)):
                return

    def _conclude(self, kind, stop):
        """Faults and shard DDL may leave a comparison without a result. Rest may not."""
        tries = 0
        while True:
            tries += stop.is_set()
            answer = self._task.answer(kind, stop, tables=["notes"])
            assert answer["state"] == "Done", f"a question failed: {answer}"
            outcome = Tally.model_validate(answer["tally"]).outcome
            self.outcomes[f"{kind} {outcome} {'at rest' if stop.is_set() else 'in faults'}"] += 1
            if outcome is not Outcome.INCONCLUSIVE:
                assert kind == "Verify" or outcome is Outcome.MATCH, f"a repair failed: {answer}"
                return outcome
            assert tries < _TRIES_AT_REST, f"a comparison has no result at rest: {answer}"

    def _expect_mended(self):
        [found] = bank.persist(
            self._rig.target, f"SELECT SUM({notes.STILL}), SUM(remark = 'damaged') FROM notes"
        )
        wanted = notes.STILL_ROWS * len(notes.SHARDS) * len(self._rig.sources), 0
        assert found == wanted, f"false green: a repair matched, and left {found} for {wanted}"
