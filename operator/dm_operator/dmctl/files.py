"""The layout of dmctl's files. As in DM, an unknown key is an error.

A model's attributes are the keys that an import acts on. Its `UNUSED` are those that cannot change
which data arrives, each with what a user should know instead.
"""

import difflib
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dm_operator.dmctl.notes import Notes
from dm_operator.documents import Bare

_TUNING = "dm-operator has no such tuning setting"
_INERT = "DM no longer uses it either"
_RELAY = "workers read the source's binlog directly, so keep it there for long enough"

_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Count = Annotated[int, Field(ge=0)]


def _all(why: str, keys: str) -> dict[str, str]:
    return dict.fromkeys(keys.split(), why)


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="allow",
        alias_generator=lambda name: name.replace("_", "-"),
        hide_input_in_errors=True,
        defer_build=True,
    )
    UNUSED: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()] + [*cls.UNUSED]
        for key in data:
            if key not in known:
                close = difflib.get_close_matches(key, known, n=1)
                # In {password:secret}, a missing space makes the password a part of the key.
                shown = key.partition(":")[0]
                fix = f"Did you mean {close[0]}?" if close else "Remove it."
                raise ValueError(f"DM has no key {shown!r} here. {fix}")
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def parse(cls, data: dict[str, Any], notes: Notes) -> Self | None:
        try:
            parsed = cls.model_validate(data)
        except ValidationError as error:
            for fault in error.errors()[:20]:
                where = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in fault["loc"])
                message = _FAULTS.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
                fix = "" if message[-1] in ".?" else ". Correct it."
                notes.refuse(where.lstrip(".") or "top level", message + fix)
            return None
        for where, why in _unused(parsed, ""):
            notes.warn(where, f"this is left out: {why}.")
        return parsed


_FAULTS = {"missing": "this is missing. Add it.", "model_type": "expected lines of `key: value`"}


def _unused(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Section):
        by_reason: dict[str, list[str]] = {}
        for key, setting in (value.model_extra or {}).items():
            if _says_something(setting):
                by_reason.setdefault(value.UNUSED[key], []).append(key)
        for why, keys in by_reason.items():
            yield path + ", ".join(sorted(keys)), why
        for name, field in type(value).model_fields.items():
            yield from _unused(getattr(value, name), f"{path}{field.alias}.")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _unused(item, f"{path}{key}.")
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _unused(item, f"{path[:-1]}[{index}].")


def _says_something(setting: object) -> bool:
    """`dmctl config task` spells out every key, most of them empty."""
    if isinstance(setting, dict):
        return any(map(_says_something, setting.values()))
    return bool(setting.value if isinstance(setting, Bare) else setting) and setting not in _OFF


_OFF = ("0", "false")


class Security(Section):
    UNUSED = _all("the server is verified by its CA and host name", "cert-allowed-cn")

    ssl_ca: str = ""
    ssl_cert: str = ""
    ssl_key: str = Field(default="", repr=False)
    ssl_ca_bytes: Any = None
    ssl_cert_bytes: Any = None
    ssl_key_bytes: Any = Field(default=None, repr=False)
    ssl_ca_base64: str = ""
    ssl_cert_base64: str = ""
    ssl_key_base64: str = Field(default="", repr=False)


class Database(Section):
    UNUSED = _all(_INERT, "max-allowed-packet")

    host: str
    port: int = 3306
    user: str
    password: str = Field(default="", repr=False)
    session: dict[str, str | None] = {}
    security: Security | None = None


class TableEntry(Section):
    db_name: str = Field(min_length=1)
    tbl_name: str = Field(min_length=1)


class BlockAllowList(Section):
    do_dbs: tuple[str, ...] = ()
    do_tables: tuple[TableEntry, ...] = ()
    ignore_dbs: tuple[str, ...] = ()
    ignore_tables: tuple[TableEntry, ...] = ()


class Extractor(Section):
    table_regexp: str = ""
    schema_regexp: str = ""
    source_regexp: str = ""
    target_column: str = Field(min_length=1)


class RouteRule(Section):
    schema_pattern: str = Field(min_length=1)
    table_pattern: str = ""
    target_schema: str = Field(min_length=1)
    target_table: str = ""
    extract_table: Extractor | None = None
    extract_schema: Extractor | None = None
    extract_source: Extractor | None = None


class ExpressionFilter(Section):
    schema_: str = Field(default="", alias="schema")
    table: str = ""
    insert_value_expr: str = ""
    update_old_value_expr: str = ""
    update_new_value_expr: str = ""
    delete_value_expr: str = ""


