"""A config becomes DM rules that select, route and filter the same tables, or it is refused."""

import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dm_operator.api.config import TaskConfig
from dm_operator.api.routing import Router
from dm_operator.api.rules import EventKind
from dm_operator.engines.tidb_dm import names
from dm_operator.engines.tidb_dm.classify import EditContext, classify
from dm_operator.engines.tidb_dm.layout import Layout, check_tls
from dm_operator.engines.tidb_dm.reports import DmReport
from dm_operator.engines.tidb_dm.state import EngineState
from dm_operator.engines.tidb_dm.urls import check_url
from dm_operator.mysql.connection import Endpoint
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from tests.api.specs import config
from tests.tidb_dm.matching import ignores, route

NAMES = ["a", "A", "b", "ab", "ba", "abb", "x"]
TABLES = [TableName(*pair) for pair in itertools.product(NAMES, NAMES)]
PATTERNS = st.sampled_from(["*", "*", "a", "a", "b", "ab", "a*", "*b", "?", "[ab]", "[!a]*", "~^a"])
MATCHES = st.fixed_dictionaries(
    {"schema": PATTERNS, "table": PATTERNS, "ignoreCase": st.sampled_from([False] * 3 + [True])}
)
TARGETS = st.sampled_from(["a", "x", "y"])
RULES = st.lists(
    st.fixed_dictionaries(
        {
            "from": MATCHES,
            "to": st.fixed_dictionaries({}, optional={"schema": TARGETS, "table": TARGETS}),
        }
    ),
    min_size=1,
    max_size=3,
)
EVENTS = {"insert": EventKind.INSERT, "drop table": EventKind.DROP_TABLE}
FILTERS = st.lists(
    st.fixed_dictionaries(
        {"match": MATCHES, "ignoreEvents": st.sampled_from([[kind] for kind in EVENTS.values()])}
    ),
    max_size=2,
)
EXAMPLES = settings(
    max_examples=400, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


def task(sources="a", **spec):
    return config(sources=[{"name": name} for name in sources], **spec)


def layout(made):
    return Layout.of(made, {name: name for name in made.source_names})


def rules(made):
    body = layout(made).body(name="t", meta_schema="m", target=Endpoint(host="h", port=1, user="u"))
    named = body.get("binlog_filter_rule", {})
    return [
        rule | {"binlog_filter_rule": [named[name] for name in rule.get("binlog_filter_rule", ())]}
        for rule in body["table_migrate_rule"]
    ]


def rule(schema, table="*", **to):
    return {"from": {"schema": schema, "table": table}, "to": {k[3:]: v for k, v in to.items()}}


def assert_same(made):
    sent, router = rules(made), Router(made, "a")
    for name in TABLES:
        assert route(sent, *name) == router.route(name), name
        if router.route(name):
            wanted = {event for event, kind in EVENTS.items() if router.ignores(name, kind)}
            assert ignores(sent, *name) == wanted, name
    for schema in NAMES:
        assert bool(route(sent, schema, "")) == bool(router.route_schema(schema))


def test_whatever_is_accepted_means_the_same():
    accepted = []

    @EXAMPLES
    @given(RULES, FILTERS)
    def check(tables, filters):
        try:
            assert_same(task(tables=tables, filters=filters))
        except Problem:
            return
        accepted.append(tables)

    check()
    assert len(accepted) > 80


def test_an_accepted_edit_never_needs_old_rows():
    accepted = []

    @EXAMPLES
    @given(RULES, RULES, st.randoms())
    def check(some, others, random):
        mixed = random.sample(some + others, random.randint(1, len(some)))
        old, new = task(tables=some), task(tables=mixed)
        try:
            classify(layout(old), layout(new), EditContext(keeps_checkpoints=True))
        except Problem:
            return
        accepted.append(some != mixed)
        before, after = Router(old, "a"), Router(new, "a")
        assert [n for n in TABLES if after.route(n) not in (None, before.route(n))] == []

    check()
    assert sum(accepted) > 10


@pytest.mark.parametrize(
    "tables",
    [
        [rule("a*", "a*", to_schema="x", to_table="y")],
        [rule("a", "a*", to_table="y"), rule("a")],
        [rule("a", "b"), rule("a", to_schema="x")],
        [rule("*b", "a*b"), rule("~^x$", "?")],
        [rule("a", "a", to_schema="x"), rule("a", "b", to_schema="y")],
    ],
)
def test_usual_rules_are_accepted(tables):
    assert_same(task(tables=tables))


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"tables": [rule("a*", "b", to_table="y")]}, "Set to.schema"),
        ({"tables": [rule("ab", to_schema="x"), rule("a*", to_schema="y")]}, r"tables\[0\] and"),
        ({"tables": [{"from": {"schema": "a*", "also": [{"schema": "~b"}]}}]}, "also"),
        ({"tables": [rule("a") | {"sources": ["a"]}], "sources": "ab"}, "for source b"),
        (
            {"filters": [{"match": {"schema": "*", "table": "*_log"}, "ignoreSQL": ["x"]}]},
            "filters",
        ),
        ({"filters": [{"match": {"schema": "*"}, "keepSQL": ["x"]}]}, "keepSQL"),
        ({"checkpointSchema": "other"}, "spec.checkpointSchema"),
        ({"exclude": [{"schema": "a"}]}, "spec.exclude"),
        ({"reload": {"serial": 1}}, "spec.reload"),
        ({"mode": "Incremental"}, "startFrom"),
    ],
)
def test_the_rest_is_refused_by_name(spec, named):
    with pytest.raises(Problem, match=named) as raised:
        layout(task(**{"tables": [rule("a")], **spec}))
    assert raised.value.reason == "UnsupportedByEngine"


