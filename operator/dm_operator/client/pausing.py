"""The edit that pauses or resumes a task, or some of its sources."""

from collections.abc import Sequence
from typing import Any

from dm_operator.client.tasks import Impossible, Task


def pause_patch(task: Task, sources: Sequence[str], paused: bool) -> list[dict[str, Any]]:
    """A JSON patch, since a merge patch would replace the whole list of sources."""
    names = list(task.source_paused)
    if unknown := [name for name in sources if name not in names]:
        raise Impossible(f"{task} has no source {unknown[0]}. It has {', '.join(names[:20])}.")
    if sources and task.paused and not paused:
        raise Impossible(f"{task} is paused as a whole. Resume it without naming a source.")
    patch: list[dict[str, Any]] = [{"op": "test", "path": "/metadata/uid", "value": task.uid}]
    for name in sources:
        entry = f"/spec/sources/{names.index(name)}"
        patch.append({"op": "test", "path": f"{entry}/name", "value": name})
        if paused or task.source_paused[name]:
            # Added first, so that removing it also works when the patch is repeated.
            patch.append({"op": "add", "path": f"{entry}/paused", "value": True})
            patch += [] if paused else [{"op": "remove", "path": f"{entry}/paused"}]
    if not sources:
        patch.append({"op": "add", "path": "/spec/paused", "value": paused})
    return patch
