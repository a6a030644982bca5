"""Memory, threads and connections, sampled at rest after each round. It reads Linux's /proc."""

import contextlib
from collections import defaultdict
from pathlib import Path

from tests.support.system import descendants

# What may come and go with leadership, subtasks and lazily filled pools.
_SLACK = {"MB": 16, "threads": 8, "descriptors": 10, "processes": 2, "sessions": 4}


class Usage:
    """`series` is by subject and unit."""

    def __init__(self, rig):
        self.series = defaultdict(list)
        self._rig = rig

    def sample(self):
        rig = self._rig
        children = set().union(*(descendants(worker.pid) for worker in rig.workers.values()))
        self.series["workers' children", "processes"].append(len(children))
        subjects = {name: [process.pid] for name, process in rig.programs.items()}
        for subject, pids in (subjects | {"largest child": children}).items():
            figures = [figure for pid in pids if (figure := _figures(pid))]
            for unit in figures[0]:
                self.series[subject, unit].append(max(figure[unit] for figure in figures))
        for name, server in rig.databases.items():
            with server.connect() as session:
                count = "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'dm'"
                self.series[name, "sessions"].append(session.value(count))

    def check(self):
        grown = {key: values for key, values in self.series.items() if grew(values, _SLACK[key[1]])}
        assert not grown, f"these did not stay flat: {grown}"


def grew(values, slack):
    """Whether all of the last third is above all of the first."""
    third = max(1, len(values) // 3)
    return min(values[-third:]) > max(values[:third]) + slack


def _figures(pid):
    process = Path(f"/proc/{pid}")
    with contextlib.suppress(OSError, KeyError):
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        return {
            "MB": int(status["VmRSS"].split()[0]) // 1024,
            "threads": int(status["Threads"]),
            "descriptors": len(list((process / "fd").iterdir())),
        }
    return None
