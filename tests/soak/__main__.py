"""`python -m tests.soak`: the soak, and then the same with each safeguard removed."""

import argparse
import contextlib
import random
import sys
import time
from pathlib import Path

from dm_operator.sandbox.janitor import scratch_directory
from tests.soak.cutovers import soak_cutovers
from tests.soak.faults import KINDS
from tests.soak.run import Plan, soak
from tests.soak.sabotage import SABOTAGES


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--faults", type=int, default=500, help="how many must take effect")
    parser.add_argument(
        "--cutovers", type=int, default=20, help="how many moves, with a fault each"
    )
    parser.add_argument(
        "--round", type=int, default=Plan.round_faults, help="faults between two comparisons"
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument(
        "--sabotage", choices=[*SABOTAGES, "none"], help="make only this run, and not all of them"
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the logs and data here")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    if options.cutovers:
        print(f"Seed {options.seed}, cutovers")
        with _directory(options.keep and options.keep.resolve() / "cutovers") as directory:
            soak_cutovers(options.cutovers, options.seed, directory)
    if not options.faults:
        return
    for name in [options.sabotage] if options.sabotage else ["none", *SABOTAGES]:
        print(f"Seed {options.seed}, sabotage: {name}")
        with _directory(options.keep and options.keep.resolve() / name) as directory:
            if name == "none":
                plan = Plan(faults=options.faults, seed=options.seed, round_faults=options.round)
                _run(plan, directory)
            else:
                _expect_complaint(name, options.seed, directory)


def _directory(kept):
    if kept is None:
        return scratch_directory()
    kept.mkdir(parents=True)
    return contextlib.nullcontext(kept)


def _run(plan, directory):
    with soak(plan, directory) as run:
        began = time.monotonic()

        def progress():
            print(
                f"{time.monotonic() - began:5.0f} s: {run.storm.struck.total()} faults, "
                f"{run.updates} updates; equal after {run.rests[-1]:.0f} s of rest"
            )

        try:
            run.run(progress)
        finally:
            print(_summary(run))
    print("Every check held.")


def _expect_complaint(name, seed, directory):
    _, faults, complaint = SABOTAGES[name]
    deck = tuple(kind for kind in KINDS if kind.name in faults)
    plan = Plan(faults=24, seed=seed, deck=deck, round_faults=6, at_once=1, sabotage=name)
    with soak(plan, directory) as run:
        try:
            run.run()
        except AssertionError as error:
            if complaint not in str(error):
                raise
            print(f"Caught after {run.storm.struck.total()} faults: {error}")
        else:
            sys.exit(f"The {name} was removed, and no check noticed.")


def _summary(run):
    struck, missed, in_load = run.storm.struck, run.storm.missed, run.storm.in_load
    lines = [f"{'Fault':28} took effect  in a load  missed"]
    lines += [
        f"{k.name:28} {struck[k.name]:11} {in_load[k.name]:10} {missed[k.name]:7}" for k in KINDS
    ]
    lines += [
        f"{'all':28} {struck.total():11} {in_load.total():10} {missed.total():7}",
        f"{run.rounds} comparisons; {sum(each.transfers for each in run.tellers)} transfers; "
        f"{sum(each.altered for each in run.tellers)} ALTERs; edits: {dict(run.task.edits)}",
        f"Audited: {run.updates} config updates; {run.writers.rows} row changes across "
        f"{run.writers.handovers} handovers; {run.reader.states} states seen by the reader",
        f"Checked against the target: {run.green.answers} caught-up answers; {run.green.turns} "
        f"turns to green; comparisons after damage: {dict(run.repairs.outcomes)}",
    ]
    lines += [
        f"{subject:18} {unit:12} {' '.join(map(str, values))}"
        for (subject, unit), values in run.usage.series.items()
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    main()
