"""Prechecks name the cause and the fix, and look only at what an edit changes."""

import dataclasses

import pytest

from dm_operator.mysql.dialects import dialect_of
from dm_operator.mysql.grants import Grants
from dm_operator.mysql.names import TableName
from dm_operator.precheck.scope import changed_sources, needs_target
from dm_operator.precheck.servers import check_kind
from dm_operator.problem import Problem
from tests.replication.test_apply import FAMILY


def refusal(task, old=None):
    with pytest.raises(Problem) as raised:
        task.precheck(old)
    return raised.value


def test_a_good_task_passes_and_nothing_is_written(make_task, start_mysql):
    task = make_task(target=start_mysql(role="target"))
    assert "selects none" in task.precheck().warnings[0]
    task.create("t")
    assert task.precheck().warnings == ()
    assert task.on("target").value("SELECT @@gtid_executed") == ""


def test_binlog_settings(make_task, start_mysql):
    task = make_task({"one": start_mysql()})
    for name, bad, good in [
        ("binlog_format", "MIXED", "ROW"),
        ("binlog_row_image", "MINIMAL", "FULL"),
    ]:
        task.sql(f"SET GLOBAL {name} = '{bad}'")
        assert f"SET PERSIST {name} = '{good}'" in refusal(task).message
        task.sql(f"SET GLOBAL {name} = '{good}'")
    task = make_task({"one": start_mysql(options={"skip_log_bin": None})})
    assert "Restart the source with log_bin=ON" in refusal(task).message


@pytest.mark.parametrize("side", ["one", "target"])
def test_the_grants_that_it_asks_for_are_enough(task, side):
    task.create("t", 1)
    account = task.endpoints[side] = dataclasses.replace(task.endpoints[side], user=task.db)
    task.on(side).execute(f"CREATE USER {account.user} IDENTIFIED BY %s", [account.password])
    task.on(side).execute(f"GRANT INSERT ON {task.db}.* TO {account.user}")
    for _ in range(2):
        problem = refusal(task)
        assert problem.reason == "MissingPrivileges"
        task.sql(problem.message.partition("Run there: ")[2].removesuffix("."), on=side)
    task.precheck()
    task.start().synced().sql("RENAME TABLE t TO u", "ALTER TABLE u ADD c INT")
    task.assert_equal()


def test_a_wrong_password_can_heal_and_is_not_shown(task):
    task.endpoints["one"] = dataclasses.replace(task.endpoints["one"], password="hunter2")
    problem = refusal(task)
    assert (problem.reason, problem.transient) == ("SourceAccessDenied", True)
    assert problem.message.startswith("source one:")
    assert "hunter2" not in problem.message


@pytest.mark.parametrize(
    "start",
    [
        {"binlogFile": "binlog.999999", "binlogPosition": 4},
        {"binlogFile": "other.000001", "binlogPosition": 4},
    ],
)
def test_a_start_position_that_the_source_lacks(task, start):
    task.spec["mode"], task.start_from["one"] = "Incremental", start
    problem = refusal(task)
    assert start["binlogFile"] in problem.message
    assert "startFrom" in problem.message


def test_a_child_without_the_parent_that_cascades_to_it(task):
    task.sql(*FAMILY)
    task.spec["exclude"] = [{"schema": "*", "table": "parent"}]
    assert refusal(task).reason == "CascadeNotReplicated"


def test_a_parent_cannot_leave_its_child_behind(task):
    task.sql(*FAMILY)
    task.spec["exclude"] = [{"schema": "*", "table": "elsewhere"}]
    spec, old = dict(task.spec), task.start().synced().config()
    task.spec["exclude"] = [{"schema": "*", "table": "parent"}]
    assert refusal(task, old).reason == "CascadeNotReplicated"
    assert task.restart().failure().reason == "CascadeNotReplicated"
    task.restart(**spec).synced().sql("RENAME TABLE parent TO elsewhere")
    assert task.failure().reason == "CascadeNotReplicated"


def test_reload_must_name_real_tables_and_whole_cascades(task):
    task.sql(*FAMILY)
    old = task.start().synced().config()
    for table, said in [("typo", "does not write"), ("parent", "Name both")]:
        task.spec["reload"] = {"serial": 1, "tables": [{"schema": task.db, "table": table}]}
        assert said in refusal(task, old).message


def test_a_table_cannot_be_copied_onto_itself(make_task, target):
    task = make_task({"one": target})
    task.endpoints["one"] = target.endpoint("root")
    task.create("t")
    assert "one server" in refusal(task).message


def test_only_what_changed_is_checked(make_task, source, source2):
    task = make_task({"a": source, "b": source2})
    old = task.config()
    task.spec["sync"] = {"batchSize": 1}
    task.active = ["a"]
    assert not needs_target(task.config(), old)
    task.spec["exclude"] = [{"schema": "*", "table": "x"}]
    assert changed_sources(task.config(), old) == []
    task.active = ["a", "b"]
    task.spec["tables"].append({"from": {"schema": "more", "table": "*"}, "sources": ["b"]})
    assert changed_sources(task.config(), old) == ["b"]


@pytest.mark.parametrize(
    ("role", "version", "name"),
    [
        ("source", "5.5.5-10.3.39-MariaDB-log", "MariaDB 10.3.39"),
        ("target", "10.11.6-MariaDB", "MariaDB"),
        ("source", "8.0.11-TiDB-v8.5.0", "TiDB"),
        ("source", "5.6.51-log", "5.6.51"),
        ("target", "5.7.44-log", "5.7.44"),
    ],
)
def test_other_servers_are_refused_by_name(role, version, name):
    with pytest.raises(Problem, match=name):
        check_kind(dialect_of(version), role)


def test_grants():
    grants = Grants(
        [
            "GRANT SELECT, REPLICATION SLAVE ON *.* TO `u`@`%`",
            "REVOKE SELECT ON `secret`.* FROM `u`@`%`",
            "GRANT ALL PRIVILEGES ON `shop\\_%`.* TO `u`@`%`",
            "GRANT INSERT ON `a``b`.`t` TO `u`@`%`",
        ]
    )
    wanted = ["SELECT", "INSERT"]
    assert grants.lacks(wanted) == ["INSERT"]
    assert grants.lacks(wanted, TableName("shop_1", "t")) == []
    assert grants.lacks(wanted, TableName("shopx1", "t")) == ["INSERT"]
    assert grants.lacks(wanted, TableName("a`b", "t")) == []
    assert grants.lacks(wanted, TableName("secret", "t")) == wanted
