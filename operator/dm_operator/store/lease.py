"""A lease whose holder knows, from its own clock alone, how long it surely still holds."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Self

from dm_operator.store.client import Etcd, EtcdError

log = logging.getLogger(__name__)

RENEW_SECONDS = 1.0
# The share of a term that is trusted. The rest lets a commit begun in time land in time.
_TRUSTED = 0.8


class Lease:
    """`deadline` is a `time.monotonic()` before which etcd cannot have expired the lease.

    It counts from when a renewal was sent, since the answer may have been delayed.
    """

    def __init__(self, etcd: Etcd, *, lease_id: int, seconds: int, sent: float) -> None:
        self._etcd = etcd
        self.id = lease_id
        self.seconds = seconds
        self.deadline = sent + seconds * _TRUSTED

    @classmethod
    async def grant(cls, etcd: Etcd, seconds: int) -> Self:
        sent = time.monotonic()
        lease_id, seconds = await etcd.grant(seconds)
        return cls(etcd, lease_id=lease_id, seconds=seconds, sent=sent)

    @property
    def holds(self) -> bool:
        return time.monotonic() < self.deadline

    async def keep(self, renewed: Callable[[], None] = lambda: None) -> None:
        """Renew until the lease ends or its deadline passes, then return. It never comes back."""
        interval = min(RENEW_SECONDS, self.seconds / 5)
        while self.holds:
            sent = time.monotonic()
            try:
                async with asyncio.timeout(self.deadline - sent):
                    alive = await self._etcd.renew(self.id, seconds=self.seconds / 4)
            except TimeoutError:
                break
            except EtcdError as error:
                log.warning("cannot renew the lease: %s", error)
            else:
                if not (alive and self.holds):
                    break
                self.deadline = sent + self.seconds * _TRUSTED
                renewed()
            await asyncio.sleep(sent + interval - time.monotonic())
        self.deadline = 0.0

    async def revoke(self) -> None:
        """Give the lease up. If etcd can't be reached, it is left to expire."""
        self.deadline = 0.0
        with contextlib.suppress(EtcdError):
            await self._etcd.revoke(self.id)
