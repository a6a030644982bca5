import contextlib
import os
from pathlib import Path

import pytest

from tests.pods import isolation
from tests.pods.node import Node

# Only `make test-pods` collects them.
collect_ignore_glob = [] if os.environ.get(isolation.MARKER) else ["test_*.py"]


@pytest.fixture
def node(scratch):
    isolation.prepare()
    with contextlib.ExitStack() as stack:
        try:
            node = Node(scratch / "node", stack)
            yield node
            # pytest shows this only if the test has failed.
            print(node.apiserver.kubectl("get", "pods,pvc,events", "--all-namespaces"))
        finally:
            for log in [*(scratch / "node").glob("*.log"), *Path("/var/log/pods").rglob("*.log")]:
                print(f"--- {log}", *log.read_text().splitlines()[-20:], sep="\n")
