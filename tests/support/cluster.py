"""The whole product for end-to-end tests: a real operator and two real workers.

migration.create_table("orders", rows=100)
migration.apply()
migration.wait("Ready")
with migration.writing("orders"):
    migration.edit(sync={"batchSize": 10})
migration.converges("orders")
"""

import base64
import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from dm_operator.api.crds import manifests
from dm_operator.api.model import API_VERSION
from dm_operator.mysql.connection import SqlError
from dm_operator.sandbox.apiserver import ApiError, ApiServer
from dm_operator.sandbox.etcd import Etcd
from dm_operator.sandbox.ports import LOOPBACK
from dm_operator.store import keys
from tests.support.processes import Processes
from tests.support.proxy import Proxy
from tests.support.waiting import TIMEOUT, eventually

LEASE_SECONDS = 6
_ID_RANGE = 10**9  # each source has its own, so that their rows can merge


class Cluster:
    """Its API server is its own, since its operator would act on any other test's tasks.

    The operator and the workers reach that server through `gateway`.
    """

    def __init__(self, directory, stack):
        storage = stack.enter_context(Etcd(directory / "kube-etcd"))
        self.apiserver = stack.enter_context(ApiServer(directory / "kube", etcd=storage))
        self.apiserver.install_crds(manifests())
        self.etcd = stack.enter_context(Etcd(directory / "etcd"))
        self.gateway = stack.enter_context(Proxy(self.apiserver.port))
        login = self.apiserver.write_kubeconfig(directory / "kubeconfig", port=self.gateway.port)
        env = {"KUBECONFIG": str(login), "DM_OPERATOR_LOG_LEVEL": "debug"}
        self.processes = stack.enter_context(Processes(directory / "logs", self.apiserver))
        self.operator = self.processes.operator(self.etcd, env=env)
        self.workers = {
            name: self.processes.worker(name, self.etcd, lease_seconds=LEASE_SECONDS, env=env)
            for name in ("worker-0", "worker-1")
        }

    def heal(self):
        """Bring back whatever a test killed or froze."""
        for process in self.processes.started:
            process.thaw()
            process.start()

        def registered():
            for process in self.processes.started:
                process.check()
            return set(self.etcd.read(keys.WORKERS))

        eventually(registered, equals=set(map(keys.worker, self.workers)))


@contextlib.contextmanager
def running_cluster(directory):
    with contextlib.ExitStack() as stack:
        yield Cluster(directory, stack)


