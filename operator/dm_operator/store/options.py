"""How to reach etcd. Apart from the client, so that the command line need not load gRPC."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from dm_operator.problem import Problem

_FORM = "Write http://HOST:PORT or https://HOST:PORT"


@dataclass(frozen=True, kw_only=True)
class EtcdOptions:
    """`urls` are members of one cluster. An https URL is verified against `ca_file`, if given.

    The password is read at each login, so that a rotated Secret needs no restart.
    """

    urls: Sequence[str]
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    user: str | None = None
    password_file: Path | None = None

    def __post_init__(self) -> None:
        if fault := self._fault():
            raise Problem("InvalidEtcdOptions", fault)

    def _fault(self) -> str | None:
        if any("@" in url for url in self.urls):
            login = "--etcd-user and --etcd-password-file"
            return f"--etcd takes no credentials. {_FORM}, and use {login}."
        if bad := [url for url in self.urls if not _is_url(url)]:
            return f"--etcd {bad[0]!r} is not a URL. {_FORM}."
        if bool(self.cert_file) != bool(self.key_file):
            return "--etcd-cert-file and --etcd-key-file go together. Give both."
        if bool(self.user) != bool(self.password_file):
            return "--etcd-user and --etcd-password-file go together. Give both."
        tls = self.ca_file or self.cert_file
        if (tls or self.user) and not self.urls:
            return "the --etcd-* flags need --etcd. Give etcd's URL, or remove them."
        if tls and (plain := [url for url in self.urls if urlsplit(url).scheme == "http"]):
            return f"--etcd {plain[0]} would not use the TLS files. Write https://."
        return None


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port
    except ValueError:
        return False
    return bool(whole) and not (parts.path.strip("/") or parts.query or parts.fragment)
