"""`kubectl dm wait`, `pause` and `resume`."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from dm_operator.cli.plugin import options
from dm_operator.cli.plugin.options import Cluster, Exit, Failure, Format
from dm_operator.cli.plugin.progress import showing_progress
from dm_operator.client.goals import Goal
from dm_operator.client.tasks import Task

if TYPE_CHECKING:
    from dm_operator.client.client import Client

_REACHED = {
    Goal.READY: "is ready",
    Goal.LOADED: "is loaded",
    Goal.CAUGHT_UP: "has caught up",
    Goal.FINISHED: "has finished",
}

Sources = Annotated[
    list[str] | None,
    typer.Option("--source", metavar="NAME", help="Only this source. It may be repeated."),
]


def wait(
    goal: Annotated[Goal, typer.Option("--for", help="What to wait for.")],
    tasks: Annotated[list[str] | None, typer.Argument(metavar="TASK...", help="DMTasks.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every DMTask of the namespace.")] = False,
    all_namespaces: options.AllNamespaces = False,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Wait until tasks are ready, loaded, caught up or finished.

    Caught up means that the target has all that the sources had committed when the wait began.
    Exit codes: 0 reached, 1 timed out, 2 usage, 3 no such task, 4 deleted, 5 stalled, 6 error.
    """
    names = list(dict.fromkeys(map(options.task_name, tasks or ())))
    if bool(names) == (every or all_namespaces):
        raise Failure("name the TASK to wait for, or else give --all or -A.", Exit.USAGE)

    async def work(client: "Client") -> list[Task]:
        found = [(client.namespace, name) for name in names] or [
            (task.namespace, task.name)
            for task in await client.tasks(all_namespaces=all_namespaces)
        ]
        if not found:
            raise Failure("there is no DMTask to wait for.", Exit.NO_SUCH_TASK)
        clients = {
            at: client if at == client.namespace else type(client)(client.kube, at)
            for at, _ in found
        }
        with showing_progress() as observer:
            waits = [
                asyncio.create_task(
                    clients[at].wait(name, goal, timeout=timeout, observer=observer)
                )
                for at, name in found
            ]
            try:
                return await asyncio.gather(*waits)
            finally:  # one that cannot get there ends them all
                for each in waits:
                    if not each.cancelling():
                        each.cancel()
                await asyncio.gather(*waits, return_exceptions=True)

    reached = Cluster(kubeconfig, context, namespace).run(work)
    if output:
        options.emit({"items": [summary(task) for task in reached]}, output)
    else:
        print("\n".join(f"dmtask/{task.name} {_REACHED[goal]}" for task in reached))


def pause(
    task: options.TaskName,
    sources: Sources = None,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Pause a task or a source, and wait until it reports that it will write no more."""
    cluster = Cluster(kubeconfig, context, namespace)
    _steer(cluster, task, sources or [], timeout, output, paused=True)


def resume(
    task: options.TaskName,
    sources: Sources = None,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Resume a task or a source, and wait until it reports that it runs."""
    cluster = Cluster(kubeconfig, context, namespace)
    _steer(cluster, task, sources or [], timeout, output, paused=False)


def summary(task: Task) -> dict[str, object]:
    names = {"namespace": task.namespace, "name": task.name, "uid": task.uid}
    return {**names, "generation": task.generation, "status": task.status.wire()}


def _steer(
    cluster: Cluster,
    word: str,
    sources: list[str],
    timeout: float | None,
    output: Format | None,
    *,
    paused: bool,
) -> None:
    name = options.task_name(word)
    options.require_time(timeout)

    async def work(client: "Client") -> Task:
        steer = client.pause if paused else client.resume
        with showing_progress() as observer:
            return await steer(name, sources, timeout=timeout, observer=observer)

    task = cluster.run(work)
    if not (paused or sources) and (held := [s for s, flag in task.source_paused.items() if flag]):
        names = ", ".join(held)
        options.warn(f"these sources were paused one by one: {names}. Resume them with --source.")
    if output:
        options.emit(summary(task), output)
    else:
        which = f" {', '.join(sources)}" if sources else ""
        print(f"dmtask/{name} {'paused' if paused else 'resumed'}{which}")
