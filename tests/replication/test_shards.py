"""Merged tables: the four defects, parking, the ways out of a conflict, and lost state."""

import itertools
import random

import pytest

from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication import schedule
from dm_operator.store import keys
from dm_operator.store.client import Delete, Put
from tests.support.waiting import eventually

ALL = "s1.t1 s2.t1 s2.t2"


@pytest.fixture
def merging(make_merge):
    merging = make_merge()
    merging.task.start().synced()
    return merging


def write_etcd(task, change):
    etcd = task.etcd()
    etcd.call(etcd.client.transact([], [change]))


def die_once_the_record_has(merging, accepted):
    """Between the swap that gives a shard such an id, and the checkpoint. Returns the deaths."""
    deaths = []

    def on_swap():
        if not deaths and any(accepted(m.accepted) for m in merging.stored().record.members.states):
            deaths.append(Problem("Killed", "by the test", transient=True))
            raise deaths[0]

    merging.task.on_swap = on_swap
    return deaths


def reload_of(task, table="merged"):
    return {"serial": 1, "tables": [{"schema": task.db, "table": table}]}


@pytest.mark.full
def test_defect_1_a_shard_cannot_readd_a_column_that_the_target_still_has(merging):
    for shard in ("s1.t1", "s2.t2"):
        merging.alter(shard, "ADD x INT, ADD y INT, ADD c INT")
    merging.run("s1.t1", "UPDATE {t} SET c = 5").alter("s1.t1", "DROP c")
    assert [str(shard) for shard in merging.status.partly_dropped["c"]] == [
        f"s1:`{merging.task.db}`.`t1`"
    ]
    merging.alter("s2.t1", "ADD x INT, ADD y INT, ADD c INT")
    assert merging.conflicts == ""
    merging.run("s2.t1", "UPDATE {t} SET c = 6").settle().assert_unparked_shards_agree()

    merging.alter("s1.t1", "ADD c INT")
    assert "column `c`" in merging.conflicts
    assert f"s1:`{merging.task.db}`.`t1`" in merging.conflicts
    assert "spec.reload" in merging.conflicts
    merging.task.restart(reload=reload_of(merging.task))
    merging.settle().assert_converged()


@pytest.mark.full
def test_defect_2_a_corrupt_record_stops_no_other_target(make_merge, unique):
    rule = {"from": {"schema": unique, "table": "u*"}, "to": {"table": "damaged"}}
    merging = make_merge()
    task = merging.task
    task.spec["tables"].insert(0, rule)
    merging.run("s1.u1 s2.u1", "CREATE TABLE {t} (id INT PRIMARY KEY)")
    task.start().synced()
    merging.alter("s1.t1", "RENAME COLUMN a TO z")
    task.stop()
    write_etcd(task, Put(key=task.merge_key(TableName(task.db, "damaged")), value=b"{broken"))

    task.start()
    merging.run("s1.u1 s2.u1", "ALTER TABLE {t} ADD c INT")
    merging.run("s1.u1", "INSERT INTO {t} VALUES (1, 1)")
    merging.run("s2.t1 s2.t2", "ALTER TABLE {t} RENAME COLUMN a TO z", "UPDATE {t} SET z = 11")
    eventually(lambda: "z" in merging.columns())
    eventually(lambda: task.rows("SELECT z FROM merged"), equals=[(10,), (11,), (11,)])
    assert task.rows("SELECT * FROM damaged") == []

    task.restart(reload=reload_of(task, "damaged"))
    merging.settle().assert_converged()
    assert task.rows("SELECT * FROM damaged") == [(1, 1)]


def crash_at_every_step(make_merge, *statements):
    merging = make_merge("s1.t1 s2.t1")
    task = merging.task.start(retry=True).synced()
    for n in task.dying_at_each_step():
        for shards, statement in statements:
            merging.run(shards, statement.replace("{n}", str(n)))
        merging.settle().assert_converged()
    assert sum(len(run.retried) for run in task.runs.values()) > 10


