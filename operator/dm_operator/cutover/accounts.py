"""Bringing accounts and their roles to the target. Until it opens, they can only read there."""

import contextlib
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from dm_operator.api.routing import SYSTEM_SCHEMAS
from dm_operator.cutover import logins
from dm_operator.cutover.freeze import EXEMPTION
from dm_operator.cutover.references import Names
from dm_operator.ledger import locks
from dm_operator.ledger.locks import lock_name
from dm_operator.mysql.accounts import (
    Account,
    grantees,
    holders,
    locked_accounts,
    set_locked,
    show_grants,
)
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.grants import like
from dm_operator.mysql.inspect import variables
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.objects import Named
from dm_operator.mysql.tokens import Cursor, literal, scan, text_of
from dm_operator.problem import Problem

_READING = {"USAGE", "SELECT", "SHOW VIEW", "SHOW DATABASES", "SHOW_ROUTINE"}
_NOT_ON_TABLES = {"CREATE TEMPORARY TABLES", "LOCK TABLES", "EXECUTE", "EVENT"}
_NOT_THERE = (1146, 1305, 1403)
_REHEARSAL = Account("dm_operator_rehearsal", "localhost")


@dataclass(frozen=True, kw_only=True)
class Grant:
    """A line of SHOW GRANTS. Without `schema`, `what` has roles."""

    what: tuple[str, ...]
    revoked: bool = False
    routine: str = ""
    schema: str | None = None
    table: str = "*"
    option: str = ""

    @classmethod
    def parse(cls, line: str) -> Self | None:
        """None for the right to act as another account, which concerns no table."""
        if (cursor := Cursor(scan(line))).at("SET"):  # MariaDB lists the default role here
            return None
        revoked, what = cursor.next().key == "REVOKE", list[str]()
        while not what or cursor.take(","):
            what.append(text_of(cursor.until(",", "ON", "TO")))
        what = [name for name in what if name != "DELETE HISTORY"]  # of MariaDB's versioned tables
        if what in ([], ["PROXY"]):
            return None
        grant = cls(what=tuple(what), revoked=revoked)
        if cursor.take("ON"):
            routine, schema = (
                cursor.take("FUNCTION", "PROCEDURE"),
                cursor.take("*") or cursor.name(),
            )
            cursor.expect(".")
            grant = replace(
                grant, routine=routine, schema=schema, table=cursor.take("*") or cursor.name()
            )
        cursor.until("WITH")
        return replace(grant, option=cursor.take("WITH GRANT OPTION", "WITH ADMIN OPTION"))

    @classmethod
    def to_call(cls, routine: Named) -> Self:
        schema, table = routine.name
        return cls(what=("EXECUTE",), routine=routine.kind, schema=schema, table=table)

    def reading(self) -> Self | None:
        what = tuple(p for p in self.what if p.partition(" (")[0] in _READING)
        if self.revoked or self.schema is None:
            return None if self.revoked and not what else replace(self, what=what or self.what)
        what = ("SELECT", "SHOW VIEW") if self.what == ("ALL PRIVILEGES",) else what
        return replace(self, what=what, option="") if what else None

    def sql(self, account: Account) -> str:
        scope = ".".join(p if p == "*" else quote(p) for p in (self.schema or "", self.table))
        on = f" ON {self.routine} {scope}" * (self.schema is not None)
        verb, to = ("REVOKE", "FROM") if self.revoked else ("GRANT", "TO")
        return f"{verb} {', '.join(self.what)}{on} {to} {account.sql} {self.option}".rstrip()


