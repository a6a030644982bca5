"""Turns a DMTask's spec and its DMSources into the config that workers run."""

from collections.abc import Mapping

from dm_operator.api.config import SourceConfig, TaskConfig
from dm_operator.api.routing import check_rules
from dm_operator.api.source import Server
from dm_operator.api.task import TaskSpec
from dm_operator.problem import Problem, listed


def resolve_config(
    spec: TaskSpec,
    servers: Mapping[str, tuple[Server | Problem, int]],
    *,
    namespace: str,
    name: str,
    uid: str,
    generation: int,
) -> TaskConfig:
    """`servers` holds the spec and generation of each DMSource that exists. Raises `Problem`."""
    sources = []
    for source in spec.sources:
        if source.name not in servers:
            missing = [f"{namespace}/{s.name}" for s in spec.sources if s.name not in servers]
            message = (
                f"DMSource {listed(missing)} does not exist, so the task waits for it. "
                "Create it, or take it out of spec.sources."
            )
            raise Problem("SourceNotFound", message, transient=True)
        server, version = servers[source.name]
        if isinstance(server, Problem):
            raise Problem(server.reason, f"DMSource {source.name}: {server}")
        sources.append(
            SourceConfig(
                name=source.name, server=server, start_from=source.start_from, generation=version
            )
        )
    config = TaskConfig(
        namespace=namespace,
        name=name,
        uid=uid,
        generation=generation,
        mode=spec.mode,
        shard_mode=spec.shard_mode,
        sources=tuple(sources),
        target=spec.target,
        tables=spec.tables,
        exclude=spec.exclude,
        filters=spec.filters,
        load=spec.load,
        sync=spec.sync,
        reload=spec.reload,
    )
    check_rules(config)
    return config
