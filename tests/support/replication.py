"""Runs the replicator in threads against real servers, with the test as its supervisor."""

import asyncio
import contextlib
import dataclasses
import itertools
import threading
import time

from dm_operator.api.config import TaskConfig
from dm_operator.api.status import Outcome
from dm_operator.api.task import Throttle
from dm_operator.ledger.tables import CHECKPOINTS
from dm_operator.mysql.names import TableName, quote
from dm_operator.precheck.run import precheck
from dm_operator.problem import Problem
from dm_operator.replication.contract import Job, Verified, Verify
from dm_operator.replication.replicator import replicate
from dm_operator.replication.suspension import Suspension, minor_edit
from dm_operator.replication.verify import verifier
from dm_operator.store import keys
from dm_operator.store.client import Etcd, Put, at_revision
from dm_operator.store.options import EtcdOptions
from tests.support.edges import fingerprint, fingerprints
from tests.support.waiting import eventually


class EtcdLink:
    """The store's client for threads."""

    def __init__(self, url):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

        async def connect():
            return Etcd(EtcdOptions(urls=(url,)))

        self.client = self.call(connect())

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def close(self):
        self.call(self.client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)


class Run:
    """One subtask's attempts, and their `Host`. With `retry`, transient problems are retried."""

    def __init__(self, task, job, retry):
        self.job = job
        self.stop = threading.Event()
        self.suspension = Suspension(self.stop, lambda: None)
        self.task = task
        self.leased = True
        self.last = None
        self.history = []
        self.result = None
        self.retried = []
        self._thread = threading.Thread(target=self._run, args=(job, retry), daemon=True)
        self._thread.start()

    def _run(self, job, retry):
        while self.result is None:
            try:
                self.result = replicate(job, self)
            except Problem as problem:
                if retry and problem.transient:
                    self.retried.append(problem)
                    self.stop.wait(0.05)
                else:
                    self.result = problem
            except BaseException as error:
                self.result = error

    def throttle(self):
        return self.task.throttle

    def owns(self):
        return self.leased and self.task.on_commit()

    def task_exists(self, namespace, name):
        return name in self.task.neighbours

    def endpoint(self, namespace, server):
        return next(end for end in self.task.endpoints.values() if end.port == server.port)

    def recorded_serial(self):
        return self.task.recorded_serial

    def progress(self, progress):
        self.last = progress
        self.history.append(progress)

    def notice(self, notice):
        self.task.notices.append(notice)

    def read_merge(self, table):
        etcd = self.task.etcd()
        entry = etcd.call(etcd.client.get(self.task.merge_key(table)))
        return (entry.value, entry.revision) if entry else (None, 0)

    def swap_merge(self, table, revision, record):
        etcd, key = self.task.etcd(), self.task.merge_key(table)
        self.task.on_swap()
        outcome = etcd.call(
            etcd.client.transact([at_revision(key, revision)], [Put(key=key, value=record)])
        )
        self.task.on_swap()
        return outcome.revision if outcome.succeeded else None

    def check(self):
        """Fail the test at once, rather than wait for what a dead run will never do."""
        if isinstance(self.result, BaseException):
            raise RuntimeError(f"the subtask failed: {self.result!r}") from self.result

    def end(self):
        self.suspension.stop()
        self._thread.join(90)
        assert not self._thread.is_alive(), "the attempt did not stop"
        self.suspension.close()


