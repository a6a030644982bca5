"""Edits to a running task."""

import itertools

import pytest

from dm_operator.sandbox.ports import reserve_port
from tests.support.audit import audit
from tests.support.cluster import condition
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

BOTH = ("one", "two")


def test_an_edit_under_writes_stops_all_then_lands_once_and_is_really_run(migration):
    migration.create_table("orders", on=BOTH)
    migration.create_table("notes", on=BOTH)
    migration.start(sources=BOTH)
    keep = {"match": {"schema": migration.name, "table": "notes"}, "ignoreEvents": ["Delete"]}
    with migration.writing("orders", BOTH):
        migration.flows("orders")
        migration.apply(migration.task(sources=BOTH, filters=[keep]))
        migration.kubectl("wait", "--for=condition=Ready", "dmtask/task", "--timeout=90s")
        assert migration.get()["status"]["appliedGeneration"] == 2
        for source in BOTH:
            migration.sql(source, "DELETE FROM notes")
            migration.flows("notes", source)
    migration.converges("orders", BOTH)
    assert len(migration.rows(migration.target, "notes")) == 42

    assert audit(migration.cluster.etcd, after=migration.began) == 1
    _, config = migration.history("config")
    for source in BOTH:
        running = migration.history(f"report/{source}")[-1].json
        assert (running["stage"], running["configRevision"]) == ("Running", config.revision)


def epochs(migration):
    """Each attempt raises its subtask's epoch."""
    query = "SELECT source, epoch FROM dm_operator.epochs WHERE namespace = %s"
    return dict(migration.sql(migration.target, query, [migration.name]))


def restarted_by(migration, **spec):
    before = epochs(migration)
    migration.edit(**spec)
    migration.wait("Ready", "CaughtUp")
    return {source for source, epoch in epochs(migration).items() if epoch != before[source]}


def test_a_minor_edit_passes_the_barrier_and_restarts_only_whom_it_must(migration):
    migration.create_table("orders", on=BOTH)
    migration.start(sources=BOTH)
    sizes, edits = itertools.count(10), []

    def restarted(**spec):
        edits.append(spec)
        return restarted_by(migration, sync={"batchSize": next(sizes)}, **spec)

    def overridden():
        skip = {"at": f"binlog.000001:{next(sizes)}@0", "skip": True}
        return restarted(sources=[{"name": "one", "overrides": [skip]}, {"name": "two"}])

    # A subtask that is slow to stand still is restarted, so one try may not show it.
    with migration.writing("orders", BOTH):
        eventually(restarted, equals=set())
        eventually(overridden, equals={"one"})
        assert restarted(exclude=[{"schema": "other", "table": "*"}]) == set(BOTH)
    migration.converges("orders", BOTH)
    assert audit(migration.cluster.etcd, after=migration.began) == len(edits)


@pytest.mark.full
def test_a_pause_that_comes_with_a_minor_edit_is_a_whole_stop(migration):
    migration.create_table("orders")
    migration.start()
    migration.edit(sync={"batchSize": 7}, paused=True)
    migration.wait("Ready")
    assert restarted_by(migration, paused=False) == {"one"}


@pytest.mark.full
def test_a_minor_edit_takes_up_a_changed_secret(migration):
    migration.create_table("orders")
    migration.start()
    migration.apply(migration.secret("one", "not the password"))
    migration.edit(sync={"batchSize": 7})
    migration.wait("Reconciling", reason="SourceAccessDenied")
    migration.apply(migration.secret("one"))
    migration.wait("Ready")
    migration.flows("orders")


@pytest.mark.full
def test_a_minor_edit_lands_while_the_source_hangs_and_is_not_ready_until_it_answers(migration):
    migration.create_table("orders")
    migration.start()
    migration.sources["one"].freeze()
    try:
        generation = migration.edit(sync={"batchSize": 7})
        eventually(lambda: migration.history("config")[-1].json["generation"], equals=generation)
        migration.wait("Reconciling")
    finally:
        migration.sources["one"].thaw()
    migration.wait("Ready")
    migration.flows("orders")


@pytest.mark.full
def test_a_source_is_added_and_another_removed(migration):
    migration.create_table("orders", on=BOTH)
    migration.start()
    with migration.writing("orders", BOTH):
        migration.edit(sources=[{"name": name} for name in BOTH])
        migration.wait("Ready", "Loaded")
    migration.converges("orders", BOTH)

    migration.edit(sources=[{"name": "two"}])
    assert [entry["name"] for entry in migration.wait("Ready")["sources"]] == ["two"]
    ignored = migration.insert("orders", "one")
    migration.flows("orders", "two")
    stored = migration.cluster.etcd.read
    eventually(lambda: [key for key in stored(migration.prefix()) if "/one" in key], equals=[])
    assert not migration.has("orders", ignored)


