"""An attempt that stands still for a minor edit, and then goes on."""

from dataclasses import replace

import pytest

from dm_operator.api.config import TaskConfig
from dm_operator.ledger import fence
from dm_operator.ledger.records import SubtaskKey
from dm_operator.mysql.connection import Endpoint
from dm_operator.replication import suspension
from dm_operator.replication.contract import Job
from dm_operator.replication.suspension import minor_edit
from tests.support.waiting import eventually

SERVER = {"host": "db", "user": "dm"}
SKIP = [{"at": "binlog.000001:4@0", "skip": True}]
MATCH = {"schema": "shop", "table": "*"}
LOGIN = Endpoint(host="db", port=3306, user="dm")


def sources(**changes):
    return [{"name": name, "server": SERVER, **changes.get(name, {})} for name in ("me", "other")]


def job(**changes):
    identity = {"namespace": "a", "name": "b", "uid": "c", "generation": 1}
    spec = {"sources": sources(), "target": SERVER, "tables": [{"from": MATCH}]}
    config = TaskConfig.parse(identity | spec | changes)
    return Job(config=config, source_name="me", source=LOGIN, target=LOGIN)


@pytest.mark.parametrize(
    "edit",
    [
        {},
        {"generation": 2, "sync": {"batchSize": 1}},
        {"load": {"threads": 1}},
        {"verify": {"interval": "1h"}},
        {"sources": sources(other={"overrides": SKIP})},
    ],
)
def test_a_minor_edit_gives_the_new_config(edit):
    old, new = job(), job(**edit)
    changes = minor_edit(old, new)
    assert changes.keys() == edit.keys()
    assert old.config.model_copy(update=changes) == new.config


@pytest.mark.parametrize(
    "new",
    [
        job(uid="another"),
        job(mode="Incremental"),
        job(shardMode="Pessimistic"),
        job(sources=sources()[:1]),
        job(sources=sources(me={"overrides": SKIP})),
        job(sources=sources(other={"server": SERVER | {"port": 1}})),
        job(target=SERVER | {"user": "root"}),
        job(tables=[{"from": MATCH, "where": "id > 0"}]),
        job(exclude=[MATCH]),
        job(filters=[{"match": MATCH, "ignoreEvents": ["Delete"]}]),
        job(load={"onDuplicate": "Replace"}),
        job(reload={"serial": 1}),
        job(checkpointSchema="elsewhere"),
        replace(job(), source=replace(LOGIN, password="rotated")),
        replace(job(), target=replace(LOGIN, password="rotated")),
    ],
)
def test_any_other_needs_a_new_attempt(new):
    assert minor_edit(job(), new) is None


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(suspension, "LONGEST_SECONDS", 600)


@pytest.fixture
def syncing(task):
    task.create("t", 3)
    return task.start().synced()


def key(task):
    return SubtaskKey("test", task.name, "one")


def holder(task, slot=fence.MAIN_SLOT):
    name = fence.slot_lock("dm_operator", key(task), slot)
    return task.on("target").value("SELECT IS_USED_LOCK(%s)", [name])


def test_it_commits_nothing_while_it_stands_still_and_misses_nothing(task):
    task.sql("CREATE TABLE t (n INT)")  # with no key, a row that came twice would show
    task.start().synced()
    session, commits = holder(task), []
    task.on_commit = lambda: commits.append(task.run.suspension.stands_still) or True
    with task.writing(lambda source, n: source.execute(f"INSERT INTO t VALUES ({n}), ({n})")):
        for size in range(1, 8):
            assert task.suspend()
            copied = len(task.rows("SELECT n FROM t"))
            assert copied % 2 == 0
            eventually(lambda c=copied: task.on().value("SELECT COUNT(*) FROM t") > c + 20)
            assert len(task.rows("SELECT n FROM t")) == copied
            task.go_on(sync={"batchSize": size}).synced()
    task.assert_equal()
    assert holder(task) == session
    assert set(commits) == {False}