class Task:
    """Copies the database `db` of each source to the same name on the target."""

    def __init__(self, db, sources, target, etcd=None, **spec):
        self.db = db
        self.name = self.uid = db
        self.sources = sources
        self.target = target
        self.etcd = etcd
        self.spec = {"tables": [{"from": {"schema": db, "table": "*"}}], **spec}
        self.endpoints = {name: server.endpoint("dm") for name, server in sources.items()}
        self.endpoints["target"] = target.endpoint("dm")
        self.start_from = {}
        self.overrides = []
        self.active = list(sources)
        self.runs = {}
        self.notices = []
        self._reading = threading.Lock()
        self.neighbours = set()
        self.recorded_serial = None
        self.throttle = Throttle()
        self.on_commit = lambda: True
        self.on_swap = lambda: None
        self._connections = {}
        for name in sources:
            self.on(name).execute(f"CREATE DATABASE IF NOT EXISTS {quote(db)}")
            self.on(name).execute(f"USE {quote(db)}")

    def on(self, name=None):
        """A root connection, kept for the test, to a source or to "target"."""
        name = name or next(iter(self.sources))
        if name not in self._connections:
            self._connections[name] = self.sources.get(name, self.target).connect()
        return self._connections[name]

    def sql(self, *statements, on=None):
        for statement in statements:
            self.on(on).execute(statement)

    def downstream(self, *statements):
        # Even with IF NOT EXISTS, creating it would wait for every lock on its tables.
        exists = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
        create_database = not self.on("target").rows(exists, [self.db])
        creating = [f"CREATE DATABASE IF NOT EXISTS {quote(self.db)}"] * create_database
        self.sql(*creating, f"USE {quote(self.db)}", *statements, on="target")

    def fill(self, table, count, *, first=1, values="n, CONCAT('row ', n)", on=None):
        if not self.on(on).dialect.standard:
            numbers = " UNION ALL ".join(f"SELECT {n} n" for n in range(first, first + count))
            self.sql(f"INSERT INTO {table} SELECT {values} FROM ({numbers}) s", on=on)
            return
        self.sql(
            f"SET cte_max_recursion_depth = {count + 1}",
            f"INSERT INTO {table} WITH RECURSIVE s (n) AS (SELECT {first} UNION ALL "
            f"SELECT n + 1 FROM s WHERE n < {first + count - 1}) SELECT {values} FROM s",
            on=on,
        )

    def create(self, table, rows=0, *, first=1, on=None):
        self.sql(f"CREATE TABLE {table} (id INT PRIMARY KEY, v VARCHAR(40))", on=on)
        if rows:
            self.fill(table, rows, first=first, on=on)

    def rows(self, query):
        """Of the target. `on_commit` may ask too, from several threads."""
        with self._reading:
            self.downstream()
            return self.on("target").rows(query)

    def config(self):
        def server(name):
            end = self.endpoints[name]
            return {"host": end.host, "port": end.port, "user": end.user}

        sources = [
            {
                "name": name,
                "server": server(name),
                "startFrom": self.start_from.get(name),
                "overrides": self.overrides,
            }
            for name in self.active
        ]
        identity = {"namespace": "test", "name": self.name, "uid": self.uid, "generation": 1}
        return TaskConfig.parse(
            {**identity, "sources": sources, "target": server("target"), **self.spec}
        )

    def precheck(self, old=None):
        return precheck(
            self.config(),
            old,
            target=self.endpoints["target"],
            sources=self.endpoints,
            task_exists=lambda _, name: name in self.neighbours,
        )

    def through(self, proxy, name=None):
        name = name or next(iter(self.sources))
        self.endpoints[name] = dataclasses.replace(self.endpoints[name], port=proxy.port)

    def log_in(self, name, **changes):
        self.endpoints[name] = dataclasses.replace(self.endpoints[name], **changes)

    def merge_key(self, table):
        return f"{keys.task(self.uid)}shard/{table.schema}/{table.table}"

    def job(self, name):
        return Job(
            config=self.config(),
            source_name=name,
            source=self.endpoints[name],
            target=self.endpoints["target"],
        )

    def start(self, *names, retry=False):
        for name in names or self.active:
            assert name not in self.runs
            self.runs[name] = Run(self, self.job(name), retry)
        return self

    def stop(self, *names):
        for name in names or list(self.runs):
            self.runs.pop(name).end()

    def suspend(self):
        """Return whether every run stands still, rather than has stopped."""
        for run in self.runs.values():
            run.suspension.ask()
        for run in self.runs.values():
            eventually(lambda run=run: run.suspension.stands_still or run.result is not None)
            run.check()
        return all(run.result is None for run in self.runs.values())

    def go_on(self, **spec):
        self.spec.update(spec)
        for name, run in self.runs.items():
            assert minor_edit(run.job, self.job(name)) is not None
            assert run.suspension.offer(self.job(name))
        return self

    def restart(self, *, retry=False, **spec):
        self.stop()
        self.spec.update(spec)
        return self.start(retry=retry)

    @property
    def run(self):
        (run,) = self.runs.values()
        return run

    def wait(self, condition, name=None):
        """For a source's progress to meet the condition."""
        run = self.runs[name] if name else self.run

        def progress():
            run.check()
            return run.last

        return eventually(progress, until=lambda last: last and condition(last))

    def synced(self):
        asked = time.monotonic()
        for name in self.runs:
            self.wait(lambda progress: (progress.caught_up_at or 0) > asked, name)
        return self

    def diverged(self, name=None):
        """What status would say, once a table is known to differ and waits for a person."""
        last = self.wait(lambda p: p.concerns.divergence and not p.concerns.mending, name)
        return last.concerns.divergence

    def failure(self, name=None):
        """What stops the subtask, or else the copy of some of its tables."""
        run = self.runs[name] if name else self.run

        def outcome():
            if run.result is None and run.last and (cause := run.last.concerns.blocked):
                return Problem(cause.reason, cause.message)
            return run.result

        result = eventually(outcome, until=lambda result: result is not None)
        if not isinstance(result, Problem):
            run.check()
        assert isinstance(result, Problem)
        return result

    def finished(self):
        for run in self.runs.values():
            eventually(lambda run=run: run.result is not None)
            run.check()
            assert run.result is True

    def checkpoint(self, name=None):
        key = ("test", self.name, name or next(iter(self.sources)), 0)
        return CHECKPOINTS.get(self.on("target"), key).position

    def reload(self, *tables):
        """Raise the serial, as the messages advise."""
        serial = self.spec.get("reload", {"serial": 0})["serial"] + 1
        named = [{"schema": self.db, "table": table} for table in tables]
        return self.restart(reload={"serial": serial, "tables": named})

    def noticed(self, reason):
        return [notice.message for notice in self.notices if notice.reason == reason]

    def assert_equal(self, *tables):
        """Byte for byte, once caught up. Without names, the same tables must exist too."""
        self.synced()
        self.assert_same(*tables)
        assert all(run.last.missing_rows == 0 for run in self.runs.values())

    def assert_same(self, *tables):
        with next(iter(self.sources.values())).connect() as up, self.target.connect() as down:
            alike = up.dialect.json_table and down.dialect.json_table
            for table in (TableName(self.db, name) for name in tables):
                theirs, ours = (fingerprint(each, table, alike=alike) for each in (down, up))
                assert theirs == ours, table
            if not tables:
                theirs, ours = (fingerprints(each, self.db, alike=alike) for each in (down, up))
                assert theirs.keys() == ours.keys()
                for name in ours:
                    assert theirs[name] == ours[name], name

    def dying_at_each_step(self):
        """In round n, the attempt that takes the nth step dies there. Ends when none does.

        A step is a commit, a DDL, or either side of a swap in etcd.
        """
        for fatal in itertools.count(1):
            steps, died = itertools.count(1), []

            def survives(steps=steps, died=died, fatal=fatal):
                if next(steps) == fatal:
                    died.append(fatal)
                    raise Problem("Killed", "by the test", transient=True)
                return True

            self.on_commit = self.on_swap = survives
            yield fatal
            self.on_commit = self.on_swap = lambda: True
            if not died:
                return

    @contextlib.contextmanager
    def writing(self, write, on=None):
        """Call `write(connection, n)` over and over in the background."""
        stop, errors = threading.Event(), []

        def loop():
            with self.sources[on or next(iter(self.sources))].connect() as connection:
                connection.execute(f"USE {quote(self.db)}")
                number = 0
                while not stop.wait(0.002):
                    number += 1
                    try:
                        write(connection, number)
                    except Problem as error:
                        errors.append(error)
                        return

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        assert not errors

    def close(self):
        self.stop()
        while self._connections:
            self._connections.popitem()[1].close()


