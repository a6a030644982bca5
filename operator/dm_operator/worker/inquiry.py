"""A DMQuery with its Secrets read, and the work that it asks for. None of it writes anything."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from dm_operator.api.config import TaskConfig
from dm_operator.api.model import Model
from dm_operator.api.query import MAX_RESULT_BYTES, QueryKind, Request
from dm_operator.api.sealing import seal
from dm_operator.mysql.connection import Endpoint
from dm_operator.precheck.assess import assess
from dm_operator.problem import Problem
from dm_operator.replication.overview import overview
from dm_operator.replication.verify.side_by_side import side_by_side


@dataclass(frozen=True, kw_only=True)
class Inquiry:
    kind: QueryKind
    request: Request
    running: TaskConfig | None
    sources: Mapping[str, Endpoint | Problem]
    target: Endpoint | Problem | None
    public_key: str


@dataclass(frozen=True)
class Sealed:
    text: str


def answer(inquiry: Inquiry, task_exists: Callable[[str, str], bool]) -> Sealed:
    result = _result(inquiry, task_exists).model_dump_json(by_alias=True, exclude_none=True)
    try:
        sealed = seal(result.encode(), inquiry.public_key)
    except ValueError:
        raise Problem("InvalidQuestion", "the query's publicKey is no X25519 key.") from None
    if len(sealed) > MAX_RESULT_BYTES:
        raise Problem("InvalidQuestion", "the answer is too large to pass on. Split the task.")
    return Sealed(sealed)


def _result(inquiry: Inquiry, task_exists: Callable[[str, str], bool]) -> Model:
    config = inquiry.request.config
    if inquiry.kind is QueryKind.CHECK:
        return assess(
            config,
            inquiry.running,
            target=inquiry.target,
            sources=inquiry.sources,
            task_exists=task_exists,
        )

    def endpoint(source: str | None) -> Endpoint:
        found = inquiry.sources[source] if source else inquiry.target
        if isinstance(found, Problem):
            raise found
        assert found
        return found

    assert config
    if inquiry.kind is QueryKind.TABLES:
        return overview(config, endpoint(None))
    return side_by_side(config, endpoint, dict(inquiry.request.rows))
