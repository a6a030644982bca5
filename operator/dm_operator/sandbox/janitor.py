"""Ends the sandbox's processes and removes its directories once their owner is gone.

It is a small process of its own that reads claims from a pipe. The pipe closes however the owner
ends, SIGKILL included. A parent-death signal would not do: it exists only on Linux, follows the
thread rather than the process, and reaches neither grandchildren nor files.

This file also runs as a script, so it imports only the standard library.
"""

import atexit
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

_starting = threading.Lock()
_pipe: int | None = None


def pipe() -> int:
    """The descriptor that takes claims: lines of `+` or `-`, then a group's id or a JSON path."""
    global _pipe
    with _starting:
        if _pipe is None:
            reading, _pipe = os.pipe()
            janitor = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                stdin=reading,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
            os.close(reading)
            atexit.register(_dismiss, janitor, _pipe)
        return _pipe


def release(group: int) -> None:
    _tell("-", group)


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    """A private temporary directory that goes at the end of the block, or of this process."""
    path = os.path.join(tempfile.gettempdir(), f"dm-operator-{os.urandom(6).hex()}")
    _tell("+", path)
    os.mkdir(path, 0o700)
    try:
        yield Path(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _tell(sign: str, claim: int | str) -> None:
    os.write(pipe(), f"{sign}{json.dumps(claim)}\n".encode())


def _dismiss(janitor: subprocess.Popen[bytes], descriptor: int) -> None:
    os.close(descriptor)
    with contextlib.suppress(subprocess.TimeoutExpired):
        janitor.wait(10)


def _serve() -> None:
    claims: set[int | str] = set()
    for line in sys.stdin:
        (claims.add if line[0] == "+" else claims.discard)(json.loads(line[1:]))
    for claim in claims:
        if isinstance(claim, int):
            with contextlib.suppress(OSError):
                os.killpg(claim, signal.SIGKILL)
    # A dying server can still create a file.
    for _ in range(50):
        left = [claim for claim in claims if isinstance(claim, str) and os.path.exists(claim)]
        if not left:
            return
        time.sleep(0.1)
        for path in left:
            shutil.rmtree(path, ignore_errors=True)


if __name__ == "__main__":
    _serve()
