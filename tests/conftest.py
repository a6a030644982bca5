"""Real servers, started when first asked for and shared by the tests of one pytest process."""

import contextlib
import itertools
import secrets
import shutil

import pytest
from xdist.scheduler import LoadFileScheduling

from dm_operator.sandbox.apiserver import ApiServer
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.janitor import scratch_directory
from dm_operator.sandbox.mysql import MySQLServer
from tests.servers import tidb
from tests.support.mariadb import MariaDBServer
from tests.support.processes import Processes

OLD = ("5.7", "mariadb")
_serial = itertools.count(1)
# Those with long files go first, so that no pytest process is left to run one alone at the end.
_ORDER = (
    "soak",
    "e2e",
    "cutover",
    "upgrade",
    "cli",
    "charts",
    "plugin",
    "replication",
    "controller",
    "worker",
)
# These save mysqld a third of its CPU time. A killed server still keeps what it has committed.
_FRUGAL = {"innodb-flush-method": "nosync", "innodb-log-writer-threads": "OFF"}
# A login costs nine times as much with TLS. `source` and a test's own servers still offer it.
_NO_TLS = {"tls-version": ""}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    seen = set()
    for item in items:
        if item.get_closest_marker("full_after_first") and item.function in seen:
            item.add_marker("full")
        seen.add(item.function)
    rank = {directory: place for place, directory in enumerate(_ORDER)}
    items.sort(key=lambda item: rank.get(item.path.parent.name, len(rank)))


class _Scheduling(LoadFileScheduling):
    """The end-to-end tests all go to one process, so that their cluster starts only once."""

    def _split_scope(self, nodeid):
        return "e2e" if nodeid.startswith("tests/e2e/") else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return _Scheduling(config, log) if config.getoption("dist") == "loadfile" else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    tidb.skip_if_refused(report)
    if report.failed:
        for group in Processes.open:
            for process in group.started:
                state = "running" if process.running else f"exit status {process.returncode}"
                report.sections.append((f"log of {process.name} ({state})", process.log(60)))
    return report


@pytest.fixture
def unique():
    """A name that no other test uses, valid for MySQL, Kubernetes and etcd alike."""
    return f"t{secrets.token_hex(5)}"


@pytest.fixture(scope="session")
def scratch():
    with scratch_directory() as directory:
        yield directory


@contextlib.contextmanager
def _mysql(scratch, name, options=None, **settings):
    version = settings.get("version", "8.4")
    options = ({} if version in OLD else _FRUGAL) | (options or {})
    kind = MariaDBServer if version == "mariadb" else MySQLServer
    with kind(scratch / name, name=name, options=options, **settings) as server:
        yield server
    shutil.rmtree(server.directory)


@pytest.fixture(scope="session")
def source(scratch):
    with _mysql(scratch, "source") as server:
        yield server


@pytest.fixture(scope="session")
def source2(scratch):
    with _mysql(scratch, "source2", _NO_TLS) as server:
        yield server


@pytest.fixture(scope="session")
def target(scratch):
    if tidb.CHOICE not in ("", "dialect"):
        yield tidb.RealTiDB(tidb.CHOICE)
        return
    with (
        _mysql(scratch, "target", _NO_TLS, role="target") as server,
        tidb.taken_for_tidb(server) if tidb.CHOICE else contextlib.nullcontext(),
    ):
        yield server


def _mysql_starter(scratch):
    with contextlib.ExitStack() as stack:

        def start(version="8.4", options=None, role="source"):
            name = f"mysql-{next(_serial)}"
            return stack.enter_context(
                _mysql(scratch, name, version=version, options=options, role=role)
            )

        yield start


@pytest.fixture
def start_mysql(scratch):
    """`start_mysql(version="8.4", options={"gtid_mode": "OFF"}, role="source")`, for one test."""
    yield from _mysql_starter(scratch)


@pytest.fixture(scope="module")
def start_module_mysql(scratch):
    """As `start_mysql`, for a server that a module's tests share."""
    yield from _mysql_starter(scratch)


@pytest.fixture(scope="session")
def etcd(scratch):
    """For dm-operator's keys. Operators and workers that share it see each other."""
    with Etcd(scratch / "etcd") as server:
        yield server


def _etcd_starter(scratch):
    with contextlib.ExitStack() as stack:

        def start(**settings):
            directory = scratch / f"etcd-{next(_serial)}"
            stack.callback(shutil.rmtree, directory)
            return stack.enter_context(Etcd(directory, **settings))

        yield start


@pytest.fixture
def start_etcd(scratch):
    """`start_etcd(flags=(), tls=None)`: an empty etcd for one test."""
    yield from _etcd_starter(scratch)


@pytest.fixture(scope="module")
def start_module_etcd(scratch):
    yield from _etcd_starter(scratch)


@pytest.fixture(scope="session")
def apiserver(scratch):
    """With the CRDs installed, and an etcd of its own."""
    from dm_operator.api.crds import manifests

    with (
        Etcd(scratch / "kube-etcd") as storage,
        ApiServer(scratch / "kube", etcd=storage) as server,
    ):
        server.install_crds(manifests())
        yield server


@pytest.fixture(scope="module")
def controller_manager(apiserver):
    """Namespace deletion and garbage collection."""
    with apiserver.controller_manager() as process:
        yield process


@pytest.fixture
def namespace(apiserver, unique):
    """A new namespace, named `unique`."""
    apiserver.request("POST", "/api/v1/namespaces", {"metadata": {"name": unique}})
    return unique


@pytest.fixture
def kubeconfig(apiserver, monkeypatch):
    """Points clients in the test's own process at `apiserver`."""
    monkeypatch.setenv("KUBECONFIG", str(apiserver.kubeconfig))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return apiserver.kubeconfig


@pytest.fixture
def processes(scratch, apiserver):
    """`processes.operator(etcd, namespace=...)` and `processes.worker(name, etcd)`."""
    with Processes(scratch / f"processes-{next(_serial)}", apiserver) as group:
        yield group


@pytest.fixture(scope="module")
def module_processes(scratch, apiserver):
    with Processes(scratch / f"processes-{next(_serial)}", apiserver) as group:
        yield group
