"""TLS, and peers that go silent."""

import dataclasses

import pytest

from dm_operator.mysql import connection
from dm_operator.mysql.binlog import stream
from dm_operator.mysql.connection import Connection, SqlError
from dm_operator.mysql.tls import Tls, TlsMode
from dm_operator.problem import Problem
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
        with pytest.raises(Problem) as raised:
            Connection(dataclasses.replace(server.endpoint("dm"), tls=tls, **changes), "source")
        return raised.value

    assert (
        "ca.crt in the TLS Secret"
        in refusal(dataclasses.replace(tls, ca=stranger.read_text())).message
    )
    assert "tls.mode: VerifyCA" in refusal(tls, host="localhost").message
    assert refusal(Tls(ca=tls.ca)).reason == "SourceAccessDenied"
    assert refusal(Tls(ca="not PEM")).reason == "InvalidTLSSecret"


def test_a_server_without_tls_is_not_spoken_to_in_the_clear(secured, start_mysql):
    plain = start_mysql(options={"tls_version": ""})
    with pytest.raises(SqlError, match="offers no TLS"):
        Connection(dataclasses.replace(plain.endpoint("dm"), tls=secured[1]), "source")


def cipher(server, tls):
    with Connection(dataclasses.replace(server.endpoint("dm"), tls=tls), "source") as db:
        return db.rows("SHOW STATUS LIKE 'Ssl_cipher'")[0][1]


def test_each_tls_mode_against_the_certificate_that_mysql_makes(source):
    assert cipher(source, None)
    assert cipher(source, Tls(mode=TlsMode.REQUIRED))
    assert cipher(source, Tls(mode=TlsMode.VERIFY_CA, ca=source.authority))
    assert not cipher(source, Tls(mode=TlsMode.DISABLED))
    for tls in (Tls(), Tls(mode=TlsMode.VERIFY_CA), Tls(ca=source.authority)):
        with pytest.raises(SqlError) as raised:
            cipher(source, tls)
        assert (raised.value.reason, raised.value.transient) == ("SourceUntrusted", False)


def test_beyond_loopback_the_default_verifies_and_never_falls_back(source, target, monkeypatch):
    monkeypatch.setattr(connection, "is_loopback", lambda address: False)
    with pytest.raises(SqlError, match="mode: VerifyCA, secretName: source-ca"):
        source.connect()
    with pytest.raises(SqlError, match=r"spec\.target: tls: {mode: Disabled}"):
        target.connect()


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