@pytest.mark.full
def test_defect_3_no_restart_leaves_a_worker_waiting_for_a_finished_operation(make_merge):
    crash_at_every_step(
        make_merge,
        ("s1.t1 s2.t1", "ALTER TABLE {t} RENAME COLUMN a TO b, RENAME COLUMN b TO a"),
        ("s1.t1 s2.t1", "UPDATE {t} SET a = a + 1"),
    )


@pytest.mark.full
def test_defect_4_no_restart_guesses_a_shards_schema_and_skips_its_add(make_merge):
    crash_at_every_step(
        make_merge,
        ("s1.t1", "ALTER TABLE {t} ADD c{n} INT DEFAULT 3"),
        ("s2.t1", "UPDATE {t} SET a = a + 1"),
        ("s2.t1", "ALTER TABLE {t} ADD c{n} INT DEFAULT 3"),
        ("s2.t1", "UPDATE {t} SET c{n} = 4"),
    )


def test_only_the_shard_is_parked_and_it_catches_up_once(merging):
    task = merging.task
    merging.run("s2.t1", "ALTER TABLE {t} RENAME COLUMN a TO z", "UPDATE {t} SET z = z + 1")
    merging.run("s2.t1", "INSERT INTO {t} VALUES (50, 1, 1)")
    merging.run("s1.t1 s2.t2", "UPDATE {t} SET a = 99").settle()
    assert task.rows("SELECT id, a FROM merged") == [(1, 99), (2, 10), (3, 99)]
    (pending,) = merging.status.pending
    assert {shard.source for shard in pending.waits_for} == {"s1", "s2"}
    task.wait(lambda progress: progress.lag_seconds >= 1, "s2")

    task.restart(sync={"batchSize": 10})
    merging.alter("s1.t1 s2.t2", "RENAME COLUMN a TO z").assert_converged()


@pytest.mark.full
def test_shards_that_wake_only_to_park_again_catch_up_once(merging):
    for key, shard in enumerate(("s2.t1", "s2.t2", "s1.t1"), 50):
        merging.run(
            shard,
            *("ALTER TABLE {t} RENAME COLUMN a TO y", f"INSERT INTO {{t}} VALUES ({key}, 1, 1)"),
            *("ALTER TABLE {t} RENAME COLUMN b TO z", "UPDATE {t} SET z = z + 1"),
        ).settle()
    merging.assert_converged()


def test_a_conflict_is_left_by_altering_the_target_and_filtering_the_statement(merging):
    task = merging.task
    merging.alter("s1.t1", "MODIFY a VARCHAR(12)").alter("s2.t1 s2.t2", "MODIFY a TEXT")
    merging.run(ALL, "UPDATE {t} SET a = 'text'").settle()
    assert "column `a`" in merging.conflicts
    assert "ignoreSQL" in merging.conflicts
    task.downstream("ALTER TABLE merged MODIFY a TEXT")
    task.restart(filters=[{"match": {"schema": "*", "table": "t*"}, "ignoreSQL": ["MODIFY a"]}])
    assert merging.settle().conflicts == ""
    assert task.rows("SELECT a FROM merged") == [("text",)] * 3


def test_a_conflict_clears_when_the_other_shard_is_made_to_match(merging):
    merging.alter("s1.t1", "ADD c INT").alter("s2.t1", "ADD c TEXT")
    assert "column `c`" in merging.conflicts
    merging.alter("s1.t1", "DROP c")
    assert merging.conflicts == ""
    merging.alter("s1.t1 s2.t2", "ADD c TEXT").assert_converged()


@pytest.mark.full
def test_an_alter_that_the_target_refuses_goes_through_once_it_is_mended(merging):
    task = merging.task
    merging.alter(ALL, "ADD UNIQUE one (a)")
    assert "Duplicate entry" in merging.conflicts
    for number, shard in enumerate(ALL.split()):
        merging.run(shard, f"UPDATE {{t}} SET a = {number}")
    merging.settle()
    task.restart()
    eventually(lambda: merging.conflicts, equals="")
    merging.settle().assert_converged()


