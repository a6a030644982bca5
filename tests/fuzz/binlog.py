"""Fuzz the binlog parser and row decoder, which may raise nothing but `Problem`.

    python -m tests.fuzz.binlog -max_total_time=60

It needs atheris. Seeds come from a real server; checksums are repaired so that damage gets in.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["dm_operator"]):
    from dm_operator.mysql.schema import parse_create_table
    from dm_operator.problem import Problem
    from tests.mysql.binlog_sample import TABLE, record, replay, sealed

SEPARATOR = b"\n--event--\n"
CAPS = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=8192", "-max_total_time=60"]


def seed(directory):
    from dm_operator.sandbox.mysql import MySQLServer

    with MySQLServer(directory / "mysql") as server:
        (description, *events), schema = record(server)
    (directory / "description").write_bytes(description)
    (directory / "schema").write_text(schema.create_sql(TABLE))
    (directory / "corpus").mkdir()
    for start in range(len(events)):
        run = SEPARATOR.join(event[:-4] for event in events[start : start + 7])
        (directory / "corpus" / str(start)).write_bytes(run)


def fuzz(directory, flags):
    description = (directory / "description").read_bytes()
    schema = parse_create_table((directory / "schema").read_text())

    def one(data):
        with contextlib.suppress(Problem):
            replay([description, *map(sealed, data.split(SEPARATOR))], schema, [])

    atheris.Setup([sys.argv[0], *CAPS, *flags, str(directory / "corpus")], one)
    atheris.Fuzz()


def main(arguments):
    if arguments[:1] == ["--seeded"]:
        return fuzz(Path(arguments[1]), arguments[2:])
    from dm_operator.sandbox.janitor import scratch_directory

    # libFuzzer ends its process without unwinding, so it gets one of its own.
    with scratch_directory() as directory:
        seed(directory)
        command = [sys.executable, "-m", __spec__.name, "--seeded", directory, *arguments]
        return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
