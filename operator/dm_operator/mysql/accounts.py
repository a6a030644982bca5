"""A server's accounts."""

import contextlib
from collections.abc import Collection
from itertools import product
from typing import NamedTuple, Self

from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.grants import like
from dm_operator.mysql.inspect import variables
from dm_operator.mysql.names import quote

_NO_SUCH_THREAD, _NOT_OWNER = 1094, 1095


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
    """The applications' accounts that have rights on any of the schemas."""
    return holders(server, grantees(server, schemas))


def grantees(server: Connection, schemas: Collection[str]) -> set[Account]:
    """The accounts and roles that were themselves granted rights on any of the schemas."""
    rights = "select_priv, insert_priv, update_priv, delete_priv, execute_priv"
    found = server.rows(f"SELECT user, host FROM mysql.user WHERE 'Y' IN ({rights})")
    for table in ("db", "tables_priv", "procs_priv"):
        rows = server.rows(f"SELECT DISTINCT user, host, db FROM mysql.{table}")
        found += [row[:2] for row in rows if any(like(row[2], schema) for schema in schemas)]
    return {Account(*row) for row in found}


def holders(server: Connection, accounts: Collection[Account]) -> list[Account]:
    """These and all that have one of them as a role, but for the server's own, root, and ours."""
    query = server.dialect.role_edges
    edges = [(Account(*row[:2]), Account(*row[2:])) for row in server.rows(query)] if query else []
    if mandatory := variables(server, "mandatory_roles").get("mandatory_roles"):
        edges += product(map(Account.parse, mandatory.split(",")), locked_accounts(server))
    found = {*accounts}
    while more := {holder for role, holder in edges if role in found} - found:
        found |= more
    return sorted(
        a
        for a in found - {current_account(server)}
        if not (
            a.user == "root" or a.user.startswith(("mysql.", "mariadb.")) or _is_bare(server, a)
        )
    )


def show_grants(server: Connection, account: Account) -> list[str]:
    name = quote(account.user) if _is_bare(server, account) else account.sql
    return [line for (line,) in server.rows(f"SHOW GRANTS FOR {name}")]


def _is_bare(server: Connection, account: Account) -> bool:
    """Whether it is a role and no account, as MariaDB's are."""
    return server.dialect.bare_roles and not account.host


def locked_accounts(server: Connection) -> dict[Account, bool]:
    """Every account, with whether it is locked."""
    rows = server.rows(server.dialect.locked_accounts)
    return {Account(user, host): bool(locked) for user, host, locked in rows}


def set_locked(server: Connection, accounts: Collection[Account], locked: bool) -> None:
    if accounts:
        names = ", ".join(account.sql for account in accounts)
        server.execute(f"ALTER USER IF EXISTS {names} ACCOUNT {'LOCK' if locked else 'UNLOCK'}")


def kill(server: Connection, session: int) -> bool:
    """Return whether it was still there. The process list hides one that is killed but at work.

    Amazon RDS and Azure let no account KILL another's session, but have a procedure for it.
    """
    try:
        server.execute(f"KILL {session}")
    except SqlError as error:
        if error.code == _NO_SUCH_THREAD:
            return False
        if not (error.code == _NOT_OWNER and (procedure := kill_procedure(server))):
            raise
        with contextlib.suppress(SqlError):  # it may have just gone, which the next call tells
            server.execute(f"CALL mysql.{procedure}({session})")
    dialect = server.dialect.target
    query = f"SELECT 1 FROM {dialect.sessions} WHERE id = {session}"
    return dialect.kill_confirms or bool(server.rows(query))


def kill_procedure(server: Connection) -> str | None:
    found: str | None = server.value(
        "SELECT routine_name FROM information_schema.routines "
        "WHERE routine_schema = 'mysql' AND routine_name IN ('rds_kill', 'az_kill')"
    )
    return found
