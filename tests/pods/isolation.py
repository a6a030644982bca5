"""Private namespaces in which a kubelet can run and leave the real machine as it was."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.pods.images import PRIVATE

MARKER = "DM_PODS_ISOLATED"
UNSHARE = [*PRIVATE, "--net", "--ipc", "--uts"]

_CGROUPS = Path("/sys/fs/cgroup")
# The kubelet insists on these, and they are not namespaced. It gets files that say so.
_KERNEL = {"kernel/panic": 10, "kernel/panic_on_oops": 1, "vm/overcommit_memory": 1}


def run(command):
    """Every process, mount, cgroup and network device of it ends with `command`."""
    # Under cgroup v1 the pods nest in our own cgroups, and so keep whatever limits we have.
    nested = _v1_hierarchies().values()
    pods = [own / "kubepods" for own in nested or [_CGROUPS]]
    if taken := next(filter(Path.exists, pods), None):
        return f"{taken} exists, so another kubelet may be running. Stop it, or remove that cgroup."
    unshare = [*UNSHARE, *(["--cgroup"] if nested else [])]
    # The shell stays as PID 1, to reap the container runtime's orphans.
    init = ["sh", "-c", '"$@"; exit $?', "init"]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            env = os.environ | {MARKER: "1", "TMPDIR": scratch}
            return subprocess.call([*unshare, *init, *command], env=env)
    finally:
        for cgroup in pods:
            for directory, _, _ in os.walk(cgroup, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(directory)


def prepare():
    """To be called once, inside."""
    assert os.environ.get(MARKER), "run `make test-pods`"
    assert Path("/proc/1/comm").read_text() == "sh\n", "this is not a private PID namespace"
    for directory in ("/run", "/var/lib", "/var/log"):
        _mount("-t", "tmpfs", "tmpfs", directory)
    _mount("--bind", "/proc/sys/net", "/proc/sys/net")
    _mount("--rbind", "/proc/sys", "/proc/sys")
    _mount("-o", "remount,bind,ro", "/proc/sys")
    for key, value in _KERNEL.items():
        stand_in = Path("/run", key.replace("/", "."))
        stand_in.write_text(f"{value}\n")
        _mount("--bind", stand_in, f"/proc/sys/{key}")
    for controllers in _v1_hierarchies():  # mounted anew, to be rooted in our cgroup namespace
        kind = ["cgroup", "-o", controllers] if controllers else ["cgroup2"]
        subprocess.run(["umount", "--lazy", _mount_point(controllers)], check=True)
        _mount("-t", *kind, "cgroup", _mount_point(controllers))
    _mount("--make-rshared", "/")  # among ourselves: unshare has cut the ties to the outside


def _v1_hierarchies():
    """This process's cgroup in each, by its controllers. Empty under cgroup v2."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        controllers: _mount_point(controllers) / path.lstrip("/")
        for _, controllers, path in lines
        if _mount_point(controllers).is_mount()
    }


def _mount_point(controllers):
    return _CGROUPS / (controllers.removeprefix("name=") or "unified")


def _mount(*arguments):
    subprocess.run(["mount", *arguments], check=True)
