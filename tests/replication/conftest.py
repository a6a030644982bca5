import contextlib
import functools

import pytest

from dm_operator.ledger import catalog
from dm_operator.replication import obstacles, patrol
from dm_operator.replication.copy import chunks
from dm_operator.replication.stream import lag
from dm_operator.replication.verify import auditor
from dm_operator.sandbox.mysql import MySQLServer
from tests.support.merging import Merging
from tests.support.replication import EtcdLink, Task, merge_rules


@pytest.fixture(scope="module", autouse=True)
def _eager_timers():
    """Tests wait for "caught up" all the time, and a patrol in every test meets more races."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lag, "SAMPLE_SECONDS", 0.05)
        patch.setattr(catalog, "REVISIT_SECONDS", 0.2)
        patch.setattr(auditor, "TICK_SECONDS", 0.05)
        patch.setattr(patrol, "FIRST_SECONDS", 0.5)
        patch.setattr(patrol, "PAUSE_SECONDS", 0.5)
        patch.setattr(obstacles, "RETRY_SECONDS", 0.5)
        yield


@pytest.fixture
def make_task(request, unique):
    """`make_task(sources={"one": server}, target=server, db=name, **spec)`; all have defaults."""
    with contextlib.ExitStack() as stack:

        def make(sources=None, target=None, db=unique, etcd=None, **spec):
            sources = sources or {"one": request.getfixturevalue("source")}
            target = target or request.getfixturevalue("target")
            task = Task(db, sources, target, etcd, **spec)
            stack.callback(task.close)
            return task

        yield make


@pytest.fixture
def task(make_task):
    return make_task()


@pytest.fixture(scope="session")
def etcd_link(etcd):
    link = EtcdLink(etcd.url)
    yield lambda: link
    link.close()


@pytest.fixture
def make_merge(make_task, source, source2, etcd_link, unique):
    """Shards, each with one row, on two sources. It is not started."""

    def make(shards="s1.t1 s2.t1 s2.t2", columns="a INT, b INT", db=unique, **spec):
        sources, spec = {"s1": source, "s2": source2}, {"tables": merge_rules(db), **spec}
        task = make_task(sources, db=db, etcd=etcd_link, **spec)
        merging = Merging(
            task, f"CREATE TABLE {{t}} (id INT PRIMARY KEY, {columns})", shards.split()
        )
        for number, shard in enumerate(shards.split(), 1):
            merging.run(shard, f"INSERT INTO {{t}} (id, a, b) VALUES ({number}, 10, 20)")
        return merging

    return make


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 50)


@pytest.fixture(scope="module")
def keyring_mysql(scratch):
    """`keyring_mysql(role)` is a server that can encrypt tables."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(role):
            keys = scratch / f"keyring-{role}"
            options = {"early-plugin-load": "keyring_file.so", "keyring-file-data": f"{keys}.keys"}
            return stack.enter_context(MySQLServer(keys, role=role, version="8.0", options=options))

        yield start
