"""The programs that only these tests need, installed into the same cache as the servers."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from dm_operator.sandbox.programs import Bundle, build_once, cache_directory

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
    if not shutil.which("apt-get") and not os.environ.get("CI"):
        pytest.skip("promtool is not on PATH. Install Prometheus to test the alert rules.")
    return build_once(cache_directory() / "v1" / "promtool", _unpack_promtool) / "promtool"


def _unpack_promtool(directory, lock):
    # With lists of its own, apt needs no root.
    work = directory / "apt"
    (work / "lists" / "partial").mkdir(parents=True)
    options = [f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]
    # One of the machine's other repositories may be down; the download tells if it matters.
    subprocess.run(["apt-get", *options, "update"], capture_output=True)
    separate = run("apt-cache", *options, "search", "--names-only", "^promtool$")
    run("apt-get", *options, "download", "promtool" if separate else "prometheus", cwd=work)
    run("dpkg-deb", "--extract", *work.glob("*.deb"), work)
    (work / "usr" / "bin" / "promtool").rename(directory / "promtool")
    shutil.rmtree(work)
