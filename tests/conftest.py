"""Real servers, started when first asked for and shared by the tests of one pytest process."""

import contextlib
import itertools
import secrets
import shutil

import pytest

from dm_operator.sandbox.janitor import scratch_directory
from dm_operator.sandbox.mysql import MySQLServer

_serial = itertools.count(1)


@pytest.fixture
def unique():
    """A name that no other test uses, valid for MySQL, Kubernetes and etcd alike."""
    return f"t{secrets.token_hex(5)}"


@pytest.fixture(scope="session")
def scratch():
    with scratch_directory() as directory:
        yield directory


@contextlib.contextmanager
def _mysql(scratch, name, **settings):
    with MySQLServer(scratch / name, name=name, **settings) as server:
        yield server
    shutil.rmtree(server.directory)


@pytest.fixture(scope="session")
def source(scratch):
    with _mysql(scratch, "source") as server:
        yield server


@pytest.fixture(scope="session")
def source2(scratch):
    with _mysql(scratch, "source2") as server:
        yield server


@pytest.fixture(scope="session")
def target(scratch):
    with _mysql(scratch, "target", role="target") as server:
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
