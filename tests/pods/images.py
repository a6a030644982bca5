"""Builds the Dockerfile with buildah and no registry, on a base made by debootstrap.

Packages come from wherever this machine's apt and pip get theirs. Layers are cached.
"""

import ast
import os
import platform
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from dm_operator.sandbox.programs import ETCD, build_once, cache_directory
from tests.charts.tools import ROOT

BASE_VARIABLE = "DM_PODS_BASE"  # an image to pull, in place of debootstrap's
CACHE = cache_directory() / "v1" / "pods"
PRODUCT = "localhost/dm-operator:test"
STAND_IN = "localhost/stand-in:test"  # for both etcd's image and the pause image
ARCHIVES = {PRODUCT: CACHE / "dm-operator.tar", STAND_IN: CACHE / "stand-in.tar"}

# Whatever these programs mount or start ends with them.
PRIVATE = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
_BUILDAH = ["buildah", f"--root={CACHE}/storage", f"--runroot={CACHE}/run"]


def build():
    base = os.environ.get(BASE_VARIABLE) or _debian()
    with tempfile.TemporaryDirectory() as temporary:
        context = Path(temporary)
        _build(PRODUCT, ROOT, f"--build-arg=BASE={base}", *_pip_settings(context))
        for program in ("etcd", "etcdctl"):
            shutil.copy(ETCD.program(program), context)
        (context / "Dockerfile").write_text(
            f'FROM {base}\nCOPY etcd* /usr/local/bin/\nENTRYPOINT ["sleep", "infinity"]\n'
        )
        _build(STAND_IN, context)


def _run(*command):
    subprocess.run([*PRIVATE, *command], check=True)


def _build(image, context, *flags):
    _run(*_BUILDAH, "build", "--layers", "--isolation=chroot", f"--tag={image}", *flags, context)
    ARCHIVES[image].unlink(missing_ok=True)
    _run(*_BUILDAH, "push", "--quiet", image, f"docker-archive:{ARCHIVES[image]}:{image}")


def _debian():
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    image = f"localhost/base:{suite}"

    def bootstrap(directory, lock):
        root = directory / "root"
        root.mkdir(parents=True)
        packages = "--include=python3-venv,ca-certificates,tzdata"
        _run("debootstrap", "--variant=minbase", packages, suite, root, _mirror())
        for waste in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(root / waste)
        (directory / "Dockerfile").write_text("FROM scratch\nCOPY root /\n")
        _run(*_BUILDAH, "build", "--isolation=chroot", f"--tag={image}", directory)
        shutil.rmtree(root)

    build_once(CACHE / f"base-{suite}", bootstrap)
    return image


def _mirror():
    command = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(command, text=True).split()
    if not mirrors:
        sys.exit(
            "apt knows no Debian mirror. Run `apt-get update`, "
            f"or set {BASE_VARIABLE} to a base image such as python:3.11-slim."
        )
    return mirrors[0]


def _pip_settings(directory):
    """Flags that lend the build this machine's index and trust, without leaving them in a layer."""
    listed = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    pairs = (line.split("=", 1) for line in listed.splitlines())
    settings = {key.rpartition(".")[2]: ast.literal_eval(value) for key, value in pairs}
    lines = [f"{key} = {settings[key]}" for key in ("index-url", "proxy") if key in settings]
    flags = [f"--volume={directory}/pip.conf:/etc/pip.conf:ro"]
    if trusted := settings.get("cert") or ssl.get_default_verify_paths().cafile:
        lines.append("cert = /etc/pip.crt")
        flags.append(f"--volume={trusted}:/etc/pip.crt:ro")
    (directory / "pip.conf").write_text("\n".join(["[global]", *lines, ""]))
    return flags
