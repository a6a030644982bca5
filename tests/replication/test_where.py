"""A rule's `where` means what it does in a SELECT on the source: in the load, sync and verify."""

import random
from itertools import pairwise

import pytest

from dm_operator.api.rules import TableRule
from dm_operator.api.shape import check_rule
from dm_operator.problem import Problem
from tests.servers import tidb
from tests.support.replication import compare

COLUMNS = {
    "n INT": ["0", "1", "-1", "10", "2147483647"],
    "u BIGINT UNSIGNED": ["0", "7", "18446744073709551615"],
    "d DECIMAL(8, 2)": ["0", "1.5", "-0.01", "10"],
    "f FLOAT": ["0.1", "1", "-2.5e10"],
    "s VARCHAR(9)": ["''", "'a'", "'A'", "'á'", "'a '", "'10'", "'1x'", "'😀'", "'it''s'"],
    "b VARCHAR(9) COLLATE utf8mb4_bin": ["'a'", "'A'", "'a '"],
    f"l CHAR(4) CHARSET {'utf8mb3' if tidb.CHOICE else 'latin1'}": ["'a'", "'Ä'", "'b '"],
    "x VARBINARY(4)": ["x'00'", "x'61'", "x'ff00'", "'10'"],
    "e ENUM('z', 'a', '1')": ["'z'", "'a'", "3", "'bad'"],
    "m SET('p', 'q')": ["''", "'p'", "'p,q'"],
    "i BIT(3)": ["0", "5"],
    "y YEAR": ["0", "1999", "2024"],
    "t TIMESTAMP(3) NULL": ["'2024-01-01 02:00:00.5'", "'2023-12-31 23:00:00'", "0"],
    "a DATE": ["'2024-01-01'", "'2024-02-29'", "'0000-00-00'"],
    "z DATETIME NOT NULL": ["'2024-01-01 02:00:00'", "0"],
    "h TIME": ["'-01:00:00'", "'100:00:00'", "'12:00:00'"],
    "j JSON": ["'null'", "'{\"k\": 1}'", '\'{"k": "1"}\'', "'[1]'", "'\"a\"'"],
}
TERMS = [
    *("n > 0", "n = '10'", "n <=> NULL", "u > 9223372036854775807", "d = 1.5", "d / 3 > 0.4"),
    *("f = 0.1", "f > 0.1", "s = 'a'", "s = 10", "s = 0", "s LIKE 'A%'", "s = b", "s = l"),
    *("s IN ('it''s', '😀')", "b = 'a'", "b < 'a'", "l = 'ä'", "LENGTH(l) = 1", "x = 'a'"),
    *("x > x'7f'", "x = 10", "e = 1", "e > 'a'", "e + 0 > 1", "e = ''", "FIND_IN_SET('q', m)"),
    *("m = 3", "i & 4", "y = 99", "y < 2000", "t >= '2024-01-01'", "DATE(t) = a", "t = 0"),
    *("UNIX_TIMESTAMP(t) > 1704060000", "a = 20240101", "a < '2024-01-02'", "MONTH(a) = 0"),
    *("h > '12:00'", "h < 0", "j IS NULL", "j->'$.k' = 1", "j->>'$.k' = '1'", "j = 'a'"),
    *("JSON_TYPE(j) = 'NULL'", "s REGEXP '^a'", "n BETWEEN d AND u", "NOT (s <> 'a')"),
]


def rules(db, **shapes):
    named = [{"from": {"schema": db, "table": table}, **shape} for table, shape in shapes.items()]
    return [*named, {"from": {"schema": db}}]


def meeting(task, table, where):
    task.sql("SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES'")
    return task.on().rows(f"SELECT id FROM {table} WHERE {where} ORDER BY 1")


@pytest.mark.full_after_first
@pytest.mark.parametrize(("seed", "count"), [(4, 12), *((seed, len(TERMS)) for seed in range(4))])
def test_the_target_has_what_a_select_on_the_source_gives(make_task, unique, seed, count):
    choose = random.Random(seed)
    terms = choose.sample(TERMS, count)
    if seed == 3:  # with this, the server copies the values into a table once more
        terms = [f"({a}) XOR z IS NULL" for a in terms]
    elif seed:
        terms = [
            f"({a}) {choose.choice(['AND', 'OR', 'XOR'])} NOT ({b})" for a, b in pairwise(terms)
        ]
    else:
        # The server builds another kind of temporary table for a condition that has a blob.
        terms += [f"({a}) XOR j IS NULL" for a in terms if a.startswith(("i ", "e ", "m ", "y "))]
    wheres = {f"t{n}": where for n, where in enumerate(terms)}
    task = make_task(tables=rules(unique, **{t: {"where": w} for t, w in wheres.items()}))

    def value(column):
        return choose.choice([*COLUMNS[column], "NULL"])

    def write(ids):
        task.sql("SET time_zone = '+02:00', sql_mode = ''")
        rows = ",".join(f"({n}, {', '.join(map(value, COLUMNS))})" for n in ids)
        changes = [
            f"SET {', '.join(f'{c[0]} = {value(c)}' for c in COLUMNS)} WHERE id = {n}"
            for n in choose.sample(range(ids.stop), 8)
        ]
        for table in wheres:
            task.sql("BEGIN", f"INSERT {table} VALUES {rows}")
            task.sql(*(f"UPDATE {table} {change}" for change in changes))
            task.sql(f"DELETE FROM {table} WHERE id = {ids.start}", "COMMIT")

    task.sql(*(f"CREATE TABLE {t} (id INT PRIMARY KEY, {', '.join(COLUMNS)})" for t in wheres))
    write(range(30))
    task.precheck()
    task.start().synced()
    write(range(30, 80))
    task.synced()
    wrong = [
        w for t, w in wheres.items() if task.rows(f"SELECT id FROM {t}") != meeting(task, t, w)
    ]
    assert wrong == []
    assert task.run.last.missing_rows == 0
    assert compare(task).outcome is tidb.OUTCOME_WITH_JSON


