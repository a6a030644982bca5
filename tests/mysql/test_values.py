"""Every value reaches a copy byte for byte, through SELECT and through the binlog."""

import os
import random
from collections import Counter

import pytest

from dm_operator.mysql.binlog.stream import current_position
from dm_operator.mysql.connection import SqlError
from dm_operator.mysql.names import TableName
from dm_operator.mysql.values.select import RowReader
from tests.mysql.mirror import Mirror, schema_of, selected
from tests.support.edges import run_edges
from tests.support.random_tables import SEEDS, SESSION, RandomTable, document

ODD_SERVER = {
    "binlog_row_metadata": "FULL",
    "binlog_checksum": "NONE",
    "gtid_mode": "OFF",
    "default_time_zone": "-09:30",
    "character_set_server": "latin1",
    "init_connect": "SET NAMES gbk, sql_select_limit = 1, group_concat_max_len = 4",
    "sql_mode": "ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH",
}
COMPRESSED = "binlog_transaction_compression = ON"
PARTIAL_JSON = "binlog_row_value_options = 'PARTIAL_JSON'"


def assert_arrives(server, database, start):
    with Mirror(server, database) as mirror:
        mirror.sync(start)
        mirror.assert_equal()
        mirror.clear()
        mirror.load()
        mirror.assert_equal()


def fill_randomly(session, database, seed):
    rng = random.Random(seed)
    session.execute(SESSION)
    for number in range(12):
        table = RandomTable(rng, TableName(database, f"t`{number} é"), keyed=number % 3 > 0)
        for statement in [table.create_sql, *table.workload(15)]:
            session.execute(statement)


@pytest.mark.full_after_first
@pytest.mark.parametrize(
    "settings",
    [
        "binlog_row_image = FULL",
        f"{COMPRESSED}, {PARTIAL_JSON}, binlog_rows_query_log_events = ON",
        f"binlog_row_image = MINIMAL, {PARTIAL_JSON}",
        "binlog_row_image = NOBLOB",
    ],
)
def test_the_edges_arrive(source, session, unique, settings):
    start = current_position(session)
    session.execute(f"SET {settings}")
    run_edges(session, unique)
    assert_arrives(source, unique, start)


@pytest.mark.full
@pytest.mark.parametrize(
    ("version", "options"), [("8.4", ODD_SERVER), ("8.0", {}), ("9", {})], ids=["odd", "8.0", "9"]
)
def test_values_arrive_from_other_servers(start_mysql, version, options):
    server = start_mysql(version, options)
    with server.connect() as session:
        start = current_position(session)
        session.execute(f"SET {PARTIAL_JSON}")
        run_edges(session)
        session.execute(f"SET {COMPRESSED}")
        fill_randomly(session, "edges", seed=version)
        if version == "9":
            session.execute("CREATE TABLE v (v VECTOR(3), l TEXT CHARSET latin1, w VECTOR, u TEXT)")
            session.execute("INSERT INTO v VALUES (TO_VECTOR('[1.5,-0,3e30]'), 'é', NULL, 'é')")
            session.execute("UPDATE v SET w = TO_VECTOR('[0.1]')")
    assert_arrives(server, "edges", start)


@pytest.mark.full
@pytest.mark.parametrize("seed", SEEDS)
def test_random_rows_arrive_and_both_ways_spell_them_alike(source, session, unique, seed):
    start = current_position(session)
    fill_randomly(session, unique, seed)
    assert_arrives(source, unique, start)
    with Mirror(source, unique) as mirror, source.connect("dm") as reading:
        alive = {name: Counter() for name in mirror.schemas}
        for name, before, after in mirror.changes(start):
            if before:
                assert alive[name][before] > 0
                alive[name][before] -= 1
            if after:
                alive[name][after] += 1
        for name, schema in mirror.schemas.items():
            assert +alive[name] == Counter(selected(reading, name, schema))


@pytest.mark.full_after_first
@pytest.mark.parametrize("image", ["FULL", "MINIMAL"])
def test_partial_json_updates_arrive(source, session, unique, image):
    rng = random.Random(image)
    names = [f"j{number}" for number in range(9)]
    columns = ", ".join(f"{name} JSON" for name in names)
    session.execute(f"CREATE TABLE t (id INT PRIMARY KEY, g JSON AS (j0->'$.n'), {columns})")
    start = current_position(session)
    session.execute(f"SET {PARTIAL_JSON}, binlog_row_image = {image}")
    pad = "REPEAT('x', 900)"
    first = f"JSON_OBJECT('a', {pad}, 'é ]', {pad}, 'c', JSON_ARRAY({pad}, {pad}, 1.50), 'n', 1)"
    for row in range(20):
        session.execute(f"INSERT INTO t (id, {', '.join(names)}) VALUES ({row}{f', {first}' * 9})")
    paths = ["'$.a'", """'$."é ]"'""", "'$.c[0]'", "'$.c[last]'", "'$.c[7]'", "'$.new'"]
    for _ in range(60):
        changes = []
        for name in rng.sample(names, 3):
            value = name
            for path in rng.choices(paths, k=rng.randint(1, 3)):
                function = rng.choice(["JSON_SET", "JSON_REPLACE", "JSON_REMOVE"])
                new = f", {document(rng, 1)}" * (function != "JSON_REMOVE")
                value = f"{function}({value}, {path}{new})"
            changes.append(f"{name} = {value}")
        session.execute(f"UPDATE t SET {', '.join(changes)} WHERE id % 10 = {rng.randrange(10)}")
    assert_arrives(source, unique, start)
    with Mirror(source, unique) as mirror:
        values = [value for *_, after in mirror.changes(start) for value in after if value]
    assert any(value.startswith(b"JSON_REMOVE(JSON_REPLACE(") for value in values)


