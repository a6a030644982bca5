"""A server's accounts."""

from collections.abc import Collection
from typing import NamedTuple, Self

from dm_operator.mysql.connection import Connection
from dm_operator.mysql.grants import like
from dm_operator.mysql.names import quote


class Account(NamedTuple):
    user: str
    host: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """`app@%`, with or without quotes. Without a host, it is %."""
        user, at, host = text.strip().rpartition("@")
        return cls(*(part.strip("'\"`") for part in ((user, host) if at else (host, "%"))))

    @property
    def sql(self) -> str:
        return f"{quote(self.user)}@{quote(self.host)}"

    def __str__(self) -> str:
        return f"{self.user}@{self.host}"


def current_account(server: Connection) -> Account:
    return Account(*server.value("SELECT CURRENT_USER()").rpartition("@")[::2])


def accounts_using(server: Connection, schemas: Collection[str]) -> list[Account]:
    """Those with rights on any of the schemas, but for the server's own, root, and ours."""
    found = server.rows("SELECT user, host FROM mysql.user WHERE 'Y' IN (select_priv, insert_priv)")
    for table in ("db", "tables_priv", "procs_priv"):
        rows = server.rows(f"SELECT DISTINCT user, host, db FROM mysql.{table}")
        found += [row[:2] for row in rows if any(like(row[2], schema) for schema in schemas)]
    accounts = {Account(*row) for row in found} - {current_account(server)}
    return sorted(
        a for a in accounts if a.user != "root" and not a.user.startswith(("mysql.", "mariadb."))
    )
