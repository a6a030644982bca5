"""`kubectl dm check`: all that the precheck would refuse, and what a person should know besides."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from dm_operator.api.config import TaskConfig
from dm_operator.api.results import Assessment, PlannedTable
from dm_operator.mysql.connection import Connection, Endpoint
from dm_operator.mysql.names import TableName
from dm_operator.precheck import advice, collisions, servers
from dm_operator.precheck.report import Report
from dm_operator.precheck.source import Checked, check_source
from dm_operator.precheck.target import TargetCheck
from dm_operator.problem import Problem

_TARGET = ""  # no source has this name


def assess(
    config: TaskConfig | None,
    old: TaskConfig | None,
    *,
    target: Endpoint | Problem | None,
    sources: Mapping[str, Endpoint | Problem],
    task_exists: Callable[[str, str], bool],
) -> Assessment:
    """Without a config, it checks the sources as servers."""
    report, there = Report(thorough=True), None
    checked, tables = list[Checked](), list[PlannedTable]()
    with _connected({**sources, **({_TARGET: target} if target else {})}) as connection:
        if config:
            with report.checking("target", whole=True):
                there = TargetCheck(config, connection(_TARGET), report, task_exists)
                advice.on_target(report, there.server)
                there.history(old)
        for name in sources:
            with report.checking(f"source {name}", whole=True):
                if config is None:
                    servers.check_source(connection(name), report, f"source {name}")
                else:
                    checked.append(check_source(config, name, connection(name), there, report))
                    tables += _tables(config, checked[-1])
                    advice.on_tables(report, checked[-1], there.server if there else None)
                    if there:
                        advice.on_moving(report, checked[-1], there.server)
                    advice.on_objects(report, checked[-1])
                advice.on_source(report, name, connection(name), there.server if there else None)
        if config:
            with report.checking("target", whole=True):
                if len(checked) == len(sources):
                    advice.on_rules(report, config, checked)
                collisions.check(report, config, checked, there)
                if there:
                    there.reload()
    return Assessment(findings=report.findings, tables=tuple(tables))


@contextlib.contextmanager
def _connected(
    endpoints: Mapping[str, Endpoint | Problem],
) -> Iterator[Callable[[str], Connection]]:
    """All at once, so that several servers that do not answer cost one timeout."""
    with contextlib.ExitStack() as stack:

        def connect(name: str) -> Connection:
            if isinstance(endpoint := endpoints[name], Problem):
                raise endpoint
            return stack.enter_context(servers.connect(endpoint, "source" if name else "target"))

        with ThreadPoolExecutor(32) as pool:
            opened = {name: pool.submit(connect, name) for name in endpoints}
        yield lambda name: opened[name].result()


def _tables(config: TaskConfig, checked: Checked) -> Iterator[PlannedTable]:
    for schema in sorted({name.schema for name in checked.routes}):
        for table, rows, size in checked.scene.source.rows(
            "SELECT table_name, table_rows, data_length + index_length "
            "FROM information_schema.tables WHERE table_schema = %s ORDER BY 1",
            [schema],
        ):
            if target := checked.routes.get(name := TableName(schema, table)):
                yield PlannedTable(
                    task=config.name,
                    source=checked.name,
                    table=name.plain,
                    target=target.plain,
                    rows=rows or 0,
                    bytes=size or 0,
                )
