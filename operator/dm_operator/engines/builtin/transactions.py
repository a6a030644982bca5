"""Each of the operator's writes as one etcd transaction. The caller adds the leadership compare.

A transaction compares all that its decision rested on, so one made from a stale copy does nothing.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, assert_never

from dm_operator.engines.interface import (
    Clear,
    ReleaseLatch,
    SetStages,
    TakeLatch,
    Write,
    WriteConfig,
)
from dm_operator.store import keys
from dm_operator.store.client import Compare, Delete, Put, at_revision, held_by, unchanged_since
from dm_operator.store.records import Expect, Latch, Owner, encode
from dm_operator.store.state import TaskState, revision_of

# etcd allows 128 compares and 128 operations in a transaction, and a source takes up to three.
SOURCES_AT_ONCE = 40


class Transaction(NamedTuple):
    when: list[Compare]
    then: list[Put | Delete]


def for_write(state: TaskState, write: Write, *, holder: str, lease: int) -> Transaction:
    uid, same = state.uid, _same_orders(state)
    latch = keys.latch(uid)
    match write:
        case TakeLatch():
            # Under the leader's lease, so that it falls with the leader.
            record = Put(key=latch, value=encode(Latch(holder=holder)), lease=lease)
            return Transaction([at_revision(latch, 0)], [record])
        case ReleaseLatch():
            return Transaction([held_by(latch, lease)], [Delete(key=latch)])
        case SetStages(stages=stages, memo=memo):
            expect = encode(Expect(stages=dict(stages), memo=memo))
            return Transaction(same, [Put(key=keys.expect(uid), value=expect)])
        case WriteConfig(config=config):
            # A range compare misses deletions, but only the leader deletes owners and reports.
            still_paused = [
                unchanged_since(keys.owner(uid), state.revision),
                unchanged_since(keys.report(uid), state.revision),
            ]
            return Transaction(
                [held_by(latch, lease), *same, *still_paused],
                [Put(key=keys.config(uid), value=encode(config))],
            )
        case Clear():
            untouched = unchanged_since(keys.config(uid), state.revision)
            return Transaction([untouched], [Delete(key=keys.task(uid), prefix=True)])
    assert_never(write)


def assign(state: TaskState, owners: Mapping[str, Owner]) -> Transaction:
    uid = state.uid
    return Transaction(
        [*_same_orders(state), unchanged_since(keys.owner(uid), state.revision)],
        [Put(key=keys.owner(uid, name), value=encode(owner)) for name, owner in owners.items()],
    )


def retire(state: TaskState, sources: Collection[str]) -> Transaction:
    kinds = (keys.owner, keys.report, keys.progress)
    return Transaction(
        _same_orders(state), [Delete(key=key(state.uid, name)) for name in sources for key in kinds]
    )


def ask(state: TaskState, writes: list[Put | Delete]) -> Transaction:
    return Transaction(_same_orders(state), writes)


def _same_orders(state: TaskState) -> list[Compare]:
    return [
        at_revision(keys.config(state.uid), revision_of(state.config)),
        at_revision(keys.expect(state.uid), revision_of(state.expect)),
    ]
