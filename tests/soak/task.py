"""The task under test: its manifests, the edits that keep coming, and its coming to rest."""

import random
from collections import Counter

from dm_operator.mysql.connection import SqlError
from tests.soak import bank
from tests.soak.rig import DOWN, SOURCES
from tests.support.cluster import Migration
from tests.support.waiting import eventually

PATIENCE_SECONDS = 180


class Task:
    def __init__(self, rig, seed):
        self.edits = Counter()
        self._rig = rig
        self._dice = random.Random(f"{seed} edits")
        self._migration = Migration(rig, bank.SCHEMA, rig.sources, rig.target)

    def start(self):
        migration, links = self._migration, self._rig.links
        for name, server in self._rig.sources.items():
            bank.create(server, name)
        migration.apply(
            *map(migration.secret, self._rig.databases),
            *(migration.source(name, port=links[name].port) for name in SOURCES),
            migration.task(
                sources=SOURCES,
                target=migration.server("target", port=links["target"].port),
                tables=[migration.rule(f"{table}*", to={"table": table}) for table in bank.SHARDS],
            ),
        )
        self.settle()

    def status(self):
        return self._migration.get()["status"]

    def keep_editing(self, stop):
        dice = self._dice
        while not stop.wait(dice.uniform(0.1, 6)):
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

    def reload(self):
        tables = [{"schema": bank.SCHEMA, "table": "orders"}]
        self._edit("reload", reload={"serial": self.edits["reload"] + 1, "tables": tables})

    def settle(self):
        """With no further edit to prod it, it must become Ready, and equal to its sources."""
        self._migration.wait("Ready", "Loaded", timeout=PATIENCE_SECONDS)
        for table, shards in bank.SHARDS.items():
            wanted = sum((bank.contents(s, shards) for s in self._rig.sources.values()), Counter())
            assert wanted, f"the sources have no {table}"

            def differences(table=table, wanted=wanted):
                found = bank.contents(self._rig.target, [table])
                return [*(found - wanted)][:3], [*(wanted - found)][:3]

            what = f"the target's surplus and missing rows of {table}"
            eventually(differences, equals=([], []), ignoring=(SqlError,), what=what)
        status = self._migration.wait("Ready", "Loaded", "CaughtUp", timeout=PATIENCE_SECONDS)
        missing = [source for source in status["sources"] if source.get("missingRows")]
        assert not missing, f"changes found no row in the target: {missing}"

    def _pause(self, kind, *, paused, held):
        sources = [{"name": name, "paused": name == held} for name in SOURCES]
        self._edit(kind, paused=paused, sources=sources)

    def _edit(self, kind, **spec):
        eventually(lambda: self._migration.edit(**spec), ignoring=DOWN, timeout=PATIENCE_SECONDS)
        self.edits[kind] += 1
