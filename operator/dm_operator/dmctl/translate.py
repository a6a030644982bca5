"""dmctl's files as DMSources and DMTasks: all of them, or the reasons why not."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dm_operator.api.model import API_VERSION, GROUP
from dm_operator.api.resolve import resolve_config
from dm_operator.api.source import Server
from dm_operator.api.task import Mode, ShardMode, TaskSpec
from dm_operator.dmctl import filters, settings
from dm_operator.dmctl.files import BlockAllowList, Instance, SourceFile, TaskFile
from dm_operator.dmctl.notes import Notes
from dm_operator.dmctl.servers import NeededSecret, connection, object_name
from dm_operator.dmctl.shapes import with_conditions
from dm_operator.dmctl.tables import Rule, Tables
from dm_operator.documents import Document
from dm_operator.problem import Problem

T = TypeVar("T")

DMCTL_NAME = f"{GROUP}/dmctl-name"
_MODES = {mode.lower(): mode for mode in Mode}


@dataclass(frozen=True, kw_only=True)
class Imported:
    manifests: tuple[dict[str, Any], ...]
    secrets: tuple[NeededSecret, ...]
    warnings: tuple[str, ...]


class ImportRefused(Problem):
    """Each of `refusals` names a file and a field."""

    def __init__(self, refusals: Sequence[str]) -> None:
        super().__init__("ImportRefused", "\n".join(refusals))
        self.refusals = tuple(refusals)


def translate(documents: Iterable[Document], *, namespace: str | None = None) -> Imported:
    """Tasks and sources may come in any order. Raises `ImportRefused`."""
    notes = Notes()
    tasks: dict[str, tuple[TaskFile, Notes]] = {}
    sources: dict[str, tuple[SourceFile, Notes]] = {}
    for document in documents:
        about = notes.about(document.origin)
        # By custom, such keys only hold anchors.
        data = {k: v for k, v in document.data.items() if not k.startswith(("x-", "."))}
        if "apiVersion" in data:
            about.refuse("apiVersion", "this is a manifest already. Give it to kubectl apply.")
        elif data.keys() & {"source-id", "from"}:
            if source := SourceFile.parse(data, about):
                _keep(sources, "source-id", source.source_id, source, about)
        elif task := TaskFile.parse(data, about):
            _keep(tasks, "name", task.name, task, about)
    if notes.refusals:
        raise ImportRefused([*notes.refusals])
    output = _Output(sources, namespace)
    used = {each.source_id for task, _ in tasks.values() for each in task.mysql_instances}
    for key, (source, about) in sorted(sources.items()):
        output.source(source, about, used=key in used)
    for _, (task, about) in sorted(tasks.items()):
        output.task(task, about)
    if notes.refusals:
        raise ImportRefused([*notes.refusals])
    return Imported(
        manifests=tuple(output.manifests),
        secrets=tuple(output.secrets),
        warnings=tuple(notes.warnings),
    )


def _keep(known: dict[str, tuple[T, Notes]], key: str, name: str, file: T, notes: Notes) -> None:
    first, where = known.setdefault(name, (file, notes))
    if first != file:
        notes.refuse(key, f"{where.origin} defines {name!r} too. Rename one.")


class _Output:
    def __init__(
        self, sources: Mapping[str, tuple[SourceFile, Notes]], namespace: str | None
    ) -> None:
        self._sources = sources
        self._namespace = namespace
        self.manifests: list[dict[str, Any]] = []
        self.secrets: list[NeededSecret] = []

    def source(self, source: SourceFile, notes: Notes, *, used: bool) -> None:
        for key, given in (
            ("filters", source.filters),
            ("case-sensitive", source.case_sensitive),
            ("enable", not source.enable),
        ):
            if given and not used:
                notes.refuse(key, "this belongs in a DMTask. Import the file with its tasks.")
        owner = f"source-{object_name(source.source_id)}"
        spec, secrets = connection(source.from_, owner=owner, where="from", notes=notes)
        try:
            Server.parse(spec)
        except Problem as problem:
            notes.refuse("from", _in_the_file(problem))
        self._add("DMSource", source.source_id, spec, secrets, notes)

    def task(self, task: TaskFile, notes: Notes) -> None:
        ids = [instance.source_id for instance in task.mysql_instances]
        if not ids or len(set(ids)) < len(ids):
            notes.refuse("mysql-instances", "this must list each source once. Correct it.")
            return
        if absent := [each for each in ids if each not in self._sources]:
            notes.warn(
                "mysql-instances",
                f"no source file was given for {', '.join(absent)}. The task needs a DMSource for "
                "each, and lacks any filters and case-sensitive that those files have.",
            )
        _check_task(task, notes)
        settings.check_sync(task, notes)
        target, secrets = connection(
            task.target_database,
            owner=f"target-{object_name(task.name)}",
            where="target-database",
            notes=notes,
        )
        shard_mode = task.shard_mode or ("pessimistic" if task.is_sharding else "uncoordinated")
        spec = {
            "mode": _MODES.get(task.task_mode, Mode.ALL).value,
            "shardMode": ShardMode(shard_mode.title()).value,
            "sources": [self._entry(task, i, notes) for i in range(len(ids))],
            "target": target,
            **self._rules(task, notes),
            "load": settings.load(task, notes),
        }
        if not notes.refusals:
            _check_spec(spec, notes)
        self._add("DMTask", task.name, spec, secrets, notes)

    def _entry(self, task: TaskFile, index: int, notes: Notes) -> dict[str, object]:
        instance, where = task.mysql_instances[index], f"mysql-instances[{index}]"
        source, _ = self._sources.get(instance.source_id, (None, None))
        entry: dict[str, object] = {"name": object_name(instance.source_id)}
        if source and not source.enable:
            entry["paused"] = True
        if task.task_mode == "incremental":
            entry["startFrom"] = settings.start_from(instance, source, where=where, notes=notes)
        elif instance.meta:
            notes.warn(f"{where}.meta", "this is left out: only an incremental task uses it.")
        return entry

    def _rules(self, task: TaskFile, notes: Notes) -> dict[str, list[Rule]]:
        rules, excluded, filtered = {}, {}, {}
        known: dict[object, tuple[list[Rule], list[Rule]]] = {}
        for index, instance in enumerate(task.mysql_instances):
            name, where = object_name(instance.source_id), f"mysql-instances[{index}]"
            source, its_notes = self._sources.get(instance.source_id, (None, notes))
            ignore_case = not (task.case_sensitive or (source and source.case_sensitive))
            list_name, listed = _block_allow_list(task, instance, where, notes)
            routes = _named(instance.route_rules, task.routes, f"{where}.route-rules", notes)
            if (key := (list_name, ignore_case, *routes)) not in known:
                tables = Tables(ignore_case=ignore_case, notes=notes)
                known[key] = tables.translate(list_name, listed, routes)
            field = f"{where}.expression-filters"
            conditions = _named(instance.expression_filters, task.expression_filter, field, notes)
            rules[name] = with_conditions(known[key][0], conditions, notes)
            excluded[name] = known[key][1]
            mine = _named(instance.filter_rules, task.filters, f"{where}.filter-rules", notes)
            theirs = enumerate(source.filters if source else ())
            filtered[name] = filters.translate(
                [
                    *((f"filters.{label}", rule, notes) for label, rule in mine.items()),
                    *((f"filters[{number}]", rule, its_notes) for number, rule in theirs),
                ],
                ignore_case=ignore_case,
            )
        if not (any(rules.values()) or notes.refusals):
            notes.refuse("block-allow-list", "it selects no table: do-tables is outside do-dbs.")
        lists = {
            "tables": _in_order(rules),
            "exclude": _in_any_order(excluded),
            "filters": _in_any_order(filtered),
        }
        return {key: value for key, value in lists.items() if value}

    def _add(
        self, kind: str, name: str, spec: object, secrets: list[NeededSecret], notes: Notes
    ) -> None:
        metadata: dict[str, object] = {"name": object_name(name)}
        if self._namespace:
            metadata["namespace"] = self._namespace
        if metadata["name"] != name:
            metadata["annotations"] = {DMCTL_NAME: name}
            why = f"this is not a Kubernetes name, so the {kind} is named {metadata['name']}."
            notes.warn(repr(name), why)
        manifest = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
        self.manifests.append(json.loads(json.dumps(manifest)))  # shares nothing, so no anchors
        self.secrets += secrets


def _check_task(task: TaskFile, notes: Notes) -> None:
    if task.task_mode not in _MODES:
        why = f"{task.task_mode} works with dump files, and none are made. Use all or full."
        notes.refuse("task-mode", why)
    instances = task.mysql_instances
    if task.column_mappings or any(each.column_mapping_rules for each in instances):
        notes.refuse("column-mappings", "dm-operator never rewrites values. Remove it.")
    expressions = [name for each in instances for name in each.expression_filters]
    for section, entries, used in (
        ("routes", task.routes, {name for each in instances for name in each.route_rules}),
        ("filters", task.filters, {name for each in instances for name in each.filter_rules}),
        ("expression-filter", task.expression_filter, set(expressions)),
    ):
        for name in sorted(entries.keys() - used):
            why = "no source refers to it, which DM refuses too. Refer to it, or remove it."
            notes.refuse(f"{section}.{name}", why)


def _block_allow_list(
    task: TaskFile, instance: Instance, where: str, notes: Notes
) -> tuple[str, BlockAllowList]:
    lists = task.block_allow_list or task.black_white_list
    section = "block-allow-list" if task.block_allow_list else "black-white-list"
    name = instance.block_allow_list or instance.black_white_list
    if not name and lists:
        notes.warn(where, "this has no block-allow-list, so every table is selected, as in DM.")
    found = _named([name] if name else [], lists, f"{where}.block-allow-list", notes)
    return f"{section}.{name}", found.get(name) or BlockAllowList()


def _named(
    names: Iterable[str], entries: Mapping[str, T], where: str, notes: Notes
) -> dict[str, T]:
    for name in names:
        if name not in entries:
            notes.refuse(where, f"{name!r} is not defined. Define it, or correct the name.")
    return {name: entries[name] for name in names if name in entries}


def _in_order(rules: Mapping[str, list[Rule]]) -> list[Rule]:
    """Sources with the same list share it."""
    groups = _grouped((name, each) for name, each in rules.items())
    return [_for(rule, names, len(rules)) for each, names in groups for rule in each]


def _in_any_order(rules: Mapping[str, list[Rule]]) -> list[Rule]:
    groups = _grouped((name, rule) for name, each in rules.items() for rule in each)
    return [_for(rule, names, len(rules)) for rule, names in groups]


def _grouped(owned: Iterable[tuple[str, T]]) -> list[tuple[T, list[str]]]:
    groups: dict[str, tuple[T, list[str]]] = {}
    for name, value in owned:
        _, names = groups.setdefault(json.dumps(value), (value, []))
        names += [name] if name not in names else []
    return list(groups.values())


def _for(rule: Rule, sources: list[str], total: int) -> Rule:
    return rule if len(sources) == total else rule | {"sources": sources}


def _check_spec(data: object, notes: Notes) -> None:
    try:
        spec = TaskSpec.parse(data)
        servers = {source.name: (spec.target, 1) for source in spec.sources}
        resolve_config(spec, servers, namespace="", name="", uid="", generation=1)
    except Problem as problem:
        notes.refuse("the DMTask would be invalid", _in_the_file(problem))


def _in_the_file(problem: Problem) -> str:
    return problem.message.replace("Correct the manifest.", "Correct the file.")