@pytest.mark.full
def test_the_comment_ends_as_the_shards_is(merging):
    merging.alter(ALL, "ADD c INT, COMMENT 'it''s ours'").assert_converged()
    assert merging.schema().comment == "it's ours"


def test_two_shards_writing_one_key_is_reported(merging):
    merging.run("s1.t1", "INSERT INTO {t} VALUES (2, 0, 0)")
    assert merging.task.failure("s1").reason == "DuplicateKey"
    assert merging.task.rows("SELECT a FROM merged WHERE id = 2") == [(10,)]


@pytest.mark.full
def test_dropping_a_database_of_shards_keeps_the_merged_table(merging):
    task = merging.task
    task.sql(f"DROP DATABASE {task.db}", on="s2")
    assert "DROP DATABASE" in task.diverged("s1")
    assert len(task.rows("SELECT * FROM merged")) == 3
    assert [shard.source for shard in merging.stored().record.members] == ["s1"]


@pytest.mark.full
def test_a_renamed_shard_stays_a_member(merging):
    merging.run("s2.t1", "RENAME TABLE {t} TO t9").run("s2.t9", "UPDATE {t} SET a = 0")
    merging.alter("s1.t1 s2.t9 s2.t2", "DROP b").assert_converged()


@pytest.mark.full
def test_an_online_schema_change_of_each_shard(merging):
    merging.task.restart(retry=True)
    deaths = die_once_the_record_has(merging, lambda change: change == "1+1")
    for shard in ALL.split():
        merging.run(
            shard,
            "CREATE TABLE _{t}_gho LIKE {t}",
            "ALTER TABLE _{t}_gho ADD c INT",
            "ALTER TABLE _{t}_gho CHANGE a z INT",
            "ALTER TABLE _{t}_gho AUTO_INCREMENT = 50",
            "INSERT INTO _{t}_gho SELECT *, NULL FROM {t}",
            "RENAME TABLE {t} TO _{t}_del, _{t}_gho TO {t}",
            "UPDATE {t} SET z = 12",
        )
    merging.settle().assert_converged()
    assert deaths
    assert [state.accepted for state in merging.stored().record.members.states] == ["1+2"]
    merging.alter(ALL, "DROP c").assert_converged()
    assert [state.accepted for state in merging.stored().record.members.states] == ["2"]


@pytest.mark.full
def test_a_source_that_is_added_is_backfilled_and_one_that_is_removed_is_not_waited_for(make_merge):
    merging = make_merge()
    task = merging.task
    task.active = ["s1"]
    task.start().synced()
    task.active = ["s1", "s2"]
    task.restart().synced()
    merging.settle().assert_converged()
    merging.alter("s1.t1", "RENAME COLUMN a TO z")
    assert "z" not in merging.columns()
    task.active = ["s1"]
    task.restart()
    merging.settle().assert_converged(kept={2, 3})


@pytest.mark.full
def test_a_shard_that_does_not_fit_waits_outside(make_merge):
    merging = make_merge("s1.t1")
    task = merging.task
    task.start("s1").synced()
    merging.run("s2.t1", "CREATE TABLE {t} (id INT PRIMARY KEY, a DATE, b INT)")
    merging.run("s2.t1", "INSERT INTO {t} VALUES (9, NULL, 1)")
    task.start("s2")
    eventually(lambda: "column `a`" in merging.conflicts)
    assert not merging.flows().task.runs["s2"].last.loaded
    merging.run("s2.t1", "ALTER TABLE {t} MODIFY a INT")
    task.restart().synced()
    merging.settle().assert_converged()


@pytest.mark.full
def test_tables_of_one_name_on_two_sources_are_merged_without_a_rule(make_merge, unique):
    merging = make_merge("s1.merged s2.merged", tables=[{"from": {"schema": unique, "table": "*"}}])
    merging.task.start().synced()
    merging.alter("s1.merged", "DROP b").run("s2.merged", "TRUNCATE {t}").settle()
    assert "b" in merging.columns()
    assert len(merging.task.rows("SELECT * FROM merged")) == 2


