"""The kinds of fault. Each ends by itself, and returns whether it really took effect."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from dm_operator.mysql.connection import DEAD_PEER_SECONDS, SqlError
from tests.soak import bank, notes, tap
from tests.soak.rig import DOWN, LEASE_SECONDS, PAIRED, SOURCES
from tests.support import ballast
from tests.support.waiting import eventually

# How long a fault waits for the traffic that it is to hit.
_AMBUSH_SECONDS = 8


@dataclass(frozen=True)
class Kind:
    """`victims(rig)` names who could be hit now. A deck has `weight` of this kind."""

    name: str
    weight: int
    victims: Callable
    strike: Callable
    fatal: bool = False


@dataclass(frozen=True, kw_only=True)
class Blow:
    rig: object
    history: object
    victim: str
    dice: object


def kill(blow):
    """It is back before its lease ends, or after."""
    with _replaced(blow) as process:
        if process:
            process.kill()
            time.sleep(blow.dice.uniform(0, LEASE_SECONDS + 1))
    return bool(process)


def terminate(blow):
    with _replaced(blow) as process:
        if process:
            status = process.terminate(group=False)
            assert status == 0, f"{process.name} exited with status {status} on SIGTERM"
    return bool(process)


def freeze(blow):
    with _frozen_past_its_lease(blow, blow.victim) as deposed:
        return deposed


def freeze_in_commit(blow):
    """The COMMIT has passed every check of the worker's, and arrives after its successor."""
    rig = blow.rig
    with rig.tap.trap(tap.COMMIT, hold=True) as trap:
        if not (trap.sprung.wait(_AMBUSH_SECONDS) and _worker_of(rig, trap.pid) == blow.victim):
            return False
        before = _epochs(rig)
        with _frozen_past_its_lease(blow, blow.victim) as deposed:
            if deposed:
                # Another fault may keep the successor away.
                _wait_in_ambush(lambda: _epochs(rig) > before)
            trap.released.set()
            return deposed


def kill_subtask(blow):
    """Its COMMIT is still on the way."""
    with blow.rig.tap.trap(tap.COMMIT, hold=True) as trap:
        if not (trap.sprung.wait(_AMBUSH_SECONDS) and _worker_of(blow.rig, trap.pid)):
            return False
        with contextlib.suppress(ProcessLookupError):
            os.kill(trap.pid, signal.SIGKILL)
            time.sleep(blow.dice.uniform(0, 2))
            return True
    return False


def lose_reply(statement):
    def strike(blow):
        with blow.rig.tap.trap(statement) as trap:
            return trap.sprung.wait(_AMBUSH_SECONDS)

    return strike


def restart(blow):
    rig = blow.rig
    server = {**rig.databases, "etcd": rig.etcd, "apiserver": rig.apiserver}[blow.victim]
    server.check()
    # Mostly a crash; MySQL is sometimes shut down in good order.
    if blow.victim in rig.databases and blow.dice.random() < 0.3:
        server.stop()
    server.kill()
    server.start()
    return True


def fail_over(blow):
    blow.rig.sources[blow.victim].fail_over(blow.rig.links[blow.victim])
    return True


def fill(blow):
    """It counts once the server has refused one of the task's writes."""
    rig, source = blow.rig, blow.dice.choice(SOURCES)
    before, (grow, shrink) = rig.tap.refusals, notes.bulk(source)
    with ballast.filled(rig.target, reserve=True):
        bank.persist(rig.sources[source], grow)
        _wait_in_ambush(lambda: rig.tap.refusals > before)
        time.sleep(blow.dice.uniform(0, 3))
    bank.persist(rig.sources[source], shrink)
    return rig.tap.refusals > before


def compact(blow):
    return blow.rig.etcd.compact(blow.history.collect())


def cut(blow):
    """In the middle of a request or a reply."""
    link = blow.rig.links[blow.victim]
    before = link.cuts
    link.cut_after(blow.dice.randrange(200), towards=blow.dice.choice(["client", "server"]))
    _wait_in_ambush(lambda: link.cuts > before)
    link.heal()
    return link.cuts > before


def stall(blow):
    link = blow.rig.links[blow.victim]
    before = link.held
    link.stall()
    time.sleep(blow.dice.uniform(0.5, 2 * LEASE_SECONDS))
    link.heal()
    return link.held > before


