"""A task never reads its own writes. The numbers are those of cases/silent-faults.md."""

import contextlib

import pytest

from dm_operator.problem import Problem
from dm_operator.replication import checks
from tests.support.replication import follow
from tests.support.waiting import eventually

KEYLESS = "CREATE TABLE t (n INT)"


@pytest.fixture
def link(make_task, unique):
    """`link(a, b)` is a task from one server to another, on which it may write."""

    def make(first, second, **spec):
        task = make_task({"one": first}, second, **spec)
        task.name = task.uid = f"{unique}-{first.port}"
        task.endpoints = {"one": first.endpoint(), "target": second.endpoint()}
        return task

    return make


@pytest.fixture
def unforeseen(monkeypatch):
    """As where the accounts cannot see the other direction."""
    monkeypatch.setattr(checks, "CHECKS", ())


def counts(tasks):
    return [task.on().value("SELECT COUNT(*) FROM t") for task in tasks]


def test_17_the_way_back_is_refused(link, source, source2):
    forth, back = link(source, source2), link(source2, source)
    forth.sql(KEYLESS)
    forth.start().synced()
    with pytest.raises(Problem, match="copies it back"):
        back.precheck()
    assert back.start().failure().reason == "ReplicationLoop"


@pytest.mark.usefixtures("unforeseen")
@pytest.mark.parametrize("change", ["INSERT INTO t VALUES (1)", "TRUNCATE t"])
@pytest.mark.parametrize("length", [2, pytest.param(3, marks=pytest.mark.full)])
def test_17_a_change_goes_round_a_circle_once(link, source, source2, target, length, change):
    servers = [source, source2, target][:length]
    tasks = [link(a, b) for a, b in zip(servers, [*servers[1:], source], strict=True)]
    for task in tasks:
        task.sql(KEYLESS)
    for task in tasks:
        task.start().synced()
    tasks[0].sql(change)
    assert "spec.exclude" in tasks[-1].failure().message
    assert counts(tasks) == [change.count("INSERT")] * length
    tasks[-1].restart(exclude=[{"schema": "*", "table": "t"}]).synced()
    tasks[0].assert_equal()


def test_a_chain_and_opposite_tables_are_no_circle(link, source, source2, target, unique):
    def only(table):
        return [{"from": {"schema": unique, "table": table}}]

    first, second = link(source, source2, tables=only("t")), link(source2, target)
    back = link(source2, source, tables=only("u"))
    back.name = back.uid = f"{unique}-back"
    first.sql(KEYLESS)
    back.sql("CREATE TABLE u (n INT)")
    for task in (first, second, back):
        task.start().synced()
    first.sql("INSERT INTO t VALUES (1)", "ALTER TABLE t ADD c INT")
    back.sql("INSERT INTO u VALUES (2)")
    first.assert_equal("t")
    back.assert_equal("u")
    second.assert_equal()


@pytest.mark.full
@pytest.mark.parametrize("foreseen", [True, False])
def test_18_the_target_is_the_sources_primary(link, start_mysql, request, foreseen):
    primary, replica = start_mysql(), start_mysql()
    task = link(replica, primary)
    with contextlib.closing(follow(replica, primary)):
        task.downstream(KEYLESS)
        eventually(lambda: task.on().rows("SHOW TABLES"))
        if foreseen:
            with pytest.raises(Problem, match="replica of the target"):
                task.precheck()
            task.start()
        else:
            request.getfixturevalue("unforeseen")
            task.start().synced()
        task.downstream("INSERT INTO t VALUES (1)")
        assert task.failure().reason == "ReplicationLoop"
        assert task.rows("SELECT * FROM t") == [(1,)]


@pytest.mark.parametrize("made", ["before", "during"])
def test_19_a_copy_that_matches_its_own_rule(link, target, unique, made):
    rule = {"from": {"schema": f"{unique}*"}, "to": {"schema": f"{unique}_copy"}}
    task = link(target, target, tables=[rule])
    if made == "during":
        task.start().synced()
    task.sql(KEYLESS, "INSERT INTO t VALUES (1)")
    if made == "before":
        with pytest.raises(Problem, match="one server"):
            task.precheck()
        task.start()
    assert task.failure().reason == "ReplicationLoop"
    task.restart(exclude=[{"schema": f"{unique}_copy"}]).synced()
    assert task.rows(f"SELECT * FROM {unique}_copy.t") == [(1,)]