def test_uncoordinated_applies_each_shards_ddl_as_it_comes(make_merge):
    merging = make_merge(shardMode="Uncoordinated")
    task = merging.task.start().synced()
    merging.run(ALL, "ALTER TABLE {t} ADD c INT, ADD INDEX i (c)", "UPDATE {t} SET c = id")
    assert task.synced().rows("SELECT c FROM merged ORDER BY 1") == [(1,), (2,), (3,)]
    task.restart(shardMode="Optimistic")
    merging.alter(ALL, "DROP c").assert_converged()


@pytest.mark.full
def test_a_wiped_etcd_with_nothing_pending_resumes(merging):
    merging.alter(ALL, "ADD c INT").task.stop()
    write_etcd(merging.task, Delete(key=keys.task(merging.task.uid), prefix=True))
    merging.task.start()
    merging.alter(ALL, "RENAME COLUMN c TO d").assert_converged()


@pytest.mark.full
@pytest.mark.parametrize("clause", ["DROP b", "RENAME COLUMN a TO z"])
def test_a_wiped_etcd_in_the_middle_of_a_change_stalls(merging, clause):
    task = merging.task
    merging.alter("s1.t1", clause).task.stop()
    write_etcd(task, Delete(key=keys.task(task.uid), prefix=True))
    problem = task.start("s2").failure("s2")
    assert (problem.reason, problem.transient) == ("ShardStateLost", False)
    assert f"`{task.db}`.`merged`" in problem.message
    merging.run("s2.t1 s2.t2", f"ALTER TABLE {{t}} {clause}")
    task.restart(reload=reload_of(task)).synced()
    merging.settle().assert_converged()


CHANGES = (
    *("ADD c INT", "ADD c INT DEFAULT 5", "ADD d VARCHAR(9) NOT NULL DEFAULT 'x'", "DROP b"),
    *("DROP c", "ADD b INT", "MODIFY a BIGINT", "MODIFY a INT NOT NULL", "MODIFY a CHAR(12)"),
    *("RENAME COLUMN b TO e", "ADD INDEX i (a)", "DROP INDEX i", "ALTER a SET DEFAULT 1"),
)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(8))
def test_random_histories_converge_or_report_a_conflict(make_merge, seed):
    rng = random.Random(seed)
    merging = make_merge(shardMode=rng.choice(["Optimistic", "Optimistic", "Pessimistic"]))
    task, ids = merging.task, itertools.count(10)
    task.start(retry=True).synced()
    history = rng.choices(CHANGES, k=5)
    todo = {shard: list(history) for shard in ALL.split()}
    if seed % 4 == 0:
        rng.shuffle(todo["s2.t2"])
    crashes = random.Random(seed)
    task.on_commit = lambda: crashes.random() > 0.02
    while waiting := [shard for shard in todo if todo[shard]]:
        shard = rng.choice(waiting)
        source, table = shard.split(".")
        try:
            merging.run(shard, f"ALTER TABLE {{t}} {todo[shard].pop(0)}")
        except Problem:
            continue  # the source refuses it, as it would for a person
        column = rng.choice(merging.schema(source, TableName(task.db, table)).columns[1:]).name
        merging.run(shard, f"INSERT INTO {{t}} (id, a) VALUES ({next(ids)}, 1)")
        merging.run(shard, f"UPDATE {{t}} SET {column} = {rng.randrange(99)} LIMIT 2")
        if rng.random() < 0.3:
            merging.flows()
    task.on_commit = lambda: True
    merging.settle()
    shapes = {frozenset(merging.schema(*shard).columns) for shard in merging.shards()}
    if merging.conflicts or len(shapes) > 1:
        merging.assert_unparked_shards_agree()
        assert merging.conflicts or seed % 4 == 0
    else:
        merging.assert_converged()


