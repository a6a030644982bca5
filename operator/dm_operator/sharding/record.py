"""All that is known about one merged table. No shard's definition is ever guessed.

A shard's change is accepted when its id is the member's `accepted`: there is no message to lose.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter

from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.schema import TableSchema, parse_create_table
from dm_operator.problem import Problem
from dm_operator.sharding.roster import Roster

VERSION = 1
_ANONYMOUS = TableName("_", "_")

# One independent part of a definition, as (kind, lower-case name). See `aspects`.
Aspect = tuple[str, str]


class Change(NamedTuple):
    """A DDL, or a shard's arrival. Two schemas alone would hide renames and re-added columns."""

    after: str
    statement: str = ""
    renamed: tuple[tuple[str, str], ...] = ()
    dropped: tuple[str, ...] = ()
    rounded: tuple[str, ...] = ()  # new columns whose default the server prints rounded
    partitioning: str = ""  # the clause that changes the layout
    strict: bool = True
    skipped: bool = False


class Member(NamedTuple):
    """A shard's state. It has nothing of one shard alone, so that shards in step share it.

    `schema` is None until the arrival is accepted. `dropped` columns are still on the target.
    """

    schema: str | None = None
    accepted: str = ""
    pending: Change | None = None
    pending_id: str = ""
    inflight: bool = False
    dropped: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Inflight:
    """An ALTER that may or may not have run. The members that it accepts are flagged `inflight`."""

    number: int
    clauses: str
    key: str
    due: frozenset[Aspect]


_INFLIGHT: TypeAdapter[Inflight | None] = TypeAdapter(Inflight | None)


@dataclass(frozen=True, kw_only=True)
class MergeRecord:
    """Schemas are SQL text (`shard_text`, `target_text`), and equal ones are stored once.

    `due` holds what the shards' DDL has changed and the target has yet to follow exactly. All else
    on the target, such as an index or a wider column of the DBA's own, is left as it is.
    `renamed` maps the old names of columns to the new; `failures`, an ALTER's key to its error.
    """

    table: TableName
    target: str
    members: Roster[Member] = field(default_factory=Roster)
    due: frozenset[Aspect] = frozenset()
    renamed: Mapping[str, str] = field(default_factory=dict)
    operations: int = 0
    inflight: Inflight | None = None
    failures: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def create(cls, table: TableName, actual: TableSchema) -> Self:
        return cls(table=table, target=target_text(actual))

    @property
    def target_schema(self) -> TableSchema:
        return parse_create_table(self.target)

    def admitted(self, shard: Shard) -> bool:
        """Whether the shard's arrival was accepted, so that it may write."""
        return shard in self.members and self.members[shard].schema is not None

    def accepted(self, shard: Shard, change_id: str) -> bool:
        return shard in self.members and self.members[shard].accepted == change_id

    def to_json(self) -> dict[str, Any]:
        schemas: dict[str | None, int] = {None: 0}
        changes: dict[Change | None, int] = {None: 0}
        states = [
            [
                schemas.setdefault(member.schema, len(schemas)),
                member.accepted,
                changes.setdefault(member.pending, len(changes)),
                *member[3:],
            ]
            for member in self.members.states
        ]
        stored = [[schemas.setdefault(c.after, len(schemas)), *c[1:]] for c in changes if c]
        bodies: dict[str, int] = {}
        split = [halves(text) for text in schemas if text]
        texts = [[bodies.setdefault(body, len(bodies)), options] for body, options in split]
        running = self.inflight
        return {
            "version": VERSION,
            "table": list(self.table),
            "target": self.target,
            "bodies": list(bodies),
            "schemas": texts,
            "changes": stored,
            "states": states,
            "members": self.members.to_json(),
            "due": sorted(self.due),
            "renamed": dict(self.renamed),
            "operations": self.operations,
            "inflight": running and {**vars(running), "due": sorted(running.due)},
            "failures": dict(self.failures),
        }

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        try:
            if stored["version"] <= VERSION:
                return cls._decode(stored)
        except (LookupError, TypeError, ValueError, AttributeError, Problem) as error:
            raise Problem(
                "CorruptRecord",
                f"a merged table's record in etcd is damaged ({type(error).__name__}). "
                "Copy that table again by naming it in spec.reload and raising reload.serial.",
            ) from None
        raise Problem(
            "NewerFormat",
            f"a merged table's record has version {stored['version']}, and this "
            f"dm-operator reads up to {VERSION}. Upgrade dm-operator.",
        )

    @classmethod
    def _decode(cls, stored: Any) -> Self:
        texts = [stored["bodies"][body] + options for body, options, *_ in stored["schemas"]]
        schemas = [None, *texts]
        for text in (stored["target"], *stored["bodies"]):
            parse_create_table(text)
        # A later release may add a field at the end of any of these lists.
        known = [_tuples(change[: len(Change._fields)]) for change in stored["changes"]]
        changes = [None] + [Change(schemas[after], *rest) for after, *rest in known]
        states = [
            Member(schemas[schema], accepted, changes[change], pending_id, inflight, tuple(dropped))
            for schema, accepted, change, pending_id, inflight, dropped, *_ in stored["states"]
        ]
        return cls(
            table=TableName(*stored["table"]),
            target=stored["target"],
            members=Roster.from_json(stored["members"], states),
            due=frozenset(_tuples(stored["due"])),
            renamed=dict(stored["renamed"]),
            operations=int(stored["operations"]),
            inflight=_INFLIGHT.validate_python(stored["inflight"], extra="ignore"),
            failures=dict(stored["failures"]),
        )


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value


@lru_cache(maxsize=4096)
def halves(text: str) -> tuple[str, str]:
    """Columns and indexes, then table options. Shards often differ only in their comments."""
    body, close, options = text.rpartition("\n)")
    return sys.intern(body + close), options


def target_text(schema: TableSchema) -> str:
    return schema.create_sql(_ANONYMOUS)


def shard_text(schema: TableSchema) -> str:
    """Without what must differ between shards: foreign keys, and the names of checks."""
    checks = sorted(schema.checks, key=lambda check: check.expression)
    return target_text(replace(schema, checks=tuple(replace(c, name="_") for c in checks)))
