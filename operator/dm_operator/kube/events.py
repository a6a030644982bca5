"""Kubernetes Events. They are a courtesy, so posting never waits and never fails."""

import asyncio
import logging
import time
import uuid
from typing import Any

from dm_operator.api.cutover import involved
from dm_operator.api.times import stamp
from dm_operator.kube.client import GROUP_VERSION, Kube, KubeError, path

log = logging.getLogger(__name__)

QUIET_SECONDS = 300.0
_MESSAGE_LIMIT = 1024
_BURST = 25  # of one reason on one task within QUIET_SECONDS, however the messages differ
_BACKLOG = 256
_WARNING_BACKLOG = 1024  # so that an edit of many tasks cannot crowd them out
# So that the API server is not busy with them while an update has the sources stopped.
_DELAY_SECONDS = 0.25


class Events:
    """`component` and `instance` name the poster, such as "dm-worker" and "worker-0"."""

    def __init__(self, client: Kube, *, component: str, instance: str = "") -> None:
        self._client = client
        self._source = {"component": component, "host": instance}
        self._recent: dict[tuple[str, str], tuple[float, set[str]]] = {}  # oldest first
        self._posting: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()

    def post(
        self,
        *,
        namespace: str,
        name: str,
        uid: str,
        reason: str,
        message: str,
        warning: bool = False,
    ) -> None:
        """Post in the background and in order, unless the same was posted a short while ago."""
        if len(self._posting) >= (_WARNING_BACKLOG if warning else _BACKLOG):
            log.debug("dropped the Event %s: too many are unsent", reason)
            return
        if not self._admit(uid, reason, message):
            return
        now = stamp(time.time())
        subject = {"namespace": namespace, **involved(name, uid)}
        suffix = f"{time.time_ns():x}{uuid.uuid4().hex[:4]}"
        event = {
            "metadata": {"name": f"{subject['name'][:200].rstrip('.-')}.{suffix}"},
            "involvedObject": {"apiVersion": GROUP_VERSION, **subject},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_MESSAGE_LIMIT],
            "source": self._source,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        task = asyncio.create_task(self._send(namespace, event))
        self._posting.add(task)
        task.add_done_callback(self._posting.discard)

    async def close(self, *, seconds: float = 2.0) -> None:
        """Give what is still unsent a moment, then drop it."""
        if self._posting:
            _, late = await asyncio.wait(self._posting, timeout=seconds)
            for task in late:
                task.cancel()

    def _admit(self, uid: str, reason: str, message: str) -> bool:
        now = time.monotonic()
        while self._recent:
            oldest = next(iter(self._recent))
            if now - self._recent[oldest][0] < QUIET_SECONDS:
                break
            del self._recent[oldest]
        _, messages = self._recent.setdefault((uid, reason), (now, set()))
        if message in messages or len(messages) >= _BURST:
            return False
        messages.add(message)
        return True

    async def _send(self, namespace: str, event: dict[str, Any]) -> None:
        await asyncio.sleep(_DELAY_SECONDS)
        try:
            async with self._turn:
                await self._client.request("POST", path("events", namespace), event)
        except KubeError as error:
            log.info("dropped the Event %s: %s", event["reason"], error)
