"""TiDB DM's defects, and the other ways in which a merged table could go silently wrong."""

import pytest

from dm_operator.api.task import ShardMode
from dm_operator.problem import Problem
from dm_operator.sharding.decide import Idle, Wait, decide, describe
from dm_operator.sharding.inflight import observe, retry
from dm_operator.sharding.members import arrive, join, leave, propose
from dm_operator.sharding.record import MergeRecord
from tests.sharding.merge import shard_of

ONE, TWO, THREE, BOTH = "s1.t1", "s2.t1", "s3.t1", "s1.t1 s2.t1"
OPTIMISTIC = ShardMode.OPTIMISTIC


def pend(group, name, clauses, **options):
    """Propose a change, and decide nothing yet."""
    group.run(name, f"ALTER TABLE {{t}} {clauses}")
    group.swap(propose(group.record, shard_of(name), *group.binlogs[name][-1][1:4], **options))


def test_defect_1_only_the_shard_that_dropped_a_column_may_not_add_it(merge):
    group = merge(shards=[ONE, TWO, THREE])
    for column in "abc":
        group.alter(f"{ONE} {THREE}", f"ADD {column} INT")
    group.alter(ONE, "DROP c")
    for column in "abc":
        group.alter(TWO, f"ADD {column} INT")
    assert group.parked == set()
    assert group.status.partly_dropped == {"c": (shard_of(ONE),)}
    group.alter(ONE, "ADD c INT")
    assert group.parked == {ONE}
    assert group.conflicts == (
        f'{group.target}, column `c`: s1:`db`.`t1` ran "ADD COLUMN c INT", but '
        "the column's old values would reappear, because the target keeps a dropped column until "
        "every shard has dropped it. Other shards involved: s2:`db`.`t1`, s3:`db`.`t1`. "
        "To go on, drop the column on the other shards too, "
        "or copy the table again by naming it in spec.reload and raising reload.serial."
    )
    group.alter(f"{TWO} {THREE}", "DROP c")
    group.alter(f"{TWO} {THREE}", "ADD c INT")
    group.assert_converged()


def test_defect_1_marks_outlast_a_drop_that_the_target_has_not_run(merge):
    group = merge()
    group.alter(ONE, "DROP qty")
    pend(group, TWO, "DROP qty")
    begun = decide(group.record, OPTIMISTIC).record
    for record in (begun, observe(begun, group.definition())):
        assert describe(record, OPTIMISTIC).partly_dropped == {"qty": (shard_of(ONE),)}


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ({"members": [[1]]}, "CorruptRecord"),
        ({"members": {"shards": "AAAA", "numbers": "AAAA"}}, "CorruptRecord"),
        ({"states": []}, "CorruptRecord"),
        ({"schemas": []}, "CorruptRecord"),
        ({"target": "CREATE"}, "CorruptRecord"),
        ({"version": 2}, "NewerFormat"),
    ],
)
def test_defect_2_a_damaged_record_is_a_problem_of_its_own_table(merge, damage, reason):
    with pytest.raises(Problem) as raised:
        MergeRecord.from_json(merge().record.to_json() | damage)
    assert raised.value.reason == reason


def test_defect_3_acceptance_is_of_one_change_and_can_be_read_again(merge):
    group, shard = merge(), shard_of(ONE)
    pend(group, ONE, "ADD INDEX a (sku)")
    first = group.binlogs[ONE][0][1:4]
    group.settle()
    assert propose(group.record, shard, *first) is group.record
    assert group.record.accepted(shard, first[0])
    pend(group, ONE, "ADD INDEX b (sku)")
    assert not group.record.accepted(shard, group.binlogs[ONE][0][1])
    group.settle()
    assert group.parked == set()


def test_defect_4_a_restarted_shard_keeps_its_own_schema(merge):
    group, shard = merge(), shard_of(TWO)
    group.alter(ONE, "ADD a INT")
    assert join(group.record, shard, group.definition()) is group.record
    group.alter(ONE, "DROP a")
    assert group.definition().column("a") is None
    group.alter(TWO, "ADD a INT")
    assert group.definition().column("a")


@pytest.mark.parametrize("point", ["before", "after"])
@pytest.mark.parametrize("nth", [1, 2])
def test_names_are_swapped_exactly_once_across_a_crash(merge, point, nth):
    group = merge("(id INT PRIMARY KEY, a INT, b INT) COMMENT 'it''s mine'")
    group.insert(ONE, id=1, a=1, b=2)
    reached = []
    group.crash = lambda at: at == point and (reached.append(at) or len(reached) == nth)
    group.alter(BOTH, "RENAME COLUMN a TO b, RENAME COLUMN b TO a")
    assert len(reached) >= nth
    assert sum("RENAME" in clauses for clauses in group.alters) == 1
    group.assert_converged()


