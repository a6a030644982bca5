"""`dm-operator demo`."""

import typer

from dm_operator.cli.signals import Interrupted, raise_on_signals


def demo() -> None:
    """Migrate and edit a live task in a sandbox, then check the data."""
    try:
        raise_on_signals()

        from dm_operator.sandbox.demo import run
        from dm_operator.sandbox.screen import Screen

        equal = run(Screen())
    except Interrupted as interrupted:
        raise typer.Exit(interrupted.exit_code) from None
    raise typer.Exit(0 if equal else 1)
