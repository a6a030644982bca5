"""`make test-pods`: builds the images, then runs pytest as a machine of its own.

Arguments go to pytest.
"""

import os
import shutil
import subprocess
import sys

from dm_operator.sandbox import cluster, programs
from tests.charts.tools import NODE
from tests.pods import images, isolation

PACKAGES = {
    "buildah": "buildah",
    "containerd": "containerd",
    "debootstrap": "debootstrap",
    "ip": "iproute2",
    "iptables": "iptables",
    "jq": "jq",
    "runc": "runc",
    "unshare": "util-linux",
    "/usr/lib/cni/bridge": "containernetworking-plugins",
}


def main():
    if sys.platform != "linux" or os.geteuid():
        return "make test-pods runs a kubelet, so it needs Linux and root."
    if missing := [package for program, package in PACKAGES.items() if not shutil.which(program)]:
        return f"make test-pods needs Debian packages. Run: apt-get install {' '.join(missing)}"
    if subprocess.run([*isolation.UNSHARE, "true"]).returncode:
        return "make test-pods cannot create namespaces here. In a container, it needs privileges."
    # There is no network past this point.
    cluster.install()
    for bundle in (programs.HELM, NODE):
        bundle.install()
    images.build()
    return isolation.run([sys.executable, "-m", "pytest", "tests/pods", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
