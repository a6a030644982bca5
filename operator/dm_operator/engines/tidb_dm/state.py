"""What the engine keeps in a DMTask's status, since DM can hold neither intent nor our spec.

It is written, under the resourceVersion, before each call that changes DM. A stale operator's
write fails, so its call is never made, and a successor finds what was under way.
"""

import json
from typing import Any, Self

from pydantic import ValidationError

from dm_operator.api.config import TaskConfig
from dm_operator.api.memo import Memo
from dm_operator.api.model import Model, added, read_stored
from dm_operator.api.status import ExpectedStage
from dm_operator.engines.tidb_dm.cascades import Cascade
from dm_operator.engines.tidb_dm.classify import Method
from dm_operator.engines.tidb_dm.layout import META_SCHEMA
from dm_operator.problem import Problem

RECORD_VERSION = 1


class Intent(Model):
    """A config on its way into DM. It ends only when DM has taken it, or has said no."""

    config: TaskConfig
    method: Method
    since: float
    new_login: bool = False
    sent: bool = False  # DM may already have taken the call, whatever it says to the next try
    restoring: bool = False  # the old config, for a task that we deleted and could not re-create


class EngineState(Model):
    """Sources are named as in the DMTask, except in the values of `names` and in `registered`."""

    version: int = RECORD_VERSION
    url: str = ""
    cluster: str = ""
    task: str | None = None  # DM's name for it; None until it is ours
    meta_schema: str = META_SCHEMA
    names: dict[str, str] = {}  # noqa: RUF012 - DM's name for each source
    registered: tuple[str, ...] = ()  # in DM, by us or another DMTask; removed when unused
    keeps_checkpoints: bool = False  # whether DM could when last asked; for previews
    config: TaskConfig | None = None
    # Of what DM showed after our last write. Unset if DM may hold anything but `config`.
    fingerprint: str | None = None
    stages: dict[str, ExpectedStage] = {}  # noqa: RUF012
    memo: Memo = Memo()
    intent: Intent | None = None
    started: bool = False
    copied: tuple[str, ...] = ()  # seen to have a checkpoint
    unproven: tuple[str, ...] = ()  # newly built, with a checkpoint that we have yet to see
    unloaded: tuple[str, ...] = ()  # their worker has the old config, unless it is Paused
    unbuilt: tuple[str, ...] = ()  # their worker has the old login until it is rebuilt
    found_running: tuple[str, ...] = ()  # when adopted; these resume if DM refuses our config
    cascades: tuple[Cascade, ...] = added(())  # seen while it ran; the target may lack changes

    @classmethod
    def decode(cls, text: str | None) -> Self:
        try:
            data = json.loads(text or "{}")
            if (version := data.get("version", RECORD_VERSION)) <= RECORD_VERSION:
                return read_stored(cls, text or "{}")
        except (ValueError, ValidationError, AttributeError, TypeError):
            raise Problem(
                "DamagedRecord",
                "status.engineState can't be read. Remove it, and set spec.engine.tidbDM.adopt.",
            ) from None
        raise Problem(
            "NewerFormat",
            f"status.engineState has format {version}, and this dm-operator reads up to "
            f"{RECORD_VERSION}. Upgrade the operator.",
        )

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
