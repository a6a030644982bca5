"""Whether the servers and the admin accounts allow a cutover. Nothing here changes anything."""

from collections.abc import Collection

from dm_operator.api.cutover import Freeze, FreezeMethod
from dm_operator.api.cutover_record import TARGET
from dm_operator.cutover.freeze import EXEMPTION
from dm_operator.cutover.legs import Leg
from dm_operator.cutover.reverse import impossible
from dm_operator.cutover.servers import AdminSessions
from dm_operator.ledger.schema import check_unused
from dm_operator.mysql.accounts import Account, current_account, kill_procedure, locked_accounts
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.grants import Grants, missing_privileges
from dm_operator.mysql.inspect import variables
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.objects import Kind
from dm_operator.mysql.programs import Program
from dm_operator.mysql.replicas import channels
from dm_operator.precheck.report import Report
from dm_operator.precheck.servers import WRITING, check_source
from dm_operator.problem import Problem


def check_freezable(sessions: AdminSessions, name: str, freeze: Freeze) -> None:
    """Of a side that the application will leave."""
    server = sessions[name]
    _require(server, "PROCESS")
    _require(server, "XA_RECOVER_ADMIN")
    if freeze.method is FreezeMethod.EXTERNAL:
        return
    if any(channel.running for channel in channels(server)):
        raise Problem(
            "CannotFreeze",
            "it is a replica, so the application writes elsewhere. Name the primary, or stop the "
            "writers yourself, wait for the replica, and use the method External.",
        )
    if name != TARGET and server.uuid == sessions[TARGET].uuid:
        raise Problem("CannotFreeze", "it is the target too. Use the method External.")
    if freeze.method is FreezeMethod.READ_ONLY:
        _require(server, "SYSTEM_VARIABLES_ADMIN", "SUPER")
        _require(server, EXEMPTION, "SUPER")
    else:
        check_lockable(sessions, name, [Account.parse(text) for text in freeze.accounts])


def check_lockable(sessions: AdminSessions, name: str, accounts: Collection[Account]) -> None:
    server = sessions[name]
    for privilege in ("PROCESS", "CREATE USER"):
        _require(server, privilege)
    if not kill_procedure(server):
        _require(server, EXEMPTION, "SUPER")
    known = locked_accounts(server)
    for account in accounts:
        if account not in known:
            fix = "Correct spec.freeze.accounts" if name else "Add it to spec.accounts"
            raise Problem("CannotFreeze", f"it has no account {account} to lock. {fix}.")
        if account.user in our_users(sessions, name):
            raise Problem(
                "CannotFreeze",
                f"the migration itself logs in as {account.user}, which would be locked out. "
                "Give the application an account of its own.",
            )


def our_users(sessions: AdminSessions, name: str) -> set[str]:
    return {sessions.endpoint(name, admin=admin).user for admin in (True, False)}


def check_sees_objects(server: Connection, schemas: Collection[str]) -> None:
    """Without these, the server would list none, and none would be brought or switched off."""
    for schema in schemas:
        _require_all(server, ("SELECT", "SHOW VIEW", "TRIGGER", "EVENT"), schema)


def check_can_create(server: Connection, programs: Collection[Program]) -> None:
    """For a side where nothing may be tried out."""
    if any(program.definer != current_account(server) for program in programs):
        _require(server, "SET_ANY_DEFINER", "SET_USER_ID", "SUPER")
    settings = variables(server, "log_bin", "log_bin_trust_function_creators")
    untrusted = list(settings.values()) == ["ON", "OFF"] and Grants.of(server).lacks(["SUPER"])
    if untrusted and any(program.kind is Kind.TRIGGER for program in programs):
        raise Problem(
            "MissingPrivileges",
            "without SUPER, its triggers can be put aside and restored only if you set "
            "log_bin_trust_function_creators to ON there.",
        )


def check_schedulers(source: Connection, target: Connection, freeze: Freeze) -> None:
    """An enabled event must neither stop running, nor begin to, by being moved."""
    here, there = (
        variables(server, "event_scheduler").get("event_scheduler") == "ON"
        for server in (source, target)
    )
    if here and not there:
        why = "the target's event_scheduler is off, so its events would stop running. Turn it on"
    elif there and not here and freeze.method is not FreezeMethod.EXTERNAL:
        why = (
            "its event_scheduler is off and the target's is on, so its enabled events would begin "
            "to run. Disable them, set both servers alike"
        )
    else:
        return
    raise Problem("ObjectRefused", f"{why}, or take Events out of spec.objects.")


def check_reversible(sessions: AdminSessions, leg: Leg, schemas: Collection[str]) -> None:
    """Whether the admin may write the source's tables, and a ledger beside them."""
    source = sessions[leg.source]
    for schema in (*schemas, leg.config.checkpoint_schema):
        _require_all(source, (*WRITING, "REFERENCES"), schema)
    check_unused(source)


def check_has_binlog(target: Connection) -> None:
    try:
        check_source(target, Report(thorough=False), "target")
    except Problem as problem:
        if problem.transient or problem.reason == "MissingPrivileges":
            raise
        raise impossible(f"the target cannot serve as a source: {problem}".rstrip(".")) from None


def _require(server: Connection, *any_of: str) -> None:
    if len(Grants.of(server).lacks(any_of)) == len(any_of):
        raise _lacks(server, any_of[:1], "*.*")


def _require_all(server: Connection, privileges: Collection[str], schema: str) -> None:
    if lacking := Grants.of(server).lacks(privileges, TableName(schema, "")):
        raise _lacks(server, lacking, f"{quote(schema)}.*")


def _lacks(server: Connection, privileges: Collection[str], scope: str) -> Problem:
    problem = missing_privileges(server, privileges, scope)
    return Problem(problem.reason, f"{problem} Or name another account as the server's admin.")
