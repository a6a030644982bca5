"""The flags that the operator and a worker share, checked before anything starts."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from dm_operator import logs
from dm_operator.problem import Problem
from dm_operator.store.options import EtcdOptions


def _file(description: str) -> Any:
    return typer.Option(exists=True, dir_okay=False, metavar="FILE", help=description)


def _address(value: str | None) -> str | None:
    found = re.fullmatch(r"(\[[^\]]+\]|[^:/\s]*):([0-9]{1,5})", value or "")
    if value is not None and not (found and 0 < int(found[2]) < 65536):
        raise typer.BadParameter(f"{value!r} is not HOST:PORT, as in 127.0.0.1:8080.")
    return value


ETCD_URLS = typer.Option(metavar="URL[,URL]", help="Members of one etcd cluster.")
CaFile = Annotated[Path | None, _file("The authority that verifies an https etcd.")]
CertFile = Annotated[Path | None, _file("A client certificate, for mutual TLS.")]
KeyFile = Annotated[Path | None, _file("The client certificate's key.")]
User = Annotated[str | None, typer.Option(metavar="NAME", help="The user to log in as.")]
PasswordFile = Annotated[Path | None, _file("Holds the user's password; read at each login.")]
Http = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT", callback=_address, help="Serve /healthz, /readyz and /metrics here."
    ),
]
LogFormat = Annotated[
    logs.LogFormat, typer.Option(envvar=logs.FORMAT_VARIABLE, help="How to write the log.")
]
LogLevel = Annotated[
    logs.LogLevel, typer.Option(envvar=logs.LEVEL_VARIABLE, help="The least that is logged.")
]


class BadFlags(typer.BadParameter):
    """Flags that are wrong together, rather than one by one."""

    def format_message(self) -> str:
        return self.message


def etcd_options(
    lists: Sequence[str],
    *,
    ca_file: Path | None,
    cert_file: Path | None,
    key_file: Path | None,
    user: str | None,
    password_file: Path | None,
) -> EtcdOptions:
    urls = tuple(dict.fromkeys(url.strip() for text in lists for url in text.split(",")))
    try:
        return EtcdOptions(
            urls=urls,
            ca_file=ca_file,
            cert_file=cert_file,
            key_file=key_file,
            user=user,
            password_file=password_file,
        )
    except Problem as problem:
        raise BadFlags(problem.message) from None
