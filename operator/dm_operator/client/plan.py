"""What applying manifests would do, from reads and dry runs alone.

async with await Client.connect(namespace="shop") as dm:
    planned = await plan(dm, manifests_in(read_files(["orders.yaml"]), namespace=dm.namespace))
"""

import difflib
from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from typing import Any

import yaml

from dm_operator.api.changes import may_never_have_started
from dm_operator.api.config import TaskConfig
from dm_operator.api.manifests import SOURCE, TASK, Manifest, Manifests
from dm_operator.api.model import SOURCES, TASKS, Model, read_stored
from dm_operator.api.resolve import resolve_config
from dm_operator.api.source import Server
from dm_operator.api.task import TaskSpec
from dm_operator.client.client import Client
from dm_operator.client.dry_run import Body, dry_run
from dm_operator.client.effects import Action, Effects, effects
from dm_operator.client.tasks import Task
from dm_operator.engines.tidb_dm.preview import preview
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.problem import Problem

Objects = Mapping[tuple[str, str], Body]  # of one namespace, by kind and name
Tried = Mapping[str, tuple[Objects, Mapping[tuple[str, str], Body | Problem]]]
"""By namespace, what is there, and what the API server makes of each manifest."""


class Impact(StrEnum):
    """From the mildest to the worst."""

    NONE = "None"
    CHANGE = "Change"  # nothing that runs is interrupted
    PAUSE = "Pause"  # sources pause, for the update or because the file says so
    BACKFILL = "Backfill"  # and a running task copies more tables
    RELOAD = "Reload"  # and target tables are emptied
    REFUSED = "Refused"

    def reaches(self, other: "Impact") -> bool:
        return list(Impact).index(self) >= list(Impact).index(other)


class Refusal(Model):
    reason: str
    message: str


class ObjectPlan(Effects):
    kind: str
    namespace: str
    name: str
    impact: Impact
    new: bool = False
    diff: tuple[str, ...] = ()
    """From the spec in the cluster to the spec after applying, as the lines of a unified diff."""
    pauses: tuple[str, ...] = ()
    """The sources that stop, and stay stopped."""
    resumes: tuple[str, ...] = ()
    refusal: Refusal | None = None
    notes: tuple[str, ...] = ()


class Plan(Model):
    impact: Impact
    objects: tuple[ObjectPlan, ...]
    """Those of the file, and the other tasks that use a DMSource which it changes."""


async def plan(client: Client, manifests: Manifests) -> Plan:
    """Needs `list`, and for the dry runs `create` and `patch`, on DMTasks and DMSources."""
    return plan_of(await dry_runs(client, manifests))


async def dry_runs(client: Client, manifests: Manifests) -> Tried:
    tried = {}
    for namespace in dict.fromkeys(each.namespace for each in manifests.objects):
        live = await _objects(client.kube, namespace)
        results = {}
        for each in (each for each in manifests.objects if each.namespace == namespace):
            result = await dry_run(client.kube, each, live.get((each.kind, each.name)))
            if _lacks_namespace(result) and namespace in manifests.new_namespaces:
                result = await _dry_run_elsewhere(client.kube, each)
            results[each.kind, each.name] = result
        tried[namespace] = live, results
    return tried


def plan_of(tried: Tried) -> Plan:
    planned = [each for namespace, its in tried.items() for each in _plans(namespace, *its)]
    worst = max((each.impact for each in planned), key=list(Impact).index, default=Impact.NONE)
    return Plan(impact=worst, objects=tuple(planned))


async def _objects(kube: Kube, namespace: str) -> Objects:
    found: dict[tuple[str, str], Body] = {}
    for kind, plural in ((SOURCE, SOURCES), (TASK, TASKS)):
        listing = await kube.get(path(plural, namespace))
        if listing is None:
            raise Problem("NotInstalled", f"the cluster has no {kind} kind. Install dm-operator.")
        found |= {(kind, body["metadata"]["name"]): body for body in listing["items"]}
    return found


def _lacks_namespace(result: Body | Problem) -> bool:
    return isinstance(result, Problem) and result.message.startswith("namespaces ")


async def _dry_run_elsewhere(kube: Kube, manifest: Manifest) -> Body | Problem:
    """A dry run needs a namespace that exists, and a name that is free in it."""
    metadata = manifest.body["metadata"] | {"namespace": "default"}
    stand_in = replace(manifest, namespace="default", body=manifest.body | {"metadata": metadata})
    try:
        result = await dry_run(kube, stand_in, None)
    except KubeError as error:
        if error.status != 409:
            raise
        metadata["generateName"] = metadata.pop("name")
        result = await dry_run(kube, stand_in, None)
    if not isinstance(result, Problem):
        result["metadata"].update(namespace=manifest.namespace, name=manifest.name)
    return result


