"""The precheck: the first thing that would go wrong under a config, and what it would copy."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from dm_operator.api.config import TaskConfig
from dm_operator.mysql.connection import Endpoint
from dm_operator.precheck.report import Report
from dm_operator.precheck.scope import changed_sources
from dm_operator.precheck.servers import connect
from dm_operator.precheck.source import check_source
from dm_operator.precheck.target import TargetCheck
from dm_operator.problem import Problem


@dataclass(frozen=True, kw_only=True)
class Findings:
    backfill: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def precheck(
    new: TaskConfig,
    old: TaskConfig | None,
    *,
    target: Endpoint,
    sources: Mapping[str, Endpoint],
    task_exists: Callable[[str, str], bool],
) -> Findings:
    """Raises `Problem`. `sources` need hold only the `changed_sources`."""
    report, backfill, warnings = Report(thorough=False), list[str](), list[str]()
    with connect(target, "target") as connection:
        there = TargetCheck(new, connection, report, task_exists)
        there.history(old)
        for name in changed_sources(new, old):
            with _about(name), connect(sources[name], "source") as source:
                checked = check_source(new, name, source, there, report)
            if not checked.routes:
                warnings.append(f"source {name}: spec.tables selects none of its tables yet")
            if checked.copies and there.stored:
                backfill += [f"{name}: {t} to {r.target}" for t, r in checked.new.items()]
        backfill += [f"reload {table}" for table in there.reload()]
    return Findings(backfill=tuple(backfill), warnings=tuple(warnings))


@contextlib.contextmanager
def _about(source: str) -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        raise Problem(problem.reason, f"source {source}: {problem}", problem.transient) from None
