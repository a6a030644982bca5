"""Solves and installs one bundle: `python -m dm_operator.sandbox.download TITLE PREFIX SPEC...`.

Progress goes to stderr, and the cause of a failure to stdout.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TaskID, TextColumn

from dm_operator.sandbox.programs import cache_directory


class _Reporter(rattler.InstallerReporter):
    """Sums the packages' downloads into one bar."""

    def __init__(self, progress: Progress, bar: TaskID) -> None:
        self._progress = progress
        self._bar = bar
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self._bar, completed=sum(list(self._received.values())))


async def download(title: str, prefix: Path, specs: Sequence[str]) -> None:
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), DownloadColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        bar = progress.add_task(f"Installing {title}", total=None)
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache_directory() / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        progress.update(bar, total=sum(record.size or 0 for record in records))
        await rattler.install(
            records,
            prefix,
            cache_dir=cache_directory() / "packages",
            reporter=_Reporter(progress, bar),  # type: ignore[abstract]  # the rest do nothing
        )
    console.print(f"[green]✓[/] Installed {title}", highlight=False)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    title, prefix, *specs = sys.argv[1:]
    code = 0
    try:
        asyncio.run(download(title, Path(prefix), specs))
    except Exception as error:  # rattler's errors share no narrower base
        print(" ".join(str(error).split()).rstrip("."), flush=True)
        code = 1
    # rattler's threads may still call into an interpreter that is shutting down.
    os._exit(code)


if __name__ == "__main__":
    main()
