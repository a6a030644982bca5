"""The DMTasks and DMSources among users' documents, with each value of the type that it needs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from dm_operator.api.crds import Schema, schema_of
from dm_operator.api.model import API_VERSION, GROUP
from dm_operator.api.source import Server
from dm_operator.api.task import TaskSpec
from dm_operator.documents import Bare, Document, invalid_file

TASK, SOURCE = "DMTask", "DMSource"
_KINDS = f"{API_VERSION} {TASK} or {SOURCE}"

_SET_BY_THE_SERVER = {
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "ownerReferences", "finalizers"),
}
_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,19}\s*")
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    kind: str
    namespace: str
    name: str
    body: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Manifests:
    objects: tuple[Manifest, ...]
    new_namespaces: frozenset[str]
    warnings: tuple[str, ...]


def manifests_in(documents: Iterable[Document], *, namespace: str) -> Manifests:
    """`namespace` is for those that name none. Other kinds are passed over. Raises `Problem`."""
    schemas = {TASK: schema_of(TaskSpec), SOURCE: schema_of(Server)}
    found: dict[tuple[str, str, str], Manifest] = {}
    namespaces, warnings = set(), []
    for origin, data in (item for d in documents for item in _items(d.origin, d.data)):
        kind, version, metadata = data.get("kind"), data.get("apiVersion"), data.get("metadata")
        if not (isinstance(kind, str) and isinstance(version, str)):
            what = "there is no apiVersion and kind. Give dmctl's files to kubectl dm import"
            raise invalid_file(origin, what)
        if (version, kind) == (API_VERSION, "DMCutover"):  # it checks itself, when it is Prepared
            continue
        ours = kind in schemas or version.partition("/")[0] == GROUP
        if not ours and kind != "Namespace":
            continue
        if not (isinstance(metadata, dict) and isinstance(metadata.get("name"), str)):
            raise invalid_file(origin, f"the {kind} has no metadata.name. Add it")
        if not ours:
            namespaces.add(str(metadata["name"]))
            continue
        if kind not in schemas or version != API_VERSION:
            raise invalid_file(origin, f"{version} {kind} is unknown. Use {_KINDS}")
        mistyped: list[str] = []
        body = _body(data, schemas[kind], namespace, mistyped)
        key = kind, str(body["metadata"]["namespace"]), body["metadata"]["name"]
        manifest = Manifest(kind=kind, namespace=key[1], name=key[2], body=body)
        if found.setdefault(key, manifest) != manifest:
            raise invalid_file(origin, f"{kind} {manifest.name} is defined twice. Keep one")
        warnings += [f"{origin}: {fix}, or kubectl apply will refuse it." for fix in mistyped]
    return Manifests(
        objects=tuple(found.values()),
        new_namespaces=frozenset(namespaces),
        warnings=tuple(warnings),
    )


def _items(origin: str, data: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    if str(data.get("kind")).endswith("List") and isinstance(data.get("items"), list):
        for index, item in enumerate(data["items"]):
            yield f"{origin}: items[{index}]", item if isinstance(item, dict) else {}
    else:
        yield origin, data


def _body(data: dict[str, Any], spec: Schema, namespace: str, fixes: list[str]) -> dict[str, Any]:
    """Also takes what `kubectl get -o yaml` prints."""
    metadata = {k: v for k, v in data["metadata"].items() if k not in _SET_BY_THE_SERVER}
    metadata["namespace"] = metadata.get("namespace") or namespace
    body = {k: v for k, v in data.items() if k != "status"} | {"metadata": metadata}
    return {k: _typed(v, spec if k == "spec" else {}, k, fixes) for k, v in body.items()}


def _typed(value: Any, schema: Schema, path: str, fixes: list[str]) -> Any:
    if isinstance(value, dict):
        known, other = schema.get("properties", {}), schema.get("additionalProperties", {})
        return {k: _typed(v, known.get(k, other), f"{path}.{k}", fixes) for k, v in value.items()}
    if isinstance(value, list):
        items = schema.get("items", {})
        return [_typed(v, items, f"{path}[{i}]", fixes) for i, v in enumerate(value)]
    wanted = "string" if path.startswith("metadata") else schema.get("type")
    if isinstance(value, Bare):
        if wanted in ("integer", "boolean"):
            return value.value
        fixes += [f"put {path} in quotes"] if wanted == "string" else []
        return str(value)
    number = wanted == "integer" and _INTEGER.fullmatch(value or "")
    if number or (wanted == "boolean" and (value or "").lower() in _BOOLEANS):
        fixes.append(f"take the quotes off {path}")
        return int(value) if number else _BOOLEANS[value.lower()]
    return value
