import base64

import aiohttp
import pytest
from prometheus_client import CollectorRegistry, Gauge

from dm_operator.api.source import Server
from dm_operator.http import serve
from dm_operator.kube.client import Kube, KubeError, path
from dm_operator.kube.events import Events
from dm_operator.kube.secrets import resolve
from dm_operator.mysql.connection import Tls
from dm_operator.problem import Problem
from dm_operator.sandbox.ports import LOOPBACK, reserve_port
from tests.support.proxy import Proxy

SERVER = Server.parse(
    {"host": "db", "user": "dm", "passwordSecretRef": {"name": "s"}, "tls": {"secretName": "s"}}
)


@pytest.fixture
async def kube(kubeconfig):
    async with await Kube.connect() as kube:
        yield kube


async def create_secret(kube, namespace, values):
    data = {key: base64.b64encode(value).decode() for key, value in values.items()}
    await kube.request(
        "POST", path("secrets", namespace), {"metadata": {"name": "s"}, "data": data}
    )


async def test_resolves_a_password_as_it_is(kube, namespace):
    await create_secret(kube, namespace, {"password": " pä'ss\n".encode(), "ca.crt": b"CA"})
    endpoint = await resolve(kube, namespace, SERVER)
    assert (endpoint.password, endpoint.tls) == (" pä'ss\n", Tls(ca="CA"))


@pytest.mark.parametrize(
    ("values", "reason", "words"),
    [
        (None, "SecretNotFound", "does not exist"),
        ({"other": b"x"}, "SecretKeyNotFound", "'password'"),
        ({"password": b""}, "SecretKeyNotFound", "'ca.crt'"),
        ({"password": b"", "tls.crt": b"x"}, "SecretKeyNotFound", "'tls.key' to go with"),
        ({"password": b"\xff"}, "InvalidSecret", "UTF-8"),
    ],
)
async def test_a_bad_secret_is_a_transient_problem(kube, namespace, values, reason, words):
    if values:
        await create_secret(kube, namespace, values)
    with pytest.raises(Problem, match=words) as raised:
        await resolve(kube, namespace, SERVER)
    assert (raised.value.reason, raised.value.transient) == (reason, True)


async def test_a_merge_patch_can_remove_and_can_conflict(kube, namespace):
    await create_secret(kube, namespace, {"a": b"1", "b": b"2"})
    url = path("secrets", namespace, "s")
    old = (await kube.get(url))["metadata"]["resourceVersion"]
    assert (await kube.request("PATCH", url, {"data": {"a": None}}))["data"].keys() == {"b"}
    with pytest.raises(KubeError) as raised:
        await kube.request("PATCH", url, {"metadata": {"resourceVersion": old}, "data": {"c": ""}})
    assert raised.value.status == 409


async def test_a_rotated_token_is_picked_up(apiserver, namespace, tmp_path):
    file = apiserver.write_kubeconfig(tmp_path / "config", token="revoked")
    async with await Kube.connect(file) as kube:
        with pytest.raises(KubeError, match="401"):
            await kube.get(path("secrets", namespace, "s"))
        apiserver.write_kubeconfig(file)
        assert await kube.get(path("secrets", namespace, "s")) is None


async def test_a_missing_kubeconfig_is_explained(tmp_path):
    with pytest.raises(Problem, match="Set KUBECONFIG"):
        await Kube.connect(tmp_path / "absent")


async def test_a_silent_server_is_an_error_that_events_swallow(apiserver, namespace, tmp_path):
    with Proxy(apiserver.port) as proxy:
        file = apiserver.write_kubeconfig(tmp_path / "config", port=proxy.port)
        async with await Kube.connect(file) as kube:
            proxy.stall()
            with pytest.raises(KubeError) as raised:
                await kube.get(path("secrets", namespace, "s"), seconds=0.2)
            assert raised.value.status == 0
            proxy.refuse()
            events = Events(kube, component="test")
            events.post(namespace=namespace, name="orders", uid="u", reason="Lost", message="")
            await events.close(seconds=60)


async def test_events_are_not_spammed(kube, namespace):
    events, task = Events(kube, component="test"), {"namespace": namespace, "name": "o", "uid": "u"}
    for number in range(100):
        events.post(**task, reason="Same", message="x" * 5000)
        events.post(**task, reason="Varying", message=str(number), warning=True)
    await events.close(seconds=60)
    reasons = [event["reason"] for event in (await kube.get(path("events", namespace)))["items"]]
    assert (reasons.count("Same"), reasons.count("Varying")) == (1, 25)


async def test_routine_events_do_not_crowd_out_a_warning(kube, namespace, monkeypatch):
    monkeypatch.setattr("dm_operator.kube.events._BACKLOG", 2)
    events, task = Events(kube, component="test"), {"namespace": namespace, "name": "o", "uid": "u"}
    for number in range(5):
        events.post(**task, reason="Routine", message=str(number))
    events.post(**task, reason="Trouble", message="x", warning=True)
    await events.close(seconds=60)
    reasons = [event["reason"] for event in (await kube.get(path("events", namespace)))["items"]]
    assert sorted(reasons) == ["Routine", "Routine", "Trouble"]


async def test_probes_and_metrics():
    address, registry = f"{LOOPBACK}:{reserve_port()}", CollectorRegistry()
    Gauge("answer", "", registry=registry).set(42)
    checks = {"live": lambda: None, "ready": lambda: "not yet"}
    async with serve(address, **checks, registry=registry), aiohttp.ClientSession() as session:
        for page, status, text in [
            ("healthz", 200, "ok"),
            ("readyz", 503, "not yet"),
            ("metrics", 200, "answer 42.0"),
        ]:
            async with session.get(f"http://{address}/{page}") as response:
                assert response.status == status
                assert text in await response.text()
        for bad in (address, "8080"):
            with pytest.raises(Problem, match=bad):
                async with serve(bad, **checks):
                    pass
