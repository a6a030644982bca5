"""Writing a DMCutover, and following it until it is there.

async with await Client.connect(namespace="shop") as dm:
    status = await move(dm, "orders", CutoverState.SWITCHED, {"freeze": {"method": "ReadOnly"}})
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from dm_operator.api.cutover import CutoverState, CutoverStatus
from dm_operator.api.model import API_VERSION, CUTOVERS
from dm_operator.api.status import ConditionType
from dm_operator.client.client import FIELD_MANAGER, Client
from dm_operator.client.tasks import Aborted, Deleted, Impossible, Stalled, TimedOut
from dm_operator.kube import gitops
from dm_operator.kube.client import KubeError, path

# ruff: noqa: ASYNC109 - a timeout of the caller's own could not say what was being waited for

_POLL_SECONDS = 0.1

Body = dict[str, Any]


async def find(client: Client, task: str) -> Body | None:
    """The task's DMCutover: the one that has begun, or else the oldest."""
    listing = await client.kube.request("GET", path(CUTOVERS, client.namespace))
    found = [body for body in listing["items"] if body["spec"]["task"] == task]
    return min(
        found,
        key=lambda body: ("state" not in body["status"], body["metadata"]["creationTimestamp"]),
        default=None,
    )


async def move(
    client: Client,
    task: str,
    state: CutoverState,
    spec: Mapping[str, Any] | None = None,
    *,
    force: bool = False,
    timeout: float | None = None,
    observer: Callable[[CutoverStatus], None] | None = None,
) -> CutoverStatus:
    """`spec` is merged into the DMCutover's. Giving up the wait does not stop the cutover.

    Only with `force` does it change a field that a GitOps controller would set back.
    """
    body = await _write(client, task, {**(spec or {}), "state": state}, force)
    url, status = path(CUTOVERS, client.namespace, body["metadata"]["name"]), CutoverStatus()
    about = f"DMCutover {client.namespace}/{body['metadata']['name']}"
    try:
        async with asyncio.timeout(timeout):
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                try:
                    now = await client.kube.get(url)
                except KubeError as error:
                    if error.status and error.status < 500:
                        raise
                    continue
                if now is None or now["metadata"]["uid"] != body["metadata"]["uid"]:
                    raise Deleted(f"{about} was deleted.")
                if now["spec"]["state"] != state:
                    raise Aborted(f"someone else has set {about} to {now['spec']['state']}.")
                status = CutoverStatus.parse(now["status"])
                if observer:
                    observer(status)
                if status.observed_generation < body["metadata"]["generation"]:
                    continue
                if status.holds(ConditionType.STALLED):
                    raise Stalled(f"{about} is stalled: {_said(status)}")
                if status.holds(ConditionType.READY):
                    return status
    except TimeoutError:
        message = f"timed out waiting for {about}, which goes on: {_said(status)}"
        raise TimedOut(message) from None


async def _write(client: Client, task: str, spec: Body, force: bool) -> Body:
    kube, query = client.kube, {"fieldManager": FIELD_MANAGER}
    if (found := await find(client, task)) is None:
        await client.get(task)
        if spec["state"] in (CutoverState.ROLLED_BACK, CutoverState.COMPLETED):
            raise Impossible(f"DMTask {client.namespace}/{task} has no DMCutover.")
        if "method" not in spec.get("freeze", ()):
            raise Impossible("a new cutover needs --freeze: ReadOnly, LockAccounts or External.")
        body: Body = {"apiVersion": API_VERSION, "kind": "DMCutover", "metadata": {"name": task}}
        body["spec"] = {"task": task, **spec}
        return await kube.request("POST", path(CUTOVERS, client.namespace), body, query=query)
    url = path(CUTOVERS, client.namespace, found["metadata"]["name"])
    if CutoverStatus.parse(found["status"]).holds(ConditionType.STALLED):
        spec["attempt"] = found["spec"].get("attempt", 0) + 1
    if not force and (undone := gitops.undone(found, {"spec": spec})):
        raise Impossible(
            f"{min(undone.values())} sets {' and '.join(undone)} of DMCutover "
            f"{client.namespace}/{found['metadata']['name']} from Git. Its next sync would undo "
            "this change, and could move the application again. Make the change in Git, or "
            "suspend the sync and add --force."
        )
    return await kube.request("PATCH", url, {"spec": spec}, query=query)


def _said(status: CutoverStatus) -> str:
    ready = status.condition(ConditionType.READY)
    return ready.message if ready else "no operator has seen it."
