"""`kubectl dm verify`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dm_operator.api.status import Difference, Outcome, TableFinding, Tally, Verification
from dm_operator.cli.plugin import options
from dm_operator.cli.plugin.options import Cluster, Exit, Failure, one_line
from dm_operator.cli.plugin.progress import showing_progress

if TYPE_CHECKING:
    from dm_operator.client.client import Client

STYLES = {
    Outcome.MATCH: "green",
    Outcome.FILTERED: "yellow",
    Outcome.DIFFERENT: "red",
    Outcome.INCONCLUSIVE: "yellow",
}
_WORDS = {
    Difference.MISSING: "missing from the target",
    Difference.EXTRA: "only in the target",
    Difference.CHANGED: "has other values",
}


def verify(
    task: options.TaskName,
    allow_filtered: Annotated[
        bool,
        typer.Option("--allow-filtered", help="Succeed if filters can explain every difference."),
    ] = False,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Have a worker compare the sources with the target, down to the keys that differ.

    Nothing is stopped or changed. Exit codes: 0 match, 7 different, 8 inconclusive, 9 different
    only as filters can explain, and otherwise as for wait.
    """
    name = options.task_name(task)
    options.require_time(timeout)

    async def work(client: "Client") -> Verification:
        with showing_progress() as observer:
            return await client.verify(name, timeout=timeout, observer=observer)

    result = Cluster(kubeconfig, context, namespace).run(work)
    if output:
        options.emit(result.wire(), output)
    else:
        screen = options.console()
        for finding in result.tally.findings:
            screen.print(Text("\n").join(_finding(finding)), end="\n\n")
        screen.print(Text.assemble(f"dmtask/{name} ", verdict(result)))
    if result.outcome is Outcome.DIFFERENT:
        fix = "Find what wrote to the target, then copy the tables again with spec.reload."
        raise Failure(f"the target differs from the sources. {fix}", Exit.DIFFERENT)
    if result.outcome is Outcome.INCONCLUSIVE:
        why = "not everything could be compared" if result.tally.tables else "the task has no table"
        what = "unexplained difference" if result.tally.filtered_rows else "difference"
        raise Failure(f"no {what} was found, but {why}.", Exit.INCONCLUSIVE)
    if result.outcome is Outcome.FILTERED and not allow_filtered:
        raise Failure(
            "rows differ in ways that the task's filters can cause, which would also hide a lost "
            "change. Check the counts, and accept them with --allow-filtered.",
            Exit.FILTERED,
        )


def verdict(result: Verification) -> Text:
    tally = result.tally
    parts = [f"compared {_count(tally.rows, 'row')} in {_count(tally.tables, 'table')}"]
    parts += _counts(tally)
    if tally.unchecked_tables:
        parts.append(f"{_count(tally.unchecked_tables, 'table')} not fully compared")
    return Text.assemble((result.outcome.value, STYLES[result.outcome]), ": ", "; ".join(parts))


def _finding(finding: TableFinding) -> Iterator[Text]:
    counts = "; ".join(_counts(finding))
    yield Text.assemble((one_line(finding.table), "bold"), f": {counts}" if counts else "")
    for row in finding.examples:
        held = f" (in {', '.join(row.sources)})" if row.sources else ""
        cause = ", which a filter can cause" if row.filtered else ""
        line = one_line(f"{row.key}: {_WORDS[row.difference]}{held}{cause}")
        yield Text(f"  {line}", "dim" if row.filtered else "")
    if more := finding.different_rows + finding.filtered_rows - len(finding.examples):
        yield Text(f"  and {more:,} more")
    if finding.unchecked:
        yield Text(f"  not compared: {one_line(finding.unchecked)}", "yellow")
    if finding.note:
        yield Text(f"  {one_line(finding.note)}")


def _counts(of: Tally | TableFinding) -> list[str]:
    kinds = (
        (of.different_rows, "different"),
        (of.filtered_rows, "different in a way that a filter can explain"),
        (of.undecided_rows, "written too often to compare"),
    )
    return [f"{_count(number, 'row')} {how}" for number, how in kinds if number]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
