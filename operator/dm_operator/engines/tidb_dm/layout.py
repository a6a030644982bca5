"""A task as DM holds it, without secrets: made from a config, or read from DM's lossy answer."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from dm_operator.api import tidb_dm as api
from dm_operator.api.config import TaskConfig
from dm_operator.api.source import Server
from dm_operator.api.task import Mode, ShardMode, StartFrom
from dm_operator.engines.tidb_dm.patterns import Pattern
from dm_operator.engines.tidb_dm.rules import (
    DATABASE,
    EVERY,
    Route,
    RouteIndex,
    Rule,
    routes_of,
    rules_of,
    unsupported,
)
from dm_operator.mysql.connection import Endpoint
from dm_operator.mysql.tls import TlsMode, is_loopback

Json = dict[str, Any]

META_SCHEMA = "dm_meta"
# Never changed: DM sizes its connection pool for it once.
_SYNC_THREADS = 16
_MOST_DUMP_THREADS = 4
_HONOURED = frozenset(
    {"version", "namespace", "name", "uid", "generation", "mode", "shard_mode", "sources"}
    | {"target", "tables", "filters", "load", "sync"}
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What DM can't change in a task that exists."""

    mode: str
    shard_mode: str | None
    address: tuple[str, int]
    user: str
    tls: bool
    threads: tuple[int, int]  # to dump, and to load
    on_duplicate: str
    unchecked: tuple[str, ...]

    def read_as(self, wanted: "Settings") -> Self:
        """For what was read from DM, whose releases 7.5 to 8.5 never show the target's TLS."""
        return replace(self, tls=self.tls or wanted.tls)

    def differences(self, other: "Settings") -> list[str]:
        fields = {
            "mode": "spec.mode",
            "shard_mode": "the shard mode (spec.shardMode, or whether any table is merged)",
            "address": "spec.target's address",
            "user": "spec.target.user",
            "tls": "spec.target.tls",
            "threads": "spec.load.threads",
            "on_duplicate": "spec.load.onDuplicate",
            "unchecked": "DM's ignore_checking_items",
        }
        return [
            said for name, said in fields.items() if getattr(self, name) != getattr(other, name)
        ]


@dataclass(frozen=True, kw_only=True)
class Part:
    """One source's share."""

    start: StartFrom | None
    routes: tuple[Route, ...]
    ignored: frozenset[str]  # events and SQL patterns, whatever their scope
    rules: tuple[Rule, ...] = ()  # these can't be read back


