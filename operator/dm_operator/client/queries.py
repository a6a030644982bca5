"""Putting a DMQuery to a worker, and taking it away again however the wait ends."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from secrets import token_hex
from typing import TypeVar

from dm_operator.api import sealing
from dm_operator.api.model import API_VERSION, QUERIES, Model, read_stored
from dm_operator.api.query import (
    RENEW_SECONDS,
    RENEWED,
    Proof,
    QueryKind,
    QuerySpec,
    QueryStatus,
    Request,
)
from dm_operator.api.status import AnswerState
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.problem import Problem

M = TypeVar("M", bound=Model)

_POLL_SECONDS = 0.1
_UNSEEN_SECONDS = 20.0  # by any operator, or by any worker
_WITHDRAW_SECONDS = 3.0


async def ask(
    kube: Kube,
    namespace: str,
    model: type[M],
    *,
    kind: QueryKind,
    task: str | None,
    request: Request | None = None,
    secrets: Collection[str] = (),
) -> M:
    """It proves the right to get those of the `secrets` that the user may get."""
    asker, text = (
        sealing.Asker(),
        (request or Request()).model_dump_json(by_alias=True, exclude_none=True),
    )
    spec = QuerySpec(kind=kind, task=task, request=text, public_key=asker.public_key)
    proofs = [
        proof for name in sorted(secrets) if (proof := await _proof(kube, namespace, name, spec))
    ]
    name = f"{kind.lower()}-{token_hex(6)}"
    body = {
        "apiVersion": API_VERSION,
        "kind": "DMQuery",
        "metadata": {"name": name},
        "spec": spec.model_copy(update={"proofs": tuple(proofs)}).wire(),
    }
    url = path(QUERIES, namespace, name)
    try:
        await kube.request("POST", path(QUERIES, namespace), body)
        status = await _answered(kube, url)
    finally:
        with contextlib.suppress(Problem, TimeoutError):
            async with asyncio.timeout(_WITHDRAW_SECONDS):
                await kube.request("DELETE", url)
    if status.result is None:
        raise Problem("QuestionFailed", status.message or "the query has no result.")
    return read_stored(model, asker.open(status.result))


async def _proof(kube: Kube, namespace: str, name: str, spec: QuerySpec) -> Proof | None:
    try:
        secret = await kube.get(path("secrets", namespace, name))
    except KubeError as error:
        if error.status != 403:
            raise
        return None
    return Proof(secret=name, digest=sealing.proof(secret, spec)) if secret else None


async def _answered(kube: Kube, url: str) -> QueryStatus:
    renewed = at_work = time.monotonic()
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        if (now := time.monotonic()) > renewed + RENEW_SECONDS:
            renewed, patch = now, {"metadata": {"annotations": {RENEWED: str(now)}}}
            await kube.request("PATCH", url, patch)
        status = QueryStatus.parse((await kube.request("GET", url)).get("status", {}))
        if status.state is not AnswerState.PENDING:
            return status
        at_work = now if status.observed_generation > 0 and not status.message else at_work
        if now > at_work + _UNSEEN_SECONDS:
            unseen = (
                "no operator has answered. Check that one is running, and serves this namespace."
            )
            raise Problem("QuestionFailed", status.message or unseen)
