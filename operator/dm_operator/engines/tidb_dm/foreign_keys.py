"""Reads a source's cascades from the source itself, since DM's API shows no foreign keys."""

import functools
from collections.abc import Sequence

from dm_operator.api.config import TaskConfig
from dm_operator.engines.jobs import in_thread
from dm_operator.engines.tidb_dm.cascades import Cascade, selected
from dm_operator.engines.tidb_dm.link import TaskLink
from dm_operator.engines.tidb_dm.patterns import Pattern
from dm_operator.engines.tidb_dm.rules import Route, routes_of
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem, listed

_KEYS = """
    SELECT DISTINCT table_schema, table_name, constraint_name
    FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL
"""
_RULES = """
    SELECT constraint_schema, table_name, constraint_name, update_rule, delete_rule
    FROM information_schema.referential_constraints
"""
_CHANGES_CHILD = frozenset({"CASCADE", "SET NULL"})
_DENIED, _NO_SUCH_NAME = (1044, 1142, 1143), (1049, 1146)
_MADE_UP = "dmprobe"
_LONGEST_NAME = 64


async def read_cascades(link: TaskLink, config: TaskConfig, name: str) -> tuple[Cascade, ...]:
    """Those into the tables that `config` selects. Raises `Problem` unless it can see them all."""
    server = next(source.server for source in config.sources if source.name == name)

    def read() -> tuple[Cascade, ...]:
        with Connection(endpoint, "source", timeout=link.timing.call) as source:
            _require_sight(source, routes_of(config, name))
            return _cascades(source, config, name)

    try:
        endpoint = await link.endpoint(server)
        return await in_thread(read)
    except Problem as problem:
        why = "the operator must read the source's foreign keys, since TiDB DM loses cascades"
        raise Problem(problem.reason, f"{why}, but {problem}", problem.transient) from None


def _cascades(source: Connection, config: TaskConfig, name: str) -> tuple[Cascade, ...]:
    any_case = bool(source.value("SELECT @@lower_case_table_names"))

    def ours(keys: set[tuple[str, ...]]) -> tuple[Cascade, ...]:
        tables = sorted({key[:2] for key in keys})
        every = (Cascade(source=name, database=d, table=t, any_case=any_case) for d, t in tables)
        return selected(config, every)

    keys = set(source.rows(_KEYS))
    rules = {row[:3]: row[3:] for row in source.rows(_RULES)}
    # A server may show an account a key, and yet not its rules.
    if hidden := ours(keys - rules.keys()):
        tables = listed([each.child.plain for each in hidden])
        raise _lacking(source, "REFERENCES", f"the rules of the foreign keys of {tables}")
    return ours({key for key, its in rules.items() if _CHANGES_CHILD.intersection(its)})


def _require_sight(source: Connection, routes: Sequence[Route]) -> None:
    """information_schema leaves out the tables that an account has no privilege on."""
    readable = functools.cache(lambda schema, table: _may_select(source, TableName(schema, table)))
    for route in routes:
        schema = _example(route.schema)
        if readable(schema, _MADE_UP):
            continue
        if not (route.table.is_literal and readable(schema, route.table.text)):
            raise _lacking(source, "SELECT", f"every table that {route} may match")


def _example(pattern: Pattern) -> str:
    """A name that a grant covers only if it is as wide as the pattern."""
    if pattern.is_regex or "[" in pattern.text:
        return _MADE_UP
    return pattern.text.replace("*", _MADE_UP).replace("?", "$")[:_LONGEST_NAME]


def _may_select(source: Connection, name: TableName) -> bool:
    """The server checks the privilege before it looks for the table."""
    try:
        source.rows(f"SELECT 1 FROM {name.sql} LIMIT 0")
    except SqlError as error:
        if error.code not in (*_DENIED, *_NO_SUCH_NAME):
            raise
        return error.code in _NO_SUCH_NAME
    return True


def _lacking(source: Connection, privilege: str, what: str) -> Problem:
    user, _, host = str(source.value("SELECT CURRENT_USER()")).rpartition("@")
    return Problem(
        "MissingPrivileges",
        f"its account cannot see {what}. Run this on the source, or narrow it to the selected "
        f"schemas: GRANT {privilege} ON *.* TO '{user}'@'{host}';",
    )
