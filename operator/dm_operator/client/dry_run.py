"""Asks the API server what an object would be once a manifest was applied. Nothing is stored."""

import json
from collections.abc import Mapping
from typing import Any

from dm_operator.api.manifests import TASK, Manifest
from dm_operator.api.model import SOURCES, TASKS
from dm_operator.client.client import FIELD_MANAGER
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.problem import Problem

Body = Mapping[str, Any]

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_QUERY = {"dryRun": "All", "fieldValidation": "Strict", "fieldManager": FIELD_MANAGER}


async def dry_run(kube: Kube, manifest: Manifest, live: Body | None) -> Body | Problem:
    """The object, or why the API server refuses it. Raises `KubeError` if it cannot tell."""
    plural = TASKS if manifest.kind == TASK else SOURCES
    url = path(plural, manifest.namespace, manifest.name if live else None)
    try:
        if live is None:
            created = await kube.request("POST", url, manifest.body, query=_QUERY)
            created["metadata"].setdefault("resourceVersion", "")
            return created
        if applier := _applier(live):
            # Only in its name are the fields removed that the file no longer has.
            query = _QUERY | {"fieldManager": applier, "force": "true"}
            kind = "application/apply-patch+yaml"
            return await kube.request("PATCH", url, manifest.body, query=query, content_type=kind)
        patch = manifest.body | {"spec": _replacing(_last_applied(live), manifest.body.get("spec"))}
        return await kube.request("PATCH", url, patch, query=_QUERY)
    except KubeError as error:
        said = error.message.partition(f"{url}: ")[2]
        # A server-side apply answers 500 to an unknown field.
        if (
            error.status in (400, 404, 413, 422)
            or "typed patch object" in said
            or "AdmissionPolicy" in said
        ):
            return Problem("Invalid", _plain(said))
        raise


def _applier(live: Body) -> str | None:
    """Whoever manages the spec by server-side apply, as Flux and Helm do."""
    for entry in live["metadata"].get("managedFields", ()):
        fields = entry.get("fieldsV1", {}).get("f:spec", {})
        if entry.get("operation") == "Apply" and fields.keys() & {"f:tables", "f:host"}:
            return str(entry["manager"])
    return None


def _last_applied(live: Body) -> object:
    """Without kubectl's record, the file stands for the whole spec, but leaves a pause alone."""
    try:
        return json.loads(live["metadata"]["annotations"][_LAST_APPLIED])["spec"]
    except (KeyError, TypeError, ValueError):
        return {key: value for key, value in live["spec"].items() if key != "paused"}


def _replacing(old: object, new: object) -> object:
    """A merge patch that sets `new`, and removes what only `old` had."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return dict.fromkeys(old) | {key: _replacing(old.get(key), value) for key, value in new.items()}


def _plain(said: str) -> str:
    """Without the parts that repeat the whole object."""
    for lead in ("strict decoding error: ", " is invalid: ", " denied request: "):
        if lead in said:
            return said.rpartition(lead)[2]
    return said
