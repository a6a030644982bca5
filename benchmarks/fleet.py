"""One operator with 10 tasks, and with 5,000. The workers are simulated.

The operator, the API server and etcd are real, and so are the prechecks, against one MySQL source
and one target. Every task has a DMSource of its own. Four simulated workers obey through etcd at
once, with the real records and compares, and move no rows.

A run starts a new control plane and warms it with one task. It then creates the DMSources and the
tasks, 16 requests at a time, and waits until a watch shows them all Ready; then it edits
`sync.batchSize` of every task, and waits again. Time and the operator's CPU cover both.

Then, for 65 s, which includes the operator's periodic pass over every task, the API server's own
counters give the writes to DMTasks, DMSources and Events at rest. One task is then edited 130
times, half a second apart, and each edit is timed until a watch shows Ready.

Memory is the operator's peak resident size. Each size is run once, and etcd's history must show
that every update was written after its task had answered Paused.
"""

import asyncio
import re
import shutil
import time
from pathlib import Path
from statistics import median

from benchmarks.figures import Comparison, print_comparisons
from benchmarks.plane import control_plane, simulated_workers, timed_edits, watching
from benchmarks.rig import cpu_seconds, servers
from dm_operator.controller.manager import RESYNC_SECONDS
from dm_operator.kube.client import Kube, path
from tests.support.audit import audit
from tests.support.cluster import Migration

SIZES = (10, 5000)
WORKERS = 4
AT_ONCE = 16
REST_SECONDS = RESYNC_SECONDS + 5
GAP_SECONDS = 0.5
LABELS = (
    ("Create all, then edit all, for each task", "ms"),
    ("The operator's CPU for that", "ms"),
    ("One edit → Ready, p50", "ms"),
    ("The slowest of those edits", "ms"),
    ("The operator's peak memory", "MB"),
)

_WRITES = re.compile(
    r'^apiserver_request_total\{.*resource="(?:dmtasks|dmsources|events)"'
    r'.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$',
    re.MULTILINE,
)


async def roll_out(migration, names):
    """Create these tasks and then edit them, each time until all are Ready."""
    sources_url, tasks_url = (path(plural, migration.name) for plural in ("dmsources", "dmtasks"))
    turns = asyncio.Semaphore(AT_ONCE)
    async with (
        await Kube.connect(migration.cluster.apiserver.kubeconfig) as kube,
        watching(kube, sources_url) as sources,
        watching(kube, tasks_url) as tasks,
    ):

        async def send(*request):
            async with turns:
                return await kube.request(*request, seconds=60)

        def source(name):
            return migration.source("one") | {"metadata": {"name": name}}

        def task(name):
            rule = migration.rule("orders", to={"table": name})
            return migration.task(name, sources=[name], tables=[rule])

        async def until_ready(readiness, written):
            for each in written:
                await readiness.of(each)

        made = await asyncio.gather(*(send("POST", sources_url, source(name)) for name in names))
        created = await asyncio.gather(*(send("POST", tasks_url, task(name)) for name in names))
        await until_ready(tasks, created)
        await until_ready(sources, made)
        edit = {"spec": {"sync": {"batchSize": 100}}}
        edited = await asyncio.gather(*(send("PATCH", f"{tasks_url}/{n}", edit) for n in names))
        await until_ready(tasks, edited)


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def api_writes(apiserver):
    counts = _WRITES.findall(apiserver.request("GET", "/metrics"))
    assert counts, "the API server's counters have changed their form"
    return int(sum(map(float, counts)))


async def settled_writes(apiserver):
    """The count once the last Events are posted, or after 20 s if the writing never ends."""
    count = None
    for _ in range(10):
        if count == (count := api_writes(apiserver)):
            break
        await asyncio.sleep(2)
    return count


async def measure(migration, size):
    """A figure for each of `LABELS`."""
    plane = migration.cluster
    operator = plane.operator.pid
    async with simulated_workers(plane.etcd.url, WORKERS):
        await roll_out(migration, ["warm-up"])
        began, cpu = time.monotonic(), cpu_seconds([operator])
        await roll_out(migration, [f"t{n}" for n in range(size)])
        seconds, cpu = time.monotonic() - began, cpu_seconds([operator]) - cpu
        before = await settled_writes(plane.apiserver)
        await asyncio.sleep(REST_SECONDS)
        writes = api_writes(plane.apiserver) - before
        print(f"{size:,} tasks made {writes} API writes in {REST_SECONDS:g} s at rest.", flush=True)
        count = int(REST_SECONDS / GAP_SECONDS)
        spans = await timed_edits(plane, path("dmtasks", "fleet"), "warm-up", count, GAP_SECONDS)
    edits = [ended - began for began, ended in spans]
    plane.operator.check()
    assert audit(plane.etcd) == 2 + size + count
    times = (seconds / size, cpu / size, median(edits), max(edits))
    return *(1000 * each for each in times), peak_megabytes(operator)


def run(directory, upstream, target, size):
    with control_plane(directory / "cluster") as plane:
        migration = Migration(plane, "fleet", upstream, target)
        migration.create_table("orders")
        migration.apply(migration.secret("one"), migration.secret("target"))
        figures = asyncio.run(measure(migration, size))
        migration.sql("one", "DROP DATABASE fleet")
    shutil.rmtree(directory / "cluster")
    return figures


def main():
    few, many = SIZES
    with servers("one", options={}) as rig:
        runs = [(run(*rig, many), run(*rig, few))]
    print_comparisons(f"{few} tasks", Comparison.several(LABELS, runs), ours=f"{many:,} tasks")


if __name__ == "__main__":
    main()
