"""What workers run: a task's spec joined with its DMSources, less what only the operator reads.

It is stored in etcd and in the target, so it names Secrets and never holds what is in them.
"""

import hashlib
import json
from typing import Any

from pydantic import ValidationInfo, ValidatorFunctionWrapHandler, field_validator, model_validator

from dm_operator.api.model import Model, added
from dm_operator.api.rules import Exclusion, Filter, TableRule
from dm_operator.api.source import Server
from dm_operator.api.task import Load, Mode, Override, Reload, ShardMode, StartFrom, Sync, Verify
from dm_operator.mysql.names import CHECKPOINT_SCHEMA
from dm_operator.problem import Problem

CONFIG_VERSION = 2  # it has only gained fields, which version 1 would refuse as corrupt
_last_read: dict[str | None, tuple[Any, Any]] = {}


class SourceConfig(Model):
    name: str
    server: Server
    start_from: StartFrom | None = None
    generation: int = 1
    overrides: tuple[Override, ...] = added(())


class TaskConfig(Model):
    version: int = CONFIG_VERSION
    namespace: str
    name: str
    uid: str
    generation: int
    mode: Mode = Mode.ALL
    shard_mode: ShardMode = ShardMode.OPTIMISTIC
    sources: tuple[SourceConfig, ...]
    target: Server
    tables: tuple[TableRule, ...]
    exclude: tuple[Exclusion, ...] = ()
    filters: tuple[Filter, ...] = ()
    load: Load = Load()
    sync: Sync = Sync()
    verify: Verify | None = None
    reload: Reload | None = None
    checkpoint_schema: str = added(CHECKPOINT_SCHEMA)

    @model_validator(mode="before")
    @classmethod
    def _refuse_newer(cls, data: Any) -> Any:
        version = data.get("version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > CONFIG_VERSION:
            raise Problem(
                "NewerFormat",
                f"the stored config has format {version}, and this dm-operator reads up to "
                f"{CONFIG_VERSION}. Upgrade the operator and the workers.",
            )
        return data

    @field_validator("sources", "tables", "exclude", "filters", mode="wrap")
    @classmethod
    def _as_last_read(
        cls, data: Any, read: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        """Each of a task's subtasks reads every config twice, and an edit changes little of it."""
        if info.mode != "json":  # the caller may still change other data
            return read(data)
        last = _last_read.get(info.field_name)
        if last is None or last[0] != data:
            last = _last_read[info.field_name] = data, read(data)
        return last[1]

    @property
    def source_names(self) -> tuple[str, ...]:
        return tuple(source.name for source in self.sources)

    def source(self, name: str) -> SourceConfig:
        for source in self.sources:
            if source.name == name:
                return source
        raise KeyError(name)

    def essence(self) -> dict[str, Any]:
        """What workers act on, with the order taken out of lists where it means nothing."""
        data = self.wire()
        del data["version"], data["uid"], data["generation"]
        data["sources"] = {source.pop("name"): source for source in data["sources"]}
        for source in data["sources"].values():
            del source["generation"]
        for rule in (*data["tables"], *data["exclude"], *data["filters"]):
            if set(rule.get("sources", ())) == data["sources"].keys():
                del rule["sources"]
            rule["sources"] = _unordered(rule.get("sources", ()))
        for rule in data["filters"]:
            for key in rule.keys() & {"ignoreEvents", "ignoreSQL", "keepSQL"}:
                rule[key] = _unordered(rule[key])
        for key in ("exclude", "filters"):
            data[key] = _unordered(data[key])
        return data

    def groundwork(self) -> dict[str, Any]:
        """What the target's tables and ledger rest on. An edit that leaves it alone is minor.

        An attempt outlasts a minor edit, so it must read all the rest afresh from its job.
        """
        parts = dict(self)
        del parts["version"], parts["generation"], parts["sync"], parts["verify"]
        parts["load"] = dict(self.load) | {"threads": None}
        parts["sources"] = [(s.name, s.server, s.start_from) for s in self.sources]
        return parts

    def digest(self) -> str:
        """Equal for two configs exactly when a worker would do the same under both."""
        return hashlib.sha256(json.dumps(self.essence(), sort_keys=True).encode()).hexdigest()[:32]


def _unordered(items: Any) -> list[str]:
    return sorted({i if isinstance(i, str) else json.dumps(i, sort_keys=True) for i in items})
