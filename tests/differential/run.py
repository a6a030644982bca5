"""One seeded run: random statements, through pauses and kills, and then the verdict."""

import contextlib
import random
import time
from typing import NamedTuple

from dm_operator.mysql.connection import SqlError
from dm_operator.problem import Problem
from tests.differential.compare import differences
from tests.differential.statements import Statements, define_zone
from tests.support.waiting import eventually

SOURCE_DEFAULTS = {"character-set-server": "latin1", "default-time-zone": "+05:30", "sql-mode": ""}
TARGET_DEFAULTS = {
    "collation-server": "utf8mb4_general_ci",
    "default-time-zone": "-08:00",
    "sql-mode": "TRADITIONAL,ANSI",
    "explicit-defaults-for-timestamp": "OFF",
    "auto-increment-increment": 3,
}


class Outcome(NamedTuple):
    verdict: str  # equal, stopped or wrong
    detail: object
    log: list[str]
    """The statements that the source accepted."""


def run(task, seed, count):
    rng, log, dying = random.Random(seed), [], []

    def survives():
        if dying and (left := dying.pop()):
            dying.append(left - 1)
            if left == 1:
                raise Problem("Killed", "by the test", transient=True)
        return True

    task.on_commit = survives
    start_at = rng.randrange(count // 2)
    with task.sources["one"].connect() as session:
        define_zone(session)
        session.execute(f"USE {task.db}")
        statements = Statements(rng, session)
        while len(log) < count or statements.unportable():
            for sql in statements.next():
                with contextlib.suppress(SqlError):
                    session.execute(sql)
                    log.append(sql)
            chance = rng.random()
            if not task.runs and len(log) >= start_at and chance < 0.3:
                task.start(retry=True)
            elif task.runs and chance < 0.03:
                task.stop()
            elif task.runs and chance < 0.1:
                dying[:] = [rng.randint(1, 12)]
            elif task.runs and chance < 0.2:
                _settle(task)
    dying.clear()
    if why := _settle(task.restart(retry=True)):
        return Outcome("stopped", why, log)
    found = differences(task.sources["one"], task.target, task.db)
    return Outcome("wrong" if found else "equal", found, log)


def _settle(task):
    """Wait until the task is green, or else return why it will not be."""
    asked, attempt = time.monotonic(), task.run

    def state():
        if isinstance(attempt.result, Problem):
            return f"{attempt.result.reason}: {attempt.result}"
        attempt.check()
        if (last := attempt.last) is None:
            return None
        if last.concerns.blocked or (last.concerns.divergence and not last.concerns.mending):
            return str(last.concerns.blocked or last.concerns.divergence)
        return "" if (last.caught_up_at or 0) > asked else None

    try:
        return eventually(state, until=lambda said: said is not None, timeout=60)
    except AssertionError:
        return f"it did not catch up: {attempt.last}, after {attempt.retried[-1:]}"