@pytest.mark.full
def test_a_shard_that_drops_its_cascade_stops_before_the_target_deletes_its_rows(make_merge):
    merging = make_merge("s1.t1")
    task = merging.task
    task.sql(
        "CREATE TABLE p (id INT PRIMARY KEY)",
        "INSERT INTO p VALUES (10)",
        "ALTER TABLE t1 ADD CONSTRAINT k FOREIGN KEY (a) REFERENCES p (id) ON DELETE CASCADE",
    )
    task.start().synced().sql("ALTER TABLE t1 DROP FOREIGN KEY k", "DELETE FROM p")
    assert "Drop it on the target" in task.failure("s1").message
    task.downstream("ALTER TABLE merged DROP FOREIGN KEY k")
    assert task.restart().synced().rows("SELECT id FROM merged") == [(1,)]


@pytest.mark.full
def test_shards_at_one_barrier_may_not_fill_a_new_column_differently(make_merge):
    merging = make_merge()
    merging.task.start().synced()
    merging.alter("s1.t1", "RENAME COLUMN a TO z, ADD c INT DEFAULT 1")
    merging.alter("s2.t1 s2.t2", "RENAME COLUMN a TO z, ADD c INT DEFAULT 2")
    assert "column `c`" in merging.conflicts
    assert merging.task.rows("SHOW COLUMNS FROM merged LIKE 'c'") == []


@pytest.mark.full
def test_a_lenient_not_null_is_a_conflict_while_other_shards_lack_the_column(make_merge):
    merging = make_merge("s1.t1 s2.t1")
    merging.task.start().synced()
    lenient = (
        "SET sql_mode = ''",
        "ALTER TABLE {t} MODIFY c INT NOT NULL",
        "SET sql_mode = DEFAULT",
    )
    changes = ("ALTER TABLE {t} ADD c INT", "UPDATE {t} SET c = 5", *lenient)
    assert "NULL into zero" in merging.run("s1.t1", *changes).settle().conflicts
    assert not merging.run("s2.t1", *changes).settle().conflicts
    merging.assert_unparked_shards_agree()
    assert merging.task.rows("SHOW COLUMNS FROM merged LIKE 'c'")[0][2] == "NO"


@pytest.mark.full
def test_shards_go_on_changing_after_they_drop_a_partition(make_merge):
    merging, shards = make_merge("s1.t1 s2.t1"), "s1.t1 s2.t1"
    ranges = "PARTITION p0 VALUES LESS THAN (0), PARTITION p1 VALUES LESS THAN (100)"
    merging.run(shards, f"ALTER TABLE {{t}} PARTITION BY RANGE (id) ({ranges})")
    merging.task.start().synced()
    merging.alter(shards, "DROP PARTITION p0")
    merging.alter(shards, "ADD PARTITION (PARTITION p2 VALUES LESS THAN (200))")
    merging.alter(shards, "ADD c INT").run("s1.t1", "INSERT INTO {t} VALUES (150, 1, 2, 3)")
    assert merging.task.synced().rows("SELECT c FROM merged WHERE id = 150") == [(3,)]


@pytest.mark.full
def test_a_shard_widens_a_decimal_in_steps_beside_a_wider_shard(make_merge):
    merging = make_merge("s1.t1 s2.t1", columns="a DECIMAL(10,2), b INT")
    merging.run("s2.t1", "ALTER TABLE {t} MODIFY a DECIMAL(14,2)").task.start().synced()
    merging.alter("s1.t1", "MODIFY a DECIMAL(12,2)").alter("s1.t1", "MODIFY a DECIMAL(14,2)")
    assert not merging.status.pending
    merging.assert_unparked_shards_agree()


@pytest.mark.full
def test_a_merged_tables_own_columns_keep_their_values(make_merge):
    merging = make_merge("s1.t1")
    task = merging.task
    task.downstream("CREATE TABLE merged (id INT PRIMARY KEY, a INT, b INT, note TEXT)")
    task.start().synced().downstream("UPDATE merged SET note = 'mine'")
    merging.run("s1.t1", "UPDATE {t} SET a = 1")
    assert task.synced().rows("SELECT a, note FROM merged") == [(1, "mine")]


