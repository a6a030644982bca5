"""What the subtasks' concerns come to for the whole task. Pure."""

from collections.abc import Mapping

from dm_operator.api.concerns import Concerns
from dm_operator.api.config import TaskConfig
from dm_operator.api.status import NotCopied, Stage
from dm_operator.engines.interface import Subtask
from dm_operator.problem import Problem, listed

MOST_UNMATCHED = 100


def of_running(subtasks: Mapping[str, Subtask]) -> dict[str, Concerns]:
    """A stopped or failed subtask only repeats what it last saw."""
    at_work = (Stage.RUNNING, Stage.FINISHED)
    return {
        name: subtask.position.concerns
        for name, subtask in subtasks.items()
        if subtask.position and subtask.position.live and subtask.stage in at_work
    }


def of_tables(subtasks: Mapping[str, Subtask]) -> Concerns:
    """The gravest view of the task's tables. Each subtask has one, up to a second old."""
    last = [subtask.position.concerns for subtask in subtasks.values() if subtask.position]
    views = list(of_running(subtasks).values()) or last
    # One that has just retried knows first that a table is being compared again.
    return max(
        views, key=lambda c: (c.diverged_tables, c.mending, c.suspect_tables), default=Concerns()
    )


def problem(subtasks: Mapping[str, Subtask], unmatched: tuple[str, ...]) -> Problem | None:
    """Why a task whose subtasks all do as they are told is not Ready."""
    running, tables = of_running(subtasks), of_tables(subtasks)
    for name, concerns in running.items():
        if cause := concerns.blocked:
            return Problem(cause.reason, f"source {name}: {cause.message}")
    if tables.divergence:
        return Problem(
            "Mending" if tables.mending else "Diverged", tables.divergence, tables.mending
        )
    if len(running) == len(subtasks) and all(c.selects_nothing for c in running.values()):
        rules = f" These match nothing: {listed(unmatched)}." if unmatched else ""
        return Problem(
            "NothingSelected",
            f"the task selects no table on any source.{rules} Correct spec.tables and "
            "spec.exclude, or create the tables.",
        )
    return None


def unmatched(config: TaskConfig, subtasks: Mapping[str, Subtask]) -> tuple[str, ...] | None:
    """The rules that match nothing on each source that they are for. None while that is unknown."""
    said = {
        name: frozenset(subtask.position.concerns.unmatched)
        for name, subtask in subtasks.items()
        if subtask.position and subtask.position.concerns.unmatched is not None
    }
    if said.keys() != set(config.source_names):
        return None
    if not any(said.values()):
        return ()
    fields = {
        f"spec.{name}[{at}]": rule.sources
        for name in ("tables", "exclude", "filters")
        for at, rule in enumerate(getattr(config, name))
    }
    found = (f for f, sources in fields.items() if all(f in said[s] for s in sources or said))
    return tuple(found)[:MOST_UNMATCHED]


def not_copied(subtasks: Mapping[str, Subtask]) -> NotCopied | None:
    """Summed over the sources. None until each has looked."""
    said = [s.position.concerns.not_copied for s in subtasks.values() if s.position]
    counts = [dict(each) for each in said if each]
    if not counts or len(counts) < len(subtasks):
        return None
    parts = {kind: [each[kind] for each in counts] for kind in NotCopied.model_fields}
    sums = {kind: sum(filter(None, numbers)) for kind, numbers in parts.items()}
    return NotCopied(**{k: n for k, n in sums.items() if n or None not in parts[k]})
