"""`kubectl dm plan`."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from dm_operator.cli.plugin import options
from dm_operator.cli.plugin.options import Exit, Failure
from dm_operator.problem import listed

if TYPE_CHECKING:
    from dm_operator.client.effects import TableChange
    from dm_operator.client.plan import ObjectPlan


class Limit(StrEnum):
    CHANGE = "change"
    PAUSE = "pause"
    BACKFILL = "backfill"
    RELOAD = "reload"


Line = tuple[str, str]  # text and style

_STYLES = {"None": "bold", "Change": "bold green", "Refused": "bold red", "Reload": "bold red"}
_DIFF_STYLES = {"+": "green", "-": "red"}


def command(
    filename: options.Files,
    fail_on: Annotated[
        Limit | None, typer.Option(help="Exit with 7 if applying would do this, or anything worse.")
    ] = None,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
    output: options.Output = None,
) -> None:
    """Show what applying a file would do, and change nothing. Exits with 5 if it is refused."""
    from dm_operator.client.plan import Impact, plan

    planned = options.Cluster(kubeconfig, context, namespace).run_on_files(filename, plan)
    if output:
        options.emit(planned.wire(), output)
    else:
        show(planned.objects)
    if refused := [f"{each.kind} {each.name}" for each in planned.objects if each.refusal]:
        raise Failure(f"{_some(refused)} would be refused.", Exit.STALLED)
    if fail_on and planned.impact.reaches(Impact(fail_on.title())):
        what = f"the plan's impact is {planned.impact.lower()}, and --fail-on is {fail_on}."
        raise Failure(what, Exit.DIFFERENT)


def show(plans: Iterable["ObjectPlan"], *, checked: bool = False) -> None:
    console = options.console()
    for text, style in (line for each in plans for line in _lines(each, checked)):
        indent = text[: len(text) - len(text.lstrip(" "))]
        console.print(indent + options.one_line(text), style=style, soft_wrap=True)


def _lines(plan: "ObjectPlan", checked: bool) -> Iterator[Line]:
    title = f"{plan.kind} {plan.namespace}/{plan.name}: {_verdict(plan)}"
    yield title, _STYLES.get(plan.impact, "bold yellow")
    for line in plan.diff:
        hunk = line.startswith("@@")
        yield ("    ..." if hunk else f"  {line[0]} {line[1:]}"), _DIFF_STYLES.get(line[0], "dim")
    if plan.refusal:
        yield f"  {plan.refusal.reason}: {plan.refusal.message}", "red"
    for label, items in (
        ("Every source pauses for these edits", plan.changes),
        ("These sources stay paused until they are resumed", plan.pauses),
        ("These sources resume", plan.resumes),
    ):
        if items:
            yield f"  {label}: {_some(items)}.", ""
    for change in plan.tables:
        yield f"  {change.step:<8}  {_tables(change)}", ""
    for note in plan.notes:
        yield f"  {note}", "yellow"
    if plan.prechecks and not checked:
        unknown = "which tables exist, or whether Secrets, grants and checkpoints allow the edit"
        yield f"  The operator will first check {_some(plan.prechecks)}.", "dim"
        yield f"  This plan can't tell {unknown}. kubectl dm check can.", "dim"


def _verdict(plan: "ObjectPlan") -> str:
    if plan.new and not plan.refusal:
        return "would be created"
    return {
        "None": "unchanged",
        "Change": "would change" + (", without a pause" if plan.kind == "DMTask" else ""),
        "Pause": "would pause, change and resume" if plan.changes else "would pause",
        "Backfill": "would pause, change, resume and copy tables",
        "Reload": "would pause, EMPTY target tables and copy them again",
        "Refused": "would be refused",
    }[plan.impact]


def _tables(change: "TableChange") -> str:
    text = change.tables
    if change.unless:
        text += f", but not {_some(change.unless)}"
    if change.now not in (None, "*.*", change.tables):
        text += f" -> {change.now}"
    if change.was:
        kept = "the target" if change.was in ("*.*", change.tables) else change.was
        text += f"; {kept} keeps the rows that it has"
    return text + (f"  [{_some(change.sources)}]" if change.sources else "")


_some = partial(listed, most=6)
