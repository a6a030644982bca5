"""Small valid specs and configs to vary."""

from dm_operator.api.resolve import resolve_config
from dm_operator.api.source import Server
from dm_operator.api.task import TaskSpec

SERVER = {"host": "db", "user": "dm"}
SPEC = {
    "sources": [{"name": "a"}, {"name": "b"}],
    "target": SERVER,
    "tables": [{"from": {"schema": "*"}}],
}


def config(*, generation=1, **changes):
    spec = TaskSpec.parse(SPEC | changes)
    servers = {source.name: (Server.parse(SERVER), generation) for source in spec.sources}
    return resolve_config(spec, servers, namespace="n", name="t", uid="u", generation=generation)
