"""The ExternalName Service by which the application finds its database."""

from dm_operator.api.cutover import CutoverSpec
from dm_operator.api.cutover_record import TARGET, CutoverRecord
from dm_operator.kube import gitops
from dm_operator.kube.client import Kube, path
from dm_operator.problem import Problem


async def prepare(
    kube: Kube, namespace: str, spec: CutoverSpec, record: CutoverRecord
) -> CutoverRecord:
    """Make sure that it can be repointed, and note where a rollback points it."""
    if spec.service is None:
        return record
    name, host = spec.service.name, record.servers[min(record.servers.keys() - {TARGET})].host
    found = await kube.get(path("services", namespace, name))
    if found is None:
        host = record.servers[TARGET].host if record.switched else host
        body = {"metadata": {"name": name}, "spec": {"type": "ExternalName", "externalName": host}}
        found = await kube.request("POST", path("services", namespace), body)
    if found["spec"]["type"] != "ExternalName":
        raise Problem(
            "InvalidSpec",
            f"the Service {name} is of the type {found['spec']['type']}, and only an ExternalName "
            "Service can be repointed. Change its type, or name another.",
        )
    # Only Flux shows on the object that it leaves it alone. A rollback is never held up for this.
    if not record.switched and gitops.keeper(found, "spec", "externalName") == gitops.FLUX:
        mark = "=".join(gitops.FLUX_CREATES_ONLY)
        raise Problem(
            "ServiceFromGit",
            f"Flux applies the Service {name}, and would point it back at the frozen source after "
            f"the switch. Annotate it with {mark} in Git, and then run: "
            f"kubectl annotate service {name} -n {namespace} {mark}",
        )
    await _point(kube, namespace, name, record.servers[TARGET].host, dryRun="All")
    if record.move and not record.move.back:
        return record.but(service_was=found["spec"]["externalName"])
    return record


async def repoint(kube: Kube, namespace: str, record: CutoverRecord) -> CutoverRecord:
    assert record.move
    if service := record.move.spec.service:
        old = record.service_was or record.servers[min(record.move.start)].host
        host = old if record.move.back else record.servers[TARGET].host
        await _point(kube, namespace, service.name, host)
    return record


async def _point(kube: Kube, namespace: str, name: str, host: str, **query: str) -> None:
    patch = {"spec": {"externalName": host.lower()}}
    query["fieldManager"] = "dm-operator"
    await kube.request("PATCH", path("services", namespace, name), patch, query=query)
