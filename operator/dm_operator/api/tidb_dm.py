"""`spec.engine.tidbDM`, and what the API server refuses of a task that sets it."""

import re
from typing import Annotated

from pydantic import Field

from dm_operator.api.model import Model, ObjectName, keyed_by

NO_EXCLUDE = (
    "spec.exclude is not supported on TiDB DM, whose API has no ignore list. "
    "Name the wanted tables in spec.tables"
)
NO_RELOAD = (
    "spec.reload is not supported on TiDB DM, which cannot empty a table and copy it again. "
    "Create another task for those tables"
)
NEEDS_START = (
    "spec.sources[].startFrom is required for mode Incremental on TiDB DM, "
    "which otherwise has no position to start from"
)

_BUILT_IN = "!has(self.engine) || !has(self.engine.tidbDM)"
ADMISSION_RULES = (
    (f"{_BUILT_IN} || !has(self.exclude) || size(self.exclude) == 0", NO_EXCLUDE),
    (f"{_BUILT_IN} || !has(self.reload)", NO_RELOAD),
    (f"{_BUILT_IN} || !has(self.throttle)", "spec.throttle is not supported on TiDB DM"),
    (
        f"{_BUILT_IN} || self.mode != 'Incremental' || self.sources.all(s, has(s.startFrom))",
        NEEDS_START,
    ),
)

_NameInDm = Annotated[str, Field(max_length=64, pattern=r"^[a-zA-Z0-9_][-._a-zA-Z0-9]*$")]


class BorrowedSource(Model):
    name: ObjectName
    """A DMSource of this task."""
    source_name: _NameInDm
    """The source that DM already has for that server. It is never changed or removed."""


class Adopt(Model):
    task_name: _NameInDm | None = None
    """The task's name in DM. Omit it for the name that the operator would choose."""
    sources: tuple[BorrowedSource, ...] = Field(
        default=(), max_length=512, json_schema_extra=keyed_by("name")
    )
    """Sources that DM knows by names of its own."""


class TidbDm(Model):
    url: str = Field(max_length=2048, pattern=r"^https?://[^\s@]+$")
    """The address of dm-master's OpenAPI."""
    tls_secret_name: ObjectName | None = None
    """A Secret with ca.crt, tls.crt and tls.key, for mutual TLS with dm-master."""
    adopt: Adopt | None = None
    """Take over a task, a source or a checkpoint that this DMTask did not create. The task is
    then updated and deleted like any other."""


def event_name(kind: str) -> str:
    """What DM calls an `EventKind`."""
    return re.sub(r"\B([A-Z])", r" \1", kind).lower()
