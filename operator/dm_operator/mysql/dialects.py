"""All that differs between servers, as plain values that are chosen once from a server's version.

The rest of the code speaks MySQL 8, and asks a dialect what a server can do, never what it is.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

Settings = Mapping[str, object]
"""A session's variables by their names in MySQL 8, each with the SQL for its value."""

INVISIBLE = "an invisible column"


@dataclass(frozen=True, kw_only=True)
class SourceDialect:
    """How a server shows its tables and its history."""

    status: str = "SHOW BINARY LOG STATUS"
    replica_words: tuple[str, str] = ("Source", "Replica")
    upstream_id: str = "Source_UUID"
    domains: bool = False
    """Its GTIDs are a domain, a server and a number, and its binlog has events of its own."""
    native: bool = True
    """SHOW CREATE TABLE means what it would in MySQL 8."""
    utf8mb4_collation: str = "utf8mb4_0900_ai_ci"
    json_is_text: bool = False
    text_defaults: bool = False
    """Otherwise it forgets a plain default of a TEXT or a BLOB."""
    column_checks: bool = False
    """A column's own CHECK has its name, and goes when the column is defined anew."""
    hashes_keys: bool = False
    """It makes a unique key of long values by a hidden column."""
    default_ends_updates: bool = False
    """SET DEFAULT on a column that has DEFAULT NOW() takes its ON UPDATE away too."""
    rounds_floats: bool = True
    """It shows six digits of a FLOAT's default."""
    checks: bool = True
    """Otherwise it reads a CHECK and forgets it."""
    descending: bool = True
    collations: str = (
        "SELECT id, collation_name, character_set_name, is_default "
        "FROM information_schema.collations"
    )


@dataclass(frozen=True, kw_only=True)
class TargetDialect:
    """What a server takes, and how its sessions are found."""

    renames_columns: bool = True
    drop_check: str = "DROP CHECK"
    zone_offsets: bool = True
    """A TIMESTAMP's literal may end in one."""
    hides_triggers: bool = True
    """From an account that needs no TRIGGER privilege for its work."""
    named_locks: bool = True
    """They are cheap, last as long as their session, and name their holder."""
    sessions: str = "information_schema.processlist"
    kill_confirms: bool = True
    """KILL fails for a session that has gone."""
    ddl_jobs: str | None = None
    """Where DDL is listed that goes on after its session has gone."""
    charsets: frozenset[str] | None = None
    """Those that it stores as MySQL does. None is all."""
    lacks: frozenset[str] = frozenset()
    """As `TableSchema.features` names them."""
    limits: Mapping[int, str] = field(default_factory=dict, compare=False)
    """For each error that says a limit was passed, the setting to raise."""
    largest_row: int | None = None
    """By default, in bytes."""
    binary_parameters: bool = True
    """It is known to store a string parameter exactly as it would the value's literal."""
    caches_ids: bool = False
    """Each of its nodes hands out AUTO_INCREMENT values from a range of its own."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    product: str
    version: tuple[int, ...]
    roles: tuple[str, ...] = ("source", "target")
    source: SourceDialect = SourceDialect()
    target: TargetDialect = TargetDialect()
    standard: bool = True
    """It runs MySQL 8's DDL with MySQL 8's results."""
    identity: str = "SELECT @@server_uuid"
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """Those that have another name, or that it lacks."""
    privileges: Mapping[str, str] = field(default_factory=dict)
    """The same. USAGE stands for one that is not needed."""
    needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The further privileges that a task needs, by the server's role."""
    session: Settings = field(default_factory=dict)
    errors: Mapping[int, int] = field(default_factory=dict)
    unknown_modes: frozenset[str] = frozenset({"NO_AUTO_CREATE_USER", "NO_FIELD_OPTIONS"})
    json_table: bool = True
    json_text: bool = True
    """It prints a JSON document as MySQL does."""
    how_to_set: str = "Run there: SET PERSIST {} = {}"
    time_limit: str = "SELECT /*+ MAX_EXECUTION_TIME({0}) */"
    locked_accounts: str = "SELECT user, host, account_locked = 'Y' FROM mysql.user"
    role_edges: str | None = "SELECT from_user, from_host, to_user, to_host FROM mysql.role_edges"
    """Each role, and who has it."""
    bare_roles: bool = False
    """A role has no host, and is no account."""
    second_passwords: bool = False
    prepared_xa: str = "XA RECOVER CONVERT XID"

    def __str__(self) -> str:
        return f"{self.product} {'.'.join(map(str, self.version))}"

    @property
    def number(self) -> int:
        """As versioned comments write it: 80402."""
        major, minor, patch = self.version
        return major * 10000 + minor * 100 + patch

    def variable(self, name: str) -> str | None:
        return self.variables.get(name, name)

    def setting(self, settings: Settings) -> str:
        """The statement. The key `names` stands for SET NAMES."""
        known = ((self.variable(name), value) for name, value in settings.items())
        parts = (f"{n}{' ' if n == 'names' else ' = '}{value}" for n, value in known if n)
        return f"SET {', '.join(parts)}"

    def sql_mode(self, mode: str) -> str:
        """Less the names that it would refuse."""
        return ",".join(name for name in mode.split(",") if name not in self.unknown_modes)

    def select_within(self, milliseconds: int) -> str:
        """The word SELECT, for a query that fails with error 3024 after that time."""
        return self.time_limit.format(milliseconds, milliseconds / 1000)


