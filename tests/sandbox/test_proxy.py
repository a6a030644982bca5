import socket

import pytest

from dm_operator.sandbox.ports import LOOPBACK
from tests.support.proxy import Proxy


@pytest.fixture
def listener():
    with socket.create_server((LOOPBACK, 0)) as listening:
        yield listening


@pytest.fixture
def proxy(listener):
    with Proxy(listener.getsockname()[1]) as running:
        yield running


@pytest.fixture
def ends(listener, proxy):
    with socket.create_connection((LOOPBACK, proxy.port)) as client, listener.accept()[0] as server:
        yield client, server


def test_cut_after_delivers_exactly_that_many_bytes(proxy, ends):
    client, server = ends
    proxy.cut_after(4)
    server.sendall(b"0123456789")
    assert client.recv(10, socket.MSG_WAITALL) == b"0123"
    assert proxy.cuts == 1


def test_a_stall_holds_bytes_until_healed(proxy, ends):
    client, server = ends
    proxy.stall()
    client.sendall(b"held")
    server.settimeout(0.2)
    with pytest.raises(TimeoutError):
        server.recv(4)
    proxy.heal()
    server.settimeout(60)
    assert server.recv(4) == b"held"


def test_refusing_closes_old_connections_and_bars_new_ones(listener, proxy, ends):
    proxy.refuse()
    assert ends[0].recv(1) == b""
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((LOOPBACK, proxy.port))
    proxy.heal()
    with socket.create_connection((LOOPBACK, proxy.port)) as client, listener.accept()[0] as server:
        client.sendall(b"x")
        assert server.recv(1) == b"x"
