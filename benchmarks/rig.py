"""The whole product on loopback, as the end-to-end tests run it."""

import contextlib
import os
import shutil
import sys
import time
from collections import Counter
from pathlib import Path

from dm_operator.sandbox.janitor import scratch_directory
from dm_operator.sandbox.mysql import MySQLServer
from tests.support.cluster import Migration, running_cluster
from tests.support.system import descendants
from tests.support.waiting import eventually

PATIENCE = 3600
ROOMY = {"innodb_buffer_pool_size": "2G", "innodb_redo_log_capacity": "2G"}
DURABLE = {"innodb_flush_log_at_trx_commit": 1, "sync_binlog": 1, "innodb_doublewrite": "ON"}


@contextlib.contextmanager
def servers(*sources, options=ROOMY, target=None, version="8.4"):
    """Yields the scratch directory, the sources by name, and a target with more options."""
    with scratch_directory() as directory, contextlib.ExitStack() as stack:

        def start(name, role, more=None):
            given = options | (more or {})
            server = MySQLServer(
                directory / name, name=name, role=role, version=version, options=given
            )
            return stack.enter_context(server)

        yield (
            directory,
            {name: start(name, "source") for name in sources},
            start("target", "target", target),
        )


@contextlib.contextmanager
def product(*sources, **settings):
    """Yields a function that makes a `Migration` of the given name."""
    with (
        servers(*sources, **settings) as (directory, upstream, target),
        running_cluster(directory / "cluster") as cluster,
    ):
        cluster.heal()
        yield lambda name: Migration(cluster, name, upstream, target)


def peer(program, package):
    return shutil.which(program) or sys.exit(f"This needs {program}: apt-get install {package}")


def until(probe, **settings):
    return eventually(probe, timeout=PATIENCE, **settings)


def family(process):
    return {process.pid, *descendants(process.pid)}


def _read(pid, name):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text()
    return ""


def megabytes(pids):
    """Proportional set size, so that pages which forked processes share count once."""
    lines = (line for pid in pids for line in _read(pid, "smaps_rollup").splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def cpu_seconds(pids):
    fields = (_read(pid, "stat").rpartition(")")[2].split() for pid in pids)
    return sum(int(f[11]) + int(f[12]) for f in fields if f) / os.sysconf("SC_CLK_TCK")


def thread_seconds(pid):
    """The CPU seconds of each of its threads."""
    threads = os.listdir(f"/proc/{pid}/task")
    return Counter({thread: cpu_seconds([f"{pid}/task/{thread}"]) for thread in threads})


def settle(*servers):
    """Wait out their purging and flushing, which would otherwise fall into another's turn."""
    pids = [server.pid for server in servers]

    def quiet():
        spent = cpu_seconds(pids)
        time.sleep(0.5)
        return cpu_seconds(pids) - spent < 0.05

    until(quiet)


def count_up(connection, table, rows, values, *, first=1):
    """Insert `values`, an expression list over n, for that many numbers n, in one statement."""
    connection.execute("SET cte_max_recursion_depth = 1000000")
    inner = min(rows, 1000)
    connection.execute(
        f"INSERT INTO {table} WITH RECURSIVE "
        f"a (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM a WHERE i < {rows // inner - 1}), "
        f"b (j) AS (SELECT 0 UNION ALL SELECT j + 1 FROM b WHERE j < {inner - 1}) "
        f"SELECT {values} FROM (SELECT {first} + i * {inner} + j AS n FROM a, b ORDER BY 1) s"
    )


def assert_same(source, target, table):
    sums = []
    for server in (source, target):
        with server.connect() as connection:
            sums.append(connection.rows(f"CHECKSUM TABLE {table}")[0][1])
    assert sums[0] is not None
    assert sums[0] == sums[1], f"{table} differs"
