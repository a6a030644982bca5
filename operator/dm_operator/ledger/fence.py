"""Making sure that a subtask's former owner writes no more.

Raising the epoch fails its next commit. That is not enough: a frozen owner's open transaction
would hold its row locks for ever, and DDL has no commit to fail. So every writing session holds a
named lock, its writer slot, by which a new owner finds it, ends it, and sees that it has ended.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from dm_operator.ledger import locks, schema
from dm_operator.ledger.locks import ledger_lock
from dm_operator.ledger.records import SubtaskKey
from dm_operator.mysql.connection import Connection, Endpoint, SqlError
from dm_operator.problem import Problem

STARTING_SLOT = 0
FIRST_LOAD_SLOT = 3
MAIN_SLOT, BACKFILL_SLOT = 1, 2
PATROL_SLOT = FIRST_LOAD_SLOT + 64
WRITING_SLOTS = range(MAIN_SLOT, PATROL_SLOT + 1)
ALL_SLOTS = range(WRITING_SLOTS.stop)

ANSWER_SECONDS = 5
_EVICTION_SECONDS = 20
_SUBTASKS_A_STATEMENT = 16
_KEY = "namespace = %s AND name = %s AND source = %s"


def slot_lock(ledger: str, key: SubtaskKey, slot: int) -> str:
    return f"{_slots_of(ledger, key)}{slot}"


def _slots_of(ledger: str, key: SubtaskKey) -> str:
    # The word is part of the lock's name, by which workers of every release find each other.
    return ledger_lock(ledger, "seat", *key) + ":"


def fenced_out() -> Problem:
    return Problem(
        "Fenced",
        "another worker has taken this subtask over at the target. If this repeats, a task of "
        "the same namespace and name is running in another cluster: delete one of them.",
        transient=True,
    )


def require_lease(owns: Callable[[], bool]) -> None:
    if not owns():
        raise Problem(
            "LeaseLost",
            "the worker could not renew its lease, and stopped writing. Check its way to etcd.",
            transient=True,
        )


def _holders(target: Connection, keys: Sequence[SubtaskKey], slots: range) -> Iterator[int]:
    for start in range(0, len(keys), _SUBTASKS_A_STATEMENT):
        some = keys[start : start + _SUBTASKS_A_STATEMENT]
        prefixes = (_slots_of(target.endpoint.checkpoint_schema, key) for key in some)
        yield from locks.others(target, [f"{each}{slot}" for each in prefixes for slot in slots])


def evict(target: Connection, keys: Sequence[SubtaskKey], slots: range) -> None:
    """End the other sessions in these slots, and wait until they have rolled back."""
    deadline = time.monotonic() + _EVICTION_SECONDS
    while sessions := set(_holders(target, keys, slots)):
        for session in sessions:
            # It may have just ended, or belong to an account that the task used before.
            with contextlib.suppress(SqlError):
                target.execute(f"KILL {session}")
        if time.monotonic() > deadline:
            raise Problem(
                "FormerWriterActive",
                f"sessions {sorted(sessions)} of an earlier worker are still open on the target. "
                "They may be rolling back; if they are idle, KILL them.",
                transient=True,
            )
        time.sleep(0.01)


def raise_epochs(
    target: Connection, keys: Sequence[SubtaskKey], slots: range = WRITING_SLOTS
) -> None:
    evict(target, keys, slots)
    target.execute(
        f"INSERT INTO {schema.qualified(target, 'epochs')} VALUES {', '.join(['%s'] * len(keys))} "
        "ON DUPLICATE KEY UPDATE epoch = epoch + 1",
        [(*key, 1) for key in sorted(keys)],
    )
    # A session that took its slot in between saw the old epoch.
    evict(target, keys, slots)


def read_epoch(target: Connection, key: SubtaskKey) -> int | None:
    """In a transaction, this also keeps the epoch from rising before the commit."""
    epoch: int | None = target.value(
        f"SELECT epoch FROM {schema.qualified(target, 'epochs')} WHERE {_KEY} FOR UPDATE", key
    )
    return epoch


def fence(
    target: Endpoint, *, namespace: str, name: str, source: str, owns: Callable[[], bool]
) -> None:
    """Fence a subtask's earlier owners without running it."""
    with Connection(target, "target", timeout=ANSWER_SECONDS) as connection:
        schema.ensure(connection)
        require_lease(owns)
        raise_epochs(connection, [SubtaskKey(namespace, name, source)], ALL_SLOTS)
