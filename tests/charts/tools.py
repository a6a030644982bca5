"""The programs that only these tests need, installed into the same cache as the servers."""

import shutil
import subprocess
from pathlib import Path

from dm_operator.sandbox.programs import Bundle, build_once, cache_directory
from tests.support import debian

ROOT = Path(__file__).parents[2]

ACTIONLINT = Bundle(name="actionlint", title="actionlint", specs=("actionlint 1.7.*",))
LUA = Bundle(name="lua", title="Lua 5.1", specs=("lua 5.1.*",))  # the dialect of Argo CD
NODE = Bundle(
    name="node", title="the kubelet and CoreDNS", specs=("kubernetes-node 1.34.*", "coredns")
)


def run(*command, **options):
    """Its output. If it fails, so does the test."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def promtool():
    """conda-forge's Prometheus lacks it, so it is the machine's own, or unpacked from apt's."""
    if found := shutil.which("promtool"):
        return found
    debian.require_apt("promtool")
    return build_once(cache_directory() / "v1" / "promtool", _unpack_promtool) / "promtool"


def _unpack_promtool(directory, lock):
    debian.unpack(directory, lambda exists: ["promtool" if exists("promtool") else "prometheus"])
    (directory / "usr" / "bin" / "promtool").rename(directory / "promtool")
    shutil.rmtree(directory / "usr")
