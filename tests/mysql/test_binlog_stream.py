"""Transactions, positions and failures, as a real source produces them."""

import dataclasses
import socket
import subprocess
import threading
import time

import pytest

from dm_operator.mysql.binlog.charsets import CHARACTER_BYTES, CHARSET_OF_COLLATION
from dm_operator.mysql.binlog.decoder import RowDecoder
from dm_operator.mysql.binlog.events import (
    Begin,
    Commit,
    XaOutcome,
    XaPrepare,
    XaStart,
)
from dm_operator.mysql.binlog.stream import BinlogStream, current_position
from dm_operator.mysql.names import TableName
from dm_operator.mysql.position import GtidSet, Position
from dm_operator.problem import Problem
from tests.mysql.mirror import events, scan, schema_of
from tests.support.waiting import eventually

by_gtid_and_by_file = pytest.mark.parametrize("by_gtid", [True, False], ids=["gtid", "file"])


@pytest.fixture(scope="module")
def server(start_module_mysql):
    """These tests rotate, purge and freeze it."""
    return start_module_mysql()


@pytest.fixture
def conn(server, unique):
    with server.connect() as conn:
        run(conn, f"CREATE DATABASE {unique}; USE {unique}; CREATE TABLE t (id INT PRIMARY KEY)")
        yield conn


def run(conn, script):
    for statement in script.split("; "):
        conn.execute(statement)


def here(conn, by_gtid=True):
    position = current_position(conn)
    return position if by_gtid else dataclasses.replace(position, gtids=None)


def shape(found):
    return " ".join(type(event).__name__ for event in found)


def drain(stream):
    while stream.read(60):
        pass


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("BEGIN; INSERT INTO t VALUES (1); DELETE FROM t; COMMIT", "Rows Rows Commit"),
        ("ALTER TABLE t ADD a INT", "Query Commit"),
        ("CREATE TABLE u (a INT) -- START TRANSACTION", "Query Commit"),
        ("CREATE TABLE u SELECT 1 AS a", "Query Rows Commit"),
        ("CREATE TABLE u SELECT * FROM t", "Query Commit"),
        ("BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; COMMIT", "Rows Query Commit"),
        ("SET binlog_format = STATEMENT, @a = 1; INSERT INTO t VALUES (@a)", "Query Commit"),
        (
            "XA START 'a'; INSERT INTO t VALUES (1); XA END 'a'; XA COMMIT 'a' ONE PHASE",
            "XaStart Rows Commit",
        ),
    ],
)
def test_a_transaction_has_one_beginning_and_one_end(server, conn, script, expected, compressed):
    start = here(conn)
    run(conn, f"SET binlog_transaction_compression = {compressed}; {script}")
    *inside, last = found = scan(server, start)
    assert shape(event for event, _ in found) == f"Begin {expected}"
    assert all(position.gtids == start.gtids for _, position in inside)
    assert last[1] == here(conn)
    assert found[0][0].gtid in last[1].gtids - start.gtids
    assert abs(found[0][0].timestamp - time.time()) < 600


@pytest.mark.parametrize("outcome", ["COMMIT", "ROLLBACK"])
def test_an_xa_outcome_names_what_was_prepared(server, conn, outcome):
    start, xid = here(conn), "x'00AB','b''',4294967299"
    run(conn, f"XA START {xid}; INSERT INTO t VALUES (1); XA END {xid}; XA PREPARE {xid}")
    conn.execute(f"XA {outcome} {xid}")
    _, started, _, prepared, _, decided, end = events(server, start)
    assert (started, prepared) == (XaStart(prepared.xid), XaPrepare(prepared.xid))
    assert (decided, end) == (XaOutcome(prepared.xid, outcome == "COMMIT"), Commit())


def test_a_logged_rollback_surfaces_and_ends_its_transaction(start_mysql):
    lax = start_mysql(options={"gtid_mode": "OFF", "enforce_gtid_consistency": "OFF"})
    with lax.connect() as conn:
        run(conn, "CREATE DATABASE d; USE d; SET binlog_format = STATEMENT")
        start = here(conn)
        run(conn, "BEGIN; CREATE TEMPORARY TABLE u (a INT); ROLLBACK")
        begin, _, rollback, end = events(lax, start)
    assert (begin.gtid, rollback.sql, end) == (None, b"ROLLBACK", Commit())


def test_load_data_in_statement_format_surfaces(server, conn, tmp_path):
    (tmp_path / "rows").write_text("1\n")
    conn.execute("SET GLOBAL local_infile = ON")
    start = here(conn)
    client = [server.program("mysql"), "--no-defaults", "--local-infile", "-uroot"]
    client += [f"-h{conn.endpoint.host}", f"-P{server.port}", conn.value("SELECT DATABASE()"), "-e"]
    script = f"SET binlog_format = STATEMENT; LOAD DATA LOCAL INFILE '{tmp_path}/rows' INTO TABLE t"
    subprocess.run([*client, script], check=True, env={"MYSQL_PWD": server.passwords["root"]})
    _, query, _ = events(server, start)
    assert query.sql.startswith(b"LOAD DATA")


