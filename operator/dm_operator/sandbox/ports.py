"""Loopback ports that stay ours while a server restarts, whatever other sandboxes do.

Sandboxes agree that whoever has bound a UDP port owns the TCP port of that number. The kernel
settles races, across users too, and releases the claim when its owner ends.
"""

import random
import socket

from dm_operator.problem import Problem

LOOPBACK = "127.0.0.1"
# Below the ephemeral ranges, or a client's connection could take the port of a stopped server.
_RANGE = range(15000, 32000)
_claims: list[socket.socket] = []


def reserve_port() -> int:
    """A free TCP port, reserved until this process ends."""
    # Not the shared generator: a seeded test would repeat its choices.
    for port in random.SystemRandom().sample(_RANGE, len(_RANGE)):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((LOOPBACK, port))
            with socket.socket() as probe:
                probe.bind((LOOPBACK, port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        return port
    raise Problem(
        "NoFreePort",
        f"found no free port on {LOOPBACK} between {_RANGE.start} and {_RANGE.stop}. "
        "Check that the loopback interface is up.",
    )
