"""A loopback TCP proxy that fails on request, as networks do.

with Proxy(source.port) as proxy:
    endpoint = dataclasses.replace(source.endpoint("dm"), port=proxy.port)
    proxy.cut_after(10_000)
"""

import contextlib
import socket
import threading
import time

from dm_operator.sandbox.ports import LOOPBACK, reserve_port


class Proxy:
    """`forwarded` counts bytes towards "client" and "server"; `cuts` counts fired `cut_after`s,
    and `held` the reads that a stall kept back.

    `tap()` gives each connection a `passes(data, towards)`, which may block, or cut it with False.
    """

    def __init__(self, upstream_port, *, tap=lambda: lambda data, towards: True):
        self.upstream_port = upstream_port
        self.route = lambda: self.upstream_port  # asked for each connection
        self.port = reserve_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.forwarded = {"client": 0, "server": 0}
        self.accepted = 0
        self.cuts = 0
        self.held = 0
        self._tap = tap
        self._lock = threading.RLock()
        self._flowing = threading.Event()
        self._budgets = {}
        self._sockets = set()
        self._pairs = {}
        self._lingering = {}
        self._closed = threading.Event()
        self._listener = None
        self.heal()

    def cut(self):
        """Close every open connection. New ones still work."""
        with self._lock:
            _shut(*self._sockets)

    def cut_after(self, count, *, towards="client"):
        """Forward `count` more bytes that way, then close the connection that carries more."""
        with self._lock:
            self._budgets[towards] = count

    def half_open(self, seconds, *, unaware):
        """Close one end of every open connection, and return how many there were.

        The `unaware` end, "client" or "server", hears nothing for `seconds`. New connections work.
        """
        with self._lock:
            pairs = [pair for pair in self._pairs.items() if pair[0] not in self._lingering]
            for client, server in pairs:
                self._lingering[client] = self._lingering[server] = time.monotonic() + seconds
                _shut(server if unaware == "client" else client)
        return len(pairs)

    def stall(self):
        """Keep connections open and accept new ones, but forward nothing until `heal`."""
        self._flowing.clear()

    def refuse(self):
        """Close every open connection, and refuse new ones until `heal`."""
        with self._lock:
            listener, self._listener = self._listener, None
        if listener:
            _shut(listener)
            self._acceptor.join()
        self.cut()

    def heal(self):
        """Undo `stall`, `refuse` and any `cut_after` that has not fired."""
        with self._lock:
            self._budgets.clear()
            if not self._listener:
                self._listener = socket.create_server((LOOPBACK, self.port))
                self._acceptor = _spawn(self._accept, self._listener)
        self._flowing.set()

    def close(self):
        self.refuse()
        self._flowing.set()
        self._closed.set()

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        self.close()

    def _accept(self, listener):
        # Only on Linux does a shutdown wake `accept`.
        listener.settimeout(0.5)
        with listener:
            while self._listener is listener:
                with contextlib.suppress(OSError):
                    client, _ = listener.accept()
                    with self._lock:
                        self.accepted += 1
                        self._sockets.add(client)
                    _spawn(self._serve, client)

    def _serve(self, client):
        with client, socket.socket() as server:
            with contextlib.suppress(OSError):
                server.connect((LOOPBACK, self.route()))
                with self._lock:
                    self._sockets.add(server)
                    self._pairs[client] = server
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                passes = self._tap()
                back = _spawn(self._pump, server, client, "client", passes)
                self._pump(client, server, "server", passes)
                back.join()
            with self._lock:
                self._sockets -= {client, server}
                self._pairs.pop(client, None)
                for end in (client, server):
                    self._lingering.pop(end, None)

    def _pump(self, sender, receiver, towards, passes):
        with contextlib.suppress(OSError):
            while (data := sender.recv(1 << 16)) and passes(data, towards):
                self.held += not self._flowing.is_set()
                self._flowing.wait()
                allowed = self._allow(len(data), towards)
                receiver.sendall(data[:allowed])
                if allowed < len(data):
                    break
        # A stalled network does not deliver the close either.
        self._flowing.wait()
        self._closed.wait(max(0, self._lingering.get(sender, 0) - time.monotonic()))
        _shut(sender, receiver)

    def _allow(self, count, towards):
        with self._lock:
            budget = self._budgets.pop(towards, None)
            if budget is not None and count > budget:
                self.cuts += 1
                count = budget
            elif budget is not None:
                self._budgets[towards] = budget - count
            self.forwarded[towards] += count
            return count


def _spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _shut(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
