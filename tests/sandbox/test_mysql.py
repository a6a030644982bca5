import pytest

from dm_operator.mysql.connection import SqlError
from dm_operator.problem import Problem


def privileges(server):
    with server.connect("dm") as db:
        sql = "SELECT privilege_type FROM information_schema.user_privileges WHERE grantee = %s"
        return {row[0] for row in db.rows(sql, ["'dm'@'%'"])}


def test_the_source_account_has_only_the_documented_privileges(source):
    documented = {"SELECT", "REPLICATION SLAVE", "REPLICATION CLIENT"}
    assert privileges(source) == documented


def test_the_target_account_can_write_but_not_administer(target, unique):
    with target.connect("dm") as db:
        db.execute(f"CREATE DATABASE {unique}")
        db.execute(f"DROP DATABASE {unique}")
        with pytest.raises(SqlError, match="SUPER"):
            db.execute("SET sql_log_bin = 0")


def test_copies_of_the_template_are_different_servers(source, target):
    with source.connect() as one, target.connect() as other:
        for variable in ("@@server_uuid", "@@server_id"):
            assert one.value(f"SELECT {variable}") != other.value(f"SELECT {variable}")


def test_a_restart_or_a_crash_keeps_the_data_and_the_port(start_mysql):
    server = start_mysql(options={"binlog_row_image": "MINIMAL"})
    with server.connect() as db:
        settings = db.rows("SELECT @@gtid_mode, @@gtid_executed, @@binlog_row_image")
        assert settings == [("ON", "", "MINIMAL")]
        db.execute("CREATE DATABASE kept")
    for end in (server.stop, server.kill):
        end()
        with pytest.raises(SqlError, match="cannot reach"):
            server.connect()
        with server.start().connect("dm") as db:
            assert db.value("SHOW DATABASES LIKE 'kept'") == "kept"


def test_a_server_that_cannot_start_shows_its_log(start_mysql):
    with pytest.raises(Problem, match="unknown variable 'no-such-option=1'"):
        start_mysql(options={"no_such_option": 1})


@pytest.mark.full
@pytest.mark.parametrize("version", ["8.0", "9"])
def test_other_versions_run_beside_the_default(start_mysql, version):
    with start_mysql(version).connect("dm") as db:
        assert db.value("SELECT VERSION()").startswith(f"{version}.")
        assert db.value("SELECT @@collation_server") == "utf8mb4_0900_ai_ci"