@pytest.mark.parametrize(
    ("body", "changes"),
    [
        ("(id INT PRIMARY KEY, a INT) COMMENT 'old'", ["COMMENT 'new'", "ADD b INT, COMMENT ''"]),
        ("(id INT PRIMARY KEY, a INT)", [f"COMMENT '{'x' * 2048}'", "ADD b INT"]),
        ("(id INT PRIMARY KEY, a INT)", ["ROW_FORMAT=COMPACT", "ROW_FORMAT=DEFAULT"]),
        ("(id INT PRIMARY KEY, a INT CHECK (a > 0))", ["ADD CHECK (a < 9)", "DROP a"]),
        ("(id INT PRIMARY KEY, a INT, UNIQUE u (a))", ["RENAME INDEX u TO v", "CHANGE a A BIGINT"]),
        ("(id INT PRIMARY KEY, a INT, b INT, KEY k (a, b))", ["DROP a, RENAME COLUMN b TO a"]),
        ("(id INT PRIMARY KEY, a INT, KEY k (a))", ["DROP a, ADD a INT DEFAULT 3"]),
        ("(id INT PRIMARY KEY, a INT)", ["CHANGE a b INT, ADD a INT DEFAULT 3"]),
        ("(id INT PRIMARY KEY, a VARCHAR(5) DEFAULT 'x')", ["MODIFY a TEXT"]),
        (
            "(id INT PRIMARY KEY, a INT, t DATETIME DEFAULT NOW())",
            ["MODIFY t DATETIME(3)", "DROP t"],
        ),
        ("(id INT PRIMARY KEY, a INT)", ["ADD j JSON DEFAULT (JSON_ARRAY())", "ADD d DATE NULL"]),
        ("(id INT PRIMARY KEY, a INT, g INT AS (a + 1))", ["DROP g, ADD g INT AS (a) STORED"]),
        ("(id INT NOT NULL, a INT)", ["ADD PRIMARY KEY (id, a)", "DROP a", "DROP PRIMARY KEY"]),
        ("(id INT PRIMARY KEY, a INT)", ["MODIFY id BIGINT UNSIGNED AUTO_INCREMENT"]),
        (
            "(id INT PRIMARY KEY, a INT)",
            [
                "ADD b INT PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (9))",
                "ADD PARTITION (PARTITION q VALUES LESS THAN (99))",
                "REMOVE PARTITIONING",
            ],
        ),
    ],
    ids=lambda value: value[-1][:50] if isinstance(value, list) else "",
)
@pytest.mark.parametrize("mode", [OPTIMISTIC, ShardMode.PESSIMISTIC])
def test_the_target_ends_as_the_shards_are(merge, mode, body, changes):
    group = merge(body, mode=mode)
    group.insert(ONE, id=1, a=1)
    group.insert(TWO, id=2, a=2)
    group.crash = lambda point: point == "after"
    for clauses in changes:
        group.alter(ONE, clauses)
        group.alter(TWO, clauses)
        group.assert_converged()


def test_columns_end_in_the_shards_order(merge):
    group = merge()
    group.alter(BOTH, "MODIFY qty INT FIRST, ADD a INT AFTER id")
    assert group.definition().columns == group.definition(ONE).columns


def test_the_target_loosens_first_and_tightens_last(merge):
    group = merge("(id INT PRIMARY KEY, a INT NOT NULL, b INT, c BIGINT, UNIQUE u (a))")
    change = "MODIFY a BIGINT, DROP INDEX u, DROP b, MODIFY c INT NOT NULL, ADD UNIQUE v (c)"
    group.alter(ONE, change)
    halfway = group.definition()
    assert [c.sql for c in halfway.columns[1:]] == [
        "`a` bigint NULL",
        "`b` int NULL",
        "`c` bigint NULL",
    ]
    assert [index.name for index in halfway.indexes] == ["PRIMARY"]
    group.alter(TWO, change)
    group.assert_converged()


