"""Source connections that outlast a stop by a moment, which spares an update a TLS login each.

None to the target is kept: only a new one shows where its address leads now.
"""

import threading

from dm_operator.mysql.connection import Connection, Endpoint

KEEP_SECONDS = 5.0


class IdleConnections:
    """Whoever pops a connection from the dict owns it, so there is no lock."""

    def __init__(self) -> None:
        self._kept: dict[Connection, threading.Timer] = {}

    def keep(self, connection: Connection) -> None:
        timer = self._kept[connection] = threading.Timer(KEEP_SECONDS, self._drop, [connection])
        timer.daemon = True
        timer.start()

    def take(self, endpoint: Endpoint) -> Connection | None:
        """It may have been cut or lost meanwhile."""
        for connection in list(self._kept):
            if connection.endpoint == endpoint and (timer := self._kept.pop(connection, None)):
                timer.cancel()
                return connection
        return None

    def _drop(self, connection: Connection) -> None:
        if self._kept.pop(connection, None):
            connection.close()
