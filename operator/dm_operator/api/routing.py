"""Which of a source's tables a task selects, where each goes, and which events are left out."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from dm_operator.api.config import TaskConfig
from dm_operator.api.matching import Matcher, RuleIndex
from dm_operator.api.patterns import Area
from dm_operator.api.regex import BadRegex, Regex
from dm_operator.api.rules import (
    Columns,
    Destination,
    EventKind,
    Exclusion,
    Filter,
    TableMatch,
    TableRule,
)
from dm_operator.api.shape import Shape, check_rule
from dm_operator.mysql.ddl.online import ghost_of, trash_of
from dm_operator.mysql.names import CHECKPOINT_SCHEMA, TableName
from dm_operator.problem import Problem

SYSTEM_SCHEMAS = frozenset(
    {"mysql", "sys", "information_schema", "performance_schema", "metrics_schema", "dm_operator"}
)
MAX_REGEX_SIZE = 500_000  # of all a task's together; an ordinary one has about 30 instructions
_REMEMBERED_TABLES = 1 << 16
_REMOVALS = (
    EventKind.DELETE,
    EventKind.TRUNCATE_TABLE,
    EventKind.DROP_TABLE,
    EventKind.RENAME_TABLE,
)

R = TypeVar("R", TableRule, Exclusion, Filter)


class Choice(NamedTuple):
    """Where the tables of an area go; None if they are left out."""

    area: Area
    to: Destination | None


class _Shaped(Destination):
    """Tells a rule from one that sends other rows or columns to the same place."""

    where: str | None
    columns: Columns | None


def _destination(rule: TableRule) -> Destination:
    shape = {"where": rule.where, "columns": rule.columns}
    return _Shaped.parse(rule.to.wire() | shape) if any(shape.values()) else rule.to


class _Filter(NamedTuple):
    kinds: frozenset[EventKind]
    ignored: list[Regex]
    kept: list[Regex]


class Router:
    """One source's view of the rules. Raises `Problem` if one of them is invalid.

    Without a source it has every rule, which is good only for checking them.
    """

    def __init__(self, config: TaskConfig, source_name: str | None) -> None:
        names = frozenset(config.source_names)
        self.checkpoint_schema = config.checkpoint_schema
        self._source = source_name or ""
        self._source_count = len(names)
        self._regex_size = 0
        self._rules = RuleIndex[TableRule]()
        self._exclude = RuleIndex[None]()
        self._filters = RuleIndex[_Filter]()
        self._first_match = lru_cache(_REMEMBERED_TABLES)(self._find_rule)
        _check_checkpoint_schema(config.checkpoint_schema)
        for field, rule in _numbered(config.tables, "spec.tables", names, source_name):
            _check_destination(rule, field, config.checkpoint_schema)
            check_rule(rule, field)
            self._rules.add(self._matcher(rule.from_, field, ".from"), rule)
        for field, exclusion in _numbered(config.exclude, "spec.exclude", names, source_name):
            self._exclude.add(self._matcher(exclusion, field), None)
        for field, filter_ in _numbered(config.filters, "spec.filters", names, source_name):
            ignored = [self._regex(text, f"{field}.ignoreSQL") for text in filter_.ignore_sql]
            kept = [self._regex(text, f"{field}.keepSQL") for text in filter_.keep_sql]
            its = _Filter(frozenset(filter_.ignore_events), ignored, kept)
            self._filters.add(self._matcher(filter_.match, field, ".match"), its)

    @property
    def choices(self) -> tuple[Choice, ...]:
        """`route` as data: outside the system schemas, the first that matches a table decides."""
        return (
            *(Choice(matcher.area, None) for matcher, _ in self._exclude.entries),
            *(Choice(matcher.area, _destination(rule)) for matcher, rule in self._rules.entries),
        )

    def route(self, name: TableName) -> TableName | None:
        """The target table, or None if the table is not selected."""
        rule = self.rule_for(name)
        if rule is None:
            return None
        return TableName(rule.to.schema_ or name.schema, rule.to.table or name.table)

    def rule_for(self, name: TableName) -> TableRule | None:
        found = self._first_match(name)
        return found[1] if found and not self.clashes(name) else None

    def shape(self, name: TableName) -> Shape | None:
        rule = self.rule_for(name)
        shape = (
            Shape.of(rule, self._source, name) if rule and (rule.where or rule.columns) else None
        )
        real = ghost_of(name) or trash_of(name)
        # A tool's copy of a table has that table's secrets, whichever rule selects it.
        if real and (its := self.shape(real)) and its.exclude:
            shape = shape or Shape()
            shape = shape.model_copy(
                update={"exclude": tuple(sorted({*shape.exclude, *its.exclude}))}
            )
        return shape

    def clashes(self, name: TableName) -> bool:
        """Whether the rules would copy it to where the checkpoints are."""
        found = self._first_match(name) if name.schema.lower() == self.checkpoint_schema else None
        return found is not None and found[1].to.schema_ is None

    def route_schema(self, schema: str) -> str | None:
        """The target schema for DDL on a database, or None if no table of it can be selected."""
        if self.left_out(TableName(schema, "")):
            return None
        rule = next((rule for matcher, rule in self._rules.entries if matcher.schema(schema)), None)
        target = None if rule is None else rule.to.schema_ or schema
        return None if target and target.lower() == self.checkpoint_schema else target

    def names(self, name: TableName) -> bool:
        """Whether the table's rule gives its name in full, rather than by a pattern."""
        found = self._first_match(name)
        return found is not None and any(pattern.literal for pattern in found[0].area.table)

    def unmatched(self, tables: Iterable[TableName]) -> list[str]:
        """The rules, exclusions and filters that match none of these tables, by their fields."""
        by_schema: dict[str, set[str]] = {}
        for schema, table in tables:
            by_schema.setdefault(schema, set()).add(table)

        def matches(matcher: Matcher, schema: str) -> bool:
            first, names = matcher.area.table[0], by_schema[schema]
            likely = names & {first.text} if first.literal and not first.ignore_case else names
            return matcher.schema(schema) and any(matcher(TableName(schema, t)) for t in likely)

        entries = [*self._rules.entries, *self._exclude.entries, *self._filters.entries]
        return [m.field for m, _ in entries if not any(matches(m, s) for s in by_schema)]

    def fans_in(self, name: TableName) -> bool:
        """Whether the table's rule can send other tables to the same named target."""
        matcher, rule = self._first_match(name) or (None, None)
        if matcher is None or rule is None or rule.to.table is None:
            return False
        one_schema = any(pattern.literal for pattern in matcher.area.schema)
        return (
            (len(set(rule.sources)) if rule.sources else self._source_count) > 1
            or not self.names(name)
            or (not one_schema and rule.to.schema_ is not None)
        )

    def ignores(self, name: TableName, kind: EventKind) -> bool:
        """A table part of "" means a statement on the database itself."""
        return any(kind in its.kinds for _, its in self._filters.matching(name))

    def ignores_sql(self, name: TableName, sql: str, *, is_ddl: bool = True) -> bool:
        """keepSQL must not hide a write that was logged as a statement."""
        return any(
            any(regex.search(sql) for regex in its.ignored)
            or (is_ddl and its.kept and not any(regex.search(sql) for regex in its.kept))
            for _, its in self._filters.matching(name)
        )

    def skips_rows(self, name: TableName) -> bool:
        """Whether a filter can keep the target from having a row under the source's key."""
        return self.ignores(name, EventKind.INSERT) or self.ignores(name, EventKind.UPDATE)

    def keeps_rows(self, name: TableName) -> bool:
        """Whether a filter can leave rows in the target that the source no longer has."""
        return (
            any(self.ignores(name, kind) for kind in _REMOVALS)
            or self.ignores(TableName(name.schema, ""), EventKind.DROP_DATABASE)
            or self.ignores_sql(name, f"TRUNCATE TABLE {name.table}")
        )

    def may_keep_rows(self, name: TableName) -> bool:
        """Errs towards yes: an ignored ALTER, or any pattern, may have spared a partition."""
        return self.keeps_rows(name) or any(
            its.ignored or its.kept or EventKind.ALTER_TABLE in its.kinds
            for _, its in self._filters.matching(name)
        )

    def left_out(self, name: TableName) -> bool:
        return name.schema.lower() in SYSTEM_SCHEMAS or any(self._exclude.matching(name))

    def _find_rule(self, name: TableName) -> tuple[Matcher, TableRule] | None:
        return None if self.left_out(name) else next(self._rules.matching(name), None)

    def _matcher(self, match: TableMatch, field: str, part: str = "") -> Matcher:
        matcher = Matcher(match, field)
        for name, patterns in (("schema", matcher.area.schema), ("table", matcher.area.table)):
            for pattern in (each for each in patterns if each.text.startswith("~")):
                self._regex(pattern.text[1:], f"{field}{part}.{name}", match.ignore_case)
        return matcher

    def _regex(self, text: str, field: str, ignore_case: bool = True) -> Regex:
        try:
            regex = Regex(text, ignore_case=ignore_case)
        except BadRegex as error:
            raise Problem("InvalidSpec", f"{field}: {error}.") from None
        self._regex_size += regex.size
        if self._regex_size > MAX_REGEX_SIZE:
            raise Problem(
                "InvalidSpec",
                f"{field}: with this one, the task's regular expressions compile to more than "
                f"{MAX_REGEX_SIZE:,} instructions. Use globs, or fewer or smaller repeats.",
            )
        return regex