def test_json_keeps_what_its_text_hides(source, session, unique):
    kinds = ["TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB", "BINARY(3)", "BIT(17)", "YEAR"]
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(kinds))
    session.execute(f"CREATE TEMPORARY TABLE typed ({columns}, stamp TIMESTAMP(3), zero TIMESTAMP)")
    blob = "x'00FF275C', "
    session.execute(f"INSERT INTO typed VALUES ({blob * 4} x'FF', 65537, 2020, NOW(3), 0)")
    session.execute("CREATE TABLE t (dm_node JSON NOT NULL)")
    start = current_position(session)
    typed = [*(f"c{number}" for number in range(len(kinds))), "stamp", "zero"]
    plain = ["0.9999999999999999e0", "1.5", "5000000000", "CAST(1 AS UNSIGNED)"]
    plain += ["CAST(1 AS DECIMAL)", *(f"TIME'{hours}:59:59'" for hours in (31, 40, 64, -831, 838))]
    for value in typed + plain:
        for shape in ("CAST({} AS JSON)", "JSON_OBJECT('a', JSON_ARRAY(1.5e0, {0}), 'b', {0})"):
            session.execute(f"INSERT INTO t SELECT {shape.format(value)} FROM typed")
    session.execute(f"INSERT INTO t VALUES ({'JSON_ARRAY(' * 99}1.0{')' * 99})")
    session.execute("INSERT INTO t VALUES ()")
    session.execute("DELETE FROM t WHERE JSON_TYPE(dm_node) = 'BIT'")
    assert_arrives(source, unique, start)


def test_a_plain_document_stays_a_string(session, unique):
    session.execute("CREATE TABLE t (j JSON)")
    session.execute("""INSERT INTO t VALUES ('{"a": [1, 2.5, 9000000000, "2024-01-01"]}')""")
    table = TableName(unique, "t")
    assert selected(session, table, schema_of(session, table)) == [
        (b"""_utf8mb4'{"a": [1, 2.5, 9000000000, "2024-01-01"]}'""",)
    ]


@pytest.mark.full
def test_rows_over_16_mb_arrive(source, session, unique):
    session.execute("CREATE TABLE t (b LONGBLOB, j JSON, n INT)")
    start = current_position(session)
    session.execute("INSERT INTO t VALUES (REPEAT(x'00FF275C61626364', 5000000), NULL, 1)")
    session.execute("INSERT INTO t VALUES (NULL, JSON_ARRAY(REPEAT('é', 8500000), 1.0), 2)")
    session.execute("UPDATE t SET n = 3 WHERE n = 2")
    # Random bytes stay over 16 MB when compressed.
    session.execute(f"SET {COMPRESSED}")
    session.execute(b"INSERT INTO t VALUES (x'%b', NULL, 4)" % os.urandom(17 << 20).hex().encode())
    assert_arrives(source, unique, start)


def test_literals_convert_to_wider_types_and_other_charsets_or_fail(session, unique):
    session.execute(
        "CREATE TABLE t (l CHAR(3) CHARSET latin1, f FLOAT, b BIT(8), g TEXT CHARSET gbk)"
    )
    session.execute("INSERT INTO t VALUES ('Ã©€', 0.1, 65, '中')")
    session.execute("CREATE TABLE wide (l TEXT, f DOUBLE, b BIT(64), g TEXT CHARSET utf16)")
    session.execute("CREATE TABLE narrow (l TEXT CHARSET ascii, f DOUBLE, b BIT(64), g TEXT)")
    table = TableName(unique, "t")
    (row,) = selected(session, table, schema_of(session, table))
    session.execute("SET NAMES utf8mb4, sql_mode = 'STRICT_ALL_TABLES'")
    session.execute(b"INSERT INTO wide VALUES (%b)" % b",".join(row))
    assert session.rows("SELECT l, f, b + 0, g FROM wide") == [
        ("Ã©€", 0.10000000149011612, 65, "中")
    ]
    with pytest.raises(SqlError, match="Incorrect value for column"):
        session.execute(b"INSERT INTO narrow VALUES (%b)" % b",".join(row))


@pytest.fixture
def reader(session, unique):
    session.execute("CREATE TABLE t (n INT PRIMARY KEY)")
    session.execute("INSERT INTO t VALUES (1), (2), (3)")
    return RowReader(schema_of(session, TableName(unique, "t")))


def test_an_error_among_the_rows_is_raised_and_leaves_the_connection_usable(session, reader):
    query = f"SELECT {reader.select_list} FROM t"
    rows = reader.read(session, f"{query} WHERE (SELECT 1 FROM t u WHERE u.n <= t.n)")
    assert next(rows) == (b"1",)
    with pytest.raises(SqlError, match="more than 1 row"):
        next(rows)
    assert list(reader.read(session, query)) == [(b"1",), (b"2",), (b"3",)]


def test_an_abandoned_read_cannot_leak_rows_into_the_next_statement(session, reader):
    rows = reader.read(session, f"SELECT {reader.select_list} FROM t")
    next(rows)
    rows.close()
    with pytest.raises(SqlError):
        session.value("SELECT 1")


def test_a_cut_read_is_an_error_rather_than_a_short_table(session, reader):
    # More than the sockets' buffers hold.
    rows = reader.read(session, "SELECT REPEAT(t.n, 4000000) FROM t, t u, t v")
    next(rows)
    session.cut()
    with pytest.raises(SqlError) as caught:
        list(rows)
    assert caught.value.transient
