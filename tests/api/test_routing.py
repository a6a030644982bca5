import pytest

from dm_operator.api.routing import Router
from dm_operator.api.rules import EventKind
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from tests.api.specs import config


def router(source="a", **spec):
    return Router(config(**spec), source)


def rule(schema, table="*", **rest):
    return {"from": {"schema": schema, "table": table}, **rest}


@pytest.mark.parametrize(
    ("pattern", "name", "selected"),
    [
        ("orders", "orders", True),
        ("orders", "Orders", False),
        ("orders_*", "old_orders_1", False),
        ("orders_?", "orders_12", False),
        ("orders_[0-3]", "orders_2", True),
        ("a.b", "axb", False),
        ("*", "two\nlines", True),
        ("~ders_[0-9]", "orders_12", True),
        ("~^ders", "orders", False),
    ],
)
def test_patterns(pattern, name, selected):
    routed = router(tables=[rule("s", pattern)]).route(TableName("s", name))
    assert routed == (TableName("s", name) if selected else None)


def test_the_first_rule_for_the_source_wins_and_an_omitted_part_keeps_its_name():
    tables = [rule("s", to={"table": "only_b"}, sources=["b"]), rule("s", to={"schema": "x"})]
    assert router("a", tables=tables).route(TableName("s", "t")) == ("x", "t")
    assert router("b", tables=tables).route(TableName("s", "t")) == ("s", "only_b")


def test_exclusions_and_system_schemas_are_never_selected():
    routes = router(exclude=[{"schema": "*", "table": "tmp_*"}, {"schema": "old"}])
    for name in (("s", "tmp_1"), ("old", "t"), ("mysql", "user"), ("INFORMATION_SCHEMA", "t")):
        assert routes.route(TableName(*name)) is None
    assert [routes.route_schema(s) for s in ("s", "old", "dm_operator")] == ["s", None, None]


@pytest.mark.parametrize(
    ("only", "fans_in"),
    [
        (rule("s", "t*", to={"table": "m"}, sources=["a"]), True),
        (rule("s*", "t", to={"schema": "x", "table": "m"}, sources=["a"]), True),
        (rule("s", "t", to={"table": "m"}), True),
        (rule("s", "t", to={"table": "m"}, sources=["a"]), False),
        (rule("s*", "t*", to={"schema": "x"}), False),
    ],
)
def test_fan_in(only, fans_in):
    assert router(tables=[only]).fans_in(TableName("s", "t")) is fans_in


def test_filters():
    routes = router(
        filters=[
            {
                "match": {"schema": "s"},
                "ignoreEvents": ["DropDatabase"],
                "ignoreSQL": ["ADD INDEX"],
            },
            {"match": {"schema": "*", "table": "~x*"}, "ignoreEvents": ["Delete", "DropDatabase"]},
        ]
    )
    assert routes.ignores(TableName("s", "t"), EventKind.DELETE)
    assert not routes.ignores(TableName("s", "t"), EventKind.INSERT)
    assert routes.ignores(TableName("s", ""), EventKind.DROP_DATABASE)
    assert not routes.ignores(TableName("other", ""), EventKind.DROP_DATABASE)
    assert routes.ignores_sql(TableName("s", "t"), "alter table t add index (a)")
    assert not routes.ignores_sql(TableName("other", "t"), "alter table t add index (a)")


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"tables": [rule("s", "~[", sources=["b"])]}, "spec.tables[0].from.table"),
        ({"tables": [rule("s", sources=["z"])]}, "spec.tables[0].sources names z"),
        ({"tables": [rule("s", to={"schema": "MySQL"})]}, "system schema"),
        ({"filters": [{"match": {"schema": "s"}, "ignoreSQL": ["("]}]}, "filters[0].ignoreSQL"),
    ],
)
def test_a_bad_rule_is_named(spec, field):
    with pytest.raises(Problem) as raised:
        config(**spec)
    assert field in raised.value.message
    assert not raised.value.transient


def test_exclusions_and_filters_can_be_for_some_sources():
    name = TableName("shop", "logs")
    excluding = config(exclude=[{"schema": "shop", "table": "logs", "sources": ["a"]}])
    assert [Router(excluding, source).route(name) for source in "ab"] == [None, name]
    rule = {"match": {"schema": "shop"}, "ignoreEvents": ["Delete"], "sources": ["b"]}
    routers = [Router(config(filters=[rule]), source) for source in "ab"]
    assert [router.ignores(name, EventKind.DELETE) for router in routers] == [False, True]
    everyone = config(filters=[rule | {"sources": ["b", "a"]}])
    assert everyone.digest() == config(filters=[rule | {"sources": None}]).digest()
    with pytest.raises(Problem, match=r"spec.filters\[0\].sources names c"):
        Router(config(filters=[rule | {"sources": ["c"]}]), "a")


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("(?!tmp)", "no lookahead"),
        ("(?<=a)b", "no lookahead"),
        (r"(a)\1", "no backreferences"),
        (r"a\Z", "spells that"),
    ],
)
def test_what_re2_cannot_express_is_refused_with_the_way_out(pattern, advice):
    with pytest.raises(Problem, match=rf"spec\.tables\[0\]\.from\.table.*{advice}"):
        config(tables=[{"from": {"schema": "a", "table": f"~{pattern}"}}])


def test_a_manifest_past_a_limit_is_refused():
    with pytest.raises(Problem, match="instructions"):
        config(tables=[{"from": {"schema": rf"~\pL{{20}}{n}"}} for n in range(100)])
    with pytest.raises(Problem, match="512 KiB"):
        config(tables=[{"from": {"schema": "a" * 1000}}] * 600)


def test_the_first_of_many_rules_wins_whether_it_gives_names_or_patterns():
    def rule(schema, table, to, **more):
        return {"from": {"schema": schema, "table": table, **more}, "to": {"schema": to}}

    rules = [
        rule("a", "t*", "first", also=[{"table": "~1$"}]),
        rule("A", "T2", "second", ignoreCase=True),
        rule("*", "t2", "third"),
        rule("a", "t1", "never"),
    ]
    router = Router(config(tables=rules), "a")
    names = [("a", "t1"), ("a", "t2"), ("b", "t2"), ("a", "t3")]
    routes = [router.route(TableName(*name)) for name in names]
    assert [route and route.schema for route in routes] == ["first", "second", "third", None]