@dataclass(frozen=True, kw_only=True)
class Definition:
    login: str = field(repr=False)
    """What follows the name in CREATE USER. It holds the password's hash."""
    locked: bool
    default_roles: str
    grants: tuple[Grant, ...]
    second_password: bool = False
    """RETAIN CURRENT PASSWORD has kept one, which no statement shows or sets."""

    @property
    def roles(self) -> set[str]:
        return {role for grant in self.grants if grant.schema is None for role in grant.what}

    @property
    def ignores_read_only(self) -> bool:
        mighty = {EXEMPTION, "SUPER", "ALL PRIVILEGES"}
        return any(grant.schema == "*" and mighty & {*grant.what} for grant in self.grants)

    def calls(self, routine: Named) -> bool:
        its = routine.kind, routine.name.table.lower()
        verdicts = {
            grant.revoked
            for grant in self.grants
            if {"EXECUTE", "ALL PRIVILEGES"} & {*grant.what}
            if grant.schema == "*" or like(grant.schema or "", routine.name.schema)
            if grant.table == "*" or (grant.routine, grant.table.lower()) == its
        }
        return verdicts == {False}


def read(server: Connection, accounts: Iterable[Account]) -> dict[Account, Definition]:
    """Those that the server has, with the roles that they hold."""
    waiting = list(accounts)
    known, found = locked_accounts(server) if waiting else {}, dict[Account, Definition]()
    if variables(server, "print_identified_with_as_hex"):
        server.execute("SET print_identified_with_as_hex = 1")
    while waiting:
        if (account := waiting.pop()) in known and account not in found:
            login, roles = logins.login_of(server.value(f"SHOW CREATE USER {account.sql}"))
            grants = _grants(server, account)
            found[account] = Definition(
                login=login,
                locked=known[account],
                default_roles=roles,
                grants=grants,
                second_password=logins.has_second_password(server, account),
            )
            held = [Account.parse(role) for role in sorted(found[account].roles)]
            if unlike := [role.user for role in held if role not in known]:
                why = (
                    f"its role {unlike[0]} is no account, as MySQL's are. Grant its rights directly"
                )
                raise refused(account, why)
            waiting += held
    return found


def callers(server: Connection, routines: Collection[Named]) -> list[Account]:
    """Those that read_only would stop, and that may call one of the routines."""

    def rights(account: Account) -> Definition:
        return Definition(login="", locked=False, default_roles="", grants=_grants(server, account))

    granted = [
        account
        for account in grantees(server, {named.name.schema for named in routines})
        if any(map((its := rights(account)).calls, routines)) and not its.ignores_read_only
    ]
    return [each for each in holders(server, granted) if not rights(each).ignores_read_only]


def _grants(server: Connection, account: Account) -> tuple[Grant, ...]:
    return tuple(filter(None, map(Grant.parse, show_grants(server, account))))


def routed(grant: Grant, names: Names, schemas: Collection[str]) -> Iterator[Grant]:
    """The same rights on the target. Those on what stays behind are left out."""
    if grant.schema in (None, "*") or (grant.schema or "").lower() in SYSTEM_SCHEMAS:
        yield grant
    elif grant.table != "*":
        name = TableName(grant.schema or "", grant.table)
        if new := names.routine(name) if grant.routine else names.moves.get(name):
            yield replace(grant, schema=new.schema, table=new.table)
    else:
        matched = {
            s: to for s in schemas if like(grant.schema or "", s) and (to := names.schema(s))
        }
        if matched and all(old == new for old, new in matched.items()):
            yield grant
        else:
            yield from (replace(grant, schema=new) for new in set(matched.values()))
        on_tables = tuple(p for p in grant.what if "ROUTINE" not in p and p not in _NOT_ON_TABLES)
        for old, new in names.moves.items() if on_tables else ():
            if new and old.schema in matched and new.schema != matched[old.schema]:
                yield replace(grant, what=on_tables, schema=new.schema, table=new.table)


def create(
    target: Connection,
    wanted: Mapping[Account, Definition],
    ours: Collection[Account],
    frozen: Collection[Account],
) -> None:
    """With no rights yet. An account that is not `ours` may serve another application.

    Those that are `frozen`, on either side, keep their lock as it is.
    """
    present = read(target, wanted.keys() & {*ours})
    for account in wanted.keys() & {*ours}:
        its, was = wanted[account], present.get(account)
        lock = " ACCOUNT LOCK" * its.locked
        with _about(account):
            target.execute(f"CREATE USER IF NOT EXISTS {account.sql}{its.login}{lock}")
            target.execute(f"ALTER USER {account.sql}{its.login}")
            target.execute(f"REVOKE ALL PRIVILEGES, GRANT OPTION FROM {account.sql}")
            if was is None:
                continue
            for role in was.roles - its.roles:
                target.execute(f"REVOKE {role} FROM {account.sql}")
            if was.default_roles != its.default_roles == "NONE":
                target.execute(f"SET DEFAULT ROLE NONE TO {account.sql}")
            if was.locked != its.locked and account not in frozen:
                set_locked(target, [account], its.locked)


