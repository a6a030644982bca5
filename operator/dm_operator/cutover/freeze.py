"""Keeping the application off a server, and putting back exactly what was there."""

import time
from collections.abc import Collection

from dm_operator.api.cutover_record import Closure
from dm_operator.cutover import clients
from dm_operator.cutover.servers import AdminSessions
from dm_operator.mysql.accounts import Account, kill, locked_accounts, set_locked
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.grants import Grants
from dm_operator.mysql.inspect import variables
from dm_operator.mysql.names import TableName
from dm_operator.mysql.objects import Kind, Named
from dm_operator.mysql.programs import read_programs

EXEMPTION = "CONNECTION_ADMIN"
"""The least privilege that lets an account write under read_only."""

# information_schema.innodb_trx is refreshed only for a reader who has waited longer than 0.1 s.
_TRANSACTIONS_SECONDS = 0.12


def read_only(server: Connection) -> tuple[bool, bool]:
    found = variables(server, "read_only", "super_read_only")
    return found["read_only"] == "ON", found.get("super_read_only") == "ON"


def set_read_only(server: Connection, plain: bool, strict: bool) -> None:
    """Raising it waits for the commits and the writing statements under way, however long."""
    if read_only(server) != (plain, strict):
        server.execute("SET lock_wait_timeout = 86400")
        if server.dialect.variable("super_read_only"):
            server.execute(f"SET GLOBAL super_read_only = {strict:d}")
        server.execute(f"SET GLOBAL read_only = {plain:d}, SESSION lock_wait_timeout = 1")


def unlocked(server: Connection, accounts: Collection[Account]) -> tuple[Account, ...]:
    known = locked_accounts(server) if accounts else {}
    return tuple(sorted({account for account in accounts if known.get(account) is False}))


def set_events(server: Connection, names: Collection[TableName], enabled: bool) -> None:
    wanted = {Named(Kind.EVENT, name) for name in names}
    for event in read_programs(server, lambda named, _: named in wanted).values() if names else ():
        if event.enabled != enabled:
            event.set_enabled(server, enabled)


def quiesce(sessions: AdminSessions, name: str, closure: Closure, users: Collection[str]) -> None:
    """Before the freeze, while it costs the application nothing, wait for what would hold it up.

    The transactions of `users` are not waited for, since their sessions will be ended.
    """
    server = sessions[name]
    set_events(server, closure.events, False)
    time.sleep(_TRANSACTIONS_SECONDS)
    older = {key for key, (_, user) in _writing(server).items() if user not in users}
    schemas = {event.schema for event in closure.events}
    if users or closure.accounts:
        clients.wait_until_known(sessions, name, clients.definers(server))

    def why() -> str | None:
        for key, (session, user) in _writing(server).items() if older else ():
            if key in older and session:
                return f"session {session} of {user} has a long transaction open. Let it end"
        running = "SELECT db FROM information_schema.processlist WHERE command = 'Connect'"
        if schemas.intersection(db for (db,) in server.rows(running)):
            return "an event is still running"
        return prepared(server)

    sessions.wait(name, why, _TRANSACTIONS_SECONDS)


def prepared(server: Connection) -> str | None:
    """Such a transaction has been promised, and could commit at any time."""
    found = server.rows(server.dialect.prepared_xa)
    return (
        f"the XA transaction {found[0][3]} is prepared. Commit it, or roll it back"
        if found
        else None
    )


def close(
    sessions: AdminSessions, name: str, closure: Closure, accounts: Collection[Account]
) -> None:
    """Afterwards no transaction of the application can commit. `accounts` has those locked
    before."""
    server = sessions[name]
    if users := {account.user for account in (*accounts, *closure.accounts)}:
        definers = clients.definers(server)
        set_locked(server, closure.accounts, True)
        clients.end(sessions, name, users, definers)
    if closure.read_only:
        sessions.waiting_for[name] = (
            "a long transaction or a table lock keeps it from going read-only"
        )
        set_read_only(server, True, True)


def admit_stream(sessions: AdminSessions, name: str, closure: Closure) -> None:
    """Let privileged accounts write again, once no transaction from before the freeze is left."""
    server = sessions[name]
    if closure.read_only:
        if read_only(server)[1]:
            time.sleep(_TRANSACTIONS_SECONDS)
            for session, _ in _writing(server).values():
                kill(server, session)
        set_read_only(server, True, False)
    if closure.exempt:
        server.execute(f"GRANT {EXEMPTION} ON *.* TO {closure.exempt.sql}")


def keep_closed(sessions: AdminSessions, name: str, closure: Closure, *, streamed: bool) -> None:
    """A server that restarts forgets read_only. `streamed` is for one that a stream writes to."""
    if closure.read_only and not read_only(sessions[name])[0]:
        set_read_only(sessions[name], True, not streamed)


def reopen(server: Connection, closure: Closure, events: Collection[TableName]) -> float:
    """Return when the application could write again."""
    if closure.read_only and read_only(server)[1]:
        set_read_only(server, True, False)
    if closure.exempt and Grants.of(server, closure.exempt).lacks([EXEMPTION]) == []:
        server.execute(f"REVOKE {EXEMPTION} ON *.* FROM {closure.exempt.sql}")
    set_locked(server, closure.accounts, False)
    plain, strict = closure.read_only or (False, False)
    if closure.read_only:
        set_read_only(server, plain, False)
    opened = time.time()
    set_events(server, events, True)
    if strict:
        set_read_only(server, True, True)
    return opened


def _writing(server: Connection) -> dict[str, tuple[int, str]]:
    """The session and the user of each transaction that has changed a row."""
    rows = server.rows(
        "SELECT t.trx_id, p.id, p.user FROM information_schema.innodb_trx t "
        "JOIN information_schema.processlist p ON p.id = t.trx_mysql_thread_id "
        "WHERE t.trx_rows_modified > 0"
    )
    return {key: (session, user) for key, session, user in rows}
