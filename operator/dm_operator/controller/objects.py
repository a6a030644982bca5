"""Our resources as the controller holds them: parsed once, and small."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self, TypeVar

from dm_operator.api.cutover import CutoverSpec, CutoverStatus
from dm_operator.api.cutover_record import CutoverRecord
from dm_operator.api.memo import Hold
from dm_operator.api.model import GROUP, Model
from dm_operator.api.query import RENEWED, QuerySpec, QueryStatus
from dm_operator.api.questions import Question, questions_in
from dm_operator.api.source import Server
from dm_operator.api.status import AnswerState, Status, TaskStatus
from dm_operator.api.task import DeletionPolicy, TaskSpec, Update
from dm_operator.engines.interface import TaskRef
from dm_operator.problem import Problem

FINALIZER = f"{GROUP}/stop-subtasks"
CUTOVER_FINALIZER = f"{GROUP}/thaw"

_FEW_RULES = 20

M = TypeVar("M", bound=Model)
Body = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Resource:
    namespace: str
    name: str
    uid: str
    generation: int
    resource_version: str

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name

    @property
    def spec_version(self) -> tuple[str, int]:
        return self.uid, self.generation


@dataclass(frozen=True, kw_only=True)
class CachedSource(Resource):
    spec: Server | Problem
    status: Status

    @classmethod
    def of(cls, body: Body) -> Self:
        return cls(**_metadata(body), spec=_parse(Server, body["spec"]), status=_read(Status, body))


@dataclass(frozen=True, kw_only=True)
class CachedQuery(Resource):
    spec: QuerySpec | Problem
    status: QueryStatus
    renewed: str

    @classmethod
    def of(cls, body: Body) -> Self:
        return cls(
            **_metadata(body),
            spec=_parse(QuerySpec, body["spec"]),
            status=_read(QueryStatus, body),
            renewed=(body["metadata"].get("annotations") or {}).get(RENEWED, ""),
        )

    @property
    def answered(self) -> bool:
        return self.status.state is not AnswerState.PENDING


@dataclass(frozen=True, kw_only=True)
class CachedCutover(Resource):
    spec: CutoverSpec | Problem
    status: CutoverStatus
    record: CutoverRecord | Problem
    task: str
    created: str
    finalizers: tuple[str, ...]
    deleting: bool

    @classmethod
    def of(cls, body: Body) -> Self:
        metadata, text = body["metadata"], body.get("status", {}).get("record")
        record: CutoverRecord | Problem
        try:
            record = CutoverRecord.read(text) if text else CutoverRecord()
        except Problem as problem:
            record = problem.with_traceback(None)
        return cls(
            **_metadata(body),
            spec=_parse(CutoverSpec, body["spec"]),
            status=_read(CutoverStatus, body),
            record=record,
            task=body["spec"]["task"],
            created=metadata["creationTimestamp"],
            finalizers=tuple(metadata.get("finalizers") or ()),
            deleting=bool(metadata.get("deletionTimestamp")),
        )

    @property
    def is_moving(self) -> bool:
        return isinstance(self.record, CutoverRecord) and self.record.move is not None

    @property
    def hold(self) -> Hold | None:
        """What it asks of its task. None leaves the task as an earlier cutover has left it."""
        record = self.record
        if isinstance(record, Problem):
            return Hold.STOP
        if record.switched or (record.move and record.move.back):
            return Hold.SWITCHED
        if record.move:
            return record.move.hold
        return Hold.NONE if record.state else None


@dataclass(frozen=True, kw_only=True)
class CachedTask(Resource):
    spec: TaskSpec | Problem
    status: TaskStatus
    finalizers: tuple[str, ...]
    deleting: bool
    questions: Mapping[str, Question | Problem]  # by nonce
    # Read on their own, so that they work even with a spec that this release can't parse.
    paused: bool
    source_paused: Mapping[str, bool]
    used_sources: frozenset[str]  # those that it lists, and those that it may still be running
    deletes_checkpoints: bool
    on_tidb_dm: bool
    engine_state: str | None  # kept out of `status`, since it is written by itself

    @classmethod
    def of(cls, body: Body) -> Self:
        spec, metadata = body["spec"], body["metadata"]
        status = _read(TaskStatus, body).model_copy(update={"engine_state": None})
        source_paused = {s["name"]: bool(s.get("paused")) for s in spec.get("sources", ())}
        return cls(
            **_metadata(body),
            spec=_parse(TaskSpec, spec),
            status=status,
            engine_state=body.get("status", {}).get("engineState"),
            finalizers=tuple(metadata.get("finalizers") or ()),
            deleting=bool(metadata.get("deletionTimestamp")),
            questions=questions_in(metadata.get("annotations") or {}),
            paused=bool(spec.get("paused")),
            source_paused=source_paused,
            used_sources=frozenset({*source_paused, *_running_sources(status)}),
            deletes_checkpoints=spec.get("deletionPolicy") == DeletionPolicy.DELETE,
            on_tidb_dm="tidbDM" in spec.get("engine", ()),
        )

    @property
    def ref(self) -> TaskRef:
        return TaskRef(self.namespace, self.name, self.uid)

    @property
    def is_large(self) -> bool:
        """Whether its patterns may take more than a moment to check."""
        if not isinstance(spec := self.spec, TaskSpec):
            return False
        return len(spec.tables) + len(spec.exclude) + len(spec.filters) > _FEW_RULES

    @property
    def pause_seconds(self) -> float:
        return (self.spec.update if isinstance(self.spec, TaskSpec) else Update()).pause_seconds


def _running_sources(status: TaskStatus) -> list[str]:
    names = [source.name for source in status.sources]
    with contextlib.suppress(ValueError, LookupError, TypeError):
        names += [source["name"] for source in json.loads(status.running_config or "")["sources"]]
    return names


def _metadata(body: Body) -> dict[str, Any]:
    metadata = body["metadata"]
    fields = {key: metadata[key] for key in ("namespace", "name", "uid", "generation")}
    return fields | {"resource_version": metadata["resourceVersion"]}


def _parse(model: type[M], data: object) -> M | Problem:
    try:
        parsed = model.parse(data)
    except Problem as problem:
        return problem.with_traceback(None)
    _share_field_sets([parsed])
    return parsed


def _share_field_sets(values: Iterable[object]) -> None:
    """The set of given fields is over half of a small model, and a frozen one never changes it."""
    for value in values:
        if isinstance(value, Model):
            shared = _field_set(frozenset(value.model_fields_set))
            object.__setattr__(value, "__pydantic_fields_set__", shared)
            _share_field_sets(vars(value).values())
        elif isinstance(value, tuple):
            _share_field_sets(value)


@lru_cache(maxsize=1024)
def _field_set(names: frozenset[str]) -> set[str]:
    return set(names)


def _read(model: type[M], body: Body) -> M:
    """A status that can't be read is simply written anew."""
    status = _parse(model, body.get("status", {}))
    return model() if isinstance(status, Problem) else status