def serving_others(
    target: Connection, accounts: Collection[Account], schemas: Collection[str]
) -> set[Account]:
    """Those that someone has given rights on other schemas than these."""
    return {
        account
        for account, its in read(target, accounts).items()
        for schema in {grant.schema or "*" for grant in its.grants} - {"*", *SYSTEM_SCHEMAS}
        if not any(like(schema, ours) for ours in schemas)
    }


def let_read(
    target: Connection,
    wanted: Mapping[Account, Definition],
    ours: Collection[Account],
    harmless: Collection[Named],
) -> list[str]:
    """On what exists so far. Returns statements that take back what the sources do not grant."""
    undo: list[str] = []
    for account, its in wanted.items():
        calls = [Grant.to_call(named) for named in harmless if account in ours and its.calls(named)]
        for grant in (*filter(None, map(Grant.reading, its.grants)), *calls):
            if account in ours or not (grant.revoked or grant.schema is None):
                with _about(account):
                    run_grant(target, grant.sql(account))
        undo += (replace(grant, revoked=True).sql(account) for grant in calls)
        if account in ours and its.default_roles != "NONE":
            with _about(account):
                target.execute(f"SET DEFAULT ROLE {its.default_roles} TO {account.sql}")
    return undo


def run_grant(target: Connection, statement: str) -> None:
    """A GRANT or a REVOKE. One on an object that is not there has nothing to do."""
    try:
        target.execute(statement)
    except SqlError as error:
        if error.code not in _NOT_THERE:
            raise


def check_free(
    target: Connection, wanted: Mapping[Account, Definition], ours: Collection[Account]
) -> list[Account]:
    """Return those that the target lacks."""
    present = read(target, wanted)
    for account in wanted.keys() & present.keys() - {*ours}:
        if logins.credential(wanted[account].login) != logins.credential(present[account].login):
            raise refused(account, "the target has one of that name, with another password hash")
    for account, its in wanted.items():
        if why := logins.lacking_plugin(target, its.login):
            raise refused(account, why)
        if its.second_password and not (account in present and present[account].second_password):
            raise refused(
                account,
                "its retained password would not work on the target. Once every client has the "
                f"new one, run on the source: ALTER USER {account.sql} DISCARD OLD PASSWORD",
            )
    return sorted(wanted.keys() - present.keys())


def rehearse(target: Connection, grants: Iterable[tuple[Account, Grant]]) -> None:
    """On an account that nobody can log in to, so that none fails during the freeze."""
    with locks.locked(target, lock_name(*_REHEARSAL), lambda: None):
        target.execute(f"DROP USER IF EXISTS {_REHEARSAL.sql}")
        password = literal(f"{secrets.token_urlsafe(18)}aA1!")
        target.execute(f"CREATE USER {_REHEARSAL.sql} IDENTIFIED BY {password} ACCOUNT LOCK")
        try:
            for account, grant in grants:
                with _about(account):
                    run_grant(target, grant.sql(_REHEARSAL))
        finally:
            target.execute(f"DROP USER {_REHEARSAL.sql}")


def refused(account: Account, why: str) -> Problem:
    return Problem(
        "AccountRefused",
        f"the account {account} cannot be brought over, because {why}. Correct that, or take it "
        "out of spec.accounts.",
    )


@contextlib.contextmanager
def _about(account: Account) -> Iterator[None]:
    try:
        yield
    except SqlError as error:
        raise error if error.transient else refused(account, error.message) from None
