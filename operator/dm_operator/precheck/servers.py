"""Whether a server is of a kind, and is set up in a way, that the built-in engine can use."""

import contextlib
from collections.abc import Iterator

from dm_operator.ledger.schema import check_unused
from dm_operator.mysql import inspect
from dm_operator.mysql.binlog.stream import BinlogStream
from dm_operator.mysql.connection import Connection, Endpoint
from dm_operator.mysql.dialects import SUPPORTED, Dialect
from dm_operator.mysql.grants import Grants, missing_privileges
from dm_operator.mysql.inspect import ServerFacts, server_facts, variables
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.position import Position
from dm_operator.precheck.report import Report
from dm_operator.problem import Problem

WRITING = ("SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP", "INDEX")
_REPLICATING = ("REPLICATION SLAVE", "REPLICATION CLIENT")
_ANSWER_SECONDS = 20
_BINLOG = {"log_bin": "ON", "binlog_format": "ROW", "binlog_row_image": "FULL"}


@contextlib.contextmanager
def connect(endpoint: Endpoint, role: str) -> Iterator[Connection]:
    with Connection(endpoint, role, timeout=_ANSWER_SECONDS) as connection:
        connection.configure(inspect.SETTINGS)
        yield connection


def check_source(source: Connection, report: Report, subject: str) -> ServerFacts:
    """Raises for a server of the wrong kind, of which nothing more can be said."""
    check_kind(source.dialect, "source")
    facts = server_facts(source)
    found = variables(source, *_BINLOG)
    for name, wanted in _BINLOG.items():
        with report.checking(subject):
            if found[name] != wanted:
                fix = source.dialect.how_to_set.format(name, repr(wanted))
                fix += ". Then reconnect its writers."
                raise Problem(
                    "SourceMisconfigured",
                    f"{name} is {found[name]}, so the binlog does not hold every changed row. "
                    + ("Restart the source with log_bin=ON." if name == "log_bin" else fix),
                )
    with report.checking(subject):
        needed = (*_REPLICATING, *source.dialect.needs.get("source", ()))
        require(source, Grants.of(source).lacks(needed), "*.*")
    return facts


def check_available(source: Connection, position: Position) -> None:
    """Ask for the binlog from there, which uses the connection up."""
    stream = BinlogStream(source, position)
    while not stream.accepted:
        stream.read(0.01)


def check_target(target: Connection, report: Report) -> ServerFacts:
    check_kind(target.dialect, "target")
    facts = server_facts(target)
    with report.checking("target"):
        require(target, Grants.of(target).lacks(target.dialect.needs.get("target", ())), "*.*")
    with report.checking("target"):
        ledger = TableName(target.endpoint.checkpoint_schema, "checkpoints")
        check_writable(target, Grants.of(target), ledger)
        check_unused(target)
    return facts


def check_writable(target: Connection, grants: Grants, name: TableName, *more: str) -> None:
    require(target, grants.lacks((*WRITING, *more), name), f"{quote(name.schema)}.*")


def check_kind(dialect: Dialect, role: str) -> None:
    if role not in dialect.roles:
        raise Problem(
            "UnsupportedServer",
            f"the {role} is {dialect}, which is not supported as a {role}. Use {SUPPORTED[role]}.",
        )


def require(connection: Connection, lacking: list[str], scope: str) -> None:
    if lacking:
        raise missing_privileges(connection, lacking, scope)
