"""Finding the application's sessions on a server, and ending them.

While a session is inside a trigger or a routine, the process list shows it under the definer's
name. So one that runs a statement under such a name is watched until it is seen outside of it.
"""

import time
from collections.abc import Collection

from dm_operator.cutover.servers import AdminSessions
from dm_operator.mysql.accounts import kill
from dm_operator.mysql.connection import Connection

_LOGIN_SECONDS = 0.05
_LOGGING_IN = "unauthenticated user"


def definers(server: Connection) -> set[str]:
    rows = server.rows(
        "SELECT definer FROM information_schema.routines WHERE security_type = 'DEFINER'"
    ) + server.rows("SELECT definer FROM information_schema.triggers")
    return {definer.rpartition("@")[0] for (definer,) in rows}


def wait_until_known(sessions: AdminSessions, name: str, definers: Collection[str]) -> None:
    """Before the freeze, so that a long statement does not prolong it."""
    _, unknown = _listed(sessions[name], definers)

    def why() -> str | None:
        nonlocal unknown
        users, masked = _listed(sessions[name], definers)
        unknown &= masked
        return _unknown(min(unknown), users[min(unknown)]) if unknown else None

    sessions.wait(name, why)


def end(
    sessions: AdminSessions, name: str, users: Collection[str], definers: Collection[str]
) -> None:
    """Of accounts that are locked. A session that has gone has committed or rolled back.

    A login that began before the lock can still succeed, so it is ended too if it takes long.
    """
    server, patience = sessions[name], time.monotonic() + _LOGIN_SECONDS
    unknown = set(_listed(server, definers)[0])
    ending: dict[int, str] = {}

    def why() -> str | None:
        nonlocal ending, unknown
        listed, masked = _listed(server, definers)
        left = {s: user for s, user in listed.items() if s in unknown or user in users}
        doomed = {*users, _LOGGING_IN} if time.monotonic() > patience else users
        ending |= {session: user for session, user in left.items() if user in doomed}
        unknown = {s for s, user in left.items() if user == _LOGGING_IN or s in masked} - {*ending}
        ending = {session: user for session, user in ending.items() if kill(server, session)}
        for session, user in ending.items():
            return f"session {session} of {user} is rolling back a long transaction"
        return _unknown(min(unknown), left[min(unknown)]) if unknown else None

    sessions.wait(name, why)


def _listed(server: Connection, definers: Collection[str]) -> tuple[dict[int, str], set[int]]:
    """Each other session's user, and those sessions whose user may be another."""
    rows = server.rows(
        "SELECT id, user, command IN ('Query', 'Execute') "
        f"FROM {server.dialect.target.sessions} WHERE id != CONNECTION_ID()"
    )
    masked = {session for session, user, busy in rows if busy and user in definers}
    return {session: user or _LOGGING_IN for session, user, _ in rows}, masked


def _unknown(session: int, user: str) -> str:
    if user == _LOGGING_IN:
        return "someone is logging in"
    return (
        f"session {session} runs a long statement as {user}, and may be the application's, inside "
        "a routine of that definer. Let it end"
    )