def test_rows_move_in_and_out_during_the_load_and_a_verification(make_task, unique, small_chunks):
    task = make_task(tables=rules(unique, t={"where": "v LIKE '%1'"}))
    task.create("t", 2000)
    with task.writing(lambda db, n: db.execute(f"UPDATE t SET v = {n} WHERE id % 97 = {n % 97}")):
        task.start().synced()
        assert compare(task).different_rows == 0
    assert task.synced().rows("TABLE t") == task.on().rows("SELECT * FROM t WHERE v LIKE '%1'")


def test_a_child_stays_without_its_parent_and_still_follows_every_cascade(make_task, unique):
    task = make_task(tables=rules(unique, p={"where": "v = 'in'"}, c={"where": "id < 4"}))
    cascade = "ON DELETE CASCADE ON UPDATE CASCADE"
    task.create("p")
    for child, parent in (("c", "p"), ("g", "c")):
        key = f"FOREIGN KEY (up) REFERENCES {parent} (id) {cascade}"
        task.sql(f"CREATE TABLE {child} (id INT PRIMARY KEY, up INT, {key})")
    task.sql("INSERT p VALUES (1, 'in'), (2, 'out'), (3, 'out'), (4, 'in')")
    task.sql(*(f"INSERT {table} SELECT id, id FROM p" for table in "cg"))
    task.start().synced()
    task.sql("UPDATE p SET v = 'out' WHERE id = 1", "UPDATE p SET id = 9 WHERE id = 3")
    task.sql("DELETE FROM p WHERE id IN (2, 4)")
    assert task.synced().rows("TABLE p") == []
    assert task.rows("SELECT * FROM c ORDER BY 1") == [(1, 1), (3, 9)]
    task.assert_same("g")


def test_an_edit_copies_again_and_a_dropped_column_stops_with_the_remedy(make_task, unique):
    task = make_task(tables=rules(unique, t={"where": "v > 'row 3'"}))
    task.create("t", 5)
    task.start().synced()
    task.restart(tables=rules(unique, t={"where": "v < 'row 3'"})).synced()
    assert task.rows("SELECT id FROM t") == [(1,), (2,)]
    task.sql("ALTER TABLE t DROP v")
    assert "`v`, which the rule's where uses" in task.failure().message
    task.restart(tables=rules(unique, t={"where": "id = 4"})).synced()
    assert task.rows("TABLE t") == [(4,)]


@pytest.mark.parametrize(
    ("where", "why"),
    [
        ("id IN (SELECT 1)", "subquery"),
        ("id IN (TABLE u)", "subquery"),
        ("1; DROP TABLE t", "one expression"),
        ("1) OR (1", "one expression"),
        ("t > NOW()", "NOW is not known"),
        ("t > now /* */ ()", "now is not known"),
        ("t > CURRENT_DATE", "CURRENT_DATE"),
        ("t > UNIX_TIMESTAMP()", "UNIX_TIMESTAMP"),
        ("/*! SLEEP(9) */", "SLEEP"),
        ("`mine`(id)", "`mine`"),
        ("id = @a", "@"),
        ("shop.f(id)", "without its table"),
        ("v = ‘a’", "‘"),
        ("v = 'open", "never closed"),
        ("-- nothing", "empty"),
    ],
)
def test_what_is_not_one_deterministic_expression_is_refused(where, why):
    with pytest.raises(Problem, match=rf"spec.tables\[0\].where .*{why}"):
        check_rule(TableRule.parse({"from": {"schema": "s"}, "where": where}), "spec.tables[0]")


def test_the_precheck_finds_a_condition_that_the_source_cannot_evaluate(make_task, unique):
    task = make_task(tables=rules(unique, t={"where": "stauts = 1 -- it's a typo"}))
    task.create("t")
    with pytest.raises(Problem, match="Unknown column 'stauts'"):
        task.precheck()


