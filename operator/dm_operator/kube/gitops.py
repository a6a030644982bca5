"""Which fields of an object a GitOps controller would set back, by its managedFields."""

from collections.abc import Iterator, Mapping
from typing import Any

Body = Mapping[str, Any]

FLUX = "kustomize-controller"
_CONTROLLERS = (FLUX, "helm-controller", "argocd-controller")
FLUX_CREATES_ONLY = ("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent")
_FLUX_LEAVES_ALONE = (
    FLUX_CREATES_ONLY,
    ("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
    ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
)


def keeper(body: Body, *field: str) -> str | None:
    """The controller that keeps this field as Git has it."""
    metadata = body["metadata"]
    for entry in metadata.get("managedFields", ()):
        manager, owned = entry.get("manager"), entry.get("fieldsV1")
        if manager not in _CONTROLLERS or (manager == FLUX and _is_left_alone(metadata)):
            continue
        for name in field:
            owned = (owned or {}).get(f"f:{name}")
        if owned is not None:
            return str(manager)
    return None


def undone(body: Body, patch: Body) -> dict[str, str]:
    """The fields that a merge patch would change in vain, each with its keeper."""
    keepers = {".".join(field): keeper(body, *field) for field in _changed(body, patch)}
    return {field: manager for field, manager in keepers.items() if manager}


def _changed(old: Body, patch: Body) -> Iterator[tuple[str, ...]]:
    for name, value in patch.items():
        if isinstance(value, Mapping):
            yield from ((name, *rest) for rest in _changed(old.get(name, {}), value))
        elif value != old.get(name):
            yield (name,)


def _is_left_alone(metadata: Body) -> bool:
    marks = [metadata.get(kind) or {} for kind in ("labels", "annotations")]
    return any(
        each.get(key, "").lower() == value.lower()
        for each in marks
        for key, value in _FLUX_LEAVES_ALONE
    )
