"""How to reach etcd. Apart from the client, so that the command line need not load gRPC."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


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