@dataclass(frozen=True, kw_only=True)
class Layout:
    settings: Settings
    batch: int
    parts: Mapping[str, Part]  # by DM's name for the source
    meta_schema: str = META_SCHEMA
    # Set on what was read from DM. It changes when anything that DM shows of the task does.
    fingerprint: str | None = None

    @classmethod
    def of(cls, config: TaskConfig, names: Mapping[str, str]) -> Self:
        """`names` has DM's name for each source. Raises `Problem` for what DM can't honour."""
        _refuse_fields(config)
        parts, alike = {}, dict[tuple[bool, ...], Part]()
        scoped = [rule.sources for rule in config.tables if rule.sources]
        scoped += [rule.sources for rule in config.filters if rule.sources]
        for source in config.sources:
            key = tuple(source.name in sources for sources in scoped)
            if key not in alike:
                routes = routes_of(config, source.name)
                rules = rules_of(config, source.name, routes)
                ignored = frozenset(text for rule in rules for text in rule.events | rule.sql)
                alike[key] = Part(start=None, routes=routes, ignored=ignored, rules=rules)
            parts[names[source.name]] = replace(alike[key], start=source.start_from)
        # In a shard mode DM skips or rejects DROP, TRUNCATE and RENAME on every table.
        sharded = config.shard_mode is not ShardMode.UNCOORDINATED and _merges(parts.values())
        settings = Settings(
            mode=config.mode.lower(),
            shard_mode=config.shard_mode.lower() if sharded else None,
            address=(config.target.host, config.target.port),
            user=config.target.user,
            tls=encrypts(config.target),
            threads=(min(config.load.threads, _MOST_DUMP_THREADS), config.load.threads),
            on_duplicate=config.load.on_duplicate.lower(),
            # Or every update would fail once the first binlog file has been purged.
            unchecked=("meta_position",) if config.mode is Mode.INCREMENTAL else (),
        )
        return cls(settings=settings, batch=config.sync.batch_size, parts=parts)

    @classmethod
    def read(cls, task: Json) -> Self:
        """Takes only what it names, so the passwords and keys in `task` go no further."""
        target, conf = task["target_config"], task["source_config"]
        full, sync = conf.get("full_migrate_conf") or {}, conf.get("incr_migrate_conf") or {}
        settings = Settings(
            mode=task["task_mode"],
            shard_mode=task.get("shard_mode") or None,
            address=(target["host"], target["port"]),
            user=target["user"],
            tls=bool(target.get("security")),
            threads=(full.get("export_threads", 0), full.get("import_threads", 0)),
            on_duplicate=task["on_duplicate"],
            unchecked=tuple(task.get("ignore_checking_items") or ()),
        )
        filters = task.get("binlog_filter_rule") or {}
        by_source: dict[str, list[Json]] = {s["source_name"]: [] for s in conf["source_conf"]}
        for rule in task["table_migrate_rule"] or ():
            by_source[rule["source"]["source_name"]].append(rule)
        parts = {
            source["source_name"]: _read_part(source, by_source[source["source_name"]], filters)
            for source in conf["source_conf"]
        }
        rules = sorted(_hash(rule) for rule in task["table_migrate_rule"] or ())
        tuning = sync.get("repl_batch", 0), sync.get("repl_threads")
        return cls(
            settings=settings,
            batch=tuning[0],
            parts=parts,
            meta_schema=task.get("meta_schema") or META_SCHEMA,
            fingerprint=_hash([repr(settings), tuning, sorted(parts), rules, filters]),
        )

    def only(self, sources: Collection[str]) -> Self:
        return replace(self, parts={s: part for s, part in self.parts.items() if s in sources})

    def selection(self, source: str) -> str:
        """A digest of the tables that a checkpoint of this source speaks for."""
        routes = self.parts[source].routes
        return _hash([(r.schema.text, r.table.text, r.to_schema, r.to_table) for r in routes])

    def body(self, *, name: str, meta_schema: str, target: Endpoint) -> Json:
        """Defaults differ between DM's versions, so none that matters is left to them."""
        settings = self.settings
        filters: dict[str, Json] = {}
        task = {
            "name": name,
            "task_mode": settings.mode,
            "shard_mode": settings.shard_mode,
            "meta_schema": meta_schema,
            "enhance_online_schema_change": True,
            "on_duplicate": settings.on_duplicate,
            "ignore_checking_items": list(settings.unchecked) or None,
            "target_config": login(target),
            "table_migrate_rule": [
                _rule_body(source, rule, filters)
                for source, part in self.parts.items()
                for rule in part.rules
            ],
            "binlog_filter_rule": filters or None,
            "source_config": {
                "full_migrate_conf": {
                    "export_threads": settings.threads[0],
                    "import_threads": settings.threads[1],
                    "on_duplicate_logical": settings.on_duplicate,
                },
                "incr_migrate_conf": {"repl_threads": _SYNC_THREADS, "repl_batch": self.batch},
                "source_conf": [_start_body(s, part.start) for s, part in self.parts.items()],
            },
        }
        return _present(task)


def login(server: Endpoint) -> Json:
    found = {"host": server.host, "port": server.port, "user": server.user}
    security = (
        server.tls
        and server.tls.mode is not TlsMode.DISABLED
        and {
            "ssl_ca_content": server.tls.ca or "",
            "ssl_cert_content": server.tls.certificate or "",
            "ssl_key_content": server.tls.key or "",
        }
    )
    return _present(found | {"password": server.password, "security": security or None})


def _refuse_fields(config: TaskConfig) -> None:
    """A field that this module does not know is refused too, rather than dropped."""
    said = {"exclude": api.NO_EXCLUDE, "reload": api.NO_RELOAD}
    for name, info in TaskConfig.model_fields.items():
        if name not in _HONOURED and getattr(config, name) != info.default:
            other = f"spec.{info.alias} is not supported on TiDB DM. Remove it"
            raise unsupported(f"{said.get(name, other)}.")
    if config.mode is Mode.INCREMENTAL and not all(s.start_from for s in config.sources):
        raise unsupported(f"{api.NEEDS_START}.")
    if any(source.overrides for source in config.sources):
        raise unsupported("overrides are not supported on TiDB DM. Use dmctl's binlog command.")
    for index, rule in enumerate(config.tables):
        if rule.from_.also:
            raise unsupported(f"spec.tables[{index}].from.also is not supported on TiDB DM.")
        for field in (field for field in ("where", "columns") if getattr(rule, field)):
            raise unsupported(
                f"spec.tables[{index}].{field} is not supported on TiDB DM, whose OpenAPI has "
                "neither expression filters nor extractors."
            )
    for index, filter_ in enumerate(config.filters):
        if filter_.match.also or filter_.keep_sql:
            raise unsupported(f"spec.filters[{index}]: TiDB DM has neither `also` nor keepSQL.")


def check_tls(config: TaskConfig) -> None:
    """For a config that is to be applied. A stored one must stay open to the edit that mends it."""
    _check_tls("spec.target", config.target)
    for source in config.sources:
        _check_tls(f"DMSource {source.name}", source.server)