def test_what_the_dba_gave_the_target_stays(merge):
    own = "(n INT AUTO_INCREMENT PRIMARY KEY, id INT, sku TEXT, qty DECIMAL(30,2), KEY own (id))"
    group = merge(target_body=own)
    before = group.definition()
    group.alter(BOTH, "MODIFY qty BIGINT, MODIFY sku VARCHAR(9), ADD a INT")
    group.alter(BOTH, "DROP a, DROP PRIMARY KEY")
    assert (group.definition(), group.parked) == (before, set())


def test_a_target_altered_behind_the_shards_backs_is_a_conflict(merge):
    group = merge()
    group.sql.execute(f"ALTER TABLE {group.target} MODIFY qty TINYINT")
    group.swap(observe(group.record, group.definition()))
    assert "`qty`" in group.conflicts
    assert "has that column as tinyint" in group.conflicts


def test_a_shard_that_leaves_keeps_its_values(merge):
    group = merge("(id INT PRIMARY KEY, t DATETIME)")
    group.alter(ONE, "ADD a INT, MODIFY t DATETIME(3)")
    group.insert(ONE, id=1, a=5, t="2020-01-01 00:00:00.5")
    rows = group.rows(ONE)
    group.run(ONE, "DROP TABLE {t}")
    assert group.settle() == Idle()
    assert group.rows() == rows


def test_a_default_stays_put_while_a_shard_lacks_the_column(merge):
    group = merge()
    group.alter(ONE, "ADD a INT DEFAULT 1")
    group.alter(ONE, "ALTER a SET DEFAULT 2")
    group.insert(TWO, id=1)
    group.alter(TWO, "ADD a INT DEFAULT 1")
    group.alter(TWO, "ALTER a SET DEFAULT 2")
    group.assert_converged()


def test_a_rename_does_not_agree_with_an_add_and_a_drop(merge):
    group = merge()
    group.alter(ONE, "RENAME COLUMN qty TO amount")
    group.alter(TWO, "ADD amount INT, DROP qty")
    assert "already has a column of that name" in group.conflicts
    group.alter(TWO, "DROP amount")
    assert group.parked == set()
    assert group.status.partly_dropped == {"amount": (shard_of(TWO),)}


def test_a_barrier_parks_and_awaits_only_the_shards_involved(merge):
    group = merge(shards=[ONE, TWO, THREE])
    group.alter(BOTH, "ADD a INT")
    group.alter(ONE, "RENAME COLUMN a TO b")
    group.alter(f"{TWO} {THREE}", "ADD c INT")
    [waiting] = group.status.pending
    assert (group.parked, waiting.waits_for) == ({ONE}, (shard_of(TWO),))
    assert waiting.message.endswith('ran "RENAME COLUMN a TO b"; waiting for s2:`db`.`t1`.')
    group.alter(TWO, "RENAME COLUMN a TO b")
    assert group.parked == set()


@pytest.mark.parametrize(
    ("clauses", "strict", "parks"),
    [
        ("MODIFY t DATETIME", True, True),
        ("MODIFY a CHAR(9)", True, True),
        ("MODIFY a VARCHAR(2)", True, False),
        ("MODIFY a VARCHAR(2)", False, True),
        ("MODIFY a VARCHAR(9) NOT NULL", False, True),
        ("MODIFY a VARCHAR(99)", False, False),
    ],
)
def test_a_narrowing_that_may_change_values_is_a_barrier(merge, clauses, strict, parks):
    group = merge("(id INT PRIMARY KEY, t DATETIME(3), a VARCHAR(9))")
    pend(group, ONE, clauses, strict=strict)
    assert isinstance(group.coordinate(), Wait) == parks


@pytest.mark.parametrize(
    "clauses",
    [
        "ADD c FLOAT DEFAULT 1.2345678",
        "ADD c ENUM('😀')",
        "ADD c INT DEFAULT (id + 1)",
        "ADD c CHAR(36) DEFAULT (UUID())",
        "MODIFY t TIMESTAMP NULL",
    ],
)
def test_values_that_the_target_cannot_reproduce_are_a_conflict(merge, clauses):
    group = merge("(id INT PRIMARY KEY, t DATETIME)")
    group.sql.execute("SET sql_log_bin = 0")
    group.alter(BOTH, clauses)
    assert (group.parked, group.alters) == ({ONE, TWO}, [])
    assert "filters[].ignoreSQL" in group.conflicts


def test_a_skipped_change_passes_once_the_target_takes_its_rows(merge):
    group = merge()
    group.alter(BOTH, "ADD c DATETIME DEFAULT NOW()")
    group.filtered.add("NOW()")
    group.settle()
    assert "lacks that column. To go on, alter the target yourself" in group.conflicts
    group.sql.execute(f"ALTER TABLE {group.target} ADD c DATETIME DEFAULT NOW()")
    group.swap(observe(group.record, group.definition()))
    group.settle()
    assert group.alters == []
    group.assert_converged()


