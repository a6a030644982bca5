"""Random DDL, interleavings and crashes: a shard's rows are right, or it is visibly parked."""

import itertools
import os
import random

import pytest

from dm_operator.api.task import ShardMode
from dm_operator.mysql.connection import SqlError

SEEDS = range(int(os.environ.get("SHARD_SEEDS", "8")))
SHARDS = ["s1.t1", "s1.t2", "s2.t1"]
BODY = "(id INT PRIMARY KEY, a INT, b INT DEFAULT 1, c VARCHAR(9))"
TYPES = ["INT", "INT", "BIGINT", "SMALLINT", "VARCHAR(9)", "VARCHAR(20)", "DECIMAL(9,1)"]
ATTRIBUTES = ["", "", "DEFAULT 1", "DEFAULT 2", "NOT NULL", "NOT NULL DEFAULT 2"]


def random_change(rng):
    one, other = rng.sample("abcde", 2)
    definition = f"{rng.choice(TYPES)} {rng.choice(ATTRIBUTES)}"
    return rng.choice(
        [
            f"ADD {one} {definition}",
            f"ADD {one} {definition} FIRST",
            f"DROP {one}",
            f"DROP {one}, ADD {other} {definition}",
            f"DROP {one}, ADD {one} {definition}",
            f"DROP {one}, RENAME COLUMN {other} TO {one}",
            f"MODIFY {one} {definition}",
            f"CHANGE {one} {other} {definition}",
            f"RENAME COLUMN {one} TO {other}",
            f"RENAME COLUMN {one} TO {other}, RENAME COLUMN {other} TO {one}",
            f"ALTER {one} SET DEFAULT {rng.randint(1, 3)}",
            f"ADD INDEX i ({one}, {other})",
            f"ADD UNIQUE u ({one}, id)",
            f"DROP INDEX {rng.choice('iu')}",
            f"COMMENT '{one}'",
        ]
    )


class History:
    def __init__(self, merge, seed):
        self.rng = rng = random.Random(seed)
        self.group = merge(
            BODY, SHARDS, mode=rng.choice([*[ShardMode.OPTIMISTIC] * 3, ShardMode.PESSIMISTIC])
        )
        self.group.crash = lambda _: rng.random() < 0.2
        self.ids = itertools.count(1)
        for name in SHARDS:
            self.write(name)

    def write(self, name):
        columns = self.group.definition(name).columns
        row = {column.name: self.rng.randint(10, 99) for column in columns}
        self.group.insert(name, **row | {"id": next(self.ids)})

    def change(self, name, clauses):
        """False if it makes no sense on that shard."""
        try:
            self.group.run(name, f"ALTER TABLE {{t}} {clauses}")
        except SqlError:
            return False
        self.write(self.rng.choice(SHARDS))
        for _ in range(self.rng.randrange(4)):
            self.group.read(self.rng.choice(SHARDS))
        return True


@pytest.mark.full_after_first
@pytest.mark.parametrize("seed", SEEDS)
def test_changes_rolled_out_one_at_a_time_converge(merge, seed):
    history = History(merge, seed)
    for _ in range(10):
        clauses, order = random_change(history.rng), history.rng.sample(SHARDS, 3)
        if "NOT NULL" in clauses and clauses.startswith(("MODIFY", "CHANGE")):
            continue  # only the shards with no NULLs could make it
        applied = [name for name in order if history.change(name, clauses)]
        history.group.settle()
        if applied and len(applied) < len(SHARDS):
            return history.group.assert_rows_agree()
        history.group.assert_converged()
    return None


@pytest.mark.full_after_first
@pytest.mark.parametrize("seed", SEEDS)
def test_shards_that_go_their_own_ways_never_diverge_silently(merge, seed):
    history = History(merge, seed + 10**6)
    rng, group = history.rng, history.group
    plan = [random_change(rng) for _ in range(8)]
    todo = {name: [clauses for clauses in plan if rng.random() < 0.9] for name in SHARDS}
    while names := [name for name in SHARDS if todo[name]]:
        name = rng.choice(names)
        if history.change(name, todo[name].pop(0)):
            group.assert_rows_agree()
    group.settle()
    group.assert_rows_agree()
    held = (*group.status.pending, *group.status.conflicts)
    assert {f"{s.source}.{s.table.table}" for one in held for s in one.shards} == group.parked
    if not group.parked and len({group.definition(name) for name in SHARDS}) == 1:
        group.assert_converged()
