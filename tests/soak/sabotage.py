"""Takes a safeguard out of the spawned processes, to show that the checks notice."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


def remove_fence():
    """Epochs still rise, but nobody checks them, and a former owner's sessions live on."""
    from dm_operator.ledger import fence, session

    _replace(fence, "evict", None)
    _replace(session.Session, "check_epoch", None)
    _replace(session.Session, "take_slot", None)


def remove_barrier():
    """Asked to stop is taken for stopped."""
    from dm_operator.controller.task import decide

    _replace(decide, "not_paused", ())


def remove_catching_up():
    """A subtask that has once caught up answers every later question at once."""
    from dm_operator.worker.replier import Replier

    caught_up = Replier.caught_up
    Replier.caught_up = lambda self, _, **config: caught_up(self, math.inf, **config)


class Sabotage(NamedTuple):
    remove: Callable[[], None]
    faults: tuple[str, ...]  # the kinds that expose it soonest
    complaint: str  # of the check that must catch it


SABOTAGES = {
    "fence": Sabotage(
        remove_fence, ("freeze a worker in COMMIT", "kill a subtask in COMMIT"), "two writers"
    ),
    "barrier": Sabotage(remove_barrier, ("freeze a worker", "stall etcd"), "config written while"),
    "catch-up": Sabotage(remove_catching_up, ("stall MySQL",), "false green"),
}


def environment(name, directory):
    """Under which every Python process removes that safeguard as it starts."""
    remove = SABOTAGES[name].remove.__name__
    (directory / "sitecustomize.py").write_text(f"from {__name__} import {remove}\n{remove}()\n")
    paths = [directory, Path(__file__).parents[2], os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}


def _replace(owner, name, result):
    assert hasattr(owner, name), f"{owner} has no {name} to remove"
    setattr(owner, name, lambda *_, **__: result)
