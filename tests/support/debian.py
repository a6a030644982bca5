"""Debian's packages, unpacked into the cache with no need of root."""

import os
import shutil
import subprocess

import pytest


def require_apt(what):
    if not shutil.which("apt-get") and not os.environ.get("CI"):
        pytest.skip(f"{what} comes from apt, which this machine lacks.")


def unpack(directory, choose):
    """`choose(exists)` gives the packages, since their names differ between releases."""
    work = directory / "apt"
    (work / "lists" / "partial").mkdir(parents=True)
    options = [f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}"]

    def run(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True, cwd=work).stdout

    # One of the machine's other repositories may be down; the download tells if it matters.
    subprocess.run(["apt-get", *options, "update"], capture_output=True)
    packages = choose(lambda name: run("apt-cache", *options, "search", "-n", f"^{name}$"))
    run("apt-get", *options, "download", *packages)
    for package in work.glob("*.deb"):
        run("dpkg-deb", "--extract", package, directory)
    shutil.rmtree(work)
