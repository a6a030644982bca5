"""How long a switch and a rollback stop an application that commits 500 transactions a second.

It is the longest that the client goes without an acknowledged write, across the move. With
2,000 tables there is one run, since comparing them all again under that load takes too long.
"""

import statistics

from benchmarks.figures import RUNS, print_table
from benchmarks.rig import DURABLE, PATIENCE, ROOMY, servers
from tests.support.cluster import running_cluster
from tests.support.moving import Application, moving_on

RATE, THREADS = 500, 8


def measure(cluster, sources, target, count, method, runs):
    with moving_on(cluster, f"bench{count}{method.lower()}", sources, target) as moving:
        tables = [f"t{n}" for n in range(count)]
        moving.create_writes(tables)
        moving.apply(*moving.connections(), moving.task())
        moving.wait("Ready", "Loaded", timeout=PATIENCE)
        moving.apply(moving.cutover(method, timeout="10m"))
        moving.reaches("Ready", "Prepared", timeout=PATIENCE)
        with Application(moving, tables=tables, threads=THREADS, pause=THREADS / RATE) as app:
            app.writes_to(0)
            for state in ("Switched", "RolledBack") * runs:
                moving.ask_for(state)
                moving.reaches("Ready", state, timeout=PATIENCE)
                app.writes_to(state == "Switched")
        app.check("one", moves=2 * runs)
        seconds = app.writes[-1].acknowledged - app.writes[0].acknowledged
        gaps = app.downtimes()
        spans = (
            f"{statistics.median(s):.2f} s ({min(s):.2f}–{max(s):.2f})"
            for s in (gaps[::2], gaps[1::2])
        )
        return f"{count:,}", method, f"{len(app.writes) / seconds:.0f}", *spans


def main():
    with (
        servers("one", options=ROOMY | DURABLE) as (directory, sources, target),
        running_cluster(directory / "cluster") as cluster,
    ):
        cases = ((100, "ReadOnly", RUNS), (100, "LockAccounts", RUNS), (2000, "ReadOnly", 1))
        print_table(
            ("Tables", "Freeze", "Writes a second", "Switch", "Rollback"),
            (measure(cluster, sources, target, *case) for case in cases),
        )
