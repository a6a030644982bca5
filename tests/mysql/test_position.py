import pytest
from hypothesis import given
from hypothesis import strategies as st

from dm_operator.mysql.position import Gtid, GtidSet, Position
from dm_operator.problem import Problem

A = "3e11fa47-71ca-11e1-9e33-c80aa9429562"
B = "ffffffff-0000-0000-0000-000000000001"
gtids = st.builds(Gtid, st.sampled_from([A, f"{A}:tag", B]), st.integers(1, 12))


def set_of(members):
    return GtidSet((origin, number, number) for origin, number in members)


@given(st.sets(gtids), st.sets(gtids), gtids)
def test_gtid_sets_behave_as_sets(left, right, one):
    first, second = set_of(left), set_of(right)
    assert first | second == set_of(left | right)
    assert first - second == set_of(left - right)
    assert (first >= second, first <= second) == (left >= right, left <= right)
    assert (one in first, bool(first), first == second) == (one in left, bool(left), left == right)
    assert GtidSet.parse(str(first)) == first == set_of(left)


def test_a_set_is_written_as_the_server_writes_it(source):
    text = f"{B}:7, {A.upper()}:Zed:4:ab:2-3:1,\n{A}:5-9:1-6:11"
    with source.connect() as conn:
        normal = conn.value("SELECT GTID_SUBTRACT(%s, '')", [text])
    assert str(GtidSet.parse(text)) == normal.replace("\n", "")


@pytest.mark.parametrize(
    "text", ["x:1", A, f"{A}:", f"{A}:0", f"{A}:5-4", f"{A}:tag", f"{A}:1-{2**63}", f"{A}:٣"]
)
def test_a_malformed_set_is_refused(text):
    with pytest.raises(Problem, match="is not a GTID set"):
        GtidSet.parse(text)


def test_positions_compare_by_gtid_when_both_have_them_and_otherwise_by_file_number():
    few, many = GtidSet.parse(f"{A}:1-3"), GtidSet.parse(f"{A}:1-9")
    early, late = Position("b.999999", 900, many), Position("b.1000000", 4, few)
    assert early.covers(late)
    assert not late.covers(early)
    assert late.covers(Position("b.999999", 900))
    assert late.covers(Position("b.1000000", 4))
    assert not late.covers(Position("b.1000000", 5))


@pytest.mark.parametrize("gtids", [None, GtidSet(), GtidSet.parse(f"{A}:1-3:t:9")])
def test_a_position_survives_json(gtids):
    position = Position("b.000001", 4, gtids)
    assert Position.from_json(position.to_json()) == position


def test_a_newer_format_is_refused():
    with pytest.raises(Problem, match="format 2"):
        Position.from_json({"version": 2})