class Migration:
    """One test's namespace, with a schema of the same name on every server.

    `sources` are by DMSource name. Methods act on the task "task" unless told another.
    """

    def __init__(self, cluster, name, sources, target):
        self.cluster, self.name, self.sources, self.target = cluster, name, sources, target
        self.passwords = {server.passwords["dm"] for server in (*sources.values(), target)}
        self.began = cluster.etcd.revision()
        self._ids = itertools.count(_ID_RANGE // 2)
        cluster.apiserver.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        for server in sources.values():
            self.sql(server, f"CREATE DATABASE {name}", use=False)

    def secret(self, name, password=None):
        server = self.sources.get(name, self.target)
        self.passwords.add(password := password or server.passwords["dm"])
        texts = {"password": password}
        if (server.data / "ca.pem").exists():  # the older servers make none
            texts["ca.crt"] = server.authority
        data = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}

    def server(self, name, **changes):
        """How to reach a source, or "target"."""
        port = self.sources.get(name, self.target).port
        login = {"user": "dm", "passwordSecretRef": {"name": name}}
        return {"host": LOOPBACK, "port": port, **login, **changes}

    def source(self, name, **changes):
        return _manifest("DMSource", name, self.server(name, **changes))

    def task(self, name="task", *, sources=("one",), **spec):
        defaults = {
            "sources": [{"name": each} if isinstance(each, str) else each for each in sources],
            "target": self.server("target"),
            "tables": [self.rule("*")],
        }
        return _manifest("DMTask", name, defaults | spec)

    def rule(self, table, **rest):
        return {"from": {"schema": self.name, "table": table}, **rest}

    def connections(self):
        secrets = map(self.secret, [*self.sources, "target"])
        return [*secrets, *map(self.source, self.sources)]

    def apply(self, *manifests):
        self.cluster.apiserver.apply(*manifests, namespace=self.name)

    def start(self, **spec):
        """Apply a task with all that it refers to, and wait until it has loaded."""
        self.apply(*self.connections(), self.task(**spec))
        return self.wait("Ready", "Loaded")

    def kubectl(self, *arguments):
        return self.cluster.apiserver.kubectl(f"--namespace={self.name}", *arguments)

    def dm(self, *arguments, stdin=None, env=None, timeout=2 * TIMEOUT):
        """Run `kubectl dm`, and return the ended process."""
        return subprocess.run(
            [sys.executable, "-m", "dm_operator.cli.plugin", *map(str, arguments), "-n", self.name],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
            env={**os.environ, **self.cluster.apiserver.client_env, **(env or {})},
        )

    def edit(self, name="task", *, plural="dmtasks", **spec):
        """A merge patch of the spec. Returns the new generation."""
        edited = self.cluster.apiserver.request("PATCH", self._path(plural, name), {"spec": spec})
        return edited["metadata"]["generation"]

    def get(self, name="task", *, plural="dmtasks"):
        try:
            return self.cluster.apiserver.request("GET", self._path(plural, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def wait(self, *kinds, name="task", plural="dmtasks", reason=None, timeout=TIMEOUT):
        """The status, once these conditions hold for the present generation."""

        def holds(found):
            conditions = [condition(found["status"], kind) for kind in kinds]
            return all(
                each.get("status") == "True"
                and each["observedGeneration"] == found["metadata"]["generation"]
                and reason in (None, each["reason"])
                for each in conditions
            )

        def fetch():
            found = self.get(name, plural=plural)
            metadata = {"generation": found["metadata"]["generation"]}
            return {"metadata": metadata, "status": found["status"]}

        what = f"{kinds} {reason or ''}"
        return eventually(fetch, until=holds, what=what, timeout=timeout)["status"]

    def subtask(self, source="one"):
        entries = self.get()["status"].get("sources", ())
        return next((entry for entry in entries if entry["name"] == source), {})

    def events(self):
        path = f"/api/v1/namespaces/{self.name}/events"
        return self.cluster.apiserver.request("GET", path)["items"]

    def prefix(self):
        return keys.task(self.get()["metadata"]["uid"])

    def history(self, suffix=""):
        """The writes to the task's keys that begin with `suffix`."""
        return self.cluster.etcd.history(self.prefix() + suffix, after=self.began)

    def sql(self, server, statement, args=None, *, use=True):
        with self.sources.get(server, server).connect() as connection:
            if use:
                connection.execute(f"USE {self.name}")
            return connection.rows(statement, args)

    def create_table(self, table, *, rows=20, on=("one",)):
        for source in on:
            columns = "id BIGINT PRIMARY KEY, n INT NOT NULL, note VARCHAR(40)"
            self.sql(source, f"CREATE TABLE {table} ({columns})")
            base = self._base(source)
            values = ",".join(f"({base + i}, 0, 'row {i}')" for i in range(rows))
            self.sql(source, f"INSERT INTO {table} VALUES {values}")

    def insert(self, table, source="one"):
        row = self._base(source) + next(self._ids)
        self.sql(source, f"INSERT INTO {table} VALUES ({row}, 0, 'new')")
        return row

    def rows(self, server, table):
        return set(self.sql(server, f"SELECT * FROM {table}"))

    def has(self, table, row):
        return bool(self.sql(self.target, f"SELECT 1 FROM {table} WHERE id = {row}"))

    def flows(self, table, source="one"):
        """Wait until a row written now has arrived."""
        row = self.insert(table, source)
        eventually(lambda: self.has(table, row), ignoring=(SqlError,), what=f"row {row} of {table}")

    def converges(self, table, sources=("one",)):
        wanted = set().union(*(self.rows(source, table) for source in sources))
        assert wanted
        eventually(
            lambda: sorted(self.rows(self.target, table) ^ wanted)[:20],
            equals=[],
            ignoring=(SqlError,),
            what=f"the rows of {table} that differ",
        )

    @contextlib.contextmanager
    def writing(self, table, sources=("one",)):
        """Insert, update and delete in the background, with at least one transaction each."""
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            writers = [pool.submit(self._write, table, source, stop) for source in sources]
            try:
                yield
            finally:
                stop.set()
        for writer in writers:
            writer.result()

    def leaks(self, *values):
        """The places that show a password, or one of these values."""
        plurals = ("dmtasks", "dmsources", "dmcutovers")
        resources = [self.cluster.apiserver.request("GET", self._path(p, "")) for p in plurals]
        places = {
            "resources": json.dumps(resources),
            "events": json.dumps(self.events()),
            "etcd": repr(self.cluster.etcd.history(after=self.began)),
            **{process.name: process.log() for process in self.cluster.processes.started},
        }
        words = self.passwords | {base64.b64encode(p.encode()).decode() for p in self.passwords}
        words |= {*values, *(value.encode().hex() for value in values)}
        return [place for place, text in places.items() if any(word in text for word in words)]

    def close(self):
        request = self.cluster.apiserver.request
        for url in (self._path(plural, "") for plural in ("dmtasks", "dmcutovers")):
            request("DELETE", url)
            eventually(lambda url=url: request("GET", url)["items"], equals=[])

    def _write(self, table, source, stop):
        choose, base, mine = random.Random(source), self._base(source), []
        with self.sources[source].connect() as connection:
            connection.execute(f"USE {self.name}")
            while not (mine and stop.wait(0.02)):
                mine.append(base + next(self._ids))
                connection.execute("BEGIN")
                connection.execute(f"INSERT INTO {table} VALUES ({mine[-1]}, 0, 'load')")
                touched = f"{base + choose.randrange(20)}, {choose.choice(mine)}"
                connection.execute(f"UPDATE {table} SET n = n + 1 WHERE id IN ({touched})")
                if choose.random() < 0.3:
                    connection.execute(f"DELETE FROM {table} WHERE id = {choose.choice(mine)}")
                connection.execute("COMMIT")

    def _base(self, source):
        return list(self.sources).index(source) * _ID_RANGE

    def _path(self, plural, name):
        return f"/apis/{API_VERSION}/namespaces/{self.name}/{plural}/{name}".rstrip("/")


def condition(status, kind):
    return next((each for each in status.get("conditions", ()) if each["type"] == kind), {})


def _manifest(kind, name, spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
