"""The contract suite runs against the double or, with DM_MASTER_URL set, against that dm-master.

A real DM must run on this machine, to reach the tests' MySQL servers, with three free workers.
Tests that need a fault injected ask for `double`, and are then skipped.
"""

import os

import aiohttp
import pytest

from dm_operator.engines.tidb_dm.client import DmClient, Timing
from dm_operator.kube.client import Kube
from tests.tidb_dm.bench import Bench, Login
from tests.tidb_dm.double import Double

REAL = os.environ.get("DM_MASTER_URL")
BRISK = Timing(quick=0.05, slow=0.2, settle=0.25, retry=0.4, lease=30)


def on(*versions):
    """Against a real DM, a test runs if that DM is as able as the version to keep checkpoints."""
    return pytest.mark.parametrize("version", versions)


@pytest.fixture
def version():
    return None


@pytest.fixture(scope="module")
def behind_double(start_module_mysql):
    """The double connects to nothing, but the operator reads the sources' foreign keys."""
    server = start_module_mysql(options={"tls-version": ""})
    with server.connect() as connection:
        connection.execute("ALTER USER dm IDENTIFIED BY 'secret-of-a'")
    server.passwords["dm"] = "secret-of-a"
    return server


@pytest.fixture
def logins(request, namespace):
    if not REAL:
        server = request.getfixturevalue("behind_double")
        yield {"a": server, "b": server, "target": Login(3308, {"dm": "secret-of-target"})}
        return
    servers = {"a": "source", "b": "source2", "target": "target"}
    servers = {name: request.getfixturevalue(fixture) for name, fixture in servers.items()}
    for name in "ab":
        with servers[name].connect() as connection:
            connection.execute(f"CREATE DATABASE {namespace}")
            connection.execute(f"CREATE TABLE {namespace}.{name} (id INT PRIMARY KEY)")
            connection.execute(f"INSERT INTO {namespace}.{name} VALUES (1)")
    yield servers
    for name in "ab":
        with servers[name].connect() as connection:
            connection.execute(f"DROP DATABASE {namespace}")


@pytest.fixture
async def bare(request, namespace, kubeconfig, logins, version):
    """With references, but no operator yet. Every test ends by asking the double for breaches."""
    if REAL:
        await _skip_unless_real_dm_fits(request, version)
    double = None if REAL else await Double(version or "8.5").start()
    async with await Kube.connect() as kube, aiohttp.ClientSession() as session:
        bench = Bench(
            namespace=namespace,
            kube=kube,
            mysql=logins,
            url=REAL or double.url,
            double=double,
            timing=Timing(slow=2, retry=2) if REAL else BRISK,
            session=session,
        )
        await bench.add_references()
        try:
            yield bench
        finally:
            await bench.stop_operators()
            await (double.close() if double else _tidy(bench))
    assert not (double and double.breaches)


@pytest.fixture
async def dm(bare):
    bare.start_operator()
    return bare


@pytest.fixture
def double(bare):
    return bare.double


async def _skip_unless_real_dm_fits(request, version):
    if "double" in request.fixturenames:
        pytest.skip("needs a fault that only the double can inject")
    client = DmClient(REAL, None, Timing())
    try:
        if version and await client.keeps_checkpoints() != (version == "master"):
            pytest.skip(f"this DM is not like {version}")
    finally:
        await client.close()


async def _tidy(bench):
    """Only what this test may have made."""
    for task in (bench.task, f"{bench.namespace}-theirs"):
        await bench.api("DELETE", f"tasks/{task}?force=true")
    for source in (bench.a, bench.b, f"{bench.namespace}-theirs"):
        await bench.api("DELETE", f"sources/{source}?force=true")
