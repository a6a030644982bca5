"""TLS, and peers that go silent."""

import dataclasses

import pytest

from dm_operator.mysql.binlog import stream
from dm_operator.mysql.connection import Connection, SqlError, Tls
from dm_operator.replication import connections
from tests.store.test_client import self_signed
from tests.support.proxy import Proxy
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def secured(start_module_mysql, tmp_path_factory):
    """A server whose `dm` must show a certificate, and the TLS settings that it takes."""
    crt, key = self_signed(tmp_path_factory.mktemp("tls"))
    server = start_module_mysql(options={"ssl_ca": crt, "ssl_cert": crt, "ssl_key": key})
    with server.connect() as root:
        root.execute("ALTER USER dm REQUIRE X509")
        root.execute("GRANT ALL ON `dm_operator`.* TO dm")
        root.execute("GRANT ALL ON `copy%`.* TO dm")
    return server, Tls(ca=crt.read_text(), certificate=crt.read_text(), key=key.read_text())


def test_mutual_tls_on_both_sides(make_task, secured, unique):
    server, tls = secured
    rule = {"from": {"schema": unique, "table": "*"}, "to": {"schema": f"copy{unique}"}}
    task = make_task({"one": server}, server, tables=[rule])
    task.endpoints = {n: dataclasses.replace(end, tls=tls) for n, end in task.endpoints.items()}
    task.create("t", 2000)
    task.precheck()
    task.start().synced().sql("DELETE FROM t WHERE id > 1")
    assert task.synced().rows(f"SELECT id FROM copy{unique}.t") == [(1,)]


def test_a_server_is_verified_and_a_client_must_be(secured, tmp_path):
    server, tls = secured
    stranger, _ = self_signed(tmp_path)

    def refusal(tls, **changes):
        with pytest.raises(SqlError) as raised:
            Connection(dataclasses.replace(server.endpoint("dm"), tls=tls, **changes), "source")
        return raised.value

    assert "verify failed" in refusal(dataclasses.replace(tls, ca=stranger.read_text())).message
    assert "mismatch" in refusal(tls, host="localhost").message
    assert refusal(Tls(ca=tls.ca)).reason == "SourceAccessDenied"
    assert refusal(Tls(ca="not PEM")).reason == "InvalidTLSSecret"


def test_a_server_without_tls_is_not_spoken_to_in_the_clear(secured, start_mysql):
    plain = start_mysql(options={"tls_version": ""})
    with pytest.raises(SqlError, match="SSL"):
        Connection(dataclasses.replace(plain.endpoint("dm"), tls=secured[1]), "source")


@pytest.mark.full
@pytest.mark.parametrize("side", ["one", "target"])
def test_a_half_open_connection_is_given_up(task, monkeypatch, side):
    monkeypatch.setattr(stream, "MISSED_HEARTBEATS", 5)
    monkeypatch.setattr(connections, "SILENCE_SECONDS", 5)
    monkeypatch.setattr(connections, "SUSPECT_SECONDS", 0.5)
    task.create("t")
    with Proxy(task.endpoints[side].port) as proxy:
        task.through(proxy, side)
        task.start(retry=True).synced()
        proxy.stall()
        task.sql("INSERT INTO t VALUES (1, '')")
        assert eventually(lambda: task.run.retried)[0].reason.endswith("Unreachable")
        proxy.heal()
        task.assert_equal()