def test_a_statement_carries_its_session(server, conn, unique):
    start = here(conn)
    conn.execute(
        "SET NAMES latin1, collation_server = gbk_bin, sql_mode = 'ANSI_QUOTES', "
        "time_zone = '+05:30', timestamp = 1700000000.25, foreign_key_checks = 0, "
        "auto_increment_increment = 3, auto_increment_offset = 2, lc_time_names = de_DE, "
        "explicit_defaults_for_timestamp = 0, default_collation_for_utf8mb4 = utf8mb4_general_ci"
    )
    conn.execute("INSERT INTO t VALUES (1)")
    sql = b'ALTER TABLE t ADD "\xe9" TIMESTAMP(6) DEFAULT NOW(6), ADD d DATETIME(6) DEFAULT NOW(6)'
    conn.execute(sql)
    _, rows, _, _, query, _ = events(server, start)
    assert not rows.foreign_key_checks
    assert (query.schema, query.sql) == (unique, sql)
    assert query.context == dataclasses.replace(
        query.context,
        timestamp=1700000000.25,
        sql_mode=4,
        client_collation=8,
        connection_collation=8,
        server_collation=87,
        time_zone="+05:30",
        lc_time_names=4,
        explicit_defaults_for_timestamp=False,
        default_collation_for_utf8mb4=45,
    )


@by_gtid_and_by_file
def test_a_stream_resumes_exactly_from_each_position(server, conn, by_gtid):
    start = here(conn, by_gtid)
    run(conn, "INSERT INTO t VALUES (1); FLUSH BINARY LOGS; CREATE TABLE u (a INT)")
    run(conn, "SET gtid_next = 'AUTOMATIC:some_tag'; INSERT INTO t VALUES (2)")
    run(conn, "SET GLOBAL binlog_checksum = NONE; INSERT INTO t VALUES (3)")
    run(conn, "SET gtid_next = 'AUTOMATIC', binlog_transaction_compression = ON")
    run(conn, "INSERT INTO t VALUES (4); SET GLOBAL binlog_checksum = CRC32; DELETE FROM t")
    found = scan(server, start)
    begins = [event for event, _ in found if isinstance(event, Begin)]
    ends = [position for event, position in found if isinstance(event, Commit)]
    assert [begin.gtid.origin.endswith(":some_tag") for begin in begins] == [0, 0, 1, 1, 0, 0]
    assert all(abs(begin.timestamp - time.time()) < 600 for begin in begins)
    assert ends[-1] == here(conn, by_gtid)
    for done, position in enumerate(ends, 1):
        assert [e for e in events(server, position) if isinstance(e, Begin)] == begins[done:]


@by_gtid_and_by_file
@pytest.mark.parametrize("script", ["DO 0", "FLUSH BINARY LOGS"])
def test_an_idle_stream_stands_where_the_source_does(server, conn, by_gtid, script):
    with server.connect("dm") as reading:
        stream = BinlogStream(reading, here(conn, by_gtid), heartbeat_seconds=0.2)
        assert not stream.accepted
        eventually(lambda: stream.read(0.05) or stream.accepted)
        conn.execute(script)
        eventually(lambda: stream.read(0.05) or stream.position, equals=here(conn, by_gtid))
        assert stream.read(0) is None


def test_streams_coexist_and_repeat_the_same_table_map(server, conn):
    with server.connect("dm") as first, server.connect("dm") as second:
        streams = [BinlogStream(reading, here(conn)) for reading in (first, second)]
        run(conn, "INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)")
        for stream in streams:
            found = [stream.read(60) for _ in range(6)]
            assert shape(found) == "Begin Rows Commit Begin Rows Commit"
            assert found[1].table is found[4].table


def test_polling_over_tls_never_blocks_or_strands_bytes(server, conn):
    start = here(conn)
    run(conn, "CREATE TABLE u (b LONGBLOB); INSERT INTO u VALUES (REPEAT('x', 1000000))")
    with server.connect("dm") as reading:
        assert reading.rows("SHOW STATUS LIKE 'Ssl_cipher'")[0][1]
        stream = BinlogStream(reading, start)

        def poll():
            while stream.read(0):
                pass
            return stream.position

        eventually(poll, equals=here(conn))


@by_gtid_and_by_file
def test_a_purged_position_names_the_remedy(server, conn, by_gtid):
    start = here(conn, by_gtid)
    run(conn, "INSERT INTO t VALUES (1); FLUSH BINARY LOGS")
    eventually(
        lambda: (
            conn.execute(f"PURGE BINARY LOGS TO '{here(conn).file}'")
            or len(conn.rows("SHOW BINARY LOGS"))
        ),
        equals=1,
    )
    with pytest.raises(Problem, match=r"reload\.serial") as caught:
        scan(server, start)
    assert (caught.value.reason, caught.value.transient) == ("BinlogPurged", False)


