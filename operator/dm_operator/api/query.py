"""A DMQuery: one request of `kubectl dm` to a worker, for what does not belong in a task's status.

It lives only while its asker renews it. The answer is encrypted to the asker's key.
"""

from enum import StrEnum

from pydantic import ConfigDict, Field

from dm_operator.api.config import SourceConfig, TaskConfig
from dm_operator.api.model import GROUP, Model, ObjectName, rules
from dm_operator.api.status import AnswerState, Status
from dm_operator.mysql.names import TableName

RENEWED = f"{GROUP}/renewed"
"""The annotation that the asker changes every `RENEW_SECONDS`."""
RENEW_SECONDS = 2.0
MAX_RESULT_BYTES = 1 << 20


class QueryKind(StrEnum):
    CHECK = "Check"
    TABLES = "Tables"
    VALUES = "Values"


class Proof(Model):
    secret: ObjectName
    """A Secret in the same namespace."""
    digest: str = Field(max_length=64)
    """Of that Secret and this query. Only someone who may get the Secret can compute it."""


class QuerySpec(Model):
    """What kubectl dm asks a worker. The operator deletes it once the command has gone."""

    model_config = ConfigDict(json_schema_extra=rules(("self == oldSelf", "a query is immutable")))

    kind: QueryKind
    """Check assesses a manifest, Tables lists a task's tables, and Values shows rows."""
    task: ObjectName | None = None
    """The DMTask, which need not exist for a Check."""
    request: str = Field(default="{}", max_length=1 << 20)
    """The details, as JSON."""
    public_key: str = Field(max_length=64)
    """The X25519 key that the result is encrypted to."""
    proofs: tuple[Proof, ...] = Field(default=(), max_length=2048)
    """One for each Secret that the query needs its asker to be allowed to get."""


class QueryStatus(Status):
    """The answer."""

    state: AnswerState = AnswerState.PENDING
    """Any state but Pending is final."""
    message: str | None = None
    """What holds it up, or why it has no result."""
    result: str | None = None
    """Compressed and encrypted."""


class Request(Model):
    """The JSON of `QuerySpec.request`."""

    config: TaskConfig | None = None
    """To check. For any other kind, the operator puts the stored config here."""
    sources: tuple[SourceConfig, ...] = ()
    """To check, though no task uses them."""
    rows: tuple[tuple[TableName, tuple[str, ...]], ...] = ()
    """Target tables, each with the ids of rows that a verification has named."""
