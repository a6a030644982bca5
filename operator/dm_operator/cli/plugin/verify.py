"""`kubectl dm verify`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from dm_operator.api.results import RowValues
from dm_operator.api.status import Difference, Outcome, TableFinding, Tally, Verification
from dm_operator.cli.plugin import options
from dm_operator.cli.plugin.options import Cluster, Exit, Failure, Format, one_line
from dm_operator.cli.plugin.progress import showing_progress

if TYPE_CHECKING:
    from dm_operator.client.client import Client

STYLES = {
    Outcome.MATCH: "green",
    Outcome.FILTERED: "yellow",
    Outcome.DIFFERENT: "red",
    Outcome.INCONCLUSIVE: "yellow",
}
_WIDEST = 60
_WORDS = {
    Difference.MISSING: "missing from the target",
    Difference.EXTRA: "only in the target",
    Difference.CHANGED: "has other values",
}


Tables = Annotated[
    list[str] | None,
    typer.Option("--table", metavar="DB.TABLE", help="Only this table. It may be repeated."),
]
AllowFiltered = Annotated[
    bool, typer.Option("--allow-filtered", help="Succeed if filters can explain every difference.")
]


def verify(
    task: options.TaskName,
    tables: Tables = None,
    values: Annotated[
        bool, typer.Option("--values", help="Show the rows side by side. Needs the task's Secrets.")
    ] = False,
    allow_filtered: AllowFiltered = False,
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

    async def work(client: "Client") -> tuple[Verification, Sequence[RowValues]]:
        from dm_operator.client import inspecting

        if values:
            await client.get(name)
            await inspecting.values(client, name)  # refused now, rather than after an hour
        with showing_progress() as observer:
            result = await client.verify(
                name, tables=tables or (), timeout=timeout, observer=observer
            )
        wanted = values and any(finding.examples for finding in result.tally.findings)
        return result, await inspecting.values(client, name, result) if wanted else ()

    result, rows = Cluster(kubeconfig, context, namespace).run(work)
    _show(name, result, rows, output)
    _judge(
        result, allow_filtered, f"Find what wrote to the target, then run: kubectl dm repair {name}"
    )


def repair(
    task: options.TaskName,
    tables: Tables = None,
    timeout: options.Timeout = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Make the target's missing, extra and changed rows equal to the sources', while it syncs.

    Rows that a filter explains stay as they are. Exit codes are as for verify --allow-filtered.
    """
    name = options.task_name(task)
    options.require_time(timeout)

    async def work(client: "Client") -> Verification:
        with showing_progress() as observer:
            return await client.repair(
                name, tables=tables or (), timeout=timeout, observer=observer
            )

    result = Cluster(kubeconfig, context, namespace).run(work)
    _show(name, result, (), output)
    _judge(result, True, "Remove the cause, or copy those tables again with spec.reload.")


def _show(
    name: str, result: Verification, rows: Sequence[RowValues], output: Format | None
) -> None:
    if output:
        options.emit(
            result.wire() | ({"values": [row.wire() for row in rows]} if rows else {}), output
        )
        return
    screen = options.console()
    for finding in result.tally.findings:
        values = {row.id: row for row in rows if row.table == finding.table}
        screen.print(Text("\n").join(_finding(finding, values)), end="\n\n")
    screen.print(Text.assemble(f"dmtask/{name} ", verdict(result)))


def _judge(result: Verification, allow_filtered: bool, fix: str) -> None:
    if result.outcome is Outcome.DIFFERENT:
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
    parts += [f"repaired {_count(tally.repaired_rows, 'row')}"] * bool(tally.repaired_rows)
    parts += _counts(tally)
    if tally.unchecked_tables:
        parts.append(f"{_count(tally.unchecked_tables, 'table')} not fully compared")
    return Text.assemble((result.outcome.value, STYLES[result.outcome]), ": ", "; ".join(parts))


def _finding(finding: TableFinding, values: Mapping[str, RowValues]) -> Iterator[Text]:
    done = [f"{_count(n, 'row')} {verb}" for verb, n in finding.repaired or () if n]
    counts = "; ".join([*done, *_counts(finding)])
    yield Text.assemble((one_line(finding.table), "bold"), f": {counts}" if counts else "")
    for row in finding.examples:
        held = f" (in {', '.join(row.sources)})" if row.sources else ""
        cause = ", which a filter can cause" if row.filtered else ""
        line = one_line(f"{row.key}: {_WORDS[row.difference]}{held}{cause}")
        yield Text(f"  {line}", "dim" if row.filtered else "")
        yield from _side_by_side(values[row.id]) if row.id in values else ()
    if more := finding.different_rows + finding.filtered_rows - len(finding.examples):
        yield Text(f"  and {more:,} more")
    if finding.unchecked:
        yield Text(f"  not compared: {one_line(finding.unchecked)}", "yellow")
    if finding.note:
        yield Text(f"  {one_line(finding.note)}")


def _side_by_side(row: RowValues) -> Iterator[Text]:
    def cells(side: Sequence[str | None] | None) -> list[str]:
        if side is None:
            return ["-"] * len(row.columns)
        return ["NULL" if value is None else one_line(repr(value)) for value in side]

    names = [*map(one_line, row.columns)]
    columns = [["COLUMN", *names], ["SOURCE", *cells(row.source)], ["TARGET", *cells(row.target)]]
    first, second = (min(_WIDEST, max(map(len, column))) for column in columns[:2])
    for name, (label, source, target) in zip(
        [None, *row.columns], zip(*columns, strict=True), strict=True
    ):
        differs = name in row.differing
        line = f"    {'*' if differs else ' '} {label:<{first}}  {source:<{second}}  {target}"
        yield Text(line, "red" if differs else "")


def _counts(of: Tally | TableFinding) -> list[str]:
    kinds = (
        (of.different_rows, "different"),
        (of.filtered_rows, "different in a way that a filter can explain"),
        (of.undecided_rows, "written too often to compare"),
    )
    return [f"{_count(number, 'row')} {how}" for number, how in kinds if number]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
