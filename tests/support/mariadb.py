"""Debian's MariaDB, run as the sandbox runs MySQL."""

import subprocess

from dm_operator.sandbox.mysql import MySQLServer
from dm_operator.sandbox.programs import Bundle
from tests.support import debian

_LIBRARIES = ("libaio1", "libaio1t64", "libnuma1", "liburing2", "libpcre2-8-0")


class _Unpacked(Bundle):
    def _download(self, prefix, lock):
        debian.require_apt(self.title)
        debian.unpack(prefix, lambda exists: [*self.specs, *filter(exists, _LIBRARIES)])
        libraries = ":".join(map(str, prefix.glob("usr/lib/*-linux-gnu")))
        (prefix / "bin").mkdir(exist_ok=True)
        script = prefix / "bin" / "mysqld"
        script.write_text(
            f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" exec "{prefix}/usr/sbin/mariadbd" "$@" '
            f'"--basedir={prefix}/usr"\n'
        )
        script.chmod(0o755)


class MariaDBServer(MySQLServer):
    versions = {  # noqa: RUF012
        "mariadb": _Unpacked(name="mariadb", title="MariaDB", specs=("mariadb-server-core",))
    }

    def _defaults(self):
        return {
            "character-set-server": "utf8mb4",
            "innodb-buffer-pool-size": "32M",
            "innodb-log-file-size": "16M",
            "innodb-flush-log-at-trx-commit": 2,
            "innodb-use-native-aio": "OFF",
            "log-bin": "binlog",
            "log-slave-updates": None,
            "binlog-format": "ROW",
            "max-allowed-packet": "64M",
            "max-connections": 500,
            "skip-name-resolve": None,
        }

    def _initialise(self, directory, fixed):
        (data := directory / "data").mkdir(parents=True)
        scripts = self._bundle.prefix / "usr" / "share" / "mysql"
        sql = "CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n"
        for name in ("system_tables", "performance_tables", "system_tables_data"):
            sql += (scripts / f"mysql_{name}.sql").read_text()
        options = {"bootstrap": None, "innodb-log-file-size": "16M", **fixed}
        subprocess.run(
            self._mysqld(data, options), input=sql, text=True, capture_output=True, check=True
        )

    def _accounts_sql(self):
        root, dm = self.passwords["root"], self.passwords["dm"]
        return (
            "SET sql_log_bin = 0;\n"
            "DELETE FROM mysql.global_priv WHERE user <> 'mariadb.sys';\n"
            "FLUSH PRIVILEGES;\n"
            f"GRANT ALL ON *.* TO root IDENTIFIED BY '{root}' WITH GRANT OPTION;\n"
            "GRANT SELECT, REPLICATION SLAVE, BINLOG MONITOR, SLAVE MONITOR ON *.* "
            f"TO dm IDENTIFIED BY '{dm}';\n"
        )
