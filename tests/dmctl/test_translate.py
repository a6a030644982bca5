"""What each field of dmctl's files becomes: a setting, a warning or a refusal that names it."""

import re

import pytest

from dm_operator.api.regex import Regex
from dm_operator.api.routing import Router
from dm_operator.dmctl.patterns import BadPattern, from_go
from dm_operator.dmctl.servers import object_name
from dm_operator.dmctl.translate import ImportRefused
from dm_operator.ledger.records import Selection
from dm_operator.mysql.names import TableName
from tests.dmctl.support import LOGIN, config_of, imported, source, task

GTID = "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5"
BOTH = {"meta": {"binlog-name": "b.000002", "binlog-pos": 9, "binlog-gtid": GTID}}


def spec(*files):
    return imported(*files).manifests[-1]["spec"]


def filtered(**rule):
    rule = {"schema-pattern": "*", "action": "Ignore"} | rule
    return task({"filter-rules": ["f"]}, filters={"f": rule})


def routed(**rule):
    rule = {"schema-pattern": "a", "target-schema": "b"} | rule
    return task({"route-rules": ["r"]}, routes={"r": rule})


def listed(**rules):
    rules = {key.replace("_", "-"): value for key, value in rules.items()}
    return task({"block-allow-list": "l"}, block_allow_list={"l": rules})