@pytest.mark.full
def test_rare_types_and_zero_dates_mean_the_same_in_the_sync(make_task, unique):
    cases = [
        ("DATETIME(3) NOT NULL", "0", "'2024-01-01'", "v IS NULL"),
        ("DATE NOT NULL", "0", "'2024-02-00'", "ISNULL(v) AND e = 2"),
        ("DATE NOT NULL", "0", "'2024-01-01'", "v IS NOT NULL AND v < '2024-01-01'"),
        ("BINARY(4)", "'a'", "'abcd'", "v = x'61000000'"),
        ("BIT(64)", "18446744073709551615", "1", "v > 5"),
        ("BIT(8)", "49", "1", "v = 49"),
        ("INT(4) ZEROFILL", "7", "70", "v = '7' AND LPAD(v + 0, 4, '0') LIKE '000%'"),
        ("FLOAT(7, 2)", "1.1", "2", "v = 1.1"),
        ("DOUBLE", "0.1e0 + 0.2e0", "0.3", "v > 0.3"),
        ("DECIMAL(65, 30)", "1.000000000000000000000000000001", "1", "v > 1"),
        ("TEXT CHARSET utf16", "'😀'", "'a'", "LENGTH(v) = 4"),
        ("VARCHAR(4) CHARSET cp932", "x'ED40'", "x'FA5C'", "HEX(v) = 'ED40'"),
        ("CHAR(3) CHARSET ucs2", "'A '", "'b'", "v = 'a' AND LENGTH(v) = 2"),
        (
            "TEXT COLLATE gbk_bin",
            "'a中'",
            "'A中'",
            "v = 'a中' OR v = 'B' COLLATE utf8mb4_general_ci",
        ),
        ("VARCHAR(4) COLLATE utf16_unicode_ci", "'ß'", "NULL", "v = 'ss'"),
        ("TIME(6)", "'-00:00:00.5'", "0", "v < 0"),
        ("DATE", "'2024-02-31'", "0", "DAY(v) = 31"),
        ("YEAR", "0", "2000", "v = 0"),
        ("ENUM('', 'a')", "1", "'bad'", "v + 0 = 1"),
    ]
    wheres = {f"t{n}": case[-1] for n, case in enumerate(cases)}
    task = make_task(tables=rules(unique, **{t: {"where": w} for t, w in wheres.items()}))
    task.sql("SET sql_mode = 'ALLOW_INVALID_DATES'")
    for table, (kind, *_) in zip(wheres, cases, strict=True):
        task.sql(f"CREATE TABLE {table} (id INT PRIMARY KEY, v {kind}, e ENUM('z', 'a'))")
    task.start().synced()
    for table, (_, one, other, _) in zip(wheres, cases, strict=True):
        task.sql(f"INSERT {table} VALUES (1, {one}, 'a'), (2, {other}, 'a')")
    task.synced()
    wrong = [
        w for t, w in wheres.items() if task.rows(f"SELECT id FROM {t}") != meeting(task, t, w)
    ]
    assert wrong == []


@pytest.mark.full
def test_a_zerofill_column_is_refused_as_text(make_task, unique):
    task = make_task(tables=rules(unique, t={"where": "zip LIKE '0%'"}))
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, zip INT(5) ZEROFILL)")
    with pytest.raises(Problem, match=r"Write `zip` \+ 0"):
        task.precheck()


@pytest.mark.full
@pytest.mark.parametrize("change", ["MODIFY v INT NOT NULL", "DROP v, RENAME COLUMN w TO v"])
def test_an_alter_that_changes_what_the_condition_sees_is_followed(make_task, unique, change):
    task = make_task(tables=rules(unique, t={"where": "v = 0"}))
    task.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, w INT)")
    task.sql("INSERT t VALUES (1, NULL, 0), (2, 0, 1)")
    task.start().synced()
    task.sql("SET sql_mode = ''", f"ALTER TABLE t {change}")
    assert task.synced().rows("SELECT id FROM t") == meeting(task, "t", "v = 0")


@pytest.mark.full
@pytest.mark.parametrize(
    "change", ["DELETE FROM p", "UPDATE p SET id = id + 5", "UPDATE c SET id = id + 5"]
)
def test_a_cascade_from_a_row_that_is_left_out_or_an_orphan_arrives(make_task, unique, change):
    task = make_task(tables=rules(unique, p={"where": "id = 1"}))
    cascade = "ON DELETE CASCADE ON UPDATE CASCADE"
    task.sql("CREATE TABLE p (id INT PRIMARY KEY, body TEXT NOT NULL, j JSON NOT NULL)")
    for child, parent in (("c", "p"), ("g", "c")):
        key = f"FOREIGN KEY (up) REFERENCES {parent} (id) {cascade}"
        task.sql(f"CREATE TABLE {child} (id INT PRIMARY KEY, up INT, {key})")
    task.sql("INSERT p VALUES (1, 'in', '1'), (2, 'out', '2')")
    task.sql(*(f"INSERT {table} SELECT id, id FROM p" for table in "cg"))
    task.start().synced()
    task.sql(change)
    task.assert_equal("c", "g")
    assert compare(task).outcome is tidb.OUTCOME_WITH_JSON
