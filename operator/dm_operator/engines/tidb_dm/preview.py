"""How DM would take an edit, as far as the DMTask alone can tell. For `kubectl dm plan`."""

from dm_operator.api.config import TaskConfig
from dm_operator.engines.tidb_dm.classify import EditContext, Method, classify
from dm_operator.engines.tidb_dm.layout import Layout, check_tls
from dm_operator.engines.tidb_dm.state import EngineState

_SAID = {
    Method.CREATE: "DM's existing subtasks keep their config",
    Method.UPDATE: "DM updates the task in place, once every source is in its Sync unit",
    Method.RECREATE: "the task is deleted in DM and created again, and keeps its checkpoints",
}


def preview(new: TaskConfig, old: TaskConfig | None, engine_state: str | None) -> str:
    """One sentence. Raises `Problem` if the operator would refuse the edit."""
    record = EngineState.decode(engine_state)
    check_tls(new)
    after = _layout(new)
    if old is None:
        return "DM creates the task, after its own prechecks."
    servers = {source.name: source.server for source in old.sources}
    moving = [s.name for s in new.sources if servers.get(s.name, s.server) != s.server]
    facts = EditContext(
        keeps_checkpoints=record.keeps_checkpoints,
        started=record.started,
        new_login=old.target != new.target,
    )
    said = _SAID[classify(_layout(old), after, facts)]
    if moving:
        said += f"; {', '.join(moving)} will move to a free dm-worker, with all of its tasks"
    return f"{said}."


def _layout(config: TaskConfig) -> Layout:
    return Layout.of(config, {name: name for name in config.source_names})
