"""What is sent to each kind of server, as plain values."""

import pytest

from dm_operator.cutover import logins
from dm_operator.ledger.session import SETTINGS
from dm_operator.mysql.dialects import dialect_of
from dm_operator.mysql.position import GtidSet, Position
from dm_operator.mysql.schema import parse_create_table
from tests.servers.tidb import TIDB

HASH = "'*2470C0C06DEE42FD1618BB99005ADCA2EC9D1E19'"


@pytest.mark.parametrize(
    ("version", "name", "roles"),
    [
        ("8.4.2", "MySQL 8.4.2", ("source", "target")),
        ("8.0.36-28", "MySQL 8.0.36", ("source", "target")),
        ("5.7.44-log", "MySQL 5.7.44", ("source",)),
        ("5.6.51", "MySQL 5.6.51", ()),
        ("5.5.5-10.11.6-MariaDB-0+deb12u1-log", "MariaDB 10.11.6", ("source",)),
        ("11.4.2-MariaDB", "MariaDB 11.4.2", ("source",)),
        ("5.5.5-10.3.39-MariaDB", "MariaDB 10.3.39", ()),
        ("8.0.11-TiDB-v8.5.1", "TiDB 8.5.1", ("target",)),
        ("5.7.25-TiDB-v6.5.0", "TiDB 6.5.0", ()),
    ],
)
def test_a_server_is_known_by_its_handshake(version, name, roles):
    assert (str(dialect_of(version)), dialect_of(version).roles) == (name, roles)


def test_tidb_is_told_nothing_that_it_refuses():
    statement = TIDB.setting({**SETTINGS, "lc_time_names": 4, **TIDB.session})
    assert statement.startswith("SET names utf8mb4, sql_mode = 'STRICT_ALL_TABLES,")
    assert "tidb_txn_mode = 'pessimistic'" in statement
    for name in ("explicit_defaults_for_timestamp", "lc_time_names", "restrict_fk"):
        assert name not in statement
    assert TIDB.sql_mode("ANSI_QUOTES,TIME_TRUNCATE_FRACTIONAL") == "ANSI_QUOTES"


def test_tidbs_definition_reads_as_mysqls():
    body = "CREATE TABLE `t` (\n  `id` int{} NOT NULL AUTO_INCREMENT,\n  PRIMARY KEY (`id`){}\n) "
    tail = "ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin"
    its = body.format("(11)", " /*T![clustered_index] CLUSTERED */") + tail + " AUTO_INCREMENT=3"
    assert parse_create_table(f"{its} /*T![auto_id_cache] AUTO_ID_CACHE=1 */") == (
        parse_create_table(body.format("", "") + tail)
    )


@pytest.mark.parametrize(
    "shown",
    [
        f"CREATE USER `a``b`@`%` IDENTIFIED BY PASSWORD {HASH} ACCOUNT LOCK",
        f"CREATE USER `a`@`%` IDENTIFIED VIA mysql_native_password USING {HASH}",
        f"CREATE USER 'a'@'%' IDENTIFIED WITH 'mysql_native_password' AS {HASH} ACCOUNT UNLOCK",
        f"CREATE USER `a`@`%` IDENTIFIED WITH 'mysql_native_password' AS {HASH} "
        "PASSWORD HISTORY DEFAULT PASSWORD REQUIRE CURRENT DEFAULT",
    ],
)
def test_every_servers_account_comes_in_words_that_any_target_takes(shown):
    assert logins.login_of(shown) == (f" IDENTIFIED WITH 'mysql_native_password' AS {HASH}", "NONE")


def test_a_replica_need_not_remember_the_servers_that_wrote_long_ago():
    ours = Position("a.1", 4, GtidSet.parse("0-1-100,0-9-5,3-1-2"), "1")
    assert str(ours.gtids) == "0-1-100,0-9-5,3-1-2"
    assert Position("b.1", 4, GtidSet.parse("0-1-100,0-2-101,3-1-2"), "2").covers(ours)
    assert not Position("b.9", 4, GtidSet.parse("0-1-99,0-2-101,3-1-2"), "2").covers(ours)
    assert not Position("b.9", 4, GtidSet.parse("0-1-100"), "2").covers(ours)
