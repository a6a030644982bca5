"""A small typed etcd client: the only module that knows gRPC or aetcd.

It uses aetcd's generated stubs rather than its client, which has no TLS and whose watches go
silent when a token expires. Every call has a deadline, and every failure is an `EtcdError`.
"""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import grpc

from dm_operator.problem import Problem
from dm_operator.store.options import EtcdOptions

rpc: Any = importlib.import_module("aetcd.rpc")  # generated, and untyped

CALL_SECONDS = 5.0
SILENCE_SECONDS = 10.0

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
)
# INTERNAL is what gRPC says of a connection that breaks in the middle of a call.
_MEMBER_DOWN = frozenset(
    grpc.StatusCode[name] for name in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "INTERNAL")
)
_STALE_TOKEN = ("invalid auth token", "revision of auth store is old")


class EtcdError(Problem):
    """Always transient. A transaction that raises it may or may not have been applied."""

    def __init__(self, reason: str, message: str, transient: bool = True) -> None:
        super().__init__(reason, message, transient)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A key at a revision. In a watch, a `value` of None is its deletion."""

    key: str
    value: bytes | None
    revision: int
    lease: int = 0


@dataclass(frozen=True, kw_only=True)
class Listing:
    entries: tuple[Entry, ...]
    count: int  # of all keys in the range, whatever was filtered out of `entries`
    revision: int


@dataclass(frozen=True, kw_only=True)
class Compare:
    """Built by `at_revision`, `unchanged_since` and `held_by`."""

    key: str
    field: Literal["mod_revision", "lease"]
    relation: Literal["EQUAL", "LESS"]
    value: int
    prefix: bool = False


def at_revision(key: str, revision: int) -> Compare:
    """The key was last written at `revision`; 0 means that it does not exist."""
    return Compare(key=key, field="mod_revision", relation="EQUAL", value=revision)


def unchanged_since(prefix: str, revision: int) -> Compare:
    """No key under `prefix` was written after `revision`. Blind to keys deleted since."""
    return Compare(
        key=prefix, field="mod_revision", relation="LESS", value=revision + 1, prefix=True
    )


def held_by(key: str, lease: int) -> Compare:
    """The key exists under this lease. Unlike a revision, that cannot recur after a restore."""
    return Compare(key=key, field="lease", relation="EQUAL", value=lease)


@dataclass(frozen=True, kw_only=True)
class Put:
    key: str
    value: bytes
    lease: int = 0


@dataclass(frozen=True, kw_only=True)
class Delete:
    key: str
    prefix: bool = False


@dataclass(frozen=True, kw_only=True)
class Outcome:
    succeeded: bool
    revision: int  # of the write; if a compare failed, one at which it was false


class _Member:
    def __init__(self, url: str, options: EtcdOptions) -> None:
        self.url = url
        self.channel = _channel(url, options)
        self.token: str | None = None
        self.kv = rpc.KVStub(self.channel)
        self.lease = rpc.LeaseStub(self.channel)
        self.watch = rpc.WatchStub(self.channel)
        self.auth = rpc.AuthStub(self.channel)


class Etcd:
    """Create it inside the event loop. It connects on first use, and follows a live member."""

    def __init__(self, options: EtcdOptions) -> None:
        if not options.urls:
            raise Problem("InvalidEtcdOptions", "no etcd URL was given. Pass --etcd URL.")
        self._options = options
        self._members = [_Member(url, options) for url in options.urls]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.close()

    async def close(self) -> None:
        for member in self._members:
            await member.channel.close(None)

    async def get(self, key: str) -> Entry | None:
        response = await self._call(lambda m: m.kv.Range, rpc.RangeRequest(key=key.encode()))
        return _entry(response.kvs[0]) if response.kvs else None

    async def list(self, prefix: str, *, after: int = 0) -> Listing:
        """The keys under `prefix` that were written after revision `after`, at one revision."""
        request = rpc.RangeRequest(**_span(prefix, True), min_mod_revision=after and after + 1)
        response = await self._call(lambda m: m.kv.Range, request, seconds=3 * CALL_SECONDS)
        return Listing(
            entries=tuple(map(_entry, response.kvs)),
            count=response.count,
            revision=response.header.revision,
        )

    async def transact(self, when: Sequence[Compare], then: Sequence[Put | Delete]) -> Outcome:
        """Apply `then` in one revision if all of `when` hold. etcd allows 128 of each.

        It is sent once: after an `EtcdError`, read the state again and decide anew.
        """
        if self._members[0].channel.get_state() != grpc.ChannelConnectivity.READY:
            # A read may be repeated, so let it find a live member.
            await self.get((*when, *then)[0].key)
        request = rpc.TxnRequest(compare=map(_compare, when), success=map(_operation, then))
        response = await self._call(lambda m: m.kv.Txn, request, repeatable=False)
        return Outcome(succeeded=response.succeeded, revision=response.header.revision)

    async def grant(self, seconds: int) -> tuple[int, int]:
        """A new lease's id, and its term, which etcd may have lengthened."""
        response = await self._call(
            lambda m: m.lease.LeaseGrant, rpc.LeaseGrantRequest(TTL=seconds)
        )
        return response.ID, response.TTL

    async def renew(self, lease: int, *, seconds: float = CALL_SECONDS) -> bool:
        """False if the lease has ended."""

        def once(member: _Member) -> Any:
            async def call(request: Any, **options: Any) -> Any:
                stream = member.lease.LeaseKeepAlive(iter([request]), **options)
                try:
                    return await stream.read()
                finally:
                    stream.cancel()

            return call

        response = await self._call(once, rpc.LeaseKeepAliveRequest(ID=lease), seconds=seconds)
        if not hasattr(response, "TTL"):
            raise EtcdError("EtcdUnavailable", "etcd closed a keepalive without an answer.")
        return bool(response.TTL > 0)

    async def time_to_live(self, lease: int) -> tuple[int, int]:
        """A lease's whole seconds left (negative once it has ended), and its term."""
        response = await self._call(
            lambda m: m.lease.LeaseTimeToLive, rpc.LeaseTimeToLiveRequest(ID=lease)
        )
        return response.TTL, response.grantedTTL

    async def revoke(self, lease: int) -> None:
        """End a lease and delete its keys. It may have ended already."""
        try:
            await self._call(lambda m: m.lease.LeaseRevoke, rpc.LeaseRevokeRequest(ID=lease))
        except EtcdError as error:
            if "lease not found" not in error.message:
                raise

    async def watch(
        self, prefix: str, *, after: int, silence_seconds: float = SILENCE_SECONDS
    ) -> AsyncGenerator[tuple[Entry, ...], None]:
        """Every change after revision `after`, in order, in batches of whole revisions.

        An empty batch is a sign of life. It never ends quietly: a broken, cancelled or silent
        stream raises `EtcdError`, and watching again after the last revision seen loses nothing.
        The reason `EtcdHistoryLost` says that this is impossible, and the caller must list.
        """
        member = self._members[0]
        # Start at `after` itself: etcd hides a deletion at exactly the compacted revision, and
        # answers no progress request for a watch that starts in the future.
        create = rpc.WatchCreateRequest(**_span(prefix, True), start_revision=max(after, 1))
        try:
            stream = member.watch.Watch(metadata=await self._metadata(member))
            pings = asyncio.create_task(_ping(stream, create, silence_seconds / 4))
            try:
                while True:
                    async with asyncio.timeout(silence_seconds):
                        response = await stream.read()
                    yield _changes(response, after, member)
            finally:
                pings.cancel()
                stream.cancel()
        except grpc.aio.AioRpcError as error:
            raise self._failed(member, error) from None
        except TimeoutError:
            self._demote(member)
            raise EtcdError("EtcdUnavailable", f"the watch on {member.url} went silent.") from None

    async def _call(
        self,
        method: Callable[[_Member], Any],
        request: Any,
        *,
        repeatable: bool = True,
        seconds: float = CALL_SECONDS,
    ) -> Any:
        *others, last = self._members if repeatable else self._members[:1]
        for member in others:
            with contextlib.suppress(EtcdError):
                return await self._ask(member, method(member), request, seconds)
        return await self._ask(last, method(last), request, seconds)

    async def _ask(self, member: _Member, call: Any, request: Any, seconds: float) -> Any:
        try:
            try:
                return await call(request, timeout=seconds, metadata=await self._metadata(member))
            except grpc.aio.AioRpcError as error:
                if not any(text in (error.details() or "") for text in _STALE_TOKEN):
                    raise
            # etcd refused the request unapplied, so even a transaction may be sent again.
            member.token = None
            return await call(request, timeout=seconds, metadata=await self._metadata(member))
        except grpc.aio.AioRpcError as error:
            raise self._failed(member, error) from None

    async def _metadata(self, member: _Member) -> tuple[tuple[str, str], ...]:
        # A member that is cut off from its cluster then fails calls instead of going quiet.
        metadata = (("hasleader", "true"),)
        if self._options.user is None:
            return metadata
        if member.token is None:
            password = (_read(self._options.password_file) or b"").decode().rstrip("\r\n")
            login = rpc.AuthenticateRequest(name=self._options.user, password=password)
            member.token = (await member.auth.Authenticate(login, timeout=CALL_SECONDS)).token
        return (*metadata, ("token", str(member.token)))

    def _failed(self, member: _Member, error: grpc.aio.AioRpcError) -> EtcdError:
        if error.code() in _MEMBER_DOWN:
            self._demote(member)
            return EtcdError(
                "EtcdUnavailable",
                f"cannot reach etcd at {member.url}: {error.details()}. "
                "Check its address, its TLS settings, and that it has a quorum.",
            )
        return EtcdError(
            "EtcdRefused",
            f"etcd at {member.url} said: {error.details()}. "
            "Check the etcd user, its password and its role, and etcd's alarms and limits.",
        )

    def _demote(self, member: _Member) -> None:
        self._members = [*(other for other in self._members if other is not member), member]


