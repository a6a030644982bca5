"""The task under test: its manifests, the edits that keep coming, and its coming to rest."""

import contextlib
import itertools
import json
import random
from collections import Counter

from dm_operator.api.model import API_VERSION
from dm_operator.api.questions import PREFIX
from tests.soak import bank, notes
from tests.soak.rig import DOWN, SOURCES
from tests.support.cluster import Migration, condition
from tests.support.waiting import eventually

PATIENCE_SECONDS = 180
# It cuts a load into ranges of 50 to 200 rows, and spreads them over many faults.
_SLOW = {"rowsPerSecond": 400}


class Task:
    def __init__(self, rig, seed):
        self.edits = Counter()
        self.may_be_damaged = False
        self._nonces = itertools.count()
        self._rig = rig
        self._dice = random.Random(f"{seed} edits")
        self._migration = Migration(rig, bank.SCHEMA, rig.sources, rig.target)

    def start(self):
        """Returns while the load is still running."""
        migration, links = self._migration, self._rig.links
        shapes = {"notes": notes.SHAPE}
        for name, server in self._rig.sources.items():
            bank.create(server, name)
        migration.apply(
            *map(migration.secret, self._rig.databases),
            *(migration.source(name, port=links[name].port) for name in SOURCES),
            migration.task(
                sources=SOURCES,
                target=migration.server("target", port=links["target"].port),
                tables=[
                    migration.rule(f"{table}*", to={"table": table}, **shapes.get(table, {}))
                    for table in bank.SHARDS
                ],
                throttle=_SLOW,
            ),
        )
        migration.wait("Ready", timeout=PATIENCE_SECONDS)

    def get(self):
        return eventually(self._migration.get, ignoring=DOWN, timeout=PATIENCE_SECONDS)

    def status(self):
        return self.get()["status"]

    def is_loaded(self):
        return _holds(self.get(), "Loaded")

    def is_loading(self):
        """As far as can be told at once."""
        with contextlib.suppress(*DOWN, TypeError):
            return condition(self._migration.get()["status"], "Loaded")["reason"] == "Loading"
        return False

    def keep_editing(self, stop):
        dice = self._dice
        # Each edit ends a comparison, so a repair would get nowhere at the usual pace.
        while not stop.wait(dice.uniform(0.1, 40 if self.may_be_damaged else 6)):
            kind = dice.choice(["sync", "sync", "load", "filters", "pause", "pause a source"])
            if kind == "sync":
                self._edit(
                    kind, sync={"batchSize": dice.choice([10, 100, 5000]) + dice.randrange(9)}
                )
            elif kind == "load":
                self._edit(kind, load={"threads": dice.randint(1, 4)})
            elif kind == "filters":
                match = {"schema": bank.SCHEMA, "table": "*"}
                self._edit(kind, filters=[{"match": match, "ignoreSQL": [f"^{dice.random()}"]}])
            else:
                held = dice.choice(SOURCES) if kind == "pause a source" else None
                self._pause(kind, paused=not held, held=held)
                stop.wait(dice.uniform(0, 1.5))
                self._pause("resume", paused=False, held=None)

    def reload(self, table):
        tables = [{"schema": bank.SCHEMA, "table": table}]
        reload = {"serial": self.edits["reload"] + 1, "tables": tables}
        self._edit("reload", reload=reload, throttle=_SLOW)
        self._migration.wait("Ready", timeout=PATIENCE_SECONDS)

    def hurry(self):
        """Lift the throttle. That stops no subtask, so it prods none that is stuck."""
        self._edit("throttle", throttle=None)

    def ask(self, kind, tables=()):
        """Returns the nonce."""
        nonce = f"n{next(self._nonces)}"
        named = [{"schema": bank.SCHEMA, "table": table} for table in tables]
        self._annotate({nonce: json.dumps({"version": 1, "kind": kind, "tables": named})})
        return nonce

    def withdraw(self, *nonces):
        self._annotate(dict.fromkeys(nonces))

    def answer(self, kind, stop=None, tables=()):
        """Ask, and wait. Patience runs only from `stop`, since faults may hold any answer up."""
        nonce = self.ask(kind, tables)

        def final(status):
            answers = status.get("answers", ())
            return next((a for a in answers if a["nonce"] == nonce and a["state"] != "Pending"), {})

        while stop and not final(self.status()) and not stop.wait(0.5):
            pass
        what = f"the answer to {kind} {nonce}"
        status = eventually(self.status, until=final, timeout=PATIENCE_SECONDS, what=what)
        self.withdraw(nonce)
        return final(status)

    def settle(self):
        """With no edit to prod it, it must catch up, and equal its sources once it says so."""
        self._migration.wait("Ready", "Loaded", timeout=PATIENCE_SECONDS)
        answer = self.answer("CaughtUp")
        assert answer["state"] == "Done", f"a question failed: {answer}"
        for table, shards in bank.SHARDS.items():
            found, wanted = bank.contents(self._rig.target, [table]), Counter()
            for name, server in self._rig.sources.items():
                wanted += bank.contents(server, shards, name)
            assert wanted, f"the sources have no {table}"
            surplus, missing = found - wanted, wanted - found
            assert found == wanted, (
                f"false green: the task has caught up, but {table} has {surplus.total()} surplus "
                f"rows, such as {[*surplus][:3]}, and lacks {missing.total()}: {[*missing][:3]}"
            )
        status = self._migration.wait("Ready", "Loaded", "CaughtUp", timeout=PATIENCE_SECONDS)
        missing = [source for source in status["sources"] if source.get("missingRows")]
        assert not missing, f"changes found no row in the target: {missing}"

    def _annotate(self, questions):
        path = f"/apis/{API_VERSION}/namespaces/{bank.SCHEMA}/dmtasks/task"
        patch = {"metadata": {"annotations": {PREFIX + n: q for n, q in questions.items()}}}
        eventually(lambda: self._rig.apiserver.request("PATCH", path, patch), ignoring=DOWN)

    def _pause(self, kind, *, paused, held):
        sources = [{"name": name, "paused": name == held} for name in SOURCES]
        self._edit(kind, paused=paused, sources=sources)

    def _edit(self, kind, **spec):
        eventually(lambda: self._migration.edit(**spec), ignoring=DOWN, timeout=PATIENCE_SECONDS)
        self.edits[kind] += 1


def is_green(task):
    return all(_holds(task, kind) for kind in ("Ready", "CaughtUp"))


def _holds(task, kind):
    return condition(task["status"], kind).get("status") == "True"
