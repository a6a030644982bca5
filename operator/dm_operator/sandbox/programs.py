"""The servers' programs, installed from conda-forge into the user's cache on first use.

Each bundle has its own prefix, since MySQL's versions cannot share one. A prefix counts as
installed only once it holds a marker, so a finished install needs no network and an interrupted
one is redone.
"""

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dm_operator.problem import Problem

CACHE_VARIABLE = "DM_OPERATOR_CACHE"


@dataclass(frozen=True, kw_only=True)
class Bundle:
    name: str
    title: str
    specs: tuple[str, ...]

    @property
    def prefix(self) -> Path:
        digest = hashlib.sha256(" ".join(self.specs).encode()).hexdigest()[:8]
        return cache_directory() / "v1" / f"{self.name}-{digest}"

    def program(self, name: str) -> Path:
        """The path of one of the bundle's programs, installed first if need be."""
        return self.install() / "bin" / name

    def install(self) -> Path:
        return build_once(self.prefix, self._download)

    def _download(self, prefix: Path, lock: int) -> None:
        if importlib.util.find_spec("rattler") is None:
            raise Problem(
                "SandboxUnavailable",
                "the sandbox installs its servers with py-rattler, which is missing. "
                "Install dm-operator with its extra: dm-operator[sandbox].",
            )
        # A process of its own can be interrupted at once. It inherits the lock, so that no second
        # install starts while it outlives us.
        module = "dm_operator.sandbox.download"
        command = [sys.executable, "-P", "-m", module, self.title, str(prefix), *self.specs]
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, pass_fds=[lock])
        if result.returncode:
            cause = result.stdout.strip() or f"the installer exited with {result.returncode}"
            raise Problem(
                "InstallFailed",
                f"cannot install {self.title} from conda-forge: {cause}. "
                f"Check the network and the free space in {cache_directory()}, then run again.",
            )


ETCD = Bundle(name="etcd", title="etcd", specs=("etcd 3.4.*",))
KUBERNETES = Bundle(
    name="kubernetes",
    title="Kubernetes 1.34",
    specs=("kubernetes-server 1.34.*", "kubernetes-client 1.34.*"),
)
HELM = Bundle(name="helm", title="Helm", specs=("kubernetes-helm 4.*",))
MYSQL = {
    version: Bundle(
        name=f"mysql-{version}",
        title=f"MySQL {version}",
        specs=(f"mysql-server {version}.*", f"mysql-client {version}.*"),
    )
    for version in ("8.0", "8.4", "9")
} | {"5.7": Bundle(name="mysql-5.7", title="MySQL 5.7", specs=("mysql 5.7.*",))}


def kubectl() -> Path:
    return KUBERNETES.program("kubectl")


def helm() -> Path:
    return HELM.program("helm")


def cache_directory() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dm-operator"


def build_once(directory: Path, build: Callable[[Path, int], None]) -> Path:
    """Have `build(directory, lock)` create `directory`, unless some process has finished that."""
    marker = directory.with_name(f"{directory.name}.done")
    if marker.exists() and directory.exists():
        return directory
    with _locked(directory.with_name(f"{directory.name}.lock")) as lock:
        if not (marker.exists() and directory.exists()):
            marker.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            build(directory, lock)
            marker.touch()
    return directory


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[int]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a")
    except OSError as error:
        raise Problem(
            "CacheUnusable",
            f"cannot write to {path.parent}: {error.strerror}. "
            f"Set {CACHE_VARIABLE} to a directory that you can write to.",
        ) from None
    with file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()