async def _ping(stream: Any, create: Any, interval: float) -> None:
    """Start the watch, then keep asking for signs of life. The reader reports any failure."""
    with contextlib.suppress(grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
        await stream.write(rpc.WatchRequest(create_request=create))
        while True:
            await asyncio.sleep(interval)
            await stream.write(rpc.WatchRequest(progress_request=rpc.WatchProgressRequest()))


def _changes(response: Any, after: int, member: _Member) -> tuple[Entry, ...]:
    if not hasattr(response, "events"):
        raise EtcdError("EtcdUnavailable", f"etcd at {member.url} closed the watch.")
    if response.compact_revision:
        raise EtcdError("EtcdHistoryLost", f"etcd has compacted revision {after}.")
    if response.canceled:
        member.token = None
        raise EtcdError("EtcdRefused", f"etcd cancelled the watch: {response.cancel_reason}.")
    if response.created and response.header.revision < after:
        raise EtcdError("EtcdHistoryLost", f"etcd at {member.url} is behind revision {after}.")
    # A progress response's revision is not passed on: older servers send it ahead of events.
    return tuple(
        _entry(event.kv, deleted=event.type == rpc.Event.DELETE)
        for event in response.events
        if event.kv.mod_revision > after
    )


def _entry(kv: Any, *, deleted: bool = False) -> Entry:
    return Entry(
        key=kv.key.decode(errors="backslashreplace"),
        value=None if deleted else kv.value,
        revision=kv.mod_revision,
        lease=kv.lease,
    )


def _span(key: str, prefix: bool) -> dict[str, bytes]:
    start = key.encode()
    # UTF-8 never ends in 0xff, so the last byte can always be raised.
    return {"key": start, "range_end": start[:-1] + bytes([start[-1] + 1]) if prefix else b""}


def _compare(compare: Compare) -> Any:
    return rpc.Compare(
        **_span(compare.key, compare.prefix),
        result=compare.relation,
        target="LEASE" if compare.field == "lease" else "MOD",
        **{compare.field: compare.value},
    )


def _operation(write: Put | Delete) -> Any:
    if isinstance(write, Delete):
        span = _span(write.key, write.prefix)
        return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(**span))
    put = rpc.PutRequest(key=write.key.encode(), value=write.value, lease=write.lease)
    return rpc.RequestOp(request_put=put)


def _channel(url: str, options: EtcdOptions) -> grpc.aio.Channel:
    parts = urlsplit(url)
    if parts.scheme == "https":
        credentials = grpc.ssl_channel_credentials(
            _read(options.ca_file), _read(options.key_file), _read(options.cert_file)
        )
        return grpc.aio.secure_channel(f"dns:///{parts.netloc}", credentials, _CHANNEL_OPTIONS)
    return grpc.aio.insecure_channel(f"dns:///{parts.netloc}", _CHANNEL_OPTIONS)


def _read(path: Path | None) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise EtcdError(
            "InvalidEtcdOptions", f"cannot read {path}: {error.strerror}. Check the etcd options."
        ) from None
