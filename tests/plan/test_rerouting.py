"""The shifts that a plan reports agree with the Router, name by name."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from dm_operator.api.patterns import NamePattern
from dm_operator.api.rerouting import route_changes
from dm_operator.api.routing import Router
from dm_operator.mysql.names import TableName
from tests.api.specs import config

NAMES = ["a", "A", "ab", "Ab", "abb", "b", "ba", "a1", "c"]
PATTERNS = [
    *("*", "*", "*", "a", "A", "ab", "b", "a*", "A*", "ab*", "*b", "a*b", "a?", "[ab]*", "[!a]"),
    *("~a", "~^a", "~^ab", "~^ab?", "~^ab*", "~^ab{0}1", "~^a|c", "~b$", "~^(?-i:a)", "~^a*"),
]


def test_patterns_claim_only_what_is_so():
    patterns = [NamePattern(text, blind) for text in PATTERNS for blind in (False, True)]
    matched = {p: {name for name in NAMES if p.matches(name)} for p in patterns}
    for one, other in itertools.product(patterns, repeat=2):
        assert not one.covers(other) or matched[one] >= matched[other], (one, other)
        assert not one.avoids(other) or not matched[one] & matched[other], (one, other)


def holds(area, name):
    return all(p.matches(name.schema) for p in area.schema) and all(
        p.matches(name.table) for p in area.table
    )


def target(to, name):
    return to and TableName(to.schema_ or name.schema, to.table or name.table)


@settings(max_examples=200, deadline=None)
@given(st.randoms(use_true_random=True))
def test_a_table_is_in_a_shift_if_its_route_changes(rng):
    def match():
        schema, table = rng.choices(PATTERNS, k=2)
        return {"schema": schema, "table": table, "ignoreCase": rng.random() < 0.2}

    def destination():
        return {key: rng.choice("ax") for key in ("schema", "table") if rng.random() < 0.4}

    rules = [{"from": match(), "to": destination()} for _ in range(4)]
    exclusions = [match() for _ in range(2)]
    old, new = (
        Router(
            config(
                tables=rng.sample(rules, rng.randint(1, 4)),
                exclude=rng.sample(exclusions, rng.randint(0, 2)),
            ),
            "a",
        )
        for _ in range(2)
    )
    found = route_changes(old.choices, new.choices)
    assert route_changes(old.choices, old.choices) == []
    for name in itertools.starmap(TableName, itertools.product(NAMES, repeat=2)):
        told = [
            (target(shift.was, name), target(shift.now, name))
            for shift in found
            if holds(shift.area, name) and not any(holds(area, name) for area in shift.unless)
        ]
        really = old.route(name), new.route(name)
        assert told == [really] or (told == [] and really[0] == really[1]), name
