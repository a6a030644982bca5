"""From an edit to Ready, with a real operator, two real workers and real MySQL servers.

Every task merges one table of each source into one target table. An edit stops every source, writes
the config and resumes them. A minor one changes `sync.batchSize`, and a major one `filters`. It is
timed from before the PATCH is sent until the editor's watch shows Ready for that generation. Edits
are 0.3 s apart, and the first of a series is not timed.

Under load: 8 sources, each a server of its own that commits 25 one-row transactions a second. A
run is a new task, 100 round trips of the peer, 20 edits of each kind and 100 more round trips, all
under that load, and gives the p50 of each. The peer is a process that watches a resource with no
schema and patches its status to Ready; the same editor times it in the same way, back to back. Rows
stood still for the longest time that any row, committed during an edit, took to reach the target.

By size: tasks of 10 and of 100 sources, spread over the same 8 servers, with a table rule for
each and no load. A run is a new task, and the p50 of 3 edits of each kind. A task's start runs
from applying it with its sources until it has caught up.

Bare workers are simulated. They answer through etcd at once, and reach no MySQL and no Secret, so
they show what is left if the workers cost nothing. They have a control plane of their own. No real
worker could start a source with fewer than three logins, so those are timed too, four at a time.

Each figure is the median of three runs. Afterwards the target must equal the sources, and etcd's
history must show one config for each edit, written after every source had answered Paused.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import operator
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from benchmarks.figures import RUNS, Comparison, print_comparisons
from benchmarks.plane import (
    PATIENCE,
    changes,
    control_plane,
    major_edit,
    minor_edit,
    simulated_workers,
    timed_edits,
)
from benchmarks.rig import cpu_seconds, family, servers
from dm_operator.kube.client import Kube, path
from dm_operator.mysql.connection import Connection
from dm_operator.store import keys
from tests.support.audit import audit
from tests.support.cluster import Migration
from tests.support.waiting import eventually

SERVERS = 8
WORKERS = ("worker-0", "worker-1")
RATE = 25
EDITS = 20
ROUND_TRIPS = 100
SIZES = (10, 100)
EDITS_BY_SIZE = 3
GAP_SECONDS = 0.3
PARTS = ("the workers", "the operator", "MySQL", "the API server and etcd")
KINDS = (minor_edit, major_edit)
UNDER_LOAD = (
    "Minor edit → Ready, p50",
    "Major edit → Ready, p50",
    "Minor edit with bare workers",
    "Rows stood still in a minor edit",
    "Rows stood still in a major edit",
)
AT_REST = (*UNDER_LOAD[:2], "Start", *(f"CPU of {part} for the start" for part in PARTS))

COLUMNS = (
    "id BIGINT PRIMARY KEY, customer INT, note VARCHAR(40), amount DECIMAL(12, 2), "
    "written DATETIME(6), KEY (customer)"
)
PROBES = "/apis/bench.dm-operator.dev/v1/probes"
PROBE_CRD = {
    "metadata": {"name": "probes.bench.dm-operator.dev"},
    "spec": {
        "group": "bench.dm-operator.dev",
        "scope": "Cluster",
        "names": {"plural": "probes", "kind": "Probe"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def bare_controller(kubeconfig):
    async def run():
        async with await Kube.connect(kubeconfig) as kube:
            async for probe in changes(kube, PROBES):
                seen = {"observedGeneration": probe["metadata"]["generation"]}
                status = {"conditions": [{"type": "Ready", "status": "True", **seen}]}
                if probe.get("status") != status:
                    await kube.request("PATCH", f"{PROBES}/probe/status", {"status": status})

    asyncio.run(run())


def bare_workers(url):
    async def run():
        async with simulated_workers(url, len(WORKERS)):
            await asyncio.Future()

    asyncio.run(run())


def insert(table, row):
    return f"INSERT INTO {table} VALUES ({row}, {row % 97}, 'row {row}', {row % 9999}.25, NOW(6))"


def write_steadily(tables):
    """`tables` are pairs of an endpoint and a table, which take turns."""
    connections = [(Connection(endpoint, "source"), table) for endpoint, table in tables]
    began = time.monotonic()
    for n, (connection, table) in enumerate(itertools.cycle(connections)):
        time.sleep(max(0, began + n / (RATE * len(tables)) - time.monotonic()))
        connection.execute(insert(table, 10**6 + n))


@contextlib.contextmanager
def aside(function, *arguments):
    """In a process of its own, so that it never holds the editor's interpreter."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    try:
        yield
        assert process.is_alive(), f"{function.__name__} failed"
    finally:
        process.kill()
        process.join()


def round_trips(plane):
    return asyncio.run(timed_edits(plane, PROBES, "probe", ROUND_TRIPS, 0))


def p50(spans):
    return median(ended - began for began, ended in spans)


