"""`kubectl dm status`."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from dm_operator.cli.plugin import options, screen
from dm_operator.cli.plugin.options import Cluster, Format
from dm_operator.cli.plugin.waiting import summary
from dm_operator.client.tasks import Deleted, Task, no_such_task
from dm_operator.problem import Problem

if TYPE_CHECKING:
    from dm_operator.client.client import Client

View = RenderableType | dict[str, object]  # as the output format wants


def status(
    task: options.OptionalTaskName = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    all_namespaces: options.AllNamespaces = False,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Show whether a task is healthy and, if not, what to do. Without one, list them all."""
    name = options.one_task(task, all_namespaces)

    async def work(client: "Client") -> None:
        view: View | None = None
        changes = client.follow(name, all_namespaces=all_namespaces)
        with _showing(output, watch=watch) as show:
            async with contextlib.aclosing(changes):
                async for tasks in changes:
                    if isinstance(tasks, Problem):
                        show(view, tasks)
                        continue
                    if not name:
                        view = _all(tasks, output, None if all_namespaces else client.namespace)
                    elif tasks:
                        view = await _one(client, tasks[0], output)
                    elif view is None:
                        raise no_such_task(client.namespace, name)
                    else:
                        raise Deleted(f"DMTask {client.namespace}/{name} was deleted.")
                    show(view, None)
                    if not watch:
                        return

    Cluster(kubeconfig, context, namespace).run(work)


def _all(tasks: Sequence[Task], output: Format | None, namespace: str | None) -> View:
    if output:
        return {"items": [_data(task) for task in tasks]}
    if not tasks:
        return Text(f"No DMTasks in {f'namespace {namespace}' if namespace else 'any namespace'}.")
    return screen.overview(tasks, namespaces=namespace is None)


async def _one(client: "Client", task: Task, output: Format | None) -> View:
    try:
        events = (await client.events(task))[-screen.MOST_EVENTS :]
    except Problem as problem:  # such as a role that may read only DMTasks
        return _data(task) if output else screen.detail(task, problem.message)
    if output:
        return _data(task) | {"events": [dataclasses.asdict(event) for event in events]}
    return screen.detail(task, events)


def _data(task: Task) -> dict[str, object]:
    return summary(task) | {"health": dataclasses.asdict(screen.health(task))}


@contextlib.contextmanager
def _showing(
    output: Format | None, *, watch: bool
) -> Iterator[Callable[[View | None, Problem | None], None]]:
    """A terminal is redrawn in place. Anything else gets each new state after the last."""
    console = options.console()
    live = Live(console=console, auto_refresh=False) if console.is_terminal and watch else None
    shown: object = None

    def show(view: View | None, outage: Problem | None) -> None:
        nonlocal shown
        if live and view and not isinstance(view, dict):
            note = [Text(f"\nOut of date: {outage}", "red")] if outage else []
            live.update(Group(view, *note), refresh=True)
            return
        now = outage.reason if outage else view if isinstance(view, dict) else rendered(view)
        if now == shown:
            return
        if outage:
            options.warn(f"{outage} Retrying.")
        elif output:
            print("---\n" if watch and output is Format.YAML else "", end="")
            options.emit(now, output)
        else:
            print("\n" if shown else "", now, sep="")
            sys.stdout.flush()
        shown = now

    def rendered(view: RenderableType | None) -> str:
        with console.capture() as captured:
            console.print(view)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())

    with live if live and not output else contextlib.nullcontext():
        yield show