def encrypts(server: Server) -> bool:
    return server.tls is not None and server.tls.mode is not TlsMode.DISABLED


def _check_tls(place: str, server: Server) -> None:
    """DM checks who signed a certificate, but not whom it is for. Without a CA it has no TLS."""
    tls = server.tls
    if tls is None and is_loopback(server.host):
        return
    if not (
        tls
        and (tls.mode is TlsMode.DISABLED or (tls.mode is TlsMode.VERIFY_CA and tls.secret_name))
    ):
        raise unsupported(
            f"{place}: TiDB DM can only verify a server against a given authority, and does not "
            "check its name. Set tls: {mode: VerifyCA, secretName: NAME}, with a Secret that has "
            "ca.crt. To send everything in plain text instead, set tls: {mode: Disabled}."
        )


def _merges(parts: Collection[Part]) -> bool:
    """Whether two source tables may have the same target."""
    seen = RouteIndex()
    for part in parts:
        for route in part.routes:
            folds = (route.to_schema, route.schema), (route.to_table, route.table)
            if any(to and not pattern.is_literal for to, pattern in folds):
                return True
        ends = [_destination(route) for route in part.routes]
        moved = [end for end, r in zip(ends, part.routes, strict=True) if r.to_schema or r.to_table]
        own = RouteIndex(ends)
        if any(len(own.overlapping(end)) > 1 for end in moved) or any(map(seen.overlapping, ends)):
            return True
        for end in ends:
            seen.add(end)
    return False


def _destination(route: Route) -> Route:
    return Route(
        schema=Pattern.of(route.to_schema) if route.to_schema else route.schema,
        table=Pattern.of(route.to_table) if route.to_table else route.table,
    )


def _rule_body(source: str, rule: Rule, filters: dict[str, Json]) -> Json:
    body: Json = {
        "source": {"source_name": source, "schema": rule.schema.text, "table": rule.table.text}
    }
    if rule.to_schema:
        body["target"] = _present({"schema": rule.to_schema, "table": rule.to_table})
    if rule.events or rule.sql:
        ignore = {"ignore_event": sorted(rule.events), "ignore_sql": sorted(rule.sql)}
        name = f"filter-{_hash(ignore)}"
        filters[name] = {key: value for key, value in ignore.items() if value}
        body["binlog_filter_rule"] = [name]
    return body


def _start_body(source: str, start: StartFrom | None) -> Json:
    if start is None:
        return {"source_name": source}
    at = {"binlog_name": start.binlog_file, "binlog_pos": start.binlog_position}
    return _present({"source_name": source, "binlog_gtid": start.gtid_set, **at})


def _read_part(source: Json, rules: Sequence[Json], filters: Mapping[str, Json]) -> Part:
    start = None
    if source.get("binlog_name") and not source.get("binlog_gtid"):
        position = max(4, source.get("binlog_pos") or 0)
        start = StartFrom(binlog_file=source["binlog_name"], binlog_position=position)
    elif source.get("binlog_gtid") is not None:
        start = StartFrom(gtid_set=source["binlog_gtid"])
    used = [filters[name] for rule in rules for name in rule.get("binlog_filter_rule") or ()]
    ignored = frozenset(text for rule in used for texts in rule.values() for text in texts or ())
    return Part(start=start, routes=_read_routes(rules), ignored=ignored)


def _read_routes(rules: Sequence[Json]) -> tuple[Route, ...]:
    """In DM's order of precedence: a table's own route, then its database's."""
    found = [
        Route(
            schema=_read_pattern(rule["source"]["schema"]),
            table=_read_pattern(rule["source"]["table"]),
            to_schema=(rule.get("target") or {}).get("schema"),
            to_table=(rule.get("target") or {}).get("table"),
        )
        for rule in rules
    ]
    databases = [route for route in found if route.table == DATABASE]
    tables = [route for route in found if route.table != DATABASE]
    tables = tables or [Route(schema=database.schema, table=EVERY) for database in databases]
    own, inherited, unrouted = [], [], []
    for route in tables if found else [Route(schema=EVERY, table=EVERY)]:
        around = [d for d in databases if d.schema.covers(route.schema)]
        if databases and not around:
            continue
        if route.to_schema:
            own.append(route)
        elif to_schema := next((d.to_schema for d in around if d.to_schema), None):
            inherited.append(replace(route, to_schema=to_schema))
        else:
            unrouted.append(route)
    return tuple(route.normal() for route in own + inherited + unrouted)


def _read_pattern(text: str) -> Pattern:
    try:
        return Pattern.of(text)
    except ValueError:  # valid in Go alone; read as matching nothing, so that it vouches for none
        return Pattern("~(?!)")


def _present(data: Mapping[str, Any]) -> Json:
    return {key: value for key, value in data.items() if value is not None}


def _hash(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]
