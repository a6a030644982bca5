"""`dm-operator worker`."""

from typing import Annotated

import typer

from dm_operator import logs
from dm_operator.cli import flags


def worker(
    name: Annotated[
        str,
        typer.Option(
            "--name", metavar="NAME", help="Unique among workers, and the same after a restart."
        ),
    ],
    etcd: Annotated[list[str], flags.ETCD_URLS],
    lease_seconds: Annotated[
        int,
        typer.Option(
            min=2, max=3600, metavar="N", help="After this long a silence, its subtasks move."
        ),
    ] = 10,
    http: flags.Http = None,
    etcd_ca_file: flags.CaFile = None,
    etcd_cert_file: flags.CertFile = None,
    etcd_key_file: flags.KeyFile = None,
    etcd_user: flags.User = None,
    etcd_password_file: flags.PasswordFile = None,
    log_format: flags.LogFormat = logs.LogFormat.PLAIN,
    log_level: flags.LogLevel = logs.LogLevel.INFO,
) -> None:
    """Run a worker, which copies and syncs the sources that the operator gives it."""
    if not (name.strip() and name.isprintable() and len(name) <= 253):
        raise flags.BadFlags("--name must be 1 to 253 printable characters, such as a pod's name.")
    options = flags.etcd_options(
        etcd,
        ca_file=etcd_ca_file,
        cert_file=etcd_cert_file,
        key_file=etcd_key_file,
        user=etcd_user,
        password_file=etcd_password_file,
    )
    logs.configure(log_format, log_level)

    from dm_operator.worker import main

    main.run(name=name, etcd=options, lease_seconds=lease_seconds, http=http)