@pytest.mark.parametrize(
    ("sources", "tables", "mode"),
    [
        ("a", [rule("a", to_schema="x"), rule("b")], None),
        ("a", [rule("a", "t*", to_table="t")], "optimistic"),
        ("a", [rule("a", to_schema="b"), rule("b")], "optimistic"),
        ("ab", [rule("a")], "optimistic"),
        ("ab", [rule("a") | {"sources": ["a"]}, rule("b") | {"sources": ["b"]}], None),
    ],
)
def test_only_a_task_that_can_merge_gets_a_shard_mode(sources, tables, mode):
    assert layout(task(sources, tables=tables)).settings.shard_mode == mode


def test_names_fit_and_do_not_collide():
    pairs = [("a-b", "c"), ("a", "b-c"), ("a", "b.c"), ("n" * 63, "x" * 253), ("n" * 63, "x" * 252)]

    for name_of, limit in ((names.task_name, 38), (names.source_name, 32)):
        found = {name_of(*pair) for pair in pairs}
        assert len(found) == len(pairs)
        assert max(map(len, found)) == limit


@pytest.mark.parametrize(
    ("stage", "unit", "full", "halted"),
    [
        ("Finished", "Load", True, True),
        ("Finished", "Dump", True, False),
        ("Finished", "Load", False, False),
        ("Pausing", "Sync", False, False),
        ("Stopping", "Sync", False, False),
    ],
)
def test_finished_counts_as_stopped_only_after_the_last_unit(stage, unit, full, halted):
    assert DmReport(stage=stage, unit=unit).halted(full=full) is halted


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("https://dm.shop.svc:8261/", None),
        ("http://dm.shop.svc:8261", "URLNotAllowed"),
        ("https://dm.shop.svc:8262", "URLNotAllowed"),
        ("https://dm.shop.svc.example:8261", "URLNotAllowed"),
        ("https://other.example/.svc:8261", "URLNotAllowed"),
        ("https://other.example#.svc:8261", "InvalidSpec"),
        ("https://dm.shop.svc:port", "InvalidSpec"),
    ],
)
def test_allowed_urls_match_by_scheme_host_and_port(url, reason):
    try:
        found = check_url(url, ["https://*.svc:8261"])
    except Problem as problem:
        found = problem.reason
    assert found == reason


@pytest.mark.parametrize(
    ("text", "reason"),
    [('{"version": 2}', "NewerFormat"), ("[", "DamagedRecord"), ("1", "DamagedRecord")],
)
def test_a_record_that_cannot_be_read_is_refused(text, reason):
    with pytest.raises(Problem) as raised:
        EngineState.decode(text)
    assert raised.value.reason == reason


@pytest.mark.parametrize(
    "tls", [None, {"secretName": "ca"}, {"mode": "VerifyCA"}, {"mode": "Required"}]
)
def test_a_tls_mode_that_dm_cannot_keep_is_refused(tls):
    def check(tls):
        target = {"host": "db", "user": "dm", "tls": tls}
        local = {"name": "a", "server": {"host": "localhost", "user": "dm"}}
        names = {"namespace": "n", "name": "t", "uid": "u", "generation": 1, "tables": []}
        check_tls(TaskConfig.parse({**names, "sources": [local], "target": target}))

    check({"mode": "Disabled"})
    check({"mode": "VerifyCA", "secretName": "ca"})
    with pytest.raises(Problem, match=r"spec\.target: TiDB DM can only verify"):
        check(tls)


def test_dms_errors_are_shown_without_values():
    said = (
        "[code=10006:class=database], Message: execute statement failed: INSERT INTO t VALUES "
        "('secret'), RawCause: Error 1062 (23000): Duplicate entry 'secret' for key 't.u', "
        "Workaround: Please check."
    )
    shown = DmReport.read({"error_msg": said}).error
    assert "secret" not in shown
    assert all(part in shown for part in ("code=10006", "Error 1062", "'t.u'", "Please check."))
