"""What `kubectl dm check` says of things that do not keep a task from passing its precheck."""

import contextlib
from collections.abc import Sequence

from dm_operator.api.config import TaskConfig
from dm_operator.api.results import Severity
from dm_operator.mysql.accounts import accounts_using
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.dialects import INVISIBLE
from dm_operator.mysql.grants import Grants
from dm_operator.mysql.inspect import variables
from dm_operator.mysql.names import quote
from dm_operator.mysql.objects import unseen_kinds
from dm_operator.mysql.schema import IndexKind, parse_create_table
from dm_operator.mysql.tls import TlsMode
from dm_operator.mysql.values.literals import BLOB_TYPES
from dm_operator.precheck.report import Report
from dm_operator.precheck.source import Checked
from dm_operator.problem import Problem

_DAY = 86_400
_EXPIRY = {"binlog_expire_logs_seconds": 1, "expire_logs_days": _DAY}
_WARNING, _NOTE = Severity.WARNING, Severity.NOTE


def on_target(report: Report, target: Connection) -> None:
    _on_tls(report, "target", target)
    settings = variables(target, "read_only", "super_read_only")
    exempt = Grants.of(target).lacks(["SUPER", "CONNECTION_ADMIN"]) != ["SUPER", "CONNECTION_ADMIN"]
    if settings.get("super_read_only") == "ON" or (
        settings.get("read_only") == "ON" and not exempt
    ):
        message = "the target is read-only. Run there: SET GLOBAL read_only = OFF."
        report.add(Severity.BLOCKER, "target", "TargetMisconfigured", message)


def on_source(report: Report, name: str, source: Connection, target: Connection | None) -> None:
    subject, packet = f"source {name}", "max_allowed_packet"
    _on_tls(report, subject, source)
    settings = variables(source, "gtid_mode", packet)
    kept, fix = retention(source)
    if kept is not None and kept < _DAY:
        message = f"it keeps its binlog for {kept:,} s, so a longer pause or outage would need a "
        report.add(_WARNING, subject, "ShortRetention", f"{message}reload. {fix}.")
    if settings.get("gtid_mode", "ON") != "ON":
        message = "it has no GTIDs, so the task could not fail over to a replica. Set gtid_mode=ON."
        report.add(_NOTE, subject, "NoGTIDs", message)
    if target and int(variables(target, packet)[packet]) < int(settings[packet]):
        message = (
            f"its {packet} is below that of {subject}, so a very large row would stop the task. "
            f"{target.dialect.how_to_set.format(packet, settings[packet])}."
        )
        report.add(_WARNING, "target", "SmallPackets", message)


