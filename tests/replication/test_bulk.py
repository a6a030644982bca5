"""A load by LOAD DATA stores what INSERT would, and hides nothing that INSERT would refuse."""

import pytest

from dm_operator.replication.apply.writer import Writer
from tests.servers import tidb

pytestmark = pytest.mark.skipif(bool(tidb.CHOICE), reason="TiDB is loaded by INSERT")

TEXTS = ["''", "'NULL'", r"'\\N'", r"'a\\'", "''''", "''',1'", r"'''\n'", r"'\0\r\Z'", "'é '"]
COLUMNS = {
    "VARCHAR(9)": [*TEXTS, "'😀'"],
    "TEXT CHARSET latin1": TEXTS,
    "VARCHAR(9) CHARSET gbk": ["_gbk x'955C27'", "_gbk x'955C'"],
    "CHAR(9) CHARSET utf16": [*TEXTS, "'尧'"],
    "BINARY(5)": [*TEXTS, "x'FF5C'"],
    "ENUM('2', '1', 'NULL')": ["1", "2", "3"],
    "SET('2', '1')": ["0", "1", "2", "3"],
    "YEAR": ["0", "2000"],
    "BIT(64)": ["0", "49", "~0"],
    "BIGINT UNSIGNED": ["0", "~0"],
    "FLOAT": ["-0e0", "1.2345678", "1.4e-45"],
    "DOUBLE": ["-0e0", "0.1e0", "1.7976931348623157e308", "5e-324"],
    "DATETIME(6)": ["0", "'2022-11-00 01:02:03.000004'"],
    "TIME(2)": ["'-00:00:00.01'"],
}


def test_awkward_values_need_no_insert(make_task, unique, monkeypatch):
    monkeypatch.setattr(Writer, "load", lambda *_: pytest.fail("it fell back to INSERT"))
    task = make_task(mode="Full")
    task.sql("SET sql_mode = ''")
    for number, (kind, values) in enumerate(COLUMNS.items()):
        rows = ", ".join(f"({value})" for value in (*values, "NULL"))
        task.sql(f"CREATE TABLE t{number} (v {kind})", f"INSERT t{number} VALUES {rows}")
    task.start().finished()
    task.assert_same()


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        (", CHECK (id <> 2))", "ApplyFailed"),
        (", UNIQUE (v(3)))", "DuplicateKey"),
        (", own INT NOT NULL)", "ApplyFailed"),
        (") PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (3))", "ApplyFailed"),
    ],
)
def test_a_row_that_it_would_skip_or_fill_in_stops_the_load(task, rest, reason):
    task.create("t", 3)
    task.downstream(f"CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(40){rest}")
    assert task.start().failure().reason == reason
    assert task.rows("TABLE t") == []


def test_a_target_that_asks_for_a_file_gets_none(task, tmp_path):
    (secret := tmp_path / "token").write_text("secret\n")
    task.downstream("CREATE TABLE t (v TEXT)")
    with task.target.connect("dm") as target, pytest.raises(RuntimeError, match="LOAD_LOCAL"):
        target.execute(f"LOAD DATA LOCAL INFILE '{secret}' INTO TABLE {task.db}.t")
    assert task.rows("TABLE t") == []