def two(first, second, **changes):
    instances = [{"source-id": "a", **first}, {"source-id": "b", **second}]
    return task(mysql_instances=instances, **changes)


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ([task(task_mode="dump")], "task-mode"),
        ([task(task_mod="all")], "Did you mean task-mode?"),
        ([task(mysql_instances=[])], "mysql-instances"),
        ([task(mysql_instances=[{"source-id": "a"}] * 2)], "each source once"),
        ([task(), task(task_mode="full")], "file0 defines 'orders' too"),
        ([task(task_mode="incremental")], "mysql-instances[0].meta: this is missing"),
        ([task(BOTH, task_mode="incremental")], "enable-gtid"),
        ([task({"meta": {"binlog-gtid": "0-1"}}, task_mode="incremental")], "binlog-gtid"),
        (
            [task({**BOTH, "syncer": {"safe-mode": True}}, task_mode="incremental"), source()],
            "syncer.safe-mode",
        ),
        ([task({"mydumper": {"where": "id > 5"}})], "mydumper.where"),
        ([task({"mydumper": {"extra-args": "-r 5 --where='id>5' -Ta.b"}})], "--where, -T may"),
        ([task({"mydumper": {}, "mydumper-config-name": "x"})], "Keep one"),
        ([task({"loader-config-name": "x"})], "loaders has no entry 'x'"),
        ([two({"loader": {"on-duplicate-logical": "error"}}, {})], "on-duplicate-logical"),
        ([task({"expression-filters": ["e"]}, expression_filter={"e": {}})], "expression-filter.e"),
        ([task(column_mappings={"m": {}})], "column-mappings"),
        ([task(shadow_table_rules=["^(.+)_copy$"])], "shadow-table-rules"),
        ([task(target_database=LOGIN | {"session": {"sql_log_bin": 0}})], "session.sql_log_bin"),
        ([task(target_database=LOGIN | {"port": 70000})], "target.port"),
        ([task({"route-rules": ["r"]})], "'r' is not defined"),
        ([task({"block-allow-list": "l"})], "'l' is not defined"),
        ([task(routes=routed()["routes"])], "routes.r: no source refers to it"),
        ([routed(**{"extract-source": {"target-column": "c"}})], "routes.r.extract-source"),
        ([routed(**{"target-schema": "mysql"})], "system schema"),
        ([routed(**{"table-pattern": "*_old"})], "* only at its end"),
        ([listed(do_dbs=["~\\pL"])], "block-allow-list.l.do-dbs"),
        ([listed(do_dbs=["a"], do_tables=[{"db-name": "b", "tbl-name": "t"}])], "selects no table"),
        ([filtered(action="Error", events=["delete"])], "filters.f.action"),
        ([filtered(events=["drop column"])], "drop column"),
        ([filtered(events=["incompatible ddl changes"])], "incompatible ddl changes"),
        ([filtered(action="Do", events=["all dml", "alter table"])], "filters.f.events"),
        ([source(filters=[{"schema-pattern": "a"}])], "filters: this belongs in a DMTask"),
        ([source(**{"from": LOGIN | {"host": "a b"}})], "from: host"),
        ([{"apiVersion": "v1"}], "manifest already"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(files, named):
    with pytest.raises(ImportRefused, match=re.escape(named)):
        imported(*files)


def test_one_run_names_every_refusal():
    with pytest.raises(ImportRefused) as caught:
        imported(
            task({"mydumper": {"where": "1"}}, task_mode="load"),
            source(**{"from": LOGIN | {"host": "a b"}}),
        )
    fields = [refusal.split(": ")[1] for refusal in caught.value.refusals]
    assert fields == ["from", "task-mode", "mysql-instances[0].mydumper.where"]


@pytest.mark.parametrize(
    ("file", "named"),
    [
        (task({"syncer": {"queue-size": 9, "compact": True}}), "syncer.compact, queue-size"),
        (task({"syncer": {"safe-mode": True}}), "safe-mode"),
        (task({"mydumper": {"extra-args": "--consistency none -r 5"}}), "extra-args"),
        (task({"loader": {"import-mode": "physical"}}), "import-mode"),
        (task({"mydumper-thread": 500}), "64 threads"),
        (task(BOTH), "meta"),
        (task(timezone="+08:00"), "timezone"),
        (task(online_ddl=False), "online-ddl"),
        (task(target_database=LOGIN | {"session": {"tidb_txn_mode": "x"}}), "tidb_txn_mode"),
        (task(block_allow_list={"l": {"do-dbs": ["a"]}}), "has no block-allow-list"),
        (listed(do_dbs=["a"], ignore_dbs=["b"]), "ignore-dbs"),
        (listed(do_dbs=["~a\\D"]), "~a\\D is read as ~a\\d"),
        (filtered(events=["truncate"]), "'truncate' is not an event"),
        (filtered(events=["alter table"]), "every ALTER TABLE"),
        (filtered(events=["delete"], **{"table-pattern": "~^t"}), "reads ~ as part"),
    ],
)
def test_what_is_left_out_gets_a_warning(file, named):
    (warning,) = imported(file, source()).warnings
    assert named in warning


def test_a_file_that_needs_no_warning_gets_none():
    spelled_out = task({"syncer": {"compact": False, "max-retry": 0}, "meta": None}, timezone="")
    assert imported(spelled_out, source()).warnings == ()


def test_old_names_mean_the_same_as_new_ones():
    rules = {"l": {"do-dbs": ["shop"]}}
    old = {"black-white-list": "l", "loader": {"import-mode": "SQL"}}
    new = {"block-allow-list": "l", "loader": {"import-mode": "logical"}}
    assert spec(
        task(old, black_white_list=rules, is_sharding=True, online_ddl_scheme="pt")
    ) == spec(task(new, block_allow_list=rules, shard_mode="pessimistic"))


def test_defaults_are_dms_and_not_ours():
    found = spec(task())
    assert (found["shardMode"], found["load"]["onDuplicate"]) == ("Uncoordinated", "Replace")


def test_the_source_decides_between_two_positions_and_can_be_disabled():
    file = task(BOTH, task_mode="incremental")
    by_file = {"binlogFile": "b.000002", "binlogPosition": 9}
    assert spec(file, source())["sources"] == [{"name": "a", "startFrom": by_file}]
    assert spec(file, source(enable_gtid=True, enable=False))["sources"] == [
        {"name": "a", "paused": True, "startFrom": {"gtidSet": GTID}}
    ]


def test_a_table_routed_by_name_is_not_taken_for_a_merge():
    config = config_of(imported(routed(**{"table-pattern": "t", "target-table": "u"})))
    router, name = Router(config, "a"), TableName("A", "T")
    assert (router.route(name), router.fans_in(name)) == (("b", "u"), False)


def test_a_do_filter_never_hides_a_write_logged_as_a_statement():
    file = filtered(action="Do", events=["all"], **{"sql-pattern": ["^CREATE"]})
    router, name = Router(config_of(imported(file)), "a"), TableName("a", "t")
    assert router.ignores_sql(name, "-- why\n/* who */ DROP TABLE t")
    assert not router.ignores_sql(name, "INSERT INTO t VALUES (1)", is_ddl=False)
    assert not router.ignores_sql(name, "create table t (id int)")


def test_a_server_without_tls_gets_a_warning_and_stays_verified():
    result = imported(task(), source(**{"from": LOGIN | {"host": "db"}}))
    (warning,) = result.warnings
    assert "tls: {mode: Disabled}" in warning
    assert config_of(result).sources[0].server.tls is None


def test_one_sources_exclusion_stays_its_own_in_the_ledger():
    file = two({"block-allow-list": "l"}, {}, block_allow_list={"l": {"ignore-dbs": ["logs"]}})
    config = config_of(imported(file))
    selection = Selection.of(config, "a")
    [own] = set(selection.exclude) - set(Selection.of(config, "b").exclude)
    assert own.schema_ == "logs"
    assert Selection.model_validate_json(selection.model_dump_json()) == selection


def test_names_are_valid_and_stay_apart():
    names = ["a-b", "a_b", "A-B", "a.b", "a..b", "订单", "客户", "-", "x" * 300, "x" * 301, "a\n"]
    assert len(set(map(object_name, names))) == len(names)
    assert object_name("a-b") == "a-b"
    for name in map(object_name, names):
        assert re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", name)


@pytest.mark.parametrize(
    ("regex", "matched", "unmatched"),
    [
        (r"^t\d\z", "t1", "t٣"),
        (r"^\w+$", "a_1", "é"),
        (r"^[^\d]\W$", "aé", "1é"),
        (r"^[[:alpha:]_]+$", "a_B", "a:]"),
        (r"^\Qa.b\E$", "a.b", "axb"),
        (r"^(?<n>a)(?P<m>b)", "ab", "b"),
        (r"(?i)^ab", "AB", "b"),
        (r"^a{,2}$", "a{,2}", "aa"),
        (r"^[]a||b[]+$", "]|[", "c"),
        (r"a\b", "aé", "ab"),
    ],
)
def test_go_expressions_keep_their_meaning(regex, matched, unmatched):
    assert Regex(from_go(regex)).search(matched)
    assert not Regex(from_go(regex)).search(unmatched)


@pytest.mark.parametrize("regex", ["(", "a)(b", r"(a)\1", "(?=a)", "a++", "\\"])
def test_other_expressions_are_refused(regex):
    with pytest.raises(BadPattern):
        from_go(regex)
