"""The operator and its workers as child processes, run by the same commands as in a cluster."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from dm_operator.sandbox.apiserver import ApiServer
from dm_operator.sandbox.process import Process

DM_OPERATOR = (sys.executable, "-P", "-m", "dm_operator")


def component(
    name: str,
    arguments: Sequence[str],
    *,
    directory: Path,
    apiserver: ApiServer,
    env: Mapping[str, str] | None = None,
) -> Process:
    """`dm-operator ARGUMENTS`, not yet started, which can find no cluster but `apiserver`."""
    # In a pod, these would point a client at the surrounding cluster.
    outside = {"KUBERNETES_SERVICE_HOST": "", "KUBERNETES_SERVICE_PORT": ""}
    return Process(
        name,
        [*DM_OPERATOR, *arguments],
        directory=directory,
        env={**outside, **apiserver.client_env, **(env or {})},
    )