@pytest.mark.full
def test_a_dmsource_edit_moves_the_task_to_the_new_address(migration, source):
    migration.create_table("orders")
    with Proxy(source.port) as old, migration.writing("orders"):
        migration.apply(*migration.connections())
        migration.edit("one", plural="dmsources", port=old.port)
        migration.apply(migration.task())
        migration.wait("Ready", "Loaded")
        migration.apply(migration.source("one", port=reserve_port()))
        migration.wait("Reconciling", reason="SourceUnreachable")
        migration.flows("orders")

        migration.apply(migration.source("one"))
        migration.wait("Ready", name="one", plural="dmsources")
        old.refuse()
        migration.flows("orders")
    migration.converges("orders")
    assert len(migration.history("config")) == 2


@pytest.mark.full
def test_an_edit_during_the_load(migration, source):
    migration.create_table("orders", rows=30_000)
    with migration.writing("orders"), migration.target.connect() as holder:
        # An uncommitted row with the last key holds the copy up for as long as the test likes.
        [(_, definition)] = migration.sql("one", "SHOW CREATE TABLE orders")
        holder.execute(f"CREATE DATABASE {migration.name}")
        holder.execute(f"USE {migration.name}")
        holder.execute(definition)
        holder.execute("BEGIN")
        holder.execute("INSERT INTO orders VALUES (29999, 0, 'in the way')")
        migration.apply(*migration.connections(), migration.task(load={"threads": 1}))
        waits = (
            "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'dm' AND info LIKE %s"
        )
        eventually(lambda: holder.value(waits, [f"% INTO %`{migration.name}`.`orders`%"]))

        generation = migration.edit(load={"threads": 2})
        eventually(lambda: migration.history("config")[-1].json["generation"], equals=generation)
        status = eventually(
            lambda: migration.get()["status"],
            until=lambda status: status["observedGeneration"] == generation,
        )
        assert condition(status, "Loaded")["status"] == "False"
        holder.execute("ROLLBACK")
        migration.wait("Ready", "Loaded")
    migration.converges("orders")


def test_a_busy_table_is_added(migration):
    migration.create_table("orders")
    migration.create_table("items", rows=2000)
    migration.start(tables=[migration.rule("orders")])
    with migration.writing("items"), migration.writing("orders"):
        migration.edit(tables=[migration.rule("orders"), migration.rule("items")])
        migration.wait("Ready", "Loaded")
        assert migration.has("items", 1999)
    migration.converges("items")
    migration.converges("orders")


def test_pause_and_resume_write_no_config(migration):
    migration.create_table("orders", on=BOTH)
    migration.start(sources=BOTH)
    migration.edit(sources=[{"name": "one", "paused": True}, {"name": "two"}])
    migration.wait("Ready")
    held = migration.insert("orders", "one")
    migration.flows("orders", "two")

    migration.edit(paused=True)
    status = migration.wait("Ready")
    assert (status["phase"], status["appliedGeneration"]) == ("Paused", 3)
    assert not migration.has("orders", held)

    migration.edit(paused=False, sources=[{"name": name} for name in BOTH])
    migration.wait("Ready", "CaughtUp")
    migration.converges("orders", BOTH)
    assert len(migration.history("config")) == 1


@pytest.mark.full
def test_an_unreachable_target_is_repaired_by_an_edit(migration, target):
    migration.create_table("orders")
    with Proxy(target.port) as old, migration.writing("orders"):
        migration.start(target=migration.server("target", port=old.port))
        old.refuse()
        migration.wait("Reconciling", reason="TargetUnreachable")
        migration.edit(target={"port": target.port})
        migration.wait("Ready")
    migration.converges("orders")


@pytest.mark.full
def test_a_failed_subtask_spares_the_other_and_is_repaired_by_an_edit(migration):
    migration.create_table("orders")
    migration.create_table("items", on=["two"])
    migration.start(sources=BOTH)
    migration.sql(migration.target, "ALTER TABLE orders ADD CONSTRAINT small CHECK (n < 100)")
    migration.sql("one", "UPDATE orders SET n = 100 WHERE id = 0")
    assert "orders" in condition(migration.wait("Stalled"), "Stalled")["message"]
    assert migration.subtask("one")["stage"] == "Failed"
    migration.flows("items", "two")

    migration.edit(filters=[{"match": {"schema": migration.name}, "ignoreEvents": ["Update"]}])
    migration.wait("Ready")
    migration.flows("orders")
    assert (0, 0, "row 0") in migration.rows(migration.target, "orders")


@pytest.mark.full
def test_a_wrong_start_can_be_replaced_until_the_source_has_started(migration):
    def from_now():
        [(gtids,)] = migration.sql("one", "SELECT @@gtid_executed")
        return [{"name": "one", "startFrom": {"gtidSet": gtids}}]

    migration.create_table("orders")
    too_early = from_now()
    migration.sql("one", "ALTER TABLE orders ADD INDEX (n)")
    migration.apply(*migration.connections(), migration.task(mode="Incremental", sources=too_early))
    migration.wait("Stalled", reason="SchemaUnknown")

    migration.edit(sources=from_now())
    migration.wait("Ready")
    migration.flows("orders")

    migration.edit(sources=from_now())
    migration.wait("Stalled", reason="ChangeRefused")
    assert len(migration.history("config")) == 2
