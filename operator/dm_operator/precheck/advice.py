"""What `kubectl dm check` says of things that do not keep a task from passing its precheck."""

import contextlib
from collections.abc import Sequence

from dm_operator.api.config import TaskConfig
from dm_operator.api.results import Severity
from dm_operator.mysql.accounts import accounts_using
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.grants import Grants
from dm_operator.mysql.inspect import variables
from dm_operator.mysql.names import quote
from dm_operator.mysql.objects import unseen_kinds
from dm_operator.mysql.schema import parse_create_table
from dm_operator.mysql.tls import TlsMode
from dm_operator.precheck.report import Report
from dm_operator.precheck.source import Checked
from dm_operator.problem import Problem

_DAY = 86_400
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
    settings = variables(source, "binlog_expire_logs_seconds", "gtid_mode", packet)
    if 0 < (kept := int(settings.get("binlog_expire_logs_seconds", 0))) < _DAY:
        message = (
            f"it keeps its binlog for {kept:,} s, so a longer pause or outage would need a reload. "
            f"Run there: SET PERSIST binlog_expire_logs_seconds = {7 * _DAY}."
        )
        report.add(_WARNING, subject, "ShortRetention", message)
    if settings.get("gtid_mode", "ON") != "ON":
        message = "it has no GTIDs, so the task could not fail over to a replica. Set gtid_mode=ON."
        report.add(_NOTE, subject, "NoGTIDs", message)
    if target and int(variables(target, packet)[packet]) < int(settings[packet]):
        message = (
            f"its {packet} is below that of {subject}, so a very large row would stop the task. "
            f"Run there: SET PERSIST {packet} = {settings[packet]}."
        )
        report.add(_WARNING, "target", "SmallPackets", message)


def _on_tls(report: Report, subject: str, server: Connection) -> None:
    tls = server.endpoint.tls
    if tls and tls.mode in (TlsMode.REQUIRED, TlsMode.DISABLED):
        message = (
            f"with tls.mode {tls.mode}, someone on the network could read the password and the "
            "rows. To verify the server, set: tls: {mode: VerifyCA, secretName: NAME}"
        )
        report.add(_WARNING, subject, "Unverified", message)


def on_tables(report: Report, checked: Checked) -> None:
    for name, record in checked.new.items():
        subject = f"source {checked.name}: {name.plain}"
        with contextlib.suppress(Problem):  # a definition that cannot be read is a blocker already
            table = parse_create_table(record.definition)
            if not table.key:
                message = (
                    f"{name} has no key, so it is copied in one piece and is slow to change. Run "
                    f"on the source: ALTER TABLE {name} ADD row_id BIGINT UNSIGNED AUTO_INCREMENT "
                    "INVISIBLE PRIMARY KEY."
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
