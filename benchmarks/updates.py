"""From an edit to Ready, with a real operator, two real workers and real MySQL servers.

Every task merges one table of each source into one target table. An edit changes
`sync.batchSize`, so it stops every source, writes the config and resumes them. It is timed from
before the PATCH is sent until the editor's watch shows Ready for that generation. Edits are 0.3 s
apart, and a task's first one is not timed.

Under load: 8 sources, each a server of its own that commits 25 one-row transactions a second. A
run is a new task, 100 round trips of the peer, 20 edits and 100 more round trips, all under that
load, and gives the p50 of each. The peer is a process that watches a resource with no schema and
patches its status to Ready; the same editor times it in the same way, back to back. Rows stood
still for the longest time that any row, committed during an edit, took to be written to the target.
The editor also watches etcd, to see when the config is written.

By size: tasks of 10 and of 100 sources, spread over the same 8 servers, with a table rule for
each and no load. A run is the p50 of 3 edits. The CPU figures include the pauses between edits.
A task's start runs from applying it with its sources until it is Ready, Loaded and CaughtUp.

Each figure is the median of three runs. Afterwards the target must equal the sources, and etcd's
history must show one config for each edit, written after every source had answered Paused.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import time
from statistics import median

from benchmarks.figures import RUNS, Comparison, print_comparisons
from benchmarks.plane import PATIENCE, changes, control_plane, timed_edits
from benchmarks.rig import cpu_seconds, family, servers
from dm_operator.kube.client import Kube, path
from dm_operator.mysql.connection import Connection
from dm_operator.store import keys
from dm_operator.store.client import Etcd
from dm_operator.store.options import EtcdOptions
from tests.support.audit import audit
from tests.support.cluster import Migration
from tests.support.waiting import eventually

SERVERS = 8
RATE = 25
EDITS = 20
ROUND_TRIPS = 100
SIZES = (10, 100)
EDITS_BY_SIZE = 3
GAP_SECONDS = 0.3
PARTS = ("the workers", "the operator", "MySQL", "the API server and etcd")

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


@contextlib.asynccontextmanager
async def config_writes(plane):
    """Gives a list, and adds to it each time that a watch shows a config written to etcd."""
    times, after = [], plane.etcd.revision()

    async def watch(etcd):
        async for batch in etcd.watch(keys.ROOT, after=after):
            times.extend(time.time() for entry in batch if entry.key.endswith("/config"))

    async with Etcd(EtcdOptions(urls=[plane.etcd.url])) as etcd, asyncio.TaskGroup() as group:
        watching = group.create_task(watch(etcd))
        yield times
        watching.cancel()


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
        migration.wait("Ready", "Loaded", "CaughtUp", timeout=PATIENCE)
        spent = zip(PARTS, self.cpu(), before, strict=True)
        cpu = ", ".join(f"{part} {now - was:.1f}" for part, now, was in spent)
        print(f"{size} sources started in {time.monotonic() - began:.1f} s. CPU seconds: {cpu}.")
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

    async def edit(self, count):
        self.edits += 1 + count
        url = path("dmtasks", self.migration.name)
        return await timed_edits(self.plane, url, "task", count, GAP_SECONDS)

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


def under_load(task):
    """Seconds: an edit, its part up to the config, the peer's round trip, and rows at a stand."""
    migration = task.migration

    async def watched_edits():
        async with config_writes(task.plane) as times:
            return await task.edit(EDITS), times[1:]

    with aside(write_steadily, [(server.endpoint(), table) for server, table in task.tables]):
        eventually(lambda: len(migration.rows(migration.target, "merged")) > RATE * SERVERS)
        trips = round_trips(task.plane)
        edits, written = asyncio.run(watched_edits())
        trips += round_trips(task.plane)
    task.check()
    still = median(itertools.starmap(task.stood_still, edits))
    migration.close()
    first_parts = [(began, at) for (began, _), at in zip(edits, written, strict=True)]
    return p50(edits), p50(first_parts), p50(trips), still


def at_rest(task):
    """For each run: an edit's seconds, and the CPU seconds of each of `PARTS` for one."""
    runs = []
    for _ in range(RUNS):
        before, edits = task.cpu(), task.edits
        seconds = p50(asyncio.run(task.edit(EDITS_BY_SIZE)))
        spent = (now - was for now, was in zip(task.cpu(), before, strict=True))
        runs.append((seconds, *(cpu / (task.edits - edits) for cpu in spent)))
    task.check()
    task.migration.close()
    return runs


@contextlib.contextmanager
def tasks():
    """Yields a function that starts a `Task` of a name and a size."""
    names = [f"mysql-{n}" for n in range(SERVERS)]
    with (
        servers(*names, options={}) as (directory, upstream, target),
        control_plane(directory / "cluster") as plane,
    ):
        for name in ("worker-0", "worker-1"):
            plane.processes.worker(name, plane.etcd)
        plane.apiserver.install_crds([PROBE_CRD])
        probe = {"apiVersion": "bench.dm-operator.dev/v1", "kind": "Probe"}
        plane.apiserver.request("POST", PROBES, probe | {"metadata": {"name": "probe"}})
        eventually(lambda: len(plane.etcd.read(keys.WORKERS)), equals=2)
        with aside(bare_controller, plane.apiserver.kubeconfig):
            yield lambda name, size: Task(plane, name, upstream, target, size)


def main():
    with tasks() as start:
        runs = [under_load(start(f"load{run}", SERVERS)) for run in range(RUNS)]
        work = f"Edit → Ready, {SERVERS} sources under load, p50"
        labels = (work, "ms"), ("Of that, until the config is written", "ms")
        pairs = (([1000 * a, 1000 * b], [1000 * trip] * 2) for a, b, trip, _ in runs)
        print_comparisons("Watch and patch", Comparison.several(labels, pairs))
        print(f"\nRows stood still for {1000 * median(run[3] for run in runs):.0f} ms.\n")

        small, large = (at_rest(start(f"size{size}", size)) for size in SIZES)
        labels = [("Edit → Ready, p50", "s"), *((f"CPU of {part}", "s") for part in PARTS)]
        by_size = Comparison.several(labels, zip(large, small, strict=True))
        print_comparisons(f"{SIZES[0]} sources", by_size, ours=f"{SIZES[1]} sources")


if __name__ == "__main__":
    main()
