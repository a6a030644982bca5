"""What one shard's change costs hardly depends on how many shards there are."""

import contextlib
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dm_operator.api.task import ShardMode
from dm_operator.mysql.ddl.parse import parse
from dm_operator.mysql.names import Shard, TableName
from dm_operator.mysql.schema import Column, TableSchema
from dm_operator.sharding.decide import Accept, Alter, decide, describe
from dm_operator.sharding.inflight import confirm
from dm_operator.sharding.members import propose
from dm_operator.sharding.record import Member, MergeRecord, shard_text
from dm_operator.sharding.roster import Roster
from dm_operator.sharding.stored import StoredMerge, at_rest

MODE = ShardMode.OPTIMISTIC
COLUMNS = tuple(Column(name=f"column_{n}", type="int") for n in range(4))
BEFORE = TableSchema(columns=COLUMNS)
ADD, RENAME = "ADD extra INT", "RENAME COLUMN column_0 TO renamed"
AFTER = {
    ADD: TableSchema(columns=(*COLUMNS, Column(name="extra", type="int"))),
    RENAME: TableSchema(columns=(replace(COLUMNS[0], name="renamed"), *COLUMNS[1:])),
}


def group(size, comment=""):
    members = {
        Shard(f"source-{n % 8}", TableName(f"orders_{n // 32}", f"order_line_{n}")): Member(
            shard_text(replace(BEFORE, comment=comment.format(n)))
        )
        for n in range(size)
    }
    record = replace(MergeRecord.create(TableName("d", "t"), BEFORE), members=Roster.of(members))
    return record, list(members)


def proposed(record, shard, clause, comment=""):
    clauses = parse(f"ALTER TABLE t {clause}", schema="d").clauses
    return propose(record, shard, "1", replace(AFTER[clause], comment=comment), clauses)


def swapped(data, shard, clause):
    """As a worker takes one shard's change."""
    record = proposed(StoredMerge.decode(data).record, shard, clause)
    while isinstance(decision := decide(record, MODE), Accept | Alter):
        record = decision.record
        record = confirm(record, AFTER[clause]) if record.inflight else record
    assert at_rest(record) is None
    return StoredMerge(record=record, token="t").encode()


@contextlib.contextmanager
def counting_lines():
    lines, former = [], sys.gettrace()

    def trace(*_):
        lines.append(None)
        return trace

    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(former)


def cost(size, clause):
    """Lines of Python run, and bytes written, for the shard in the middle of a rollout."""
    record, shards = group(size)
    data = swapped(StoredMerge(record=record, token="t").encode(), shards[0], clause)
    record, half = StoredMerge.decode(data).record, size // 2
    members = {**record.members, **dict.fromkeys(shards[:half], record.members[shards[0]])}
    data = StoredMerge(record=replace(record, members=Roster.of(members)), token="t").encode()
    data = swapped(data, shards[half], clause)
    with counting_lines() as lines:
        data = swapped(data, shards[half + 1], clause)
    assert len(StoredMerge.decode(data).record.members.states) == 2
    return len(lines), len(data)


@pytest.mark.parametrize("clause", [ADD, RENAME])
def test_other_shards_add_no_step_to_a_shards_change_and_about_a_byte_each(clause):
    (few_lines, few_bytes), (lines, size) = cost(100, clause), cost(1024, clause)
    assert lines < few_lines + 100
    assert size < few_bytes + 1.5 * (1024 - 100)


@pytest.mark.full
def test_1024_shards_that_all_differ_fit_in_one_record_and_take_one_alter():
    record, shards = group(1024, "shard {}")
    alone = {s: replace(record, members=Roster.of({s: record.members[s]})) for s in shards}
    pending = {
        shard: proposed(alone[shard], shard, RENAME, f"shard {n}").members[shard]
        for n, shard in enumerate(shards)
    }
    halfway = Roster.of({**record.members, **{shard: pending[shard] for shard in shards[:500]}})
    assert "and 521 more" in describe(replace(record, members=halfway), MODE).pending[0].message
    altering = decide(replace(record, members=Roster.of(pending)), MODE)
    assert isinstance(altering, Alter)
    assert all(member.inflight for member in altering.record.members.states)
    assert len(StoredMerge(record=altering.record, token="t").encode()) < 500_000


NAMES = st.text("ab1é😀", max_size=3)
SHARDS = st.builds(Shard, NAMES, st.builds(TableName, NAMES, NAMES))


@settings(max_examples=50, deadline=None)
@given(st.lists(st.tuples(SHARDS, st.integers(0, 3)), max_size=12), st.sets(st.integers(0, 3)))
def test_a_roster_is_a_mapping_that_survives_being_stored(puts, leaving):
    roster = Roster()
    for shard, state in puts:
        roster = roster.put(shard, state)
    roster = roster.without(roster.having(leaving))
    expected = {shard: state for shard, state in dict(puts).items() if state not in leaving}
    assert dict(roster) == expected
    assert roster == Roster.of(expected) == Roster.from_json(roster.to_json(), roster.states)
