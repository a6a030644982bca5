"""A real worker around a data plane that does as a file says, and journals what it does."""

import asyncio
import json
import logging
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dm_operator.api.status import Unit
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem
from dm_operator.replication.contract import Progress
from dm_operator.replication.notices import Notice

COMMIT_SECONDS = 0.05  # the simulated latency of one write to the target


def _directory():
    return Path(os.environ["SCRIPT_DIRECTORY"])


def _script(task, source):
    path = _directory() / f"{task}.{source}.script"
    return json.loads(path.read_text()) if path.exists() else {}


def _note(task, source, what, **details):
    entry = {"what": what, "pid": os.getpid(), "at": time.monotonic(), **details}
    with (_directory() / f"{task}.{source}.journal").open("a") as journal:
        journal.write(json.dumps(entry) + "\n")


def _count_up(host, table):
    while True:
        value, revision = host.read_merge(table)
        if host.swap_merge(table, revision, b"%d" % (int(value or 0) + 1)):
            return


def _act(script, host):
    if "problem" in script:
        raise Problem(*script["problem"])
    if "crash" in script:
        raise ZeroDivisionError("oops")
    if "spin" in script:
        re.match(r"(a+)+$", "a" * 64 + "b")  # holds the GIL for ever
    if "notice" in script:
        exists = host.task_exists(*script["notice"])
        host.notice(Notice(reason="Noticed", message=f"exists: {exists}", warning=True))


def replicate(job, host):
    where = job.config.name, job.source_name
    _note(
        *where,
        "start",
        generation=job.config.generation,
        password=job.source.password,
        serial=host.recorded_serial(),
    )
    with ThreadPoolExecutor(4) as pool:
        tables = [TableName("a/b", "ü")] * _script(*where).get("count", 0)
        list(pool.map(lambda table: _count_up(host, table), tables))
    rows = 0
    while True:
        script = _script(*where)
        if host.stop.is_set() and not script.get("linger"):
            _note(*where, "return")
            return False
        _act(script, host)
        working = script.get("working", True)
        if working and host.owns():
            rows += 1
            _note(*where, "write")
        elif working:
            _note(*where, "disowned")
        host.progress(
            Progress(
                working=working,
                unit=Unit.SYNC,
                position=str(rows) if script.get("moving") else "here",
                loaded=script.get("loaded", True),
                load=None,
                lag_seconds=0.0,
                missing_rows=0,
                applied_rows=rows,
                reload_serial=script.get("serial", 0),
            )
        )
        if script.get("finish"):
            return True
        time.sleep(COMMIT_SECONDS)


def fence(target, *, namespace, name, source, owns):
    _note(name, source, "fence", owns=owns())
    if _script(name, source).get("target_down"):
        raise Problem("TargetUnreachable", "the target is down.", True)


if __name__ == "__main__":
    from dm_operator.store.options import EtcdOptions
    from dm_operator.worker.child import DataPlane
    from dm_operator.worker.service import work
    from tests.worker import scripted

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    name, url, lease, http = sys.argv[1:]
    asyncio.run(
        work(
            DataPlane(replicate=scripted.replicate, fence=scripted.fence),
            name=name,
            options=EtcdOptions(urls=[url]),
            lease_seconds=int(lease),
            http=http,
        )
    )