def for_source(rules: Iterable[R], source: str) -> tuple[R, ...]:
    """The rules that are for one source, no longer naming any."""
    mine = (rule for rule in rules if _is_for(rule, source))
    return tuple(r.model_copy(update={"sources": None}) if r.sources else r for r in mine)


def _is_for(rule: TableRule | Exclusion | Filter, source: str) -> bool:
    return rule.sources is None or source in rule.sources


def _numbered(
    rules: Iterable[R], field: str, sources: frozenset[str], only: str | None
) -> Iterable[tuple[str, R]]:
    for index, rule in enumerate(rules):
        if unknown := [name for name in rule.sources or () if name not in sources]:
            raise Problem(
                "InvalidSpec",
                f"{field}[{index}].sources names {', '.join(unknown)}, which spec.sources does "
                "not list. Add it there, or take it out of the rule.",
            )
        if only is None or _is_for(rule, only):
            yield f"{field}[{index}]", rule


def _check_checkpoint_schema(schema: str) -> None:
    if schema in SYSTEM_SCHEMAS - {CHECKPOINT_SCHEMA}:
        message = f"spec.checkpointSchema is the system schema {schema}. Choose another schema."
        raise Problem("InvalidSpec", message)


def _check_destination(rule: TableRule, field: str, checkpoint_schema: str) -> None:
    if (rule.to.schema_ or "").lower() in SYSTEM_SCHEMAS:
        raise Problem(
            "InvalidSpec",
            f"{field}.to.schema is the system schema {rule.to.schema_}. Choose another schema.",
        )
    if (rule.to.schema_ or rule.from_.schema_).lower() == checkpoint_schema != CHECKPOINT_SCHEMA:
        raise checkpoints_in_the_way(field, checkpoint_schema)


def checkpoints_in_the_way(subject: str, schema: str) -> Problem:
    return Problem(
        "InvalidSpec",
        f"{subject} would be copied into {schema}, which is spec.checkpointSchema. Route it to "
        "another schema, or create the task with another checkpointSchema.",
    )
