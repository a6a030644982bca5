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
    "innodb-redo-log-capacity": "16M",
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
    "mysqlx": "OFF",
    "skip-name-resolve": None,
    "secure-file-priv": "NULL",
}
# A data directory keeps the values that it was initialised with.
_FIXED_AT_BIRTH = ("lower-case-table-names", "innodb-page-size")


class MySQLServer(Process):
    """`options` override mysqld's: `{"gtid_mode": "OFF", "skip-log-bin": None}`.

    `stop()` and `start()` keep the data and the port; `kill()` is a crash.
    """

    def __init__(
        self,
        directory: Path,
        *,
        name: str = "mysql",
        role: Role = "source",
        version: str = "8.4",
        options: Options | None = None,
    ) -> None:
        if version not in MYSQL:
            raise Problem(
                "UnknownVersion", f"there is no MySQL {version!r}. Use one of {', '.join(MYSQL)}."
            )
        self.role = role
        self.version = version
        self.port = reserve_port()
        self.passwords = {user: secrets.token_hex(12) for user in ("root", "dm")}
        self.data = directory / "data"
        self._bundle = MYSQL[version]
        self._accounts = directory / "accounts.sql"
        self._options: Options = {
            **_SMALL,
            **_DEFAULTS,
            "server-id": self.port,
            **{key.replace("_", "-"): value for key, value in (options or {}).items()},
            "bind-address": LOOPBACK,
            "port": self.port,
            # Relative, because a socket's path may not exceed about 100 bytes.
            "socket": "mysql.sock",
            "init-file": str(self._accounts),
        }
        super().__init__(name, _mysqld(self._bundle, self.data, self._options), directory=directory)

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
            shutil.copytree(_template(self._bundle, self._options), self.data)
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
        return (
            "SET sql_log_bin = 0;\n"
            "RENAME USER root@localhost TO root;\n"
            f"ALTER USER root IDENTIFIED BY '{root}';\n"
            f"CREATE USER dm IDENTIFIED WITH caching_sha2_password BY '{dm}';\n"
            f"GRANT {PRIVILEGES[self.role]} ON *.* TO dm;\n"
        )


def _mysqld(bundle: Bundle, data: Path, options: Options) -> list[str]:
    return [
        str(bundle.program("mysqld")),
        "--no-defaults",
        f"--basedir={bundle.prefix}",
        f"--datadir={data}",
        # mysqld deletes stale temporary files at start, another server's included.
        f"--tmpdir={data.parent}",
        *(["--user=root"] if os.geteuid() == 0 else []),
        *(f"--{key}" if value is None else f"--{key}={value}" for key, value in options.items()),
    ]


def _template(bundle: Bundle, options: Options) -> Path:
    fixed = {key: options[key] for key in _FIXED_AT_BIRTH if key in options}

    def initialise(directory: Path, lock: int) -> None:
        data = directory / "data"
        command = _mysqld(bundle, data, {**_SMALL, **fixed, "initialize-insecure": None})
        with Process("mysqld-initialize", command, directory=directory) as process:
            if process.wait():
                process.check()
        # It holds the server's UUID, which each copy must make for itself.
        (data / "auto.cnf").unlink()

    name = "-".join(["template", *(f"{key}={value}" for key, value in fixed.items())])
    return build_once(bundle.install() / name, initialise) / "data"
