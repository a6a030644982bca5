"""One source's tables and filters as DM's migrate rules: exactly, or not at all.

Each DM rule is an allow-list entry, an optional route and the scope of a filter, all at once.
A rule without a table lists its database, and a table must pass both lists. So every table
pattern is listed together with its database. Were the databases left out, DM would apply
DROP DATABASE for every database of the source, selected or not.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from dm_operator.api.config import TaskConfig
from dm_operator.api.rules import Filter, TableMatch
from dm_operator.api.tidb_dm import event_name
from dm_operator.engines.tidb_dm.patterns import Pattern
from dm_operator.problem import Problem

EVERY = Pattern.of("*")
DATABASE = Pattern.of("")  # in place of a table: the rule is for the database as a whole


@dataclass(frozen=True, kw_only=True)
class Route:
    """Selected tables, and where they go. A part that keeps its name is None."""

    schema: Pattern
    table: Pattern
    to_schema: str | None = None
    to_table: str | None = None
    origin: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.origin or f"{self.schema.text}.{self.table.text}"

    def normal(self) -> Self:
        """Without destinations that only repeat the name."""
        return replace(
            self,
            to_schema=None if self.to_schema == self.schema.text else self.to_schema,
            to_table=None if self.to_table == self.table.text else self.to_table,
        )

    @property
    def whole(self) -> bool:
        """Whether it takes whole databases, so that their own route serves it."""
        return self.table == EVERY and self.to_table is None

    def covers(self, other: "Route") -> bool:
        return self.schema.covers(other.schema) and self.table.covers(other.table)

    def overlaps(self, other: "Route") -> bool:
        return self.schema.overlaps(other.schema) and self.table.overlaps(other.table)


class RouteIndex:
    """Routes in order. A task may have thousands, mostly of plain names, so these are hashed."""

    def __init__(self, routes: Iterable[Route] = ()) -> None:
        self.routes: list[Route] = []
        self._places: dict[tuple[int, str | None], list[int]] = {}
        for route in routes:
            self.add(route)

    def add(self, route: Route) -> None:
        for part, pattern in enumerate((route.schema, route.table)):
            name = pattern.text if pattern.is_literal else None
            self._places.setdefault((part, name), []).append(len(self.routes))
        self.routes.append(route)

    def overlapping(self, route: Route) -> list[Route]:
        choices: list[Sequence[int]] = [range(len(self.routes))]
        for part, pattern in enumerate((route.schema, route.table)):
            if pattern.is_literal:
                same, wild = (self._places.get((part, name), []) for name in (pattern.text, None))
                choices.append(same + wild)
        fewest = min(choices, key=len)
        near = (self.routes[place] for place in sorted(fewest))
        return [other for other in near if other.overlaps(route)]

    def covering(self, route: Route) -> Route | None:
        return next((other for other in self.overlapping(route) if other.covers(route)), None)


@dataclass(frozen=True, kw_only=True)
class Rule:
    """An entry of `table_migrate_rule`."""

    schema: Pattern
    table: Pattern
    to_schema: str | None = None
    to_table: str | None = None
    events: frozenset[str] = frozenset()
    sql: frozenset[str] = frozenset()


def unsupported(message: str) -> Problem:
    return Problem("UnsupportedByEngine", message)


def routes_of(config: TaskConfig, source: str) -> tuple[Route, ...]:
    """In order, without those that an earlier one leaves nothing to."""
    routes = RouteIndex()
    for index, rule in enumerate(config.tables):
        if rule.sources is None or source in rule.sources:
            origin = f"spec.tables[{index}]"
            route = replace(
                _match(rule.from_, origin), to_schema=rule.to.schema_, to_table=rule.to.table
            )
            if not routes.covering(route):
                routes.add(route.normal())
    if not routes.routes:
        raise unsupported(
            f"no rule in spec.tables is for source {source}, and DM would then copy all that it "
            "has. Add a rule for it, or take it out of spec.sources."
        )
    return tuple(routes.routes)


def rules_of(config: TaskConfig, source: str, routes: Sequence[Route]) -> tuple[Rule, ...]:
    databases, selected = _databases(routes), RouteIndex(routes)
    tables = [_table_rule(route, databases) for route in routes]
    _refuse_ambiguity(routes, tables)
    rules = {(rule.schema, rule.table): rule for rule in tables}
    for db in databases.routes:
        rules[db.schema, DATABASE] = Rule(schema=db.schema, table=DATABASE, to_schema=db.to_schema)
    for index, ignored in enumerate(config.filters):
        if ignored.sources is not None and source not in ignored.sources:
            continue
        origin = f"spec.filters[{index}]"
        events, sql = _ignored(ignored)
        for schema, table in _scopes(_match(ignored.match, origin), selected):
            # DM keeps only the first filter for a pair of patterns, so they become one.
            rule = rules.get((schema, table), Rule(schema=schema, table=table))
            rules[schema, table] = replace(rule, events=rule.events | events, sql=rule.sql | sql)
    return tuple(rules[key] for key in sorted(rules))


def _match(match: TableMatch, origin: str) -> Route:
    try:
        schema, table = (
            Pattern.of(text, ignore_case=match.ignore_case) for text in (match.schema_, match.table)
        )
    except ValueError as error:
        raise unsupported(f"{origin}: {error}. Rewrite the pattern.") from None
    return Route(schema=schema, table=table, origin=origin)


def _databases(routes: Sequence[Route]) -> RouteIndex:
    """Where DDL on each database goes, and with it every table that has no route of its own."""
    found = RouteIndex(route for route in routes if route.whole)
    for route in routes:
        database = Route(schema=route.schema, table=EVERY)
        others = found.overlapping(database)
        if all(other.schema != route.schema for other in others):
            found.add(database if others else replace(database, to_schema=route.to_schema))
    return found


def _table_rule(route: Route, databases: RouteIndex) -> Rule:
    rule = Rule(schema=route.schema, table=route.table)
    if route.whole:
        return rule
    carried_off = any(database.to_schema for database in databases.overlapping(route))
    if not (route.to_schema or route.to_table or carried_off):
        return rule
    if not (route.to_schema or route.schema.is_literal):
        raise unsupported(
            f"{route} needs a route in DM, and a route there must name its target schema. "
            "Set to.schema, or write one rule for each schema."
        )
    return replace(rule, to_schema=route.to_schema or route.schema.text, to_table=route.to_table)


def _refuse_ambiguity(routes: Sequence[Route], rules: Sequence[Rule]) -> None:
    """The earlier of two rules wins in DM only over no route, or a table's over a database's."""
    before = RouteIndex()
    for later, rule in zip(routes, rules, strict=True):
        routed = later.to_schema if later.whole else rule.to_schema
        rivals = before.overlapping(later) if routed else []
        before.add(later)
        for earlier in rivals:
            if earlier.whole or not later.whole:
                raise unsupported(
                    f"{earlier} and {later} may match the same table, and DM does not take the "
                    "first match. Make their patterns disjoint; prefer globs to regular "
                    "expressions, which can't be compared."
                )


def _ignored(rule: Filter) -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(map(event_name, rule.ignore_events)), frozenset(rule.ignore_sql)


def _scopes(match: Route, routes: RouteIndex) -> Iterator[tuple[Pattern, Pattern]]:
    """The selected part of what a filter matches. A wider scope would select more tables."""
    inside = routes.covering(match)
    for route in [inside] if inside else routes.overlapping(match):
        schema = match.schema.meet(route.schema)
        table = DATABASE if match.table == EVERY else match.table.meet(route.table)
        if schema is None or table is None or schema.is_regex or table.is_regex:
            raise unsupported(
                f"{match} can't be combined with {route}: DM filters only by globs whose * comes "
                "last, and only within one rule. Make the filter's patterns such globs, and "
                "narrower or wider than the rule's."
            )
        yield schema, table
