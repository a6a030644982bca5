"""Fuzz the readers of what a source sends: `python -m tests.fuzz [--seconds N] [TARGET…]`.

A target is a module with `seeds(server)`, which gives its inputs and whatever else its check needs,
and `checker(context)`, which yields a function that raises if the product mishandles an input. It
may add a `mutator(context)`.
"""

import argparse
import importlib
import importlib.util
import json
import resource
import subprocess
import sys
from pathlib import Path

from dm_operator.sandbox.janitor import scratch_directory
from dm_operator.sandbox.mysql import MySQLServer

TARGETS = ("binlog", "ddl")
CAPS = ("-timeout=10", "-rss_limit_mb=1024", "-malloc_limit_mb=256", "-max_len=8192")
FINDINGS = Path(".fuzz")


def sow(target, server, directory):
    inputs, context = importlib.import_module(f"tests.fuzz.{target}").seeds(server)
    (directory / "corpus").mkdir(parents=True)
    (directory / "context.json").write_text(json.dumps(context))
    for number, data in enumerate(inputs):
        (directory / "corpus" / str(number)).write_bytes(data)


def fuzz(target, directory, seconds, replay):
    """In a process of its own, since libFuzzer ends that without unwinding."""
    command = [sys.executable, "-m", "tests.fuzz.engine", target, directory / "context.json", *CAPS]
    command += [f"-artifact_prefix={FINDINGS}/{target}-", f"-max_total_time={seconds}"]
    command += ["-verbosity=0", "-print_final_stats=1", replay or directory / "corpus"]
    before = _cpu_seconds()
    passed = subprocess.call(command) == 0
    verdict = "nothing found" if passed else "FAILED"
    print(f"{target}: {verdict} in {_cpu_seconds() - before:.0f} CPU seconds", flush=True)
    return passed


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=" or ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default 60)")
    parser.add_argument("--replay", metavar="FILE", help=f"only this input, from {FINDINGS}/")
    options = parser.parse_args()
    targets = list(dict.fromkeys(options.targets)) or TARGETS
    if unknown := set(targets) - set(TARGETS):
        parser.error(f"no target is called {unknown.pop()}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    if not importlib.util.find_spec("atheris"):
        parser.error("atheris is not installed. Run make fuzz.")
    FINDINGS.mkdir(exist_ok=True)
    with scratch_directory() as scratch, MySQLServer(scratch / "mysql") as server:
        for target in targets:
            sow(target, server, scratch / target)
        passed = [fuzz(t, scratch / t, options.seconds, options.replay) for t in targets]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
