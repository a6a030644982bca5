"""One source's block-allow list and routes, as rules of which the first match wins.

DM selects first and routes afterwards, while a rule does both. So each route is narrowed to each
part of the selection, those for tables ahead of those for schemas.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dm_operator.api.patterns import Area
from dm_operator.api.task import MAX_RULES
from dm_operator.dmctl import patterns
from dm_operator.dmctl.files import BlockAllowList, RouteRule
from dm_operator.dmctl.notes import Notes
from dm_operator.dmctl.patterns import BadPattern
from dm_operator.dmctl.shapes import added_columns

Rule = dict[str, object]

_ONLY_DM_SKIPS = ("dm_heartbeat", "inspection_schema")


def _wire(area: Area) -> Rule:
    (schema, *schemas), (table, *tables) = area.schema, area.table
    also = [*({"schema": p.text} for p in schemas), *({"table": p.text} for p in tables)]
    first = match(schema.text, table.text, ignore_case=schema.ignore_case)
    return first | ({"also": also} if also else {})


def match(schema: str, table: str, *, ignore_case: bool) -> Rule:
    return {
        "schema": schema,
        **({"table": table} if table != "*" else {}),
        **({"ignoreCase": True} if ignore_case and (schema, table) != ("*", "*") else {}),
    }


@dataclass(frozen=True, kw_only=True)
class Tables:
    ignore_case: bool
    notes: Notes

    def translate(
        self, where: str, listed: BlockAllowList, routes: Mapping[str, RouteRule]
    ) -> tuple[list[Rule], list[Rule]]:
        """The rules and the exclusions. `where` names the list."""
        selected, excluded = self._selection(where, listed)
        ways = [*self._routes(routes), (self._area("*", "*"), {})]
        rules: list[tuple[Area, Rule]] = []
        for way, to in ways:
            for area in filter(None, (part.meet(way) for part in selected)):
                if not any(earlier.covers(area) for earlier in area.near(a for a, _ in rules)):
                    rules.append((area, to))
                if len(rules) > MAX_RULES:
                    self.notes.refuse(where, f"this needs over {MAX_RULES} rules. Use wildcards.")
                    return [], []
        for schema in _ONLY_DM_SKIPS:
            area = Area((patterns.name(schema, ignore_case=True),), self._area("*", "*").table)
            if any(area.meet(part) for part in selected):
                excluded.append(area)
        return (
            [{"from": _wire(area), **to} for area, to in rules],
            [_wire(area) for area in excluded],
        )

    def _selection(self, where: str, listed: BlockAllowList) -> tuple[list[Area], list[Area]]:
        """A `do` list silences the `ignore` list of its level."""
        for level, do, ignore in (
            ("dbs", listed.do_dbs, listed.ignore_dbs),
            ("tables", listed.do_tables, listed.ignore_tables),
        ):
            if do and ignore:
                why = f"this is left out: DM ignores it when do-{level} is set."
                self.notes.warn(f"{where}.ignore-{level}", why)
        schemas = self._areas(f"{where}.do-dbs", ((db, "*") for db in listed.do_dbs or ["*"]))
        wanted = [(entry.db_name, entry.tbl_name) for entry in listed.do_tables]
        tables = self._areas(f"{where}.do-tables", wanted or [("*", "*")])
        excluded = []
        if not listed.do_dbs:
            excluded += self._areas(f"{where}.ignore-dbs", ((db, "*") for db in listed.ignore_dbs))
        if not listed.do_tables:
            unwanted = ((entry.db_name, entry.tbl_name) for entry in listed.ignore_tables)
            excluded += self._areas(f"{where}.ignore-tables", unwanted)
        if len(schemas) * len(tables) > 100 * MAX_RULES:
            self.notes.refuse(where, "this lists too many schemas and tables. Use wildcards.")
            return [], []
        met = (table.meet(schema) for table in tables for schema in schemas)
        return [area for area in dict.fromkeys(met) if area], excluded

    def _routes(self, routes: Mapping[str, RouteRule]) -> list[tuple[Area, Rule]]:
        found: list[tuple[str, Area, Rule]] = []
        for key, route in sorted(routes.items(), key=lambda item: not item[1].table_pattern):
            where = f"routes.{key}"
            name = {"table": route.target_table} if route.target_table else {}
            to: Rule = {"to": {"schema": route.target_schema, **name}}
            if added := added_columns(route, where, self.notes):
                to["columns"] = {"add": added}
            for area in self._areas(where, [(route.schema_pattern, route.table_pattern or "*")]):
                for other, earlier, _ in found:
                    peer = bool(routes[other].table_pattern) == bool(route.table_pattern)
                    if peer and (earlier.covers(area) or area.covers(earlier)):
                        why = f"DM fails on a table that also matches {other}; here {other} wins."
                        self.notes.warn(where, why)
                found.append((key, area, to))
        return [(area, to) for _, area, to in found]

    def _areas(self, where: str, pairs: Iterable[tuple[str, str]]) -> list[Area]:
        areas = []
        for pair in pairs:
            for text in pair:
                if self.ignore_case and text.startswith("~") and re.search(r"\\[A-Z]", text):
                    why = f"case-sensitive is off, so {text} is read as {text.lower()}, as in DM."
                    self.notes.warn(where, why)
            try:
                areas.append(self._area(*pair))
            except BadPattern as error:
                self.notes.refuse(where, f"{error}.")
        return areas

    def _area(self, schema: str, table: str) -> Area:
        return Area(
            (patterns.name(schema, ignore_case=self.ignore_case),),
            (patterns.name(table, ignore_case=self.ignore_case),),
        )