class EventFilter(Section):
    schema_pattern: str = ""
    table_pattern: str = ""
    events: tuple[str, ...] = ()
    sql_pattern: tuple[str, ...] = ()
    action: str = ""


class Dumper(Section):
    UNUSED = _all(_TUNING, "mydumper-path chunk-filesize statement-size rows skip-tz-utc")

    threads: Count = 0
    where: str = ""
    extra_args: str = ""


class Loader(Section):
    UNUSED = _all(_INERT, "on-duplicate") | _all(
        _TUNING,
        "pool-size dir sorting-dir-physical disk-quota-physical checksum-physical analyze "
        "range-concurrency compress-kv-pairs pd-addr",
    )

    import_mode: Annotated[
        Literal["", "logical", "sql", "loader", "physical", "import-into"], _Lower
    ] = ""
    on_duplicate_logical: Annotated[Literal["", "replace", "ignore", "error"], _Lower] = ""
    on_duplicate_physical: Annotated[Literal["", "none", "manual"], _Lower] = ""


class Syncer(Section):
    UNUSED = _all(
        _TUNING,
        "meta-file worker-count batch queue-size checkpoint-flush-interval compact multiple-rows "
        "multipleRows safe-mode-duration",
    ) | _all(_INERT, "max-retry auto-fix-gtid enable-gtid disable-detect enable-ansi-quotes")

    safe_mode: bool = False


class Meta(Section):
    binlog_name: str = ""
    binlog_pos: Count = 0
    binlog_gtid: str = ""


class Instance(Section):
    UNUSED = _all(_TUNING, "loader-thread syncer-thread") | _all(
        "compare the data with `kubectl dm verify`", "validator-config-name"
    )

    source_id: str = Field(min_length=1)
    meta: Meta | None = None
    block_allow_list: str = ""
    black_white_list: str = ""
    route_rules: tuple[str, ...] = ()
    filter_rules: tuple[str, ...] = ()
    expression_filters: tuple[str, ...] = ()
    column_mapping_rules: tuple[str, ...] = ()
    mydumper_config_name: str = ""
    mydumper: Dumper | None = None
    mydumper_thread: Count = 0
    loader_config_name: str = ""
    loader: Loader | None = None
    syncer_config_name: str = ""
    syncer: Syncer | None = None


class TaskFile(Section):
    UNUSED = {
        **_all(_TUNING, "clean-dump-file experimental"),
        **_all(_INERT, "enable-heartbeat heartbeat-update-interval heartbeat-report-interval"),
        **_all(_INERT, "ansi-quotes remove-meta"),
        "meta-schema": "checkpoints are kept in the target's dm_operator schema",
        "timezone": "TIMESTAMP values are copied as instants, whatever the servers' zones",
        "collation_compatible": "tables always keep their source's collation",
        "ignore-checking-items": "prechecks cannot be turned off",
        "strict-optimistic-shard-mode": "a conflict always holds its table and stalls the task",
        "validators": "compare the data with `kubectl dm verify`",
    }

    name: str = Field(min_length=1)
    task_mode: Literal["all", "full", "incremental", "dump", "load", "load&sync"]
    is_sharding: bool = False
    shard_mode: Literal["", "pessimistic", "optimistic"] = ""
    case_sensitive: bool = False
    online_ddl: bool = True
    online_ddl_scheme: Literal["", "pt", "gh-ost"] = ""
    shadow_table_rules: tuple[str, ...] = ()
    trash_table_rules: tuple[str, ...] = ()
    target_database: Database
    mysql_instances: tuple[Instance, ...]
    block_allow_list: dict[str, BlockAllowList | None] = {}
    black_white_list: dict[str, BlockAllowList | None] = {}
    routes: dict[str, RouteRule] = {}
    filters: dict[str, EventFilter] = {}
    expression_filter: dict[str, ExpressionFilter] = {}
    column_mappings: dict[str, Any] = {}
    mydumpers: dict[str, Dumper | None] = {}
    loaders: dict[str, Loader | None] = {}
    syncers: dict[str, Syncer | None] = {}


class SourceFile(Section):
    UNUSED = {
        **_all(_TUNING, "server-id checker"),
        **_all(_RELAY, "enable-relay relay-dir relay-binlog-name relay-binlog-gtid purge"),
        **_all(_INERT, "auto-fix-gtid meta-dir charset tracer"),
    }

    source_id: str = Field(min_length=1)
    from_: Database = Field(alias="from")
    enable: bool = True
    enable_gtid: bool = False
    flavor: Annotated[Literal["", "mysql", "mariadb"], _Lower] = ""
    case_sensitive: bool = False
    filters: tuple[EventFilter, ...] = ()
