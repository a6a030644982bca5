"""Whether a server is of a kind, and is set up in a way, that the built-in engine can use."""

from collections.abc import Iterable

from dm_operator.ledger.schema import check_unused
from dm_operator.mysql.binlog.stream import BinlogStream
from dm_operator.mysql.connection import Connection
from dm_operator.mysql.grants import Grants, missing_privileges
from dm_operator.mysql.inspect import ServerFacts, server_facts, variables
from dm_operator.mysql.names import TableName, quote
from dm_operator.mysql.position import Position
from dm_operator.problem import Problem

_OLDEST = 80000
_BINLOG = {"log_bin": "ON", "binlog_format": "ROW", "binlog_row_image": "FULL"}
_WRITING = ("SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP", "INDEX")


def check_source(source: Connection) -> ServerFacts:
    facts = server_facts(source)
    check_kind(facts, "source")
    found = variables(source, *_BINLOG)
    for name, wanted in _BINLOG.items():
        if found[name] != wanted:
            raise Problem(
                "SourceMisconfigured",
                f"{name} is {found[name]}, so the binlog does not hold every changed row. "
                f"Set {name}={wanted} on the source.",
            )
    _require(source, Grants.of(source).lacks(("REPLICATION SLAVE", "REPLICATION CLIENT")), "*.*")
    return facts


def check_available(source: Connection, position: Position) -> None:
    """Ask for the binlog from there, which uses the connection up."""
    stream = BinlogStream(source, position)
    while not stream.accepted:
        stream.read(0.01)


def check_target(target: Connection) -> ServerFacts:
    facts = server_facts(target)
    check_kind(facts, "target")
    if (
        variables(target, "sql_generate_invisible_primary_key").get(
            "sql_generate_invisible_primary_key"
        )
        == "ON"
    ):
        raise Problem(
            "TargetMisconfigured",
            "the target adds a column to tables that have no key, so they would differ from the "
            "source's. Set sql_generate_invisible_primary_key=OFF there.",
        )
    check_writable(target, [TableName(target.endpoint.checkpoint_schema, "checkpoints")])
    check_unused(target)
    return facts


def check_writable(target: Connection, tables: Iterable[TableName]) -> None:
    grants = Grants.of(target)
    for name in tables:
        _require(target, grants.lacks(_WRITING, name), f"{quote(name.schema)}.*")


def check_kind(facts: ServerFacts, role: str) -> None:
    mysql = facts.flavour == "MySQL" and facts.number >= _OLDEST
    if not (mysql or (facts.flavour, role) == ("TiDB", "target")):
        wanted = "MySQL 8.0 or later" + ", or TiDB" * (role == "target")
        raise Problem(
            "UnsupportedServer",
            f"the {role} is {facts.flavour} ({facts.version}), which is not supported as a {role}. "
            f"Use {wanted}.",
        )


def _require(connection: Connection, lacking: list[str], scope: str) -> None:
    if lacking:
        raise missing_privileges(connection, lacking, scope)
