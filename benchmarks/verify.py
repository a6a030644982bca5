"""`kubectl dm verify`, beside pt-table-checksum, on the tables of the load's benchmark.

Each is timed as a command, from its start to its exit. The one compares the source with the task's
target, and the other with a replica. All three run MySQL 8.0, since Debian's pt-table-checksum
uses statements that 8.4 has dropped.
"""

import subprocess
import time

from benchmarks import orders
from benchmarks.figures import Comparison, print_comparisons
from benchmarks.load import ROWS, TABLES
from benchmarks.rig import PATIENCE, ROOMY, peer, product, settle
from dm_operator.sandbox.mysql import MySQLServer
from tests.support.replication import follow

VERSION = "8.0"
_PROGRAM = "pt-table-checksum", "percona-toolkit"


def verify(migration, rows=ROWS):
    done = migration.dm("verify", "task", timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{rows:,}" in done.stdout, done.stdout


def by_peer(migration):
    source = migration.sources["one"].endpoint()
    login = f"h={source.host},P={source.port},u=checksum,p=checksum"
    options = ("--no-version-check", "--no-check-binlog-format", "--recursion-method=dsn=t=pt.dsns")
    options += ("--chunk-size-limit=0",)  # or a poor estimate makes it skip a table
    done = subprocess.run(
        [peer(*_PROGRAM), login, "--databases=bench", *options], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    lines = [line.split() for line in done.stdout.splitlines()]
    assert sum(int(line[3]) for line in lines if line[-1] in TABLES) == ROWS


def introduce(replica, migration):
    for statement in (
        "CREATE USER checksum IDENTIFIED WITH mysql_native_password BY 'checksum'",
        "GRANT ALL ON *.* TO checksum",
        "CREATE DATABASE pt",
        "CREATE TABLE pt.dsns (id INT PRIMARY KEY, parent_id INT, dsn TEXT)",
        f"INSERT INTO pt.dsns VALUES (1, NULL, 'h={replica.endpoint().host},P={replica.port}')",
    ):
        migration.sql("one", statement)


def main():
    peer(*_PROGRAM)
    with product("one", version=VERSION) as migration_named:
        migration = migration_named("bench")
        source, target = migration.sources["one"], migration.target
        directory = source.directory.with_name("replica")
        with MySQLServer(directory, version=VERSION, options=ROOMY) as replica:
            introduce(replica, migration)
            for table in TABLES:
                orders.create(source, table, ROWS // len(TABLES))
            migration.apply(*migration.connections(), migration.task())
            with follow(replica, source) as root:
                [(written,)] = migration.sql("one", "SELECT @@gtid_executed")
                root.value("SELECT WAIT_FOR_EXECUTED_GTID_SET(%s)", [written])
            migration.wait("Ready", "Loaded", "CaughtUp", timeout=PATIENCE)

            def rate(compare):
                settle(source, target, replica)
                began = time.monotonic()
                compare(migration)
                return ROWS / (time.monotonic() - began)

            runs = Comparison.of("Verify", "rows/s", lambda: map(rate, (verify, by_peer)))
            print_comparisons("pt-table-checksum", [runs])
