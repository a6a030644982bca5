"""A one-member etcd on loopback, and a reader of its history that shares no code with the store."""

import base64
import contextlib
import http.client
import json
import os
import platform
import ssl
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dm_operator.sandbox.ports import LOOPBACK, reserve_port
from dm_operator.sandbox.process import Process
from dm_operator.sandbox.programs import ETCD

_EVERY_KEY = {"key": "AA==", "range_end": "AA=="}

PROGRAM_VARIABLE = "DM_OPERATOR_ETCD_PROGRAM"  # conda-forge has nothing newer than 3.4


@dataclass(frozen=True, kw_only=True)
class Write:
    """One key's change. `value` is None for a deletion."""

    revision: int
    key: str
    value: bytes | None

    @property
    def json(self) -> Any:
        return json.loads(self.value) if self.value else None


class Etcd(Process):
    """To serve TLS, name the certificates in `flags` and pass a `tls` context that they accept."""

    def __init__(
        self,
        directory: Path,
        *,
        name: str = "etcd",
        flags: Sequence[str] = (),
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.port = reserve_port()
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self.port}"
        self._tls = tls
        peer = f"http://{LOOPBACK}:{reserve_port()}"
        command = [
            os.environ.get(PROGRAM_VARIABLE) or str(ETCD.program("etcd")),
            "--data-dir=data",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            # Without it, the API server's caches of quiet resources fall behind.
            "--experimental-watch-progress-notify-interval=1s",
            *flags,
        ]
        arm = platform.machine() in ("arm64", "aarch64")
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if arm else {}
        super().__init__(name, command, directory=directory, env=env)

    def ready(self) -> bool:
        try:
            with self._request("GET", "/health") as response:
                return response.status == 200
        except (OSError, http.client.HTTPException):
            return False

    def revision(self) -> int:
        return int(self._range({"key": "AA=="})["header"]["revision"])

    def read(self, prefix: str = "") -> dict[str, Write]:
        """The latest write of every key that exists under `prefix`."""
        writes = (_write(pair) for pair in self._range(_EVERY_KEY).get("kvs", ()))
        return {write.key: write for write in writes if write.key.startswith(prefix)}

    def history(self, prefix: str = "", *, after: int = 1) -> list[Write]:
        """Every write under `prefix` later than revision `after`, oldest first."""
        now = self.revision()
        writes: list[Write] = []
        if now <= after:
            return writes
        # Each revision changes some key, so a watch of them all can tell when it has caught up.
        watch = {"create_request": {**_EVERY_KEY, "start_revision": after + 1}}
        with self._request("POST", "/v3/watch", watch) as response:
            while not writes or writes[-1].revision < now:
                result = json.loads(response.readline())["result"]
                if "compact_revision" in result:
                    raise LookupError(f"etcd is compacted up to {result['compact_revision']}")
                for event in result.get("events", ()):
                    writes.append(_write(event["kv"], deleted=event.get("type") == "DELETE"))
        return [write for write in writes if write.key.startswith(prefix)]

    def compact(self, revision: int) -> bool:
        """Forget the history before `revision`. False if it was forgotten already."""
        with self._request("POST", "/v3/kv/compaction", {"revision": revision}) as response:
            return response.status == 200

    def _range(self, keys: Mapping[str, str]) -> Any:
        with self._request("POST", "/v3/kv/range", keys) as response:
            return json.load(response)

    @contextlib.contextmanager
    def _request(
        self, method: str, path: str, body: Mapping[str, object] | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        connection = (
            http.client.HTTPSConnection(LOOPBACK, self.port, timeout=60, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(LOOPBACK, self.port, timeout=60)
        )
        with contextlib.closing(connection):
            connection.request(method, path, json.dumps(body) if body else None)
            with connection.getresponse() as response:
                yield response


def _write(pair: Mapping[str, str], *, deleted: bool = False) -> Write:
    return Write(
        revision=int(pair["mod_revision"]),
        key=base64.b64decode(pair["key"]).decode(errors="replace"),
        value=None if deleted else base64.b64decode(pair.get("value", "")),
    )
