"""A child process with its own process group and log file, which never outlives its parent."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from dm_operator.problem import Problem
from dm_operator.sandbox import janitor

READY_SECONDS = 180
# The child claims its own group before it runs, so no moment exists in which it could be orphaned.
_CLAIM_THEN_RUN = 'echo "+$$" >&0 && exec "$@" </dev/null'


class Process:
    """Can be started again after it ends; the log then continues. `env` adds to the parent's."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        directory: Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.command = [str(part) for part in command]
        self.directory = directory
        self.env = dict(env or {})
        self.log_path = directory / f"{name}.log"
        self._child: subprocess.Popen[bytes] | None = None
        self._released = False
        directory.mkdir(parents=True, exist_ok=True)

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def launch(self) -> Self:
        """Start it, unless it is running, without waiting for it to be ready."""
        if self.running:
            return self
        self.kill()
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", _CLAIM_THEN_RUN, self.name, *self.command],
                stdin=janitor.pipe(),
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env={**os.environ, **self.env},
                start_new_session=True,
            )
        self._released = False
        return self

    def start(self) -> Self:
        """Start it, unless it is running, and wait until it is ready."""
        self.launch()
        self.wait_until(self.ready, "become ready")
        return self

    def ready(self) -> bool:
        """Servers override this with a probe."""
        return True

    def wait_until(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + READY_SECONDS
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise self._failure(f"did not {what} within {READY_SECONDS} s")
            time.sleep(0.05)

    def check(self) -> None:
        """Raise, with the end of the log, if it has exited."""
        if self.returncode is not None:
            raise self._failure(f"exited with status {self.returncode}")

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def signal(self, number: int, *, group: bool = True) -> None:
        if self._child and not self._released:
            # macOS answers EPERM for a group of zombies.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if group:
                    os.killpg(self._child.pid, number)
                else:
                    self._child.send_signal(number)

    def wait(self, timeout: float = READY_SECONDS) -> int:
        assert self._child, f"{self.name} was never started"
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not exit within {timeout:g} s") from None

    def terminate(self, timeout: float = READY_SECONDS, *, group: bool = True) -> int:
        """SIGTERM, then wait for the exit status. The kubelet's way is `group=False`."""
        self.signal(signal.SIGTERM, group=group)
        self.thaw()
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """SIGKILL the whole group, and wait."""
        if self._child and not self._released:
            self.signal(signal.SIGKILL)
            self._child.wait()
            self._released = True
            janitor.release(self._child.pid)

    def stop(self) -> None:
        """End it in a way that keeps its data."""
        if self.running:
            self.terminate()
        self.kill()

    def log(self, lines: int | None = None) -> str:
        """All that it has printed, or the last `lines` of that."""
        text = self.log_path.read_text(errors="replace") if self.log_path.exists() else ""
        return text if lines is None else "\n".join(text.splitlines()[-lines:])

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *exc: object) -> None:
        self.kill()

    def _failure(self, what: str) -> Problem:
        return Problem("SandboxFailed", f"{self.name} {what}. Its log ends:\n{self.log(15)}")
