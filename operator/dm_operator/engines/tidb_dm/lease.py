"""One Kubernetes Lease for each namespace: its holder alone drives that namespace's DM tasks.

Tasks share sources only within a namespace, so one holder sees all that can collide. The Lease
also carries the notes that outlive a task, such as which of DM's sources are ours. Each write of
a note is a renewal, so a former holder can write none.
"""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from dm_operator.api.model import GROUP
from dm_operator.engines.interface import Standby
from dm_operator.kube.client import Kube, KubeError
from dm_operator.problem import Problem

NAME = "dm-operator-tidb-dm"
NOTES = f"{GROUP}/notes"
NOTES_VERSION = 1


class NamespaceLease:
    def __init__(self, kube: Kube, namespace: str, *, identity: str, seconds: float) -> None:
        self.term = 0  # rises whenever another operator may have acted since we last did
        self.notes: Mapping[str, str] = {}
        self._kube = kube
        self._url = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = identity
        self._seconds = seconds
        self._lock = asyncio.Lock()
        self._good_until = -math.inf
        self._version: str | None = None  # of our last write
        self._other: tuple[str, float] | None = None  # another's version, and when we first saw it
        self._renewing: asyncio.Task[None] | None = None

    async def hold(self) -> None:
        """Return only as the holder. Raises `Standby` while another operator is."""
        if time.monotonic() >= self._good_until:
            await self.note({})
        if self._renewing is None or self._renewing.done():
            self._renewing = asyncio.create_task(self._renew())

    async def note(self, changes: Mapping[str, str | None]) -> None:
        """Take or renew the Lease, and set these notes. None removes one."""
        async with self._lock:
            began = time.monotonic()
            found = await self._kube.get(f"{self._url}/{NAME}")
            notes = dict(self.notes)
            if found and found["metadata"]["resourceVersion"] != self._version:
                notes = self._take_over(found, began)
            notes = {key: text for key, text in {**notes, **changes}.items() if text is not None}
            await self._write(found, notes, holder=self._identity)
            # Well before a rival may count it as expired.
            self.notes, self._good_until = notes, began + self._seconds * 2 / 3

    async def release(self) -> None:
        """So that a standby need not wait."""
        if self._renewing:
            self._renewing.cancel()
        held, self._good_until = time.monotonic() < self._good_until, -math.inf
        with contextlib.suppress(Problem, TimeoutError):
            async with asyncio.timeout(2), self._lock:
                found = await self._kube.get(f"{self._url}/{NAME}") if held else None
                if found and found["spec"].get("holderIdentity") == self._identity:
                    await self._write(found, _notes(found), holder="")

    def _take_over(self, found: Mapping[str, Any], now: float) -> dict[str, str]:
        spec, version = found.get("spec", {}), found["metadata"]["resourceVersion"]
        holder = spec.get("holderIdentity")
        if holder != self._identity:
            self._good_until = -math.inf
            # Timed by our own clock, since the holder's may differ.
            if self._other is None or self._other[0] != version:
                self._other = version, now
            left = self._other[1] + spec.get("leaseDurationSeconds", self._seconds) - now
            if holder and left > 0:
                raise Standby(min(left, self._seconds / 3))
            self.term += 1
        return _notes(found)

    async def _write(
        self, found: Mapping[str, Any] | None, notes: Mapping[str, str], *, holder: str
    ) -> None:
        metadata: dict[str, Any] = found["metadata"] if found else {"name": NAME}
        text = json.dumps({"version": NOTES_VERSION, "notes": notes}, sort_keys=True)
        body = {
            "metadata": metadata | {"annotations": metadata.get("annotations", {}) | {NOTES: text}},
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": math.ceil(self._seconds),
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            },
        }
        method, url = ("PUT", f"{self._url}/{NAME}") if found else ("POST", self._url)
        try:
            written = await self._kube.request(method, url, body)
        except KubeError as error:
            # A namespace that is going has no Lease, and its tasks must still be ended.
            if not (error.status == 403 and "is being terminated" in error.message):
                raise
        else:
            self._version = written["metadata"]["resourceVersion"]

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(self._seconds / 3)
            try:
                await self.note({})
            except Standby:
                return
            except Problem:  # `hold` reports it, once it matters
                continue


def _notes(lease: Mapping[str, Any]) -> dict[str, str]:
    text = lease["metadata"].get("annotations", {}).get(NOTES)
    with contextlib.suppress(ValueError, KeyError, TypeError):
        data: Any = json.loads(text) if text else {"version": NOTES_VERSION, "notes": {}}
        if data["version"] <= NOTES_VERSION:
            return dict(data["notes"])
    raise Problem(
        "NewerFormat",
        f"the annotation {NOTES} of Lease {NAME} is damaged, or from a newer dm-operator. "
        "Upgrade the operator, or remove the annotation.",
    )
