"""One operator with 100 tasks, and with 1,000. The workers are simulated.

The operator, the API server and etcd are real, and so are the prechecks, against one MySQL source
and one target. Every task has a DMSource of its own. Four simulated workers obey through etcd at
once, with the real records and compares, and move no rows.

A run starts a new control plane and warms it with one task. It then creates the DMSources and the
tasks, 16 requests at a time, and waits until a watch shows them all Ready; then it edits
`sync.batchSize` of every task, and waits again. Time and the operator's CPU seconds cover both.
Memory is the operator's peak resident size. Each figure is the median of three runs, and etcd's
history must show one update of each task, written after it had answered Paused.

After the last run of 1,000, the API server's own counters give the writes to DMTasks, DMSources and
Events in 65 s at rest, which includes the operator's periodic pass over every task.
"""

import asyncio
import contextlib
import re
import shutil
import time
from pathlib import Path

from benchmarks.figures import RUNS, Comparison, print_comparisons
from benchmarks.plane import control_plane, watching
from benchmarks.rig import cpu_seconds, servers
from dm_operator.controller.manager import RESYNC_SECONDS
from dm_operator.kube.client import Kube, path
from dm_operator.store.client import Etcd
from dm_operator.store.mirror import Mirror
from dm_operator.store.options import EtcdOptions
from tests.controller.scripted import ScriptedWorkers
from tests.support.audit import audit
from tests.support.cluster import Migration

SIZES = (100, 1000)
WORKERS = 4
AT_ONCE = 16
REST_SECONDS = RESYNC_SECONDS + 5

_WRITES = re.compile(
    r'^apiserver_request_total\{.*resource="(?:dmtasks|dmsources|events)"'
    r'.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$',
    re.MULTILINE,
)


@contextlib.asynccontextmanager
async def simulated_workers(url):
    async with Etcd(EtcdOptions(urls=[url])) as etcd, asyncio.TaskGroup() as group:
        mirror, changed = Mirror(etcd), asyncio.Queue()
        workers = ScriptedWorkers(etcd, mirror)
        mirror.on_task(changed.put_nowait)

        async def obey():
            while True:
                state = mirror.task(await changed.get())
                for source in state.owners:
                    await workers.obey(state, source)

        loops = [group.create_task(job()) for job in (mirror.run, *[obey] * AT_ONCE)]
        for n in range(WORKERS):
            await workers.start(f"worker-{n}")
        yield
        for loop in loops:
            loop.cancel()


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


async def measure(migration, size, *, rest):
    """Seconds, CPU seconds, megabytes, and the writes at rest if asked for."""
    plane, writes = migration.cluster, None
    operator = plane.operator.pid
    async with simulated_workers(plane.etcd.url):
        await roll_out(migration, ["warm-up"])
        began, cpu = time.monotonic(), cpu_seconds([operator])
        await roll_out(migration, [f"t{n}" for n in range(size)])
        seconds, cpu = time.monotonic() - began, cpu_seconds([operator]) - cpu
        if rest:
            before = await settled_writes(plane.apiserver)
            await asyncio.sleep(REST_SECONDS)
            writes = api_writes(plane.apiserver) - before
    plane.operator.check()
    assert audit(plane.etcd) == 1 + size
    return seconds, cpu, peak_megabytes(operator), writes


def run(directory, upstream, target, size, *, rest=False):
    with control_plane(directory / "cluster") as plane:
        migration = Migration(plane, "fleet", upstream, target)
        migration.create_table("orders")
        migration.apply(migration.secret("one"), migration.secret("target"))
        figures = asyncio.run(measure(migration, size, rest=rest))
        migration.sql("one", "DROP DATABASE fleet")
    shutil.rmtree(directory / "cluster")
    return figures


def main():
    few, many = SIZES
    with servers("one", options={}) as rig:
        runs = [(run(*rig, many, rest=n == RUNS - 1), run(*rig, few)) for n in range(RUNS)]
    labels = [
        ("Create all, then edit all", "s"),
        ("The operator's CPU", "s"),
        ("The operator's peak memory", "MB"),
    ]
    print_comparisons(f"{few} tasks", Comparison.several(labels, runs), ours=f"{many:,} tasks")
    writes = runs[-1][0][-1]
    print(f"\nThe workers were simulated. API writes in {REST_SECONDS:g} s at rest: {writes}.")


if __name__ == "__main__":
    main()
