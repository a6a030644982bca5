"""What `kubectl dm status` shows: is it healthy, and if not, what to do. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dm_operator.api.status import ConditionType, MergeStatus, Stage, SubtaskStatus
from dm_operator.cli.plugin.options import one_line
from dm_operator.cli.plugin.progress import bar
from dm_operator.cli.plugin.verify import verdict
from dm_operator.client.tasks import Event, Task

MOST_EVENTS = 8
_STYLES = {"Healthy": "green", "Stalled": "red", "Failed": "red", "Running": "green"}


@dataclass(frozen=True)
class Health:
    word: str
    reason: str = ""
    message: str = ""  # the cause and the fix


def health(task: Task) -> Health:
    ready = task.status.condition(ConditionType.READY)
    if ready is None or task.status.observed_generation < task.generation:
        return Health(
            "Unknown",
            "NotObserved",
            f"the operator has not seen generation {task.generation}. If that lasts, check that "
            f"it is running and watches namespace {task.namespace}.",
        )
    if task.status.holds(ConditionType.STALLED):
        return Health("Stalled", ready.reason, ready.message)
    if ready.status != "True":
        return Health("Reconciling", ready.reason, ready.message)
    paused = [name for name, flag in task.source_paused.items() if flag]
    if task.paused or paused:
        which = "" if task.paused else "".join(f" --source {name}" for name in paused[:5])
        undo = f"kubectl dm resume {task.name} -n {task.namespace}{which}"
        return Health("Healthy", "Paused", f"the spec asks for this pause. To resume, run: {undo}")
    return Health("Healthy")


def overview(tasks: Sequence[Task], *, namespaces: bool) -> RenderableType:
    first = ["NAMESPACE"] * namespaces
    table = _table(*first, "NAME", "HEALTH", "PHASE", "SOURCES", "LAG", "MESSAGE")
    for task in tasks:
        status, state = task.status, health(task)
        table.add_row(
            *[task.namespace] * namespaces,
            task.name,
            _styled(state.word),
            status.phase or "-",
            status.ready_sources or "-",
            _seconds(status.lag_seconds),
            Text(one_line(state.message), no_wrap=True, overflow="ellipsis"),
        )
    return table


def detail(task: Task, events: Sequence[Event] | str) -> RenderableType:
    """`events` may be the reason that they can't be shown."""
    status = task.status
    sections: list[tuple[str, list[RenderableType]]] = [
        ("Sources", list(_sources(status.sources))),
        ("Merged tables", [line for merge in status.merges for line in _merge(merge)]),
        ("Events", [_text(events)] if isinstance(events, str) else _events(events)),
    ]
    parts = [_facts(task)]
    for title, content in sections:
        if content:
            parts += [Text(f"\n{title}:", "bold"), Padding(Group(*content), (0, 0, 0, 2))]
    return Group(*parts)


def _facts(task: Task) -> RenderableType:
    status, state = task.status, health(task)
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True, style="bold")
    grid.add_row("Task:", f"{task.namespace}/{task.name}, mode {task.mode}")
    reason = f" ({one_line(state.reason)})" if state.reason else ""
    grid.add_row("Health:", Text.assemble(_styled(state.word), reason))
    if state.message:
        grid.add_row("To do:" if state.word == "Stalled" else "Why:", _text(state.message))
    kinds = {"loaded": ConditionType.LOADED, "caught up": ConditionType.CAUGHT_UP}
    marks = [word for word, kind in kinds.items() if task.holding(kind, task.generation)]
    grid.add_row("Phase:", ", ".join([status.phase or "-", *marks]))
    applied = status.applied_generation
    behind = "" if applied == task.generation else f" (last applied: {applied or 'none'})"
    grid.add_row("Generation:", f"{task.generation}{behind}")
    if update := status.update:
        whom = f", waiting for {', '.join(update.waiting_for)}" if update.waiting_for else ""
        grid.add_row("Update:", _text(f"{update.step}{whom}"))
    if status.unmatched_rules:
        grid.add_row("Unmatched:", _text(", ".join(status.unmatched_rules), "yellow"))
    if left := [f"{count:,} {kind}" for kind, count in status.not_copied or () if count]:
        grid.add_row("Not copied:", _text(", ".join(left), "yellow"))
    if last := status.verification:
        when = f" ({last.finished_at}, generation {last.generation})"
        grid.add_row("Verified:", Text.assemble(verdict(last), when))
    return grid


def _sources(entries: Sequence[SubtaskStatus]) -> Iterator[RenderableType]:
    table = _table("NAME", "EXPECTED", "REPORTED", "WORKER", "UNIT", "LAG", "PROGRESS")
    for entry in entries:
        stale = "" if entry.acknowledged or entry.stage is Stage.PENDING else " (earlier)"
        table.add_row(
            entry.name,
            entry.expected_stage or "-",
            Text.assemble(_styled(entry.stage), stale),
            _text(entry.worker or "-"),
            entry.unit or "-",
            _seconds(entry.lag_seconds),
            _progress(entry),
        )
    if entries:
        yield table
    for entry in entries:
        if entry.message:
            yield _text(f"{entry.name}: {entry.message}", "yellow")
        if entry.throttled:
            yield _text(f"{entry.name} is throttled: {entry.throttled}")
        if entry.missing_rows:
            advice = "changes found no row in the target. Run kubectl dm verify."
            yield _text(f"{entry.name}: {entry.missing_rows:,} {advice}", "yellow")


def _progress(entry: SubtaskStatus) -> Text:
    if (load := entry.load) is None:
        return _text((entry.position or "-").partition(" (")[0])  # a GTID set fills a screen
    left = "" if load.eta_seconds is None else f", {_seconds(load.eta_seconds)} left"
    return Text.assemble(bar(load.percent), f" {load.percent:g}% of {load.total_rows:,} rows{left}")


def _merge(merge: MergeStatus) -> Iterator[Text]:
    yield _text(merge.table)
    for conflict in merge.conflicts:
        yield Text(f"  conflict: {one_line(conflict)}", "red")
    for change in merge.pending:
        whom = f" waits for {', '.join(change.waiting_for)}" if change.waiting_for else ""
        what = f"{change.statement or 'joining'} ({', '.join(change.shards)}){whom}"
        yield Text(f"  pending: {one_line(what)}")
    for dropped in merge.partly_dropped:
        what = f"{dropped.column}, so far by {', '.join(dropped.shards)}"
        yield Text(f"  dropped: {one_line(what)}")
    if merge.altering:
        yield Text(f"  altering: {one_line(merge.altering)}")


def _events(events: Sequence[Event]) -> list[RenderableType]:
    table = _table("TIME", "TYPE", "REASON", "MESSAGE")
    for event in events[-MOST_EVENTS:]:
        kind = Text("Warning", "yellow") if event.warning else Text("Normal")
        table.add_row(event.time, kind, _text(event.reason), _text(event.message))
    return [table] if events else []


def columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """As kubectl prints a list. Plain text, since rich takes seconds over 10,000 rows."""
    lines = [[one_line(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _table(*headers: str) -> Table:
    """Only the last column gives way on a narrow screen."""
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="")
    for header in headers:
        table.add_column(header, no_wrap=header != headers[-1], overflow="fold")
    return table


def _text(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)


def _styled(word: str) -> Text:
    return Text(word, _STYLES.get(word, "yellow"))


def _seconds(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60}m"
    return f"{minutes}m{rest}s" if minutes else f"{rest}s"
