"""A small MySQL server on loopback, with a `dm` account that has only the documented privileges.

Initialising takes seconds and copying a fraction of one, so servers start from a cached template.
"""

import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from dm_operator.mysql.connection import Connection, Endpoint, SqlError
from dm_operator.problem import Problem
from dm_operator.sandbox.ports import LOOPBACK, reserve_port
from dm_operator.sandbox.process import Process
from dm_operator.sandbox.programs import MYSQL, Bundle, build_once

Role = Literal["source", "target"]
Options = Mapping[str, str | int | None]

PRIVILEGES: Mapping[Role, str] = {
    "source": "SELECT, REPLICATION SLAVE, REPLICATION CLIENT",
    "target": "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX, REFERENCES",
}

_SMALL: Options = {
    "innodb-buffer-pool-size": "32M",
    "innodb-doublewrite": "OFF",
    "innodb-flush-log-at-trx-commit": 2,
    "innodb-use-native-aio": "OFF",
    "sync-binlog": 0,
    "performance-schema": "OFF",
}
_DEFAULTS: Options = {
    # As in Oracle's builds; conda-forge compiles in other defaults.
    "character-set-server": "utf8mb4",
    "gtid-mode": "ON",
    "enforce-gtid-consistency": "ON",
    "max-connections": 500,
    "skip-name-resolve": None,
    "secure-file-priv": "NULL",
}
_SINCE_8: Options = {"innodb-redo-log-capacity": "16M", "mysqlx": "OFF"}
_BEFORE_8: Options = {"log-bin": "binlog", "log-slave-updates": None, "max-allowed-packet": "64M"}
# A data directory keeps the values that it was initialised with.
_FIXED_AT_BIRTH = ("lower-case-table-names", "innodb-page-size")


class MySQLServer(Process):
    """`options` override mysqld's: `{"gtid_mode": "OFF", "skip-log-bin": None}`.

    `stop()` and `start()` keep the data and the port; `kill()` is a crash.
    """

    versions: Mapping[str, Bundle] = MYSQL

    def __init__(
        self,
        directory: Path,
        *,
        name: str = "mysql",
        role: Role = "source",
        version: str = "8.4",
        options: Options | None = None,
    ) -> None:
        if version not in self.versions:
            raise Problem(
                "UnknownVersion",
                f"there is no MySQL {version!r}. Use one of {', '.join(self.versions)}.",
            )
        self.role = role
        self.version = version
        self.port = reserve_port()
        self.passwords = {user: secrets.token_hex(12) for user in ("root", "dm")}
        self.data = directory / "data"
        self._bundle = self.versions[version]
        self._accounts = directory / "accounts.sql"
        self._options: Options = {
            **self._defaults(),
            "server-id": self.port,
            **{key.replace("_", "-"): value for key, value in (options or {}).items()},
            "bind-address": LOOPBACK,
            "port": self.port,
            # Relative, because a socket's path may not exceed about 100 bytes.
            "socket": "mysql.sock",
            "init-file": str(self._accounts),
        }
        super().__init__(name, self._mysqld(self.data, self._options), directory=directory)

    def endpoint(self, user: str = "root") -> Endpoint:
        return Endpoint(host=LOOPBACK, port=self.port, user=user, password=self.passwords[user])

    def connect(self, user: str = "root") -> Connection:
        return Connection(self.endpoint(user), self.role)

    @property
    def authority(self) -> str:
        """The PEM certificate of the authority that MySQL made for itself."""
        return (self.data / "ca.pem").read_text()

    def program(self, name: str) -> Path:
        """A client of the same version: `mysql`, `mysqldump` or `mysqlbinlog`."""
        return self._bundle.program(name)

    def launch(self) -> Self:
        if not self.data.exists():
            shutil.copytree(self._template(), self.data)
            self._accounts.write_text(self._accounts_sql())
        return super().launch()

    def start(self) -> Self:
        super().start()
        # A restart must keep what has been done to the accounts since.
        self._accounts.write_text("")
        return self

    def ready(self) -> bool:
        try:
            self.connect().close()
        except SqlError:
            return False
        return True

    def _accounts_sql(self) -> str:
        root, dm = self.passwords["root"], self.passwords["dm"]
        plugin = "WITH caching_sha2_password" * (self.version != "5.7")
        return (
            "SET sql_log_bin = 0;\n"
            "RENAME USER root@localhost TO root;\n"
            f"ALTER USER root IDENTIFIED BY '{root}';\n"
            f"CREATE USER dm IDENTIFIED {plugin} BY '{dm}';\n"
            f"GRANT {PRIVILEGES[self.role]} ON *.* TO dm;\n"
        )

    def _defaults(self) -> Options:
        return {**_SMALL, **_DEFAULTS, **(_BEFORE_8 if self.version == "5.7" else _SINCE_8)}

    def _mysqld(self, data: Path, options: Options) -> list[str]:
        return [
            str(self._bundle.program("mysqld")),
            "--no-defaults",
            f"--basedir={self._bundle.prefix}",
            f"--datadir={data}",
            # mysqld deletes stale temporary files at start, another server's included.
            f"--tmpdir={data.parent}",
            *(["--user=root"] if os.geteuid() == 0 else []),
            *(
                f"--{key}" if value is None else f"--{key}={value}"
                for key, value in options.items()
            ),
        ]

    def _template(self) -> Path:
        fixed = {key: self._options[key] for key in _FIXED_AT_BIRTH if key in self._options}
        name = "-".join(["template", *(f"{key}={value}" for key, value in fixed.items())])
        place = self._bundle.install() / name
        return build_once(place, lambda directory, _: self._initialise(directory, fixed)) / "data"

    def _initialise(self, directory: Path, fixed: Options) -> None:
        data, sized = directory / "data", {} if self.version == "5.7" else _SINCE_8
        command = self._mysqld(data, {**_SMALL, **sized, **fixed, "initialize-insecure": None})
        with Process("mysqld-initialize", command, directory=directory) as process:
            if process.wait():
                process.check()
        # It holds the server's UUID, which each copy must make for itself.
        (data / "auto.cnf").unlink()
