"""The most that the target can take, with no dm-operator at all, beside the same peers as ours.

Each figure leaves out all the reading and all the decoding that a worker must do.

The load: the rows of the load's benchmark lie ready in files of 10,000, and four sessions run
LOAD DATA on them, a table each. The secondary index is there all along, or is added afterwards.

The backlog: that of 1,000-row transactions from the sync's benchmark. Its row events lie ready in
memory, and sessions hand them to the server with the BINLOG statement, so that no SQL is parsed.
One session commits after every 5,000 rows, as a task does. Several take a transaction each, start
it once those that the source marked it as depending on have committed, and commit in order.
"""

import base64
import contextlib
import struct
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from benchmarks import load, orders, sync
from benchmarks.figures import RUNS, Comparison, print_comparisons
from benchmarks.rig import DURABLE, ROOMY, assert_same, servers, settle, until

FILE_ROWS = 10_000
SESSIONS = (1, 4)
_DESCRIPTION, _XID, _GTID, _ROW_EVENTS = 15, 16, 33, (19, 30, 31, 32)


def from_files(rig, index_afterwards):
    def fill(table):
        with rig.target.connect() as target:
            target.execute(f"CREATE TABLE {table} {orders.COLUMNS}")
            if index_afterwards:
                target.execute(f"ALTER TABLE {table} DROP KEY customer")
            for file in sorted(rig.files.glob(f"{table}-*")):
                target.execute(
                    f"LOAD DATA INFILE %s INTO TABLE {table} CHARSET binary", [str(file)]
                )
            if index_afterwards:
                target.execute(f"ALTER TABLE {table} ADD KEY (customer)")

    with rig.target.connect() as target:
        target.execute("CREATE DATABASE bench")
    with ThreadPoolExecutor(len(load.TABLES)) as sessions:
        list(sessions.map(fill, load.TABLES))


def loads():
    with servers("one", options=ROOMY | {"secure_file_priv": ""}, target=DURABLE) as started:
        directory, sources, target = started
        rig = SimpleNamespace(sources=sources, target=target, files=directory)
        with sources["one"].connect() as source:
            source.execute("CREATE DATABASE bench")
            for table in load.TABLES:
                orders.create(sources["one"], table, rows := load.ROWS // len(load.TABLES))
                for first in range(0, rows, FILE_ROWS):
                    source.execute(
                        f"SELECT * FROM {table} WHERE id >= %s LIMIT %s INTO OUTFILE %s",
                        [first, FILE_ROWS, str(directory / f"{table}-{first:09}")],
                    )
        threads = load.best_threads(rig)

        def once():
            ours = [load.rate(from_files, rig, afterwards) for afterwards in (False, True)]
            return ours, [load.rate(load.by_dump, rig, threads)] * 2

        labels = [(f"Load, index {when}", "rows/s") for when in ("all along", "afterwards")]
        runs = Comparison.several(labels, (once() for _ in range(RUNS)))
        print_comparisons(
            f"mydumper and myloader, {threads} threads", runs, ours="The target alone"
        )


class Replay:
    """A follower for `sync.drain`, with the events of one binlog file at hand."""

    def __init__(self, target, binlog, sessions):
        self.target, self._sessions, transactions = target, sessions, []
        self._committed, self._turn = 0, threading.Condition()
        at, rows = 4, b""
        while at < len(binlog):
            kind, size = struct.unpack_from("<4xB4xI", binlog, at)
            event = binlog[at : (at := at + size)]
            if kind == _DESCRIPTION:
                self._description = _statement(event)
            elif kind == _GTID:
                depends_on, number = struct.unpack_from("<45xqq", event)
            elif kind in _ROW_EVENTS:
                rows += event
            elif kind == _XID:
                transactions.append((depends_on, number, _statement(rows)))
                rows = b""
        size = 5 if sessions == 1 else 1
        self._batches = deque(transactions[n : n + size] for n in range(0, len(transactions), size))

    def resume(self):
        with ThreadPoolExecutor(self._sessions) as threads:
            for each in [threads.submit(self._replay) for _ in range(self._sessions)]:
                each.result()

    def _replay(self):
        with self.target.connect() as session, contextlib.suppress(IndexError):
            session.execute(self._description)
            session.execute("SET gtid_next = 'AUTOMATIC'")
            while batch := self._batches.popleft():
                (depends_on, first, _), (_, last, _) = batch[0], batch[-1]
                self._await(depends_on)
                for statement in ("BEGIN", *(statement for *_, statement in batch)):
                    session.execute(statement)
                self._await(first - 1)
                session.execute("COMMIT")
                with self._turn:
                    self._committed = last
                    self._turn.notify_all()

    def _await(self, number):
        with self._turn:
            assert self._turn.wait_for(lambda: self._committed >= number, timeout=60)

    def pause(self):
        pass

    def pids(self):
        return ()


def _statement(events):
    return b"BINLOG '%b'" % base64.b64encode(events)


def backlogs():
    with (
        servers("one", target=DURABLE) as (_, sources, target),
        sync.durable_beside(source := sources["one"], "replica") as other,
    ):
        for server in (source, target):
            with server.connect() as connection:
                connection.execute("CREATE DATABASE bench")
            orders.create(server, sync.TABLE, sync.ROWS)
        replica = sync.Replica(source, other)
        until(lambda: sync.is_copied(other))
        replica.pause()
        writer, rows = orders.Writer(source, sync.TABLE, sync.ROWS), sync.BACKLOGS[1000]

        def once(sessions):
            with source.connect() as connection:
                connection.execute("FLUSH BINARY LOGS")
            for _ in range(rows // 1000):
                writer.commit(1000)
            binlog = (source.data / sync.position(source).file).read_bytes()
            replay = Replay(target, binlog, sessions)
            settle(source, target, other)
            return [sync.figures(rows, sync.drain(each, writer)) for each in (replay, replica)]

        for sessions in SESSIONS:
            runs = Comparison.several(sync.labels(1000), (once(sessions) for _ in range(RUNS)))
            assert_same(source, target, sync.TABLE)
            print_comparisons("MySQL's replica", runs[:3], ours=f"The target alone, {sessions=}")


def main():
    loads()
    print()
    backlogs()