def advised(message, after):
    """The SQL that a message offers."""
    return message.partition(after)[2].split(". ")[0].removesuffix(".")


def follow(replica, primary):
    """Make one server a replica of another, and return a root connection to it."""
    root, up = replica.connect(), primary.endpoint()
    root.execute(
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = %s, SOURCE_PORT = %s, SOURCE_USER = %s, "
        "SOURCE_PASSWORD = %s, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1",
        [up.host, up.port, up.user, up.password],
    )
    root.execute("START REPLICA")
    return root


def merge_rules(db):
    """Tables `t*` all go to the table `merged`; the others keep their names."""
    return [
        {"from": {"schema": db, "table": "t*"}, "to": {"table": "merged"}},
        {"from": {"schema": db, "table": "*"}},
    ]


def compare(task, *tables, repair=False, so_far=None, report=None):
    heard = []
    job = Verify(
        config=task.config(),
        sources={name: task.endpoints[name] for name in task.active},
        target=task.endpoints["target"],
        tables=tuple(TableName(task.db, table) for table in tables),
        repair=repair,
        so_far=so_far or Verified(),
    )
    verifier.verify(job, report or heard.append)
    return heard[-1].tally


def repaired(task, *tables):
    """By table, how many rows were inserted, updated and deleted."""
    tally = compare(task, *tables, repair=True)
    assert tally.outcome is Outcome.MATCH, tally
    return {
        TableName.parse(each.table).table: tuple(count for _, count in each.repaired)
        for each in tally.findings
    }
