"""`dm-operator sandbox`."""

import contextlib

from dm_operator.cli.signals import Interrupted, raise_on_signals


def sandbox() -> None:
    """Run real servers and dm-operator on loopback until Ctrl-C."""
    with contextlib.suppress(Interrupted):
        raise_on_signals()

        from dm_operator.sandbox.screen import Screen
        from dm_operator.sandbox.session import serve

        serve(Screen())
