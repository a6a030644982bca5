"""Which worker gets a subtask. A subtask with a live owner never moves."""

from collections import Counter
from collections.abc import Mapping, Sequence

from dm_operator.store.records import Owner
from dm_operator.store.state import TaskState


def unassigned(state: TaskState) -> list[str]:
    """The sources that need an owner. Deletion does without: it fences them itself."""
    if not state.workers or not state.expect or state.expect.value.memo.deleting_since:
        return []
    return [name for name in state.expect.value.stages if not state.live_owner(name)]


def retired(state: TaskState) -> list[str]:
    """The sources that an update has removed, and whose records are still there."""
    if not state.expect or not state.config:
        return []
    recorded = state.owners.keys() | state.reports.keys() | state.progress.keys()
    return sorted(recorded - state.expect.value.stages.keys() - {*state.config.value.source_names})


def place(state: TaskState, sources: Sequence[str], load: Mapping[str, int]) -> dict[str, Owner]:
    """`load` counts each worker's subtasks, over all tasks."""
    counts = Counter(load)
    owners = {}
    for source in sources:
        former = state.owners.get(source)
        if former and former.value.worker in state.workers:
            # It restarted, and only it knows how long its predecessor could still write.
            name = former.value.worker
        else:
            name = min(state.workers, key=lambda worker: (counts[worker], worker))
            counts[name] += 1
        owners[source] = Owner(worker=name, incarnation=state.workers[name].incarnation)
    return owners