def test_a_position_that_the_source_never_reached_is_refused(server, conn):
    now, uuid = here(conn), conn.value("SELECT @@server_uuid")
    ahead = now.gtids | GtidSet.parse(f"{uuid}:999999999")
    for start in (Position("", 0, ahead), Position(now.file, 10**9), Position("other.000001", 4)):
        with server.connect("dm") as reading, pytest.raises(Problem) as caught:
            drain(BinlogStream(reading, start))
        assert caught.value.reason == "BinlogPurged", caught.value


def test_a_start_inside_a_transaction_or_an_event_is_refused(server, conn):
    start = here(conn, by_gtid=False)
    conn.execute("INSERT INTO t VALUES (1)")
    listed = conn.rows(f"SHOW BINLOG EVENTS IN '{start.file}' FROM {start.offset}")
    for offset in [start.offset + 1, *(row[1] for row in listed[1:])]:
        with pytest.raises(Problem, match=f"{start.file}:{offset}") as caught:
            scan(server, Position(start.file, offset))
        assert not caught.value.transient


def test_a_transaction_without_a_gtid_stops_a_stream_that_follows_gtids(server, conn):
    start = here(conn)
    by_file = dataclasses.replace(start, gtids=None)
    conn.execute("SET GLOBAL gtid_mode = ON_PERMISSIVE")
    try:
        conn.execute("INSERT INTO t VALUES (0)")
        run(conn, "SET gtid_next = ANONYMOUS; INSERT INTO t VALUES (1); SET gtid_next = AUTOMATIC")
        assert here(conn).gtids is None
        assert events(server, by_file)[3].gtid is None
    finally:
        conn.execute("SET GLOBAL gtid_mode = ON")
    for position, remedy in [(start, "reload.serial"), (by_file, "ON_PERMISSIVE")]:
        with server.connect("dm") as reading, pytest.raises(Problem) as caught:
            drain(BinlogStream(reading, position))
        assert (caught.value.reason, caught.value.transient) == ("GTIDModeChanged", False)
        assert remedy in caught.value.message
    # No later stream by GTID could get past it in this file.
    conn.execute("FLUSH BINARY LOGS")


def test_a_bell_ends_one_wait_and_loses_no_event(server, conn):
    bell, clapper = socket.socketpair()
    with bell, clapper, server.connect("dm") as reading:
        stream = BinlogStream(reading, here(conn), bell=bell)
        clapper.send(b"!")
        assert stream.read(3600) is None
        conn.execute("CREATE TABLE rung (id INT)")
        assert shape([stream.read(3600)]) == "Begin"


def test_a_silent_source_is_noticed(server, conn):
    with server.connect("dm") as reading:
        stream = BinlogStream(reading, here(conn), heartbeat_seconds=0.02)
        server.freeze()
        try:
            with pytest.raises(Problem, match="heartbeat") as caught:
                drain(stream)
        finally:
            server.thaw()
    assert caught.value.transient


@pytest.mark.parametrize("how", ["cut", "kill"])
def test_a_lost_connection_is_transient_and_stays_lost(server, conn, how):
    with server.connect("dm") as reading:
        stream = BinlogStream(reading, here(conn))
        ender = threading.Thread(
            target=reading.cut if how == "cut" else lambda: conn.execute(f"KILL {reading.id}")
        )
        ender.start()
        for _ in range(2):
            with pytest.raises(Problem) as caught:
                drain(stream)
            assert caught.value.transient
        ender.join()


@pytest.mark.parametrize(
    ("logged", "known"),
    [
        ("a INT", "a INT, b INT"),
        ("a INT, b INT", "a INT"),
        ("a INT", "a BIGINT"),
        ("y YEAR, a INT", "y YEAR, a INT UNSIGNED"),
        ("a VARCHAR(5)", "a VARCHAR(6)"),
        ("a CHAR(255)", "a CHAR(191)"),
        ("a TEXT", "a TEXT CHARSET latin1"),
        ("a BINARY(4)", "a CHAR(4) CHARSET ascii"),
        ("a DECIMAL(9,2)", "a DECIMAL(9,3)"),
        ("a DATETIME(3)", "a DATETIME(4)"),
        ("a ENUM('x')", "a SET('x')"),
    ],
)
def test_rows_are_not_read_with_another_schema(server, conn, unique, logged, known):
    run(conn, f"CREATE TABLE logged ({logged}); CREATE TABLE known ({known})")
    start = here(conn)
    conn.execute("INSERT INTO logged VALUES ()")
    _, rows, _ = events(server, start)
    with pytest.raises(Problem) as caught:
        RowDecoder(rows.table, schema_of(conn, TableName(unique, "known")))
    assert caught.value.reason == "SchemaMismatch"


def test_the_charsets_are_the_servers(conn):
    listed = "SELECT {} FROM information_schema.{}"
    collations = dict(conn.rows(listed.format("id, character_set_name", "collations")))
    assert collations.items() <= CHARSET_OF_COLLATION.items()
    sizes = dict(conn.rows(listed.format("character_set_name, maxlen", "character_sets")))
    assert sizes == CHARACTER_BYTES
