"""A worker's registration: one live incarnation for each name."""

import asyncio
import contextlib
import logging
import secrets
import time
from dataclasses import dataclass

from dm_operator.store import keys, records
from dm_operator.store.client import Compare, Etcd, EtcdError, Put, at_revision, held_by
from dm_operator.store.lease import RENEW_SECONDS, Lease

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
# etcd counts a lease's time in whole seconds, so this is at least two renewals' worth of silence.
_SILENT_SECONDS = 2 * RENEW_SECONDS + 1
_COMPLAIN_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class Membership:
    name: str
    incarnation: str
    lease: Lease
    predecessor_until: float  # a displaced incarnation may believe in its lease until then

    @property
    def holds(self) -> Compare:
        return held_by(keys.worker(self.name), self.lease.id)


async def register(etcd: Etcd, name: str, lease_seconds: int) -> Membership:
    """Wait until the name is ours.

    A holder that has stopped renewing its lease is displaced, so that a restarted worker is back
    in seconds however long leases are. One that still renews keeps the name.
    """
    complain_at = time.monotonic() + _COMPLAIN_SECONDS
    while True:
        try:
            if membership := await _claim(etcd, name, lease_seconds):
                return membership
            why = "another live worker has that name. Give each worker its own --name."
        except EtcdError as error:
            why = error.message
        if time.monotonic() > complain_at:
            log.error("cannot register as %s: %s", name, why)
            complain_at = time.monotonic() + _COMPLAIN_SECONDS
        await asyncio.sleep(_POLL_SECONDS)


async def _claim(etcd: Etcd, name: str, lease_seconds: int) -> Membership | None:
    key = keys.worker(name)
    holder, term = await etcd.get(key), 0
    if holder:
        left, term = await etcd.time_to_live(holder.lease)
        if left >= 0 and term - left < _SILENT_SECONDS:
            return None
    record = records.Registration(name=name, incarnation=secrets.token_hex(8))
    lease = await Lease.grant(etcd, lease_seconds)
    outcome = await etcd.transact(
        [at_revision(key, holder.revision if holder else 0)],
        [Put(key=key, value=records.encode(record), lease=lease.id)],
    )
    if not outcome.succeeded:
        await lease.revoke()
        return None
    if holder:
        with contextlib.suppress(EtcdError):  # then its watch tells it, or its own deadline
            await etcd.revoke(holder.lease)
    return Membership(
        name=name,
        incarnation=record.incarnation,
        lease=lease,
        predecessor_until=time.monotonic() + term,
    )