def test_it_goes_on_with_the_new_batch_size(syncing):
    assert syncing.suspend()
    syncing.sql(*(f"INSERT INTO t VALUES ({n}, '')" for n in range(10, 40)))
    commits = []
    syncing.on_commit = lambda: commits.append(None) or True
    syncing.go_on(sync={"batchSize": 1}).assert_equal()
    assert len(commits) >= 30


def test_it_goes_on_with_the_new_verify_interval(syncing):
    syncing.downstream("UPDATE t SET v = 'by hand' WHERE id = 3")
    assert syncing.suspend()
    assert "1 row is" in syncing.go_on(verify={"interval": "200ms"}).diverged()


def test_it_must_show_again_that_it_works(syncing):
    assert syncing.suspend()
    syncing.sql("INSERT INTO t VALUES (4, '')")
    syncing.downstream("BEGIN", "INSERT INTO t VALUES (4, 'in the way')")
    syncing.run.history.clear()
    syncing.go_on(sync={"batchSize": 1})
    eventually(lambda: len(syncing.run.history) > 1)
    assert not any(progress.working for progress in syncing.run.history)
    syncing.sql("ROLLBACK", on="target")
    assert syncing.wait(lambda progress: progress.working).applied_rows == 1


@pytest.mark.parametrize("rows", [0, 1])
def test_one_that_was_fenced_meanwhile_neither_writes_nor_works(syncing, rows):
    assert syncing.suspend()
    syncing.downstream(f"UPDATE dm_operator.epochs SET epoch = 99 WHERE name = '{syncing.name}'")
    syncing.sql(*["INSERT INTO t VALUES (4, '')"] * rows)
    syncing.run.history.clear()
    assert syncing.go_on().failure().reason == "Fenced"
    assert not any(progress.working for progress in syncing.run.history)
    assert len(syncing.rows("SELECT id FROM t")) == 3


def test_it_looks_for_triggers_before_it_writes_again(syncing):
    syncing.sql("INSERT INTO t VALUES (4, 'good')")
    assert syncing.synced().suspend()
    syncing.downstream("CREATE TRIGGER spoil BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 'bad'")
    syncing.sql("INSERT INTO t VALUES (5, 'good')")
    assert syncing.go_on().failure().reason == "TargetHasTriggers"
    assert syncing.rows("SELECT MAX(id) FROM t") == [(4,)]


def test_it_checks_the_source_before_it_works_again(task):
    task.create("t", 3)
    task.sql(
        f"CREATE USER {task.db} IDENTIFIED BY 'secret'",
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {task.db}",
        f"GRANT SELECT ON {task.db}.* TO {task.db}",
    )
    task.log_in("one", user=task.db, password="secret")
    assert task.start().synced().suspend()
    task.sql(f"REVOKE SELECT ON {task.db}.* FROM {task.db}")
    task.run.history.clear()
    assert task.go_on().failure().reason == "MissingPrivileges"
    assert not task.run.history


def test_one_that_waits_too_long_ends_and_closes_its_sessions(syncing, monkeypatch):
    monkeypatch.setattr(suspension, "LONGEST_SECONDS", 0.1)
    syncing.run.suspension.ask()
    eventually(lambda: syncing.run.result is False)
    eventually(lambda: holder(syncing) is None)
    assert not syncing.run.suspension.offer(syncing.job("one"))


def test_one_with_a_diverged_table_stops_instead(syncing):
    syncing.downstream("DROP TABLE t")
    syncing.diverged()
    assert not syncing.suspend()
    assert syncing.run.result is False


def test_one_with_a_parked_shard_stops_instead(make_merge):
    merging = make_merge(shardMode="Pessimistic")
    task = merging.task.start().synced()
    merging.run("s2.t1", "ALTER TABLE {t} ADD COLUMN c INT")
    parked = f"SELECT 1 FROM dm_operator.checkpoints WHERE name = '{task.name}' AND lane > 0"
    eventually(lambda: task.rows(parked))
    assert not task.suspend()
    assert task.runs["s2"].result is False


def test_frequent_edits_do_not_keep_the_patrol_away(syncing):
    syncing.downstream("DROP TABLE t")
    eventually(lambda: not (syncing.suspend() and syncing.go_on()))
    assert "dropped" in syncing.restart().diverged()