@pytest.mark.full
@pytest.mark.parametrize(
    "statements",
    [
        ["ALTER TABLE t1 RENAME COLUMN a TO z", "RENAME TABLE t1 TO t9"],
        ["RENAME TABLE t1 TO aside", "RENAME TABLE aside TO aside2", "RENAME TABLE aside2 TO t9"],
    ],
    ids=["while parked", "by way of an unselected name"],
)
def test_a_shard_that_comes_back_under_another_name_is_not_copied_twice(make_merge, statements):
    merging = make_merge(
        exclude=[{"schema": "*", "table": "aside*"}], load={"onDuplicate": "Ignore"}
    )
    merging.task.start().synced().sql(*statements)
    assert "reload.serial" in merging.task.failure("s1").message


@pytest.mark.full
def test_shards_that_swap_names_both_stay_members(merging):
    merging.task.restart(retry=True)
    merging.alter("s1.t1 s2.t1", "DROP b")
    deaths = die_once_the_record_has(merging, lambda change: ":" in change)
    merging.run("s2.t1", "RENAME TABLE t1 TO x, t2 TO t1, x TO t2").settle()
    assert deaths
    assert "b" in merging.columns()
    merging.alter("s2.t1", "DROP b").assert_converged()


@pytest.mark.full
def test_a_chain_of_renames_keeps_what_each_shard_has_dropped(merging):
    merging.task.restart(retry=True)
    merging.alter("s2.t1", "DROP b")
    deaths = die_once_the_record_has(merging, lambda change: ":" in change)
    merging.run("s2.t1", "RENAME TABLE t1 TO t3, t2 TO t1").settle()
    assert deaths
    assert sorted(shard.table.table for shard in merging.stored().record.members) == [
        "t1",
        "t1",
        "t3",
    ]
    merging.alter("s2.t3", "ADD b INT")
    assert "column `b`" in merging.conflicts


@pytest.mark.full
def test_a_key_moves_between_shards_in_one_transaction(merging):
    merging.run(
        "s2.t1",
        *("BEGIN", "UPDATE t2 SET a = 0", "DELETE FROM t1 WHERE id = 2"),
        *("INSERT INTO t2 VALUES (2, 1, 1)", "COMMIT"),
    )
    merging.settle().assert_converged()


@pytest.mark.full
def test_a_shard_that_was_parked_for_long_catches_up_beside_the_others(merging, monkeypatch):
    monkeypatch.setattr(schedule, "FAR_SECONDS", 0)
    task = merging.task
    merging.run("s2.t1 s2.t2", "ALTER TABLE {t} RENAME COLUMN a TO z")
    merging.run("s2.t1", "INSERT INTO {t} VALUES (50, 1, 1)").settle()
    task.wait(lambda progress: progress.lag_seconds >= 2, "s2")
    task.stop("s2")
    merging.run("s1.t1", "ALTER TABLE {t} RENAME COLUMN a TO z")
    eventually(lambda: "z" in merging.columns() and not merging.schema().comment)
    with task.target.connect() as blocker:
        blocker.execute("BEGIN")
        blocker.execute(f"INSERT INTO {task.db}.merged VALUES (50, 0, 0)")
        task.start("s2")
        merging.flows()
        assert task.wait(lambda p: p.lag_seconds is not None, "s2").lag_seconds >= 2
    merging.settle().assert_converged()


@pytest.mark.full
def test_incremental_shards_take_their_schema_from_the_table_as_it_was_found(make_merge):
    merging = make_merge("s1.t1 s2.t1", mode="Incremental")
    task = merging.task
    task.downstream(
        "CREATE TABLE merged (id INT PRIMARY KEY, a INT, b INT)",
        "INSERT INTO merged VALUES (1, 10, 20), (2, 10, 20)",
    )
    for source in task.sources:
        task.start_from[source] = {"gtidSet": task.on(source).value("SELECT @@gtid_executed")}
    merging.run("s1.t1 s2.t1", "UPDATE {t} SET a = 1", "ALTER TABLE {t} ADD c INT")
    task.start("s1").synced().start("s2")
    merging.settle().assert_converged()
