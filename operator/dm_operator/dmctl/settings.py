"""Where a task starts, and what DM's dump, load and sync settings mean here."""

from collections.abc import Mapping
from typing import TypeVar

from dm_operator.api.task import MAX_THREADS, Load, OnDuplicate
from dm_operator.dmctl.files import Dumper, Instance, Loader, SourceFile, Syncer, TaskFile
from dm_operator.dmctl.notes import Notes
from dm_operator.mysql.position import GtidSet
from dm_operator.problem import Problem

T = TypeVar("T")

_TUNING_FLAGS = {
    *("-t", "--threads", "-F", "--filesize", "-s", "--statement-size", "-r", "--rows"),
    *("--consistency", "--no-locks", "--transactional-consistency", "--escape-backslash"),
}
_GHOST_RULES = {
    "shadow-table-rules": "^_(.+)_(?:new|gho)$",
    "trash-table-rules": "^_(.+)_(?:ghc|del|old)$",
}


def start_from(
    instance: Instance, source: SourceFile | None, *, where: str, notes: Notes
) -> dict[str, object]:
    """For an incremental task."""
    meta, where = instance.meta, f"{where}.meta"
    if meta is None or not (meta.binlog_name or meta.binlog_gtid):
        notes.refuse(
            where,
            "this is missing, so DM would start from its checkpoint, --start-time or the oldest "
            "binlog. "
            "Give binlog-gtid, or binlog-name and binlog-pos: `dmctl query-status` shows them.",
        )
        return {}
    if meta.binlog_name and meta.binlog_gtid and source is None:
        notes.refuse(
            where,
            "this has two positions, and enable-gtid in the source's file decides between them. "
            "Import that file too, or keep one position.",
        )
    if meta.binlog_name and not (meta.binlog_gtid and source and source.enable_gtid):
        return {"binlogFile": meta.binlog_name, "binlogPosition": max(meta.binlog_pos, 4)}
    try:
        GtidSet.parse(meta.binlog_gtid)
    except Problem as problem:
        notes.refuse(f"{where}.binlog-gtid", problem.message)
    return {"gtidSet": meta.binlog_gtid.strip()}


def load(task: TaskFile, notes: Notes) -> dict[str, object]:
    """DM has these for each source, and a DMTask has them once."""
    threads, duplicates = set(), set()
    for index, instance in enumerate(task.mysql_instances):
        where, dumper = _chosen(instance, index, "mydumper", task.mydumpers, notes)
        dumper = dumper or Dumper()
        threads.add(instance.mydumper_thread or dumper.threads or Load().threads)
        where_loader, loader = _chosen(instance, index, "loader", task.loaders, notes)
        if task.task_mode != "incremental":
            _check_dumper(dumper, where, notes)
        duplicates.add(_on_duplicate(loader or Loader(), where_loader, notes))
    most = min(max(threads), MAX_THREADS)
    if threads != {most}:
        notes.warn("mydumpers", f"every source will load with {most} threads.")
    if len(duplicates) > 1 and task.task_mode != "incremental":
        notes.refuse(
            "loaders",
            "on-duplicate-logical and import-mode must treat duplicates alike for every source. "
            "Choose one setting, or split the task.",
        )
    return {"threads": most, "onDuplicate": min(duplicates).value}


def check_sync(task: TaskFile, notes: Notes) -> None:
    for index, instance in enumerate(task.mysql_instances):
        where, syncer = _chosen(instance, index, "syncer", task.syncers, notes)
        if not (syncer or Syncer()).safe_mode:
            continue
        if task.task_mode == "incremental":
            notes.refuse(
                f"{where}.safe-mode",
                "changes are applied exactly once, and never as REPLACE. Make meta the exact "
                "position that the target has reached, and remove this.",
            )
        else:
            notes.warn(f"{where}.safe-mode", "this is left out: changes are applied only once.")
    if not (task.online_ddl or task.online_ddl_scheme):
        why = "the changes of gh-ost and pt-osc always reach the real table, without their copies."
        notes.warn("online-ddl", why)
    for key, rules in zip(
        _GHOST_RULES, (task.shadow_table_rules, task.trash_table_rules), strict=True
    ):
        if set(rules) - {_GHOST_RULES[key]}:
            notes.refuse(
                key,
                "only the usual table names of gh-ost and pt-osc are recognised. "
                "Have the tool use those, and remove this.",
            )


def _chosen(
    instance: Instance, index: int, kind: str, named: Mapping[str, T | None], notes: Notes
) -> tuple[str, T | None]:
    """A source's settings of one kind, and where they stand in the file."""
    name, inline = getattr(instance, f"{kind}_config_name"), getattr(instance, kind)
    where = f"mysql-instances[{index}].{kind}"
    if not name:
        return where, inline
    if inline is not None:
        notes.refuse(where, f"this is set, and so is {kind}-config-name. Keep one.")
    elif name not in named:
        notes.refuse(f"{where}-config-name", f"{kind}s has no entry {name!r}. Add it there.")
    return f"{kind}s.{name}", named.get(name)


def _check_dumper(dumper: Dumper, where: str, notes: Notes) -> None:
    fix = "Whole tables are copied, as block-allow-list selects them. Remove it."
    if dumper.where:
        notes.refuse(f"{where}.where", f"this changes which rows are copied. {fix}")
    flags = [
        word.partition("=")[0] if word.startswith("--") else word[:2]
        for word in (word.strip("'\"") for word in dumper.extra_args.split())
        if word.startswith("-")
    ]
    if selective := [flag for flag in flags if flag not in _TUNING_FLAGS]:
        listed = ", ".join(selective)
        notes.refuse(f"{where}.extra-args", f"{listed} may change what is copied. {fix}")
    elif flags:
        notes.warn(f"{where}.extra-args", "this is left out: the copy is always consistent.")


def _on_duplicate(loader: Loader, where: str, notes: Notes) -> OnDuplicate:
    if loader.import_mode not in ("physical", "import-into"):
        return OnDuplicate((loader.on_duplicate_logical or "replace").title())
    why = "rows are loaded through SQL, and a duplicate key stops the load."
    notes.warn(f"{where}.import-mode", why)
    return OnDuplicate.ERROR
