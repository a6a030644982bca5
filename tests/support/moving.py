"""An application that keeps writing through cutovers, and a migration that has one."""

import base64
import contextlib
import random
import secrets
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from dm_operator.api.model import API_VERSION
from dm_operator.mysql.connection import Connection, SqlError
from tests.support.cluster import Migration, condition
from tests.support.waiting import TIMEOUT, eventually

PASSWORD = "app-s3cret"
_DENIED = (1044, 1045, 1142, 1290, 1524, 3118, 4151)


class Moving(Migration):
    """Its servers have root as their admin, and the account `app` on each source."""

    def __init__(self, cluster, name, sources, target):
        super().__init__(cluster, name, sources, target)
        self.app = f"app_{name}"
        self.passwords |= {PASSWORD, *(s.passwords["root"] for s in (*sources.values(), target))}
        for source in sources:
            self.run(
                source,
                f"CREATE USER {self.app} IDENTIFIED BY '{PASSWORD}'",
                f"GRANT SELECT, INSERT, UPDATE, DELETE, EXECUTE ON {name}.* TO {self.app}",
            )

    def run(self, server, *statements):
        with self.sources.get(server, server).connect() as connection:
            for statement in (f"USE {self.name}", *statements):
                connection.execute(statement)

    def secret(self, name, password=None):
        secret, server = super().secret(name, password), self.sources.get(name, self.target)
        secret["data"]["admin"] = base64.b64encode(server.passwords["root"].encode()).decode()
        return secret

    def server(self, name, **changes):
        admin = {"user": "root", "passwordSecretRef": {"name": name, "key": "admin"}}
        return super().server(name, **{"admin": admin, **changes})

    def log_in(self, server, user=None):
        endpoint = self.sources.get(server, server).endpoint()
        return Connection(replace(endpoint, user=user or self.app, password=PASSWORD), "source")

    def accepts_writes(self, server, table="writes"):
        try:
            with self.log_in(server) as db:
                db.execute(f"DELETE FROM {self.name}.{table} WHERE id < 0")
        except SqlError as error:
            if error.code not in _DENIED:
                raise
            return False
        return True

    def create_writes(self, tables=("writes",), on="one"):
        columns = "id BIGINT AUTO_INCREMENT PRIMARY KEY, token CHAR(16) NOT NULL"
        self.run(on, *(f"CREATE TABLE {table} ({columns})" for table in tables))

    def cutover(self, method="ReadOnly", *, name="cutover", timeout="60s", **spec):
        freeze = {"method": method, "timeout": timeout}
        freeze |= {"accounts": [self.app]} if method == "LockAccounts" else {}
        spec = {"task": "task", "freeze": freeze, "accounts": [self.app], **spec}
        metadata = {"name": name}
        return {"apiVersion": API_VERSION, "kind": "DMCutover", "metadata": metadata, "spec": spec}

    def ask_for(self, state, **spec):
        self.edit("cutover", plural="dmcutovers", state=state, **spec)

    def cutover_status(self):
        return self.get("cutover", plural="dmcutovers")["status"]

    def reaches(self, kind="Ready", reason=None, name="cutover", timeout=TIMEOUT):
        """The message of that condition. A stall that was not asked for fails at once."""

        def probe():
            found = self.get(name, plural="dmcutovers")
            status = found["status"]
            assert status["observedGeneration"] == found["metadata"]["generation"]
            its = condition(status, kind)
            if its.get("status") == "True" and reason in (None, its["reason"]):
                return its["message"]
            if (stalled := condition(status, "Stalled"))["status"] == "True" and kind != "Stalled":
                raise RuntimeError(stalled)
            raise AssertionError(condition(status, "Ready"))

        return eventually(probe, timeout=timeout)

    def move(self, state, **spec):
        self.ask_for(state, **spec)
        self.reaches("Ready", state)
        return self.cutover_status()

    def prepare(self, *arguments, **spec):
        self.apply(self.cutover(*arguments, **spec))
        self.reaches("Ready", "Prepared")


class Write(NamedTuple):
    side: int
    table: str
    id: int
    token: str
    began: float
    acknowledged: float


class Application:
    """It writes to whichever side lets it, and tries the other whenever one does not."""

    def __init__(self, moving, *, tables=("writes",), threads=2, pause=0.005):
        self._moving, self._tables, self._pause = moving, tables, pause
        self._sides = moving.sources["one"], moving.target
        self._stop, self._pool = threading.Event(), ThreadPoolExecutor(threads)
        self._threads = threads
        self.writes = []

    def __enter__(self):
        self._writers = [self._pool.submit(self._write, n) for n in range(self._threads)]
        return self

    def __exit__(self, *details):
        self._stop.set()
        for writer in self._writers:
            writer.result()

    def writes_to(self, side):
        """Wait until it has written to the source (0) or the target (1), from now on."""
        now = time.monotonic()
        eventually(lambda: any(w.side == side and w.began > now for w in self.writes[-20:]))

    def downtimes(self):
        """From the last write on one side to the first on the other, for each move."""
        ordered = sorted(self.writes, key=lambda write: write.acknowledged)
        return [b.acknowledged - a.acknowledged for a, b in pairwise(ordered) if a.side != b.side]

    def check(self, server, *, moves):
        """Each acknowledged write is there once, under its own id, and the sides took turns."""
        rows = {t: self._moving.sql(server, f"SELECT id, token FROM {t}") for t in self._tables}
        there = Counter((table, *row) for table in rows for row in rows[table])
        assert [w for w in self.writes if there[w.table, w.id, w.token] != 1] == []
        assert len({token for *_, token in there}) == len(there)
        assert len({(write.table, write.id) for write in self.writes}) == len(self.writes)
        assert len(self.downtimes()) == moves

    def _write(self, number):
        choose, side, due = random.Random(number), number % 2, time.monotonic()
        while not self._stop.wait(0.01):
            with contextlib.suppress(SqlError), self._moving.log_in(self._sides[side]) as db:
                while not self._stop.wait(max(0, (due := due + self._pause) - time.monotonic())):
                    table, token = choose.choice(self._tables), secrets.token_hex(8)
                    began = time.monotonic()
                    due = max(due, began - 0.1)
                    db.execute(f"INSERT {self._moving.name}.{table} (token) VALUES ('{token}')")
                    row = db.raw.insert_id()
                    self.writes.append(Write(side, table, row, token, began, time.monotonic()))
            side, due = 1 - side, time.monotonic()


@contextlib.contextmanager
def moving_on(cluster, name, sources, target, kind=Moving):
    """Afterwards the servers take writes again, whatever the test has left."""
    cluster.heal()
    moving = kind(cluster, name, sources, target)
    try:
        yield moving
        cluster.heal()
        assert moving.leaks("$A$005$", "24412430303524") == []
    finally:
        cluster.heal()
        moving.close()
        for server in (*sources.values(), target):
            moving.sql(server, "SET GLOBAL read_only = 0", use=False)
            moving.sql(server, f"DROP DATABASE IF EXISTS {name}", use=False)
