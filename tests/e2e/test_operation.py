"""What happens to a migration over months of operation."""

import contextlib
import http.server
import ssl
import threading
import time

import pytest

from dm_operator.problem import Problem
from dm_operator.sandbox.ports import LOOPBACK
from tests.support.cluster import condition
from tests.support.waiting import eventually


@pytest.mark.full
def test_a_password_is_rotated_and_its_connections_dropped(migration):
    user, servers = migration.name, {"one": migration.sources["one"], "target": migration.target}
    for server in servers.values():
        migration.sql(server, f"CREATE USER {user} IDENTIFIED BY 'first-{user}'", use=False)
        migration.sql(server, f"GRANT ALL ON *.* TO {user}", use=False)
    migration.create_table("orders")
    migration.apply(
        *(migration.secret(name, f"first-{user}") for name in servers),
        migration.source("one", user=user),
        migration.task(target=migration.server("target", user=user)),
    )
    migration.wait("Ready", "Loaded")
    sessions = "SELECT id FROM information_schema.processlist WHERE user = %s"
    with migration.writing("orders"):
        for name, server in servers.items():
            migration.sql(server, f"ALTER USER {user} IDENTIFIED BY 'second-{user}'")
            for (session,) in migration.sql(server, sessions, [user]):
                with contextlib.suppress(Problem):  # the first kill may end the others
                    migration.sql(server, f"KILL {session}")
            role = "Source" if name == "one" else "Target"
            migration.wait("Reconciling", reason=f"{role}AccessDenied")
            migration.apply(migration.secret(name, f"second-{user}"))
            migration.wait("Ready")
    migration.converges("orders")
    assert len(migration.history("config")) == 1
    assert migration.leaks() == []


@pytest.mark.full
def test_a_raised_serial_reloads_exactly_once(migration):
    def mark():
        migration.sql(migration.target, "INSERT INTO orders VALUES (-1, 0, 'only here')")

    migration.create_table("orders")
    older, newer = (migration.task(reload={"serial": serial}) for serial in (1, 2))
    migration.start(reload={"serial": 1})
    mark()
    migration.apply(newer)
    migration.wait("Ready", "Loaded")
    assert migration.rows(migration.target, "orders") == migration.rows("one", "orders")

    mark()
    for _ in range(5):
        migration.apply(newer)
    assert migration.cluster.operator.terminate() == 0
    migration.cluster.operator.start()
    for manifest in (older, newer):
        migration.apply(manifest)
        migration.wait("Ready", "Loaded")
        migration.flows("orders")
        assert migration.has("orders", -1)


def test_an_unusable_edit_is_never_ready_stops_nothing_and_can_be_taken_back(migration):
    migration.create_table("orders")
    good = migration.task()
    bad = migration.task(tables=[migration.rule("*", sources=["nowhere"])])
    migration.start()
    asked = migration.history("expect")

    migration.apply(bad)
    with pytest.raises(Problem, match="timed out"):
        migration.kubectl("wait", "--for=condition=Ready", "dmtask/task", "--timeout=1s")
    status = migration.wait("Stalled")
    assert "nowhere" in condition(status, "Stalled")["message"]
    assert (status["observedGeneration"], status["appliedGeneration"]) == (2, 1)
    migration.flows("orders")

    migration.apply(good)
    assert migration.wait("Ready")["appliedGeneration"] == 3
    assert migration.history("expect") == asked


@pytest.mark.full
def test_a_spec_that_fails_its_checks_is_retried_within_bounds(migration, target):
    def denied_logins():
        [(_, count)] = migration.sql(target, "SHOW GLOBAL STATUS LIKE 'Aborted_connects'")
        return int(count)

    migration.create_table("orders")
    migration.start()
    before, began = denied_logins(), time.monotonic()
    for _ in range(10):
        migration.apply(migration.task(target=migration.server("target", user="nobody")))
        migration.wait("Reconciling", reason="TargetAccessDenied")
    assert 1 <= denied_logins() - before <= 3 + time.monotonic() - began
    assert sum(event["reason"] == "TargetAccessDenied" for event in migration.events()) <= 1
    migration.flows("orders")

    migration.apply(migration.task())
    migration.wait("Ready")
    assert len(migration.history("config")) == 1


class _Unavailable(http.server.BaseHTTPRequestHandler):
    def refuse(self):
        self.server.refused += 1
        self.send_error(503)

    do_GET = do_POST = do_PATCH = refuse

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def answering_503(cluster):
    certificate = cluster.apiserver.certificate
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with http.server.ThreadingHTTPServer((LOOPBACK, 0), _Unavailable) as server:
        server.socket, server.refused = tls.wrap_socket(server.socket, server_side=True), 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster.gateway.upstream_port = server.server_port
        cluster.gateway.cut()
        try:
            yield server
        finally:
            cluster.gateway.upstream_port = cluster.apiserver.port
            server.shutdown()


@pytest.mark.full
def test_an_edit_is_applied_after_a_long_api_server_outage(migration):
    migration.create_table("orders")
    migration.start()
    operator = migration.cluster.operator
    before = len(operator.log())
    with answering_503(migration.cluster) as outage:
        # The outage lasts until kopf has used up its retries and the leader has stepped down.
        eventually(
            lambda: operator.log()[before:],
            until=lambda log: "failed; escalating" in log and "no longer leads" in log,
            timeout=180,
            what="the operator to give up on the API server",
        )
        migration.flows("orders")
    assert outage.refused > 0
    generation = migration.edit(sync={"batchSize": 10})
    assert migration.wait("Ready")["appliedGeneration"] == generation
    assert migration.history("config")[-1].json["sync"]["batchSize"] == 10
    migration.flows("orders")


@pytest.mark.full
@pytest.mark.parametrize("doomed", ["secret/target", "dmsource/one", "namespace"])
def test_deletion_completes_and_leaves_the_data(migration, doomed):
    migration.create_table("orders")
    migration.start(deletionPolicy="Delete")
    prefix = migration.prefix()
    if doomed == "namespace":
        with migration.cluster.apiserver.controller_manager():
            migration.kubectl("delete", "namespace", migration.name, "--timeout=90s")
    else:
        migration.kubectl("delete", doomed, "--timeout=90s")
        migration.kubectl("delete", "dmtask/task", "--timeout=90s")
    assert migration.get() is None
    assert migration.cluster.etcd.read(prefix) == {}
    assert migration.rows(migration.target, "orders") == migration.rows("one", "orders")
    streams = "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"
    eventually(lambda: migration.insert("orders") and migration.sql("one", streams), equals=[])
