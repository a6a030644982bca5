"""Which foreign keys a task would lose changes by, and what to say of them. Pure.

The binlog leaves out the rows that a cascade changes, and DM writes with foreign_key_checks=0, so
the target does not repeat the cascade either. DM reports no error.
"""

from collections.abc import Iterable, Sequence

from dm_operator.api.config import TaskConfig
from dm_operator.api.matching import Matcher, RuleIndex
from dm_operator.api.model import Model
from dm_operator.api.routing import for_source
from dm_operator.api.task import Mode
from dm_operator.mysql.names import TableName
from dm_operator.problem import Problem, listed


class Cascade(Model):
    """A table with a foreign key that has CASCADE or SET NULL."""

    source: str
    database: str
    table: str
    any_case: bool = False  # the source has lower_case_table_names set, so DM ignores case

    @property
    def child(self) -> TableName:
        return TableName(self.database, self.table)


def selected(config: TaskConfig, cascades: Iterable[Cascade]) -> tuple[Cascade, ...]:
    """Those into the task's tables, whether or not it has the parent too."""
    indexes: dict[tuple[str, bool], RuleIndex[None]] = {}
    found = []
    for cascade in cascades:
        key = cascade.source, cascade.any_case
        if key not in indexes:
            indexes[key] = _rules(config, *key)
        if any(indexes[key].matching(cascade.child)):
            found.append(cascade)
    return tuple(found)


def unchecked_sources(new: TaskConfig, old: TaskConfig | None) -> list[str]:
    """Those from which an edit may bring other tables. Any other edit needs no source to answer."""

    def reads(config: TaskConfig) -> dict[str, object]:
        return {
            s.name: (s.server.host, s.server.port, for_source(config.tables, s.name))
            for s in config.sources
        }

    if new.mode is Mode.FULL:  # a dump has the rows as the cascades left them
        return []
    before = reads(old) if old else {}
    return [name for name, now in reads(new).items() if before.get(name) != now]


def refusal(cascades: Sequence[Cascade]) -> Problem:
    return Problem(
        "CascadeNotReplicated",
        f"source {cascades[0].source}: {_cause(cascades)} Use the built-in engine, leave those "
        "tables out of spec.tables, or change their foreign keys to RESTRICT.",
    )


def loss(cascades: Sequence[Cascade]) -> Problem:
    return Problem(
        "CascadeNotReplicated",
        f"{_cause(cascades)} The target may already differ there, even if the key has since been "
        "dropped. Take those tables out of spec.tables, and copy them again with a task on the "
        "built-in engine.",
    )


def _cause(cascades: Sequence[Cascade]) -> str:
    tables = listed([cascade.child.plain for cascade in cascades])
    return (
        f"a foreign key with CASCADE or SET NULL changes rows of {tables}, and TiDB DM does not "
        "replicate such changes."
    )


def _rules(config: TaskConfig, source: str, any_case: bool) -> RuleIndex[None]:
    index = RuleIndex[None]()
    for rule in for_source(config.tables, source) if source in config.source_names else ():
        match = rule.from_.model_copy(update={"ignore_case": True}) if any_case else rule.from_
        index.add(Matcher(match, ""), None)
    return index