def test_an_unregistered_source_holds_back_barriers_and_tightening(merge):
    group = merge()
    group.unregistered.add("s3")
    group.alter(BOTH, "DROP sku, ADD a INT")
    group.alter(BOTH, "RENAME COLUMN qty TO amount")
    assert [column.name for column in group.definition().columns] == ["id", "sku", "qty", "a"]
    assert group.status.pending[0].sources == ("s3",)
    group.unregistered.clear()
    group.settle()
    group.assert_converged()


def test_shards_that_arrive_around_a_rename(merge):
    group = merge()
    group.alter(ONE, "RENAME COLUMN qty TO amount")
    group.run(THREE, "CREATE TABLE {t} (id INT PRIMARY KEY, sku VARCHAR(20), amount INT)")
    group.settle()
    assert group.parked == {ONE, THREE}
    group.alter(TWO, "RENAME COLUMN qty TO amount")
    group.assert_converged()
    group.run("s4.t1", "CREATE TABLE {t} (id INT PRIMARY KEY, sku VARCHAR(20), qty INT)")
    group.settle()
    assert "already renamed that column to `amount`" in group.conflicts
    group.swap(leave(group.record, shard_of("s4.t1")))
    assert group.coordinate() == Idle()


@pytest.mark.parametrize(
    ("mode", "body", "cause"),
    [
        (OPTIMISTIC, "(id INT, sku VARCHAR(20) PRIMARY KEY, qty INT)", "a different primary key"),
        (
            ShardMode.PESSIMISTIC,
            "(id INT PRIMARY KEY, qty INT)",
            "its columns differ from other shards",
        ),
    ],
)
def test_a_shard_unlike_the_others_is_not_admitted(merge, mode, body, cause):
    group = merge(mode=mode)
    group.run(THREE, f"CREATE TABLE {{t}} {body}")
    group.settle()
    assert cause in group.conflicts
    assert group.parked == {THREE}


@pytest.fixture
def refusing(merge):
    """The target refuses a unique key that holds on each shard."""
    group = merge(shards=[ONE, TWO, THREE])
    group.insert(ONE, id=1, qty=7)
    group.insert(TWO, id=2, qty=7)
    group.alter(BOTH, "ADD UNIQUE u (qty)")
    return group


def test_a_refused_alter_is_visible_blocks_nobody_else_and_can_be_retried(refusing):
    refusing.alter(THREE, "ADD UNIQUE u (qty)")
    assert "Duplicate entry for key" in refusing.conflicts
    refusing.alter(BOTH, "ADD a INT")
    assert refusing.parked == {THREE}
    refusing.sql.execute(f"DELETE FROM {refusing.target} WHERE id = 2")
    refusing.swap(retry(refusing.record))
    refusing.settle()
    assert (refusing.parked, refusing.conflicts) == (set(), "")
    assert refusing.definition().indexes[1].unique


def test_a_refused_alter_can_be_skipped(refusing):
    refusing.alter(THREE, "ADD UNIQUE u (qty)")
    refusing.filtered.add("UNIQUE")
    assert refusing.settle() == Idle()
    assert (refusing.parked, refusing.record.failures) == (set(), {})


def test_a_tightening_that_is_refused_after_a_shard_has_left_is_visible(refusing):
    refusing.run(THREE, "DROP TABLE {t}")
    refusing.settle()
    assert "Duplicate entry for key" in refusing.conflicts
    assert refusing.parked == set()


def test_a_change_cannot_be_replaced_while_its_alter_may_be_running(merge):
    group = merge()
    pend(group, ONE, "ADD a INT")
    altering, change = decide(group.record, OPTIMISTIC).record, group.binlogs[ONE][0][1:4]
    with pytest.raises(Problem, match="is being altered") as raised:
        propose(altering, shard_of(ONE), *change, skipped=True)
    assert raised.value.transient


def test_a_table_that_is_new_to_the_ledger_numbers_its_changes_afresh(merge):
    group, shard = merge(), shard_of(ONE)
    group.alter(ONE, "DROP qty")
    member = group.record.members[shard]
    again = arrive(group.record, shard, group.definition(ONE))
    assert not again.accepted(shard, member.accepted)
    assert again.members[shard].dropped == ("qty",)
