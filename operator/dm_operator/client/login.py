"""Which cluster and namespace kubectl would use.

The `kubernetes` package lets the last file of $KUBECONFIG choose the context, where kubectl lets
the first. Pausing a task in the wrong cluster is no small matter, so the choice is made here.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dm_operator.problem import Problem

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_MALFORMED = "the kubeconfig has a malformed context. Correct it."


@dataclass(frozen=True, kw_only=True)
class Login:
    files: str | None  # as in $KUBECONFIG; None in a pod without any
    context: str | None
    namespace: str


def find(kubeconfig: str | Path | None = None, context: str | None = None) -> Login:
    if kubeconfig and not Path(kubeconfig).is_file():
        raise _problem(f"kubeconfig {kubeconfig} does not exist. Correct the path.")
    files = _files(kubeconfig)
    configs = [_read(file) for file in files]
    context = context or next(
        (c["current-context"] for c in configs if c.get("current-context")), None
    )
    if not files and not context:
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.is_file()
        namespace = _POD_NAMESPACE.read_text().strip() if in_pod else "default"
        return Login(files=None, context=None, namespace=namespace)
    known = _contexts(configs)
    if not isinstance(context, str | None):
        raise _problem(_MALFORMED)
    if context not in known:
        lack = f"has no context {context!r}" if context else "has no current context"
        raise _problem(f"the kubeconfig {lack}. Choose one with --context.")
    return Login(
        files=os.pathsep.join(map(str, files)),
        context=context,
        namespace=known[context].get("namespace") or "default",
    )


def contexts(kubeconfig: str | Path | None = None) -> list[str]:
    return list(_contexts([_read(file) for file in _files(kubeconfig)]))


def _files(kubeconfig: str | Path | None) -> list[Path]:
    names = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    paths = (Path(name).expanduser() for name in names.split(os.pathsep) if name)
    return [path for path in paths if path.is_file() and path.stat().st_size]


def _contexts(configs: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    try:
        entries = [entry for config in configs for entry in config.get("contexts") or ()]
        return {entry["name"]: dict(entry["context"]) for entry in reversed(entries)}
    except (KeyError, TypeError, ValueError):
        raise _problem(_MALFORMED) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(file.read_bytes())
    except OSError as error:
        raise _problem(f"cannot read kubeconfig {file}: {error.strerror}.") from None
    except yaml.YAMLError:  # its text would quote the file, which holds credentials
        config = None
    if not isinstance(config, dict):
        raise _problem(f"{file} is not a kubeconfig. Correct it, or choose one with --kubeconfig.")
    return config


def _problem(message: str) -> Problem:
    return Problem("NoKubernetesLogin", message)