class Task:
    def __init__(self, plane, name, upstream, target, size):
        self.plane = plane
        self.migration = migration = Migration(plane, name, upstream, target)
        hosts = dict(zip((f"s{n}" for n in range(size)), itertools.cycle(upstream), strict=False))
        self.tables = [(upstream[host], f"{name}.{source}") for source, host in hosts.items()]
        for row, (server, table) in enumerate(self.tables):
            migration.sql(server, f"CREATE TABLE {table} ({COLUMNS})")
            migration.sql(server, insert(table, row))
        arrived = "arrived DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6) INVISIBLE"
        migration.sql(target, f"CREATE DATABASE {name}", use=False)
        migration.sql(target, f"CREATE TABLE merged ({COLUMNS}, {arrived})")
        began, before = time.monotonic(), self.cpu()
        migration.apply(
            *map(migration.secret, [*upstream, "target"]),
            *(migration.source(host) | {"metadata": {"name": s}} for s, host in hosts.items()),
            migration.task(
                sources=hosts,
                tables=[migration.rule(s, to={"table": "merged"}, sources=[s]) for s in hosts],
            ),
        )
        migration.kubectl(
            "wait", "dmtask/task", "--for=condition=CaughtUp", f"--timeout={PATIENCE}s"
        )
        migration.wait("Ready", "Loaded", "CaughtUp")
        self.start = time.monotonic() - began, *map(operator.sub, self.cpu(), before)
        self.edits = 0

    def cpu(self):
        """The seconds that each of `PARTS` has used."""
        plane, migration = self.plane, self.migration
        workers = [p for p in plane.processes.started if p is not plane.operator]
        parts = (
            set().union(*map(family, workers)),
            [plane.operator.pid],
            [server.pid for server in (*migration.sources.values(), migration.target)],
            [plane.apiserver.pid, plane.etcd.pid],
        )
        return [*map(cpu_seconds, parts)]

    async def edit(self, count, kind=minor_edit):
        self.edits += 1 + count
        url = path("dmtasks", self.migration.name)
        return await timed_edits(self.plane, url, "task", count, GAP_SECONDS, kind)

    def stood_still(self, began, ended):
        [(microseconds,)] = self.migration.sql(
            self.migration.target,
            "SELECT MAX(TIMESTAMPDIFF(MICROSECOND, written, arrived)) FROM merged "
            "WHERE UNIX_TIMESTAMP(written) BETWEEN %s AND %s",
            (began, ended),
        )
        return microseconds / 1e6

    def check(self):
        migration = self.migration
        for row, (server, table) in enumerate(self.tables):
            migration.sql(server, insert(table, 1000 + row))
        wanted = set().union(*itertools.starmap(migration.rows, self.tables))
        eventually(lambda: len(migration.rows(migration.target, "merged")) >= len(wanted))
        assert migration.rows(migration.target, "merged") == wanted
        assert audit(self.plane.etcd, migration.get()["metadata"]["uid"]) == self.edits


def under_load(task, bare):
    """Milliseconds for each of `UNDER_LOAD`, and for the peer's round trip beside each."""
    migration = task.migration
    with aside(write_steadily, [(server.endpoint(), table) for server, table in task.tables]):
        eventually(lambda: len(migration.rows(migration.target, "merged")) > RATE * SERVERS)
        trips = round_trips(task.plane)
        bare_edits = asyncio.run(bare.edit(EDITS))
        series = [asyncio.run(task.edit(EDITS, kind)) for kind in KINDS]
        trips += round_trips(task.plane)
    task.check()
    still = [median(itertools.starmap(task.stood_still, edits)) for edits in series]
    migration.close()
    bare.migration.close()
    seconds = [*map(p50, [*series, bare_edits]), *still]
    return [1000 * each for each in seconds], [1000 * p50(trips)] * len(seconds)


def at_rest(task):
    """Seconds for each of `AT_REST`."""
    seconds = [p50(asyncio.run(task.edit(EDITS_BY_SIZE, kind))) for kind in KINDS]
    task.check()
    task.migration.close()
    return *seconds, *task.start


def bare_start(task):
    """Seconds for the start, and for two logins to each source and one more to the target."""
    task.migration.close()
    sources = [server for server, _ in task.tables]
    logins = [*sources, *sources, *[task.migration.target] * len(sources)]
    began = time.monotonic()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda server: server.connect("dm").close(), logins))
    return task.start[0], time.monotonic() - began


@contextlib.contextmanager
def tasks():
    """Yields two functions that start a `Task` of a size. The second one's workers are bare."""
    names = [f"mysql-{n}" for n in range(SERVERS)]
    with (
        servers(*names, options={}) as (directory, upstream, target),
        control_plane(directory / "cluster") as plane,
        control_plane(directory / "bare") as bare,
        aside(bare_workers, bare.etcd.url),
    ):
        for name in WORKERS:
            plane.processes.worker(name, plane.etcd)
        plane.apiserver.install_crds([PROBE_CRD])
        probe = {"apiVersion": "bench.dm-operator.dev/v1", "kind": "Probe"}
        plane.apiserver.request("POST", PROBES, probe | {"metadata": {"name": "probe"}})
        for each in (plane, bare):
            eventually(lambda each=each: len(each.etcd.read(keys.WORKERS)), equals=len(WORKERS))
        numbers = itertools.count()

        def start(where, size):
            return Task(where, f"task{next(numbers)}", upstream, target, size)

        with aside(bare_controller, plane.apiserver.kubeconfig):
            yield partial(start, plane), partial(start, bare)


def main():
    with tasks() as (start, start_bare):
        runs = (under_load(start(SERVERS), start_bare(SERVERS)) for _ in range(RUNS))
        labels = [(work, "ms") for work in UNDER_LOAD]
        print_comparisons("Watch and patch", Comparison.several(labels, runs))
        print()

        small, large = SIZES
        runs = ((at_rest(start(large)), at_rest(start(small))) for _ in range(RUNS))
        by_size = Comparison.several([(work, "s") for work in AT_REST], runs)
        print_comparisons(f"{small} sources", by_size, ours=f"{large} sources")

        runs = [bare_start(start_bare(large)) for _ in range(RUNS)]
        bare, logins = map(median, zip(*runs, strict=True))
        print(f"\nWith bare workers the start took {bare:.1f} s, and the logins {logins:.1f} s.")


if __name__ == "__main__":
    main()
