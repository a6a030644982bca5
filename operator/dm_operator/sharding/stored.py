"""A merged table's record as etcd holds it."""

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache

from dm_operator.problem import Problem
from dm_operator.sharding.record import Member, MergeRecord


@dataclass(frozen=True, kw_only=True)
class StoredMerge:
    """The target keeps `token` too, and so can tell this record from an earlier or a lost one."""

    record: MergeRecord
    token: str
    unregistered: tuple[str, ...] = ()

    def encode(self) -> bytes:
        fields = {**self.record.to_json(), "token": self.token, "unregistered": self.unregistered}
        return json.dumps(fields, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, data: bytes) -> "StoredMerge":
        try:
            fields = json.loads(data)
            record = MergeRecord.from_json(fields)
            sources = tuple(map(str, fields["unregistered"]))
            return cls(record=record, token=str(fields["token"]), unregistered=sources)
        except (ValueError, LookupError, TypeError):
            raise Problem(
                "CorruptRecord",
                "a merged table's record in etcd is damaged. "
                "Copy that table again by naming it in spec.reload and raising reload.serial.",
            ) from None


def at_rest(record: MergeRecord) -> str | None:
    """A digest of the members, if the record says nothing that their definitions do not."""
    members = record.members
    if record.inflight or record.due or any(m.pending or m.dropped for m in members.states):
        return None
    plain = members.mapped(lambda member: Member(member.schema))
    return _digest(plain.shards, plain.numbers, tuple(m.schema for m in plain.states))


# Every shard that wakes asks for the same one.
@lru_cache(maxsize=8)
def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