SUPPORTED = {
    "source": "MySQL 5.7 or later, or MariaDB 10.5 to 11.8",
    "target": "MySQL 8.0 or later, or TiDB 7.5 or later",
}
_SINCE = {
    "information_schema_stats_expiry": (8, 0, 3),
    "default_collation_for_utf8mb4": (8, 0, 11),
    "show_gipk_in_create_table_and_information_schema": (8, 0, 30),
    "sql_generate_invisible_primary_key": (8, 0, 30),
    "restrict_fk_on_non_standard_key": (8, 4),
}
_MASTER = SourceDialect(
    status="SHOW MASTER STATUS", replica_words=("Master", "Slave"), upstream_id="Master_UUID"
)
_OLD_SOURCE = replace(_MASTER, native=False, utf8mb4_collation="utf8mb4_general_ci")
_OLD_TARGET = TargetDialect(zone_offsets=False, hides_triggers=False, binary_parameters=False)
_OLD_VARIABLES = dict.fromkeys(_SINCE) | {"log_replica_updates": "log_slave_updates"}
_IN_FILE_TOO = "Change its option file, and run there: SET GLOBAL {} = {}"
_DYNAMIC = ("SYSTEM_VARIABLES_ADMIN", "CONNECTION_ADMIN", "SET_ANY_DEFINER")


@cache
def dialect_of(version: str) -> Dialect:
    """`version` is as the handshake gives it."""
    if found := re.search(r"TiDB-v?(.*)", version):
        return _tidb(_numbers(found[1]))
    if "MariaDB" in version:
        return _mariadb(_numbers(version.removeprefix("5.5.5-")))
    number = _numbers(version)
    return _mysql(number) if number >= (8,) else _old_mysql(number)


def speak_alike(source: Dialect, target: Dialect) -> bool:
    """Whether the one can run the other's DDL as it was typed."""
    return source.standard and target.standard


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, [*re.findall(r"\d+", text), 0, 0, 0][:3]))


def _mysql(version: tuple[int, ...]) -> Dialect:
    source = SourceDialect() if version >= (8, 0, 22) else _MASTER
    variables: dict[str, str | None] = {n: None for n, since in _SINCE.items() if version < since}
    if version < (8, 0, 26):
        variables["log_replica_updates"] = "log_slave_updates"
    return Dialect(
        product="MySQL",
        version=version,
        source=source if version >= (8, 2) else replace(source, status=_MASTER.status),
        # Parameters have had types of their own since 8.0.22. The tests begin at 8.0.33.
        target=TargetDialect(binary_parameters=version >= (8, 0, 33)),
        variables=variables,
        second_passwords=version >= (8, 0, 14),
        privileges={} if version >= (8, 2) else {"SET_ANY_DEFINER": "SET_USER_ID"},
    )


