"""Random task files select, route and filter the same through the Router as in a model of DM."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dm_operator.dmctl.translate import ImportRefused
from tests.dmctl import model
from tests.dmctl.support import assert_same_as_dm, imported, source, task

NAMES = ["a", "A", "ab", "aB", "b", "ba", "a1", "a_12", "a٣", "~a", "[a", "!"]
SCHEMAS = [*NAMES, "mysql", "DM_heartbeat"]
WILDCARDS = [
    *(
        "*",
        "*",
        "a*",
        "a*",
        "A*",
        "ab*",
        "a_*",
        "?",
        "a?",
        "?*",
        "[ab]*",
        "[!a]*",
        "[A-Z]",
        "a[0-9]",
    ),
    *("[]", "[!]", "[b-a]*", "[0-_]*", "[!0-_]", "[^a]", "[a", "[a-]*"),
    *("a", "a", "A", "ab", "aB", "b", "a1"),
]
REGEXES = [
    *("~a", "~^a", "~^A", "~b$", "~^a$", "~^ab?", "~^ab*$", "~^a|b", "~^(a|b)a?$", "~^a{0}b"),
    *(r"~^a\d", r"~^a_[\d]+", r"~^\w+$", r"~^a\D", "~[[:digit:]]", "~(?i)^A", "~[^a]", "~.*"),
]
EVENTS = [*sorted(model.DML | model.DDL | model.GROUPS), "Drop Schema", "INSERT", "truncate"]
SQL = [r"^alter\s", "add column aaa", "^DROP", "TABLE t$", r"(KEY|INDEX) \w"]


def random_task(rng, *, filters):
    def some(make, most):
        return [make() for _ in range(rng.randint(0, most))]

    def pattern():
        return rng.choice(rng.choice([WILDCARDS, WILDCARDS, REGEXES]))

    def entry():
        return {"db-name": pattern(), "tbl-name": pattern()}

    def listed():
        makers = {"do-dbs": pattern, "ignore-dbs": pattern}
        makers |= {"do-tables": entry, "ignore-tables": entry}
        return {key: some(make, 3) for key, make in makers.items() if rng.random() < 0.6}

    def route():
        return {
            "schema-pattern": pattern(),
            "table-pattern": rng.choice([pattern(), pattern(), ""]),
            "target-schema": rng.choice("XYZ"),
            "target-table": rng.choice(["", "T", "u"]),
        }

    def event_filter():
        choices = [*WILDCARDS[:5] * 4, *WILDCARDS, "~a", "*a"]
        return {
            "schema-pattern": rng.choice(choices),
            "table-pattern": rng.choice(["", rng.choice(choices)]),
            "events": some(lambda: rng.choice(EVENTS), 3),
            "sql-pattern": some(lambda: rng.choice(SQL), 2),
            "action": rng.choice(["Ignore"] * 5 + ["Do"] * 2 + ["ignore"]),
        }

    routes = {f"r{n}": rule for n, rule in enumerate(some(route, 0 if filters else 4))}
    rules = {f"f{n}": rule for n, rule in enumerate(some(event_filter, 4 * filters))}
    instances = [
        {
            "source-id": name,
            "block-allow-list": "" if filters else rng.choice(["one", "one", "two", ""]),
            "route-rules": [key for key in routes if name == "a" or rng.random() < 0.7],
            "filter-rules": [key for key in rules if name == "a" or rng.random() < 0.7],
        }
        for name in "ab"
    ]
    file = task(
        case_sensitive=rng.random() < 0.3,
        mysql_instances=instances,
        block_allow_list={"one": listed(), "two": listed()},
        routes=routes,
        filters=rules,
    )
    return file, [
        source(name, case_sensitive=rng.random() < 0.2, filters=some(event_filter, 2 * filters))
        for name in "ab"
    ]


@pytest.mark.full
@settings(max_examples=250, deadline=None)
@given(st.randoms(use_true_random=True))
def test_tables_are_selected_and_routed_as_in_dm(rng):
    file, sources = random_task(rng, filters=False)
    try:
        result = imported(file, *sources)
    except ImportRefused as refused:
        refusal = str(refused)
    else:
        assert_same_as_dm(result, file, sources, SCHEMAS, NAMES)
        return
    assert "selects no table" in refusal
    for dm in (model.Subtask(file, each) for each in sources):
        assert not any(dm.selects(schema, table) for schema in SCHEMAS for table in NAMES)


@settings(max_examples=100, deadline=None)
@given(st.randoms(use_true_random=True))
def test_events_are_filtered_as_in_dm(rng):
    file, sources = random_task(rng, filters=True)
    try:
        result = imported(file, *sources)
    except ImportRefused as refused:
        refusals = refused.refusals
    else:
        assert assert_same_as_dm(result, file, sources, rng.sample(NAMES, 4), rng.sample(NAMES, 4))
        return
    assert all("kinds of ALTER TABLE" in refusal for refusal in refusals)
    rules = [*file["filters"].values(), *(rule for each in sources for rule in each["filters"])]
    assert any("alter table" in rule["events"] for rule in rules)
