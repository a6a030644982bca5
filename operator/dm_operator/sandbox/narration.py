"""Puts a task's writes to etcd into words, so that the demo tells what happened, not a script."""

from dataclasses import dataclass

from dm_operator.sandbox.etcd import Write
from dm_operator.store import keys


@dataclass(frozen=True, kw_only=True)
class ProtocolEvent:
    revision: int
    actor: str
    action: str


def narrate(write: Write) -> ProtocolEvent | None:
    """None for a write that is no part of the update protocol."""
    key, record = keys.parse(write.key), write.json
    if key is None:
        return None
    actor = "operator"
    match key.kind, record:
        case "latch", None:
            action = "releases the latch"
        case "latch", _:
            action = "holds the task's latch"
        case "expect", {"stages": stages}:
            action = "expects " + ", ".join(f"{name} {stage}" for name, stage in stages.items())
        case "config", {"generation": generation}:
            action = f"writes the config of generation {generation}, for all sources at once"
        case "owner", {"worker": worker}:
            action = f"gives {key.name} to {worker}"
        case "report", {"stage": "Running", "worker": actor, "configRevision": revision}:
            action = f"reports {key.name} Running, with the config of revision {revision}"
        case "report", {"stage": stage, "worker": actor, "answers": revision}:
            action = f"reports {key.name} {stage}, in answer to revision {revision}"
            action += f": {record['message']}" if record.get("message") else ""
        case _:
            return None
    return ProtocolEvent(revision=write.revision, actor=actor, action=action)
