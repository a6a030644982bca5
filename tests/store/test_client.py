import asyncio
import contextlib
import datetime
import ipaddress
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dm_operator.problem import Problem
from dm_operator.sandbox.ports import LOOPBACK
from dm_operator.store.client import (
    Delete,
    Etcd,
    EtcdError,
    Put,
    at_revision,
    held_by,
    unchanged_since,
)
from dm_operator.store.lease import Lease
from dm_operator.store.options import EtcdOptions
from tests.store.admin import call, put
from tests.support.proxy import Proxy
from tests.support.waiting import eventually_async


async def changes(watch, count):
    seen = []
    async with contextlib.aclosing(watch):
        async for batch in watch:
            seen += [(entry.key, entry.value) for entry in batch]
            if len(seen) >= count:
                break
    return seen


async def test_a_range_compare_covers_more_keys_than_a_transaction_could_name(client, unique):
    for half in range(2):
        puts = [Put(key=f"{unique}/{half}-{i}", value=b"") for i in range(128)]
        seen = (await client.transact([], puts)).revision
    await put(client, f"{unique}0")  # the first key past the prefix
    guard = [unchanged_since(f"{unique}/", seen)]
    assert (await client.transact(guard, [Delete(key=f"{unique}/0-0")])).succeeded
    await put(client, f"{unique}/1-99")
    assert not (await client.transact(guard, [Delete(key=f"{unique}/", prefix=True)])).succeeded
    assert (await client.list(f"{unique}/")).count == 255


async def test_compares_on_one_key(client, unique):
    async def holds(compare):
        return (await client.transact([compare], [])).succeeded

    lease = await Lease.grant(client, 60)
    assert await holds(at_revision(unique, 0))
    revision = await put(client, unique, lease=lease.id)
    assert await holds(at_revision(unique, revision))
    assert await holds(held_by(unique, lease.id))
    assert not await holds(at_revision(unique, 0))
    assert not await holds(held_by(unique, lease.id + 1))
    await lease.revoke()
    await client.revoke(lease.id)
    assert not await holds(held_by(unique, lease.id))


async def test_calls_move_to_a_live_member(etcd, unique):
    with Proxy(etcd.port) as first, Proxy(etcd.port) as second:
        async with Etcd(EtcdOptions(urls=[first.url, second.url])) as client:
            first.refuse()
            await put(client, unique, b"1")
            first.heal()
            second.refuse()
            entry = await eventually_async(lambda: client.get(unique), ignoring=(EtcdError,))
            assert entry.value == b"1"


async def test_a_transaction_whose_reply_is_lost_is_not_sent_again(etcd, unique):
    with Proxy(etcd.port) as proxy:
        async with Etcd(EtcdOptions(urls=[proxy.url, etcd.url])) as client:
            await client.get(unique)
            proxy.stall()
            with pytest.raises(EtcdError, match="cannot reach etcd"):
                await put(client, unique)
            assert etcd.history(unique) == []
            await put(client, unique)
            assert len(etcd.history(unique)) == 1


async def test_a_watch_resumes_without_loss(client, unique):
    start = await put(client, unique, b"old")
    await put(client, unique, b"new")
    await client.transact([], [Delete(key=unique)])
    seen = await changes(client.watch(unique, after=start), 2)
    assert seen == [(unique, b"new"), (unique, None)]


async def test_a_watch_tells_quiet_from_silence(etcd, unique):
    with Proxy(etcd.port) as proxy:
        async with Etcd(EtcdOptions(urls=[proxy.url])) as client:
            watch = client.watch(unique, after=await put(client, unique), silence_seconds=2)
            assert [await anext(watch) for _ in range(3)] == [(), (), ()]
            proxy.stall()
            with pytest.raises(EtcdError, match="silent"):
                await changes(watch, 1)


@pytest.mark.parametrize("offset", [-2, 10**6], ids=["compacted", "future"])
async def test_a_watch_says_when_history_is_lost(start_etcd, offset):
    server = start_etcd()
    async with Etcd(EtcdOptions(urls=[server.url])) as client:
        for _ in range(4):
            revision = await put(client, "k")
        call(server, "kv/compaction", revision=revision)
        with pytest.raises(EtcdError) as raised:
            await changes(client.watch("k", after=revision + offset), 1)
    assert raised.value.reason == "EtcdHistoryLost"


@pytest.mark.full
async def test_a_cut_off_holder_gives_up_before_etcd_expires_its_lease(etcd, client, unique):
    with Proxy(etcd.port) as proxy:
        async with Etcd(EtcdOptions(urls=[proxy.url])) as holder:
            lease, renewals = await Lease.grant(holder, 4), []
            await put(holder, unique, lease=lease.id)
            keeping = asyncio.create_task(lease.keep(lambda: renewals.append(lease.deadline)))
            await eventually_async(lambda: len(renewals) >= 2)
            proxy.stall()
            await eventually_async(lambda: client.get(unique), equals=None)
            assert not lease.holds
            await keeping


async def test_keep_returns_when_the_lease_is_revoked(client):
    lease = await Lease.grant(client, 6000)
    await client.revoke(lease.id)
    await lease.keep()
    assert not lease.holds


async def test_logs_in_again_when_its_token_is_void(start_etcd, tmp_path):
    server = start_etcd(flags=["--bcrypt-cost=4"])
    call(server, "auth/user/add", name="root", password="hunter2")
    call(server, "auth/role/add", name="root")
    call(server, "auth/user/grant", user="root", role="root")
    call(server, "auth/enable")
    password = tmp_path / "password"
    password.write_text("swordfish\n")
    async with Etcd(EtcdOptions(urls=[server.url], user="root", password_file=password)) as client:
        with pytest.raises(EtcdError, match="authentication failed") as raised:
            await client.get("k")
        assert "swordfish" not in raised.value.message
        password.write_text("hunter2\n")
        start = await put(client, "k", b"1")

        client._members[0].token = "void.1"
        await put(client, "k", b"2")
        client._members[0].token = "void.1"
        with pytest.raises(EtcdError, match="cancelled the watch"):
            await changes(client.watch("k", after=start), 1)
        assert await changes(client.watch("k", after=start), 1) == [("k", b"2")]


def self_signed(directory):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=etcd"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(address, critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (directory / "crt").write_bytes(certificate.public_bytes(pem))
    (directory / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return directory / "crt", directory / "key"


async def test_mutual_tls(start_etcd, tmp_path):
    crt, key = self_signed(tmp_path)
    context = ssl.create_default_context(cafile=crt)
    context.load_cert_chain(crt, key)
    flags = [f"--cert-file={crt}", f"--key-file={key}", f"--trusted-ca-file={crt}"]
    urls = [start_etcd(flags=[*flags, "--client-cert-auth"], tls=context).url]
    async with Etcd(EtcdOptions(urls=urls, ca_file=crt, cert_file=crt, key_file=key)) as client:
        assert await put(client, "k") > 0
    for files in ({"ca_file": crt}, {"cert_file": crt, "key_file": key}):
        async with Etcd(EtcdOptions(urls=urls, **files)) as client:
            with pytest.raises(EtcdError, match="TLS settings"):
                await client.get("k")


@pytest.mark.parametrize(
    "url", ["127.0.0.1:2379", "http://127.0.0.1", "http://127.0.0.1:x", "http://u:pw@127.0.0.1:1"]
)
async def test_a_bad_url_is_explained(url):
    with pytest.raises(Problem, match="Write http://HOST:PORT") as raised:
        Etcd(EtcdOptions(urls=[url]))
    assert "u:pw" not in raised.value.message
