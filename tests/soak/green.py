"""No false green: when the task says that it has caught up, the target is looked at, once.

Each question follows a numbered receipt, which is a row in every source table.
"""

import time

from tests.soak import bank, notes
from tests.soak.task import PATIENCE_SECONDS, is_green

_FIRST_ID = 10**6
_ASK_SECONDS = 2
_MOST_ASKED = 16
# The condition allows 5 s of lag, and a fault can hold back the status that carries it.
_STALE_SECONDS = 30


class Green:
    """`answers` and `turns` count the answers, and the turns to green, that were checked."""

    def __init__(self, rig, task):
        self.answers = self.turns = 0
        self._rig, self._task = rig, task
        self._issued, self._asked = [], {}
        self._red_at = None

    def work(self, stop):
        while not stop.wait(0.3):
            if not self._issued or time.monotonic() > self._issued[-1] + _ASK_SECONDS:
                self._issue()
                if len(self._asked) < _MOST_ASKED:
                    self._asked[self._task.ask("CaughtUp")] = len(self._issued)
            self._look()

    def finish(self):
        """Once the faults are over, every question must be answered."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._asked:
            status = self._look()
            assert time.monotonic() < deadline, f"questions were left unanswered: {status}"
            time.sleep(0.1)

    def _look(self):
        now, task, asked = time.monotonic(), self._task.get(), self._asked
        done = [
            answer["nonce"]
            for answer in task["status"].get("answers", ())
            if answer["nonce"] in asked and answer["state"] == "Done"
        ]
        if done:
            self._expect(max(map(asked.pop, done)), "a caught-up question was answered")
            self._task.withdraw(*done)
            self.answers += len(done)
        if not is_green(task):
            self._red_at = now
        elif self._red_at:
            due = sum(at < self._red_at - _STALE_SECONDS for at in self._issued)
            self._expect(due, "the status turned Ready and CaughtUp")
            self._red_at, self.turns = None, self.turns + 1
        return task["status"]

    def _issue(self):
        first = _FIRST_ID + 2 * len(self._issued)
        for source, server in self._rig.sources.items():
            bank.persist(
                server,
                *(
                    f"INSERT INTO {shard} (source, id) SELECT '{source}', {first + n} FROM DUAL "
                    f"WHERE NOT EXISTS (SELECT 1 FROM {shard} WHERE id = {first + n})"
                    for shards in bank.SHARDS.values()
                    for n, shard in enumerate(shards)
                ),
            )
        self._issued.append(time.monotonic())

    def _expect(self, receipts, claim):
        for table, shards in bank.SHARDS.items():
            wanted, which = receipts, f"id >= {_FIRST_ID} AND id < {_FIRST_ID + 2 * receipts}"
            # Nothing can know of damage until it has been compared.
            if table == "notes" and not self._task.may_be_damaged:
                wanted, which = wanted + notes.STILL_ROWS, f"{which} OR {notes.STILL}"
            wanted *= len(shards) * len(self._rig.sources)
            [(found,)] = bank.persist(
                self._rig.target, f"SELECT COUNT(*) FROM {table} WHERE {which}"
            )
            assert found == wanted, (
                f"false green: {claim} at {time.strftime('%T')}, but the target's {table} had "
                f"{found} of {wanted} rows, up to receipt {receipts}"
            )
