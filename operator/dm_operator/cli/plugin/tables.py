"""`kubectl dm tables`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dm_operator.api.results import TableReport
from dm_operator.cli.plugin import options, screen
from dm_operator.client.tasks import Task
from dm_operator.problem import Problem

if TYPE_CHECKING:
    from dm_operator.client.client import Client

_HEADERS = ("NAMESPACE", "TASK", "TABLE", "STATE", "ROWS COPIED", "LAST MATCHED", "SOURCES")


def command(
    task: options.OptionalTaskName = None,
    all_namespaces: options.AllNamespaces = False,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """List a task's tables, each with its state. Without a task, those of every task."""
    name = options.one_task(task, all_namespaces)

    async def work(client: "Client") -> list[tuple[Task, TableReport]]:
        from dm_operator.client.inspecting import tables

        found = []
        for each in (
            [await client.get(name)] if name else await client.tasks(all_namespaces=all_namespaces)
        ):
            try:
                found += [(each, table) for table in await tables(client, each)]
            except Problem as problem:
                if name or problem.reason != "QuestionFailed":
                    raise
                options.warn(f"{each}: {problem}")
        return found

    found = options.Cluster(kubeconfig, context, namespace).run(work)
    if output:
        items = [{"namespace": t.namespace, "task": t.name, **table.wire()} for t, table in found]
        options.emit({"tables": items}, output)
    elif found:
        first = 0 if all_namespaces else 2 if name else 1
        print(screen.columns(_HEADERS[first:], [_row(*each)[first:] for each in found]))
    else:
        print("No tables yet.")


def _row(task: Task, table: TableReport) -> Sequence[str]:
    sources = ", ".join(f"{each.source}: {each.table}" for each in table.sources[:2])
    sources += f" and {len(table.sources) - 2:,} more" * (len(table.sources) > 2)
    matched = table.last_matched or "never"
    return (
        task.namespace,
        task.name,
        table.table,
        table.state,
        f"{table.rows_copied:,}",
        matched,
        sources,
    )