def _old_mysql(version: tuple[int, ...]) -> Dialect:
    renamed = {} if version >= (5, 7, 20) else {"transaction_isolation": "tx_isolation"}
    return Dialect(
        product="MySQL",
        version=version,
        roles=("source",) * (version >= (5, 7, 8)),
        source=replace(_OLD_SOURCE, checks=False, descending=False),
        target=replace(_OLD_TARGET, renames_columns=False),
        standard=False,
        variables=_OLD_VARIABLES | renamed,
        privileges=dict.fromkeys(_DYNAMIC, "SUPER") | {"XA_RECOVER_ADMIN": "USAGE"},
        unknown_modes=frozenset({"TIME_TRUNCATE_FRACTIONAL"}),
        json_table=False,
        how_to_set=_IN_FILE_TOO,
        role_edges=None,
    )


def _mariadb(version: tuple[int, ...]) -> Dialect:
    view = "information_schema.collation_character_set_applicability"
    collations = f"SELECT id, full_collation_name, character_set_name, is_default FROM {view}"
    return Dialect(
        product="MariaDB",
        version=version,
        roles=("source",) * ((10, 5) <= version < (12,)),
        source=replace(
            _OLD_SOURCE,
            upstream_id="Master_Server_Id",
            domains=True,
            json_is_text=True,
            text_defaults=True,
            column_checks=True,
            hashes_keys=True,
            default_ends_updates=True,
            descending=version >= (10, 8),
            collations=collations if version >= (10, 10) else _MASTER.collations,
        ),
        target=replace(_OLD_TARGET, drop_check="DROP CONSTRAINT"),
        standard=False,
        identity="SELECT @@server_id",
        variables=_OLD_VARIABLES
        | {"transaction_isolation": "tx_isolation", "max_execution_time": "max_statement_time"}
        | {"super_read_only": None},
        privileges={
            "REPLICATION CLIENT": "BINLOG MONITOR",
            "SYSTEM_VARIABLES_ADMIN": "READ_ONLY ADMIN",
            "CONNECTION_ADMIN": "CONNECTION ADMIN",
            "SET_ANY_DEFINER": "SET USER",
            "XA_RECOVER_ADMIN": "USAGE",
        },
        needs={"source": ("SLAVE MONITOR",)},
        errors={1969: 3024, 1927: 2013, 4025: 3819},
        unknown_modes=frozenset({"TIME_TRUNCATE_FRACTIONAL"}),
        json_table=False,
        how_to_set=_IN_FILE_TOO,
        time_limit="SET STATEMENT max_statement_time = {1} FOR SELECT",
        locked_accounts="SELECT user, host, JSON_EXTRACT(priv, '$.account_locked') <=> 'true' "
        "FROM mysql.global_priv",
        role_edges="SELECT role, '', user, host FROM mysql.roles_mapping "
        "UNION SELECT 'PUBLIC', '', user, host FROM mysql.global_priv",
        bare_roles=True,
        prepared_xa="XA RECOVER FORMAT = 'SQL'",
    )


def _tidb(version: tuple[int, ...]) -> Dialect:
    return Dialect(
        product="TiDB",
        version=version,
        roles=("target",) * (version >= (7, 5)),
        source=SourceDialect(rounds_floats=False),
        target=TargetDialect(
            hides_triggers=False,
            kill_confirms=False,
            named_locks=False,
            sessions="information_schema.cluster_processlist",
            ddl_jobs="information_schema.ddl_jobs",
            charsets=frozenset({"utf8mb4", "utf8mb3", "ascii"}),
            lacks=frozenset({"a spatial column", "a full-text index", INVISIBLE}),
            limits={
                8025: "txn-entry-size-limit, and raft-entry-max-size in TiKV",
                8004: "txn-total-size-limit",
                8175: "tidb_mem_quota_query",
                8229: "max-txn-ttl",
            },
            largest_row=6 << 20,
            binary_parameters=False,
            caches_ids=True,
        ),
        standard=False,
        variables=dict.fromkeys((*_SINCE, "explicit_defaults_for_timestamp", "lc_time_names")),
        needs={"target": ("PROCESS",)},
        session={"tidb_txn_mode": "'pessimistic'", "tidb_constraint_check_in_place_pessimistic": 1},
        unknown_modes=frozenset({"TIME_TRUNCATE_FRACTIONAL"}),
        json_text=False,
        json_table=False,
        how_to_set="Run there: SET GLOBAL {} = {}",
    )
