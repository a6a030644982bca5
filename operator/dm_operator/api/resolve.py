"""Turns a DMTask's spec and its DMSources into the config that workers run."""

from collections.abc import Mapping

from dm_operator.api.config import SourceConfig, TaskConfig
from dm_operator.api.overrides import check_overrides
from dm_operator.api.routing import Router
from dm_operator.api.source import Server
from dm_operator.api.task import TaskSpec
from dm_operator.problem import Problem, listed

# One request to etcd holds a config, and so does a status beside its spec.
MAX_CONFIG_BYTES = 512 << 10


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
        check_overrides(source)
        sources.append(
            SourceConfig(
                name=source.name,
                server=server.without_admin(),
                start_from=source.start_from,
                generation=version,
                overrides=source.overrides,
            )
        )
    shared = {field: value for field, value in spec if field in TaskConfig.model_fields}
    shared |= {"sources": tuple(sources), "target": spec.target.without_admin()}
    config = TaskConfig(namespace=namespace, name=name, uid=uid, generation=generation, **shared)
    if (size := len(config.model_dump_json(by_alias=True, exclude_none=True))) > MAX_CONFIG_BYTES:
        raise Problem(
            "InvalidSpec",
            f"the task and its sources come to {size >> 10} KiB, and the limit is "
            f"{MAX_CONFIG_BYTES >> 10} KiB. Use patterns for the tables, or split the task.",
        )
    Router(config, None)  # refuses what a schema can't see: bad regexes, and unknown sources
    return config
