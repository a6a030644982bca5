"""A line for each task that is being waited for, on a terminal only."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from dm_operator.api.status import Answer
from dm_operator.cli.plugin.options import console, one_line
from dm_operator.client.goals import doing
from dm_operator.client.tasks import Task

_BAR_WIDTH = 20


def bar(percent: float) -> Text:
    full = int(_BAR_WIDTH * min(max(percent, 0), 100) / 100)
    return Text.assemble("[", ("#" * full, "green"), ("-" * (_BAR_WIDTH - full), "dim"), "]")


@contextlib.contextmanager
def showing_progress() -> Iterator[Callable[[Task, Answer | None], None] | None]:
    screen = console(stderr=True)
    if not screen.is_terminal:
        yield None
        return
    spinner, lines = Spinner("line"), dict[str, Text]()

    def observe(task: Task, answer: Answer | None) -> None:
        loads = [entry.load for entry in task.status.sources if entry.load]
        total = sum(load.total_rows for load in loads)
        copied = [bar(100 * sum(load.rows for load in loads) / total)] if total else []
        lines[task.name] = Text(" ").join([*copied, Text(one_line(doing(task, answer)))])

    def render() -> RenderableType:
        grid = Table.grid(padding=(0, 1))
        for name, line in list(lines.items()):
            grid.add_row(spinner, Text(name, "bold"), line)
        return grid

    with Live(get_renderable=render, console=screen, transient=True, redirect_stdout=False):
        yield observe