def _plans(
    namespace: str, live: Objects, results: Mapping[tuple[str, str], Body | Problem]
) -> list[ObjectPlan]:
    after = {**live, **{k: body for k, body in results.items() if not isinstance(body, Problem)}}
    edited = {
        name
        for (kind, name), body in after.items()
        if kind == SOURCE and body["spec"] != live.get((kind, name), {}).get("spec")
    }
    bystanders = {
        key: body
        for key, body in live.items()
        if key[0] == TASK and key not in results
        if any(source["name"] in edited for source in body["spec"]["sources"])
    }
    plans = []
    for key, result in sorted({**results, **bystanders}.items()):
        facts: dict[str, Any] = {"kind": key[0], "namespace": namespace, "name": key[1]}
        facts |= {"new": key not in live, "impact": Impact.NONE}
        try:
            if isinstance(result, Problem):
                raise result
            if key not in live:
                facts["impact"] = Impact.CHANGE
            elif diff := _diff(live[key]["spec"], result["spec"]):
                facts |= {"impact": Impact.CHANGE, "diff": diff}
            if key[0] == TASK:
                facts |= _task_facts(live.get(key), result, live, after, facts["impact"])
        except Problem as problem:
            refusal = Refusal(reason=problem.reason, message=problem.message)
            facts |= {"impact": Impact.REFUSED, "refusal": refusal}
        if key in bystanders:
            reason = "It is not in the file, but uses a DMSource that the file changes."
            facts["notes"] = (reason, *facts.get("notes", ()))
        plans.append(ObjectPlan(**facts))
    return plans


def _task_facts(
    was: Body | None, body: Body, live: Objects, after: Objects, impact: Impact
) -> dict[str, Any]:
    new, wanted = config_of(body, after), Task.of(body)
    if wanted.deleting:
        raise Problem("Deleting", "the task is being deleted. Apply it again once it is gone.")
    old, notes = _running(was, live) if was else (None, [])
    on_dm = "tidbDM" in body["spec"].get("engine", ())
    unproven = may_never_have_started(wanted.status.sources, on_tidb_dm=on_dm)
    found = effects(old, new, backfills=not on_dm, unproven=unproven)
    if on_dm and (old is None or found.changes):
        notes.append(f"On TiDB DM: {preview(new, old, wanted.status.engine_state)}")
    paused = {name for name in new.source_names if wanted.wants_paused(name)}
    before = Task.of(was) if was else None
    held = {name for name in before.source_paused if before.wants_paused(name)} if before else set()
    pauses, resumes = paused - held, (held - paused) & set(new.source_names)
    steps = {change.step for change in found.tables}
    if Action.RELOAD in steps:
        impact = Impact.RELOAD
    elif old and (steps & {Action.COPY, Action.BACKFILL} or (Action.MOVE in steps and not on_dm)):
        impact = Impact.BACKFILL
    elif found.changes or (old and pauses):
        impact = Impact.PAUSE
    elif old is None:
        impact = Impact.CHANGE
    return {
        **dict(found),
        "impact": impact,
        "pauses": sorted(pauses),
        "resumes": sorted(resumes),
        "notes": notes,
    }


def _running(body: Body, live: Objects) -> tuple[TaskConfig | None, list[str]]:
    """The config that the sources run, which a pending or refused edit has not replaced."""
    task = Task.of(body)
    status = task.status
    if status.running_config:
        note = (
            f"The spec in the cluster (generation {task.generation}) has not been applied. The "
            "diff compares with that spec, but the effects compare with what the sources run now."
        )
        return read_stored(TaskConfig, status.running_config), [note]
    if status.config_digest is None and status.applied_generation is None:
        return None, ["The task has not started yet."]
    doubt = "The operator has not reported which config the sources run since the last edit"
    try:
        config = config_of(body, live)
    except Problem:
        raise Problem("NotObserved", f"{doubt}. Check that it is up, and plan again.") from None
    if config.digest() == status.config_digest:
        return config, []
    return config, [f"{doubt}, so this plan assumes that they run the spec in the cluster."]


def config_of(task: Body, objects: Objects) -> TaskConfig:
    spec, metadata = TaskSpec.parse(task["spec"]), task["metadata"]
    found = {s.name: objects[SOURCE, s.name] for s in spec.sources if (SOURCE, s.name) in objects}
    servers = {n: (Server.parse(s["spec"]), s["metadata"]["generation"]) for n, s in found.items()}
    identity = {key: metadata[key] for key in ("namespace", "name", "uid", "generation")}
    return resolve_config(spec, servers, **identity)


def _diff(before: object, after: object) -> tuple[str, ...]:
    if before == after:
        return ()
    old, new = (
        yaml.safe_dump(spec, allow_unicode=True, width=10_000).splitlines()
        for spec in (before, after)
    )
    return tuple(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]