def retention(source: Connection) -> tuple[int | None, str]:
    """For how many seconds it keeps a binlog file, if it ever removes one, and how to keep a
    week."""
    with contextlib.suppress(SqlError):
        query = "SELECT value FROM mysql.rds_configuration WHERE name = 'binlog retention hours'"
        fix = "Run there: CALL mysql.rds_set_configuration('binlog retention hours', 168)"
        return int(source.value(query) or 0) * 3600, fix
    found = variables(source, *_EXPIRY, "version")
    name = next(name for name in _EXPIRY if name in found)
    kept = max(int(float(found.get(each, 0)) * unit) for each, unit in _EXPIRY.items())
    fix = source.dialect.how_to_set.format(name, 7 * _DAY // _EXPIRY[name])
    # To Azure, 0 means at once.
    return kept if kept or "azure" in found["version"] else None, fix


def _on_tls(report: Report, subject: str, server: Connection) -> None:
    tls = server.endpoint.tls
    if tls and tls.mode in (TlsMode.REQUIRED, TlsMode.DISABLED):
        message = (
            f"with tls.mode {tls.mode}, someone on the network could read the password and the "
            "rows. To verify the server, set: tls: {mode: VerifyCA, secretName: NAME}"
        )
        report.add(_WARNING, subject, "Unverified", message)


def on_tables(report: Report, checked: Checked, target: Connection | None) -> None:
    invisible = checked.scene.source.dialect.source.checks and not (
        target and INVISIBLE in target.dialect.target.lacks
    )
    for name, record in checked.new.items():
        subject = f"source {checked.name}: {name.plain}"
        with contextlib.suppress(Problem):  # a definition that cannot be read is a blocker already
            table = parse_create_table(record.definition)
            if not (table.key or table.unportable):
                message = (
                    f"{name} has no key, so it is copied in one piece and is slow to change. Run "
                    f"on the source: ALTER TABLE {name} ADD row_id BIGINT UNSIGNED AUTO_INCREMENT "
                    f"{'INVISIBLE ' * invisible}PRIMARY KEY."
                )
                report.add(_WARNING, subject, "NoKey", message)
            for key in table.foreign_keys_in(name.schema):
                if not key.cascades and key.parent not in checked.routes:
                    message = (
                        f"the foreign key {quote(key.name or '')} of {name} leads to {key.parent}, "
                        "which is not selected, so the target will lack that key. To keep it, add "
                        f"to spec.tables: {{from: {{schema: {key.parent.schema!r}, table: "
                        f"{key.parent.table!r}}}}}"
                    )
                    report.add(_WARNING, subject, "ForeignKeyLeftOut", message)


def on_moving(report: Report, checked: Checked, target: Connection) -> None:
    """What a table would meet on another kind of server, though it can be copied."""
    reserved, largest = set[str](), target.dialect.target.largest_row
    if target.dialect.standard and not checked.scene.source.dialect.standard:
        query = "SELECT LOWER(word) FROM information_schema.keywords WHERE reserved"
        reserved = {word for (word,) in target.rows(query)}
    adds_keys = "ON" in variables(target, "sql_generate_invisible_primary_key").values()
    for name, record in checked.new.items():
        subject = f"source {checked.name}: {name.plain}"
        with contextlib.suppress(Problem):
            table = parse_create_table(record.definition)
            columns = table.columns
            if adds_keys and all(index.kind is not IndexKind.PRIMARY for index in table.indexes):
                message = (
                    f"the target will give {name} an invisible primary key, and a cutover could "
                    "then not be rolled back. Add a primary key on the source, or set "
                    "sql_generate_invisible_primary_key to OFF on the target."
                )
                report.add(_WARNING, subject, "KeyAdded", message)
            if words := [
                n for n in (name.table, *(c.name for c in columns)) if n.lower() in reserved
            ]:
                message = (
                    f"the target reserves {', '.join(map(quote, words))}, in {name}. The task "
                    "quotes every name. Make sure that the application's statements do too."
                )
                report.add(_WARNING, subject, "ReservedName", message)
            large = (c.name for c in columns if BLOB_TYPES.get(c.type, 0) > 2 or c.type == "json")
            if largest and (column := next(large, None)):
                message = (
                    f"{name}.{quote(column)} can hold more than the {largest >> 20} MiB that the "
                    "target takes in a row by default. If it does, raise "
                    f"{next(iter(target.dialect.target.limits.values()))}."
                )
                report.add(_WARNING, subject, "LargeRows", message)


def on_objects(report: Report, checked: Checked) -> None:
    scene, subject = checked.scene, f"source {checked.name}"
    for each in scene.objects:
        message = f"a task does not copy the {each}. A DMCutover brings it."
        report.add(_WARNING, f"{subject}: {each.name.plain}", "NotCopied", message)
    if unseen := unseen_kinds(scene.source, scene.selected_databases):
        user, _, host = scene.source.value("SELECT CURRENT_USER()").rpartition("@")
        message = (
            f"its account cannot see {' or '.join(f'{kind.lower()}s' for kind in unseen)}, which a "
            "task does not copy either. A DMCutover finds them with its admin account. To list "
            f"them here, run: GRANT {', '.join(unseen)} ON *.* TO {quote(user)}@{quote(host)}."
        )
        report.add(_NOTE, subject, "NotCopied", message)
    with contextlib.suppress(SqlError):  # it may not read the mysql schema
        for account in accounts_using(scene.source, scene.selected_databases):
            message = (
                f"a task does not copy the account {account}. To bring it with its password and "
                f"its grants, add to the DMCutover: accounts: [{str(account)!r}]"
            )
            report.add(_NOTE, f"{subject}: {account}", "NotCopied", message)


def on_rules(report: Report, config: TaskConfig, sources: Sequence[Checked]) -> None:
    if not any(checked.routes for checked in sources):
        message = "the task selects no table on any source. Correct spec.tables and spec.exclude."
        report.add(Severity.BLOCKER, "spec.tables", "NothingSelected", message)
    unmatched = {c.name: set(c.scene.router.unmatched(c.scene.tables)) for c in sources}
    for part in ("tables", "exclude", "filters"):
        for at, rule in enumerate(getattr(config, part)):
            field = f"spec.{part}[{at}]"
            if all(field in unmatched[name] for name in rule.sources or unmatched):
                message = (
                    f"{field} matches no table that the account can see. Names are "
                    "case-sensitive unless ignoreCase is true. Correct it, or remove it."
                )
                report.add(_WARNING, field, "UnmatchedRule", message)
