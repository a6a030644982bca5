"""`dm-operator run`."""

from typing import Annotated

import typer

from dm_operator import logs
from dm_operator.api.model import is_namespace
from dm_operator.cli import flags
from dm_operator.engines.tidb_dm import urls


def run(
    etcd: Annotated[list[str] | None, flags.ETCD_URLS] = None,
    namespace: Annotated[
        list[str] | None,
        typer.Option(metavar="NS", help="Watch only this namespace. Repeatable; default: all."),
    ] = None,
    allow_dm_url: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            help="A dm-master that tasks may name; * stands for part of the host. "
            "Repeatable; default: any.",
        ),
    ] = None,
    http: flags.Http = None,
    etcd_ca_file: flags.CaFile = None,
    etcd_cert_file: flags.CertFile = None,
    etcd_key_file: flags.KeyFile = None,
    etcd_user: flags.User = None,
    etcd_password_file: flags.PasswordFile = None,
    log_format: flags.LogFormat = logs.LogFormat.PLAIN,
    log_level: flags.LogLevel = logs.LogLevel.INFO,
) -> None:
    """Run the operator. Only the built-in engine needs --etcd."""
    options = flags.etcd_options(
        etcd or (),
        ca_file=etcd_ca_file,
        cert_file=etcd_cert_file,
        key_file=etcd_key_file,
        user=etcd_user,
        password_file=etcd_password_file,
    )
    namespaces = tuple(dict.fromkeys(map(_namespace, namespace or ())))
    dm_urls = tuple(map(_dm_url, allow_dm_url or ()))
    logs.configure(log_format, log_level)

    from dm_operator.controller import main

    main.run(
        etcd=options if options.urls else None, namespaces=namespaces, http=http, dm_urls=dm_urls
    )


def _dm_url(url: str) -> str:
    try:
        urls.parts(url)
    except ValueError as error:
        raise flags.BadFlags(
            f"--allow-dm-url {url!r}: {error}. Give it as https://dm-master.example:8261."
        ) from None
    return url


def _namespace(name: str) -> str:
    if not is_namespace(name):
        raise flags.BadFlags(
            f"--namespace {name!r} is not a namespace's name. Use lower-case letters, digits and "
            "hyphens, and repeat the flag for each namespace."
        )
    return name