def half_open(blow):
    """One end is gone. The other may not hear of it until TCP's keepalive would tell."""
    seconds = blow.dice.uniform(LEASE_SECONDS, DEAD_PEER_SECONDS)
    unaware = blow.dice.choice(["client", "server"])
    return _wait_in_ambush(lambda: blow.rig.links[blow.victim].half_open(seconds, unaware=unaware))


@contextlib.contextmanager
def _frozen_past_its_lease(blow, name):
    """Yields whether it was on duty, and so wakes as a zombie."""
    rig = blow.rig
    leased = _on_duty(rig).get(name)
    if leased is None:
        yield False
        return
    rig.programs[name].freeze()
    try:
        _outlast(rig, leased)
        time.sleep(blow.dice.uniform(0, 1.5))
        yield True
    finally:
        rig.programs[name].thaw()


@contextlib.contextmanager
def _replaced(blow):
    """Yields the victim if it is on duty, and starts it again afterwards."""
    process, leased = blow.rig.programs[blow.victim], _on_duty(blow.rig).get(blow.victim)
    process.check()
    yield leased and process
    if leased:
        process.start()
        # Until then it would still seem to be on duty.
        _outlast(blow.rig, leased)


def _outlast(rig, leased):
    eventually(
        lambda: rig.etcd.read(leased.key).get(leased.key) != leased,
        ignoring=DOWN,
        what=f"the lease of {leased.key} to end",
    )


def _wait_in_ambush(happened):
    with contextlib.suppress(AssertionError):
        return bool(eventually(happened, timeout=_AMBUSH_SECONDS))
    return False


def _epochs(rig):
    """Their sum, which each fence raises. It is 0 while the target is down."""
    with contextlib.suppress(SqlError), rig.target.connect() as target:
        return target.value("SELECT SUM(epoch) FROM dm_operator.epochs")
    return 0


def _worker_of(rig, pid):
    with contextlib.suppress(ProcessLookupError):
        group = os.getpgid(pid)
        return next((name for name, worker in rig.workers.items() if worker.pid == group), None)
    return None


def _on_duty(rig):
    try:
        return rig.on_duty()
    except DOWN:
        return {}


def _active(role=""):
    return lambda rig: [name for name in _on_duty(rig) if name.startswith(role)]


def _named(*names):
    return lambda rig: names


KINDS = (
    Kind("freeze the operator", 2, _active("operator"), freeze),
    Kind("kill the operator", 1, _active("operator"), kill, fatal=True),
    Kind("freeze a worker", 2, _active("worker"), freeze),
    Kind("freeze a worker in COMMIT", 2, _active("worker"), freeze_in_commit),
    Kind("kill a worker", 2, _active("worker"), kill, fatal=True),
    Kind("terminate either", 1, _active(), terminate, fatal=True),
    Kind("kill a subtask in COMMIT", 2, _named("subtask"), kill_subtask),
    Kind("lose a COMMIT's reply", 3, _named("commit"), lose_reply(tap.COMMIT)),
    Kind("lose an ALTER's reply", 1, _named("alter"), lose_reply(tap.ALTER)),
    Kind("restart etcd", 1, _named("etcd"), restart),
    Kind("restart the API server", 1, _named("apiserver"), restart),
    Kind("restart a source", 1, _named(*SOURCES), restart),
    Kind("restart the target", 1, _named("target"), restart),
    Kind("fail a source over", 1, _named(PAIRED), fail_over),
    Kind("fill the target", 1, _named("target"), fill),
    Kind("compact etcd", 2, _named("etcd"), compact),
    Kind("cut MySQL", 4, _named(*SOURCES, "target"), cut),
    Kind("cut etcd", 3, _active(), cut),
    Kind("cut the API server", 2, _named("apiserver"), cut),
    Kind("stall MySQL", 2, _named(*SOURCES, "target"), stall),
    Kind("stall etcd", 2, _active(), stall),
    Kind("stall the API server", 1, _named("apiserver"), stall),
    Kind("half-open MySQL", 2, _named(*SOURCES, "target"), half_open),
    Kind("half-open etcd", 1, _active(), half_open),
    Kind("half-open the API server", 1, _named("apiserver"), half_open),
)
