"""One operator leads each namespace at a time, under an etcd lease that every write compares.

A cluster-wide operator holds `leader`, and one limited to some namespaces `leader/<namespace>` for
each. So operators with separate namespaces can share an etcd, and overlapping ones take turns.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from dm_operator.store import keys
from dm_operator.store.client import (
    Compare,
    Etcd,
    EtcdError,
    Put,
    at_revision,
    held_by,
    unchanged_since,
)
from dm_operator.store.lease import Lease
from dm_operator.store.records import Leader, encode

LEASE_SECONDS = 7  # etcd notices an expiry up to half a second late; a takeover must fit in 10 s


@dataclass(frozen=True, kw_only=True)
class Term:
    holder: str
    lease: Lease
    fence: Compare
    revision: int  # at which it began


class Election:
    def __init__(self, etcd: Etcd, *, identity: str, namespaces: Sequence[str]) -> None:
        self._etcd = etcd
        self._identity = identity
        self._cluster_wide = not namespaces
        self._keys = [f"{keys.LEADER}/{name}" for name in sorted({*namespaces})] or [keys.LEADER]

    async def campaign(self) -> Term | None:
        """Take the lead if it is free. If not, return None once that may have changed."""
        listing = await self._etcd.list(keys.LEADER)
        rivals = {keys.LEADER, *self._keys}
        if any(self._cluster_wide or entry.key in rivals for entry in listing.entries):
            await self._news(after=listing.revision)
            return None
        vacant = [at_revision(key, 0) for key in rivals]
        if self._cluster_wide:
            vacant = [unchanged_since(keys.LEADER, 0)]
        lease = await Lease.grant(self._etcd, LEASE_SECONDS)
        value, term = encode(Leader(identity=self._identity)), None
        try:
            claims = [Put(key=key, value=value, lease=lease.id) for key in self._keys]
            outcome = await self._etcd.transact(vacant, claims)
            if outcome.succeeded:
                fence = held_by(self._keys[0], lease.id)
                term = Term(
                    holder=self._identity, lease=lease, fence=fence, revision=outcome.revision
                )
        finally:
            if term is None:
                await lease.revoke()
        return term

    async def deposed(self, term: Term) -> None:
        """Return if a key of the term goes, though its lease may live on."""
        while True:
            try:
                listing = await self._etcd.list(keys.LEADER)
                held = {entry.key for entry in listing.entries if entry.lease == term.lease.id}
                if not held.issuperset(self._keys):
                    return
                await self._news(after=listing.revision)
            except EtcdError:
                await asyncio.sleep(0.5)

    async def _news(self, *, after: int) -> None:
        async with contextlib.aclosing(self._etcd.watch(keys.LEADER, after=after)) as watch:
            async for changes in watch:
                if changes:
                    return
